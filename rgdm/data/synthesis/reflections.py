"""Reflections of real scenes in lenses, which a denoiser must learn not to mistake for eyes."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from rgdm.data.augmentation import (
    color_to_planes,
    gaussian_blur,
    image_to_planes,
    planes_to_image,
    sample_color,
    sample_log_uniform,
    sample_noise_plane,
)
from rgdm.data.selection import choose_item
from rgdm.data.synthesis.glasses import SyntheticGlasses, transmission_to_visibility
from rgdm.preprocessing.alignment import estimate_interocular_distance, get_similarity_transform
from rgdm.preprocessing.types import Array, Image, Points

MIRROR_PROBABILITY = 0.2
MAX_DARK_LENS_LEVEL = 0.2  # mean brightness in [0, 1]
# RGB of a mirror coating at the center of a lens and at its edge.
MIRROR_COATINGS = [
    ((0.1, 0.55, 1), (0.35, 0.1, 0.8)),
    ((0.3, 1, 0.45), (0.05, 0.3, 0.9)),
    ((1, 0.25, 0.1), (1, 0.8, 0.1)),
    ((1, 0.75, 0.35), (0.4, 0.7, 0.3)),
    ((1, 0.65, 0.65), (0.7, 0.7, 0.5)),
]


def add_scene_reflection(
    glasses: SyntheticGlasses, landmarks: Points, scenes: Sequence[Image], rng: Generator
) -> SyntheticGlasses:
    """Reflect a scene in both lenses: whole in mirrored and dark ones, its highlights if clear."""
    interocular_distance, lenses = estimate_interocular_distance(landmarks), glasses.lens_interior
    planes, visibility = image_to_planes(glasses.image), glasses.visibility
    scene = _project_scene(choose_item(rng, scenes), lenses.shape, landmarks, rng)
    scene *= color_to_planes(sample_color(rng, rng.choice([0.15, 0.7])))
    if rng.random() < MIRROR_PROBABILITY:
        transmission = 1 - lenses * rng.uniform(0.88, 1)
        planes *= transmission
        visibility = visibility * transmission_to_visibility(transmission) * (1 - lenses)
        if rng.random() < 0.4:
            coating = _sample_mirror_coating(lenses.shape, landmarks, rng)
            scene = (scene[1] + rng.uniform(0, 0.4)) * coating
        light = scene * rng.uniform(0.3, 1)
    elif (planes[1] * lenses).sum() < MAX_DARK_LENS_LEVEL * lenses.sum():
        light = _apply_gamma(scene, rng.uniform(1, 3)) * sample_log_uniform(rng, 0.08, 0.7)
    else:
        patches = sample_noise_plane(rng, lenses.shape, 0.35 * interocular_distance)
        patches = np.clip(patches + rng.uniform(-0.5, 1), 0, 1) * rng.uniform(0.25, 1)
        light = patches * _apply_gamma(scene / (scene.max() + 1e-3), rng.uniform(2, 8))
    light = np.minimum(light * lenses, 1)

    gray, level = light.mean(axis=0), gaussian_blur(planes[1], 0.06 * interocular_distance)
    detail = np.abs(gray - gaussian_blur(gray, 0.04 * interocular_distance))
    clutter = gaussian_blur(detail, 0.02 * interocular_distance) / (0.05 * level + 0.003)
    return replace(
        glasses,
        image=planes_to_image(planes + light * (1 - planes)),
        visibility=visibility * np.clip(1.4 - clutter, 0, 1),
    )


def _apply_gamma(planes: Array, gamma: float) -> Array:
    return np.asarray((planes + 1e-3) ** gamma)  # the offset avoids slow denormal numbers


def _sample_mirror_coating(shape: tuple[int, ...], landmarks: Points, rng: Generator) -> Array:
    """Return the color planes of a coating whose hue changes with the angle of incidence."""
    inner, outer = map(color_to_planes, choose_item(rng, MIRROR_COATINGS))
    x, y = np.arange(shape[1]), np.arange(shape[0])[:, None]
    dx = np.abs(x - landmarks[:2, :1]).min(axis=0).astype(np.float32)
    dy = (y - landmarks[:2, 1].mean()).astype(np.float32)
    radius = rng.uniform(0.35, 0.7) * estimate_interocular_distance(landmarks)
    return np.asarray(inner + np.minimum((dx**2 + dy**2) / radius**2, 1) * (outer - inner))


def _project_scene(
    scene: Image, shape: tuple[int, ...], landmarks: Points, rng: Generator
) -> Array:
    """Return planes with one copy of `scene` over each eye, minified as by a convex mirror."""
    interocular_distance = estimate_interocular_distance(landmarks)
    center = rng.uniform(0.3, 0.7, 2) * scene.shape[1::-1]
    scale = interocular_distance * sample_log_uniform(rng, 0.7, 3) / min(scene.shape[:2])
    if scale < 0.6:
        scene = cv2.resize(scene, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        center, scale = center / 2, scale * 2
    roll, split_x = rng.normal(0, 12), int(np.clip(landmarks[:2, 0].mean(), 1, shape[1] - 1))
    halves = []
    for eye, (start, stop) in zip(landmarks[:2], ((0, split_x), (split_x, shape[1])), strict=True):
        target = eye - [start, 0] + rng.normal(0, [0.1, 0.02]) * interocular_distance
        transform = get_similarity_transform(center, target, scale, roll)
        size = stop - start, shape[0]
        halves.append(cv2.warpAffine(scene, transform, size, borderMode=cv2.BORDER_REFLECT))
    return image_to_planes(np.hstack(halves))
