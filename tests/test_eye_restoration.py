"""The eye restorer and its stage. The inpainted crops are portraits with blurred eyes."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from inpainting_outputs import TEMPLATE, create_unchanged_output, get_eye_pixels

import rgdm
from rgdm.data.eye_examples import mismatch_eyes
from rgdm.models.eye_pair_unet import EYE_CENTER, EYE_TEMPLATE, stack_eyes, unstack_eyes
from rgdm.pipelines.removal import inpainting
from rgdm.pipelines.removal.eye_restoration import estimate_edge_sigma, restore_eyes
from rgdm.pipelines.removal.resampling import blur_array
from rgdm.preprocessing.image_io import read_image
from rgdm.utils.resources import EXAMPLES_DIRECTORY

LEFT_HALF, RIGHT_HALF = np.s_[:, :144], np.s_[:, 144:]


def create_output(image):
    """Return an output whose inpainted crop is a blurred copy of the face, all of it generated."""
    output = create_unchanged_output(image)
    inpainted = blur_array(output.original, 0.02 * TEMPLATE.interocular_distance)
    return replace(output, inpainted=inpainted, detail_weight=0 * output.detail_weight)


def restore(output, is_generated=(True, True)):
    restorer = rgdm.Registry(device="cpu").get_eye_restorer()
    return restore_eyes(restorer, output, output.crop.face.eyes, is_generated).inpainted


def crop_eyes(image, output):
    return [image[y - 9 : y + 9, x - 16 : x + 16] for x, y in get_eye_pixels(output)]


def measure_fine_contrast(image, output):
    return np.std(crop_eyes(image - blur_array(image, 1), output))


@pytest.fixture(scope="module")
def output(data):
    return create_output(read_image(min((data / "ffhq" / "no-glasses").iterdir())).rgb)


def test_restored_eyes_regain_their_contrast_and_keep_their_shape(output):
    restored = restore(output)
    blurred_contrast, restored_contrast, real_contrast = (
        measure_fine_contrast(x, output) for x in (output.inpainted, restored, output.original)
    )
    assert 1.3 * blurred_contrast < restored_contrast < 1.5 * real_contrast
    eyes, real_eyes = (np.ravel(crop_eyes(x, output)) for x in (restored, output.original))
    assert np.corrcoef(eyes, real_eyes)[0, 1] > 0.9


def test_eyes_stay_soft_in_a_defocused_photo(output):
    defocused = replace(output, original=blur_array(output.original, 3))
    assert measure_fine_contrast(restore(defocused), output) < measure_fine_contrast(
        output.inpainted, output
    )


def test_irises_of_different_colors_become_more_alike(output):
    x, y = get_eye_pixels(output)[0]
    iris = cv2.circle(np.zeros(TEMPLATE.size[::-1], np.float32), (x, y), 6, 1, -1)
    tint = blur_array(iris, 1)[..., None] * np.float32([-12, 0, 18])
    tinted = replace(output, inpainted=output.inpainted + tint)

    def measure_color_difference(image):
        left, right = (eye[6:12, 13:19].mean(axis=(0, 1)) for eye in crop_eyes(image, output))
        return abs((left[2] - left[0]) - (right[2] - right[0]))

    assert measure_color_difference(restore(tinted)) < 0.5 * measure_color_difference(
        tinted.inpainted
    )


@given(st.integers(0, 2**32 - 1))
def test_training_eyes_are_mismatched_in_opposite_directions(seed):
    eye = np.full((*EYE_TEMPLATE.size[::-1], 3), 180, np.float32)
    eye = blur_array(cv2.circle(eye, EYE_CENTER.astype(int), 7, (60, 60, 60), -1), 3)
    first, second = np.subtract(
        mismatch_eyes(np.stack([eye, eye]), False, np.random.default_rng(seed)), eye
    )
    assert np.abs(first + second).mean() < 0.6 * np.abs(first - second).mean()
    assert np.ptp(first, axis=2).max() < 1e-3


@pytest.mark.parametrize("kept_by", ["is_generated", "detail_weight", "edit_mask"])
def test_an_eye_that_is_not_generated_is_unchanged(output, kept_by):
    is_left = np.zeros(TEMPLATE.size[::-1], bool)
    is_left[LEFT_HALF] = True
    if kept_by == "detail_weight":
        output = replace(output, detail_weight=(~is_left).astype(np.float32))
    elif kept_by == "edit_mask":
        output = replace(output, crop=replace(output.crop, edit_mask=is_left))
    change = np.abs(restore(output, (True, kept_by != "is_generated")) - output.inpainted)
    assert change[LEFT_HALF].max() > 10
    assert change[RIGHT_HALF].max() == 0


@pytest.mark.parametrize(
    ("name", "options", "is_restored"),
    [
        ("collins-sunglasses.jpg", {}, True),
        ("collins-sunglasses.jpg", {"reference": EXAMPLES_DIRECTORY / "collins.jpg"}, False),
        ("hopper.jpg", {}, False),
        ("hopper.jpg", {"mode": "paper"}, True),
    ],
)
def test_only_invented_eyes_are_restored(monkeypatch, name, options, is_restored):
    image = rgdm.remove_glasses(EXAMPLES_DIRECTORY / name, **options).image
    monkeypatch.setattr(inpainting, "restore_eyes", lambda restorer, output, *_: output)
    unrestored = rgdm.remove_glasses(EXAMPLES_DIRECTORY / name, **options).image
    assert np.array_equal(image, unrestored) != is_restored


def test_faces_in_one_batch_do_not_affect_each_other(registry):
    shape = 4, 3, EYE_TEMPLATE.height, EYE_TEMPLATE.width
    eyes = torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(registry.device)
    restorer = registry.get_eye_restorer()
    assert torch.allclose(restorer(eyes)[2:], restorer(eyes[2:]), atol=0.01)


@given(st.integers(1, 3), st.integers(1, 4), st.integers(1, 4))
def test_stacking_puts_the_eyes_of_a_face_one_above_the_other(face_count, height, width):
    eyes = torch.arange(2 * face_count * 3 * height * width).view(-1, 3, height, width)
    assert torch.equal(stack_eyes(eyes), torch.cat([eyes[::2], eyes[1::2]], dim=2))
    assert torch.equal(unstack_eyes(stack_eyes(eyes)), eyes)


@given(st.floats(1.5, 5), st.integers(30, 200))
def test_edge_sigma_is_the_blur_at_any_contrast(sigma, contrast):
    image = cv2.circle(np.zeros((128, 288, 3), np.float32), (144, 64), 50, (contrast,) * 3, -1)
    assert estimate_edge_sigma(blur_array(image, sigma)) == pytest.approx(sigma, rel=0.35)
