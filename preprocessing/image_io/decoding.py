"""Converts an opened file to a pixel array, at 8 or 16 bits per sample."""

import io
from contextlib import suppress
from typing import IO, Any

import cv2
import numpy as np
import PIL.Image
import pillow_heif
import tifffile
from PIL import ImageCms
from PIL.ExifTags import Base

from rgdm.preprocessing.image_io.arrays import STRIP_PIXELS, apply_orientation
from rgdm.preprocessing.image_io.metadata import get_embedded_profile, read_box_payload
from rgdm.preprocessing.strips import split_rows
from rgdm.preprocessing.types import Array

TIFF_WHITE_IS_ZERO, TIFF_SEPARATE_PLANES, TIFF_PREMULTIPLIED_ALPHA = 0, 2, (1,)


def convert_pillow_image(image: PIL.Image.Image) -> Array:
    """Return `uint8` RGB or RGBA pixels or, for Pillow's integer modes, `uint16` gray ones."""
    is_gray16 = image.mode.startswith("I")
    mode = image.mode if is_gray16 else "RGBA" if image.has_transparency_data else "RGB"
    to_srgb = None
    if image.mode == "CMYK" and (profile := get_embedded_profile(image, b"CMYK")):
        with suppress(ImageCms.PyCMSError):  # a malformed profile is ignored
            srgb = ImageCms.createProfile("sRGB")
            to_srgb = ImageCms.buildTransform(io.BytesIO(profile), srgb, "CMYK", "RGB")

    width, height = image.size
    pixels = (
        np.empty((height, width), np.uint16)
        if is_gray16
        else np.empty((height, width, len(mode)), np.uint8)
    )
    for rows in split_rows(pixels.shape, STRIP_PIXELS):  # `np.asarray(image)` makes two copies
        strip = image.crop((0, rows.start, width, rows.stop))
        if is_gray16:
            pixels[rows] = np.asarray(strip).clip(0, 65535)
        elif to_srgb:
            pixels[rows] = np.asarray(to_srgb.apply(strip))
        else:
            pixels[rows] = np.asarray(strip if strip.mode == mode else strip.convert(mode))

    tags = _get_tiff_tags(image)
    if is_gray16 and tags:  # Pillow neither scales nor inverts these
        _scale_to_uint16(pixels, 2 ** min(16, tags[Base.BitsPerSample][0]) - 1)
        if tags.get(Base.PhotometricInterpretation) == TIFF_WHITE_IS_ZERO:
            np.invert(pixels, out=pixels)
    return pixels


def read_max_sample_value(image: Any, file: IO[bytes]) -> int:
    """Return the file's value for white, which exceeds 255 if Pillow would discard bits."""
    if image.mode not in ("RGB", "RGBA"):
        return 255
    bit_depth = 8
    match image.format:
        case "PPM" if image.tile[0].codec_name != "raw":
            return int(image.tile[0].args[-1])
        case "PNG":
            bit_depth = 16 if ";16" in str(image.tile[0].args) else 8
        case "HEIF":
            bit_depth = image.info["bit_depth"]
        case "AVIF":
            bit_depth = int.from_bytes(read_box_payload(file, b"pixi")[5:6])
        case "JPEG2000":
            bit_depth = int.from_bytes(read_box_payload(file, b"ihdr")[10:11]) % 128 + 1
        case "TIFF" if not _has_separate_planes(image) or _can_tifffile_decompress(image):
            bit_depth = image.tag_v2[Base.BitsPerSample][0]
    return int(2**bit_depth - 1)


def decode_samples16(
    image: PIL.Image.Image, file: IO[bytes], max_value: int, orientation: int
) -> Array:
    """Decode the color file that `image` was opened from to upright `uint16` RGB or RGBA."""
    file.seek(0)
    if image.format == "HEIF":
        samples = np.array(
            pillow_heif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
        )
    elif _has_separate_planes(image):  # OpenCV reads these as if they were interleaved
        samples = cv2.merge(list(tifffile.imread(file, key=0)))
    else:
        decoded = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
        if decoded is None or decoded.dtype != np.uint16:
            raise ValueError("OpenCV cannot decode the file")
        samples = _swap_red_and_blue(decoded)
        if image.format == "TIFF":  # OpenCV applies the orientation of this format only
            orientation = 1
    if image.format == "TIFF" and image.mode == "RGB":  # extra samples that are not alpha
        samples = np.ascontiguousarray(samples[..., :3])
    if _get_tiff_tags(image).get(Base.ExtraSamples) == TIFF_PREMULTIPLIED_ALPHA:
        for rows in split_rows(samples.shape, STRIP_PIXELS):
            color, alpha = samples[rows, :, :3], np.maximum(samples[rows, :, 3:], 1)
            color[:] = np.rint(color * (65535 / alpha)).clip(0, 65535)
    _scale_to_uint16(samples, max_value)
    return apply_orientation(samples, orientation)


def _swap_red_and_blue(samples: Array) -> Array:
    """Convert between RGB(A) and OpenCV's BGR(A), in place."""
    if samples.ndim == 3 and samples.shape[2] >= 3:
        for rows in split_rows(samples.shape, STRIP_PIXELS):
            samples[rows, :, :3] = samples[rows, :, 2::-1]
    return samples


def _scale_to_uint16(samples: Array, max_value: int) -> None:
    if max_value != 65535:
        for rows in split_rows(samples.shape, STRIP_PIXELS):
            samples[rows] = np.rint(samples[rows] * (65535 / max_value)).clip(0, 65535)


def _get_tiff_tags(image: PIL.Image.Image) -> Any:
    return getattr(image, "tag_v2", {})


def _has_separate_planes(image: PIL.Image.Image) -> bool:
    return bool(_get_tiff_tags(image).get(Base.PlanarConfiguration) == TIFF_SEPARATE_PLANES)


def _can_tifffile_decompress(image: PIL.Image.Image) -> bool:
    return _get_tiff_tags(image).get(Base.Compression, 1) in tifffile.TIFF.DECOMPRESSORS
