"""Random eyeglasses as a 3D model, posed like the head and projected into coverage maps.

Model coordinates are the face coordinates of `frames.py`, with z pointing toward the camera.
"""

import math
import string
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from rgdm.data.augmentation import CoverageCanvas, get_bezier_points, sample_log_uniform
from rgdm.data.selection import WeightedSampler
from rgdm.data.synthesis.frames import (
    OUTLINE_POINT_COUNT,
    UNIT_TEMPLATE,
    FrameCoverage,
    sample_lens_outline,
)
from rgdm.preprocessing.alignment import (
    compose_transforms,
    estimate_interocular_distance,
    get_similarity_transform,
    invert_transform,
    transform_points,
)
from rgdm.preprocessing.types import Affine, Array, Points

FRAME_STYLES = WeightedSampler(
    {"plastic": 0.38, "wire": 0.28, "half-rim": 0.11, "browline": 0.07, "rimless": 0.16}
)
BIFOCAL_PROBABILITY = 0.18
NOSE_TIP_DEPTH = 0.58  # in front of the eyes
TOP_HALF = slice(OUTLINE_POINT_COUNT // 2, None)  # of a lens outline, from nasal to temporal
_ANGLES = np.linspace(0, 2 * np.pi, OUTLINE_POINT_COUNT)


@dataclass(frozen=True)
class _Pose:
    """Projects model points to face coordinates."""

    yaw: float  # radians; positive turns the nose to the image's right
    pitch: float  # radians; positive looks down
    x_scale: float
    camera_distance: float
    front_z: float  # of the bridge
    wrap: float  # the curvature of the frame's front

    def project(self, points: Points, z: Array | float) -> Points:
        x, y = points[:, 0] * self.x_scale, points[:, 1]
        sin, cos = math.sin(self.yaw), math.cos(self.yaw)
        magnification = 1 / (1 - (z * cos - x * sin) / self.camera_distance)
        projected = np.array([x * cos + z * sin, y + z * math.sin(self.pitch)]) * magnification
        return np.asarray(projected.T)

    def project_front(self, points: Points, depth: float = 0) -> Points:
        """Project points that lie `depth` behind the curved front of the frame."""
        return self.project(points, self.front_z - depth - self.wrap * points[:, 0] ** 2)


@dataclass(frozen=True)
class _Design:
    """The dimensions of one half of a frame, on the side of positive x."""

    style: str
    lens: Points
    outer_rim: Points  # the outer contour of a plastic rim
    rim_width: float
    thickness: float  # along z
    lens_thickness: float
    hinge: Points  # (x, y)
    endpiece_height: float
    temple_heights: tuple[float, float]  # at the hinge and at the ear
    ear: Points  # (x, y)
    has_pads: bool
    has_temple_tip: bool
    rivets: list[Points]
    ornament_length: int  # in temple points
    bifocal_segment: Points | None  # the outline of the reading segment; its top edge comes first


def rasterize_frame_3d(
    shape: tuple[int, ...], landmarks: Points, rng: Generator, is_large: bool
) -> FrameCoverage:
    """Sample glasses for the 5 x 2 `landmarks`. `is_large` gives the proportions of sunglasses."""
    to_face = UNIT_TEMPLATE.estimate_transform(landmarks)
    pose = _sample_pose(transform_points(landmarks, to_face), rng, is_large)
    design = _sample_design(rng, is_large)
    misalignment = get_similarity_transform(
        np.zeros(2), rng.normal(0, [0.015, 0.01]), 1, rng.normal(0, 1.4)
    )
    to_pixels = compose_transforms(misalignment, invert_transform(to_face))
    supersampling = 2 if estimate_interocular_distance(landmarks) > 60 else 3
    frame, lenses, edges, fittings = (
        CoverageCanvas(shape, to_pixels, supersampling) for _ in range(4)
    )
    outlines = []
    for side in (-1, 1):
        outlines.append(pose.project_front(design.lens * [side, 1]))
        lenses.fill(outlines[-1])
        _draw_lens_edge(edges, design, pose, side, rng)
        _draw_rim(frame, design, pose, side)
        _draw_temple(frame, fittings, design, pose, side)
        _draw_fittings(frame, fittings, design, pose, side)
    _draw_bridge(frame, lenses, design, pose, rng, is_large)

    centers, fittings_coverage = np.mean(outlines, axis=1), fittings.to_plane()
    if rng.random() < (0.3 if is_large else 0.08):
        index = rng.integers(2)
        corner = outlines[index][rng.choice([35, 35, 5])]  # upper or lower temporal
        position = centers[index] + 0.65 * (corner - centers[index])
        lettering = _rasterize_lettering(shape, position, to_pixels, rng)
        fittings_coverage = np.maximum(fittings_coverage, lettering)
    return FrameCoverage(
        frame.to_plane(),
        lenses.to_plane(),
        edges.to_plane(),
        fittings_coverage,
        transform_points(centers, to_pixels),
        is_metal=design.style not in ("plastic", "browline"),
    )


def _sample_pose(landmarks: Points, rng: Generator, is_large: bool) -> _Pose:
    """Estimate the head's pose from `landmarks` in face coordinates, and sample the rest."""
    left_eye, right_eye, nose_tip, *mouth_corners = landmarks
    eye_distance = float(np.clip(right_eye[0] - left_eye[0], 0.3, 1))
    yaw = math.asin(np.clip(nose_tip[0] / NOSE_TIP_DEPTH, -0.85, 0.85))
    if abs(yaw) > 0.3:  # foreshortening is then a second estimate
        yaw = (yaw + math.copysign(math.acos(eye_distance), yaw)) / 2
    mouth_y = max(float(np.mean(mouth_corners, axis=0)[1]), 0.5)
    pitch = np.clip(1.1 * (nose_tip[1] / mouth_y - 0.59) + rng.normal(0.03, 0.1), -0.3, 0.5)
    return _Pose(
        yaw,
        float(pitch),
        x_scale=float(np.clip(eye_distance / math.cos(yaw), 0.88, 1.08)),
        camera_distance=sample_log_uniform(rng, 9, 50),
        front_z=rng.uniform(0.17, 0.34),
        wrap=rng.uniform(0.06, 0.32 if is_large else 0.16),
    )


def _sample_lens(rng: Generator, is_large: bool) -> Points:
    """Return the outline of the lens on the side of positive x, in model coordinates."""
    half_width = rng.uniform(0.41, 0.52) if is_large else rng.uniform(0.35, 0.47)
    half_height = rng.uniform(0.26, 0.45) if is_large else rng.triangular(0.17, 0.27, 0.44)
    x, y = sample_lens_outline(rng, 1, 1).T
    roundness, shape_sample = rng.triangular(0, 0.1, 0.6), rng.random()
    x, y = x + roundness * (np.cos(_ANGLES) - x), y + roundness * (np.sin(_ANGLES) - y)
    if shape_sample < (0.3 if is_large else 0.1):  # aviator: the bottom points outward
        lower = np.maximum(y + 0.3, 0)
        x, y = x + 0.16 * lower * (1 - x) / 2, y + 0.12 * lower * (1 - (x - 0.35) ** 2)
    elif shape_sample > 0.9:  # cat-eye: the temporal top corner rises
        y = y - rng.uniform(0.15, 0.4) * np.maximum(x, 0) ** 2 * (1 - y) / 2
    center_y = half_height * rng.uniform(0.02, 0.5)
    if not is_large and (fit_sample := rng.random()) < 0.22:
        # Low on the nose, so that the top rim crosses the eyes; rarely the bottom rim does.
        center_y = half_height * (rng.normal(0.92, 0.2) if fit_sample > 0.015 else -0.6)
    center_x = half_width + rng.uniform(0.08, 0.16)
    return np.column_stack([center_x + x * half_width, center_y + y * half_height])


def _sample_design(rng: Generator, is_large: bool) -> _Design:
    style, lens = FRAME_STYLES.sample(rng), _sample_lens(rng, is_large)
    is_plastic = style in ("plastic", "browline")
    rim_width = (
        rng.triangular(0.025, 0.05, 0.11) if is_plastic else sample_log_uniform(rng, 0.01, 0.034)
    )
    (_, top), (right, bottom) = lens.min(axis=0), lens.max(axis=0)
    hinge_y = top + (bottom - top) * rng.uniform(0.1, 0.3 if is_plastic else 0.45)

    # A plastic rim is wider along the brow, toward the hinge and along the nose.
    tangents = np.gradient(lens, axis=0)
    normals = tangents[:, ::-1] * [1, -1] / np.linalg.norm(tangents, axis=1, keepdims=True)
    sin, cos = np.sin(_ANGLES), np.cos(_ANGLES)
    widths = rim_width * (1 + rng.uniform(0, 0.8) * np.maximum(-sin, 0) - 0.25 * np.maximum(sin, 0))
    widths += rng.uniform(0, 0.07) * np.maximum(0.8 * cos - 0.6 * sin, 0) ** 8
    widths += rng.uniform(0, 0.025) * np.maximum(-cos, 0) ** 4

    hinge_x = right + (
        rim_width + rng.uniform(0.01, 0.07) if is_plastic else rng.uniform(0.04, 0.15)
    )
    endpiece_height = rng.uniform(0.06, 0.16) if is_plastic else rng.uniform(0.018, 0.055)
    temple_height = endpiece_height * rng.uniform(0.7, 1.1)
    if not is_plastic and rng.random() < 0.25:  # plastic temples on a metal front
        temple_height = rng.uniform(0.05, 0.13)
    rivet_center = np.array([(right + hinge_x) / 2 + 0.01, hinge_y])
    rivet_step = np.array([0.018, 0]) if rng.random() < 0.7 else np.array([0, 0.022])
    rivet = np.array([rivet_center - rivet_step, rivet_center + rivet_step])
    rivet_styles = [[], [], [rivet], [rivet[[0, 0]], rivet[[1, 1]]]]
    return _Design(
        style,
        lens,
        outer_rim=lens + normals * widths[:, None],
        rim_width=rim_width,
        thickness=rng.uniform(0.04, 0.1) if is_plastic else rng.uniform(0.005, 0.028),
        lens_thickness=sample_log_uniform(rng, 0.02, 0.11),
        hinge=np.array([hinge_x, hinge_y]),
        endpiece_height=endpiece_height,
        temple_heights=(temple_height, rng.uniform(0.4, 1) * temple_height + rng.uniform(0, 0.025)),
        ear=np.array([rng.uniform(1.12, 1.32), rng.normal(-0.03, 0.08)]),
        has_pads=style != "plastic" or rng.random() < 0.1,
        has_temple_tip=rng.random() < 0.3,
        rivets=rivet_styles[rng.integers(4)] if is_plastic else [],
        ornament_length=int(rng.integers(2, 6)) if rng.random() < 0.3 else 0,
        bifocal_segment=_sample_segment(lens, rng) if rng.random() < BIFOCAL_PROBABILITY else None,
    )


def _sample_segment(lens: Points, rng: Generator) -> Points:
    """Return the flat-topped reading segment of a bifocal `lens`."""
    (left, top), (right, bottom) = lens.min(axis=0), lens.max(axis=0)
    y, half_width = top + (bottom - top) * rng.uniform(0.52, 0.72), rng.uniform(0.14, 0.26)
    angles = np.linspace(0, np.pi, 12)
    arc = np.column_stack([half_width * np.cos(angles), (bottom - y) * 0.9 * np.sin(angles)])
    center = [(left + right) / 2 - rng.uniform(0.02, 0.12), y]
    return np.vstack([[-half_width, rng.normal(0, 0.012)], arc]) + center


def _draw_lens_edge(
    edges: CoverageCanvas, design: _Design, pose: _Pose, side: int, rng: Generator
) -> None:
    """Draw the ground edge of a lens and, if it is thick, that edge's internal reflections."""
    lens = design.lens * [side, 1]
    if design.lens_thickness > 0.07:
        temporal_arc = np.vstack([lens[-5:], lens[1:12]])
        for index in (3, 2, 1):
            ring = temporal_arc - np.array([side, 0.3]) * index * 0.22 * design.lens_thickness
            edges.stroke(pose.project_front(ring), 0.014, 220 - 50 * index)
    if design.bifocal_segment is not None:
        segment = pose.project_front(design.bifocal_segment * [side, 1])
        edges.stroke(segment, 0.008, int(rng.integers(0, 110)))
        edges.stroke(segment[:2], sample_log_uniform(rng, 0.006, 0.02))
    edges.stroke(pose.project_front(lens, design.lens_thickness), 0.012, 170)
    edges.stroke(pose.project_front(lens), rng.uniform(0.01, 0.024))


def _draw_rim(frame: CoverageCanvas, design: _Design, pose: _Pose, side: int) -> None:
    lens, outer_rim = design.lens * [side, 1], design.outer_rim * [side, 1]
    hinge, half_height = design.hinge * [side, 1], np.array([0, design.endpiece_height / 2])
    # The endpiece starts on the lens outline or, without a rim, at a screw in the lens.
    anchors = [_find_nearest_point(lens, hinge + scale * half_height) for scale in (-1.2, 0, 2.2)]
    arc = slice(None) if design.style in ("plastic", "wire") else TOP_HALF
    for depth in (0, design.thickness / 2, design.thickness):
        if design.style in ("plastic", "browline"):
            frame.fill(pose.project_front(np.vstack([outer_rim[arc], lens[arc][::-1]]), depth))
            fillet = hinge * [0.96, 1] + half_height
            endpiece = [*anchors, fillet, hinge + half_height, hinge - half_height]
            frame.fill(pose.project_front(np.array(endpiece), depth))
        elif design.style != "rimless":
            frame.stroke(pose.project_front(lens[arc], depth), design.rim_width)
    if design.style == "browline":
        frame.stroke(pose.project_front(lens), 0.015)
    elif design.style != "plastic":
        start = anchors[1] - [side * 0.07 * (design.style == "rimless"), 0]
        frame.stroke(pose.project_front(np.array([start, hinge])), design.endpiece_height)


def _draw_temple(
    frame: CoverageCanvas, fittings: CoverageCanvas, design: _Design, pose: _Pose, side: int
) -> None:
    """Draw a tapered temple from the hinge to the ear, up to where the head occludes it."""
    fractions = np.linspace(0, 1, 13)
    path = design.hinge + fractions[:, None] * (design.ear - design.hinge)
    path[:, 0] += 0.05 * np.sin(np.pi * fractions)
    if design.has_temple_tip:
        path[-3:, 1] += [0.01, 0.06, 0.17]
    hinge_z = pose.front_z - pose.wrap * design.hinge[0] ** 2
    ear_z = -1.6 if design.has_temple_tip else -1.3
    path = pose.project(path * [side, 1], hinge_z + fractions * (ear_z - hinge_z))
    if side * pose.yaw > 0:
        head_outline_x = 1.08 * math.cos(pose.yaw) - 0.3 * abs(math.sin(pose.yaw))
        is_visible = np.logical_and.accumulate(
            (side * path[:, 0] > head_outline_x) | (fractions < 0.1)
        )
        path, fractions = path[is_visible], fractions[is_visible]
    half_heights = np.outer(np.interp(fractions, [0, 1], design.temple_heights), [0, 0.5])
    width = min(design.temple_heights[0], 0.6 * design.thickness + 0.005)
    for x_offset in (-width / 2, width / 2):
        frame.fill(np.vstack([path - half_heights, (path + half_heights)[::-1]]) + [x_offset, 0])
    frame.stroke(path, width)
    if design.ornament_length and design.temple_heights[0] > 0.05:
        fittings.stroke(path[1 : design.ornament_length + 1], 0.3 * design.temple_heights[0])


def _draw_fittings(
    frame: CoverageCanvas, fittings: CoverageCanvas, design: _Design, pose: _Pose, side: int
) -> None:
    for rivet in design.rivets:
        fittings.stroke(pose.project_front(rivet * [side, 1]), 0.02)
    if design.has_pads and side * pose.yaw < 0.35:  # otherwise the nose occludes the pad
        nasal_point = design.lens[OUTLINE_POINT_COUNT // 2]
        pad = nasal_point + np.array([[-0.015, -0.02], [0.03, 0.11]])
        fittings.stroke(
            pose.project_front(pad * [side, 1], 0.09), 0.025 + min(design.thickness, 0.025)
        )
        arm = nasal_point + np.array([[0, -0.06], [0.045, -0.02], [0.02, 0.05]])
        frame.stroke(pose.project_front(arm * [side, 1], 0.04), 0.01)


def _draw_bridge(
    frame: CoverageCanvas,
    lenses: CoverageCanvas,
    design: _Design,
    pose: _Pose,
    rng: Generator,
    is_large: bool,
) -> None:
    top, bottom = design.lens[:, 1].min(), design.lens[:, 1].max()

    def get_arch(height_fraction: float, rise: float) -> Points:
        """Return a curve between both lenses, starting `height_fraction` down their height."""
        nasal_half = design.lens[10:31]
        x, y = nasal_half[
            np.abs(nasal_half[:, 1] - top - height_fraction * (bottom - top)).argmin()
        ]
        x += 0.05 * (design.style == "rimless")
        return get_bezier_points((-x, y), (0, y - rise), (x, y))

    height_fraction = rng.uniform(0.12, 0.35)
    if design.style == "plastic":
        upper = get_arch(height_fraction / 2, rng.uniform(-0.05, 0.06)) - [0, design.rim_width / 3]
        lower = get_arch(height_fraction + rng.uniform(0.12, 0.25), rng.uniform(0.06, 0.2))
        lower[:, 1] = np.maximum(lower[:, 1], upper[:, 1] + 0.05)
        for depth in (0, design.thickness):
            frame.fill(pose.project_front(np.vstack([upper, lower[::-1]]), depth))
    else:
        arch = get_arch(height_fraction, rng.uniform(0.02, 0.14))
        frame.stroke(pose.project_front(arch, -0.02), rng.uniform(0.016, 0.045))
    if rng.random() < (0.35 if is_large else 0.14) * (1 - 0.6 * (design.style == "plastic")):
        frame.stroke(pose.project_front(get_arch(0.02, 0.03)), min(design.rim_width, 0.05))
    if is_large and rng.random() < 0.12:  # one shield lens across both eyes
        lenses.fill(pose.project_front(np.vstack([get_arch(0, 0), get_arch(0.55, 0.2)[::-1]])))


def _find_nearest_point(points: Points, target: Points) -> Points:
    return np.asarray(points[((points - target) ** 2).sum(axis=1).argmin()])


def _rasterize_lettering(
    shape: tuple[int, ...], position: Points, to_pixels: Affine, rng: Generator
) -> Array:
    """Return the coverage of a random brand name centered on `position`, in face coordinates."""
    text = "".join(rng.choice(list(string.ascii_letters), rng.integers(2, 8)))
    font = int(rng.choice([cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_SCRIPT_SIMPLEX]))
    (width, height), baseline = cv2.getTextSize(text, font, 0.4, 1)
    sprite = np.zeros((height + baseline + 4, width + 4), np.uint8)
    cv2.putText(sprite, text, (2, height + 2), font, 0.4, 255, 1, cv2.LINE_AA)
    scale = min(sample_log_uniform(rng, 0.035, 0.07) / height, 0.26 / width)
    to_face = get_similarity_transform(
        np.divide(sprite.shape[::-1], 2), position, scale, rng.normal(0, 20)
    )
    transform = compose_transforms(to_face, to_pixels)
    return cv2.warpAffine(sprite, transform, (shape[1], shape[0])) * np.float32(1 / 255)
