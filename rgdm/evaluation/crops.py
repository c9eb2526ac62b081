"""The aligned crops that metrics are computed on. Landmarks are 5 x 2, in the image's pixels."""

import numpy as np

from rgdm.preprocessing.alignment import (
    EYE_KEYPOINTS,
    AlignmentTemplate,
    transform_points,
    warp_image,
)
from rgdm.preprocessing.types import Image, Points

EYE_REGION_TEMPLATE = AlignmentTemplate(128, 64, eye_y=32, interocular_distance=48)
# One eye with its lids, at about the resolution of a 1024 px portrait. 10 x 8 DINOv2 patches.
SINGLE_EYE_TEMPLATE = AlignmentTemplate(140, 112, eye_y=56, interocular_distance=224)


def crop_aligned(image: Image, landmarks: Points, template: AlignmentTemplate) -> Image:
    """Return the face aligned to `template`."""
    return warp_image(image, template.estimate_transform(landmarks), template.size)


def crop_eye_region(image: Image, landmarks: Points) -> Image:
    """Return both eyes and their surroundings, aligned to `EYE_REGION_TEMPLATE`."""
    return crop_aligned(image, landmarks, EYE_REGION_TEMPLATE)


def crop_single_eyes(image: Image, landmarks: Points, template: AlignmentTemplate) -> list[Image]:
    """Return a level crop of `template`'s size and scale around each eye, the left one first."""
    transform = template.estimate_transform(landmarks)
    center = np.array([template.width / 2, template.eye_y])
    return [
        warp_image(
            image, np.column_stack([transform[:, :2], transform[:, 2] + shift]), template.size
        )
        for shift in center - transform_points(landmarks[EYE_KEYPOINTS], transform)
    ]
