"""Writes animations one frame at a time. Pillow encodes each frame; this module frames them.

Pillow's own animation writers merge equal frames, and two of them hold the whole clip in memory.
"""

import io
import struct
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import cv2
import numpy as np
import PIL.Image
from PIL import GifImagePlugin, PngImagePlugin

from rgdm.preprocessing.clip_io.palettes import convert_to_indexed
from rgdm.preprocessing.clip_io.types import ClipOutput
from rgdm.preprocessing.image_io import xmp
from rgdm.preprocessing.types import Array, Mask

LOSSY_WEBP_QUALITY = 95
GIF_KEEP, GIF_CLEAR = 1, 2  # disposal methods
WEBP_NO_BLENDING = 0x02
WEBP_ANIMATION, WEBP_XMP, WEBP_ALPHA, WEBP_ICC = 0x02, 0x04, 0x10, 0x20


@dataclass(frozen=True)
class AnimationProperties:
    size: tuple[int, int]
    frame_count: int
    loop_count: int | None  # 0 repeats forever; None is a GIF that plays once
    has_alpha: bool
    is_lossless: bool
    icc_profile: bytes | None


class _FrameRegion(NamedTuple):
    """The rectangle in which a frame differs from its predecessor."""

    pixels: Array  # H x W x 4, RGBA
    offset: tuple[int, int]  # x, y
    milliseconds: float
    differs: Mask  # from the predecessor
    changed_mask: Mask  # by the edit


class AnimationWriter(ABC):
    """Writes a header, then the changed rectangle of each frame, then the final header."""

    def __init__(self, output: ClipOutput, properties: AnimationProperties) -> None:
        self._output, self._file, self._properties = output, output.file, properties
        self._previous_pixels: Array | None = None
        self._file.write(self._create_header(" " * output.comment_length, 0))

    def add_frame(self, pixels: Array, changed_mask: Mask, milliseconds: float) -> None:
        """Append H x W x 4 `uint8` RGBA `pixels`, of which `changed_mask` were edited."""
        differs = np.ones(pixels.shape[:2], bool)
        if self._previous_pixels is not None and not self._clears_frames():
            differs = (
                pixels.view(np.uint32)[..., 0] != self._previous_pixels.view(np.uint32)[..., 0]
            )
        self._previous_pixels = pixels
        left, top, width, height = cv2.boundingRect(differs.view(np.uint8))
        # WebP requires even offsets, and every format at least one pixel.
        region = np.s_[top - top % 2 : top + max(height, 1), left - left % 2 : left + max(width, 1)]
        offset = region[1].start, region[0].start
        self._write_frame(
            _FrameRegion(
                pixels[region], offset, milliseconds, differs[region], changed_mask[region]
            )
        )

    def finish(self) -> None:
        comment = self._output.get_padded_comment()
        self._write_trailer(comment)
        header = self._create_header(comment, self._file.tell())
        self._file.seek(0)
        self._file.write(header)

    def _clears_frames(self) -> bool:
        return False

    def _encode(self, pixels: Array, file_format: str, **options: Any) -> bytes:
        buffer = io.BytesIO()
        image = PIL.Image.fromarray(pixels if self._properties.has_alpha else pixels[..., :3])
        image.save(buffer, file_format, **options)
        return buffer.getvalue()

    @abstractmethod
    def _create_header(self, comment: str, file_size: int) -> bytes:
        """Return the header, whose length may depend only on that of `comment`."""

    @abstractmethod
    def _write_frame(self, frame: _FrameRegion) -> None: ...

    @abstractmethod
    def _write_trailer(self, comment: str) -> None: ...


class GifWriter(AnimationWriter):
    def _clears_frames(self) -> bool:
        return self._properties.has_alpha  # a later frame cannot make a pixel transparent

    def _create_header(self, comment: str, file_size: int) -> bytes:
        canvas = PIL.Image.new("P", self._properties.size)
        canvas.info["version"] = b"GIF89a"
        info = {"loop": self._properties.loop_count, "comment": comment, "duration": 1}
        return b"".join(GifImagePlugin.getheader(canvas, info=info)[0])

    def _write_frame(self, frame: _FrameRegion) -> None:
        is_drawn = frame.differs & (frame.pixels[..., 3] > 0)
        image = convert_to_indexed(
            frame.pixels[..., :3], is_drawn, frame.changed_mask, self._clears_frames()
        )
        blocks = GifImagePlugin.getdata(
            image,
            frame.offset,
            duration=frame.milliseconds,
            disposal=GIF_CLEAR if self._clears_frames() else GIF_KEEP,
            include_color_table=True,
            transparency=image.info.get("transparency"),
        )
        self._file.writelines(blocks)

    def _write_trailer(self, comment: str) -> None:
        self._file.write(b";")


class PngWriter(AnimationWriter):
    _sequence_number = 0

    def _create_header(self, comment: str, file_size: int) -> bytes:
        properties, header = self._properties, io.BytesIO(b"\x89PNG\r\n\x1a\n")
        color_type = 6 if properties.has_alpha else 2
        chunks = {
            b"IHDR": struct.pack(">IIBB3x", *properties.size, 8, color_type),
            b"iCCP": properties.icc_profile and b"ICC\0\0" + zlib.compress(properties.icc_profile),
            b"tEXt": comment and b"comment\0" + comment.encode(),
            b"acTL": struct.pack(">II", properties.frame_count, properties.loop_count or 0),
        }
        header.seek(0, io.SEEK_END)
        for chunk_type, payload in chunks.items():
            if isinstance(payload, bytes) and payload:
                PngImagePlugin.putchunk(header, chunk_type, payload)
        return header.getvalue()

    def _write_frame(self, frame: _FrameRegion) -> None:
        seconds = Fraction(frame.milliseconds / 1000)
        max_denominator = int(65535 / max(float(seconds), 1))  # both terms have 16 bits
        delay = seconds.limit_denominator(max_denominator).as_integer_ratio()
        is_first = self._sequence_number == 0
        self._write_numbered_chunk(
            b"fcTL", struct.pack(">IIIIHH2x", *frame.pixels.shape[1::-1], *frame.offset, *delay)
        )
        encoded = self._encode(frame.pixels, "PNG", compress_level=3)
        data = b"".join(payload for name, payload in _split_png(encoded) if name == b"IDAT")
        if is_first:
            PngImagePlugin.putchunk(self._file, b"IDAT", data)
        else:
            self._write_numbered_chunk(b"fdAT", data)

    def _write_numbered_chunk(self, chunk_type: bytes, payload: bytes) -> None:
        PngImagePlugin.putchunk(self._file, chunk_type, self._sequence_number.to_bytes(4), payload)
        self._sequence_number += 1

    def _write_trailer(self, comment: str) -> None:
        PngImagePlugin.putchunk(self._file, b"IEND", b"")


class WebpWriter(AnimationWriter):
    def _create_header(self, comment: str, file_size: int) -> bytes:
        properties = self._properties
        flags = WEBP_ANIMATION | WEBP_ALPHA * properties.has_alpha | WEBP_XMP * bool(comment)
        flags |= WEBP_ICC * bool(properties.icc_profile)
        canvas = _pack_uint24(*(length - 1 for length in properties.size))
        return b"".join(
            [
                struct.pack("<4sI4s", b"RIFF", max(file_size - 8, 0), b"WEBP"),
                _create_riff_chunk(b"VP8X", struct.pack("<I", flags) + canvas),
                _create_riff_chunk(b"ICCP", properties.icc_profile or b""),
                _create_riff_chunk(b"ANIM", struct.pack("<4xH", properties.loop_count or 0)),
            ]
        )

    def _write_frame(self, frame: _FrameRegion) -> None:
        is_lossless = self._properties.is_lossless
        quality = 25 if is_lossless else LOSSY_WEBP_QUALITY  # if lossless, the encoder's effort
        encoded = self._encode(
            frame.pixels, "WEBP", lossless=is_lossless, quality=quality, method=2
        )
        bitstream = encoded[30 if encoded[12:16] == b"VP8X" else 12 :]
        height, width = frame.pixels.shape[:2]
        fields = (
            frame.offset[0] // 2,
            frame.offset[1] // 2,
            width - 1,
            height - 1,
            round(frame.milliseconds),
        )
        payload = _pack_uint24(*fields) + bytes([WEBP_NO_BLENDING]) + bitstream
        self._file.write(_create_riff_chunk(b"ANMF", payload))

    def _write_trailer(self, comment: str) -> None:
        properties = xmp.create_property("rgdm:Comment", [comment]) if comment else {}
        self._file.write(_create_riff_chunk(b"XMP ", xmp.serialize_xmp(properties)))


WRITERS: dict[str, type[AnimationWriter]] = {"GIF": GifWriter, "PNG": PngWriter, "WEBP": WebpWriter}


def _split_png(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and the payload of each chunk."""
    offset = 8
    while offset < len(data):
        length, chunk_type = struct.unpack_from(">I4s", data, offset)
        yield chunk_type, data[offset + 8 : offset + 8 + length]
        offset += length + 12


def _create_riff_chunk(chunk_type: bytes, payload: bytes) -> bytes:
    """Return a chunk of even length, or nothing if `payload` is empty."""
    header = struct.pack("<4sI", chunk_type, len(payload))
    return payload and header + payload + bytes(len(payload) % 2)


def _pack_uint24(*values: int) -> bytes:
    return b"".join(value.to_bytes(3, "little") for value in values)
