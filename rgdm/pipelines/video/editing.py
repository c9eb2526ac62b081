"""The second pass: edits the tracked faces of each frame, running the networks on key frames."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rgdm.models.segmenter import BACKGROUND, GLASSES
from rgdm.options import RemovalOptions
from rgdm.pipelines.occlusions import Occlusions, segment_faces
from rgdm.pipelines.removal.eye_crop import is_neighbor
from rgdm.pipelines.removal.pipeline import RemovalPipeline
from rgdm.pipelines.removal.reference import Reference
from rgdm.pipelines.removal.types import EyeCrop, FaceResult, InpaintingOutput
from rgdm.pipelines.video.propagation import EditPropagator
from rgdm.pipelines.video.tracks import Track, has_eyes_inside
from rgdm.preprocessing.clip_io import Frame
from rgdm.preprocessing.faces import Face
from rgdm.preprocessing.types import Image, Mask

MASK_RETENTION = 0.6  # of the previous key frame's probabilities, so that a temple stays masked
EYE_TOLERANCE = 0.03  # in interocular distances; the segmenter's eyes jitter by less
REVIEW_INTERVAL = 60  # in frames; a review runs the segmenter on the result


@dataclass
class _TrackState:
    propagator: EditPropagator = field(default_factory=EditPropagator)
    occlusions: Occlusions | None = None  # of the last key frame
    next_review_frame: int = 0


class ClipEditor:
    """A `FrameEditor` that removes the glasses of `selected_tracks`, and avoids the other faces.

    Attributes:
        frame_count: the number of frames so far.
        results: by face index, over all frames so far.
        first_frames: by face index, the frame that the result's `face` is from.
    """

    def __init__(
        self,
        pipeline: RemovalPipeline,
        options: RemovalOptions,
        references: Sequence[Reference],
        tracks: Sequence[Track],
        selected_tracks: Sequence[Track],
        report_progress: Callable[[int], object],
    ) -> None:
        self.frame_count = 0
        self.results: dict[int, FaceResult] = {}
        self.first_frames: list[int] = []
        for track in sorted(tracks, key=lambda track: track.face_index):
            if track.face_index not in self.results:
                self.results[track.face_index] = FaceResult(track.get_face(track.first_frame))
                self.first_frames.append(track.first_frame)
        self._pipeline, self._options, self._references = pipeline, options, references
        self._pending_tracks, self._selected_tracks = deque(tracks), set(selected_tracks)
        self._report_progress = report_progress
        self._states: dict[Track, _TrackState] = {}  # of the tracks in the current frame

    def __call__(self, frame: Frame) -> Mask | None:
        index, canvas = self.frame_count, frame.image
        self.frame_count += 1
        self._report_progress(index)
        self._update_tracks(index)
        faces = {track: track.get_face(index) for track in self._states}
        edited_tracks, key_tracks = [], []
        for track, state in self._states.items():
            may_have_glasses = (
                state.propagator.has_edit or track.expects_glasses(index) is not False
            )
            if track in self._selected_tracks and may_have_glasses:
                edited_tracks.append(track)
                if state.propagator.observe(canvas, faces[track]):
                    key_tracks.append(track)
            else:
                self._states[track] = _TrackState()
        if not edited_tracks:
            return None
        crops = self._crop_faces(canvas, index, faces, key_tracks) if key_tracks else {}
        changed_mask = np.zeros(canvas.shape[:2], bool)
        for track in edited_tracks:
            propagator, output = self._states[track].propagator, None
            if crop := crops.get(track):
                # One seed gives every key frame of a track the same noise.
                output = self._pipeline.inpaint_face(
                    canvas,
                    crop,
                    self._options,
                    lambda _: self._report_progress(index),
                    self._references,
                )
            elif track in key_tracks:
                propagator.skip_key_frame()
            propagator.render(canvas, changed_mask, output)
            # A face that the border cuts has an eye that only seems to be generated.
            if output and not has_eyes_inside(faces[track], canvas.shape):
                output = replace(output, eyes_invented=False)
            if output:
                self._record_result(track, index, canvas, output)
        return changed_mask

    def _update_tracks(self, index: int) -> None:
        while self._pending_tracks and self._pending_tracks[0].first_frame <= index:
            self._states[self._pending_tracks.popleft()] = _TrackState()
        self._states = {
            track: state for track, state in self._states.items() if track.last_frame >= index
        }

    def _crop_faces(
        self, image: Image, index: int, faces: dict[Track, Face], key_tracks: Sequence[Track]
    ) -> dict[Track, EyeCrop | None]:
        """Segment `key_tracks` and their neighbors, and return the crops of the former."""
        tracks = [
            track
            for track, face in faces.items()
            if any(is_neighbor(faces[key_track], face) for key_track in key_tracks)
        ]
        analysis = segment_faces(
            self._pipeline.segmenter, image, [faces[track] for track in tracks]
        )
        for position, track in enumerate(tracks):
            if track in key_tracks:
                state = self._states[track]
                analysis[position] = state.occlusions = _stabilize_occlusions(
                    analysis[position], state.occlusions, track, index
                )
        selection = [tracks.index(track) for track in tracks if track in self._selected_tracks]
        crops = self._pipeline.crop_faces(image, None, selection, analysis).values()
        return {
            track: crop for track, crop in zip(tracks, crops, strict=True) if track in key_tracks
        }

    def _record_result(
        self, track: Track, index: int, image: Image, output: InpaintingOutput
    ) -> None:
        """Merge a key frame's result into that of its face, if a review is due or it adds news."""
        state, merged = self._states[track], self.results[track.face_index]
        is_edited = output.glare_status in (None, "removed")
        is_news = is_edited > merged.removed or output.eyes_invented > merged.eyes_invented
        if index < state.next_review_frame and not is_news:
            return
        state.next_review_frame = index + REVIEW_INTERVAL
        result = self._pipeline.create_face_result(image, output)
        self.results[track.face_index] = replace(
            merged,
            removed=merged.removed or result.removed,
            eyes_invented=merged.eyes_invented or result.eyes_invented,
            eyes_from_reference=merged.eyes_from_reference or result.eyes_from_reference,
            review_reasons=tuple(dict.fromkeys(merged.review_reasons + result.review_reasons)),
            glare_status=merged.glare_status if merged.removed else result.glare_status,
        )


def _stabilize_occlusions(
    current: Occlusions, previous: Occlusions | None, track: Track, frame_index: int
) -> Occlusions:
    """Return a key frame's segmentation, with the smooth eyes of its `track`.

    The `previous` key frame's glasses fade out, or stay if the segmenter has missed expected ones.
    Both crops are aligned to the face, so they need no warp.
    """
    face, probabilities = track.get_face(frame_index), current.probabilities.copy()
    glasses = probabilities[..., GLASSES]
    if current.has_glasses:
        offsets = current.face.landmarks - face.landmarks
        lengths = np.linalg.norm(offsets, axis=1, keepdims=True) / face.interocular_distance
        offsets *= 1 - EYE_TOLERANCE / np.maximum(lengths, EYE_TOLERANCE)
        face = replace(face, landmarks=face.landmarks + offsets)
        if previous:
            np.maximum(glasses, MASK_RETENTION * previous.probabilities[..., GLASSES], out=glasses)
    elif track.expects_glasses(frame_index):
        if previous and previous.has_glasses:
            glasses[:] = previous.probabilities[..., GLASSES]
        else:
            glasses[:] = track.get_glasses_mask(current.size[0])
    probabilities[..., BACKGROUND] = (1 - probabilities[..., GLASSES:].sum(axis=2)).clip(0)
    return replace(current, face=face, probabilities=probabilities)
