"""Masks that the user supplies: of glasses to remove, and as ground truth to score against."""

import math
from collections.abc import Sequence

import numpy as np

from rgdm.pipelines.occlusions import Occlusions
from rgdm.pipelines.removal.pipeline import RemovalPipeline
from rgdm.preprocessing.alignment import transform_points
from rgdm.preprocessing.image_io import ImageSource, read_image, read_mask
from rgdm.preprocessing.types import Array, Image, Mask
from rgdm.registry import Registry

MAX_CLASS_COUNT = 64  # a map with more values has soft edges, not classes
COLOR_FLAG = 1 << 24
MAX_SAMPLED_PIXELS = 4_000_000


def describe_user_mask(
    mask_source: ImageSource,
    image: Image,
    registry: Registry,
    analysis: Sequence[Occlusions] | None = None,
) -> str:
    """Say that the mask is in use, and how much of it lies outside of every face's eye crop."""
    mask = read_mask(mask_source, image.shape)
    pipeline = RemovalPipeline.from_registry(registry)
    crops = pipeline.crop_faces(image, mask, analysis=analysis).values()
    stride = math.ceil(math.sqrt(mask.size / MAX_SAMPLED_PIXELS))
    mask = mask[::stride, ::stride]
    unused_points = np.argwhere(mask)[:, ::-1] * float(stride)
    for crop in filter(None, crops):
        points = transform_points(unused_points, crop.transform)
        unused_points = unused_points[((points < 0) | (points > crop.size)).any(axis=1)]
    if not len(unused_points):
        return "Your mask is in use."
    percentage = math.ceil(100 * len(unused_points) / np.count_nonzero(mask))
    return (
        f"Your mask is in use, except for the {percentage}% of it that is away from the eyes: "
        "only the eye region can be repainted."
    )


def read_class_map(path: str) -> Array:
    """Return a non-negative integer for each pixel, which is 0 if it is black or transparent.

    A gray pixel keeps its 8-bit or 16-bit value, and a color becomes `COLOR_FLAG | 0xRRGGBB`.
    A JPEG file is binarized, because its compression noise would count as classes.
    """
    image = read_image(path)
    if image.metadata.format == "JPEG":
        return read_mask(image).view(np.uint8)
    red, green, blue = (image.rgb[..., channel].astype(np.uint32) for channel in range(3))
    gray = red if image.samples16 is None else image.samples16[..., 0]
    is_gray = (red == green) & (green == blue)
    class_map = np.where(is_gray, gray, COLOR_FLAG | red << 16 | green << 8 | blue)
    if image.alpha is not None:
        class_map[image.alpha == 0] = 0
    return class_map


def list_classes(class_map: Array) -> list[tuple[str, int]]:
    """Return the label and value of each class other than black, unless there are too many."""
    values, pixel_counts = np.unique(class_map[class_map != 0], return_counts=True)
    if len(values) > MAX_CLASS_COUNT:
        return []
    return [
        (f"{_name_class(value)} ({pixel_count / class_map.size:.1%} of the map)", value)
        for value, pixel_count in zip(values.tolist(), pixel_counts, strict=True)
    ]


def read_target_mask(path: str, class_value: int | None, shape: tuple[int, ...]) -> Mask:
    """Return the pixels of one class, or without `class_value` all that are not black."""
    class_map = read_class_map(path)
    return read_mask(class_map == class_value if class_value else class_map, shape)


def _name_class(value: int) -> str:
    return f"colour #{value ^ COLOR_FLAG:06x}" if value & COLOR_FLAG else f"value {value}"
