import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rgdm
from rgdm.options import RemovalOptions
from rgdm.pipelines.removal.pipeline import RemovalPipeline
from rgdm.preprocessing.alignment import get_similarity_transform, transform_points, warp_image
from rgdm.utils.resources import EXAMPLES_DIRECTORY

HOPPER_EYES = np.array([[223.0, 192], [304, 189]])


def get_glasses_flags(image):
    return [occlusions.has_glasses for occlusions in rgdm.segment(image).faces]


@settings(max_examples=8)
@given(st.floats(0.25, 2.5), st.floats(-30, 30))
def test_glasses_are_removed_at_any_scale_and_roll(hopper, scale, degrees):
    image_size = round(500 * scale)
    transform = get_similarity_transform(
        np.array([264, 230]), np.array([0.55, 0.45]) * image_size, scale, degrees
    )
    image = warp_image(hopper, transform, (image_size, image_size + 13), cv2.BORDER_CONSTANT)
    result = rgdm.remove_glasses(image)
    [face_result] = result.faces
    expected_eyes = transform_points(HOPPER_EYES, transform)
    assert np.abs(face_result.face.eyes - expected_eyes).max() < 8 * scale
    assert np.array_equal(result.image[~result.mask], image[~result.mask])
    assert result.mask.mean() < 0.12
    assert get_glasses_flags(result.image) == [False]


def test_only_selected_faces_with_glasses_are_edited(group):
    result = rgdm.remove_glasses(group)
    assert [face.removed for face in result.faces] == [True, False, True]
    assert not result.mask[:, 320:640].any()
    selected = rgdm.remove_glasses(group, faces=[2])
    assert np.array_equal(selected.image[:, :640], group[:, :640])
    assert np.array_equal(selected.image[:, 640:], result.image[:, 640:])


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (300, 200)])
def test_uniform_image_has_no_face(shape):
    assert rgdm.remove_glasses(np.full(shape, 128, np.uint8)).status == "no-face"


def test_another_seed_gives_other_eyes_behind_sunglasses():
    path = EXAMPLES_DIRECTORY / "collins-sunglasses.jpg"
    first, second = (rgdm.remove_glasses(path, seed=seed) for seed in (0, 1))
    assert cv2.absdiff(first.image, second.image)[first.mask].mean() > 2


@pytest.mark.parametrize(
    ("name", "options", "expected_count"),
    [
        ("hopper.jpg", {}, 2),
        ("hopper.jpg", {"steps": 3, "resampling": 2}, 5),
        ("collins-sunglasses.jpg", {}, 3),
    ],
)
def test_the_correction_is_an_extra_pass_only_for_generated_eyes(name, options, expected_count):
    registry, passes = rgdm.Registry(device="cpu"), []
    registry.get_denoiser().register_forward_hook(lambda *_: passes.append(None))
    rgdm.remove_glasses(EXAMPLES_DIRECTORY / name, registry=registry, **options)
    assert len(passes) == expected_count


def test_seed_determines_the_result(hopper):
    first, repeated, other = (
        rgdm.remove_glasses(hopper, mode="paper", seed=seed).image for seed in (1, 1, 2)
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_visible_eyes_are_kept_and_generated_eyes_are_flagged(collins):
    kept, generated = (
        rgdm.remove_glasses(EXAMPLES_DIRECTORY / "collins-glasses.jpg", mode=mode)
        for mode in ("keep-eyes", "paper")
    )
    kept_error, generated_error = (
        cv2.absdiff(result.image, collins)[result.mask].mean() for result in (kept, generated)
    )
    assert kept_error < 0.7 * generated_error
    dark = rgdm.remove_glasses(EXAMPLES_DIRECTORY / "collins-sunglasses.jpg")
    flags = [result.faces[0].eyes_invented for result in (kept, generated, dark)]
    assert flags == [False, True, True]


def test_grayscale_image_stays_grayscale(hopper):
    result = rgdm.remove_glasses(cv2.cvtColor(hopper, cv2.COLOR_RGB2GRAY))
    assert result.status == "removed"
    assert np.ptp(result.image, axis=2).max() == 0


def test_user_mask_replaces_the_segmentation(hopper):
    mask = np.zeros(hopper.shape[:2], bool)
    mask[170:215, 190:250] = True
    result = rgdm.remove_glasses(hopper, mask=mask)
    assert result.mask[mask].all()
    assert not result.mask[:, 300:].any()
    with pytest.raises(rgdm.InputError, match="does not overlap the eye region"):
        rgdm.remove_glasses(hopper, mask=np.roll(mask, 350, axis=0))


@pytest.mark.parametrize(
    "option", [{"steps": 0}, {"steps": 251}, {"seed": -1}, {"mode": "x"}, {"faces": [1]}]
)
def test_invalid_option_raises_input_error(hopper, option):
    with pytest.raises(rgdm.InputError, match="must be"):
        rgdm.remove_glasses(hopper, **option)


def test_generated_eyes_follow_moved_landmarks(hopper):
    result = rgdm.ablate(hopper, eyes=HOPPER_EYES - [0, 9])
    assert result.with_landmarks.drift < result.without_landmarks.drift
    assert len(result.strip) > 1


def test_edit_mask_covers_temples_that_rise_above_the_glasses(hopper):
    pipeline = RemovalPipeline.from_registry(None)
    [crop] = pipeline.crop_faces(hopper).values()
    crop = pipeline.inpaint_face(hopper, crop, RemovalOptions(steps=1)).crop
    left, top, width, _ = cv2.boundingRect(crop.glasses_mask.view(np.uint8))
    row = crop.edit_mask[max(top - round(0.3 * crop.interocular_distance), 0)]
    assert row[[left, left + width // 2, left + width - 1]].tolist() == [True, False, True]
