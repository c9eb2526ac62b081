"""Drawing helpers for sample grids and the app's views. Images are RGB `uint8` arrays."""

from collections.abc import Sequence
from itertools import batched

import cv2
import numpy as np

from rgdm.preprocessing.types import Array, Image, Mask, Points


def make_grid(tiles: Sequence[Array], columns: int) -> Image:
    """Arrange equally shaped `tiles` in rows of `columns`, padding the last row with zeros."""
    padded = [*tiles, *[np.zeros_like(tiles[0])] * (-len(tiles) % columns)]
    return np.vstack([np.hstack(row) for row in batched(padded, columns)])


def gray_to_rgb(image: Array) -> Image:
    """Repeat a height x width image in 3 channels."""
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)


def overlay_mask(
    image: Image, mask: Mask, color: Sequence[int] | Array, opacity: float = 0.5
) -> Image:
    """Return a copy of `image` blended with the RGB `color` where the boolean `mask` is set."""
    output = image.copy()
    output[mask] = (1 - opacity) * image[mask] + opacity * np.asarray(color)
    return output


def draw_points(image: Image, points: Points, color: tuple[int, int, int], size: int = 7) -> Image:
    """Return a copy of `image` with a cross of `size` pixels on each (x, y) point."""
    output = image.copy()
    for x, y in points:
        cv2.drawMarker(output, (round(x), round(y)), color, cv2.MARKER_CROSS, size, 1 + size // 12)
    return output


def is_grayscale(image: Image) -> bool:
    """Return whether red and blue are within 2 levels of green in every pixel."""
    return all(cv2.norm(image[..., 1], image[..., index], cv2.NORM_INF) <= 2 for index in (0, 2))
