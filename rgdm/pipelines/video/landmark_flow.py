"""Moves a face's landmarks from one frame to another, by sparse optical flow."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from rgdm.pipelines.removal.resampling import blur_array
from rgdm.pipelines.video.matching import get_coverage
from rgdm.preprocessing.alignment import (
    AlignmentTemplate,
    Window,
    compose_transforms,
    get_resize_transform,
    get_scale_factor,
    invert_transform,
    transform_points,
    warp_image,
)
from rgdm.preprocessing.image_io import limit_image_size
from rgdm.preprocessing.types import Affine, Array, GrayImage, Image, Points

MAX_IMAGE_SIDE = 1920
MIN_WARP_SCALE = 0.7
THUMBNAIL_SIZE, THUMBNAIL_SAMPLES = (32, 32), (256, 256)
FLAT_VARIANCE = 1.0  # two images without contrast, such as black frames, correlate fully
MIN_FEATURE_COUNT, MAX_FEATURE_COUNT = 8, 60
MIN_CORRELATION = 0.55  # of the face's detail in both frames; another person has less

# Lengths in the pixels of this template.
TEMPLATE = AlignmentTemplate(160, 160, eye_y=68, interocular_distance=40)
FACE_CENTER, FACE_RADII = (80, 80), (38, 44)
FEATURE_SPACING, FLOW_WINDOW_SIZE = 5, (15, 15)
MAX_FEATURE_ERROR = 1.0
LIGHTING_WINDOW_SIZE, DETAIL_SIGMAS = (41, 41), (1, 4)

_FACE_MASK = cv2.ellipse(
    np.zeros(TEMPLATE.size, np.uint8), FACE_CENTER, FACE_RADII, 0, 0, 360, 1, cv2.FILLED
)


@dataclass(frozen=True)
class TrackingImage:
    """A frame in gray, at a bounded size."""

    pixels: GrayImage
    thumbnail: GrayImage
    to_frame: Affine

    @classmethod
    def from_rgb(cls, image: Image) -> Self:
        pixels = limit_image_size(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), MAX_IMAGE_SIDE)
        thumbnail = cv2.resize(
            cv2.resize(pixels, THUMBNAIL_SAMPLES), THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA
        )
        return cls(pixels, thumbnail, get_resize_transform(pixels.shape[::-1], image.shape[1::-1]))


def follow_landmarks(
    source: TrackingImage, target: TrackingImage, landmarks: Points
) -> Points | None:
    """Return the 5 x 2 `landmarks` of `source` in `target`, or None if the face is lost.

    Points are in the pixels of the full frames, and all move by one similarity.
    """
    to_crop = TEMPLATE.estimate_transform(landmarks)
    transform = compose_transforms(source.to_frame, to_crop)
    source_crop, target_crop = (_crop_face(image.pixels, transform) for image in (source, target))
    # The padding beyond the frame does not move with the face.
    is_inside = get_coverage(transform, TEMPLATE.size, source.pixels.shape)
    mask = _FACE_MASK & cv2.erode(is_inside, np.ones(FLOW_WINDOW_SIZE))
    points = cv2.goodFeaturesToTrack(
        source_crop, MAX_FEATURE_COUNT, 0.01, FEATURE_SPACING, mask=mask
    )
    if points is None or len(points) < MIN_FEATURE_COUNT:
        return None
    moved_points, *_ = cv2.calcOpticalFlowPyrLK(
        source_crop, target_crop, points, points.copy(), winSize=FLOW_WINDOW_SIZE
    )
    motion, is_inlier = cv2.estimateAffinePartial2D(
        points, moved_points, ransacReprojThreshold=MAX_FEATURE_ERROR
    )
    if motion is None or is_inlier.sum() < MIN_FEATURE_COUNT:
        return None
    aligned_crop = warp_image(target_crop, invert_transform(motion), TEMPLATE.size)
    details = (
        np.subtract(*(blur_array(crop, sigma) for sigma in DETAIL_SIGMAS))[mask > 0]
        for crop in (source_crop, aligned_crop)
    )
    if measure_correlation(*details) < MIN_CORRELATION:
        return None
    moved = transform_points(transform_points(landmarks, to_crop), motion)
    return transform_points(moved, invert_transform(to_crop))


def measure_correlation(first: Array, second: Array) -> float:
    """Return the correlation of two arrays of one shape, in [-1, 1]."""
    covariance = np.cov(first.ravel(), second.ravel()) + FLAT_VARIANCE
    return float(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]))


def _crop_face(image: GrayImage, transform: Affine) -> GrayImage:
    """Return the crop divided by its local mean, since the flow assumes constant brightness."""
    window = Window.around(transform, TEMPLATE.size, image.shape)
    image, transform = window.crop(image), window.to_crop
    while get_scale_factor(transform) < MIN_WARP_SCALE:  # much faster than area interpolation
        image, transform = cv2.pyrDown(image), transform * [2, 2, 1]
    crop = warp_image(image, transform, TEMPLATE.size, cv2.BORDER_REPLICATE).astype(np.float32) + 8
    return cv2.convertScaleAbs(crop / cv2.blur(crop, LIGHTING_WINDOW_SIZE), alpha=128)
