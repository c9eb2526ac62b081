"""Compositing without networks: the inpainted crop is the input's with a known change."""

import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rgdm.pipelines.removal import compositing
from rgdm.pipelines.removal.resampling import blur_array, get_distance_to, warp_to_float
from rgdm.pipelines.removal.types import EyeCrop, InpaintingOutput
from rgdm.preprocessing.alignment import (
    AlignmentTemplate,
    get_similarity_transform,
    transform_points,
    warp_mask,
)
from rgdm.preprocessing.exposure import ColorNormalization
from rgdm.preprocessing.faces import Face

TEMPLATE = AlignmentTemplate(144, 96, eye_y=40, interocular_distance=44)
UNIT_LANDMARKS = np.array([[-0.5, 0], [0.5, 0], [0, 0.6], [-0.4, 1], [0.4, 1]])
GLASSES, GLASSES_INTERIOR, EDIT_REGION = (
    np.s_[34:46, 35:110],
    np.s_[37:43, 38:107],
    np.s_[20:70, 15:130],
)


def create_mask(region):
    mask = np.zeros(TEMPLATE.size[::-1], bool)
    mask[region] = True
    return mask


def create_noisy_image(size, mean=120, std=4):
    noise = np.random.default_rng(0).normal(mean, std, (size, size, 1))
    return np.rint(noise).astype(np.uint8).repeat(3, axis=2)


def create_output(image, interocular_distance, degrees=0, center=None, gain=1):
    """Return an output that changes nothing, for a face in the center of `image` by default."""
    center = np.full(2, (len(image) - 1) / 2) if center is None else center
    to_image = get_similarity_transform(np.zeros(2), center, interocular_distance, degrees)
    face = Face(np.zeros(4), transform_points(UNIT_LANDMARKS, to_image), 1)
    transform = TEMPLATE.estimate_transform(face.landmarks)
    crop = EyeCrop(face, transform, *map(create_mask, (GLASSES, EDIT_REGION, np.s_[:0])))
    normalization = ColorNormalization(np.full(3, float(gain)))
    original = normalization.apply(warp_to_float(image, transform, crop.size))
    ones = np.ones(original.shape[:2], np.float32)
    return InpaintingOutput(
        crop, normalization, original, original, ones, ones, None, False, ones > 1
    )


def replace_glasses(output, intensity):
    """Return `output` with a uniform generated region in place of the glasses."""
    mask = output.crop.glasses_mask
    inpainted = np.where(mask[..., None], np.float32(intensity), output.original)
    return replace(output, inpainted=inpainted, detail_weight=blur_array(~mask, 0.6))


def run_composite(output, image):
    canvas, changed_mask = image.copy(), np.zeros(image.shape[:2], bool)
    compositing.composite(output, canvas, changed_mask)
    return canvas, changed_mask


def unwarp_region(region, output, image):
    to_image = cv2.invertAffineTransform(output.crop.transform)
    return warp_mask(create_mask(region), to_image, image.shape[1::-1]) > 0.99


@given(st.floats(15, 120), st.floats(-180, 180), st.floats(-20, 220), st.sampled_from([1, 5]))
def test_unchanged_crop_reproduces_the_image(interocular_distance, degrees, x, gain):
    image = create_noisy_image(200, mean=30)
    output = create_output(image, interocular_distance, degrees, np.array([x, 90]), gain)
    assert np.array_equal(run_composite(output, image)[0], image)


@given(st.floats(30, 90), st.floats(-180, 180), st.integers(40, 220))
def test_edit_is_applied_and_confined_to_the_mask(interocular_distance, degrees, intensity):
    image = create_noisy_image(240)
    output = replace_glasses(create_output(image, interocular_distance, degrees), intensity)
    result, mask = run_composite(output, image)
    assert np.array_equal(result[~mask], image[~mask])
    assert result[unwarp_region(GLASSES_INTERIOR, output, image)].mean() == pytest.approx(
        intensity, abs=2
    )
    assert not (mask & ~unwarp_region(np.s_[26:54, 27:118], output, image)).any()


def test_faint_shadow_is_edited_but_invisible_and_distant_changes_are_not():
    image = create_noisy_image(300)
    output = create_output(image, 88)
    shadow, speck, unchanged = np.s_[49:55, 40:70], np.s_[64:68, 120:126], np.s_[56:66, 85:110]
    change = 1 + 5 * create_mask(shadow) + 20 * create_mask(speck)
    output = replace(output, inpainted=output.original + change[..., None].astype(np.float32))
    result, mask = run_composite(output, image)
    difference = result.astype(int) - image
    assert difference[unwarp_region(shadow, output, image)].mean() == pytest.approx(6, abs=0.5)
    for region in speck, unchanged:
        assert not mask[unwarp_region(region, output, image)].any()


@pytest.mark.parametrize("interocular_distance", [30, 44, 150])
def test_generated_region_has_the_grain_of_the_image(interocular_distance):
    image = create_noisy_image(400)
    output = replace_glasses(create_output(image, interocular_distance), 120)
    result, _ = run_composite(output, image)
    interior = unwarp_region(GLASSES_INTERIOR, output, image)
    assert result[interior].std() == pytest.approx(image.std(), rel=0.3)


def test_glints_smaller_than_a_crop_pixel_are_not_copied_as_texture():
    image = create_noisy_image(1200)
    image[::37, ::41] = 200
    output = replace_glasses(create_output(image, 350), 120)
    result, _ = run_composite(output, image)
    assert result[unwarp_region(GLASSES_INTERIOR, output, image)].max() < 135


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_result_rotates_with_the_image(quarter_turns):
    image = create_noisy_image(300)
    expected, _ = run_composite(replace_glasses(create_output(image, 60, 10), 150), image)
    rotated = np.rot90(image, quarter_turns).copy()
    output = replace_glasses(create_output(rotated, 60, 10 - 90 * quarter_turns), 150)
    result = np.rot90(run_composite(output, rotated)[0], -quarter_turns)
    assert cv2.absdiff(result, expected).max() <= 1


def test_tiles_bound_the_memory_and_do_not_change_the_result(monkeypatch):
    image = create_noisy_image(1200)
    output = replace_glasses(create_output(image, 500, 45), 150)
    expected, changed_mask = run_composite(output, image)
    monkeypatch.setattr(compositing, "TILE_SIZE", 128)
    tracemalloc.start()
    compositing.composite(output, image, changed_mask)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < image.nbytes
    assert cv2.absdiff(image, expected).max() <= 1


@given(st.lists(st.tuples(st.integers(0, 63), st.integers(0, 143)), min_size=1, max_size=5))
def test_distances_are_exact(points):
    mask = np.zeros((64, 144), bool)
    mask[tuple(np.transpose(points))] = True
    squares = ((np.indices(mask.shape).T[..., None, :] - points) ** 2).sum(axis=3).min(axis=2).T
    assert np.array_equal(get_distance_to(mask), np.sqrt(squares.astype(np.float32)))
