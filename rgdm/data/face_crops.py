"""Randomly augmented crops of the eye region of a `FaceRecord`."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from rgdm.data.augmentation import (
    gaussian_blur,
    get_pixel_grid,
    jitter_color,
    mask_to_uint8,
    sample_jitter_transform,
    sample_log_uniform,
    sample_smooth_noise,
)
from rgdm.data.datasets import FACE_IMAGE_SIZE, FaceRecord, get_face_resize_transform
from rgdm.preprocessing.alignment import (
    AlignmentTemplate,
    compose_transforms,
    estimate_interocular_distance,
    get_resize_transform,
    get_scale_factor,
    invert_transform,
    transform_points,
)
from rgdm.preprocessing.faces import flip_landmarks
from rgdm.preprocessing.types import Affine, Array, Image, Mask, Points

EYE_SCALING_PROBABILITY = 0.2


@dataclass(frozen=True)
class FaceCrop:
    image: Image
    landmarks: Points  # 5 x 2, in the pixels of `image`
    coordinates: Array  # H x W x 2: each pixel's position before the elastic warp
    to_face: Affine  # from `coordinates` to the pixels of `FaceRecord.image`

    def warp_mask(self, mask: Mask) -> Array:
        """Warp a square mask of the source face like `image`, to H x W `float32` in [0, 1]."""
        coverage = mask_to_uint8(mask)
        warped = _remap_face_image(coverage, self.coordinates, self.to_face, cv2.INTER_LINEAR)
        return np.asarray(warped * np.float32(1 / 255))


def sample_face_crop(
    face: FaceRecord,
    template: AlignmentTemplate,
    size: tuple[int, int],
    rng: Generator,
    shift_eyes: bool = False,
) -> FaceCrop:
    """Crop `face` to the view of `template` at (width, height) `size`, in one resampling.

    Applies a similarity jitter, a flip, a stretch, a shear, an elastic warp against memorization,
    and a color jitter. `shift_eyes` moves the eyes off the position that the rest of the face
    implies, so that only the landmarks locate them.
    """
    landmarks, stretch = face.landmarks, sample_log_uniform(rng, 0.94, 1.06)
    to_crop = template.estimate_transform(landmarks)
    if rng.random() < 0.5:
        stretch, landmarks = -stretch, flip_landmarks(landmarks)
    shear = rng.normal(0, 0.02)
    offset = (1 - stretch) * (template.width - 1) / 2 - shear * template.eye_y
    for transform in (
        sample_jitter_transform(rng, template.size, 0.095 * template.interocular_distance, 1.14, 4),
        np.array([[stretch, shear, offset], [0, 1, 0]]),
        get_resize_transform(template.size, size),
    ):
        to_crop = compose_transforms(to_crop, transform)
    landmarks = transform_points(landmarks, to_crop)
    interocular_distance = estimate_interocular_distance(landmarks)

    flow = sample_smooth_noise(rng, size[::-1], 0.8 * interocular_distance, 2)
    flow *= 0.014 * interocular_distance
    columns, rows = np.clip(landmarks.round().astype(int), 0, np.subtract(size, 1)).T
    landmarks = landmarks - flow[rows, columns]
    if shift_eyes:
        shifts = rng.normal([0, rng.uniform(-0.1, 0.1)], [0.04, 0.015], (2, 2))
        landmarks[:2] += shifts * interocular_distance
        flow += _compute_eye_flow(size, landmarks, shifts * interocular_distance, 1)
    elif rng.random() < EYE_SCALING_PROBABILITY:
        # Strong lenses change the size of the eyes. Scaling input and target alike keeps the
        # denoiser from resampling them.
        flow += _compute_eye_flow(size, landmarks, np.zeros((2, 2)), rng.uniform(0.88, 1.05))

    coordinates, to_face = get_pixel_grid(size[::-1]) + flow, invert_transform(to_crop)
    image = _remap_face_image(face.read_full_resolution(), coordinates, to_face, cv2.INTER_CUBIC)
    return FaceCrop(jitter_color(image, rng, strength=0.75), landmarks, coordinates, to_face)


def _compute_eye_flow(
    size: tuple[int, int], landmarks: Points, shifts: Points, scale: float
) -> Array:
    """Return the H x W x 2 backward flow that shifts and scales the eyes, to end at `landmarks`."""
    radius = 0.45 * estimate_interocular_distance(landmarks)
    flow = np.zeros((2, size[1], size[0]), np.float32)
    for (eye_x, eye_y), (dx, dy) in zip(landmarks[:2].tolist(), shifts.tolist(), strict=True):
        x = np.arange(size[0], dtype=np.float32) - eye_x
        y = np.arange(size[1], dtype=np.float32)[:, None] - eye_y
        squared_distance = (x**2 + y**2) / radius**2
        weight = np.exp(-np.minimum(squared_distance * np.sqrt(squared_distance), 20))
        flow[0] += weight * (x * (1 / scale - 1) - dx)
        flow[1] += weight * (y * (1 / scale - 1) - dy)
    return cv2.merge(list(flow))


def _remap_face_image(
    source: Array, coordinates: Array, to_face: Affine, interpolation: int
) -> Array:
    to_source = compose_transforms(to_face, get_face_resize_transform(FACE_IMAGE_SIZE, len(source)))
    if (reduction := get_scale_factor(to_source)) > 1.35:  # antialiasing
        source = gaussian_blur(source, 0.33 * reduction)
    source_coordinates = cv2.transform(coordinates, to_source)
    return cv2.remap(source, source_coordinates, None, interpolation, borderMode=cv2.BORDER_REFLECT)
