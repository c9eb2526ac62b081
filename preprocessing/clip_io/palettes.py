"""Reduces an edited GIF frame to a palette, in which unedited pixels keep their exact colors."""

import numpy as np
import PIL.Image

from rgdm.preprocessing.types import Array, Image, Mask

PALETTE_SIZE = 256
COLOR_BATCH_SIZE = 8192  # bounds the memory of the distance matrix


def convert_to_indexed(
    image: Image, is_drawn: Mask, changed_mask: Mask, needs_transparency: bool
) -> PIL.Image.Image:
    """Return H x W x 3 `image` in mode `P`, with any transparent index in its `info`.

    Args:
        is_drawn: H x W. The other pixels become transparent if the palette has room for that.
        changed_mask: H x W, the edited pixels. They get the entries that no other pixel needs.
        needs_transparency: reserve the transparent index even if the palette is full.
    """
    packed = np.dstack([image, np.zeros_like(image[..., 0])]).view(np.uint32)[..., 0]
    colors, counts = np.unique(packed[is_drawn & ~changed_mask], return_counts=True)
    has_transparency = needs_transparency or len(colors) != PALETTE_SIZE
    if not has_transparency and not np.isin(packed[~is_drawn], colors).all():
        has_transparency = True
    color_count = PALETTE_SIZE - has_transparency
    palette = _unpack_colors(colors)
    if len(palette) > color_count:
        palette = _quantize(np.repeat(palette, np.sqrt(counts).astype(int), axis=0), color_count)
    elif len(palette) < color_count and (is_drawn & changed_mask).any():
        edit_palette = _quantize(image[is_drawn & changed_mask], color_count - len(palette))
        palette = np.vstack([palette, edit_palette])
    if not len(palette):
        palette = np.zeros((1, 3), np.uint8)

    colors, color_indices = np.unique(packed, return_inverse=True)
    indices = _find_nearest(_unpack_colors(colors), palette)[color_indices]
    if has_transparency:
        indices[~is_drawn] = len(palette)
    indexed = PIL.Image.fromarray(indices)
    indexed.putpalette(palette.tobytes() + bytes(3 * has_transparency))
    if has_transparency:
        indexed.info["transparency"] = len(palette)
    return indexed


def _unpack_colors(packed: Array) -> Array:
    return packed.view(np.uint8).reshape(-1, 4)[:, :3]


def _quantize(colors: Array, count: int) -> Array:
    """Return at most `count` x 3 colors that represent N x 3 `colors`."""
    palette = PIL.Image.fromarray(np.ascontiguousarray(colors[None])).quantize(count).getpalette()
    return np.array(palette, np.uint8).reshape(-1, 3)[:count]


def _find_nearest(colors: Array, palette: Array) -> Array:
    """Return each color's `uint8` index in `palette`. Pillow's own lookup is not exact."""
    entries = palette.astype(np.float32)
    batches = np.array_split(colors, len(colors) // COLOR_BATCH_SIZE + 1)
    distances = ((entries**2).sum(axis=1) - 2 * (batch @ entries.T) for batch in batches)
    return np.concatenate([values.argmin(axis=1) for values in distances]).astype(np.uint8)
