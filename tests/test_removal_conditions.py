"""Removal under difficult conditions: neighbors, lighting, toning, face masks and rotation."""

import cv2
import numpy as np
import pytest

import rgdm
from rgdm.data.synthesis.face_masks import render_face_mask
from rgdm.preprocessing.image_io import read_image
from rgdm.utils.resources import EXAMPLES_DIRECTORY

TONE_CURVES = {
    "sepia": [(38, 24, 12), (160, 124, 84), (248, 236, 208)],
    "cyanotype": [(5, 25, 70), (60, 130, 185), (235, 245, 250)],
    "split": [(10, 25, 50), (128, 128, 128), (255, 240, 205)],
}


@pytest.fixture(scope="module")
def sunglasses():
    return read_image(EXAMPLES_DIRECTORY / "collins-sunglasses.jpg").rgb


@pytest.fixture(scope="module")
def sunglasses_result(sunglasses):
    return rgdm.remove_glasses(sunglasses)


@pytest.fixture(scope="module")
def hopper_result(hopper):
    return rgdm.remove_glasses(hopper)


@pytest.fixture(scope="module")
def neighbors(sunglasses):
    """Two faces whose sunglasses touch, the mask of each pair, and the x between them."""
    glasses_mask = rgdm.segment(sunglasses).labels == 1
    border = np.flatnonzero(glasses_mask.any(axis=0))[-1] - 4
    image, mask = (
        np.hstack([array[:, :border], array[:, border - 1 :: -1]])
        for array in (sunglasses, glasses_mask)
    )
    return image, mask, border


def test_edits_of_touching_faces_accumulate(neighbors):
    image, glasses_mask, border = neighbors
    result = rgdm.remove_glasses(image)
    assert [face.removed for face in result.faces] == [True, True]
    is_lens = glasses_mask & (image.max(axis=2) < 30)
    is_restored = is_lens & (cv2.absdiff(result.image, image).max(axis=2) < 10)
    for columns in np.s_[:, :border], np.s_[:, border:]:
        assert is_restored[columns].sum() < 0.03 * is_lens[columns].sum()


@pytest.mark.parametrize(("index", "use_mask"), [(0, False), (1, False), (1, True)])
def test_selected_face_leaves_its_neighbor_unchanged(neighbors, index, use_mask):
    image, glasses_mask, border = neighbors
    result = rgdm.remove_glasses(image, faces=[index], mask=glasses_mask if use_mask else None)
    sides = np.s_[:, : border - 6], np.s_[:, border + 6 :]
    assert result.mask[sides[index]][glasses_mask[sides[index]]].mean() > 0.98
    assert not result.mask[sides[1 - index]].any()


def test_mask_stays_close_to_the_glasses(hopper, hopper_result):
    glasses_mask = rgdm.segment(hopper).labels == 1
    assert hopper_result.mask[glasses_mask].all()
    assert hopper_result.mask.sum() < 2.5 * glasses_mask.sum()


@pytest.mark.parametrize("gains", [(0.2, 0.2, 0.2), (0.25, 0.45, 1.0)])
def test_result_follows_the_lighting(sunglasses, sunglasses_result, gains):
    result = rgdm.remove_glasses(np.rint(sunglasses * gains).astype(np.uint8))
    actual, expected = (
        image[sunglasses_result.mask] for image in (result.image / gains, sunglasses_result.image)
    )
    assert actual.mean(axis=0) == pytest.approx(expected.mean(axis=0), rel=0.08)
    assert np.abs(actual - expected).mean() < 14


@pytest.mark.parametrize("toning", TONE_CURVES)
def test_monochrome_result_has_only_the_tones_of_the_input(sunglasses, toning):
    palette = np.column_stack(
        [np.interp(range(256), (0, 128, 255), tones) for tones in np.transpose(TONE_CURVES[toning])]
    )
    image = np.rint(palette[cv2.cvtColor(sunglasses, cv2.COLOR_RGB2GRAY)]).astype(np.uint8)
    result = rgdm.remove_glasses(image)
    assert result.status == "removed"
    colors = np.unique(result.image[result.mask], axis=0)
    errors = np.abs(colors[:, None] - palette).max(axis=2).min(axis=1)
    assert np.median(errors) < 1.5
    assert errors.max() < 4


def test_color_result_keeps_its_saturation(collins, sunglasses_result):
    actual, expected = (
        np.ptp(image[sunglasses_result.mask], axis=1).mean()
        for image in (sunglasses_result.image, collins)
    )
    assert actual == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize("lens_intensity", [0, 50])
def test_eyes_behind_sunglasses_above_a_face_mask_are_flagged(
    sunglasses, sunglasses_result, lens_intensity
):
    face = sunglasses_result.faces[0].face
    masked, _ = render_face_mask(sunglasses, face.landmarks, np.random.default_rng(1))
    [face_result] = rgdm.remove_glasses(np.maximum(masked, lens_intensity)).faces
    assert face_result.eyes_invented


@pytest.mark.parametrize("quarter_turns", [1, 2])
def test_rotated_image_gives_the_upright_result(hopper, hopper_result, quarter_turns):
    result = rgdm.remove_glasses(np.rot90(hopper, quarter_turns))
    image, mask = (np.rot90(array, -quarter_turns) for array in (result.image, result.mask))
    assert (mask & hopper_result.mask).sum() > 0.9 * (mask | hopper_result.mask).sum()
    assert np.abs(image.astype(int) - hopper_result.image)[mask].mean() < 4
