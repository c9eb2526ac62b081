"""Occluders that are neither glasses nor a face mask: negative examples for the segmenter."""

import cv2
import numpy as np
from numpy.random import Generator

from rgdm.data.augmentation import (
    CoverageCanvas,
    gaussian_blur,
    get_bezier_points,
    sample_color,
    sample_smooth_noise,
    to_uint8,
    translate_image,
)
from rgdm.data.synthesis.frames import UNIT_TEMPLATE
from rgdm.preprocessing.alignment import (
    EYE_KEYPOINTS,
    estimate_interocular_distance,
    invert_transform,
    transform_points,
)
from rgdm.preprocessing.faces import FaceKeypoint
from rgdm.preprocessing.types import Array, Image, Points


def render_eye_patch(image: Image, landmarks: Points, rng: Generator) -> tuple[Image, Array]:
    """Cover one random eye of a face with a strapped or adhesive patch of a random color.

    Returns the image and the patch's float32 `(H, W)` coverage in [0, 1].
    """
    to_face = UNIT_TEMPLATE.estimate_transform(landmarks)
    eye_index = rng.integers(2)
    outward = np.array([2 * eye_index - 1, 1])  # mirrors x so that it points away from the nose
    center = transform_points(landmarks[EYE_KEYPOINTS][eye_index], to_face)
    center += rng.normal([0, 0.04], 0.03)
    angles = np.linspace(0, 2 * np.pi, 40)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    outline = np.sign(circle) * np.abs(circle) ** rng.uniform(0.55, 1.15)
    outline[:, 0] *= 1 - rng.uniform(0, 0.35) * outline[:, 1]  # tapers downward
    outline *= rng.uniform([0.28, 0.24], [0.48, 0.42])
    outline[:, 1] += rng.normal(0, 0.15) * outline[:, 0]
    canvas = CoverageCanvas(image.shape, invert_transform(to_face)).fill(center + outline)
    if rng.random() < 0.8:
        width, inner_y, outer_y = rng.uniform([0.02, -1.05, -0.3], [0.09, -0.4, 0.2])
        for strap in ([(-1.35, inner_y), (-0.2, -0.18)], [(0.2, -0.08), (0.62, outer_y)]):
            canvas.stroke(center + np.array(strap) * outward, width)
    coverage = gaussian_blur(canvas.coverage(), rng.uniform(0.3, 0.9))

    colors = (
        rng.uniform(0.02, 0.18) * sample_color(rng, 0.3),
        rng.uniform(0.8, 0.98) * sample_color(rng, 0.1),
        rng.uniform(0.8, 1.15) * _get_skin_color(image, landmarks) / 255,
        rng.uniform(0.2, 0.95) * sample_color(rng),
    )
    scale = estimate_interocular_distance(landmarks)
    color = colors[rng.choice(4, p=[0.45, 0.2, 0.1, 0.25])] + (
        rng.uniform(0, 0.05) * sample_smooth_noise(rng, image.shape, 0.4 * scale)
        + rng.exponential(0.02) * sample_smooth_noise(rng, image.shape, 0.06 * scale)
    )
    return _composite_occluder(image, 255 * color, coverage, rng.uniform(0, 0.4)), coverage[..., 0]


def render_hand(image: Image, landmarks: Points, rng: Generator) -> tuple[Image, Array]:
    """Cover the mouth of a face with fingers in its own skin color.

    Returns the image and the fingers' float32 `(H, W)` coverage in [0, 1].
    """
    angle = rng.uniform(-1.5, 1.5)
    direction = np.array([np.sin(angle), -np.cos(angle)])
    normal = np.array([np.cos(angle), np.sin(angle)])
    origin, finger_width = rng.normal([0, 0.9], 0.25), rng.uniform(0.22, 0.32)
    to_image = invert_transform(UNIT_TEMPLATE.estimate_transform(landmarks))
    fingers, creases = (CoverageCanvas(image.shape, to_image, 1) for _ in range(2))
    for offset in np.arange(rng.integers(2, 6)) - 1.5:
        tip = origin + normal * offset * finger_width + direction * rng.normal(0, 0.12)
        joint = tip - 0.6 * direction + rng.normal(0, 0.05, 2)
        curve = get_bezier_points(tuple(tip), tuple(joint), tuple(tip - 2.5 * direction))
        fingers.stroke(curve, 1.1 * finger_width)
        creases.stroke(curve[:5] + normal * finger_width / 2, 0.04)
    coverage = gaussian_blur(fingers.coverage(), 0.6)
    shading = 0.6 + 0.4 * gaussian_blur(coverage, 0.08 * estimate_interocular_distance(landmarks))
    shading *= 1 - 1.2 * gaussian_blur(creases.coverage(), 1.2)
    color = _get_skin_color(image, landmarks) * shading * rng.uniform(0.85, 1.15)
    return _composite_occluder(image, color, coverage, 0.4), coverage[..., 0]


def _get_skin_color(image: Image, landmarks: Points) -> Array:
    nose_bridge = landmarks[: FaceKeypoint.NOSE_TIP + 1].mean(axis=0)
    return np.asarray(cv2.getRectSubPix(image, (9, 9), tuple(nose_bridge)).mean(axis=(0, 1)), "f4")


def _composite_occluder(image: Image, color: Array, coverage: Array, shadow: float) -> Image:
    """Blend `color` in [0, 255] over `image`, with a drop shadow of opacity `shadow`."""
    shaded = image * (1 - shadow * gaussian_blur(translate_image(coverage, 0, 3), 3))
    return to_uint8((shaded + coverage * (color - shaded)) / 255)
