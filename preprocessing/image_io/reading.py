"""Reads images and masks from files, Pillow images and arrays."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

import cv2
import numpy as np
import PIL.Image

from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.image_io import xmp
from rgdm.preprocessing.image_io.arrays import apply_orientation, quantize_to_uint8
from rgdm.preprocessing.image_io.decoding import (
    convert_pillow_image,
    decode_samples16,
    read_max_sample_value,
)
from rgdm.preprocessing.image_io.image_data import ImageData, ImageSource
from rgdm.preprocessing.image_io.metadata import (
    get_comment,
    get_source_format,
    read_metadata,
    read_orientation,
    read_rgb_profile,
)
from rgdm.preprocessing.image_io.pillow_setup import configure_pillow
from rgdm.preprocessing.types import Array, Mask

MAX_PIXELS = 210_000_000
MAX_BYTES = 150_000_000

configure_pillow(MAX_PIXELS)

# An allowlist keeps uploads from Pillow's other decoders, such as Ghostscript for EPS.
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "GIF", "BMP", "PPM", "JPEG2000")
SUFFIXES = frozenset(
    suffix for suffix, name in PIL.Image.registered_extensions().items() if name in FORMATS
)


class NotAnImageError(InputError):
    """A file has the signature of no format in `FORMATS`."""


class ImageHeader(NamedTuple):
    format: str | None
    pixel_count: int


def read_image(source: ImageSource) -> ImageData:
    """Read an image, and apply its EXIF orientation.

    Args:
        source: a path, a Pillow image, or a `uint8` or `uint16` array of shape height x width
            (gray) or height x width x 1, 3 (RGB) or 4 (RGBA).

    Raises:
        InputError: if `source` is unreadable, or exceeds `MAX_BYTES` or `MAX_PIXELS`.
    """
    if isinstance(source, ImageData):
        return source
    if isinstance(source, np.ndarray):
        return _convert_array(source)
    if isinstance(source, PIL.Image.Image):
        with _translate_decoder_errors("The image"):
            return _read_pillow_image(source, "The image")
    with _open_file(Path(source)) as file:
        return decode_image(file, Path(source).name)


def decode_image(file: IO[bytes], name: str) -> ImageData:
    """Decode a seekable binary `file`. Error messages refer to it as `name`."""
    with _open_image(file, name) as image:
        return _read_pillow_image(image, name, file)


def read_header(path: str | os.PathLike[str]) -> ImageHeader:
    """Read a file's format and size without decoding it. Checks the limits of `read_image`."""
    with _open_file(Path(path)) as file, _open_image(file, Path(path).name) as image:
        return ImageHeader(get_source_format(image), image.width * image.height)


def read_mask(source: ImageSource, shape: tuple[int, ...] | None = None) -> Mask:
    """Read a `bool` mask that is true wherever `source` is neither black nor transparent.

    Args:
        source: as for `read_image`, or a 2D array of any dtype.
        shape: the shape of the image that the mask must match in height and width.
    """
    if isinstance(source, np.ndarray) and source.ndim == 2:
        mask = source.astype(bool, copy=False)
    else:
        image = read_image(source)
        pixels = image.rgb if image.samples16 is None else image.samples16[..., :3]
        level = pixels.max(axis=2)
        if image.alpha is not None:
            alpha = image.alpha if image.samples16 is None else image.samples16[..., 3]
            level = np.minimum(level, alpha)
        # A relative threshold accepts 0/1 labels and rejects JPEG ringing.
        mask = level > level.max() // 8
    if shape is not None and mask.shape != shape[:2]:
        raise InputError(
            f"The mask is {mask.shape[1]}×{mask.shape[0]} pixels, "
            f"but the image is {shape[1]}×{shape[0]}."
        )
    return np.asarray(mask)


def read_comment(path: Path) -> str:
    """Return the `comment` that `path` was written with, or an empty string."""
    with (
        suppress(InputError),
        _open_file(path, None) as file,
        _open_image(file, path.name) as image,
    ):
        if image.format not in ("PNG", "JPEG"):
            return xmp.read_property(image.info["xmp"], "rgdm:Comment")
        return get_comment(image)
    return ""


def is_image_file(path: Path) -> bool:
    """Return whether `path` is a visible file with an image's suffix or header, valid or not."""
    if path.name.startswith(".") or not path.is_file():
        return False
    if path.suffix.lower() in SUFFIXES:
        return True
    try:
        PIL.Image.open(path, formats=FORMATS).close()
    except Exception as error:
        return isinstance(error, PIL.Image.DecompressionBombError)
    return True


def list_image_files(directory: Path, recursive: bool = False) -> list[Path]:
    """List the image files in `directory` by name, without hidden files and subdirectories."""
    return [
        path
        for path in sorted(directory.rglob("*") if recursive else directory.iterdir())
        if not any(part.startswith(".") for part in path.relative_to(directory).parts)
        and is_image_file(path)
    ]


@contextmanager
def _open_file(path: Path, max_bytes: int | None = MAX_BYTES) -> Iterator[IO[bytes]]:
    try:
        if max_bytes and path.stat().st_size > max_bytes:
            raise InputError(f"{path.name} is over the limit of {max_bytes // 10**6} MB.")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path.name} cannot be read: {error.strerror or error}.") from error


@contextmanager
def _open_image(file: IO[bytes], name: str) -> Iterator[PIL.Image.Image]:
    with _translate_decoder_errors(name):
        signature = file.read(32)
        matchers = [PIL.Image.OPEN[file_format][1] for file_format in FORMATS]
        if not any(matches and matches(signature) for matches in matchers):
            raise NotAnImageError(f"{name} is empty or not an image in a known format.")
        with PIL.Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise PIL.Image.DecompressionBombError
            yield image


@contextmanager
def _translate_decoder_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except PIL.Image.DecompressionBombError as error:
        limit = MAX_PIXELS // 10**6
        raise InputError(f"{name} is over the limit of {limit} megapixels.") from error
    except Exception as error:  # decoders raise nearly every built-in exception type
        is_truncated = isinstance(error, EOFError) or "truncated" in str(error).lower()
        cause = "truncated" if is_truncated else "truncated, corrupt or an unsupported variant"
        raise InputError(f"{name} cannot be decoded: the file is {cause}.") from error


def _read_pillow_image(
    image: PIL.Image.Image, name: str, file: IO[bytes] | None = None
) -> ImageData:
    """Read `image`. If its source `file` is given, the image's pixel buffer is released."""
    if image.mode == "F":
        raise InputError(f"{name} has floating-point pixels. Save it with 8 or 16 bits.")
    max_value = 255 if file is None else read_max_sample_value(image, file)
    if image.format == "PNG":  # metadata may follow the pixels
        image.load()
    orientation = read_orientation(image)
    metadata = read_metadata(image, file, orientation)
    icc_profile = read_rgb_profile(image, metadata)
    if file is not None and max_value > 255:
        image.im = None  # type: ignore[assignment]
        pixels = decode_samples16(image, file, max_value, orientation)
    else:
        pixels = convert_pillow_image(image)
        if file is not None:
            image.im = None  # type: ignore[assignment]
        if image.format != "TIFF":  # Pillow applies the orientation of this format only
            pixels = apply_orientation(pixels, orientation)
    return replace(_convert_array(pixels), icc_profile=icc_profile, metadata=metadata)


def _convert_array(array: Array) -> ImageData:
    channel_count = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channel_count not in (1, 3, 4) or array.size == 0:
        raise InputError(f"An image must be height × width × 1, 3 or 4, not {array.shape}.")
    if array.dtype not in (np.uint8, np.uint16):
        raise InputError(f"An image must have the dtype uint8 or uint16, not {array.dtype}.")
    if channel_count == 1:
        array = cv2.cvtColor(array, cv2.COLOR_GRAY2RGB)
    elif channel_count == 4 and array[..., 3].min() == np.iinfo(array.dtype).max:
        array = cv2.cvtColor(array, cv2.COLOR_RGBA2RGB)
    samples16 = None
    if array.dtype == np.uint16:
        samples16, array = array, quantize_to_uint8(array)
    alpha = array[..., 3].copy() if array.shape[2] == 4 else None
    return ImageData(np.ascontiguousarray(array[..., :3]), alpha, samples16=samples16)
