"""A face's path through a clip, and the decisions that need the whole path."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby

import numpy as np

from rgdm.models.segmenter import GLASSES
from rgdm.pipelines.occlusions import Occlusions
from rgdm.preprocessing.alignment import estimate_interocular_distance
from rgdm.preprocessing.faces import Face
from rgdm.preprocessing.types import Array, Points

MAX_GAP_FRAME_COUNT = 32  # of a gap in which a lost face is interpolated
MAX_MISSED_VOTE_COUNT = 2

# Lengths in interocular distances.
EYE_RADIUS = 0.2
MAX_GAP_DISTANCE = 1.5
MAX_RETURN_DISTANCE = 3.0  # a face that reappears within it keeps its index
# An error of the landmarks is applied by half up to the first length, and fully from the second.
CORRECTION_RANGE, MIN_CORRECTION_GAIN = (0.04, 0.12), 0.5


@dataclass(eq=False)
class Track:
    """One face in consecutive frames.

    Attributes:
        detection: the first, whose box may belong to a later frame than `first_frame`.
        landmarks: 5 x 2 for each frame.
        glasses_votes: the segmenter's verdicts, by ascending frame index.
        face_index: the face's position among those of its shot; see `link_tracks`.
    """

    detection: Face
    shot_index: int
    first_frame: int
    landmarks: list[Points]
    last_detection_frame: int
    glasses_votes: dict[int, bool] = field(default_factory=dict)
    face_index: int = 0
    _packed_glasses_mask: Array | None = None

    @property
    def last_frame(self) -> int:
        return self.first_frame + len(self.landmarks) - 1

    @property
    def has_glasses(self) -> bool:
        return any(self.glasses_votes.values())

    def get_face(self, frame_index: int) -> Face:
        """Return the face in a frame from `first_frame` to `last_frame`."""
        landmarks = self.landmarks[frame_index - self.first_frame]
        shift = (landmarks - self.detection.landmarks).mean(axis=0)
        box = self.detection.box + np.tile(shift, 2)
        return replace(self.detection, box=box, landmarks=landmarks)

    def add_vote(self, frame_index: int, occlusions: Occlusions) -> None:
        self.glasses_votes[frame_index] = occlusions.has_glasses
        if occlusions.has_glasses and self._packed_glasses_mask is None:
            self._packed_glasses_mask = np.packbits(occlusions.labels == GLASSES, axis=1)

    def get_glasses_mask(self, width: int) -> Array | int:
        """Return the 0s and 1s of the first glasses in the segmenter's crop, or 0 without any."""
        packed = self._packed_glasses_mask
        return 0 if packed is None else np.unpackbits(packed, axis=1, count=width)

    def correct_drift(self, measured: Points) -> None:
        """Move the last landmarks toward `measured`, by a ramp since the previous detection."""
        error = measured - self.landmarks[-1]
        length = np.linalg.norm(error, axis=1).mean() / estimate_interocular_distance(measured)
        error = error * np.interp(length, CORRECTION_RANGE, (MIN_CORRECTION_GAIN, 1))
        count = self.last_frame - self.last_detection_frame
        for step in range(count):
            self.landmarks[-1 - step] = self.landmarks[-1 - step] + error * (1 - step / count)
        self.last_detection_frame = self.last_frame

    def expects_glasses(self, frame_index: int) -> bool | None:
        """Return the verdict of the votes around a frame, or None if they disagree."""
        indices = list(self.glasses_votes)
        before = indices[max(bisect_right(indices, frame_index) - 1, 0)]
        after = indices[min(bisect_left(indices, frame_index), len(indices) - 1)]
        vote = self.glasses_votes[before]
        return vote if vote == self.glasses_votes[after] else None


def has_eyes_inside(face: Face, shape: tuple[int, ...]) -> bool:
    """Return whether both eyes of `face` are whole in an image of `shape`."""
    margin = EYE_RADIUS * face.interocular_distance
    return bool(((face.eyes > margin) & (face.eyes + margin < shape[1::-1])).all())


def measure_distance(first: Points, second: Points) -> float:
    """Return the distance between two faces' landmarks, in interocular distances of the larger."""
    interocular_distance = max(map(estimate_interocular_distance, (first, second)))
    return math.dist(first.mean(axis=0), second.mean(axis=0)) / interocular_distance


def link_tracks(tracks: Sequence[Track]) -> list[Track]:
    """Bridge short gaps, filter the votes, and set each `face_index`. Sorted by `first_frame`.

    In each shot, faces are numbered in order of appearance, and then from left to right.
    """
    ordered = sorted(
        tracks,
        key=lambda track: (track.shot_index, track.first_frame, track.landmarks[0][:, 0].mean()),
    )
    linked: list[Track] = []
    for _, shot_tracks in groupby(ordered, key=lambda track: track.shot_index):
        latest_tracks: list[Track] = []  # by face index
        for track in shot_tracks:
            distances = {
                other: measure_distance(other.landmarks[-1], track.landmarks[0])
                for other in latest_tracks
                if other.last_frame < track.first_frame
            }
            previous = min(distances, key=distances.__getitem__, default=None)
            if previous is None or distances[previous] > MAX_RETURN_DISTANCE:
                track.face_index = len(latest_tracks)
                latest_tracks.append(track)
            elif distances[previous] < MAX_GAP_DISTANCE and _bridge_gap(previous, track):
                continue
            else:
                track.face_index = previous.face_index
                latest_tracks[track.face_index] = track
            linked.append(track)
    for track in linked:
        track.glasses_votes = _filter_votes(track.glasses_votes)
    return sorted(linked, key=lambda track: track.first_frame)


def _bridge_gap(track: Track, successor: Track) -> bool:
    """Append `successor` to `track` by interpolation, and return whether the gap allowed that."""
    gap = successor.first_frame - track.last_frame - 1
    if not 0 < gap <= MAX_GAP_FRAME_COUNT:  # without a gap, it may be another person after a cut
        return False
    path = np.linspace(track.landmarks[-1], successor.landmarks[0], gap + 2)
    track.landmarks += [*path[1:-1], *successor.landmarks]
    track.glasses_votes |= successor.glasses_votes
    return True


def _filter_votes(votes: dict[int, bool]) -> dict[int, bool]:
    """Overrule short runs of misses between votes for glasses, and then lone false positives."""
    values = list(votes.values())
    for value, max_length in ((False, MAX_MISSED_VOTE_COUNT), (True, 1)):
        runs = [list(run) for _, run in groupby(values)]
        for run in runs[1:-1]:
            if run[0] == value and len(run) <= max_length:
                run[:] = [not value] * len(run)
        values = list(chain.from_iterable(runs))
    return dict(zip(votes, values, strict=True))
