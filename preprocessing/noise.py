"""Impulse noise and block occlusion: adding them for robustness tests, and removing the noise."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from rgdm.preprocessing.types import Array, GrayImage, Image, Mask

BLOCK_CELLS = 6  # along each side of an occluding block
MEDIAN_SIZE = 5
IMPULSE_THRESHOLD = 50  # gray levels from the local median


def add_salt_and_pepper_noise(image: Array, fraction: float, rng: Generator) -> Array:
    """Return a gray or RGB `uint8` image with `fraction` of its pixels set to 0 or 255."""
    height, width = image.shape[:2]
    indices = rng.permutation(height * width)[: round(fraction * height * width)]
    noisy = image.copy()
    noisy.reshape(height * width, -1)[indices] = 255 * rng.integers(2, size=(len(indices), 1))
    return noisy


def add_block_occlusion(image: Array, fraction: float, rng: Generator) -> Array:
    """Return a gray or RGB `uint8` image with `fraction` of its area under a random gray block."""
    height, width = (round(side * math.sqrt(fraction)) for side in image.shape[:2])
    top, left = rng.integers(0, [image.shape[0] - height + 1, image.shape[1] - width + 1])
    rows, columns = np.ogrid[:height, :width]
    levels = rng.integers(256, size=(BLOCK_CELLS, BLOCK_CELLS))
    block = levels[rows * BLOCK_CELLS // max(height, 1), columns * BLOCK_CELLS // max(width, 1)]
    occluded = image.copy()
    np.atleast_3d(occluded)[top : top + height, left : left + width] = block[..., None]
    return occluded


def find_impulse_noise(image: GrayImage) -> Mask:
    """Return the pixels that differ from their local median by `IMPULSE_THRESHOLD` or more."""
    return np.asarray(cv2.absdiff(image, cv2.medianBlur(image, MEDIAN_SIZE)) >= IMPULSE_THRESHOLD)


def remove_impulse_noise(image: Image) -> Image:
    """Replace the impulse noise of an RGB `uint8` image with the local median."""
    is_noise = find_impulse_noise(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
    return np.where(is_noise[..., None], cv2.medianBlur(image, MEDIAN_SIZE), image)
