"""Reads and rewrites animated GIF, WebP and PNG files with Pillow."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import PIL.Image

from rgdm.preprocessing.clip_io.animation_writers import WRITERS, AnimationProperties
from rgdm.preprocessing.clip_io.types import (
    ANIMATION_FORMATS,
    Clip,
    ClipLimits,
    ClipOutput,
    Frame,
    FrameEditor,
)
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.image_io import read_image
from rgdm.preprocessing.image_io.arrays import apply_orientation
from rgdm.preprocessing.image_io.metadata import read_orientation
from rgdm.preprocessing.types import Array


class Animation(Clip):
    """The frames of an image file, each composited onto its predecessors."""

    def __init__(self, path: Path, limits: ClipLimits) -> None:
        self.path, self._limits = path, limits
        with self._open_image() as image:
            self._format = str(image.format)
            # A PNG may have a still for viewers without animation, which is not one of its frames.
            self._first_index = int(image.info.get("default_image", False))
            self.frame_count = getattr(image, "n_frames", 1) - self._first_index
            limits.check(path.name, image.size, 0, self.frame_count)
            self._loop_count: int | None = image.info.get("loop")
        self.output_suffixes = tuple(
            suffix for suffix, name in ANIMATION_FORMATS.items() if name == self._format
        )
        self._has_alpha, seconds = False, 0.0
        for pixels, milliseconds in self._decode():
            self._has_alpha = self._has_alpha or bool(pixels[..., 3].min() < 255)
            seconds += milliseconds / 1000
            self._size = pixels.shape[1], pixels.shape[0]
            limits.check(path.name, self._size, seconds, self.frame_count)

    def read_frames(self, is_draft: bool = False) -> Generator[Frame]:
        for frame, _, _ in self._read_timed_frames():
            yield frame

    def write(self, output: ClipOutput, edit_frame: FrameEditor) -> None:
        properties = AnimationProperties(
            self._size,
            self.frame_count,
            self._loop_count,
            self._has_alpha,
            self._format != "WEBP" or _has_lossless_frames(self.path),
            read_image(self.path).icc_profile,
        )
        writer = WRITERS[self._format](output, properties)
        for frame, pixels, milliseconds in self._read_timed_frames():
            changed_mask = edit_frame(frame)
            if changed_mask is None:
                changed_mask = np.zeros(pixels.shape[:2], bool)
            pixels[..., :3] = frame.image
            writer.add_frame(pixels, changed_mask, milliseconds)
        writer.finish()

    def _read_timed_frames(self) -> Iterator[tuple[Frame, Array, float]]:
        seconds = 0.0
        for pixels, milliseconds in self._decode():
            yield Frame(pixels[..., :3].copy(), seconds), pixels, milliseconds
            seconds += milliseconds / 1000

    def _decode(self) -> Iterator[tuple[Array, float]]:
        """Yield each frame's upright H x W x 4 `uint8` RGBA pixels, and its milliseconds."""
        with self._open_image() as image:
            orientation = read_orientation(image)
            for index in range(self._first_index, self._first_index + self.frame_count):
                image.seek(index)
                self._limits.check(self.path.name, image.size, 0, 0)  # a GIF's canvas can grow
                pixels = apply_orientation(np.array(image.convert("RGBA")), orientation)
                yield pixels, image.info.get("duration", 0)

    @contextmanager
    def _open_image(self) -> Iterator[PIL.Image.Image]:
        try:
            with PIL.Image.open(self.path, formats=list(WRITERS)) as image:
                yield image
        except (InputError, MemoryError):
            raise
        except Exception as error:  # decoders raise nearly every built-in exception type
            raise InputError(
                f"{self.path.name} cannot be decoded: the file is truncated or corrupt."
            ) from error


def _has_lossless_frames(path: Path) -> bool:
    """Return whether a WebP file has a lossless bitstream, whose chunk starts with a slash."""
    data, offset = path.read_bytes(), 0
    while (offset := data.find(b"VP8L", offset + 1)) >= 0:
        if data[offset + 8 : offset + 9] == b"/":
            return True
    return False
