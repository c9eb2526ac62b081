"""The one frame that represents a clip in a report."""

from collections.abc import Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from rgdm.preprocessing.clip_io import open_clip
from rgdm.preprocessing.image_io import ImageData


def read_poster(path: Path, record: Mapping[str, Any]) -> tuple[ImageData, dict[str, Any]]:
    """Return the frame in which an edited face first appears, and `record` with that frame's faces.

    `record` is the `VideoResult.as_json()` of the clip `path`, or of its input.
    """
    index = min((face["first_frame"] for face in record["faces"] if face["removed"]), default=0)
    with closing(open_clip(path).read_frames()) as frames:
        frame = next(islice(frames, index, None))
    faces = [face for face in record["faces"] if face["first_frame"] == index]
    return ImageData(frame.image), {**record, "faces": faces}
