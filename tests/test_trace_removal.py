"""The trace remover and its stage. The traces are drawn here, not by the training's generator."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inpainting_outputs import TEMPLATE, create_unchanged_output, get_eye_pixels

import rgdm
from rgdm.models.eye_pair_unet import LENS_EYE_CENTER, LENS_SIZE
from rgdm.pipelines.removal import inpainting
from rgdm.pipelines.removal.eye_pairs import EyePair
from rgdm.pipelines.removal.resampling import blur_array
from rgdm.pipelines.removal.trace_removal import remove_traces
from rgdm.preprocessing.alignment import transform_points
from rgdm.preprocessing.image_io import list_image_files, read_image
from rgdm.utils.resources import EXAMPLES_DIRECTORY

FACE_COUNT = 4


def create_output(path, template=TEMPLATE):
    """Return a perfect removal of a black frame from the face in `path`."""
    output = create_unchanged_output(read_image(path).rgb, template)
    scale = template.interocular_distance / TEMPLATE.interocular_distance
    lenses, photo = np.zeros(template.size[::-1], np.uint8), output.original.copy()
    for center in get_eye_pixels(output) + [0, 8 * scale]:
        ellipse = center.tolist(), (78 * scale, 62 * scale), 0
        cv2.ellipse(lenses, ellipse, 1, cv2.FILLED)
        cv2.ellipse(photo, ellipse, (20, 20, 20), round(3 * scale))
    return replace(output, original=photo, crop=replace(output.crop, glasses_mask=lenses > 0))


def add_trace(output, light):
    return replace(output, original=output.original + light, inpainted=output.inpainted + light)


def draw_green_glare(output):
    spot, distance = np.zeros_like(output.detail_weight), output.crop.interocular_distance
    x, y = (get_eye_pixels(output)[0] + distance * np.array([-0.17, 0.04])).round().astype(int)
    cv2.circle(spot, (x, y), round(0.09 * distance), 1, cv2.FILLED)
    return blur_array(spot, 0.025 * distance)[..., None] * np.float32([10, 45, 30])


def draw_bifocal_lines(output):
    lines = np.zeros_like(output.inpainted)
    for x, y in get_eye_pixels(output):
        cv2.line(lines, (x - 16, y + 20), (x + 18, y + 20), (30, 30, 30))
    return lines


def correct(output):
    remover = rgdm.Registry(device="cpu").get_trace_remover()
    return remove_traces(remover, output, output.crop.face.eyes)


def measure_remaining_fraction(output, light):
    error = correct(add_trace(output, light)).inpainted - output.inpainted
    return float((error * light).sum() / np.square(light).sum())


@pytest.fixture(scope="module")
def paths(data):
    return list_image_files(data / "ffhq" / "no-glasses")[:FACE_COUNT]


@pytest.fixture(scope="module")
def outputs(paths):
    return list(map(create_output, paths))


@pytest.mark.parametrize("draw_trace", [draw_green_glare, draw_bifocal_lines])
def test_most_of_a_trace_is_removed(outputs, draw_trace):
    fractions = [measure_remaining_fraction(output, draw_trace(output)) for output in outputs]
    assert abs(np.mean(fractions)) < 0.5


def test_glare_is_removed_from_a_crop_that_was_not_refined(paths):
    outputs = [create_output(path, TEMPLATE.scale_to_width(144)) for path in paths]
    fractions = [measure_remaining_fraction(output, draw_green_glare(output)) for output in outputs]
    assert abs(np.mean(fractions)) < 0.5


def test_the_finer_detail_of_a_removed_line_is_discarded(outputs):
    lines = draw_bifocal_lines(outputs[0])
    detail_weight = correct(add_trace(outputs[0], lines)).detail_weight
    assert np.median(detail_weight[lines.any(axis=2)]) < 0.1


def test_a_face_without_traces_keeps_its_colors_and_detail(outputs):
    kept_fractions = []
    for output in outputs:
        result, is_lens = correct(output), output.crop.glasses_mask
        assert np.abs(result.inpainted - output.inpainted)[is_lens].mean() < 2
        kept_fractions.append(result.detail_weight[is_lens].mean())
    assert np.mean(kept_fractions) > 0.95  # one face has sunlit hairs, which pass for traces


def test_nothing_changes_outside_the_edit_mask(outputs):
    output = add_trace(outputs[0], draw_bifocal_lines(outputs[0]))
    is_left = np.indices(TEMPLATE.size[::-1])[1] < TEMPLATE.width / 2
    result = correct(replace(output, crop=replace(output.crop, edit_mask=is_left)))
    change = np.abs(result.inpainted - output.inpainted.clip(0, 255))
    assert change[is_left].max() > 5
    assert change[~is_left].max() == 0


@pytest.mark.parametrize(("mode", "is_corrected"), [("keep-eyes", True), ("paper", False)])
def test_traces_are_removed_only_if_the_denoiser_saw_the_glasses(monkeypatch, mode, is_corrected):
    image = rgdm.remove_glasses(EXAMPLES_DIRECTORY / "hopper.jpg", mode=mode).image
    monkeypatch.setattr(inpainting, "remove_traces", lambda remover, output, _: output)
    uncorrected = rgdm.remove_glasses(EXAMPLES_DIRECTORY / "hopper.jpg", mode=mode).image
    assert np.array_equal(image, uncorrected) != is_corrected


@given(st.integers(-25, 25), st.integers(-20, 20))
def test_symmetric_points_coincide_in_the_patches_and_return_to_their_pixels(outputs, dx, dy):
    crop = outputs[0].crop
    eyes = transform_points(crop.face.eyes, crop.transform).round()
    image = np.zeros_like(outputs[0].inpainted)
    for x, y in (eyes + [[dx, dy], [-dx, dy]]).astype(int):
        cv2.circle(image, (x, y), 3, (100, 100, 100), cv2.FILLED)
    image = blur_array(image, 1.5)
    pair = EyePair(crop, crop.face.eyes, LENS_SIZE, LENS_EYE_CENTER)
    left, right = pair.extract(image)
    assert np.abs(left - right).max() < 1
    assert np.abs(pair.merge_changes([left, right], feather_width=2) - image).max() < 5
