import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rgdm.preprocessing.exposure import estimate_face_normalization

LANDMARKS = np.array([[140.0, 101], [183, 104], [160, 127], [138, 141], [181, 143]])  # of collins
FACE_REGION = np.s_[85:155, 130:192]
TONES = {
    "sepia": [(38, 24, 12), (160, 124, 84), (248, 236, 208)],
    "cyanotype": [(5, 20, 60), (50, 120, 175), (235, 245, 250)],
    "split-toned": [(10, 20, 50), (128, 128, 128), (255, 235, 190)],
    "gray": [(0, 0, 0), (128, 128, 128), (255, 255, 255)],
}


def to_uint8(values):
    return np.rint(values).clip(0, 255).astype(np.uint8)


def apply_toning(image, tones):
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return to_uint8(
        np.dstack([np.interp(gray, (0, 128, 255), knots) for knots in np.array(tones).T])
    )


@pytest.mark.parametrize("reflectance", [(1, 1, 1), (0.8, 0.7, 0.6), (0.6, 0.45, 0.38)])
def test_normally_lit_skin_is_unchanged(collins, reflectance):
    image = collins.copy()
    image[60:175, 115:210] = to_uint8(image[60:175, 115:210] * reflectance)
    assert estimate_face_normalization(image, LANDMARKS).is_identity


def test_blue_face_mask_is_not_a_color_cast(collins):
    image = collins.copy()
    image[112:175, 115:210] = 120, 180, 240
    assert estimate_face_normalization(image, LANDMARKS).is_identity


@pytest.mark.parametrize(
    ("gains", "offset"),
    [(0.2, 0), ((0.25, 0.45, 1.2), 0), ((1, 0.3, 0.2), 0), ((0.4, 1, 0.4), 0), (0.45, 125)],
)
def test_degraded_face_is_restored(collins, gains, offset):
    degraded = to_uint8(collins * np.array(gains) + offset)
    normalized = estimate_face_normalization(degraded, LANDMARKS).apply(degraded)
    actual, expected = (image[FACE_REGION].mean(axis=(0, 1)) for image in (normalized, collins))
    assert actual == pytest.approx(expected, rel=0.25)


@given(st.tuples(*[st.floats(0.1, 1.3)] * 3), st.integers(0, 120))
def test_invert_restores_the_face(collins, gains, offset):
    image = to_uint8(collins * np.array(gains) * (1 - offset / 255) + offset)
    normalization = estimate_face_normalization(image, LANDMARKS)
    restored = normalization.invert(normalization.apply(image))
    assert cv2.absdiff(restored, image)[FACE_REGION].mean() < (
        3 if normalization.is_monochrome else 0.3
    )


@pytest.mark.parametrize("tones", TONES.values(), ids=TONES)
def test_monochrome_maps_to_gray_and_back_to_its_own_tones(collins, tones):
    image = apply_toning(collins, tones)
    normalization = estimate_face_normalization(image, LANDMARKS)
    assert not np.ptp(normalization.apply(image), axis=2).any()
    palette = apply_toning(np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 256, 3), tones)
    colors = normalization.invert(np.array([[[40, 160, 60], [220, 120, 150]]], np.uint8))
    assert np.abs(colors[0, :, None] - palette.astype(int)).max(axis=2).min(axis=1).max() <= 3


def test_strong_toning_of_a_high_contrast_photo_is_monochrome(hopper):
    image = apply_toning(hopper, [(5, 25, 70), (60, 130, 185), (235, 245, 250)])
    landmarks = np.array([[221.0, 190], [303, 187], [265, 236], [232, 275], [298, 273]])
    assert estimate_face_normalization(image, landmarks).is_monochrome
    assert estimate_face_normalization(hopper, landmarks).is_identity


@pytest.mark.parametrize("intensity", [0, 128, 255])
def test_uniform_image_gives_finite_values(intensity):
    image = np.full((200, 240, 3), intensity, np.uint8)
    normalization = estimate_face_normalization(image, LANDMARKS)
    assert np.isfinite(normalization.invert(normalization.apply(image.astype(np.float32)))).all()
