"""Measurements of lenses from an image, its landmarks and its glasses mask."""

import cv2
import numpy as np

from rgdm.preprocessing.alignment import estimate_interocular_distance
from rgdm.preprocessing.types import Array, Image, Mask, Points

MIN_CLEAR_LENS_BRIGHTNESS = 0.4  # a threshold on `measure_lens_brightness`
# In interocular distances below the eyes.
LOWER_LENS_OFFSET = 0.2  # skin that is behind the lens
CHEEK_OFFSET = 0.62  # skin that is below the lens
MAX_FRAME_WIDTH = 0.15  # in interocular distances


def measure_brightness(gray: Array, landmarks: Points, y_offset: float) -> float:
    """Return the mean of `gray` in eye ellipses moved down by `y_offset` interocular distances."""
    offset = np.array([0, y_offset * estimate_interocular_distance(landmarks)])
    return cv2.mean(gray, draw_eye_ellipses(gray.shape, landmarks + offset).astype(np.uint8))[0]


def measure_lens_brightness(image: Image, landmarks: Points, y_offset: float = 0) -> float:
    """Return the brightness `y_offset` interocular distances below the eyes over the cheeks'."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    cheek_brightness = measure_brightness(gray, landmarks, CHEEK_OFFSET)
    return measure_brightness(gray, landmarks, y_offset) / (cheek_brightness + 1)


def draw_eye_ellipses(shape: tuple[int, ...], landmarks: Points) -> Array:
    """Return a `float32` map of `shape` that is 1 on both eyes and 0 elsewhere."""
    canvas = np.zeros(shape, np.float32)
    interocular_distance = estimate_interocular_distance(landmarks)
    axes = round(0.2 * interocular_distance), round(0.09 * interocular_distance)
    for x, y in landmarks[:2]:
        cv2.ellipse(canvas, (round(x), round(y)), axes, 0, 0, 360, 1, cv2.FILLED)
    return canvas


def compute_mask_depth(glasses_mask: Mask, interocular_distance: float) -> Array:
    """Return each pixel's distance to the outside of the mask, in interocular distances."""
    depth = cv2.distanceTransform(glasses_mask.view(np.uint8), cv2.DIST_L2, 3)
    return depth * np.float32(1 / interocular_distance)


def estimate_lens_interior(depth: Array, interocular_distance: float) -> tuple[Array, Array]:
    """Return the lens interior of real glasses and its confidence, both H x W in [0, 1].

    `depth` is from `compute_mask_depth`. The confidence is 0 where a frame could be.
    """
    kernel = np.ones((round(0.06 * interocular_distance) * 2 + 1,) * 2, np.uint8)
    interior = np.clip((depth - 0.045) / 0.025, 0, 1)
    interior = cv2.morphologyEx(interior, cv2.MORPH_OPEN, kernel)  # removes temples and the bridge
    return interior, ((depth > MAX_FRAME_WIDTH) | (depth == 0)) * np.float32(0.5)
