"""Divides a key frame's edit into the regions that propagation treats differently."""

from dataclasses import dataclass

import cv2
import numpy as np

from rgdm.pipelines.removal.resampling import blur_array, get_distance_to
from rgdm.pipelines.removal.types import InpaintingOutput
from rgdm.pipelines.video.matching import TEMPLATE, AlignedView, Match
from rgdm.preprocessing.alignment import compose_transforms, invert_transform, transform_points
from rgdm.preprocessing.types import Array, Mask, Points

MAX_HIDDEN_GAIN, MAX_HIDDEN_TRANSMISSION = 0.3, 0.5
MAX_SENSITIVITY = 3.0
IRIS_RADIUS = 0.14  # in interocular distances

# Lengths in the pixels of `TEMPLATE`.
EYE_RADIUS = 13
RIM_WIDTH = 4
MIN_OCCLUDER_AREA = 60  # on either side of the lens's edge


@dataclass(frozen=True)
class EditRegions:
    """H x W maps on the grid of `TEMPLATE`: `float32`, and `bool` for the lens and the glasses."""

    opacity: Array
    glasses_mask: Mask
    lens_mask: Mask
    eye_mask: Array
    hidden: Array  # 1 where generated eyes are held, whatever the input shows
    monitored: Array  # 1 where a change of the input needs a new key frame
    rigidity: Array  # see `match_views`
    sensitivity: Array

    def find_occlusion(self, match: Match) -> Array:
        """Return 1 where an object, such as a hand, has moved across `hidden`, and else 0.

        Unlike a reflection, it changes one connected area both on a lens and beyond the glasses.
        """
        if not self.hidden.any():
            return np.zeros_like(self.hidden)
        is_changed = cv2.morphologyEx(
            match.is_changed.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3))
        )
        count, components = cv2.connectedComponents(is_changed)
        labels = np.asarray(components, np.int32)
        areas = [
            np.bincount(labels[mask], minlength=count)
            for mask in (self.lens_mask, ~self.glasses_mask)
        ]
        is_occluder = np.minimum(*areas) > MIN_OCCLUDER_AREA
        is_occluder[0] = False
        return cv2.dilate(is_occluder[labels].astype(np.float32), np.ones((5, 5)))


def has_hidden_eyes(output: InpaintingOutput, gain: Array) -> bool:
    """Return whether nothing of a blink would be visible. `gain` has the size of the crop.

    An eye that is only partly generated, as behind a rim, is not hidden.
    """
    if output.glare_status or not (output.eyes_invented or output.reference_layer):
        return False
    crop = output.crop
    eyes = transform_points(crop.face.eyes, crop.transform)
    is_iris = _draw_disks(gain.shape, eyes, IRIS_RADIUS * crop.interocular_distance) > 0
    if not is_iris.any():
        return False
    before, after = (
        np.median(image[crop.glasses_mask]) for image in (output.original, output.inpainted)
    )
    return bool(gain[is_iris].mean() < MAX_HIDDEN_GAIN or before < MAX_HIDDEN_TRANSMISSION * after)


def create_regions(
    output: InpaintingOutput, opacity: Array, gain: Array, view: AlignedView, holds_eyes: bool
) -> EditRegions:
    """Return the regions of `output`. `opacity` and `gain` have the size of its crop."""
    crop = output.crop
    to_view = compose_transforms(invert_transform(crop.transform), view.transform)

    def warp_map(values: Array, border_value: float = 0) -> Array:
        values = values.astype(np.float32)
        return cv2.warpAffine(values, to_view, TEMPLATE.size, borderValue=border_value)

    gain, glasses_mask = warp_map(gain, 1), warp_map(crop.glasses_mask) > 0.5
    lens_mask = get_distance_to(~glasses_mask) > RIM_WIDTH
    eye_mask = _draw_disks(gain.shape, transform_points(crop.face.eyes, view.transform), EYE_RADIUS)
    hidden = blur_array(cv2.erode(holds_eyes * glasses_mask * view.coverage, np.ones((5, 5))), 1)
    rigidity = 1 - hidden * lens_mask
    before, after = (
        blur_array(warp_map(image.mean(axis=2)), EYE_RADIUS / 2) + 1
        for image in (output.original, output.inpainted)
    )
    sensitivity = np.clip(after / before, 1, MAX_SENSITIVITY) ** (1 - hidden)
    monitored = ((gain < 0.5) | glasses_mask) * rigidity
    return EditRegions(
        warp_map(opacity),
        glasses_mask,
        lens_mask,
        eye_mask,
        hidden,
        monitored,
        rigidity,
        sensitivity,
    )


def _draw_disks(shape: tuple[int, ...], centers: Points, radius: float) -> Array:
    mask = np.zeros(shape, np.float32)
    for center in np.rint(centers).astype(int).tolist():
        cv2.circle(mask, center, round(radius), 1, cv2.FILLED)
    return mask
