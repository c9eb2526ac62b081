"""Glasses removal in a video or an animation, from file to file."""

import json
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from rgdm.options import DEFAULT_STEPS, Mode, RemovalOptions, check_compatibility, check_integer
from rgdm.pipelines.removal.pipeline import RemovalPipeline
from rgdm.pipelines.removal.reference import ReferenceSources
from rgdm.pipelines.removal.types import FaceResult, ReviewReason, get_status, merge_review_reasons
from rgdm.pipelines.video.editing import ClipEditor
from rgdm.pipelines.video.tracking import track_faces
from rgdm.pipelines.video.tracks import Track
from rgdm.preprocessing.clip_io import Clip, ClipOutput, Frame, open_clip
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.image_io.atomic import open_atomically
from rgdm.preprocessing.types import ProgressCallback
from rgdm.registry import Registry

TRACKING_FRACTION = 0.25  # of the progress
RECORD_LENGTH = 400  # bounds the JSON of one face, and of the other keys together


@dataclass(frozen=True)
class VideoResult:
    """What removal did to a clip.

    Attributes:
        path: the file that was written, or None if there was nothing to remove.
        frame_count: of the input, and of that file.
        faces: in order of appearance, then from left to right. The order restarts after a cut, so
            an entry covers one face of each shot. Its `face` is that of the first appearance.
        first_frames: the index of the frame in which each of `faces` first appears.
    """

    path: Path | None
    frame_count: int
    faces: list[FaceResult]
    first_frames: list[int]

    @property
    def status(self) -> str:
        """See `get_status`."""
        return get_status(self.faces)

    @property
    def review_reasons(self) -> tuple[ReviewReason, ...]:
        return merge_review_reasons(self.faces)

    @property
    def needs_review(self) -> bool:
        return bool(self.review_reasons)

    def as_json(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "frame_count": self.frame_count,
            "needs_review": self.needs_review,
            "review_reasons": list(self.review_reasons),
            "faces": [
                face.as_json() | {"first_frame": index}
                for face, index in zip(self.faces, self.first_frames, strict=True)
            ],
        }


class _NothingRemoved(Exception):
    """Discards an output whose frames were all left unchanged."""


def remove_glasses_from_video(
    video: str | os.PathLike[str] | Clip,
    output: str | os.PathLike[str],
    *,
    mode: Mode = "keep-eyes",
    landmarks: bool = True,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    resampling: int = 1,
    faces: Collection[int] | None = None,
    reference: ReferenceSources | None = None,
    strip_metadata: bool = False,
    write_unchanged: bool = False,
    cache_key: str | None = None,
    registry: Registry | None = None,
    progress: ProgressCallback | None = None,
) -> VideoResult:
    """Remove the glasses, or only their glare, from every face of a clip that wears them.

    Args:
        video: the path of an MP4, MOV, WebM or MKV video, or of an animated GIF, WebP or PNG.
        output: the file to create or replace, with its directory, unless there is nothing to
            remove. A video's suffix selects its container; an animation keeps its format.
        mode, landmarks, steps, seed, resampling, reference, registry: as in `remove_glasses`.
        faces: indices into the result's `faces`. Only these are edited; None selects all.
        strip_metadata: omit the title, the dates and the credits. A location is never written.
        write_unchanged: write `output` even if there is nothing to remove.
        cache_key: ASCII text. It and the JSON list of the result become the file's comment.
        progress: called with the completed fraction, in [0, 1], for each frame and after each
            denoiser pass. An exception that it raises cancels the removal, and leaves no file.

    Raises:
        InputError: if a file, an option, a reference or a model is invalid, if the clip is over a
            limit, or if `reference` is given and a shot has more than one face to edit.
    """
    options = RemovalOptions(mode, landmarks, steps, seed, resampling)
    check_compatibility(mode, None, reference, None)
    clip = video if isinstance(video, Clip) else open_clip(video)
    output_path = Path(output)
    _check_output_path(clip, output_path)
    pipeline = RemovalPipeline.from_registry(registry)
    references = pipeline.read_references(reference)
    report_progress = progress or (lambda _: None)
    frame_count = 0

    def read_frames() -> Iterator[Frame]:
        nonlocal frame_count
        with closing(clip.read_frames(is_draft=True)) as frames:
            for frame in frames:
                report_progress(TRACKING_FRACTION * min(frame_count / clip.frame_count, 1))
                frame_count += 1
                yield frame

    def report_editing(index: int) -> None:
        report_progress(TRACKING_FRACTION + (1 - TRACKING_FRACTION) * (index + 1) / frame_count)

    tracks = track_faces(pipeline.detector, pipeline.segmenter, read_frames())
    selected_tracks = _select_tracks(tracks, faces, bool(references))
    editor = ClipEditor(pipeline, options, references, tracks, selected_tracks, report_editing)

    def get_result(path: Path | None) -> VideoResult:
        return VideoResult(path, frame_count, list(editor.results.values()), editor.first_frames)

    def get_comment() -> str:
        return f"{cache_key}{json.dumps([get_result(output_path).as_json()])}"

    comment_length = len(cache_key) + RECORD_LENGTH * (len(editor.results) + 1) if cache_key else 0
    written_path = None
    if selected_tracks or write_unchanged:
        with _open_output(output_path) as file:
            suffix = output_path.suffix
            clip.write(
                ClipOutput(file, suffix, strip_metadata, get_comment, comment_length), editor
            )
            if get_result(None).status != "removed" and not write_unchanged:
                raise _NothingRemoved
            written_path = output_path
    return get_result(written_path)


@contextmanager
def _open_output(path: Path) -> Iterator[IO[bytes]]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(_NothingRemoved), open_atomically(path) as file:
            yield file
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from error


def _check_output_path(clip: Clip, path: Path) -> None:
    if path.is_dir():
        raise InputError(f"The output {path} is a directory, but must name a file.")
    if path.suffix.lower() not in clip.output_suffixes:
        raise InputError(
            f"The output of {clip.path.name} must have one of the suffixes "
            f"{', '.join(clip.output_suffixes)}, not {path.name}."
        )
    if path.exists() and path.samefile(clip.path):
        raise InputError(f"The output would replace the input {path}. Choose another path.")


def _select_tracks(
    tracks: Sequence[Track], face_indices: Collection[int] | None, has_reference: bool
) -> list[Track]:
    """Return the tracks with glasses whose face is among `face_indices`."""
    face_count = len({track.face_index for track in tracks})
    for index in face_indices or () if tracks else ():
        check_integer("a face's index", index, 0, face_count - 1)
    selected_tracks = [
        track
        for track in tracks
        if track.has_glasses and (face_indices is None or track.face_index in face_indices)
    ]
    faces = {(track.shot_index, track.face_index) for track in selected_tracks}
    max_count = max(Counter(shot_index for shot_index, _ in faces).values(), default=0)
    if has_reference and max_count > 1:
        raise InputError(
            f"A reference applies to one face, but {max_count} faces have glasses. "
            "Select the face of the person in the reference."
        )
    return selected_tracks
