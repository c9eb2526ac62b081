import cv2
import numpy as np
import pytest
import torch

from rgdm.models.serialization import load_model
from rgdm.pipelines import detection
from rgdm.pipelines.detection import TILE_SIZE, detect_faces
from rgdm.preprocessing.alignment import (
    estimate_roll,
    get_quarter_turn_transform,
    get_similarity_transform,
    transform_points,
    warp_image,
)
from rgdm.preprocessing.image_io import read_image
from rgdm.utils.resources import EXAMPLES_DIRECTORY, WEIGHTS_DIRECTORY


@pytest.fixture(scope="module")
def detector(registry):
    return registry.get_detector()


@pytest.fixture
def input_shapes(detector):
    """The shape of each batch that the detector receives during the test."""
    shapes = []
    with detector.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape)):
        yield shapes


def assert_landmarks_match(face, expected, tolerance=0.15):
    errors = np.linalg.norm(face.landmarks - expected, axis=1)
    assert errors.mean() < tolerance * face.interocular_distance


def resize_face(detector, image, interocular_distance):
    [face] = detect_faces(detector, image)
    scale = interocular_distance / face.interocular_distance
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


@pytest.mark.parametrize("name", ["hopper.jpg", "hopper-mask.jpg", "collins-sunglasses.jpg"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_quarter_turn_rotates_landmarks_and_box(detector, name, count):
    image = read_image(EXAMPLES_DIRECTORY / name).rgb
    [upright] = detect_faces(detector, image)
    [face] = detect_faces(detector, np.rot90(image, count))
    rotation = get_quarter_turn_transform(image.shape[1::-1], count)
    assert_landmarks_match(face, transform_points(upright.landmarks, rotation))
    corners = np.sort(transform_points(upright.box.reshape(2, 2), rotation), axis=0)
    assert face.box == pytest.approx(corners.ravel(), abs=0.25 * face.interocular_distance)


@pytest.mark.parametrize("degrees", [45, 70, 135, 200, 240])
def test_any_roll_is_detected(detector, hopper, degrees):
    [upright] = detect_faces(detector, hopper)
    rotation = get_similarity_transform(upright.landmarks[2], np.array([200, 200]), 0.8, degrees)
    [face] = detect_faces(detector, warp_image(hopper, rotation, (400, 400), cv2.BORDER_CONSTANT))
    assert_landmarks_match(face, transform_points(upright.landmarks, rotation))


@pytest.mark.parametrize("interocular_distance", [24, 50])
@pytest.mark.parametrize("counts", [(0, 2, 0, 0), (0, 0, 1, 0), (3, 3, 3, 3)])
def test_each_face_in_a_group_has_its_own_roll(detector, hopper, interocular_distance, counts):
    tile = resize_face(detector, hopper[:512], interocular_distance)
    faces = detect_faces(detector, np.hstack([np.rot90(tile, count) for count in counts]))
    assert tuple(round(-estimate_roll(face.landmarks) / 90) % 4 for face in faces) == counts


@pytest.mark.parametrize(
    ("gains", "offset"),
    [(0.1, 0), ((0.25, 0.45, 1.35), 0), ((1.2, 0.3, 0.2), 0), ((0.4, 1, 0.4), 0), (0.3, 160)],
)
def test_lighting_does_not_move_landmarks(detector, hopper, gains, offset):
    image = np.clip(hopper * np.array(gains) + offset, 0, 255).astype(np.uint8)
    [face], [expected] = (detect_faces(detector, source) for source in (image, hopper))
    assert_landmarks_match(face, expected.landmarks, 0.08)


def test_small_face_on_a_tile_boundary_is_detected_once(detector, collins, input_shapes):
    tile = resize_face(detector, collins, 17)
    image = np.full((200, 3 * TILE_SIZE, 3), 128, np.uint8)
    left = 2 * TILE_SIZE - tile.shape[1] // 2
    image[: len(tile), left : left + tile.shape[1]] = tile
    [face] = detect_faces(detector, image)
    assert face.box[0] < 2 * TILE_SIZE < face.box[2]
    assert max(shape[3] for shape in input_shapes) == TILE_SIZE


def test_face_beyond_the_16_bit_coordinate_range_is_detected(detector, collins):
    tile = resize_face(detector, collins[50:190], 20)
    image = np.zeros((len(tile), 33_000, 3), np.uint8)
    image[:, -tile.shape[1] :] = tile
    [face] = detect_faces(detector, image)
    assert face.box[0] > 33_000 - tile.shape[1]


@pytest.mark.parametrize("shape", [(1, 1), (1, 3_000_000), (3_000_000, 1), (28, 4000), (4000, 28)])
def test_network_input_is_bounded_by_the_pixel_count(detector, input_shapes, shape):
    assert detect_faces(detector, np.full((*shape, 3), 128, np.uint8)) == []
    assert sum(count * height * width for count, _, height, width in input_shapes) <= np.prod(shape)


def test_decisive_face_is_verified_without_rotated_rivals(detector, hopper, input_shapes):
    """It costs one crop, then one crop and its flip."""
    tile = cv2.resize(hopper[60:380, 100:420], (160, 160))
    assert len(detect_faces(detector, tile)) == 1
    assert [shape[0] for shape in input_shapes if shape[2:] == (128, 128)] == [1, 2]


@pytest.mark.parametrize("false_score", [0.999, 0.99999])
def test_strong_false_proposal_does_not_hide_a_face(detector, collins, monkeypatch, false_score):
    [expected] = detect_faces(detector, collins)
    center = expected.landmarks.mean(axis=0)
    false_center = center - [10 * expected.interocular_distance, 0]
    proposals = [
        detection._Candidate(0.9, expected.landmarks),
        detection._Candidate(false_score, false_center + 12 * (expected.landmarks - center)),
    ]
    monkeypatch.setattr(detection, "_propose_candidates", lambda *_: proposals)
    [face] = detect_faces(detector, collins)
    assert_landmarks_match(face, expected.landmarks)


@pytest.mark.parametrize("name", ["detector", "segmenter"])
def test_fusing_batch_norms_preserves_the_output(name):
    network = load_model(WEIGHTS_DIRECTORY / name, name)
    images = 2 * torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0)) - 1
    expected = network(images)
    torch.testing.assert_close(network.fuse_batch_norms()(images), expected, atol=1e-3, rtol=1e-3)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules())
