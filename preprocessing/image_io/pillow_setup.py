"""Process-wide Pillow settings that the reader depends on."""

import warnings
from typing import Any

import PIL.Image
import pillow_heif
from PIL import PngImagePlugin
from PIL.TiffImagePlugin import ImageFileDirectory_v2

_get_tag = ImageFileDirectory_v2.__getitem__


def configure_pillow(max_pixels: int) -> None:
    """Register HEIF, and let files of up to `max_pixels` open whatever their metadata is."""
    pillow_heif.register_heif_opener()
    PIL.Image.MAX_IMAGE_PIXELS = 2 * max_pixels  # the AVIF decoder accepts half of this
    warnings.simplefilter("ignore", PIL.Image.DecompressionBombWarning)  # the reader has a limit
    warnings.filterwarnings("ignore", module=r"PIL\.(Tiff|Jpeg)ImagePlugin")  # malformed metadata
    PngImagePlugin.MAX_TEXT_CHUNK = 2**24  # Photoshop's XMP can exceed the default of 1 MiB
    ImageFileDirectory_v2.__getitem__ = _get_tag_if_valid  # type: ignore[method-assign]


def _get_tag_if_valid(directory: ImageFileDirectory_v2, tag: int) -> Any:
    """Report a tag with an out-of-range offset as missing: `IndexError` fails the whole file."""
    try:
        return _get_tag(directory, tag)
    except IndexError as error:
        raise KeyError(tag) from error
