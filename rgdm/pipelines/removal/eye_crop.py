"""The crop stage: aligns a face's eye region, and computes its edit mask."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from rgdm.diffusion.conditioning import dilate_glasses_mask
from rgdm.models.segmenter import GLASSES
from rgdm.pipelines.occlusions import Occlusions
from rgdm.pipelines.removal.resampling import (
    extract_window,
    get_distance_to,
)
from rgdm.pipelines.removal.types import EyeCrop
from rgdm.preprocessing.alignment import (
    AlignmentTemplate,
    compose_transforms,
    get_resize_transform,
    get_scale_factor,
    get_similarity_transform,
    transform_points,
    warp_mask,
)
from rgdm.preprocessing.faces import Face
from rgdm.preprocessing.types import Affine, Array, Mask, Points

GLASSES_THRESHOLD = 0.25  # low: a missed temple is visible in the result, a larger mask is not
MIN_FIT_SCALE = 0.72

# Lengths in interocular distances.
SEARCH_MARGIN = 40 / 44  # beyond each edge of the crop
MAX_FIT_TRANSLATION = 0.25
MAX_CROP_RADIUS, MAX_GLASSES_RADIUS = 3.0, 1.7  # from the midpoint of the eyes
EYE_RADIUS = 0.3
GLASSES_MARGIN = 0.05  # the error of a segmented boundary
SHARED_BAND_WIDTH = 0.15
MIN_TEMPLE_OFFSET, MAX_TEMPLE_RISE = 0.15, 0.35  # outward from the nearer eye; upward


class Neighbor(NamedTuple):
    """Another face, for which `is_neighbor` holds."""

    occlusions: Occlusions
    is_edited: bool  # whether its glasses are removed too


def crop_eye_region(
    occlusions: Occlusions,
    neighbors: Sequence[Neighbor],
    template: AlignmentTemplate,
    user_mask: Mask | None = None,
) -> EyeCrop | None:
    """Return the crop that contains a face's glasses, or None if it has none.

    Args:
        occlusions: the segmentation of the face.
        neighbors: the faces that the edit must stay off.
        template: the denoiser's.
        user_mask: of the source image's size, `bool`; replaces the segmented glasses.
    """
    face = occlusions.face
    if user_mask is None and not occlusions.has_glasses:
        return None

    def create_crop(transform: Affine, size: tuple[int, int]) -> EyeCrop:
        if user_mask is None:
            coverage = occlusions.warp_probability(GLASSES, transform, size)
        else:
            part, to_crop = extract_window(user_mask.view(np.uint8), transform, size, 4)
            coverage = warp_mask(part, to_crop, size)
        protected_mask = _get_protected_mask(occlusions, neighbors, transform, size)
        glasses_mask = (coverage > GLASSES_THRESHOLD) & ~protected_mask
        return dilate_edit_mask(
            EyeCrop(face, transform, glasses_mask, glasses_mask, protected_mask)
        )

    transform = template.estimate_transform(face.landmarks)
    margin = round(SEARCH_MARGIN * template.interocular_distance)
    padded_mask = create_crop(
        transform + [[0, 0, margin]], (template.width + 2 * margin, template.height + 2 * margin)
    ).edit_mask
    if not padded_mask[margin:-margin, margin:-margin].any():
        return None
    left, top, width, height = cv2.boundingRect(padded_mask.view(np.uint8))
    top_left = np.array([left, top]) - margin
    fit_transform = _get_fit_transform(top_left, top_left + [width, height], template)
    crop = create_crop(compose_transforms(transform, fit_transform), template.size)
    return crop if crop.glasses_mask.any() else None


def is_neighbor(face: Face, other: Face) -> bool:
    """Return whether the edit of `face` could reach the eyes or the glasses of `other`."""
    distance = math.dist(face.eyes.mean(axis=0), other.eyes.mean(axis=0))
    max_distance = MAX_CROP_RADIUS * face.interocular_distance
    return distance < max_distance + MAX_GLASSES_RADIUS * other.interocular_distance


def dilate_edit_mask(crop: EyeCrop, dilation: Sequence[float] = ()) -> EyeCrop:
    """Return `crop` with a `dilation` of its glasses as edit mask; see `dilate_glasses_mask`."""
    edit_mask = dilate_glasses_mask(crop.glasses_mask, crop.interocular_distance, *dilation)
    return replace(crop, edit_mask=edit_mask)


def extend_over_temples(crop: EyeCrop) -> EyeCrop:
    """Return `crop` with its edit mask extended upward beside the eyes.

    On a lowered head the temples rise steeply to the ears, and the segmenter misses their tips.
    """
    left_x, right_x = transform_points(crop.face.eyes, crop.transform)[:, 0]
    columns, rise = np.arange(crop.size[0]), round(MAX_TEMPLE_RISE * crop.interocular_distance)
    offsets = np.maximum(left_x - columns, columns - right_x) / crop.interocular_distance
    dilated = cv2.dilate(crop.edit_mask.view(np.uint8), np.ones((rise + 1, 1)), anchor=(0, 0)) > 0
    return replace(crop, edit_mask=np.where(offsets > MIN_TEMPLE_OFFSET, dilated, crop.edit_mask))


def upsample_crop(crop: EyeCrop, scale_factor: int) -> EyeCrop:
    """Return the same region at `scale_factor` times the resolution."""
    size = scale_factor * crop.size[0], scale_factor * crop.size[1]
    masks = (
        cv2.resize(mask.astype(np.float32), size) > 0.5
        for mask in (crop.glasses_mask, crop.edit_mask, crop.protected_mask)
    )
    transform = compose_transforms(crop.transform, get_resize_transform(crop.size, size))
    return EyeCrop(crop.face, transform, *masks)


def _get_protected_mask(
    occlusions: Occlusions,
    neighbors: Sequence[Neighbor],
    transform: Affine,
    size: tuple[int, int],
) -> Mask:
    """Return the pixels of a crop that belong to one of the `neighbors`.

    An eye belongs to its face, and glasses to the face whose segmentation contains them. Any other
    pixel, and one that both segmentations contain, belongs to the nearer face. If both faces are
    edited, they share a band, so that nothing remains where their glasses touch.
    """
    protected_mask = np.zeros(size[::-1], bool)
    if not neighbors:
        return protected_mask

    def measure_face(item: Occlusions) -> tuple[Array, Mask, Mask]:
        y, x = (axis.astype(np.float32) for axis in np.ogrid[: size[1], : size[0]])
        eyes = transform_points(item.face.eyes, transform).tolist()
        eye_distance = np.sqrt(np.minimum(*((x - a) ** 2 + (y - b) ** 2 for a, b in eyes)))
        eye_distance /= item.face.interocular_distance * get_scale_factor(transform)
        glasses_mask = item.warp_probability(GLASSES, transform, size) > GLASSES_THRESHOLD
        return eye_distance, eye_distance < EYE_RADIUS, glasses_mask

    interocular_distance = occlusions.face.interocular_distance * get_scale_factor(transform)
    margin = GLASSES_MARGIN * interocular_distance
    distance, _, glasses_mask = measure_face(occlusions)
    is_near_glasses = get_distance_to(glasses_mask) <= margin
    for other, is_edited in neighbors:
        other_distance, other_eye_mask, other_glasses_mask = measure_face(other)
        is_nearer = other_distance < distance
        other_mask = is_nearer & (other_glasses_mask | ~is_near_glasses)
        other_mask |= (get_distance_to(other_glasses_mask) <= margin) & ~glasses_mask
        if is_edited:
            other_mask = get_distance_to(~other_mask) > SHARED_BAND_WIDTH * interocular_distance
        protected_mask |= other_mask | (is_nearer & other_eye_mask)
    return protected_mask


def _get_fit_transform(
    top_left: Points, bottom_right: Points, template: AlignmentTemplate
) -> Affine:
    """Return the smallest downscaling and translation that move a box inside `template`."""
    size = np.array(template.size)
    scale = float(np.clip(((size - 2) / (bottom_right - top_left)).min(), MIN_FIT_SCALE, 1))
    center = np.array([template.width / 2, template.eye_y])
    top_left, bottom_right = (
        center + scale * (point - center) for point in (top_left, bottom_right)
    )
    translation = np.maximum(1 - top_left, 0) - np.maximum(bottom_right - (size - 1), 0)
    limit = MAX_FIT_TRANSLATION * template.interocular_distance
    return get_similarity_transform(center, center + np.clip(translation, -limit, limit), scale, 0)
