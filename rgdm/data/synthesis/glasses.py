"""Renders random glasses on a face: frame materials, lens optics and cast shadows.

Maps are H x W and colors are planes, 3 x H x W, both `float32`. Lengths are in pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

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
    sample_smooth_noise,
    translate_image,
)
from rgdm.data.datasets import FaceRecord
from rgdm.data.lenses import CHEEK_OFFSET, measure_brightness
from rgdm.data.selection import WeightedSampler
from rgdm.data.synthesis.frames import FrameCoverage, estimate_yaw, rasterize_frame
from rgdm.data.synthesis.frames_3d import rasterize_frame_3d
from rgdm.preprocessing.alignment import estimate_interocular_distance
from rgdm.preprocessing.types import Array, Image, Mask, Points

LensType = Literal["clear", "tinted", "dark"]
LENS_TYPES = WeightedSampler[LensType]({"clear": 0.56, "tinted": 0.3, "dark": 0.14})
TYPICAL_SKIN_COLOR = np.array([1, 0.8, 0.7])
HIGH_YAW = 0.3  # a threshold on `estimate_yaw`


@dataclass(frozen=True)
class SyntheticGlasses:
    """A face with glasses, and its labels: H x W, `float32` in [0, 1] except `mask`."""

    image: Image
    mask: Mask  # frames, lenses and temples
    visibility: Array  # the fraction of the face's own detail that `image` retains
    lens_interior: Array
    lens_confidence: Array  # of `lens_interior`


def select_high_yaw_faces(faces: Sequence[FaceRecord]) -> list[FaceRecord]:
    return [face for face in faces if abs(estimate_yaw(face.coarse_landmarks)) > HIGH_YAW]


def render_glasses(
    image: Image,
    landmarks: Points,
    rng: Generator,
    lens_type: LensType | None = None,
    extended: bool = False,
) -> SyntheticGlasses:
    """Render random glasses on the face with these 5 x 2 `landmarks`.

    Args:
        lens_type: random by default.
        extended: uses the 3D frames and the finer optics that the denoiser trains on. Without it,
            a seed gives the glasses of the evaluation sets and the example images.
    """
    lens_type = lens_type or LENS_TYPES.sample(rng)
    interocular_distance, shape = estimate_interocular_distance(landmarks), image.shape[:2]
    is_large = lens_type == "dark" or (lens_type == "tinted" and rng.random() < 0.55)
    rasterize = rasterize_frame_3d if extended and rng.random() < 0.88 else rasterize_frame
    coverage = rasterize(shape, landmarks, rng, is_large)
    planes = image_to_planes(image)
    illumination = float(np.clip(0.25 + 1.2 * planes.mean(), 0.4, 1))

    refraction_error: Array = np.zeros(shape, np.float32)
    if lens_type != "dark" and rng.random() < 0.6:
        sample_map = _sample_prescription_map if extended else _sample_refraction_map
        coordinates = sample_map(coverage, landmarks, rng)
        refracted = cv2.remap(image, *coordinates, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        difference = coverage.lenses * (image_to_planes(refracted) - planes)
        planes += difference
        refraction_error = np.abs(difference[1])
    transmission = _sample_transmission(coverage, lens_type, interocular_distance, rng)
    if extended and lens_type == "clear" and rng.random() < 0.5:  # antireflective coating
        transmission = 1 + 0.25 * (transmission - 1)
    shadow = _sample_shadow(coverage, 1 - float(transmission.mean()), interocular_distance, rng)
    # Subsurface scattering makes shadows on skin reddish.
    planes *= 1 - shadow * color_to_planes([0.88, 1, 1.02])
    glare = np.zeros(shape, np.float32)
    if not extended or rng.random() < 0.55:  # antireflective lenses often show no haze
        glare = _sample_diffuse_glare(shape, lens_type, interocular_distance, rng)
    if extended:  # moves the seams of the periodic patterns
        glare = np.roll(glare, rng.integers(shape[1]), axis=1)
    glare *= coverage.lenses
    transmission = (1 + coverage.lenses * (transmission - 1)) * (1 - glare)
    glare_color = color_to_planes(illumination * sample_color(rng, rng.choice([0.15, 0.3, 0.8])))
    planes = planes * transmission + glare * glare_color
    if lens_type == "dark" and rng.random() < 0.35:
        planes += coverage.lenses * _sample_landscape(shape, interocular_distance, rng)
        transmission *= 1 - coverage.lenses / 2

    glints = sample_noise_plane(rng, shape, interocular_distance * 0.15) + rng.uniform(-0.5, 0.8)
    glints = np.clip(glints, 0, 1)
    planes += coverage.lens_edges * rng.uniform(0.1, 0.65) * (glints * illumination - planes)
    fittings_opacity, fittings_color = rng.uniform(0.3, 0.9), (0.3 + 0.7 * glints) * illumination
    planes += coverage.fittings * fittings_opacity * (fittings_color - planes)
    frame_color, frame_opacity = _sample_frame_material(coverage, interocular_distance, rng)
    sigma = interocular_distance * rng.uniform(0.004, 0.022)
    if extended:  # as sharp as the face, whose resolution is that of `image`
        sigma = sample_log_uniform(rng, 0.3, 0.95)
        frame_color = _add_frame_highlights(frame_color, coverage, interocular_distance, rng)
        frame_color *= _estimate_lighting(image, landmarks, rng)
    frame_alpha = gaussian_blur(coverage.frame, sigma) * frame_opacity
    planes += frame_alpha * (frame_color * illumination - planes)

    shadow_edges = np.abs(shadow - gaussian_blur(shadow, interocular_distance * 0.025))
    occlusion = np.maximum(
        np.maximum(coverage.frame, coverage.fittings),
        np.maximum(coverage.lens_edges * 0.7, 8 * shadow_edges - 0.15),
    )
    occlusion = np.maximum(occlusion, 4 * refraction_error - 0.25)
    occlusion = 2.5 * gaussian_blur(occlusion, interocular_distance * 0.015) + 1.3 * glare
    return SyntheticGlasses(
        planes_to_image(planes),
        mask=np.maximum(coverage.frame, coverage.lenses) > 0.35,
        visibility=transmission_to_visibility(transmission[1]) * (1 - np.clip(occlusion, 0, 1)),
        lens_interior=coverage.lenses * (1 - coverage.frame),
        lens_confidence=np.ones(shape, np.float32),
    )


def transmission_to_visibility(transmission: Array) -> Array:
    """Return 0 up to a transmission of 0.08, where noise dominates, rising to 1 at 0.28."""
    return np.clip(5 * transmission - 0.4, 0, 1)


def occlude_glasses(glasses: SyntheticGlasses, face: Image, alpha: Array) -> SyntheticGlasses:
    """Composite `face` over its glasses with an H x W `alpha`, as for hair in front of them."""
    return replace(
        glasses,
        image=cv2.blendLinear(face, glasses.image, alpha, 1 - alpha),
        mask=glasses.mask & (alpha < 0.9),
        visibility=glasses.visibility + alpha**4 * (1 - glasses.visibility),
        lens_interior=glasses.lens_interior * (1 - alpha),
    )


def _sample_refraction_map(
    coverage: FrameCoverage, landmarks: Points, rng: Generator
) -> tuple[Array, Array]:
    """Return `cv2.remap` maps that shift the outline of the cheeks but not the eyes."""
    rows, columns = map(np.asarray, np.indices(coverage.frame.shape, np.float32))
    offset = columns - float(coverage.lens_centers[:, 0].mean())
    distance = np.maximum(np.abs(offset) - 0.68 * estimate_interocular_distance(landmarks), 0)
    return columns + np.sign(offset) * distance * rng.uniform(-0.15, 0.7), rows


def _sample_prescription_map(
    coverage: FrameCoverage, landmarks: Points, rng: Generator
) -> tuple[Array, Array]:
    """`_sample_refraction_map` for any yaw: the far lens shows the most background."""
    height, width = coverage.frame.shape
    x, y = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]
    (left_x, _), (right_x, _) = eyes = landmarks[:2].tolist()
    eye_y, eye_distance = (eyes[0][1] + eyes[1][1]) / 2, right_x - left_x
    power, yaw = rng.triangular(-0.25, 0.2, 1), estimate_yaw(landmarks)
    dx = np.zeros_like(x)
    for side, eye_x in ((-1, left_x), (1, right_x)):
        half_eye_width = 0.19 * eye_distance * (1 - 0.5 * max(side * yaw, 0))
        distance = np.maximum(side * (x - eye_x) - half_eye_width, 0)
        dx += side * distance * power * max(1 + 1.2 * side * yaw, 0.2)
    # The prismatic shift grows with the distance from the lens's horizontal axis.
    relative_y = (y - eye_y) / estimate_interocular_distance(landmarks)
    columns = x + dx * (1 + rng.uniform(0, 2) * np.minimum(relative_y**2, 0.3))
    return columns, np.repeat(y, width, axis=1)


def _sample_transmission(
    coverage: FrameCoverage, lens_type: LensType, interocular_distance: float, rng: Generator
) -> Array:
    """Return the lens's transmission by channel and row, 3 x H x 1."""
    level, saturation = {
        "clear": (rng.uniform(0.82, 1.03), 0.07),
        "tinted": (rng.uniform(0.15, 0.9), 0.55),
        "dark": (sample_log_uniform(rng, 0.01, 0.2), 0.75),
    }[lens_type]
    rows = np.arange(len(coverage.lenses), dtype=np.float32)[:, None]
    center_y = float(coverage.lens_centers[:, 1].mean())
    ramp = np.clip((rows - center_y) / (0.7 * interocular_distance) + 0.35, 0, 1)
    gradient = rng.uniform(0, 0.8) if lens_type != "clear" and rng.random() < 0.45 else 0
    color = sample_color(rng, saturation)
    if lens_type != "clear" and rng.random() < 0.35:  # brown, which resembles shadowed skin
        color = np.sort(color)[::-1]
    return np.asarray(np.minimum(level + gradient * ramp**1.5, 1.03) * color_to_planes(color))


def _sample_shadow(
    coverage: FrameCoverage, absorption: float, interocular_distance: float, rng: Generator
) -> Array:
    """Return the fraction of light that the glasses take from the skin; negative in caustics."""
    opacity = np.maximum(coverage.frame, coverage.lens_edges * 0.6)
    opacity += coverage.lenses * (absorption * 0.7)
    dx, dy = rng.normal(0, 0.04), rng.uniform(0.01, 0.17 + 0.2 * absorption)
    if rng.random() < 0.12:  # overhead sunlight
        dx, dy = rng.normal(0, 0.1), rng.uniform(0.12, 0.36)
    cast_shadow = gaussian_blur(
        translate_image(opacity, dx * interocular_distance, dy * interocular_distance),
        interocular_distance * sample_log_uniform(rng, 0.008, 0.07),
    )
    shadow = np.minimum(cast_shadow, 1) * (rng.uniform(0.1, 0.7) * (rng.random() < 0.75))
    shadow += gaussian_blur(coverage.frame, interocular_distance * 0.05) * rng.uniform(0, 0.35)
    if absorption < 0.3 and rng.random() < 0.25:
        caustic = translate_image(cast_shadow, 0, interocular_distance * rng.uniform(-0.08, 0.08))
        shadow -= caustic * rng.uniform(0.1, 0.4)
    return np.asarray(np.minimum(shadow, 0.85))


def _sample_diffuse_glare(
    shape: tuple[int, ...], lens_type: LensType, interocular_distance: float, rng: Generator
) -> Array:
    """Return the opacity of haze and of shapeless reflections."""
    glare = np.full(shape, rng.uniform(0, 0.13) * (rng.random() < 0.55), np.float32)
    is_dark = lens_type == "dark"
    for probability, cell_size, threshold, opacity in (
        (0.45, rng.uniform(0.2, 0.6), rng.uniform(0, 1.2), rng.uniform(0.08, 0.45)),  # windows
        (0.35, rng.uniform(0.06, 0.18), rng.uniform(1.5, 2.3), rng.uniform(0.4, 1)),  # lamps
        (0.25 * is_dark, rng.uniform(0.1, 0.5), -0.5, rng.uniform(0.3, 0.8)),  # mirror coating
    ):
        if rng.random() < probability:
            noise = sample_noise_plane(rng, shape, interocular_distance * cell_size)
            if rng.random() < 0.6:  # both lenses reflect the same light sources
                period = max(1, round(interocular_distance))
                noise = np.tile(noise[:, :period], shape[1] // period + 1)[:, : shape[1]]
            patches = np.clip((noise - threshold) * sample_log_uniform(rng, 0.6, 6), 0, 1)
            glare = np.maximum(glare, patches * opacity)
    return glare


def _sample_landscape(shape: tuple[int, ...], interocular_distance: float, rng: Generator) -> Array:
    """Return the light that a mirrored lens reflects from a procedural sky and ground."""
    horizon, detail = (
        sample_noise_plane(rng, shape, interocular_distance * cell_size)
        for cell_size in (0.6, 0.05)
    )
    cell_size = interocular_distance * sample_log_uniform(rng, 0.08, 0.5)
    tints = np.array(cv2.split(sample_smooth_noise(rng, shape, cell_size, 3)))
    ground_alpha = np.clip(8 * horizon + rng.normal(0, 4), 0, 1)
    sky = color_to_planes(sample_color(rng, rng.choice([0.4, 1])) * rng.uniform(0.2, 0.8))
    ground = color_to_planes(sample_color(rng, 0.7) * rng.uniform(0.1, 0.5))
    texture = rng.uniform(0, 0.6) * detail * (tints[0] > 0) + 0.15 * tints
    return np.asarray(np.maximum(sky + ground_alpha * (ground * (1 + texture) - sky), 0))


def _sample_frame_material(
    coverage: FrameCoverage, interocular_distance: float, rng: Generator
) -> tuple[Array, float]:
    """Return the frame's color planes and its opacity."""
    shape, opacity = coverage.frame.shape, 1.0
    noise = sample_noise_plane(rng, shape, interocular_distance * rng.uniform(0.06, 0.3))
    material_sample = rng.random()
    if coverage.is_metal and material_sample < 0.65:  # gold or silver
        color = color_to_planes([1, 0.85, 0.6] if material_sample < 0.3 else [0.95, 0.95, 1])
        color = color * np.clip(rng.uniform(0.2, 0.8) + rng.uniform(0.1, 0.3) * noise, 0.03, 1.2)
        opacity = rng.uniform(0.6, 1)
    elif material_sample < 0.17:  # tortoiseshell
        color = color_to_planes([0.55, 0.27, 0.1]) * np.clip(0.4 + 0.4 * noise, 0.08, 1.3)
    elif material_sample < 0.34:  # colored plastic
        color = color_to_planes(sample_color(rng, rng.choice([0.1, 1, 1])) * rng.uniform(0.3, 1))
        color = color * (1 + 0.08 * noise)
        if rng.random() < 0.2:
            second_color = color_to_planes(sample_color(rng, rng.choice([0.1, 1])))
            color = np.where(noise > 0, color, second_color)
    elif material_sample < 0.42:  # translucent plastic
        color = color_to_planes(sample_color(rng, 0.25)) * (0.75 + 0.22 * noise)
        opacity = rng.uniform(0.3, 0.7)
    else:  # black
        color = color_to_planes(sample_color(rng, 0.4) * rng.uniform(0.02, 0.2)) * (1 + 0.2 * noise)
    relief = gaussian_blur(coverage.frame, interocular_distance * 0.015)
    lit_edge = relief - translate_image(relief, rng.normal(0, 0.5), interocular_distance * 0.03)
    color += np.maximum(lit_edge, 0) * np.maximum(noise + 0.3, 0) * rng.uniform(0, 0.6)
    if coverage.is_metal and rng.random() < 0.4:  # specular points
        specular = sample_noise_plane(rng, shape, interocular_distance * 0.06)
        color += np.clip(specular - rng.uniform(0.2, 1.2), 0, 1)
    return color, opacity


def _add_frame_highlights(
    color: Array, coverage: FrameCoverage, interocular_distance: float, rng: Generator
) -> Array:
    """Shade the frame as a rounded glossy profile under one light, and inlay its fittings."""
    relief = gaussian_blur(coverage.frame, interocular_distance * rng.uniform(0.008, 0.018))
    dx, dy = rng.normal(0, 0.006), rng.uniform(0.005, 0.012)
    slope = relief - translate_image(relief, dx * interocular_distance, dy * interocular_distance)
    patches = sample_noise_plane(rng, relief.shape, interocular_distance * rng.uniform(0.12, 0.5))
    specular = np.maximum(1 - np.abs(slope - 0.15) / 0.13, 0) * np.clip(patches - 0.2, 0, 1)
    color = color * (1 + rng.uniform(0.3, 1.8) * slope) + specular * rng.triangular(0, 0.1, 0.8)
    return np.asarray(color + coverage.fittings * rng.uniform(0, 0.9) * (0.8 - color))


def _estimate_lighting(image: Image, landmarks: Points, rng: Generator) -> Array:
    """Return a 3 x 1 x W gain that gives a frame the face's color cast and shadowed side."""
    channels = cv2.split(image)
    skin_color = 10 + np.array(
        [measure_brightness(channel, landmarks, CHEEK_OFFSET) for channel in channels]
    )
    illuminant = (skin_color / TYPICAL_SKIN_COLOR) ** rng.uniform(0.3, 1)
    column_means = cv2.reduce(channels[0], 0, cv2.REDUCE_AVG, dtype=cv2.CV_32F)
    brightness = gaussian_blur(column_means, 0.15 * estimate_interocular_distance(landmarks)) + 10
    gain = np.clip(np.sqrt(brightness / np.percentile(brightness, 65)), 0.5, 1.15)
    return np.asarray(gain * color_to_planes(illuminant / illuminant.max()))
