from dataclasses import replace

import cv2
import numpy as np
import pytest
from test_glare import LEFT_EYE, add_light, create_lens_output

import rgdm
from rgdm.diffusion.conditioning import Conditioning, InpaintingPrediction
from rgdm.pipelines.messages import REVIEW_MESSAGES
from rgdm.pipelines.removal.eye_visibility import estimate_eye_visibility
from rgdm.pipelines.removal.review import find_review_reasons
from rgdm.pipelines.removal.types import ReviewReason
from rgdm.utils.device import CPU
from rgdm.utils.resources import EXAMPLES_DIRECTORY
from rgdm.utils.tensors import images_to_tensor, maps_to_tensor


def find_reasons(output):
    return find_review_reasons(None, None, replace(output, may_show_glasses=False))


def test_every_reason_has_a_message():
    assert set(REVIEW_MESSAGES) == set(ReviewReason.__value__.__args__)


def test_glare_counts_only_on_an_eye():
    assert find_reasons(add_light(create_lens_output(), LEFT_EYE, 4)[0]) == ("eye-glare",)
    assert find_reasons(add_light(create_lens_output(), (72, 53), 4)[0]) == ()


def test_a_partly_covered_lens_is_flagged():
    output = create_lens_output()
    output.lens_mask[35:, 40:52] = False
    assert find_reasons(output) == ("occluded-frame",)


def test_a_finger_below_a_lens_is_flagged():
    output = create_lens_output()
    for image in (output.original, output.inpainted):
        image[60:, 92:99] *= 0.6
    assert find_reasons(output) == ("occluded-frame",)


def test_a_turned_head_is_flagged():
    output = create_lens_output()
    face = replace(output.crop.face, landmarks=output.crop.face.landmarks.copy())
    face.landmarks[2, 0] += 16
    assert "profile" in find_reasons(replace(output, crop=replace(output.crop, face=face)))


@pytest.mark.parametrize(
    ("name", "scale", "expected"),
    [
        ("collins-glasses.jpg", 1, []),
        ("collins-glasses.jpg", 0.4, ["small-face"]),
        ("collins-sunglasses.jpg", 1, ["generated-eyes"]),
    ],
)
def test_the_record_has_the_reasons(name, scale, expected):
    image = cv2.imread(EXAMPLES_DIRECTORY / name, cv2.IMREAD_COLOR_RGB)
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    record = rgdm.remove_glasses(image).as_json()
    assert (record["needs_review"], record["review_reasons"]) == (bool(expected), expected)


def test_glasses_that_a_mask_leaves_out_are_flagged(hopper):
    mask = np.zeros(hopper.shape[:2], bool)
    mask[180:190, 180:190] = True
    assert "glasses-remain" in rgdm.remove_glasses(hopper, mask=mask).review_reasons


@pytest.mark.parametrize(("lens_visibility", "expected"), [(0.1, True), (0.8, False)])
def test_opaque_lenses_hide_even_eyes_that_seem_visible(lens_visibility, expected):
    output = create_lens_output()
    visibility = np.where(output.lens_mask, lens_visibility, 1.0)
    visibility[30:51, 40:61] = visibility[30:51, 84:105] = 0.95
    image = images_to_tensor([output.inpainted], CPU)
    ones, lens_logit, visibility, glasses_mask = maps_to_tensor(
        [np.ones_like(visibility), output.lens_mask - 0.5, visibility, output.crop.glasses_mask],
        CPU,
    ).split(1)
    prediction = InpaintingPrediction(image, visibility.logit(1e-3), ones, image, lens_logit)
    conditioning = Conditioning(image, ones, 0 * ones, 0 * ones, glasses_mask)
    result = estimate_eye_visibility(prediction, conditioning, output.crop)
    assert result.is_generated.tolist() == [[expected, expected]]
