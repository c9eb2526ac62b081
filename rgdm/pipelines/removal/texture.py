"""Pores and grain for generated pixels, copied from nearby skin of the source image."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from rgdm.pipelines.removal.resampling import blur_array, multiply_channels
from rgdm.pipelines.removal.types import InpaintingOutput
from rgdm.preprocessing.alignment import (
    Window,
    compose_transforms,
    get_scale_factor,
    invert_transform,
    transform_points,
)
from rgdm.preprocessing.types import Array, Image, Mask

# Lengths in interocular distances.
OFFSET_RANGE = 0.17, 1.1  # from a pixel to the source of its texture
ENERGY_SIGMA = 0.025
OFFSET_COUNT = 60
SAMPLE_STRIDE = 7  # between the skin pixels whose texture is measured
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))  # spreads the offsets evenly, without a common period
SKIN_QUANTILE = 0.35  # of the energy of the visible pixels
MAX_RELATIVE_ENERGY = 1.8  # above it are lashes, hair and edges, which must not be copied
# A hair, a glint or a lens's edge can be too thin to have energy in the crop. So the texture is
# clipped at this multiple of its median magnitude: 2.7 standard deviations, if it is Gaussian.
MAX_RELATIVE_MAGNITUDE = 4
REFERENCE_TEXTURE_FRACTION = 0.5  # a reference has pores, but not the source image's grain
# On a small face the finest octave is mostly facial structure, whose copies look like speckle. So
# it gets texture only if the generated skin has far less energy than the real skin, as with noise.
MAX_SMALL_FACE_SIZE = 64  # the interocular distance, in pixels
MAX_SMALL_FACE_ENERGY_RATIO = 0.35


@dataclass(frozen=True)
class TextureMap:
    """Where each pixel of a crop takes texture from. Arrays are `float32`, of the crop's size."""

    offsets: Array  # H x W x 2: whole (x, y) pixels of the source image
    amplitude: Array  # H x W in [0, 1]
    base: Array  # H x W x 3: what is subtracted from the source image to leave the texture
    max_magnitude: float = 0  # in normalized colors


def create_texture_map(image: Image, output: InpaintingOutput) -> TextureMap:
    """Return the texture from `image` for the pixels of `output` whose own detail is discarded."""
    crop, original = output.crop, output.original
    # The kept detail and the texture are independent, so their variances must add up to 1.
    variance = 1 - np.minimum(output.detail_weight / 0.98, 1) ** 2
    if layer := output.reference_layer:
        variance *= 1 - REFERENCE_TEXTURE_FRACTION * cv2.resize(layer.weight, crop.size)
    is_visible, is_generated = output.detail_weight > 0.98, output.detail_weight < 0.3
    empty_map = TextureMap(np.zeros_like(original[..., :2]), np.zeros_like(variance), original)
    if not is_visible.any() or not is_generated.any():
        return empty_map

    # One pixel of the crop or the source image, whichever is larger, selects the finest octave.
    band_sigma = max(get_scale_factor(crop.transform), 1)
    energy_sigma = max(ENERGY_SIGMA * crop.interocular_distance, 2 * band_sigma)
    bands = [image - blur_array(image, band_sigma) for image in (original, output.inpainted)]
    source_energy, generated_energy = (
        np.sqrt(blur_array(band.mean(axis=2) ** 2, energy_sigma)) for band in bands
    )
    skin_energy = float(np.quantile(source_energy[is_visible], SKIN_QUANTILE)) + 0.05
    # That octave is copied too, as far as the networks generated too little of it. They generate
    # no chroma noise.
    ratio = np.quantile(generated_energy[is_generated], SKIN_QUANTILE / 2) / skin_energy
    generated_fraction = 1 - float(np.sqrt(max(1 - ratio**2, 0)))
    if crop.face.interocular_distance < MAX_SMALL_FACE_SIZE and ratio > MAX_SMALL_FACE_ENERGY_RATIO:
        return empty_map
    base = original - bands[0] + generated_fraction * bands[0].mean(axis=2, keepdims=True)

    is_skin = is_visible & (source_energy < MAX_RELATIVE_ENERGY * skin_energy)
    is_skin &= ~crop.protected_mask
    if not is_skin.any():
        return empty_map
    offsets = _assign_offsets(is_skin, output)
    max_magnitude = MAX_RELATIVE_MAGNITUDE * _estimate_median_magnitude(
        image, output, base, is_skin
    )
    return TextureMap(offsets, np.sqrt(variance) * offsets.any(axis=2), base, max_magnitude)


def render_texture(
    image: Image, window: Window, output: InpaintingOutput, texture_map: TextureMap
) -> Array:
    """Return the zero-mean texture of a `window` of `image`: H x W x 3, in normalized colors."""
    transform = output.crop.transform
    margin = math.ceil(OFFSET_RANGE[1] * output.crop.face.interocular_distance) + 1
    left, top = (max(span.start - margin, 0) for span in (window.columns, window.rows))
    surroundings = image[top : window.rows.stop + margin, left : window.columns.stop + margin]
    points = window.unwarp(texture_map.offsets, cv2.INTER_NEAREST)
    points[..., 0] += np.arange(window.columns.start, window.columns.stop, dtype=np.float32) - left
    points[..., 1] += (
        np.arange(window.rows.start, window.rows.stop, dtype=np.float32)[:, None] - top
    )
    pixels = cv2.remap(surroundings, points, None, cv2.INTER_NEAREST, None, cv2.BORDER_REFLECT)
    to_crop = compose_transforms(np.array([[1, 0, left], [0, 1, top]]), transform)
    texture = output.normalization.apply(pixels.astype(np.float32))
    texture -= cv2.remap(
        texture_map.base,
        cv2.transform(points, to_crop),
        None,
        cv2.INTER_CUBIC,
        borderMode=cv2.BORDER_REPLICATE,
    )
    texture.clip(-texture_map.max_magnitude, texture_map.max_magnitude, out=texture)
    return multiply_channels(texture, window.unwarp(texture_map.amplitude))


def _estimate_median_magnitude(
    image: Image, output: InpaintingOutput, base: Array, is_skin: Mask
) -> float:
    """Return the median magnitude of `image` minus `base`, at a sample of the `is_skin` pixels."""
    rows, columns = (indices[::SAMPLE_STRIDE] for indices in np.nonzero(is_skin))
    to_image = invert_transform(output.crop.transform)
    x, y = np.rint(transform_points(np.column_stack([columns, rows]), to_image)).astype(int).T
    pixels = image[y.clip(0, len(image) - 1), x.clip(0, image.shape[1] - 1)]
    normalized = output.normalization.apply(pixels[None].astype(np.float32))
    return float(np.median(np.abs(normalized - base[rows, columns])))


def _assign_offsets(is_skin: Mask, output: InpaintingOutput) -> Array:
    """Return, for each pixel, the shortest of a spiral of offsets that ends on `is_skin`, or 0.

    The spiral is in the axes of the crop, so the texture is the same at any roll of the face.
    """
    crop = output.crop
    angles = np.pi / 2 + GOLDEN_ANGLE * np.arange(OFFSET_COUNT)
    radii = np.geomspace(*OFFSET_RANGE, OFFSET_COUNT) * crop.interocular_distance
    crop_offsets = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    source_offsets = np.rint(crop_offsets @ invert_transform(crop.transform)[:, :2].T)
    # The margin covers the rounding of the offsets and the support of the interpolation.
    interior = cv2.erode(is_skin.view(np.uint8), np.ones((5, 5)), borderValue=0)
    shifts = np.rint(source_offsets @ crop.transform[:, :2].T).astype(int)
    margin, (width, height) = np.abs(shifts).max(), crop.size
    padded = np.pad(interior, margin).astype(np.uint8)
    # 0 for no offset, and `OFFSET_COUNT` for the shortest.
    ranks = np.zeros(is_skin.shape, np.uint8)
    for rank, (x, y) in enumerate((shifts[::-1] + margin).tolist(), 1):
        np.maximum(ranks, padded[y : y + height, x : x + width] * rank, out=ranks)
    return np.vstack([[0, 0], source_offsets[::-1]]).astype(np.float32).take(ranks, axis=0)
