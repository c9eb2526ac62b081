"""A decoded image, with everything that the writer needs to reproduce it."""

import os
from dataclasses import dataclass, field
from typing import Any

import PIL.Image

from rgdm.preprocessing.types import Array, GrayImage, Image

type Tags = dict[int, Any]  # EXIF values by tag number


@dataclass(frozen=True)
class ImageMetadata:
    """The part of a file's metadata that is safe to copy into a result."""

    format: str | None = None  # Pillow's name for the source format, such as "JPEG"
    dpi: tuple[float, float] | None = None  # x, y of the upright image
    exif: Tags = field(default_factory=dict)  # IFD0 and the Exif IFD, merged
    xmp: dict[str, bytes] = field(default_factory=dict)  # XML elements by qualified name
    png_text: dict[str, str] = field(default_factory=dict)
    color_chunks: dict[bytes, bytes] = field(default_factory=dict)  # PNG payloads by chunk type
    gray_profile: bytes | None = None  # the ICC profile of a grayscale source
    jpeg_options: dict[str, Any] = field(default_factory=dict)  # quantization and subsampling


@dataclass(frozen=True)
class ImageData:
    """An upright image. Pipelines read and replace `rgb`; the other fields are for the writer.

    Attributes:
        rgb: `uint8`, height x width x 3.
        alpha: `uint8`, height x width, not premultiplied. None if the image is opaque.
        icc_profile: the color space of `rgb`. None means sRGB.
        samples16: `uint16`, height x width x 3 (4 with `alpha`), if the source has over 8 bits.
            The writer uses them for every pixel whose `rgb` value is unchanged.
        metadata: see `ImageMetadata`.
    """

    rgb: Image
    alpha: GrayImage | None = None
    icc_profile: bytes | None = None
    samples16: Array | None = None
    metadata: ImageMetadata = field(default_factory=ImageMetadata)


type ImageSource = str | os.PathLike[str] | PIL.Image.Image | Array | ImageData
