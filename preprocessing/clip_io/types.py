"""What videos and animations have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.types import Image, Mask

# By suffix: FFmpeg's muxer, and Pillow's format.
VIDEO_FORMATS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".webm": "webm", ".mkv": "matroska"}
ANIMATION_FORMATS = {".gif": "GIF", ".webp": "WEBP", ".png": "PNG", ".apng": "PNG"}


class Frame(NamedTuple):
    image: Image  # upright
    time: float  # in seconds


# Edits a frame's image in place. Returns the H x W pixels that may have changed, or None.
type FrameEditor = Callable[[Frame], Mask | None]


@dataclass(frozen=True)
class ClipLimits:
    """The largest clip that is accepted. `size` limits a frame's pixel count, in any shape."""

    size: tuple[int, int]
    seconds: int
    frame_count: int

    def check(self, name: str, size: tuple[int, int], seconds: float, frame_count: int) -> None:
        """Raise `InputError` if the clip `name` exceeds a limit."""
        if size[0] * size[1] > self.size[0] * self.size[1]:
            raise InputError(
                f"{name} has {size[0]}×{size[1]} pixels, "
                f"over the limit of {self.size[0]}×{self.size[1]}."
            )
        if int(seconds) > self.seconds:
            raise InputError(f"{name} is longer than the limit of {self.seconds} seconds.")
        if frame_count > self.frame_count:
            raise InputError(f"{name} has more than the limit of {self.frame_count:,} frames.")


DEFAULT_LIMITS = ClipLimits((4096, 4096), seconds=900, frame_count=108_000)


@dataclass(frozen=True)
class ClipOutput:
    """Where and how a clip is written.

    Attributes:
        file: empty, seekable and open for reading and writing.
        suffix: one of the clip's `output_suffixes`, in any case. It selects the format.
        strip_metadata: omit the title, the dates and the credits.
        get_comment: called after the last frame. Returns ASCII text for the file's header.
        comment_length: the space reserved for that text, which is padded with spaces.
    """

    file: IO[bytes]
    suffix: str
    strip_metadata: bool = False
    get_comment: Callable[[], str] = str
    comment_length: int = 0

    def get_padded_comment(self) -> str:
        """Return exactly `comment_length` characters: only spaces if the comment is too long."""
        comment = self.get_comment()
        return (comment if len(comment) <= self.comment_length else "").ljust(self.comment_length)


class Clip(ABC):
    """A validated file of frames. Every method decodes it anew, one frame at a time.

    Attributes:
        frame_count: from the container. A trimmed video may decode to fewer frames.
        output_suffixes: those that `write` accepts.
    """

    path: Path
    frame_count: int
    output_suffixes: tuple[str, ...]

    @abstractmethod
    def read_frames(self, is_draft: bool = False) -> Generator[Frame]:
        """Yield the frames in display order. Raises `InputError` if one cannot be decoded.

        A draft is converted to RGB several times faster, and may be up to 2 levels too dark.
        """

    @abstractmethod
    def write(self, output: ClipOutput, edit_frame: FrameEditor) -> None:
        """Write a copy of the clip, with `edit_frame` applied to each frame in display order."""
