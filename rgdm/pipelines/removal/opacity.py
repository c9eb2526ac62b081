"""Decides where an inpainted crop replaces the source image: only where it differs visibly."""

import cv2
import numpy as np

from rgdm.pipelines.removal.resampling import blur_array, get_distance_to, smoothstep
from rgdm.pipelines.removal.types import InpaintingOutput
from rgdm.preprocessing.types import Array

# A change is visible from this many levels of 255, plus this fraction of the intensity.
MIN_VISIBLE_CHANGE, MIN_VISIBLE_CONTRAST = 1.5, 0.012

# Lengths in interocular distances.
CHANGE_SIGMA = 0.015  # averages out the networks' noise
MAX_GAP = 0.16  # between the glasses and a change that belongs to them, such as their shadow
FEATHER_WIDTH = 0.06
NEIGHBOR_FEATHER_WIDTH = 0.025  # narrow, as glasses may end right at another face


def compute_opacity(output: InpaintingOutput) -> Array:
    """Return the H x W opacity of `output`, `float32` in [0, 1].

    It is 1 on the glasses and on the visible changes near them, and 0 outside the edit mask
    and on other faces, unless `output` has an opacity of its own.
    """
    if output.opacity is not None:
        return output.opacity
    crop, interocular_distance = output.crop, output.crop.interocular_distance
    change = np.abs(
        blur_array(output.inpainted - output.original, CHANGE_SIGMA * interocular_distance)
    )
    is_changed = (change > MIN_VISIBLE_CHANGE + MIN_VISIBLE_CONTRAST * output.original).any(axis=2)
    # A wire that is thinner than a pixel of the crop is removed by discarding the detail.
    is_changed = (is_changed | (output.detail_weight < 0.5) | crop.glasses_mask) & crop.edit_mask
    distance = get_distance_to(is_changed)
    _, components = cv2.connectedComponents(
        (distance <= MAX_GAP * interocular_distance / 2).view(np.uint8)
    )
    is_changed &= np.isin(components, components[crop.glasses_mask])

    opacity = smoothstep(get_distance_to(is_changed), FEATHER_WIDTH * interocular_distance, 0)
    depth = get_distance_to(~np.pad(crop.edit_mask, 1))[1:-1, 1:-1] - 0.5
    opacity = np.minimum(opacity, smoothstep(depth, 0, FEATHER_WIDTH * interocular_distance))
    clearance = get_distance_to(crop.protected_mask) - 0.5
    return np.asarray(
        opacity * smoothstep(clearance, 0, NEIGHBOR_FEATHER_WIDTH * interocular_distance)
    )
