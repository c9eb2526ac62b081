"""The only reader and writer of image files. `docs/files.md` specifies their behavior."""

from rgdm.preprocessing.image_io.arrays import limit_image_size
from rgdm.preprocessing.image_io.image_data import ImageData, ImageMetadata, ImageSource
from rgdm.preprocessing.image_io.reading import (
    MAX_BYTES,
    MAX_PIXELS,
    SUFFIXES,
    NotAnImageError,
    decode_image,
    is_image_file,
    list_image_files,
    read_comment,
    read_header,
    read_image,
    read_mask,
)
from rgdm.preprocessing.image_io.writing import write_image, write_label_map

__all__ = [
    "MAX_BYTES",
    "MAX_PIXELS",
    "SUFFIXES",
    "ImageData",
    "ImageMetadata",
    "ImageSource",
    "NotAnImageError",
    "decode_image",
    "is_image_file",
    "limit_image_size",
    "list_image_files",
    "read_comment",
    "read_header",
    "read_image",
    "read_mask",
    "write_image",
    "write_label_map",
]
