"""The only reader and writer of clips: videos and animations. See `docs/video.md`."""

from rgdm.preprocessing.clip_io.opening import (
    detect_clip_suffix,
    is_clip_file,
    open_clip,
    read_clip_comment,
)
from rgdm.preprocessing.clip_io.types import DEFAULT_LIMITS, Clip, ClipLimits, ClipOutput, Frame

__all__ = [
    "DEFAULT_LIMITS",
    "Clip",
    "ClipLimits",
    "ClipOutput",
    "Frame",
    "detect_clip_suffix",
    "is_clip_file",
    "open_clip",
    "read_clip_comment",
]
