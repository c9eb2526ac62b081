import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rgdm.preprocessing.alignment import (
    get_portrait_template,
    get_quarter_turn_transform,
    get_similarity_transform,
    transform_points,
    warp_image,
)

TEMPLATE_LANDMARKS = np.array([[56.0, 60], [104, 60], [80, 88], [60, 107], [100, 107]])


@given(st.floats(0.2, 20), st.floats(-180, 180), st.floats(-500, 500))
def test_alignment_inverts_any_similarity_transform(scale, degrees, offset):
    landmarks = transform_points(
        TEMPLATE_LANDMARKS,
        get_similarity_transform(np.zeros(2), np.array([offset, -offset]), scale, degrees),
    )
    assert np.allclose(
        transform_points(landmarks, get_portrait_template(160).estimate_transform(landmarks)),
        TEMPLATE_LANDMARKS,
    )


@given(st.floats(0.05, 2), st.floats(-180, 180))
def test_warp_image_agrees_with_transform_points(scale, degrees):
    image = cv2.circle(
        np.zeros((600, 500), np.float32), (210, 330), round(6 / scale), 1, cv2.FILLED
    )
    moments = cv2.moments(
        warp_image(
            image,
            get_similarity_transform(np.array([210, 330]), np.array([20.3, 24.6]), scale, degrees),
            (48, 48),
            cv2.BORDER_CONSTANT,
        )
    )
    assert np.allclose(
        [moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]], [20.3, 24.6], atol=0.2
    )


def test_downsampling_does_not_alias():
    stripes = np.tile(np.array([0, 255], np.uint8), (800, 400))
    crop = warp_image(
        stripes,
        get_similarity_transform(np.array([400, 400]), np.array([16, 16]), 0.11, 7),
        (32, 32),
    )
    assert np.abs(crop - 127.5).max() < 20


@given(st.integers(1, 9), st.integers(1, 9), st.integers(-4, 4))
def test_quarter_turn_transform_agrees_with_rot90(width, height, count):
    points = np.indices((width, height)).T
    x, y = transform_points(points, get_quarter_turn_transform((width, height), count)).T.round()
    assert np.array_equal(np.rot90(points, count)[y.T.astype(int), x.T.astype(int)], points)


@pytest.mark.parametrize("scale", [0.3, 0.11, 0.03])
def test_downsampling_warp_keeps_the_position_of_a_blob(scale):
    y, x = np.indices((901, 1003), np.float32)
    center = np.array([480.3, 455.6])
    blob = np.exp(-((x - center[0]) ** 2 + (y - center[1]) ** 2) / (2 * (2 / scale) ** 2))
    transform = get_similarity_transform(center, np.array([12, 11]), scale, 20)
    moments = cv2.moments(warp_image(blob, transform, (25, 23)).astype(float))
    centroid = moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]
    assert centroid == pytest.approx((12, 11), abs=0.03)
