"""Writes images and label maps, atomically."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, Literal

import cv2
import numpy as np
import PIL.Image
from PIL.ExifTags import Base
from PIL.PngImagePlugin import PngInfo
from PIL.TiffTags import BYTE, LONG, SHORT, UNDEFINED

from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.formats import FORMAT_SUFFIXES, check_quality
from rgdm.preprocessing.image_io import xmp
from rgdm.preprocessing.image_io.arrays import STRIP_PIXELS, quantize_to_uint8
from rgdm.preprocessing.image_io.atomic import open_atomically
from rgdm.preprocessing.image_io.exif import TypedTags, serialize_exif
from rgdm.preprocessing.image_io.image_data import ImageData, ImageMetadata
from rgdm.preprocessing.image_io.png import write_png
from rgdm.preprocessing.strips import split_rows
from rgdm.preprocessing.types import Array, GrayImage, Mask

type Quality = int | Literal["keep"] | None

FORMATS_BY_SUFFIX = {
    suffix: name for name, suffixes in FORMAT_SUFFIXES.items() for suffix in suffixes
}
DEFAULT_QUALITIES = {"JPEG": 95, "HEIF": 80, "AVIF": 90}
MAX_SIDES = {"JPEG": 65500, "WEBP": 16383}
GRAYSCALE_FORMATS = ("PNG", "TIFF", "JPEG")
LABEL_MAP_COMPRESSION: dict[str, Any] = {"compress_level": 1, "compress_type": zlib.Z_RLE}
SOURCE_TYPE_PROPERTY = "Iptc4xmpExt:DigitalSourceType"
SOURCE_TYPE_PREFIX = "http://cv.iptc.org/newscodes/digitalsourcetype/"


def write_image(
    image: ImageData,
    path: str | os.PathLike[str],
    comment: str = "",
    *,
    edit_mask: Mask | None = None,
    quality: Quality = None,
    strip_metadata: bool = False,
) -> None:
    """Write `image` with its alpha, bit depth, color space and metadata.

    Args:
        image: what to write. Only PNG and TIFF keep 16 bits.
        path: its suffix selects a format of `FORMAT_SUFFIXES`; any other suffix gives a PNG.
        comment: ASCII text that `read_comment` returns.
        edit_mask: `bool`, height x width, the pixels that a generative model changed. If any is
            set, the edit is recorded as IPTC's `DigitalSourceType`.
        quality: 1 to 100, for lossy formats. The default is `DEFAULT_QUALITIES`, and lossless
            WebP. `"keep"` is that default too, except that a JPEG source keeps its quantization.
        strip_metadata: write only the pixels, their color space and `comment`.

    Raises:
        InputError: if the format cannot hold the image, or `path` is not writable.
    """
    check_quality(None if quality == "keep" else quality)
    file_format = FORMATS_BY_SUFFIX.get(Path(path).suffix.lower(), "PNG")
    metadata = _select_metadata(image.metadata, edit_mask, strip_metadata)
    if comment and file_format not in ("PNG", "JPEG"):  # the others have no comment field
        comment_property = xmp.create_property("rgdm:Comment", [comment])
        metadata = replace(metadata, xmp=metadata.xmp | comment_property)
    if file_format not in GRAYSCALE_FORMATS:
        metadata = replace(metadata, gray_profile=None)
    has_16_bits = image.samples16 is not None and image.samples16.shape[:2] == image.rgb.shape[:2]
    image = replace(
        image,
        icc_profile=metadata.gray_profile or image.icc_profile,
        samples16=image.samples16 if has_16_bits and file_format in ("PNG", "TIFF") else None,
        metadata=metadata,
    )
    with _open_output(path) as file:
        if file_format == "JPEG" and image.alpha is not None:
            raise ValueError("JPEG cannot hold the image's transparency; save it as PNG")
        if max(image.rgb.shape[:2]) > (max_side := MAX_SIDES.get(file_format, 2**31)):
            raise ValueError(f"{file_format} is limited to {max_side} pixels a side")
        if file_format == "TIFF":
            _write_tiff(image, file)
        elif file_format == "PNG":
            _write_png(image, file, comment)
        else:
            options = _get_encoder_options(image, file_format, quality)
            _create_pillow_image(image).save(file, file_format, comment=comment, **options)


def write_label_map(
    labels: GrayImage, path: str | os.PathLike[str], palette: Array | None = None, comment: str = ""
) -> None:
    """Write `uint8` `labels` as a grayscale PNG or, with an n x 3 RGB `palette`, an indexed one."""
    image = PIL.Image.fromarray(labels)
    if palette is not None:
        image.putpalette(palette.astype(np.uint8).tobytes())
    with _open_output(path) as file:
        image.save(
            file, "PNG", pnginfo=_create_chunks(ImageMetadata(), comment), **LABEL_MAP_COMPRESSION
        )


@contextmanager
def _open_output(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    try:
        with open_atomically(path) as file:
            yield file
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error  # `str(error)` names the partial file
        raise InputError(f"{path} cannot be written: {cause}.") from error


def _select_metadata(
    metadata: ImageMetadata, edit_mask: Mask | None, strip_metadata: bool
) -> ImageMetadata:
    if strip_metadata:
        return replace(metadata, dpi=None, exif={}, xmp={}, png_text={})
    source_type = metadata.xmp.get(xmp.qualify_name(SOURCE_TYPE_PROPERTY), b"")
    is_generated = b"/trainedAlgorithmicMedia" in source_type  # a stronger statement than an edit
    if edit_mask is None or not edit_mask.any() or is_generated:
        return metadata
    value = f"{SOURCE_TYPE_PREFIX}compositeWithTrainedAlgorithmicMedia"
    return replace(metadata, xmp=metadata.xmp | xmp.create_property(SOURCE_TYPE_PROPERTY, [value]))


def _iterate_strips(image: ImageData) -> Iterator[tuple[slice, Array]]:
    """Yield row ranges with their output samples: rows x width x (gray or RGB, then any alpha)."""
    for rows in split_rows(image.rgb.shape, STRIP_PIXELS):
        color, alpha = image.rgb[rows], None if image.alpha is None else image.alpha[rows]
        if image.samples16 is not None:
            original = image.samples16[rows]
            is_edited = (quantize_to_uint8(original)[..., :3] != color).any(axis=2, keepdims=True)
            color = np.where(is_edited, color * np.uint16(257), original[..., :3])
            alpha = None if alpha is None else original[..., 3]
        if image.metadata.gray_profile:  # only valid for grayscale pixels
            color = cv2.cvtColor(color, cv2.COLOR_RGB2GRAY)[..., None]
        yield rows, color if alpha is None else np.dstack([color, alpha])


def _create_pillow_image(image: ImageData) -> PIL.Image.Image:
    mode = ("L" if image.metadata.gray_profile else "RGB") + ("" if image.alpha is None else "A")
    height, width = image.rgb.shape[:2]
    output = PIL.Image.new(mode, (width, height), None)
    for rows, samples in _iterate_strips(image):
        output.paste(
            PIL.Image.frombytes(mode, (width, len(samples)), samples.tobytes()), (0, rows.start)
        )
    return output


def _get_encoder_options(image: ImageData, file_format: str, quality: Quality) -> dict[str, Any]:
    metadata = image.metadata
    exif = serialize_exif(metadata)
    options: dict[str, Any] = {
        "icc_profile": image.icc_profile,
        "exif": exif and b"Exif\0\0" + exif,
        "xmp": xmp.serialize_xmp(metadata.xmp),
    }
    options = {name: value for name, value in options.items() if value}
    if file_format == "JPEG":
        options |= {"dpi": metadata.dpi or (0, 0), "subsampling": 0}
        if quality == "keep" and metadata.jpeg_options:
            return options | metadata.jpeg_options
    elif file_format == "HEIF" and (cicp := metadata.color_chunks.get(b"cICP")):
        options |= {"color_primaries": cicp[0], "transfer_characteristics": cicp[1]}
    if quality not in (None, "keep"):
        return options | {"quality": quality}
    if file_format == "WEBP":  # here `quality` and `method` set the compression effort
        return options | {"lossless": True, "exact": True, "quality": 25, "method": 1}
    return options | {"quality": DEFAULT_QUALITIES[file_format]}


def _create_chunks(metadata: ImageMetadata, comment: str) -> PngInfo:
    chunks = PngInfo()
    for chunk_type, payload in metadata.color_chunks.items():
        chunks.add(chunk_type, payload)
    for keyword, text in (metadata.png_text | ({"comment": comment} if comment else {})).items():
        chunks.add_text(keyword, text)
    if metadata.xmp:
        chunks.add_itxt("XML:com.adobe.xmp", xmp.serialize_xmp(metadata.xmp))
    return chunks


def _write_png(image: ImageData, file: IO[bytes], comment: str) -> None:
    metadata = image.metadata
    write_png(
        file,
        (samples for _, samples in _iterate_strips(image)),
        len(image.rgb),
        pnginfo=_create_chunks(metadata, comment),
        icc_profile=image.icc_profile,
        dpi=metadata.dpi,
        exif=metadata.exif and serialize_exif(metadata),
    )


def _write_tiff(image: ImageData, file: IO[bytes]) -> None:
    """Write a Deflate TIFF. Pillow cannot write 16-bit color, nor tifffile an Exif IFD."""
    strips, row_counts = [], []
    for _, samples in _iterate_strips(image):
        differences = np.diff(samples, axis=1, prepend=samples.dtype.type(0))
        compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
        strips.append(compressor.compress(differences.tobytes()) + compressor.flush())
        row_counts.append(len(samples))
    byte_counts = tuple(map(len, strips))
    tags: TypedTags = {
        Base.ImageWidth: (LONG, image.rgb.shape[1]),
        Base.ImageLength: (LONG, image.rgb.shape[0]),
        Base.BitsPerSample: (SHORT, (8 * samples.itemsize,) * samples.shape[2]),
        Base.SamplesPerPixel: (SHORT, samples.shape[2]),
        Base.PhotometricInterpretation: (SHORT, 1 if image.metadata.gray_profile else 2),
        Base.Compression: (SHORT, 8),  # Deflate
        Base.Predictor: (SHORT, 2),  # horizontal differencing
        Base.RowsPerStrip: (LONG, row_counts[0]),
        Base.StripOffsets: (LONG, tuple(accumulate(byte_counts[:-1], initial=0))),
        Base.StripByteCounts: (LONG, byte_counts),
    }
    if image.alpha is not None:
        tags[Base.ExtraSamples] = SHORT, 2  # not premultiplied
    if image.icc_profile:
        tags[Base.InterColorProfile] = UNDEFINED, image.icc_profile
    if image.metadata.xmp:
        tags[Base.XMLPacket] = BYTE, xmp.serialize_xmp(image.metadata.xmp)
    file.writelines([serialize_exif(image.metadata, tags), *strips])
