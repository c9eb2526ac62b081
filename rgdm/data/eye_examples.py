"""Training examples for the eye restorer: sharp eyes, and copies that look generated."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from rgdm.data.augmentation import (
    gaussian_blur,
    get_pixel_grid,
    sample_elastic_map,
    sample_log_uniform,
    sample_smooth_noise,
)
from rgdm.data.datasets import FaceRecord, Split, load_faces, preload_faces
from rgdm.data.face_crops import sample_face_crop
from rgdm.data.pseudo_labels.eyes import refine_eye_labels
from rgdm.data.selection import WeightedSampler, require_nonempty
from rgdm.models.eye_pair_unet import EYE_CENTER, EYE_TEMPLATE
from rgdm.preprocessing.alignment import AlignmentTemplate, get_portrait_template
from rgdm.preprocessing.types import Array
from rgdm.registry import Registry
from rgdm.utils.visualization import is_grayscale

# Lengths in the pixels of `EYE_TEMPLATE`.
FACE_TEMPLATE = AlignmentTemplate(200, 96, 52, EYE_TEMPLATE.interocular_distance)
EYE_SIGMAS, IRIS_SIGMAS = (15, 8), (6, 5)  # (x, y); the faults are strongest there
POSITION_SIGMA = 1.5
BLUR_SIGMAS = 1.9, 3.0
SHARPENING_SIGMA, SHARPENING_AMOUNT = 1.0, 0.3  # offsets the loss of detail in resampling
# Standard deviations of the faults that the two eyes have with opposite signs.
SIZE_SIGMA, OPENING_SIGMA, CONTRAST_SIGMA = 0.08, 0.16, 0.15  # as fractions
IRIS_LUMA_SIGMA, IRIS_CHROMA_SIGMA = 0.45, 0.2  # relative to the patch's contrast
SHARP_FRACTION = 0.7  # of the faces; a blurred target would teach the network to keep blur


class EyeExampleGenerator:
    """Samples pairs of eyes from the sharpest faces without glasses in a split."""

    def __init__(
        self, data_directory: Path, split: Split, cache_directory: Path, registry: Registry
    ) -> None:
        faces = [
            face
            for face in load_faces(data_directory, split, registry)
            if not face.has_glasses
            and get_portrait_template(face.source_size).interocular_distance
            >= EYE_TEMPLATE.interocular_distance
        ]
        preload_faces(require_nonempty(faces, "high-resolution faces without glasses"))
        if split == "train":
            refine_eye_labels(faces, cache_directory, registry)
        faces.sort(key=_measure_sharpness, reverse=True)
        # Most people with glasses are male.
        self._faces = WeightedSampler(
            {face: 1 + bool(face.is_male) for face in faces[: round(SHARP_FRACTION * len(faces))]}
        )

    def generate(self, rng: Generator) -> Array:
        """Return the input's RGB and the target's, 2 x H x W x 6, the right eye mirrored."""
        crop = sample_face_crop(self._faces.sample(rng), FACE_TEMPLATE, FACE_TEMPLATE.size, rng)
        image = crop.image.astype(np.float32)
        image += SHARPENING_AMOUNT * (image - gaussian_blur(image, SHARPENING_SIGMA))
        corners = crop.landmarks[:2] + rng.normal(0, POSITION_SIGMA, (2, 2)) - EYE_CENTER
        corners = corners.round().clip(0, np.subtract(FACE_TEMPLATE.size, EYE_TEMPLATE.size))
        left, right = (
            image[y : y + EYE_TEMPLATE.height, x : x + EYE_TEMPLATE.width].clip(0, 255)
            for x, y in corners.astype(int)
        )
        targets = np.stack([left, right[:, ::-1]])
        strength, has_color = rng.uniform(0.35, 1), not is_grayscale(crop.image)
        inputs = [
            _degrade_eye(eye, strength, has_color, rng)
            for eye in mismatch_eyes(targets, has_color, rng)
        ]
        return np.concatenate([inputs, targets], axis=3)


def mismatch_eyes(eyes: Array, has_color: bool, rng: Generator) -> list[Array]:
    """Return both of the 2 x H x W x 3 `eyes` with another size, opening, contrast and iris color.

    The changes have opposite signs, so the restorer can undo them by comparing the eyes.
    """
    weight, iris_weight = map(_render_gaussian, (EYE_SIGMAS, IRIS_SIGMAS))
    grid = get_pixel_grid(eyes.shape[1:3])
    scales = rng.normal(0, SIZE_SIGMA) + np.array([0, rng.normal(0, OPENING_SIGMA)])
    displacement = (grid - EYE_CENTER) * scales * np.sqrt(weight)
    contrast = rng.normal(0, CONTRAST_SIGMA)
    iris_offset = rng.normal(0, IRIS_LUMA_SIGMA) + has_color * rng.normal(0, IRIS_CHROMA_SIGMA, 3)
    results = []
    for eye, sign in zip(eyes, (1, -1), strict=True):
        eye = _remap(eye, grid + sign * displacement)
        eye += sign * contrast * weight * (eye - eye.mean((0, 1)))
        eye += sign * iris_offset * iris_weight * eye.std((0, 1)).mean()
        results.append(eye)
    return results


def _degrade_eye(eye: Array, strength: float, has_color: bool, rng: Generator) -> Array:
    """Return `eye` with uneven contours, less contrast, blotches and blur, all of them random."""
    weight = strength * _render_gaussian(EYE_SIGMAS)
    # The mean of two warps has the double contours of a prediction that averages alternatives.
    first, second = (
        _remap(
            eye,
            sample_elastic_map(rng, eye.shape, rng.uniform(4, 9), strength * rng.uniform(0.3, 1.3)),
        )
        for _ in range(2)
    )
    eye = (first + second) / 2
    eye += rng.uniform(0, 0.45) * weight * (gaussian_blur(eye, 5) - eye)
    noise = sample_smooth_noise(rng, eye.shape, rng.uniform(2.5, 6)) * rng.uniform(0, 0.5)
    tint = sample_smooth_noise(rng, eye.shape, rng.uniform(6, 16), 3) * rng.uniform(0, 0.3)
    eye += (noise + has_color * tint) * (weight + 0.1) * eye.std((0, 1)).mean()
    return gaussian_blur(eye, sample_log_uniform(rng, *BLUR_SIGMAS))


def _remap(eye: Array, pixel_map: Array) -> Array:
    return cv2.remap(
        eye, pixel_map.astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT
    )


@cache
def _render_gaussian(sigmas: tuple[int, int]) -> Array:
    """Return H x W x 1 values that peak at 1 on the eye."""
    offsets = (get_pixel_grid(EYE_TEMPLATE.size[::-1]) - EYE_CENTER) / sigmas
    return np.asarray(np.exp(-0.5 * np.square(offsets).sum(2, keepdims=True)), np.float32)


def _measure_sharpness(face: FaceRecord) -> float:
    """Return the ratio of fine to coarse contrast around the eyes."""
    transform = FACE_TEMPLATE.estimate_transform(face.landmarks)
    luma = face.crop_full_resolution(transform, FACE_TEMPLATE.size)[40:64, 34:166, 1]
    fine, coarse = (np.std(luma - gaussian_blur(luma.astype(np.float32), x)) for x in (0.8, 3))
    return float(fine / (coarse + 1e-3))
