"""Similarity transforms between an image and an upright crop of one face.

Landmarks are float `(5, 2)` arrays of (x, y) pixels in `FaceKeypoint` order. Transforms are float
`(2, 3)` affine matrices. Sizes are (width, height); shapes are (height, width, ...).
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from rgdm.preprocessing.types import Affine, Array, Points

EYE_KEYPOINTS, MOUTH_KEYPOINTS = slice(0, 2), slice(3, 5)  # rows of a landmark array


@dataclass(frozen=True)
class AlignmentTemplate:
    """The size of an aligned crop and the position and scale of the face in it, in pixels."""

    width: int
    height: int
    eye_y: float
    interocular_distance: float  # of a frontal face

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def scale_to_width(self, width: int) -> "AlignmentTemplate":
        """Return the template with the same field of view at another resolution."""
        scale = width / self.width
        return AlignmentTemplate(
            width, round(self.height * scale), self.eye_y * scale, self.interocular_distance * scale
        )

    def estimate_transform(self, landmarks: Points) -> Affine:
        """Return the image-to-crop transform that makes the eye line horizontal and centered."""
        return get_similarity_transform(
            source=landmarks[EYE_KEYPOINTS].mean(axis=0),
            target=np.array([self.width / 2, self.eye_y]),
            scale=self.interocular_distance / estimate_interocular_distance(landmarks),
            degrees=-estimate_roll(landmarks),
        )


def get_portrait_template(image_size: int) -> AlignmentTemplate:
    """Return the square template of the training data, which contains the whole head."""
    return AlignmentTemplate(
        image_size, image_size, eye_y=0.375 * image_size, interocular_distance=0.3 * image_size
    )


def estimate_roll(landmarks: Points) -> float:
    """Return the clockwise angle of the eye line, in degrees in [-180, 180]."""
    left_eye, right_eye = landmarks[EYE_KEYPOINTS]
    x, y = right_eye - left_eye
    return math.degrees(math.atan2(y, x))


def estimate_interocular_distance(landmarks: Points) -> float:
    """Return the interocular distance that the face would have at zero yaw, at least 1 pixel."""
    points = [complex(*point) for point in landmarks.tolist()]  # NumPy is slow on so few numbers
    left_eye, right_eye, _, left_corner, right_corner = points
    # Yaw foreshortens the distance between the eyes, but not that from the eyes to the mouth.
    eye_to_mouth_distance = abs(left_corner + right_corner - left_eye - right_eye) / 2
    return max(abs(right_eye - left_eye), 0.9 * eye_to_mouth_distance, 1.0)


def is_profile(landmarks: Points) -> bool:
    """Return whether yaw foreshortens the distance between the eyes by more than a quarter."""
    return math.dist(*landmarks[EYE_KEYPOINTS]) < 0.75 * estimate_interocular_distance(landmarks)


def get_similarity_transform(
    source: Points, target: Points, scale: float, degrees: float
) -> Affine:
    """Return the transform that scales, rotates clockwise, and maps `source` to `target`."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    linear = scale * np.array([[cos, -sin], [sin, cos]])
    return np.column_stack([linear, target - linear @ source])


def transform_points(points: Points, transform: Affine) -> Points:
    """Apply `transform` to `(..., 2)` points."""
    return np.asarray(points @ transform[:, :2].T + transform[:, 2])


def compose_transforms(first: Affine, second: Affine) -> Affine:
    """Return the transform that applies `first`, then `second`."""
    return np.asarray(second @ np.vstack([first, [0, 0, 1]]))


def invert_transform(transform: Affine) -> Affine:
    return cv2.invertAffineTransform(transform)


def get_scale_factor(transform: Affine) -> float:
    return math.sqrt(abs(np.linalg.det(transform[:, :2])))


def get_resize_transform(source_size: tuple[int, int], target_size: tuple[int, int]) -> Affine:
    """Return the transform that `cv2.resize` applies between two sizes."""
    factors = np.divide(target_size, source_size)
    return np.column_stack([np.diag(factors), (factors - 1) / 2])


def get_quarter_turn_transform(size: tuple[int, ...], count: int) -> Affine:
    """Return the transform that `np.rot90(image, count)` applies to an image of `size`."""
    center = (np.array(size) - 1) / 2
    return get_similarity_transform(center, center[::-1] if count % 2 else center, 1, -90 * count)


@dataclass(frozen=True)
class Window:
    """The axis-aligned region of an image that contains a crop."""

    rows: slice
    columns: slice
    to_crop: Affine  # from window pixels to crop pixels

    @classmethod
    def around(cls, transform: Affine, size: tuple[int, int], shape: tuple[int, ...]) -> "Window":
        """Return the window, never empty, for a crop of `size` in an image of `shape`."""
        corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * np.add(size, 3) - 2
        corners = transform_points(corners, invert_transform(transform))
        image_size = np.array([shape[1], shape[0]])
        start = np.clip(np.floor(corners.min(axis=0)) - 2, 0, image_size - 1).astype(int)
        stop = np.clip(np.ceil(corners.max(axis=0)) + 3, start + 1, image_size).astype(int)
        to_crop = compose_transforms(np.column_stack([np.eye(2), start]), transform)
        return cls(slice(start[1], stop[1]), slice(start[0], stop[0]), to_crop)

    @property
    def size(self) -> tuple[int, int]:
        return self.columns.stop - self.columns.start, self.rows.stop - self.rows.start

    def crop(self, image: Array) -> Array:
        """Return a view of the window's pixels."""
        return image[self.rows, self.columns]

    def unwarp(
        self, crop: Array, interpolation: int = cv2.INTER_LINEAR, border: int = cv2.BORDER_CONSTANT
    ) -> Array:
        """Resample `crop` to the window's pixel grid."""
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(crop, self.to_crop, self.size, flags=flags, borderMode=border)


def sample_nearest_pixels(image: Array, transform: Affine, size: tuple[int, int]) -> Array:
    """Return the `float32` crop of `size` without interpolation, so with only `image`'s colors."""
    samples = cv2.warpAffine(image, transform, size, None, cv2.INTER_NEAREST, cv2.BORDER_REFLECT)
    return samples.astype(np.float32)


def warp_image(
    image: Array,
    transform: Affine,
    size: tuple[int, int],
    border: int = cv2.BORDER_REFLECT,
    interpolation: int = cv2.INTER_CUBIC,
) -> Array:
    """Return the crop of `size`, with the dtype and channels of `image` and without aliasing."""
    scale = get_scale_factor(transform)
    if scale < 0.7:
        window = Window.around(transform, size, image.shape)
        width, height = (max(1, round(length * scale * 1.2)) for length in window.size)
        image, source_size, stride = window.crop(image), window.size, 1
        # Halving is several times faster than area interpolation at any other ratio.
        while len(image) >= 4 * height and image.shape[1] >= 4 * width:
            half_size, stride = (image.shape[1] // 2, len(image) // 2), 2 * stride
            source_size = stride * half_size[0], stride * half_size[1]
            even = image[: 2 * half_size[1], : 2 * half_size[0]]
            image = cv2.resize(even, half_size, interpolation=cv2.INTER_AREA)
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
        transform = compose_transforms(
            get_resize_transform((width, height), source_size), window.to_crop
        )
    return cv2.warpAffine(image, transform, size, flags=interpolation, borderMode=border)


def warp_mask(mask: Array, transform: Affine, size: tuple[int, int]) -> Array:
    """Return the crop of a binary `(H, W)` mask as float32 pixel coverage in [0, 1]."""
    window = Window.around(transform, size, mask.shape)
    coverage = window.crop(mask).astype(bool).astype(np.float32)
    return warp_image(coverage, window.to_crop, size, cv2.BORDER_CONSTANT, cv2.INTER_LINEAR)
