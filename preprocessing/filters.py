"""Floating-point filtering of `uint8` images in horizontal strips, so that memory stays bounded.

A strip is a `slice` of rows. Only the `uint8` input and output exist at full size.
"""

import math
from collections.abc import Callable

import cv2
import numpy as np

from rgdm.preprocessing.strips import split_rows
from rgdm.preprocessing.types import Array, GrayImage

STRIP_PIXELS = 1 << 24  # images up to this size are processed as one strip

type StripFunction = Callable[[slice], Array]  # returns an image's values in the given rows


def assemble_strips(shape: tuple[int, ...], compute_strip: StripFunction) -> Array:
    """Return the `uint8` image of `shape` whose rows `compute_strip` produces."""
    image = np.empty(shape, np.uint8)
    for rows in split_rows(shape, STRIP_PIXELS):
        image[rows] = compute_strip(rows)
    return image


def sample_strips(shape: tuple[int, ...], compute_strip: StripFunction, stride: int) -> Array:
    """Return every `stride`-th row and column of the image that `compute_strip` produces."""
    return np.vstack(
        [
            compute_strip(rows)[-rows.start % stride :: stride, ::stride].copy()
            for rows in split_rows(shape, STRIP_PIXELS)
        ]
    )


def create_gaussian_blur(image: GrayImage, lookup_table: Array, sigma: float) -> StripFunction:
    """Return a function that computes strips of G_σ * `lookup_table[image]`, with mirrored borders.

    From σ = 4 the blur runs on a downsampled copy, so that time does not grow with σ.

    Args:
        image: `uint8`, height x width.
        lookup_table: the `float32` value of each of the 256 gray levels.
        sigma: the standard deviation, in pixels.
    """
    height, width = image.shape
    factor = int(sigma / 2)

    def blur(values: Array, kernel_sigma: float) -> Array:
        return cv2.GaussianBlur(values, (0, 0), kernel_sigma, borderType=cv2.BORDER_REFLECT)

    def blur_strip(rows: slice) -> Array:
        radius = math.ceil(4 * sigma) + 1
        top = max(rows.start - radius, 0)
        blurred = blur(cv2.LUT(image[top : rows.stop + radius], lookup_table), sigma)
        return blurred[rows.start - top : rows.stop - top]

    if factor < 2:
        return blur_strip

    # Whole multiples of `factor` take OpenCV's fast path.
    padded = cv2.copyMakeBorder(image, 0, -height % factor, 0, -width % factor, cv2.BORDER_REFLECT)
    downsampled = np.vstack(
        [
            cv2.resize(
                cv2.LUT(padded[rows], lookup_table),
                None,
                fx=1 / factor,
                fy=1 / factor,
                interpolation=cv2.INTER_AREA,
            )
            for rows in split_rows(padded.shape, STRIP_PIXELS, factor)
        ]
    )
    # Downsampling and upsampling add variances of 1/12 and 1/6.
    downsampled = blur(downsampled, math.sqrt((sigma / factor) ** 2 - 1 / 4))

    def upsample_strip(rows: slice) -> Array:
        first, last = max(rows.start // factor - 1, 0), rows.stop // factor + 2
        upsampled = cv2.resize(downsampled[first:last], None, fx=factor, fy=factor)
        return upsampled[rows.start - first * factor : rows.stop - first * factor, :width]

    return upsample_strip
