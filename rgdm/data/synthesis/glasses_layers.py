"""Extracts real glasses as layers, and composites them on faces without glasses.

A layer is derived from the ratio between a photo and the removal pipeline's result for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from tqdm import tqdm

from rgdm.data.augmentation import (
    gaussian_blur,
    image_to_planes,
    jitter_color,
    planes_to_image,
    sample_jitter_transform,
    to_uint8,
    translate_image,
)
from rgdm.data.datasets import (
    FACE_IMAGE_SIZE,
    crop_mask,
    decode_dataset_image,
    get_face_resize_transform,
    map_in_threads,
)
from rgdm.data.lenses import (
    LOWER_LENS_OFFSET,
    compute_mask_depth,
    draw_eye_ellipses,
    estimate_lens_interior,
    measure_lens_brightness,
)
from rgdm.data.pseudo_labels.glasses import FaceWithGlasses
from rgdm.data.selection import choose_item
from rgdm.data.synthesis.frames import UNIT_TEMPLATE, estimate_yaw
from rgdm.data.synthesis.glasses import SyntheticGlasses, transmission_to_visibility
from rgdm.pipelines.removal.pipeline import remove_glasses
from rgdm.preprocessing.alignment import (
    compose_transforms,
    estimate_interocular_distance,
    invert_transform,
    transform_points,
    warp_image,
)
from rgdm.preprocessing.image_io import ImageData, write_image
from rgdm.preprocessing.types import Array, Image, Mask, Points
from rgdm.registry import Registry

RATIO_EPSILON = 0.04  # stabilizes the ratio of dark pixels
MIN_REMOVAL_CHANGE = 8  # gray levels; below it, the pipeline found no glasses
MIN_CLEAR_EYE_CORRELATION = 0.75
MIN_PRESERVED_EYE_CORRELATION = 0.93
YAW_CANDIDATE_COUNT = 8


@dataclass(frozen=True)
class GlassesLayer:
    """Real glasses in the pixels of their source image. Images are H x W x 3 `uint8`."""

    landmarks: Points
    yaw: float
    is_opaque: bool  # dark or mirrored lenses
    foreground: Image  # the opaque parts, without the source face's eyes
    half_gain: Image  # the effect of tint, shadows and caustics on the face; 255 means 2
    maps: Image  # channels: the alpha of `foreground`, the face's visibility, the glasses mask


def load_glasses_layers(
    faces_with_glasses: Sequence[FaceWithGlasses], cache_directory: Path, registry: Registry
) -> list[GlassesLayer]:
    """Return a layer for each face whose glasses the models remove. Removals are cached."""
    directory = cache_directory / "removals"
    directory.mkdir(parents=True, exist_ok=True)
    paths = {face: directory / f"{face.key}.png" for face, _ in faces_with_glasses}
    uncached_faces = [face for face, path in paths.items() if not path.exists()]
    for face in tqdm(uncached_faces, "Extracting real glasses", disable=None):
        result = remove_glasses(face.read_full_resolution(), registry=registry)
        write_image(ImageData(result.image), paths[face])

    def load_layer(face_with_glasses: FaceWithGlasses) -> GlassesLayer | None:
        face, mask = face_with_glasses
        image, removal = face.read_full_resolution(), decode_dataset_image(paths[face])
        if cv2.norm(image, removal, cv2.NORM_INF) < MIN_REMOVAL_CHANGE:
            return None
        to_source = get_face_resize_transform(FACE_IMAGE_SIZE, len(image))
        mask = crop_mask(mask, to_source, (len(image), len(image))) > 0.4
        return extract_glasses_layer(
            image, removal, mask, transform_points(face.landmarks, to_source)
        )

    return [layer for layer in map_in_threads(load_layer, faces_with_glasses) if layer is not None]


def extract_glasses_layer(
    image: Image, removal: Image, glasses_mask: Mask, landmarks: Points
) -> GlassesLayer:
    """Separate the glasses in `image` from `removal`, the same face without them."""
    # Mirrored lenses are as bright as clear ones, but do not correlate with the eyes of `removal`.
    eye_correlation = _compute_eye_correlation(image, removal, landmarks)
    brightness = measure_lens_brightness(image, landmarks, LOWER_LENS_OFFSET)
    is_opaque = not (eye_correlation > MIN_CLEAR_EYE_CORRELATION and brightness > 0.55)
    interocular_distance = estimate_interocular_distance(landmarks)
    foreground, face = image_to_planes(image), image_to_planes(removal)
    gain = (foreground + RATIO_EPSILON) / (face + RATIO_EPSILON)
    depth = compute_mask_depth(glasses_mask, interocular_distance)
    eyes = gaussian_blur(draw_eye_ellipses(depth.shape, landmarks), 0.05 * interocular_distance)
    eyes = np.clip(4 * eyes, 0, 1) * np.clip(depth / 0.04 - 1.2, 0, 1)
    lenses = np.clip(depth / 0.04 - 1.5, 0, 1) + 1e-3
    if is_opaque:
        # The source face's eyes would teach the denoiser to ignore faint eyes, and a smooth patch
        # to trust any detail there. Reflections from lower in the lens replace them.
        weight = lenses * (1 - eyes) + 1e-4
        smooth = _blur_with_weight(foreground, weight, 0.07 * interocular_distance)
        reflections = [
            translate_image(plane, 0, -0.24 * interocular_distance)
            for plane in (foreground - smooth) * weight
        ]
        foreground += eyes * (smooth + reflections - foreground)
    tint = 1 + lenses * (_blur_with_weight(gain, lenses, 0.1 * interocular_distance) - 1)
    contrast = np.log(gain / tint).mean(axis=0)
    gain = np.sqrt(gain * tint * np.exp(contrast))  # half of the chroma is from the source's skin
    glare = np.clip((foreground - face * tint).mean(axis=0) / 0.08 - 1, 0, 1)
    glare *= eye_correlation > MIN_PRESERVED_EYE_CORRELATION  # else a sclera would count as glare
    gain += eyes * (1 - glare) * (tint - gain)
    contrast *= 1 - eyes * (1 - glare)

    alpha = gaussian_blur(glasses_mask.astype(np.float32), 0.012 * interocular_distance)
    if not is_opaque:
        alpha *= np.clip(np.abs(contrast) / 0.3 - 0.7, 0, 1)
    edges = np.abs(contrast - gaussian_blur(contrast, 0.06 * interocular_distance)) / 0.16 - 0.5
    occlusion = gaussian_blur(np.maximum(alpha, np.clip(edges, 0, 1)), 0.01 * interocular_distance)
    maps = to_uint8(np.dstack([alpha, 1 - 1.4 * occlusion, glasses_mask]))
    return GlassesLayer(
        landmarks,
        estimate_yaw(landmarks),
        is_opaque,
        planes_to_image(foreground),
        planes_to_image(gain / 2),
        maps,
    )


def composite_glasses(
    image: Image, landmarks: Points, layers: Sequence[GlassesLayer], rng: Generator
) -> SyntheticGlasses:
    """Composite one of `layers`, of a similar yaw and mirrored at random, on a face."""
    yaw, flip = estimate_yaw(landmarks), rng.choice([-1, 1])
    candidates = [choose_item(rng, layers) for _ in range(YAW_CANDIDATE_COUNT)]
    layer = min(candidates, key=lambda candidate: abs(flip * candidate.yaw - yaw))
    interocular_distance, size = estimate_interocular_distance(landmarks), image.shape[1::-1]
    transform = UNIT_TEMPLATE.estimate_transform(layer.landmarks)
    for step in (
        np.array([[flip, 0, 0], [0, rng.uniform(0.9, 1.1), 0]]),
        invert_transform(UNIT_TEMPLATE.estimate_transform(landmarks)),
        sample_jitter_transform(rng, size, 0.04 * interocular_distance, 1.06, 2),
    ):
        transform = compose_transforms(transform, step)
    foreground = warp_image(layer.foreground, transform, size, cv2.BORDER_REPLICATE)
    half_gain, maps = (
        warp_image(source, transform, size, cv2.BORDER_REPLICATE, cv2.INTER_LINEAR)
        for source in (layer.half_gain, layer.maps)
    )
    alpha, visibility, mask_coverage = image_to_planes(maps)
    mask = mask_coverage > 0.4
    depth = compute_mask_depth(mask, interocular_distance)
    face, foreground = image_to_planes(image), image_to_planes(jitter_color(foreground, rng))
    if layer.is_opaque and rng.random() < 0.6:  # most sunglasses transmit some light
        level = cv2.mean(face[1], mask.view(np.uint8))[0] + RATIO_EPSILON
        transmission = np.clip(depth / 0.04 - 1.3, 0, 1) * (rng.uniform(0.2, 1) / level)
        smooth = [gaussian_blur(plane, 0.06 * interocular_distance) for plane in foreground]
        transmission = transmission * np.minimum(smooth, foreground)
        foreground += transmission * (face - level)
        # The eyes count as visible only where they have more contrast than the reflections.
        clutter = gaussian_blur(
            np.abs(foreground[1] - transmission[1] * (face[1] - level) - smooth[1]),
            0.03 * interocular_distance,
        )
        signal_fraction = np.clip(1.4 - clutter / (0.15 * transmission[1] * level + 0.002), 0, 1)
        visibility = np.maximum(
            visibility, transmission_to_visibility(transmission[1]) * signal_fraction
        )
    face *= 1 + (2 * image_to_planes(half_gain) - 1) * rng.uniform(0.8, 1.2)
    if rng.random() < 0.4:
        dx, dy = rng.normal(0, 0.04), rng.triangular(0.02, 0.08, 0.36)
        shadow = translate_image(alpha, dx * interocular_distance, dy * interocular_distance)
        shadow = gaussian_blur(shadow, rng.uniform(0.012, 0.07) * interocular_distance)
        face *= 1 - shadow * rng.uniform(0, 0.5)
    return SyntheticGlasses(
        planes_to_image(face + alpha * (foreground - face)),
        mask,
        visibility,
        *estimate_lens_interior(depth, interocular_distance),
    )


def _compute_eye_correlation(image: Image, removal: Image, landmarks: Points) -> float:
    is_eye = draw_eye_ellipses(image.shape[:2], landmarks) > 0
    return float(np.corrcoef(image[is_eye, 1], removal[is_eye, 1])[0, 1])


def _blur_with_weight(planes: Array, weight: Array, sigma: float) -> Array:
    """Return the normalized convolution of each plane with a Gaussian."""
    blurred = [gaussian_blur(plane * weight, sigma) for plane in planes]
    return np.asarray(blurred / gaussian_blur(weight, sigma))
