"""The masks and loss weights of inpainting examples."""

import cv2
import numpy as np
from numpy.random import Generator

from rgdm.data.augmentation import gaussian_blur, mask_to_uint8, sample_elastic_map
from rgdm.data.lenses import (
    CHEEK_OFFSET,
    LOWER_LENS_OFFSET,
    draw_eye_ellipses,
    measure_brightness,
    measure_lens_brightness,
)
from rgdm.diffusion.conditioning import dilate_glasses_mask
from rgdm.preprocessing.alignment import estimate_interocular_distance
from rgdm.preprocessing.types import Array, Image, Mask, Points

# Bounds of the (radius, horizontal, downward) dilation, in interocular distances.
KEEP_EYES_DILATION_RANGE = (0.08, 0.1, 0.1), (0.24, 0.6, 0.4)
PAPER_DILATION_RANGE = (0.02, 0.02, 0.02), (0.13, 0.26, 0.16)
SHADOW_DILATION = 0.06, 0.4, 0.12  # where real glasses may have shadows and unlabeled temples
MASK_RESOLUTION = 44  # pixels per interocular distance
SKIN_LOSS_WEIGHT = 0.5
MIN_UNTINTED_BRIGHTNESS = 0.8  # a threshold on `measure_lens_brightness` below the eyes


def sample_edit_mask(
    glasses_mask: Mask, interocular_distance: float, rng: Generator, is_paper_mode: bool
) -> Mask:
    """Return `glasses_mask` with a random dilation."""
    low, high = PAPER_DILATION_RANGE if is_paper_mode else KEEP_EYES_DILATION_RANGE
    return _dilate_downsampled(glasses_mask, interocular_distance, *rng.uniform(low, high))


def sample_brush_strokes(glasses_mask: Mask, interocular_distance: float, rng: Generator) -> Mask:
    """Return the strokes of a touch-up. Most start on the outline of `glasses_mask`."""
    strokes = np.zeros(glasses_mask.shape, np.uint8)
    outline = np.argwhere(cv2.Canny(mask_to_uint8(glasses_mask), 1, 1))[:, ::-1]
    for _ in range(rng.integers(2, 7)):
        start = rng.uniform(0, strokes.shape[::-1])
        if len(outline) and rng.random() < 0.7:
            start = rng.choice(outline)
        steps = rng.normal(0, [0.16, 0.09], (3, 2)) * interocular_distance
        points = np.rint(np.cumsum([start, *steps], axis=0)).astype(np.int32)
        thickness = max(round(rng.uniform(0.05, 0.3) * interocular_distance), 1)
        cv2.polylines(strokes, [points], False, 1, thickness)
    return strokes > 0


def perturb_glasses_mask(glasses_mask: Mask, landmarks: Points, rng: Generator) -> Mask:
    """Add the errors of the segmenter or, sometimes, the larger ones of a user's brush."""
    coverage, factor = _downsample_mask(glasses_mask, estimate_interocular_distance(landmarks))
    landmarks = landmarks / factor
    interocular_distance = estimate_interocular_distance(landmarks)
    is_brush = rng.random() < 0.15
    error = rng.uniform(0.02, 0.09) if is_brush else rng.uniform(0.005, 0.023)
    coverage = gaussian_blur(coverage, (0.014 + error / 2) * interocular_distance)
    if rng.random() < 0.25:  # thin temples are missed
        kernel = np.ones((2 * round(0.045 * interocular_distance) + 1,) * 2, np.uint8)
        coverage = cv2.morphologyEx(coverage, cv2.MORPH_OPEN, kernel)
    if rng.random() < 0.3:  # temple tips are missed
        left, right = landmarks[:2, 0] + rng.uniform(0.6, 0.9, 2) * [-1, 1] * interocular_distance
        coverage[:, : max(round(left), 0)] = coverage[:, max(round(right), 0) :] = 0
    cell_size = (0.45 if is_brush else 0.27) * interocular_distance
    coordinates = sample_elastic_map(rng, coverage.shape, cell_size, error * interocular_distance)
    coverage = cv2.remap(coverage, coordinates, None, cv2.INTER_LINEAR)
    return np.asarray(cv2.resize(coverage, glasses_mask.shape[::-1]) > rng.uniform(40, 150))


def compute_real_loss_weight(image: Image, depth: Array, landmarks: Points) -> Array:
    """Return an H x W weight in [0, 1] of the pixels of real glasses' `image` that show the face.

    These are the skin away from the glasses and, behind untinted lenses, skin and eyes without
    glare. `depth` is `compute_mask_depth` of the glasses mask.
    """
    interocular_distance = estimate_interocular_distance(landmarks)
    is_near_glasses = _dilate_downsampled(depth > 0, interocular_distance, *SHADOW_DILATION)
    weight = ~is_near_glasses * np.float32(SKIN_LOSS_WEIGHT)
    if measure_lens_brightness(image, landmarks, LOWER_LENS_OFFSET) >= MIN_UNTINTED_BRIGHTNESS:
        eyes = draw_eye_ellipses(depth.shape, landmarks)
        # A rim may cross an eye, so the eyes also need a minimum depth.
        lens_weight = np.maximum(
            eyes * (depth > 0.09), np.float32(SKIN_LOSS_WEIGHT) * (depth > 0.13)
        )
        weight += lens_weight * ~_detect_glare(image, eyes > 0, landmarks)
    return np.asarray(weight)


def _detect_glare(image: Image, is_eye: Mask, landmarks: Points) -> Mask:
    """Return the pixels that are too bright for skin or sclera, except catchlights."""
    interocular_distance = estimate_interocular_distance(landmarks)
    red, green, blue = cv2.split(image)
    # Skin is reddest, so glare of any coating shows in green or blue.
    brightness, cheek_red = cv2.max(green, blue), measure_brightness(red, landmarks, CHEEK_OFFSET)
    skin_glare = (brightness > min(1.05 * cheek_red + 10, 240)) & ~is_eye
    catchlight = np.ones((2 * round(0.02 * interocular_distance) + 1,) * 2, np.uint8)
    eye_glare = cv2.morphologyEx(brightness, cv2.MORPH_OPEN, catchlight) > max(cheek_red, 215)
    return cv2.dilate((skin_glare | eye_glare).view(np.uint8), catchlight) > 0


def _downsample_mask(mask: Mask, interocular_distance: float) -> tuple[Array, int]:
    """Return the `uint8` coverage of `mask` at about `MASK_RESOLUTION`, and the reduction."""
    factor = max(round(interocular_distance / MASK_RESOLUTION), 1)
    size = mask.shape[1] // factor, mask.shape[0] // factor
    return cv2.resize(mask_to_uint8(mask), size, interpolation=cv2.INTER_AREA), factor


def _dilate_downsampled(mask: Mask, interocular_distance: float, *dilation: float) -> Mask:
    """Approximate `dilate_glasses_mask`, whose cost grows with the 4th power of the resolution."""
    coverage, factor = _downsample_mask(mask, interocular_distance)
    dilated = dilate_glasses_mask(coverage > 0, interocular_distance / factor, *dilation)
    return np.asarray(mask | (cv2.resize(mask_to_uint8(dilated), mask.shape[::-1]) > 110))
