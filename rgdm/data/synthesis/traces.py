"""Simulates what a removal leaves of glasses: parts of their glare, tint, lines and shadows.

Maps are H x W and colors are planes, 3 x H x W, both `float32`. Lengths are in interocular
distances. Each effect is added to the photo in full, and to the removal in part.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rgdm.data.augmentation import (
    CoverageCanvas,
    color_to_planes,
    gaussian_blur,
    get_bezier_points,
    image_to_planes,
    planes_to_image,
    sample_color,
    sample_log_uniform,
    sample_noise_plane,
    translate_image,
)
from rgdm.data.lenses import draw_eye_ellipses
from rgdm.data.selection import choose_item
from rgdm.data.synthesis.frames import FrameCoverage
from rgdm.data.synthesis.frames_3d import rasterize_frame_3d
from rgdm.data.synthesis.glare import add_light, sample_light
from rgdm.preprocessing.alignment import estimate_interocular_distance
from rgdm.preprocessing.types import Array, Image, Mask, Points

CLEAN_PROBABILITY = 0.12  # of a removal with no trace of any effect
# That a trace is the whole effect. Without it, the network corrects only what was partly removed.
MISS_PROBABILITY = 0.5
VEIL_COLORS = [(1, 1, 1), (0.75, 0.85, 1), (0.55, 0.65, 1), (0.75, 0.6, 1), (0.55, 1, 0.75)]


class SimulatedRemoval(NamedTuple):
    photo: Image  # with glasses
    removal: Image
    glasses_mask: Mask


class _Scene(NamedTuple):
    face: Array  # planes
    landmarks: Points
    coverage: FrameCoverage
    eye_weight: Array  # 1 on the eyes, where the denoiser most often takes glasses for the face
    interocular_distance: float  # in pixels

    def blur(self, values: Array, sigma: float) -> Array:
        """Apply a Gaussian filter to a map."""
        return gaussian_blur(values, sigma * self.interocular_distance)

    def sample_patches(self, rng: Generator, cell_size: float, offset: float) -> Array:
        """Return a smooth map in [0, 1], of which more is 1 for a higher `offset`."""
        noise = sample_noise_plane(rng, self.face.shape[1:], cell_size * self.interocular_distance)
        return np.asarray(np.clip(noise + offset, 0, 1))


type _Effect = Callable[[_Scene, Generator], tuple[Array, Array]]  # changes of photo and removal


def simulate_removal(face: Image, landmarks: Points, rng: Generator) -> SimulatedRemoval:
    """Return `face` with random glasses, and with the traces that removing them might leave."""
    shape, interocular_distance = face.shape[:2], estimate_interocular_distance(landmarks)
    coverage = rasterize_frame_3d(shape, landmarks, rng, is_large=rng.random() < 0.12)
    eyes = gaussian_blur(draw_eye_ellipses(shape, landmarks), 0.06 * interocular_distance)
    planes = image_to_planes(face)
    scene = _Scene(planes, landmarks, coverage, np.minimum(2.5 * eyes, 1), interocular_distance)
    photo, removal, is_clean = planes.copy(), planes.copy(), rng.random() < CLEAN_PROBABILITY
    for sample_effect, (probability, trace_probability) in _EFFECTS.items():
        if rng.random() < probability:
            change, trace = sample_effect(scene, rng)
            if not is_clean and rng.random() < trace_probability:
                removal += trace
                if sample_effect is not _sample_frame and rng.random() < MISS_PROBABILITY:
                    change = trace
            photo += change
    glasses_mask = np.maximum(coverage.frame, coverage.lenses) > 0.35
    return SimulatedRemoval(planes_to_image(photo), planes_to_image(removal), glasses_mask)


def _sample_glare(scene: _Scene, rng: Generator) -> tuple[Array, Array]:
    lenses = scene.coverage.lenses * (1 - scene.coverage.frame)
    light = sample_light(scene.blur(lenses, 0.01), scene.landmarks, rng)
    change = np.minimum(add_light(scene.face, light * rng.uniform(0.8, 1.5), rng), 1) - scene.face
    # The denoiser removes the brightest parts, and leaves a dim copy, a ring or only their color.
    gray, limit = change.mean(axis=0), sample_log_uniform(rng, 0.15, 0.9)
    trace = change * (rng.triangular(0.35, 1, 1) * limit / np.sqrt(limit**2 + gray**2))
    shape_sample = rng.random()
    if shape_sample < 0.15:
        trace *= np.clip(1.3 - scene.blur(gray, 0.02) / limit, 0, 1)
    elif shape_sample < 0.35:
        trace -= rng.uniform(0.5, 1) * trace.mean(axis=0)
    if rng.random() < 0.3:
        trace = np.array([scene.blur(plane, 0.015) for plane in trace])
    patches = scene.sample_patches(rng, 0.3, rng.uniform(0.3, 2.5))
    return change, trace * np.maximum(patches, scene.eye_weight * rng.uniform(0.5, 1))


def _sample_veil(scene: _Scene, rng: Generator) -> tuple[Array, Array]:
    """The reflection of a wall or the sky, which shows most on the pupils, lashes and brows."""
    patches = scene.sample_patches(rng, rng.uniform(0.3, 0.9), rng.uniform(-0.2, 0.8))
    light = patches * scene.blur(scene.coverage.lenses, 0.03) * rng.uniform(0.1, 0.35)
    color = color_to_planes(choose_item(rng, VEIL_COLORS))
    change = add_light(scene.face, light * color * scene.face.max(), rng) - scene.face
    return change, change * np.maximum(scene.eye_weight, rng.uniform(0.3, 1))


def _sample_tint(scene: _Scene, rng: Generator) -> tuple[Array, Array]:
    is_tinted = rng.random() < 0.3
    color = sample_color(rng, 0.55 if is_tinted else 0.16)
    level = rng.uniform(0.3, 0.95) if is_tinted else rng.uniform(0.85, 1.03)
    lenses = scene.blur(scene.coverage.lenses, rng.uniform(0.01, 0.05))
    residual = color_to_planes(color / color.mean() - 1) * rng.uniform(0.2, 0.5 if is_tinted else 1)
    return (
        scene.face * scene.coverage.lenses * color_to_planes(level * color - 1),
        scene.face * lenses * residual * scene.sample_patches(rng, 0.5, 1.5),
    )


def _sample_lines(scene: _Scene, rng: Generator) -> tuple[Array, Array]:
    """Lens edges, bifocal segments and lettering, which can be thinner than the denoiser sees."""
    coverage = scene.coverage
    lines = coverage.lens_edges * (1 - np.minimum(2 * scene.blur(coverage.frame, 0.015), 1))
    lines = scene.blur(np.maximum(lines, coverage.fittings / 2), rng.uniform(0.002, 0.007))
    level = scene.sample_patches(rng, rng.uniform(0.15, 0.6), rng.uniform(0, 1.5))
    change = (
        lines
        * sample_log_uniform(rng, 0.1, 0.7)
        * (level * min(2.2 * scene.face.max(), 1) - scene.face)
    )
    depth = np.clip(8 * scene.blur(coverage.lenses, 0.04) - 6.5, 0, 1)  # rims are mostly removed
    patches = np.maximum(scene.sample_patches(rng, 0.45, rng.uniform(-0.5, 1)), depth)
    return change, change * patches * rng.uniform(0.5, 1)


def _sample_bright_lines(scene: _Scene, rng: Generator) -> tuple[Array, Array]:
    """Bifocal lines, smears and rows of glints. In the other effects they are too rare to learn."""
    is_bifocal = rng.random() < 0.45
    center = rng.normal([0, 0.24], [0.06, 0.07]) if is_bifocal else rng.normal([0, -0.05], 0.13)
    angle = rng.normal(0, 0.06) if is_bifocal else rng.uniform(0, np.pi)
    half_length = rng.uniform(0.14, 0.28) if is_bifocal else rng.uniform(0.06, 0.26)
    end = half_length * np.array([np.cos(angle), np.sin(angle)])
    curve = center + get_bezier_points(-end, end[::-1] * [1, -1] * rng.normal(0, 0.15), end)
    canvas = CoverageCanvas(scene.face.shape[1:], np.eye(2, 3), supersampling=2)
    for eye in scene.landmarks[:2]:
        if is_bifocal or rng.random() < 0.7:
            points = eye + (curve + rng.normal(0, 0.015, 2)) * scene.interocular_distance
            canvas.stroke(points, rng.uniform(1, 1.7), int(rng.integers(150, 256)))
    alpha = scene.blur(canvas.to_plane(), rng.uniform(0.002, 0.007)) * scene.coverage.lenses
    if not is_bifocal and rng.random() < 0.3:
        alpha *= 1.8 * scene.sample_patches(rng, 0.025, 0.3)
    color = color_to_planes(sample_color(rng, 0.3) * sample_log_uniform(rng, 0.25, 0.8))
    change = alpha * color * (1.1 - scene.face)
    return change, change * rng.uniform(0.7, 1)


def _sample_shadow(scene: _Scene, rng: Generator) -> tuple[Array, Array]:
    dx, dy = rng.normal([0, 0.14], [0.07, 0.08]) * scene.interocular_distance
    shadow = translate_image(scene.coverage.frame, dx, dy)
    shadow = scene.blur(shadow, sample_log_uniform(rng, 0.008, 0.04)) * rng.uniform(0.15, 0.55)
    change = scene.face * shadow * color_to_planes([-0.85, -1, -1.05])
    return change, change * scene.sample_patches(rng, 0.5, 0) * rng.uniform(0.2, 0.7)


def _sample_frame(scene: _Scene, rng: Generator) -> tuple[Array, Array]:
    alpha = scene.blur(scene.coverage.frame, 0.006)
    color = sample_color(rng, rng.choice([0.3, 1])) * sample_log_uniform(rng, 0.05, 0.9)
    change = alpha * (color_to_planes(color) - scene.face)
    patches = scene.sample_patches(rng, 0.35, -0.4)
    trace = change * np.maximum(
        patches * rng.uniform(0, 0.2), scene.eye_weight * rng.uniform(0, 0.4)
    )
    if rng.random() < 0.4:  # on a dark frame, only the hue and the glints are left
        trace = 1.5 * (trace - trace.mean(axis=0))
    if scene.coverage.is_metal or rng.random() < 0.3:
        glints = scene.sample_patches(rng, 0.025, -0.6) * scene.sample_patches(rng, 0.4, 0)
        glints = alpha * glints * color_to_planes(sample_color(rng, 0.3)) * (1 - scene.face)
        change += glints
        trace += glints * np.maximum(patches, scene.eye_weight) * rng.uniform(0, 0.7)
    return change, trace


def _sample_relighting(scene: _Scene, rng: Generator) -> tuple[Array, Array]:
    """The removal's other differences from the photo, which say nothing about its traces."""
    shape, coverage = scene.face.shape[1:], scene.blur(scene.coverage.lenses, 0.05)
    coarse, fine = (
        sample_noise_plane(rng, shape, scene.interocular_distance * cell_size)
        for cell_size in (0.25, rng.uniform(0.015, 0.06))
    )
    change = scene.face * (rng.uniform(0, 0.07) * coarse + rng.uniform(0, 0.04) * fine)
    return change * (coverage + 0.3), change


# The probability of each effect, and that it then leaves a trace.
_EFFECTS: dict[_Effect, tuple[float, float]] = {
    _sample_glare: (0.8, 0.85),
    _sample_veil: (0.4, 0.8),
    _sample_tint: (0.8, 0.25),
    _sample_lines: (0.9, 0.55),
    _sample_bright_lines: (0.55, 0.95),
    _sample_shadow: (0.5, 0.45),
    _sample_frame: (1, 0.5),
    _sample_relighting: (1, 0),
}
