"""Relates a face's eye region in two frames: its motion, its lighting, and what else changed.

All maps are `float32`, on the grid of `TEMPLATE`, in which a tracked face hardly moves.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from rgdm.pipelines.removal.resampling import blur_array, blur_weighted, smoothstep
from rgdm.preprocessing.alignment import (
    AlignmentTemplate,
    Window,
    invert_transform,
    transform_points,
    warp_image,
)
from rgdm.preprocessing.faces import Face
from rgdm.preprocessing.types import Affine, Array, Image, Mask

TEMPLATE = AlignmentTemplate(256, 128, eye_y=54, interocular_distance=52)  # holds every eye crop

# Lengths in the pixels of the template.
FLOW_SIGMA, LIGHTING_SIGMA = 8, 16
NOISE_SIGMA = 0.8
ALIGNMENT_TOLERANCE = 0.15
CHANGE_MARGIN, EYE_CHANGE_MARGIN = 2, 7
SMOOTHING_STRIDE = 4  # smooth maps are computed at this fraction of the resolution

# In levels of 255.
BLACK_LEVEL = 8.0  # stabilizes the ratios of dark pixels
LIGHTING_OUTLIER = 12.0  # a difference beyond it is an object, not lighting
MIN_NOISE_LEVEL = 3.0
FLAT_GRADIENT_ENERGY = 2.0  # below it, the flow is unknown and tends to 0
NOISE_MEDIAN_RATIO = 2.5
CHANGE_RANGE = 1.0, 2.5  # in noise levels: from unchanged to entirely changed
CERTAIN_CHANGE = 3.0

_GRID = np.indices(TEMPLATE.size, np.float32).T.copy()


@dataclass(frozen=True)
class AlignedView:
    """The unedited eye region of one face in one frame."""

    transform: Affine  # from the frame to the template
    image: Array  # H x W x 3 in [0, 255]
    coverage: Array  # H x W: 1 inside the frame, 0 outside

    @classmethod
    def from_frame(cls, image: Image, face: Face) -> Self:
        transform = TEMPLATE.estimate_transform(face.landmarks)
        pixels = warp_image(image, transform, TEMPLATE.size)
        coverage = get_coverage(transform, TEMPLATE.size, image.shape)
        return cls(transform, pixels.astype(np.float32), coverage.astype(np.float32))


@dataclass(frozen=True)
class Match:
    """How an earlier view predicts the current one.

    Attributes:
        frame_points: H x W x 2, the (x, y) in the earlier frame of each pixel of the template.
        lighting: H x W x 3, the gain from the earlier frame to the current one.
        predicted: H x W x 3, the earlier view after both.
        change: H x W, the error of that prediction in noise levels.
    """

    frame_points: Array
    lighting: Array
    predicted: Array
    change: Array

    @property
    def is_changed(self) -> Mask:
        return self.change > CERTAIN_CHANGE

    def get_stability(self, eye_mask: Array) -> Array:
        """Return H x W values: 1 where only noise changed, and 0 on and around a real change.

        The margin is wider in the H x W `eye_mask`, since a lid also moves where a rim hides it.
        """
        change, eye_change = (
            cv2.dilate(values, np.ones((2 * margin + 1,) * 2))
            for values, margin in (
                (self.change, CHANGE_MARGIN),
                (self.change * eye_mask, EYE_CHANGE_MARGIN),
            )
        )
        change = np.maximum(change, eye_change * eye_mask)
        return blur_array(smoothstep(change, *CHANGE_RANGE[::-1]), 1)

    def warp_patch(
        self,
        patch: Array,
        origin: Window,
        window: Window,
        border: int,
        interpolation: int = cv2.INTER_CUBIC,
    ) -> Array:
        """Move `patch`, the pixels of `origin` in the earlier frame, into the current `window`."""
        offset = np.array([origin.columns.start, origin.rows.start], np.float32)
        points = window.unwarp(self.frame_points - offset, border=cv2.BORDER_REPLICATE)
        return cv2.remap(patch, points, None, interpolation, None, border)


def get_coverage(transform: Affine, size: tuple[int, int], shape: tuple[int, ...]) -> Array:
    """Return a `uint8` crop of `size` that is 1 where it lies inside an image of `shape`."""
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * [shape[1] - 1, shape[0] - 1]
    polygon = np.rint(transform_points(corners, transform)).astype(np.int32)
    return cv2.fillConvexPoly(np.zeros(size[::-1], np.uint8), polygon, 1)


def match_views(
    current: AlignedView, earlier: AlignedView, rigidity: Array, sensitivity: Array
) -> Match:
    """Predict `current` from `earlier`.

    Args:
        rigidity: H x W in [0, 1]; 0 where motion is not the head's, as in an opaque lens.
        sensitivity: H x W, from 1; how much the edit amplifies the input's contrast.
    """
    weight = rigidity * current.coverage * earlier.coverage
    points = _GRID + _estimate_flow(current.image, earlier.image, weight)
    warped = _remap(earlier.image, points)
    lighting = _estimate_lighting(current.image, warped, weight)
    predicted = lighting * warped
    error = _get_max_channel(np.abs(blur_array(current.image - predicted, NOISE_SIGMA)))
    noise_level = NOISE_MEDIAN_RATIO * np.median(_select_center(error))
    slope = cv2.magnitude(*_compute_gradients(cv2.cvtColor(predicted, cv2.COLOR_RGB2GRAY)))
    change = (error - ALIGNMENT_TOLERANCE * blur_array(slope, NOISE_SIGMA)) / np.maximum(
        noise_level, MIN_NOISE_LEVEL / sensitivity
    )
    coverage = _remap(earlier.coverage, points)
    change[current.coverage > coverage + 0.25] = 255  # has just entered the frame
    frame_points = cv2.transform(points, invert_transform(earlier.transform))
    return Match(frame_points, lighting, predicted, change)


def _estimate_flow(current: Array, earlier: Array, weight: Array) -> Array:
    """Return the smooth H x W x 2 (x, y) offset from each pixel of `current` to `earlier`."""
    lumas = [
        blur_array(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), 0.8) for image in (current, earlier)
    ]
    lumas = [luma * (128 / (_select_center(luma).mean() + 1)) for luma in lumas]
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    estimator.setFinestScale(1)
    current_gray, earlier_gray = (cv2.convertScaleAbs(luma, alpha=0.8) for luma in lumas)
    flow = estimator.calc(current_gray, earlier_gray, np.empty(0))
    # An edge fixes only the flow across it. So each neighborhood gets the least-squares flow
    # under its structure tensor, with one Lucas-Kanade step for subpixel accuracy.
    x, y = _compute_gradients(lumas[0])
    residual = lumas[0] - _remap(lumas[1], _GRID + flow)
    projection = x * flow[..., 0] + y * flow[..., 1] + residual
    xx, xy, yy, x_flow, y_flow = (
        blur_array(_downsample(weight * product), FLOW_SIGMA / SMOOTHING_STRIDE)
        for product in (x * x, x * y, y * y, x * projection, y * projection)
    )
    xx, yy = xx + FLAT_GRADIENT_ENERGY, yy + FLAT_GRADIENT_ENERGY
    solution = np.dstack([yy * x_flow - xy * y_flow, xx * y_flow - xy * x_flow])
    return cv2.resize(solution / (xx * yy - xy * xy)[..., None], TEMPLATE.size)


def _estimate_lighting(current: Array, earlier: Array, weight: Array) -> Array:
    """Return the smooth H x W x 3 gain from `earlier` to `current`, which are aligned."""
    current, earlier = (_downsample(image) + BLACK_LEVEL for image in (current, earlier))
    gain = np.median(_select_center(current / earlier), axis=(0, 1))
    outlierness = _get_max_channel(np.abs(current - gain * earlier)) / LIGHTING_OUTLIER
    weight = _downsample(weight) / (1 + outlierness**4)
    current, earlier = (
        blur_weighted(image, weight, LIGHTING_SIGMA / SMOOTHING_STRIDE) - BLACK_LEVEL + 1
        for image in (current, earlier)
    )
    return cv2.resize(np.maximum(current, 1) / np.maximum(earlier, 1), TEMPLATE.size)


def _remap(array: Array, points: Array) -> Array:
    return cv2.remap(array, points, None, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)


def _compute_gradients(luma: Array) -> tuple[Array, Array]:
    return cv2.Sobel(luma, -1, 1, 0, scale=1 / 8), cv2.Sobel(luma, -1, 0, 1, scale=1 / 8)


def _downsample(array: Array) -> Array:
    scale = 1 / SMOOTHING_STRIDE
    return cv2.resize(array, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _select_center(array: Array) -> Array:
    """Return the central part of a map of the template, which lies on the face."""
    height, width = array.shape[:2]
    return array[height // 8 : -height // 8, width // 3 : -width // 3]


def _get_max_channel(image: Array) -> Array:
    red, green, blue = cv2.split(image)  # mypy takes minutes on nested calls of `np.maximum`
    return cv2.max(cv2.max(red, green), blue)
