"""A PNG encoder for 8 and 16 bits, on ISA-L's Deflate.

On photographs it is about five times faster than Pillow's fastest setting, which cannot write
16-bit color either, and its files are up to a tenth larger.
"""

import io
import struct
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
import PIL.Image
from PIL.PngImagePlugin import putchunk

from rgdm.preprocessing.types import Array

SIGNATURE = b"\x89PNG\r\n\x1a\n"
HEADER_LENGTH = 33  # the signature and the IHDR chunk
COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by channel count: gray, gray and alpha, RGB, RGBA
UP_FILTER = 2  # each byte minus the one above it


def write_png(file: IO[bytes], strips: Iterable[Array], height: int, **options: Any) -> None:
    """Write an image of `height` rows.

    Args:
        file: open for binary writing.
        strips: from top to bottom, `uint8` or `uint16` rows x width x 1 to 4 channels.
        height: the total row count of `strips`.
        options: the metadata arguments of Pillow's PNG writer.
    """
    from isal import isal_zlib

    compressor = isal_zlib.compressobj()
    previous_row: Array | None = None
    for strip in strips:
        big_endian = np.ascontiguousarray(strip, strip.dtype.newbyteorder(">"))
        rows = big_endian.view(np.uint8).reshape(len(strip), -1)
        if previous_row is None:
            _write_header(file, strip, height, options)
            previous_row = np.zeros_like(rows[0])
        filtered = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
        filtered[:, 0] = UP_FILTER
        filtered[0, 1:] = rows[0] - previous_row
        np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
        previous_row = rows[-1]
        putchunk(file, b"IDAT", compressor.compress(filtered.data))
    putchunk(file, b"IDAT", compressor.flush())
    putchunk(file, b"IEND", b"")


def _write_header(file: IO[bytes], strip: Array, height: int, options: dict[str, Any]) -> None:
    """Write everything before the pixels. Pillow serializes the metadata, for a 1 x 1 image."""
    _, width, channel_count = strip.shape
    header = struct.pack(">IIBB3x", width, height, 8 * strip.itemsize, COLOR_TYPES[channel_count])
    file.write(SIGNATURE)
    putchunk(file, b"IHDR", header)
    template = io.BytesIO()
    PIL.Image.new("RGB", (1, 1)).save(template, "PNG", **options)
    file.write(template.getvalue()[HEADER_LENGTH : template.getvalue().rindex(b"IDAT") - 4])
