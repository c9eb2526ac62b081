"""Specular reflections of light sources in lenses: lamps, windows, screens and ring lights.

A light source is a list of (polygon, gray level) in interocular distances, centered on the origin.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from rgdm.data.augmentation import (
    CoverageCanvas,
    color_to_planes,
    gaussian_blur,
    image_to_planes,
    planes_to_image,
    sample_log_uniform,
    sample_noise_plane,
)
from rgdm.data.selection import WeightedSampler, choose_item
from rgdm.data.synthesis.glasses import SyntheticGlasses
from rgdm.preprocessing.alignment import (
    estimate_interocular_distance,
    get_similarity_transform,
    transform_points,
)
from rgdm.preprocessing.types import Array, Points

type LightSource = list[tuple[Points, int]]

UNCOATED_COLORS = [(1, 1, 1), (1, 1, 1), (1, 0.92, 0.75), (0.85, 0.92, 1)]
COATING_COLORS = [
    (0.4, 1, 0.55),
    (0.6, 1, 0.8),
    (0.2, 0.9, 1),
    (0.4, 0.6, 1),
    (0.35, 0.35, 1),
    (0.75, 0.45, 1),
    (1, 0.55, 0.9),
]
# Added in linear light, glare lifts a pupil far more than skin. The rest is screened, as by a
# camera's tone curve.
LINEAR_LIGHT_PROBABILITY, GAMMA, LIGHT_EXPONENT = 0.65, 2.2, 1.6
_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
# The sides are subdivided so that the curvature of the lens can bend them.
_SQUARE = _CIRCLE / np.abs(_CIRCLE).max(axis=1, keepdims=True)


def _sample_half_extents(rng: Generator, low: float, high: float, max_aspect: float) -> Points:
    aspect = sample_log_uniform(rng, 1 / max_aspect, max_aspect) ** 0.5
    return sample_log_uniform(rng, low, high) * np.array([aspect, 1 / aspect])


def _sample_lamp(rng: Generator) -> LightSource:
    lamp = _CIRCLE * _sample_half_extents(rng, 0.012, 0.065, 2)
    count, step = rng.choice([1, 1, 1, 2, 4]), rng.normal(0, [0.09, 0.03])
    return [(lamp + index * step, 255) for index in range(count)]


def _sample_starburst(rng: Generator) -> LightSource:
    radius, ray_count = sample_log_uniform(rng, 0.015, 0.05), rng.choice([4, 6, 8, 12])
    angles = np.linspace(0, 2 * np.pi, 2 * ray_count, endpoint=False) + rng.uniform(0, np.pi)
    radii = radius * rng.uniform(2.5, 5.5, (len(angles), 1))
    radii[::2] = 0.7 * radius
    rays = radii * np.column_stack([np.cos(angles), np.sin(angles)])
    return [(rays, 130), (_CIRCLE * radius, 255)]


def _sample_window(rng: Generator) -> LightSource:
    pane_counts = rng.integers(1, 4, 2)
    pane = _sample_half_extents(rng, 0.06, 0.28, 2.2) / pane_counts
    pane_outline = _SQUARE * pane * rng.uniform(0.75, 0.93)
    return [
        (pane_outline + (2 * np.array(index) + 1 - pane_counts) * pane, int(rng.integers(190, 256)))
        for index in np.ndindex(*pane_counts)
    ]


def _sample_screen(rng: Generator) -> LightSource:
    extents = sample_log_uniform(rng, 0.05, 0.22) * np.array([1.3, rng.uniform(0.7, 1)])
    polygons = [(_SQUARE * extents, int(rng.integers(170, 256)))]
    for _ in range(rng.integers(0, 5)):
        size = rng.uniform([0.15, 0.05], [0.8, 0.4])
        center = rng.uniform(size - 1, 1 - size)
        polygons.append(((_SQUARE * size + center) * extents, int(rng.integers(40, 256))))
    return polygons


def _sample_ring_light(rng: Generator) -> LightSource:
    ring = _CIRCLE * _sample_half_extents(rng, 0.04, 0.17, 1.3)
    return [(ring, 255), (ring * rng.uniform(0.6, 0.85), 0)]


def _sample_softbox(rng: Generator) -> LightSource:
    outline = choose_item(rng, [_SQUARE, _CIRCLE, _CIRCLE[::3]])
    return [(outline * _sample_half_extents(rng, 0.04, 0.2, 2), 255)]


def _sample_streak(rng: Generator) -> LightSource:
    """Return a tube light, which next to the iris resembles the sclera."""
    extents = np.array([rng.uniform(0.07, 0.3), sample_log_uniform(rng, 0.007, 0.04)])
    streak = choose_item(rng, [_SQUARE, _CIRCLE]) * extents
    streak[:, 1] += rng.normal(0, 1.5) * streak[:, 0] ** 2
    return [(streak[:, :: rng.choice([1, 1, -1])], 255)]


def _sample_smear(rng: Generator) -> LightSource:
    """Return the thin ray into which a wiped or scratched lens scatters a lamp."""
    length, angle = rng.uniform(0.1, 0.35), rng.uniform(0, np.pi)
    ray = _CIRCLE * [length, sample_log_uniform(rng, 0.003, 0.012)]
    ray[:, 1] += rng.normal(0, 0.7) * ray[:, 0] ** 2
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return [(ray @ rotation, 255)]


def _sample_haze(rng: Generator) -> LightSource:
    """Return a defocused light, which fades outward and only tints the face."""
    outline = _CIRCLE * _sample_half_extents(rng, 0.08, 0.42, 2.5)
    return [(outline * (1 - level / 220), level) for level in range(12, 190, 16)]


def _sample_sky(rng: Generator) -> LightSource:
    """Return a dim veil over much of the lens, above an irregular skyline."""
    x = np.linspace(-0.7, 0.7, 40) + rng.normal(0, 0.15)
    heights = np.repeat(rng.normal(0, sample_log_uniform(rng, 0.02, 0.12), 10), 4)
    skyline = np.column_stack([x, rng.uniform(-0.1, 0.35) + heights + rng.normal(0, 0.01, 40)])
    return [(np.vstack([skyline, [[x[-1], -1], [x[0], -1]]]), int(rng.integers(90, 160)))]


LIGHT_SOURCES = WeightedSampler[Callable[[Generator], LightSource]](
    {
        _sample_lamp: 0.19,
        _sample_starburst: 0.07,
        _sample_window: 0.12,
        _sample_screen: 0.1,
        _sample_ring_light: 0.04,
        _sample_softbox: 0.06,
        _sample_streak: 0.08,
        _sample_smear: 0.09,
        _sample_haze: 0.18,
        _sample_sky: 0.07,
    }
)


def add_glare(glasses: SyntheticGlasses, landmarks: Points, rng: Generator) -> SyntheticGlasses:
    """Add `sample_light` to the lenses, and lower the visibility where it hides the face."""
    interocular_distance = estimate_interocular_distance(landmarks)
    light = sample_light(glasses.lens_interior, landmarks, rng)
    gray = light.mean(axis=0)
    edges = np.abs(gray - gaussian_blur(gray, 0.025 * interocular_distance))
    edges = gaussian_blur(edges, 0.012 * interocular_distance)
    occlusion = np.clip(np.maximum(2.2 * gray - 0.5, 14 * edges - 0.1), 0, 1)
    planes = add_light(image_to_planes(glasses.image), light, rng)
    return replace(
        glasses, image=planes_to_image(planes), visibility=glasses.visibility * (1 - occlusion)
    )


def add_light(planes: Array, light: Array, rng: Generator) -> Array:
    """Return `planes` brightened by `light`. Both are 3 x H x W in [0, 1]."""
    if rng.random() < LINEAR_LIGHT_PROBABILITY:
        return np.asarray((planes**GAMMA + light**LIGHT_EXPONENT) ** (1 / GAMMA))
    return np.asarray(planes + light * (1 - planes))


def sample_light(lenses: Array, landmarks: Points, rng: Generator) -> Array:
    """Return the planes of one to three light sources, at about the same offset from each eye."""
    interocular_distance, shape = estimate_interocular_distance(landmarks), lenses.shape
    coating_color = choose_item(rng, COATING_COLORS) if rng.random() < 0.5 else None
    light = np.zeros((3, *shape), np.float32)
    for _ in range(rng.choice([1, 1, 2, 2, 3])):
        sample_source = LIGHT_SOURCES.sample(rng)
        intensity = _rasterize_source(sample_source(rng), shape, landmarks, rng)
        if sample_source in (_sample_lamp, _sample_starburst):
            intensity += rng.uniform(0, 0.8) * gaussian_blur(intensity, 0.04 * interocular_distance)
            intensity *= sample_log_uniform(rng, 0.45, 2.4)
        else:
            cell_size = interocular_distance * sample_log_uniform(rng, 0.05, 0.4)
            texture = 1 + rng.uniform(0, 0.45) * sample_noise_plane(rng, shape, cell_size)
            intensity *= np.maximum(texture, 0) * sample_log_uniform(rng, 0.13, 1.1)
        light += intensity * color_to_planes(coating_color or choose_item(rng, UNCOATED_COLORS))
    return np.asarray(np.clip(light * lenses, 0, 1))


def _rasterize_source(
    source: LightSource, shape: tuple[int, ...], landmarks: Points, rng: Generator
) -> Array:
    """Return the H x W intensity of the reflections of `source` in both lenses."""
    interocular_distance = estimate_interocular_distance(landmarks)
    canvas = CoverageCanvas(shape, np.eye(2, 3), supersampling=2)
    offset = rng.normal([0, -0.02], [0.1, 0.06] if rng.random() < 0.65 else [0.22, 0.15])
    roll, curvature, convergence = rng.normal(0, 14), rng.uniform(0, 1.6), rng.normal(0, 0.06)
    # A lens has two surfaces. The reflection from the second is fainter and of another size.
    surfaces = [(offset, 1.0, 1.0)]
    if rng.random() < 0.25:
        surfaces.insert(0, (offset * rng.uniform(-1, 1.8), rng.uniform(0.35, 0.8), 0.55))
    skipped_side = rng.choice([-1, 0, 1], p=[0.08, 0.84, 0.08])
    for side, eye in zip((-1, 1), landmarks[:2], strict=True):
        if side == skipped_side:
            continue
        for surface_offset, scale, gain in surfaces:
            center = surface_offset + [side * convergence, 0] + rng.normal(0, 0.012, 2)
            to_lens = get_similarity_transform(
                np.zeros(2), center, scale * rng.uniform(0.88, 1.12), roll + rng.normal(0, 3)
            )
            for polygon, level in source:
                points = transform_points(polygon, to_lens)
                points /= np.sqrt(1 + curvature * (points**2).sum(axis=1, keepdims=True))
                points[:, 0] = side * np.maximum(side * points[:, 0], -0.5)  # not in the other lens
                canvas.fill(eye + points * interocular_distance, round(gain * level))
    sigma = interocular_distance * sample_log_uniform(rng, 0.005, 0.025)
    return gaussian_blur(canvas.to_plane(), sigma)
