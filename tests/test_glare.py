"""The glare mode: its optics on known inputs without networks, then the whole pipeline."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_compositing import create_output

import rgdm
from rgdm.evaluation.suites.glare import FRAME_DEPTH, GlassesImage, add_test_glare
from rgdm.models.segmenter import GLASSES
from rgdm.pipelines.messages import describe_removal
from rgdm.pipelines.removal.glare import MIN_FRAME_WIDTH, restrict_to_glare
from rgdm.pipelines.removal.resampling import blur_array
from rgdm.utils.resources import EXAMPLES_DIRECTORY

LEFT_EYE = 50, 40  # in the crop of `create_output`
FRAME, LENSES = np.s_[20:64, 24:120], np.s_[25:59, 29:115]
tints = st.tuples(*[st.floats(0.7, 1)] * 3)


def create_lens_output(tint=(1, 1, 1), gradient=0):
    """Return a perfect removal of a dark frame around a lens of that RGB `tint`."""
    output = create_output(np.zeros((200, 200, 3), np.uint8), 44)
    noise = np.random.default_rng(0).normal(0, 40, output.original.shape[:2])
    face = np.float32([170, 130, 110]) + blur_array(noise, 2)[..., None]
    glasses_mask, lens_mask = np.zeros((2, *face.shape[:2]), bool)
    glasses_mask[FRAME] = lens_mask[LENSES] = True
    original = face.copy()
    original[FRAME] = 20
    original[LENSES] = face[LENSES] * tint * np.linspace(1 - gradient, 1, 34)[:, None, None]
    crop = replace(output.crop, glasses_mask=glasses_mask)
    return replace(output, crop=crop, original=original, inpainted=face, lens_mask=lens_mask)


def add_light(output, center, radius):
    spot = cv2.circle(np.zeros(output.lens_mask.shape, np.uint8), center, radius, 1, cv2.FILLED) > 0
    return replace(output, original=output.original + np.float32(70) * spot[..., None]), spot


@given(tints, st.floats(0, 0.3))
def test_a_tinted_lens_without_glare_is_unchanged(tint, gradient):
    result = restrict_to_glare(create_lens_output(tint, gradient))
    assert result.glare_status == "no-glare"
    assert not result.opacity.any()


@given(tints, st.integers(42, 102), st.integers(37, 47), st.integers(3, 6))
def test_glare_is_replaced_by_the_tinted_face(tint, x, y, radius):
    clean = create_lens_output(tint)
    output, spot = add_light(clean, (x, y), radius)
    result = restrict_to_glare(output)
    assert (result.opacity[spot] == 1).all()
    assert np.abs(result.inpainted - clean.original)[spot].max() < 4
    assert not result.opacity[~clean.lens_mask].any()


def test_weights_without_a_lens_output_are_refused():
    output = create_lens_output()
    output.lens_mask[:] = True  # format 1 has a logit of 0 everywhere
    with pytest.raises(rgdm.InputError, match="lens output"):
        restrict_to_glare(output)


def test_a_catchlight_is_not_glare():
    output, _ = add_light(create_lens_output(), LEFT_EYE, 0)
    output.original[40:42, 50:52] = 255
    assert restrict_to_glare(output).glare_status == "no-glare"
    output, _ = add_light(output, (80, 50), 4)
    assert not restrict_to_glare(output).opacity[40:42, 50:52].any()


def test_added_glare_is_removed_and_the_glasses_stay(hopper):
    segmentation = rgdm.segment(hopper)
    face = GlassesImage(
        hopper, segmentation.faces[0].face.landmarks, segmentation.labels == GLASSES
    )
    image = add_test_glare(face, np.random.default_rng(0))
    result = rgdm.remove_glasses(image, mode="glare")
    is_glare = cv2.absdiff(image, hopper).max(axis=2) > 20
    before, after = (cv2.absdiff(x, hopper)[is_glare].mean() for x in (image, result.image))
    assert after < 0.4 * before
    assert not result.mask[face.depth <= MIN_FRAME_WIDTH].any()
    assert not cv2.absdiff(result.image, image)[face.depth <= FRAME_DEPTH].any()
    assert describe_removal(result.as_json()).startswith("Glare removed.")


def test_sunglasses_are_left_unchanged():
    result = rgdm.remove_glasses(EXAMPLES_DIRECTORY / "collins-sunglasses.jpg", mode="glare")
    assert (result.status, result.needs_review) == ("sunglasses", False)
    assert not result.mask.any()
    assert "sunglasses" in describe_removal(result.as_json())


def test_a_reference_is_refused(hopper, collins):
    with pytest.raises(rgdm.InputError, match="takes no reference"):
        rgdm.remove_glasses(hopper, mode="glare", reference=collins)
