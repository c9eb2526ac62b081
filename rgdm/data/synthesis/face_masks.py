"""Renders random face masks: photographed templates, or procedural shapes and fabrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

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
from rgdm.data.datasets import Split
from rgdm.data.selection import choose_item
from rgdm.data.synthesis.frames import UNIT_TEMPLATE
from rgdm.preprocessing.alignment import (
    estimate_interocular_distance,
    invert_transform,
    transform_points,
)
from rgdm.preprocessing.faces import FaceKeypoint
from rgdm.preprocessing.image_io import limit_image_size, list_image_files, read_image
from rgdm.preprocessing.types import Affine, Array, Image, Points

DEV_FAMILY = "N95"  # the file name prefix of the templates in the dev split
COMMON_COLORS = np.array(
    [
        [0.62, 0.8, 0.95],
        [0.75, 0.87, 0.95],
        [0.95, 0.95, 0.97],
        [0.07, 0.07, 0.08],
        [0.1, 0.13, 0.25],
    ],
    np.float32,
)


@dataclass(frozen=True)
class FaceMaskTemplate:
    """A photographed face mask, cropped to its body, without the straps."""

    rgba: Array  # H x W x 4, `float32` in [0, 1]
    yaw_sign: int  # -1 if it faces the image's left, 0 if frontal, 1 if right


def load_face_mask_templates(root: Path, split: Split) -> list[FaceMaskTemplate]:
    """Return one split of the transparent images in `root/mask-templates`."""
    directory = root / "mask-templates"
    templates = []
    for path in list_image_files(directory) if directory.is_dir() else []:
        image_data = read_image(path)
        if image_data.alpha is None or (path.stem.split("_")[0] == DEV_FAMILY) != (split == "dev"):
            continue
        body = cv2.morphologyEx(
            image_data.alpha, cv2.MORPH_OPEN, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (21, 21))
        )
        left, top, width, height = cv2.boundingRect((body > 127).view(np.uint8))
        rgba = np.dstack([image_data.rgb, body])[top : top + height, left : left + width]
        yaw_sign = path.stem.endswith("right") - path.stem.endswith("left")
        templates.append(
            FaceMaskTemplate(limit_image_size(rgba, 128) * np.float32(1 / 255), yaw_sign)
        )
    return templates


def render_face_mask(
    image: Image,
    landmarks: Points,
    rng: Generator,
    templates: Sequence[FaceMaskTemplate] = (),
    pattern_images: Sequence[Image] = (),
    template_probability: float = 0.4,
) -> tuple[Image, Array]:
    """Render a random face mask on the face with these 5 x 2 `landmarks`.

    Returns the image and the coverage of the mask's body, H x W `float32` in [0, 1]. The fabric may
    be printed with one of `pattern_images`.
    """
    to_face = UNIT_TEMPLATE.estimate_transform(landmarks)
    to_pixels = invert_transform(to_face)
    interocular_distance = estimate_interocular_distance(landmarks)
    face_landmarks = transform_points(landmarks, to_face)
    nose_x, nose_y = face_landmarks[FaceKeypoint.NOSE_TIP]
    mouth_x, mouth_y = face_landmarks[FaceKeypoint.LEFT_MOUTH_CORNER :].mean(axis=0)
    yaw = float(np.clip(nose_x, -0.8, 0.8))
    top = 0.6 * yaw + rng.normal(0, 0.03), nose_y - rng.triangular(-0.12, 0.44, 0.56)
    chin = mouth_x + rng.normal(0, 0.04), mouth_y + rng.uniform(0.55, 1.02)
    half_width, cheek_offset = rng.uniform(0.85, 1.13), rng.uniform(0, 0.42)
    # With yaw, the near side extends to the ear and the far side ends at the cheek.
    side_xs = [side * half_width - yaw * (1.1 if side * yaw < 0 else 0.55) for side in (-1, 1)]
    cheeks = [(x, top[1] + cheek_offset + rng.normal(0, 0.04)) for x in side_xs]
    jaw_y = rng.uniform(0.5, 0.75) * (chin[1] - top[1]) + top[1]
    jaws = [(chin[0] + (x - chin[0]) * rng.uniform(0.78, 1), jaw_y) for x in side_xs]

    if templates and rng.random() < template_probability:
        yaw_sign = int(np.sign(yaw)) * (abs(yaw) > 0.25)
        template = choose_item(
            rng,
            [candidate for candidate in templates if candidate.yaw_sign == yaw_sign] or templates,
        )
        fabric, coverage = _warp_template(template, side_xs, top, chin, to_pixels, image.shape)
        if rng.random() < 0.4 * (template_probability < 1):
            fabric = (
                fabric.mean(axis=2, keepdims=True)
                / 0.75
                * _sample_fabric(image.shape, interocular_distance, rng, pattern_images)
            )
    else:
        left, right = (
            _sample_half_contour(np.array([top, cheek, jaw, chin]), cheek_offset, rng)
            for cheek, jaw in zip(cheeks, jaws, strict=True)
        )
        contour = np.vstack([left, right[::-1]])
        coverage = CoverageCanvas(image.shape, to_pixels, 2).fill(contour).coverage()
        fabric = _sample_fabric(image.shape, interocular_distance, rng, pattern_images)
        fabric = fabric * _sample_crease_shading(
            contour, to_pixels, image.shape, interocular_distance, rng
        )
        if rng.random() < 0.35:
            hem = CoverageCanvas(image.shape, to_pixels, 2).stroke(contour, rng.uniform(0.06, 0.2))
            hem_color = choose_item(rng, list(COMMON_COLORS))
            fabric += hem.coverage() * (hem_color - fabric) * rng.uniform(0.4, 1)

    straps = CoverageCanvas(image.shape, to_pixels, 2)
    for cheek, jaw in zip(cheeks, jaws, strict=True):
        if np.sign(cheek[0]) * yaw > 0.25:  # the head occludes this ear
            continue
        ear_x = cheek[0] + np.sign(cheek[0]) * rng.uniform(0, 0.25)
        for start, ear_y in ((cheek, rng.uniform(-0.1, 0.2)), (jaw, rng.uniform(0.6, 0.9))):
            straps.stroke(
                np.array([(0.9 * start[0], start[1] + 0.05), (ear_x, ear_y)]),
                rng.uniform(0.02, 0.07),
            )
    face = image * np.float32(1 / 255)
    illumination = np.float32(np.clip(0.4 + 1.1 * face.mean(), 0.45, 1.08))
    face += straps.coverage() * (choose_item(rng, list(COMMON_COLORS[1:4])) * illumination - face)
    shadow = translate_image(coverage, 0, interocular_distance * rng.uniform(0, 0.1))
    face *= 1 - gaussian_blur(shadow, interocular_distance * 0.06) * rng.uniform(0, 0.5)
    color = fabric * _sample_shading(coverage, landmarks, rng) * illumination
    face += gaussian_blur(coverage, rng.uniform(0.2, 0.8)) * (color - face)
    return to_uint8(face), coverage[..., 0]


def _sample_half_contour(anchors: Points, cheek_offset: float, rng: Generator) -> Points:
    """Return a curve through the 4 x 2 `anchors`: the top, a cheek, its jaw and the chin."""
    top, cheek, jaw, chin = anchors
    control_points = [
        ((top[0] + cheek[0]) / 2, top[1] + cheek_offset * rng.uniform(0, 1.1)),
        (cheek[0] * rng.uniform(0.9, 1.05), (cheek[1] + jaw[1]) / 2),
        (chin[0] + (jaw[0] - chin[0]) * rng.uniform(0.45, 0.85), chin[1]),
    ]
    return np.vstack(list(map(get_bezier_points, anchors[:-1], control_points, anchors[1:])))


def _sample_shading(coverage: Array, landmarks: Points, rng: Generator) -> Array:
    """Return an H x W x 1 brightness factor for the curvature and the wrinkles of the fabric."""
    interocular_distance, shape = estimate_interocular_distance(landmarks), coverage.shape
    amplitude = rng.uniform(0.03, 0.16)
    shading = 1 + amplitude * sample_smooth_noise(rng, shape, interocular_distance * 1.1)
    border = 1 - gaussian_blur(coverage, interocular_distance * 0.12)
    shading *= 1 - rng.uniform(0, 0.6) * border
    if rng.random() < 0.4:  # wrinkles
        noise = sample_smooth_noise(rng, shape, interocular_distance * rng.uniform(0.5, 1.2))
        shading *= 1 - rng.uniform(0.08, 0.35) * np.exp(-np.abs(noise) * rng.uniform(3, 10))
    if rng.random() < 0.3:  # each side of the nose ridge has its own brightness
        x = np.arange(shape[1], dtype=np.float32)[:, None] - landmarks[FaceKeypoint.NOSE_TIP, 0]
        shading *= 1 + rng.uniform(-0.25, 0.25) * np.tanh(x / (0.15 * interocular_distance))
    return shading


def _warp_template(
    template: FaceMaskTemplate,
    side_xs: list[float],
    top: tuple[float, float],
    chin: tuple[float, float],
    to_pixels: Affine,
    shape: tuple[int, ...],
) -> tuple[Array, Array]:
    height, width = template.rgba.shape[:2]
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    target_corners = np.array(
        [[side_xs[0], top[1]], [side_xs[1], top[1]], [side_xs[1], chin[1]], [side_xs[0], chin[1]]]
    )
    target_corners[2:, 0] += (chin[0] - np.mean(side_xs)) / 2
    transform = cv2.getPerspectiveTransform(
        corners, transform_points(target_corners, to_pixels).astype(np.float32)
    )
    warped = cv2.warpPerspective(template.rgba, transform, (shape[1], shape[0]))
    return warped[..., :3], warped[..., 3:]


def _sample_fabric(
    shape: tuple[int, ...],
    interocular_distance: float,
    rng: Generator,
    pattern_images: Sequence[Image],
) -> Array:
    """Return RGB that broadcasts to `shape`."""
    style_sample = rng.random()
    if style_sample < 0.45:
        base_color = choose_item(rng, list(COMMON_COLORS)) * sample_color(rng, 0.12)
    elif style_sample < 0.6:  # pink, red and beige, which resemble skin
        green = rng.uniform(0.15, 0.9)
        base_color = np.array([1, green, green * rng.uniform(0.8, 1.15)], np.float32)
        base_color *= np.float32(rng.uniform(0.6, 1))
    else:
        base_color = sample_color(rng, rng.uniform(0.2, 1)) * np.float32(rng.uniform(0.15, 1))
    style_sample = rng.random()
    if style_sample < 0.55:
        return np.asarray(base_color)
    if style_sample < 0.7 and pattern_images:
        repeat_count = int(rng.integers(1, 4))
        pattern = np.tile(
            limit_image_size(choose_item(rng, pattern_images), 96), (repeat_count, repeat_count, 1)
        )
        return np.asarray(cv2.resize(pattern, (shape[1], shape[0])) * np.float32(1 / 255))
    if style_sample < 0.82:  # stripes, checks and dots
        rows, columns = np.ogrid[: shape[0], : shape[1]]
        frequencies = rng.normal(0, 14 / interocular_distance, (2, 2))
        waves = sum(
            np.sin(rows * y_frequency + columns * x_frequency)
            for y_frequency, x_frequency in frequencies[: rng.integers(1, 3)]
        )
        noise = np.asarray(waves, np.float32)[..., None]
    elif style_sample < 0.92:
        noise = sample_smooth_noise(rng, shape, interocular_distance * rng.uniform(0.06, 0.5))
    else:  # a logo
        text_coverage = np.zeros(shape[:2], np.uint8)
        text = "".join(chr(code) for code in rng.integers(65, 91, rng.integers(1, 6)))
        origin = round(shape[1] * rng.uniform(0.3, 0.5)), round(shape[0] * rng.uniform(0.6, 0.8))
        cv2.putText(
            text_coverage,
            text,
            origin,
            cv2.FONT_HERSHEY_SIMPLEX,
            interocular_distance / rng.uniform(40, 110),
            255,
            2,
        )
        noise = np.divide(text_coverage[..., None], 100, dtype=np.float32)
    pattern_color = sample_color(rng, rng.choice([0.05, 1])) * np.float32(rng.choice([0.1, 0.7, 1]))
    return np.asarray(
        base_color + np.clip((noise - rng.uniform(0, 1)) * 4, 0, 1) * (pattern_color - base_color)
    )


def _sample_crease_shading(
    contour: Points,
    to_pixels: Affine,
    shape: tuple[int, ...],
    interocular_distance: float,
    rng: Generator,
) -> Array:
    """Return a brightness factor for pleats, or for the seam of a shaped mask."""
    (left, top), (right, bottom) = contour.min(axis=0), contour.max(axis=0)
    lines, curvature = CoverageCanvas(shape, to_pixels, 1), rng.uniform(-0.3, 0.4)
    if rng.random() < 0.6:
        for y in np.linspace(top, bottom, rng.integers(4, 8))[1:-1] + rng.normal(0, 0.05):
            lines.stroke(
                get_bezier_points(
                    (left, y), (contour[0, 0], y + curvature + rng.normal(0, 0.1)), (right, y)
                ),
                0.06,
            )
    else:
        lines.stroke(
            get_bezier_points(
                (contour[0, 0], top), (contour[0, 0] * 1.8, (top + bottom) / 2), (0, bottom)
            ),
            0.04,
        )
    ridges = gaussian_blur(lines.coverage(), interocular_distance * rng.uniform(0.015, 0.05))
    relief = (0.5 * translate_image(ridges, 1, interocular_distance * 0.06) - ridges) * np.float32(
        rng.uniform(0, 0.8)
    )
    return np.asarray(
        1
        + relief
        + sample_smooth_noise(rng, shape, interocular_distance * 0.25) * rng.uniform(0, 0.06)
    )
