"""Random planar eyeglass geometry, rasterized into coverage maps.

Shapes are in face coordinates: the origin is midway between the eyes, x runs through them, and the
unit is the interocular distance of the frontal face.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from rgdm.data.augmentation import CoverageCanvas, get_bezier_points
from rgdm.data.selection import WeightedSampler
from rgdm.preprocessing.alignment import (
    AlignmentTemplate,
    compose_transforms,
    get_similarity_transform,
    invert_transform,
    transform_points,
)
from rgdm.preprocessing.faces import FaceKeypoint
from rgdm.preprocessing.types import Array, Points

UNIT_TEMPLATE = AlignmentTemplate(width=0, height=0, eye_y=0, interocular_distance=1)
FRAME_STYLES = WeightedSampler(
    {"plastic": 0.36, "wire": 0.28, "half-rim": 0.12, "browline": 0.07, "rimless": 0.17}
)
OUTLINE_POINT_COUNT = 41


@dataclass(frozen=True)
class FrameCoverage:
    """The coverage of each part of a pair of glasses: H x W `float32` in [0, 1]."""

    frame: Array
    lenses: Array
    lens_edges: Array
    fittings: Array  # nose pads, rivets and lettering
    lens_centers: Points  # 2 x 2, in pixels
    is_metal: bool


def estimate_yaw(landmarks: Points) -> float:
    """Return the x of the nose tip in face coordinates: 0 if frontal, positive to the right."""
    to_face = UNIT_TEMPLATE.estimate_transform(landmarks)
    return float(transform_points(landmarks[FaceKeypoint.NOSE_TIP], to_face)[0])


def rasterize_frame(
    shape: tuple[int, ...], landmarks: Points, rng: Generator, is_large: bool
) -> FrameCoverage:
    """Sample glasses that fit the 5 x 2 `landmarks`, and rasterize them at `shape`.

    `is_large` gives the proportions of sunglasses.
    """
    to_face = UNIT_TEMPLATE.estimate_transform(landmarks)
    left_eye, right_eye = transform_points(landmarks[:2], to_face)
    yaw = float(np.clip(estimate_yaw(landmarks), -0.7, 0.7))
    foreshortening = float(np.clip(right_eye[0] - left_eye[0], 0.45, 1)) ** 0.75
    # Lenses are in front of the eyes, so parallax shifts them toward the nose tip.
    offset = np.array([0.3 * yaw + rng.normal(0, 0.02), rng.normal(0.09, 0.055)])
    if not is_large and rng.random() < 0.15:  # low on the nose: the top rim crosses the eyes
        offset[1] += rng.uniform(0.05, 0.25)
    roll = rng.normal(0, 1.6)

    style = FRAME_STYLES.sample(rng)
    is_metal = style != "plastic"
    rim_width = rng.uniform(0.012, 0.04) if is_metal else rng.uniform(0.04, 0.11)
    half_width = rng.uniform(0.39, 0.54) if is_large else rng.uniform(0.34, 0.46)
    half_height = rng.uniform(0.25, 0.44) if is_large else rng.triangular(0.16, 0.23, 0.42)
    half_bridge = rng.uniform(0.06, 0.14) + rim_width / 3
    outline = sample_lens_outline(rng, half_width, half_height)
    hinge_y = -half_height * rng.uniform(0.1, 0.75)
    temple_width = (
        rim_width * rng.uniform(0.9, 1.8) if rng.random() < 0.7 else rng.uniform(0.04, 0.15)
    )
    temple_slope, endpiece_length = rng.normal(-0.1, 0.19), rng.uniform(0.02, 0.14)
    top_width = rng.uniform(0.06, 0.11) if style == "browline" else rim_width * rng.uniform(1, 1.4)
    pad_y, has_pads = rng.uniform(0, 0.15), is_metal or rng.random() < 0.2
    has_rivets, has_bevel = rng.random() < 0.4, rng.random() < 0.2
    bevel_scale = rng.uniform(0.84, 0.94)

    to_pixels = compose_transforms(
        get_similarity_transform(np.zeros(2), offset, 1, roll), invert_transform(to_face)
    )
    frame, lenses, edges, fittings = (CoverageCanvas(shape, to_pixels) for _ in range(4))
    centers = []
    for side in (-1, 1):
        scale = np.array([side * foreshortening * (1 - 0.22 * side * yaw), 1])
        lens = (outline + np.array([half_bridge + half_width, 0])) * scale
        center = lens.mean(axis=0)
        centers.append(center)
        lenses.fill(lens)
        edges.stroke(lens, rng.uniform(0.012, 0.03))
        if has_bevel:
            edges.stroke(((lens - center) * bevel_scale + center)[:24], 0.012)
        if style in ("plastic", "wire", "browline"):
            frame.stroke(lens, rim_width)
        if style != "rimless":
            frame.stroke(lens[OUTLINE_POINT_COUNT // 2 :], top_width)
        hinge = np.array([(half_bridge + 1.97 * half_width) * scale[0], hinge_y])
        corner = hinge + np.array([side * endpiece_length, 0])
        frame.stroke(np.array([hinge, corner]), max(temple_width, top_width))
        if has_rivets:
            fittings.stroke(np.array([hinge, corner]), 0.025)
        ear_x = side * rng.uniform(1.05, 1.25) - 1.5 * yaw
        if side * (ear_x - corner[0]) > -0.12:  # otherwise the head occludes this temple
            ear = (ear_x, hinge_y + temple_slope + rng.normal(0, 0.03))
            midpoint = ((corner[0] + ear_x) / 2, hinge_y - 0.02)
            frame.stroke(get_bezier_points(tuple(corner), midpoint, ear), temple_width)
        if has_pads:
            pad = np.array([[half_bridge - 0.02, pad_y - 0.06], [half_bridge + 0.02, pad_y + 0.07]])
            fittings.stroke(pad * scale, rng.uniform(0.025, 0.06))

    bridge_x = (half_bridge + 0.03) * foreshortening
    bridge_y = -half_height * rng.uniform(0.1, 0.6)
    apex = (0, bridge_y - rng.uniform(0, 0.12))
    bridge = get_bezier_points((-bridge_x, bridge_y), apex, (bridge_x, bridge_y))
    frame.stroke(bridge, rim_width * rng.uniform(1, 1.7))
    if is_large and rng.random() < 0.15:  # one shield lens across both eyes
        shield = np.array([[-0.4, -half_height], [0.4, -half_height], [0.3, 0], [-0.3, 0]])
        lenses.fill(shield * [foreshortening, 1])
    if rng.random() < (0.3 if is_large else 0.12):
        bar = get_bezier_points((-0.4, -half_height), (0, -half_height - 0.02), (0.4, -half_height))
        frame.stroke(bar * [foreshortening, 1], rim_width)

    return FrameCoverage(
        frame.to_plane(),
        lenses.to_plane(),
        edges.to_plane(),
        fittings.to_plane(),
        transform_points(np.array(centers), to_pixels),
        is_metal,
    )


def sample_lens_outline(rng: Generator, half_width: float, half_height: float) -> Points:
    """Return a closed superellipse, x pointing away from the nose, with its top half last."""
    angle = np.linspace(0, 2 * np.pi, OUTLINE_POINT_COUNT)
    cos, sin = np.cos(angle), np.sin(angle)
    is_round = rng.random() < 0.2
    top, bottom = (2.1, 2.1) if is_round else (rng.uniform(2.3, 6), rng.uniform(2.1, 4.5))
    exponent = np.where(sin < 0, top, bottom)
    radius = (np.abs(cos) ** exponent + np.abs(sin) ** exponent) ** (-1 / exponent)
    x, y = radius * cos, radius * sin
    if not is_round:
        x = x * (1 - rng.uniform(0, 0.16) * y)  # taper toward the bottom
        x += rng.uniform(0, 0.22) * np.maximum(y, 0) * (1 - x) / 2  # clearance for the nose
        y = y + np.where(y > 0, rng.uniform(-0.15, 0.3), rng.uniform(-0.1, 0.25)) * x * y
    return np.column_stack([x * half_width, y * half_height])
