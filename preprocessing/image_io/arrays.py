"""Pixel array conversions of the reader and the writer."""

import cv2

from rgdm.preprocessing.types import Array

STRIP_PIXELS = 2**20  # the reader and the writer convert an image in strips of this size
TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
# EXIF orientation: the `cv2.flip` code to apply after any transposition.
FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}


def apply_orientation(array: Array, orientation: int) -> Array:
    """Return `array` upright, given its EXIF `orientation`. May modify `array` in place."""
    if orientation in TRANSPOSED_ORIENTATIONS:
        array = cv2.transpose(array)
    if orientation in FLIP_CODES:
        array = cv2.flip(array, FLIP_CODES[orientation], array)
    return array


def quantize_to_uint8(samples: Array) -> Array:
    """Map `uint16` values to the nearest `uint8` value."""
    return cv2.convertScaleAbs(samples, alpha=1 / 257)


def limit_image_size(image: Array, max_side: int) -> Array:
    """Downsample `image` so that neither side exceeds `max_side` pixels. Never upsamples."""
    height, width = image.shape[:2]
    scale = max_side / max(height, width)
    if scale >= 1:
        return image
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)
