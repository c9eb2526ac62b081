"""Recognizes clips by their content, and opens them. PyAV is imported only for a video."""

import os
from contextlib import suppress
from pathlib import Path

import PIL.Image

from rgdm.preprocessing.clip_io.animations import Animation
from rgdm.preprocessing.clip_io.types import (
    ANIMATION_FORMATS,
    DEFAULT_LIMITS,
    VIDEO_FORMATS,
    Clip,
    ClipLimits,
)
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.image_io import NotAnImageError, read_comment, read_header
from rgdm.preprocessing.image_io.metadata import get_comment

SIGNATURE_LENGTH = 64
MATROSKA_SIGNATURE = b"\x1a\x45\xdf\xa3"
ANIMATION_SIGNATURES = b"GIF8", b"RIFF", b"\x89PNG"
QUICKTIME_BOX_TYPES = b"moov", b"mdat", b"wide", b"free"  # older files have no `ftyp` box
# HEIF and AVIF images use the same container as MP4.
IMAGE_BRANDS = b"mif1", b"msf1", b"heic", b"heix", b"avif", b"avis", b"crx "


def detect_clip_suffix(path: Path) -> str | None:
    """Return the suffix of a clip's output, or None if `path` is a still image or unrecognized.

    It is the file's own suffix, unless that contradicts the content.
    """
    signature = b""
    with suppress(OSError), path.open("rb") as file:
        signature = file.read(SIGNATURE_LENGTH)
    suffixes = _detect_video_suffixes(signature) or _detect_animation_suffixes(path, signature)
    if not suffixes:
        return None
    return path.suffix if path.suffix.lower() in suffixes else suffixes[0]


def is_clip_file(path: Path) -> bool:
    """Return whether `path` is a visible file with a video's suffix or a clip's content."""
    if path.name.startswith(".") or not path.is_file():
        return False
    return path.suffix.lower() in VIDEO_FORMATS or detect_clip_suffix(path) is not None


def open_clip(source: str | os.PathLike[str], limits: ClipLimits = DEFAULT_LIMITS) -> Clip:
    """Validate a video or an animation.

    Raises:
        InputError: if `source` is unreadable, truncated, a still image, or over `limits`.
    """
    path = Path(source)
    suffix = (detect_clip_suffix(path) or "").lower()
    if suffix in VIDEO_FORMATS:
        from rgdm.preprocessing.clip_io.videos import Video

        return Video(path, VIDEO_FORMATS[suffix], limits)
    if suffix in ANIMATION_FORMATS:
        return Animation(path, limits)
    with suppress(NotAnImageError):
        read_header(path)  # raises the cause if an animation is missing, corrupt or too large
    raise InputError(
        f"{path.name} is neither an MP4, MOV, WebM or MKV video nor an animated GIF, WebP or PNG."
    )


def read_clip_comment(path: Path) -> str:
    """Return the comment that `path` was written with, or an empty string."""
    suffix = (detect_clip_suffix(path) or "").lower()
    if suffix in VIDEO_FORMATS:
        from rgdm.preprocessing.clip_io.videos import read_video_comment

        return read_video_comment(path, VIDEO_FORMATS[suffix]).rstrip()
    if suffix == ".gif":
        with suppress(OSError), PIL.Image.open(path, formats=["GIF"]) as image:
            return get_comment(image).rstrip()
    return read_comment(path).rstrip()


def _detect_video_suffixes(signature: bytes) -> list[str]:
    box_type, brands = signature[4:8], signature[8 : int.from_bytes(signature[:4])]
    if signature.startswith(MATROSKA_SIGNATURE):
        return [".webm", ".mkv"] if b"webm" in signature else [".mkv", ".webm"]
    if box_type in QUICKTIME_BOX_TYPES or (box_type == b"ftyp" and brands.startswith(b"qt  ")):
        return [".mov", ".mp4", ".m4v"]
    if box_type == b"ftyp" and not any(brand in brands for brand in IMAGE_BRANDS):
        return [".mp4", ".mov", ".m4v"]
    return []


def _detect_animation_suffixes(path: Path, signature: bytes) -> list[str]:
    if not signature.startswith(ANIMATION_SIGNATURES):
        return []
    with suppress(Exception):  # the image reader reports what is wrong with such a file
        file_format = str(read_header(path).format)
        if file_format in ANIMATION_FORMATS.values():
            with PIL.Image.open(path, formats=[file_format]) as image:
                if getattr(image, "is_animated", False):
                    return [key for key, name in ANIMATION_FORMATS.items() if name == file_format]
    return []
