from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rgdm.data.augmentation import simulate_camera
from rgdm.data.datasets import BACKGROUND_CLASS, HAIR_CLASS, FaceRecord
from rgdm.data.face_crops import sample_face_crop
from rgdm.data.inpainting_examples import InpaintingExampleGenerator
from rgdm.data.inpainting_masks import compute_real_loss_weight
from rgdm.data.lenses import compute_mask_depth
from rgdm.data.synthesis.glare import add_glare
from rgdm.data.synthesis.glasses import render_glasses
from rgdm.data.synthesis.glasses_layers import composite_glasses, extract_glasses_layer
from rgdm.data.synthesis.reflections import add_scene_reflection
from rgdm.data.synthesis.traces import simulate_removal
from rgdm.pipelines.removal.resampling import get_distance_to
from rgdm.preprocessing.alignment import (
    AlignmentTemplate,
    get_portrait_template,
    transform_points,
    warp_image,
)

LANDMARKS = np.array([[140.0, 101], [183, 104], [160, 127], [138, 141], [181, 143]])
EYE_INDEX = [101, 104], [140, 183]
TEMPLATES = [AlignmentTemplate(144, 64, 26, 44), AlignmentTemplate(288, 128, 52, 88)]
seeds = st.integers(0, 10_000)


@pytest.fixture(scope="module")
def face_image(collins):
    return collins[:200, :240]


@pytest.fixture(scope="module")
def face(collins):
    template = get_portrait_template(160)
    to_crop = template.estimate_transform(LANDMARKS)
    image = warp_image(collins, to_crop, template.size)
    record = FaceRecord(
        Path(), "train", False, transform_points(LANDMARKS, to_crop), source_image=image
    )
    record.parsing = np.full((160, 160), BACKGROUND_CLASS, np.uint8)
    record.parsing[:, 15:145], record.parsing[:, 30:130] = HAIR_CLASS, 1
    return record


@pytest.fixture(scope="module", params=TEMPLATES, ids=["144x64", "288x128"])
def generator(request, face, hopper):
    glasses = render_glasses(face.image, face.landmarks, np.random.default_rng(1), "clear")
    face_with_glasses = FaceRecord(
        Path(), "train", True, face.landmarks, source_image=glasses.image
    )
    layer = extract_glasses_layer(glasses.image, face.image, glasses.mask, face.landmarks)
    return InpaintingExampleGenerator(
        request.param, [face], [(face_with_glasses, glasses.mask)], [layer], scenes=[hopper]
    )


def assert_valid_example(example, template):
    for name, array in example._asdict().items():
        expected = (template.height, template.width), np.uint8
        if name in ("image", "target"):
            expected = (template.height, template.width, 3), np.uint8
        elif name.endswith("eyes"):
            expected = (2, 2), np.float32
        elif name == "has_landmarks":
            expected = (), np.float32
        assert (array.shape, array.dtype) == expected, name
    assert np.unique(example.edit_mask).tolist() == [0, 255]
    assert not example.loss_weight[example.edit_mask == 0].any()
    assert example.eyes[0, 0] < example.eyes[1, 0]


@given(seeds)
def test_rendered_glasses_stay_near_the_eyes(face_image, seed):
    glasses = render_glasses(face_image, LANDMARKS, np.random.default_rng(seed))
    assert glasses.mask[100:120, [140, 183]].any(axis=0).all()  # reading glasses sit low
    assert np.array_equal(glasses.image[165:], face_image[165:])
    assert 0 <= glasses.visibility.min() < glasses.visibility.max() <= 1


@given(seeds, st.floats(-25, 25))
def test_extended_glasses_have_a_lens_on_each_side_at_any_yaw(face_image, seed, nose_offset):
    landmarks = LANDMARKS.copy()
    landmarks[2, 0] += nose_offset
    glasses = render_glasses(face_image, landmarks, np.random.default_rng(seed), extended=True)
    is_lens = glasses.lens_interior > 0.5
    assert glasses.mask[is_lens].all()
    assert min(is_lens[:, :161].sum(), is_lens[:, 161:].sum()) > 100
    assert np.array_equal(glasses.image[180:], face_image[180:])
    assert 0 <= glasses.visibility.min() < glasses.visibility.max() <= 1


@given(seeds)
def test_glasses_layer_does_not_transfer_its_source_face(face_image, seed):
    rng = np.random.default_rng(seed)
    glasses = render_glasses(face_image, LANDMARKS, rng, "clear")
    layer = extract_glasses_layer(glasses.image, face_image, glasses.mask, LANDMARKS)
    gray_image = np.full_like(face_image, 170)
    result = composite_glasses(gray_image, LANDMARKS, [layer], rng)
    assert result.mask.sum() == pytest.approx(glasses.mask.sum(), rel=0.25)
    assert result.image[result.mask].std() > 2
    assert np.abs(result.image[170:] - gray_image[170:].astype(int)).max() <= 2


@given(seeds)
def test_reflections_stay_in_the_lenses_and_never_raise_visibility(face_image, hopper, seed):
    rng = np.random.default_rng(seed)
    glasses = render_glasses(face_image, LANDMARKS, rng)
    for result in (
        add_scene_reflection(glasses, LANDMARKS, [hopper], rng),
        add_glare(glasses, LANDMARKS, rng),
    ):
        is_outside = glasses.lens_interior == 0
        assert np.array_equal(result.image[is_outside], glasses.image[is_outside])
        assert (result.visibility >= 0).all()
        assert (result.visibility <= glasses.visibility).all()


@given(seeds)
def test_simulated_traces_stay_near_their_glasses(face_image, seed):
    photo, removal, glasses_mask = simulate_removal(
        face_image, LANDMARKS, np.random.default_rng(seed)
    )
    is_distant = get_distance_to(glasses_mask) > 0.7 * np.ptp(LANDMARKS[:2, 0])
    assert np.abs(removal.astype(int) - face_image)[is_distant].mean() < 0.01
    assert (photo != face_image)[glasses_mask].any()


def test_glare_brightens_both_lenses_and_often_covers_an_eye(face_image):
    glasses = render_glasses(face_image, LANDMARKS, np.random.default_rng(1), "dark")
    both_lenses_count = eye_count = 0
    for seed in range(40):
        image = add_glare(glasses, LANDMARKS, np.random.default_rng(seed)).image
        assert (image >= glasses.image).all()
        is_glare = (image - glasses.image).max(axis=2) > 15
        both_lenses_count += is_glare[:, :161].any() and is_glare[:, 161:].any()
        eye_count += is_glare[EYE_INDEX].any()
    assert both_lenses_count >= 30
    assert eye_count >= 10


def test_mirrored_lenses_have_zero_visibility(face_image, hopper, monkeypatch):
    monkeypatch.setattr("rgdm.data.synthesis.reflections.MIRROR_PROBABILITY", 1)
    rng = np.random.default_rng(0)
    glasses = render_glasses(face_image, LANDMARKS, rng, "clear")
    mirrored = add_scene_reflection(glasses, LANDMARKS, [hopper], rng)
    assert glasses.visibility[105, [140, 183]].min() > 0.4
    assert not mirrored.visibility[105, [140, 183]].any()


def test_real_loss_weight_excludes_glare(face_image):
    mask = np.zeros(face_image.shape[:2], bool)
    mask[85:125, 115:210] = True
    depth = compute_mask_depth(mask, 43)
    image_with_glare = cv2.circle(face_image.copy(), (140, 101), 4, (255, 255, 255), cv2.FILLED)
    assert compute_real_loss_weight(face_image, depth, LANDMARKS)[EYE_INDEX].tolist() == [1, 1]
    assert compute_real_loss_weight(image_with_glare, depth, LANDMARKS)[EYE_INDEX].tolist() == [
        0,
        1,
    ]


@given(seeds)
def test_camera_treats_input_and_target_alike(face_image, seed):
    image, target = simulate_camera([face_image, face_image.copy()], np.random.default_rng(seed))
    assert np.array_equal(image, target)


@given(seeds, st.booleans())
def test_crop_landmarks_follow_the_warped_eyes(face, seed, shift_eyes):
    template = TEMPLATES[1]
    crop = sample_face_crop(face, template, template.size, np.random.default_rng(seed), shift_eyes)
    eye_mask = np.zeros((160, 160), np.uint8)
    for x, y in face.landmarks[:2]:
        cv2.circle(eye_mask, (round(x), round(y)), 2, 1, cv2.FILLED)
    is_eye = crop.warp_mask(eye_mask > 0) > 0.5
    centroids = cv2.connectedComponentsWithStats(is_eye.view(np.uint8))[3][1:]
    assert np.allclose(sorted(centroids.tolist()), crop.landmarks[:2], atol=1)


@given(seeds)
def test_synthetic_example_differs_from_its_target_only_in_the_edit_mask(generator, seed):
    example = generator.generate_synthetic(np.random.default_rng(seed))
    assert_valid_example(example, generator.template)
    is_edited = example.edit_mask > 0
    assert np.array_equal(example.image[~is_edited], example.target[~is_edited])
    assert not np.array_equal(example.image, example.target)
    assert np.array_equal(example.eyes, example.target_eyes)
    if example.hole_mask.any():
        assert np.array_equal(example.hole_mask, example.edit_mask)
        assert not example.glasses_mask.any()
        assert not example.visibility[is_edited].any()
    else:
        assert is_edited[example.lens_mask > 200].all()


@given(seeds)
def test_real_example_has_no_loss_weight_on_the_frame(generator, seed):
    example = generator.generate_real(np.random.default_rng(seed))
    assert_valid_example(example, generator.template)
    assert example.has_landmarks == 1
    assert not example.hole_mask.any()
    assert (example.visibility == 0).any()
    assert not example.loss_weight[example.visibility == 0].any()


def test_examples_depend_only_on_the_seed(generator):
    first, second = (generator.generate_synthetic(np.random.default_rng(3)) for _ in range(2))
    assert all(map(np.array_equal, first, second))
