"""Moves patches around the two eyes between a crop and an `EyePairUnet`."""

from collections.abc import Sequence

import cv2
import numpy as np

from rgdm.models.eye_pair_unet import EYE_TEMPLATE
from rgdm.pipelines.removal.resampling import multiply_channels, smoothstep
from rgdm.pipelines.removal.types import EyeCrop
from rgdm.preprocessing.alignment import (
    compose_transforms,
    get_similarity_transform,
    invert_transform,
    transform_points,
    warp_image,
)
from rgdm.preprocessing.types import Array, Points


class EyePair:
    """A patch at the resolution of `EYE_TEMPLATE` for each eye, the right one mirrored.

    Args:
        crop: what the patches are extracted from.
        eyes: the 2 x 2 (x, y) centers in the source image.
        size, center: a patch's (width, height), and the (x, y) of the eye in the left one.
    """

    def __init__(self, crop: EyeCrop, eyes: Points, size: tuple[int, int], center: Points) -> None:
        self.scale = EYE_TEMPLATE.interocular_distance / crop.interocular_distance
        self._size, self._crop_size = size, crop.size
        # At whole pixels, so that a crop of the same scale is not resampled.
        left, right = transform_points(eyes, crop.transform).round()
        self._transforms = [
            get_similarity_transform(left, center, self.scale, 0),
            compose_transforms(
                np.array([[-1, 0, 2 * right[0]], [0, 1, 0]]),
                get_similarity_transform(right, center, self.scale, 0),
            ),
        ]

    def extract(self, image: Array) -> list[Array]:
        """Return both patches of an `image` of the crop's size."""
        return [warp_image(image, transform, self._size) for transform in self._transforms]

    def merge_changes(self, changes: Sequence[Array], feather_width: int) -> Array:
        """Return the H x W x 3 `changes` of both patches in the crop, faded at their borders."""
        horizontal, vertical = (
            smoothstep(np.minimum(np.arange(length), np.arange(length)[::-1]), 0, feather_width)
            for length in self._size
        )
        feather = np.outer(vertical, horizontal)
        left, right = (
            warp_image(
                multiply_channels(change, feather),
                invert_transform(transform),
                self._crop_size,
                cv2.BORDER_CONSTANT,
            )
            for change, transform in zip(changes, self._transforms, strict=True)
        )
        return np.asarray(left + right)
