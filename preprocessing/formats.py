"""Output formats and their options. Importable without NumPy or Pillow."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, get_args

from rgdm.preprocessing.errors import InputError, check_choice

OutputFormat = Literal["png", "jpeg", "tiff", "webp", "same"]
# The writable formats, by Pillow's name. The first suffix names output files.
FORMAT_SUFFIXES = {
    "PNG": (".png",),
    "JPEG": (".jpg", ".jpeg"),
    "TIFF": (".tiff", ".tif"),
    "WEBP": (".webp",),
    "HEIF": (".heic", ".heif"),
    "AVIF": (".avif",),
}


@dataclass(frozen=True)
class OutputOptions:
    """How to write a result.

    Attributes:
        format: `same` is the input's format, or PNG if that is not in `FORMAT_SUFFIXES`.
        quality: 1 to 100, for the lossy formats. With `same`, a JPEG keeps its own by default.
        strip_metadata: write only the pixels and their color space.
    """

    format: OutputFormat = "png"
    quality: int | None = None
    strip_metadata: bool = False

    def __post_init__(self) -> None:
        check_choice("format", self.format, get_args(OutputFormat))
        check_quality(self.quality)
        if self.quality is not None and self.format in ("png", "tiff"):
            raise InputError(
                f"quality needs the format jpeg, webp or same: {self.format} is lossless."
            )

    def get_suffix(self, source_format: str | None) -> str:
        """Return the output suffix for an input in `source_format` (`ImageMetadata.format`)."""
        name = source_format if self.format == "same" else self.format.upper()
        return FORMAT_SUFFIXES.get(name or "", FORMAT_SUFFIXES["PNG"])[0]

    def get_writer_options(self) -> dict[str, Any]:
        """Return the keyword arguments for `write_image` or a result's `save`."""
        keep_quality = self.quality is None and self.format == "same"
        return {
            "quality": "keep" if keep_quality else self.quality,
            "strip_metadata": self.strip_metadata,
        }


def check_quality(quality: object) -> None:
    if quality is not None and not (isinstance(quality, Integral) and 1 <= int(quality) <= 100):
        raise InputError(f"quality must be an integer from 1 to 100, not {quality!r}.")
