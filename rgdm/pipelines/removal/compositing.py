"""The compositing stage: transfers an inpainted crop to the source image, at its resolution.

The crop supplies all frequencies that it can represent. Higher frequencies come from the source
image where the face was visible, from the reference where that is used, and elsewhere from nearby
skin. The work is tiled, so that its memory does not grow with the size of the face.
"""

from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from rgdm.pipelines.removal.opacity import compute_opacity
from rgdm.pipelines.removal.resampling import multiply_channels, upsample_to_window
from rgdm.pipelines.removal.texture import TextureMap, create_texture_map, render_texture
from rgdm.pipelines.removal.touch_up import compute_stroke_opacity
from rgdm.pipelines.removal.types import InpaintingOutput, ReferenceLayer
from rgdm.preprocessing.alignment import (
    Window,
    compose_transforms,
    sample_nearest_pixels,
)
from rgdm.preprocessing.types import Affine, Array, Image, Mask

TILE_SIZE = 1024


def composite(
    output: InpaintingOutput, canvas: Image, changed_mask: Mask, strokes: Mask | None = None
) -> None:
    """Blend `output` into the image that it was cropped from, in place.

    Args:
        output: the inpainted crop.
        canvas: the source image, H x W x 3, `uint8`.
        changed_mask: H x W, `bool`; set wherever `canvas` may have changed.
        strokes: H x W, `bool`; if given, only these pixels and a feather change.
    """
    opacity = compute_opacity(output)
    if not opacity.any():
        return
    texture_map = create_texture_map(canvas, output)
    tone_range, tiles = _measure_tone_range(canvas, output), []
    for window in _split_into_tiles(opacity > 0, output.crop.transform, canvas.shape):
        tile_opacity = window.unwarp(opacity)
        if strokes is not None:
            tile_opacity *= compute_stroke_opacity(strokes, output.crop, window)
        if tile_opacity.any():
            tile = _render_tile(canvas, window, output, texture_map, tone_range, tile_opacity)
            tiles.append((window, tile))
            window.crop(changed_mask)[tile_opacity > 0] = True
    # No tile is written until all are rendered, as each takes texture from the others' input.
    for window, tile in tiles:
        window.crop(canvas)[:] = tile


def _measure_tone_range(image: Image, output: InpaintingOutput) -> tuple[float, float] | None:
    """Return the normalized black and white of a monochrome, which its result must not exceed."""
    if not output.normalization.is_monochrome:
        return None
    # Point samples, since the interpolation of `output.original` overshoots at edges.
    samples = sample_nearest_pixels(image, output.crop.transform, output.crop.size)
    tones = output.normalization.apply(samples)
    return float(tones.min()), float(tones.max())


def _split_into_tiles(mask: Mask, transform: Affine, shape: tuple[int, ...]) -> Iterator[Window]:
    """Yield disjoint windows of an image of `shape` that cover the `mask` of its crop."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    bounds = Window.around(transform - [[0, 0, left], [0, 0, top]], (width, height), shape)
    for y in range(bounds.rows.start, bounds.rows.stop, TILE_SIZE):
        for x in range(bounds.columns.start, bounds.columns.stop, TILE_SIZE):
            yield Window(
                slice(y, min(y + TILE_SIZE, bounds.rows.stop)),
                slice(x, min(x + TILE_SIZE, bounds.columns.stop)),
                compose_transforms(np.array([[1, 0, x], [0, 1, y]]), transform),
            )


def _render_tile(
    image: Image,
    window: Window,
    output: InpaintingOutput,
    texture_map: TextureMap,
    tone_range: tuple[float, float] | None,
    opacity: Array,
) -> Image:
    """Return the `uint8` pixels of `window`, edited with that `opacity`."""
    normalization, source = output.normalization, window.crop(image).astype(np.float32)
    normalized = normalization.apply(source)
    gain = window.unwarp(output.detail_weight * output.detail_gain, border=cv2.BORDER_REPLICATE)
    result = upsample_to_window(output.inpainted, window)
    result += multiply_channels(normalized - upsample_to_window(output.original, window), gain)
    result += render_texture(image, window, output, texture_map)
    if output.reference_layer:
        result += _render_reference_detail(output.reference_layer, window)
    if tone_range is not None:
        black, white = tone_range
        result = result.clip(np.minimum(normalized, black), np.maximum(normalized, white))
    result = normalization.invert(result)
    if not normalization.is_identity:
        # Normalization loses some of the source, such as the chroma noise of a monochrome.
        result += multiply_channels(source - normalization.invert(normalized), np.minimum(gain, 1))
    return cv2.add(source, multiply_channels(result - source, opacity), dtype=cv2.CV_8U)


def _render_reference_detail(layer: ReferenceLayer, window: Window) -> Array:
    """Return the reference's relit luma above the denoiser's resolution, in `window`."""
    origin = np.array([[1, 0, window.columns.start], [0, 1, window.rows.start]])
    window = replace(window, to_crop=compose_transforms(origin, layer.crop.transform))
    pixel_map = window.unwarp(layer.pixel_map, border=cv2.BORDER_REPLICATE)
    pixels = cv2.remap(layer.image, pixel_map, None, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)
    detail = (pixels - upsample_to_window(layer.aligned, window)).mean(axis=2, keepdims=True)
    return np.asarray(detail * window.unwarp(layer.gain * layer.weight)[..., None])
