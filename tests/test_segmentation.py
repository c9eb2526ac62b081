from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from conftest import need
from hypothesis import given
from hypothesis.extra.numpy import arrays
from sklearn.metrics import accuracy_score, f1_score, jaccard_score
from transformers import SamConfig, SamModel

import rgdm
from rgdm.data.datasets import load_faces, segment_face
from rgdm.data.synthesis.face_masks import render_face_mask
from rgdm.deployment.space import offload_sam_encoder
from rgdm.models import sam
from rgdm.models.segmenter import GLASSES
from rgdm.pipelines.occlusions import segment_faces, segment_occlusions
from rgdm.preprocessing.alignment import estimate_interocular_distance
from rgdm.preprocessing.faces import flip_landmarks
from rgdm.preprocessing.image_io import read_image
from rgdm.utils.mask_metrics import compute_mask_metrics
from rgdm.utils.resources import EXAMPLES_DIRECTORY


@given(arrays(bool, 30), arrays(bool, 30))
def test_mask_metrics_match_scikit_learn(mask, target):
    expected = (
        accuracy_score(target, mask),
        jaccard_score(target, mask, zero_division=1),
        f1_score(target, mask, zero_division=1),
    )
    assert compute_mask_metrics(mask, target) == pytest.approx(expected)


def test_glasses_and_face_mask_get_separate_labels():
    result = rgdm.segment(EXAMPLES_DIRECTORY / "hopper-mask.jpg")
    assert [result.labels[y, 225] for y in (100, 192, 290)] == [0, 1, 2]
    assert 0.25 < result.faces[0].get_covered_fraction(2) < 0.65


def test_synthetic_face_mask_is_segmented(collins):
    [occlusions] = rgdm.segment(collins).faces
    assert not occlusions.labels.any()
    masked, coverage = render_face_mask(
        collins, occlusions.face.landmarks, np.random.default_rng(7)
    )
    assert compute_mask_metrics(rgdm.segment(masked).labels == 2, coverage > 0.5).iou > 0.9


def test_real_glasses_are_segmented(data):
    faces = [face for face in load_faces(data, "dev") if face.has_glasses and face.parsing_path][
        :15
    ]
    scores = [
        compute_mask_metrics(
            rgdm.segment(read_image(face.path)).labels == 1, face.annotated_glasses
        ).iou
        for face in faces
    ]
    assert np.median(scores) > 0.88


def test_eye_heatmap_refines_coarse_landmarks(data, registry):
    faces = [face for face in load_faces(data, "dev") if face.annotated_eyes is not None][:20]
    errors = [
        np.linalg.norm(segment_face(face, registry).face.eyes - face.annotated_eyes, axis=1).mean()
        / estimate_interocular_distance(face.landmarks)
        for face in faces
    ]
    assert np.median(errors) < 0.025


def test_sam_is_prompted_by_unet_mask_or_clicks():
    path = EXAMPLES_DIRECTORY / "collins-mask.jpg"
    unet_mask = rgdm.segment(path).labels == 2
    try:
        prompted = rgdm.segment(path, "sam")
    except rgdm.InputError as error:
        need(False, f"SAM from the Hub ({error})")
    assert compute_mask_metrics(prompted.labels == 2, unet_mask).iou > 0.8
    rows, columns = np.nonzero(unet_mask)
    clicks = [(columns.mean() + offset, rows.mean()) for offset in (-20, 0, 20)]
    assert (
        compute_mask_metrics(
            rgdm.segment(path, "sam", clicks={"face mask": clicks}).labels == 2, unet_mask
        ).iou
        > 0.6
    )


def test_zerogpu_encoder_exchanges_only_arrays(hopper):
    transferred = []

    def on_gpu(function):
        return lambda pixels: transferred.extend([pixels, function(pixels)]) or transferred[-1]

    vision_config = {
        "hidden_size": 24,
        "num_hidden_layers": 1,
        "mlp_dim": 8,
        "global_attn_indexes": [],
    }
    model = SamModel(SamConfig(vision_config=vision_config | {"initializer_range": 0.1})).eval()
    image = cv2.resize(hopper, (sam.IMAGE_SIZE, sam.IMAGE_SIZE))
    expected = sam.embed_image(model, image)
    offload_sam_encoder(model, on_gpu, "cpu")
    assert torch.equal(sam.embed_image(model, image), expected)
    assert [type(value) for value in transferred] == [np.ndarray] * 2


def draw_eye_patch(image, eyes, eye_index, color):
    center, distance = eyes[eye_index], np.linalg.norm(eyes[1] - eyes[0])
    strap = np.array([(-1.3, -0.7), (-0.25, -0.2), (0.3, -0.05), (0.6, 0.05)])
    strap = center + distance * strap * (2 * eye_index - 1, 1)
    image = cv2.polylines(image.copy(), [strap.astype(np.int32)], False, color, 2, cv2.LINE_AA)
    return cv2.ellipse(
        image, (center, (0.76 * distance, 0.62 * distance), 8), color, -1, cv2.LINE_AA
    )


@pytest.mark.parametrize("eye_index", [0, 1])
@pytest.mark.parametrize("color", [(20, 20, 20), (240, 240, 240), (150, 20, 30)])
def test_eye_patch_is_not_glasses(collins, eye_index, color):
    image = draw_eye_patch(collins, np.array([[140.0, 101], [183, 104]]), eye_index, color)
    [occlusions] = rgdm.segment(image).faces
    assert not occlusions.has_glasses


def test_glare_on_one_lens_is_not_an_eye_patch(hopper):
    [occlusions] = rgdm.segment(hopper).faces
    center = occlusions.face.eyes[0].round().astype(int)
    image = cv2.circle(hopper.copy(), center, 17, (255, 255, 255), -1)
    assert rgdm.segment(image).faces[0].has_glasses


@pytest.mark.parametrize("gains", [0.15, (0.25, 0.45, 1.35), (1.2, 0.35, 0.25)])
def test_lighting_does_not_change_the_mask(hopper, gains):
    image = np.clip(hopper * np.array(gains), 0, 255).astype(np.uint8)
    mask, expected = (rgdm.segment(source).labels == GLASSES for source in (image, hopper))
    assert compute_mask_metrics(mask, expected).iou > 0.88


@pytest.mark.parametrize("gap", [0.3, 0.5])
def test_touching_glasses_belong_to_their_own_faces(registry, gap):
    image = read_image(EXAMPLES_DIRECTORY / "collins-sunglasses.jpg").rgb
    face = rgdm.segment(image).faces[0].face
    seam = round(face.eyes[1, 0] + gap * face.interocular_distance)
    image = np.hstack([image[:, :seam], image[:, seam - 1 :: -1]])
    mirrored_landmarks = flip_landmarks(face.landmarks) * (-1, 1) + (2 * seam - 1, 0)
    faces = [face, replace(face, landmarks=mirrored_landmarks)]
    results = segment_faces(registry.get_segmenter(), image, faces)
    left, right = (
        occlusions.warp_probability(GLASSES, np.eye(2, 3), image.shape[1::-1]) > 0.5
        for occlusions in results
    )
    assert min(left.sum(), right.sum()) > 0.5 * face.interocular_distance**2
    assert not left[:, seam + 2 :].any()
    assert not right[:, : seam - 2].any()
    single = segment_occlusions(registry.get_segmenter(), image, faces[1], faces)
    assert np.array_equal(single.labels, results[1].labels)


def test_sunglasses_in_profile_are_not_an_eye_patch(data):
    [occlusions] = rgdm.segment(data / "celeba-hq" / "mt993.webp").faces
    assert occlusions.has_glasses


def test_edge_on_glasses_of_a_profile_are_found(data):
    path = data / "portraits" / "173924.jpg"
    assert rgdm.segment(path).faces[0].has_glasses
