"""The first pass: detects faces on key frames and after cuts, and follows them in between."""

from collections import deque
from collections.abc import Iterable

import numpy as np

from rgdm.models.detector import Detector
from rgdm.models.segmenter import Segmenter
from rgdm.pipelines.detection import detect_faces
from rgdm.pipelines.occlusions import segment_faces
from rgdm.pipelines.video.landmark_flow import TrackingImage, follow_landmarks, measure_correlation
from rgdm.pipelines.video.tracks import Track, has_eyes_inside, link_tracks, measure_distance
from rgdm.preprocessing.clip_io import Frame
from rgdm.preprocessing.types import Points

# The detector runs after this many frames or seconds, whichever comes first.
DETECTION_INTERVAL, DETECTION_SECONDS = 16, 0.6
LOOKBACK_FRAME_COUNT = 2 * DETECTION_INTERVAL  # through which a new face is followed backward
MAX_UNDETECTED_FRAME_COUNT = 90  # after which a track without glasses ends
MAX_MATCH_DISTANCE = 0.8  # in interocular distances
# A frame that keeps no track is a cut below this correlation with its predecessor. The second
# value applies if a track was lost there.
CUT_CORRELATION, LOSS_CUT_CORRELATION = 0.6, 0.85


def track_faces(detector: Detector, segmenter: Segmenter, frames: Iterable[Frame]) -> list[Track]:
    """Return the tracks of all faces in `frames`; see `link_tracks`."""
    tracker = _Tracker(detector, segmenter)
    for frame in frames:
        tracker.add_frame(frame)
    tracker.search_last_frame()
    return link_tracks(tracker.tracks)


class _Tracker:
    def __init__(self, detector: Detector, segmenter: Segmenter) -> None:
        self.tracks: list[Track] = []
        self._detector, self._segmenter = detector, segmenter
        self._active_tracks: list[Track] = []
        self._recent_images: deque[TrackingImage] = deque(maxlen=LOOKBACK_FRAME_COUNT + 1)
        self._frame: Frame | None = None
        self._frame_index = self._detection_index = -1
        self._detection_time = 0.0
        self._shot_index = 0

    def add_frame(self, frame: Frame) -> None:
        image = TrackingImage.from_rgb(frame.image)
        needs_detection = not self._recent_images or self._advance_tracks(image)
        self._frame, self._frame_index = frame, self._frame_index + 1
        self._recent_images.append(image)
        if (
            needs_detection
            or self._frame_index - self._detection_index >= DETECTION_INTERVAL
            or frame.time - self._detection_time >= DETECTION_SECONDS
        ):
            self._detect(frame)

    def search_last_frame(self) -> None:
        """Find the faces that entered after the latest detection."""
        if self._frame and self._detection_index < self._frame_index:
            self._detect(self._frame)

    def _advance_tracks(self, image: TrackingImage) -> bool:
        """Extend the tracks to the next `image`. Returns whether that needs a detection."""
        previous = self._recent_images[-1]

        def follow_tracks() -> dict[Track, Points]:
            return {
                track: landmarks
                for track in self._active_tracks
                if (landmarks := follow_landmarks(previous, image, track.landmarks[-1])) is not None
            }

        followed = follow_tracks()
        threshold = LOSS_CUT_CORRELATION if self._active_tracks else CUT_CORRELATION
        is_cut = (
            not followed and measure_correlation(previous.thumbnail, image.thumbnail) < threshold
        )
        if is_cut:
            self.search_last_frame()
            followed = follow_tracks()  # a large face that enters resembles a cut
            self._shot_index += not followed
        is_lost = len(followed) < len(self._active_tracks)
        for track, landmarks in followed.items():
            track.landmarks.append(landmarks)
        self._active_tracks = list(followed)
        return is_cut or is_lost

    def _detect(self, frame: Frame) -> None:
        index = self._detection_index = self._frame_index
        self._detection_time = frame.time
        faces = detect_faces(self._detector, frame.image)
        matches: dict[int, Track] = {}  # by index into `faces`
        undetected_tracks = []
        for track in self._active_tracks:
            distances = [measure_distance(face.landmarks, track.landmarks[-1]) for face in faces]
            if min(distances, default=np.inf) > MAX_MATCH_DISTANCE:
                undetected_tracks.append(track)
            else:  # of two tracks that converge on one face, the later one ends
                matches.setdefault(int(np.argmin(distances)), track)
        # The segmenter needs no detection, so it also votes on the faces that were missed.
        tracked_faces = [track.get_face(index) for track in undetected_tracks]
        segmentations = segment_faces(self._segmenter, frame.image, faces + tracked_faces)
        self._active_tracks = []
        for face_index, occlusions in enumerate(segmentations):
            if face_index >= len(faces):
                track = undetected_tracks[face_index - len(faces)]
            elif face_index in matches:
                track = matches[face_index]
                track.correct_drift(occlusions.face.landmarks)
            else:
                face = occlusions.face
                track = Track(face, self._shot_index, index, [face.landmarks], index)
                self._extend_backward(track)
                self.tracks.append(track)
            # The segmenter misses the glasses of a face that the border cuts.
            if (
                not track.glasses_votes
                or occlusions.has_glasses
                or has_eyes_inside(occlusions.face, frame.image.shape)
            ):
                track.add_vote(index, occlusions)
            is_recent = index - track.last_detection_frame <= MAX_UNDETECTED_FRAME_COUNT
            if is_recent or occlusions.has_glasses:
                self._active_tracks.append(track)

    def _extend_backward(self, track: Track) -> None:
        """Follow a new track through the recent frames, until it is lost or meets another one."""
        images = list(self._recent_images)
        others = [
            other for other in self.tracks if other.last_frame > track.last_frame - len(images)
        ]
        for image, previous in zip(images[:0:-1], images[-2::-1], strict=True):
            index = track.first_frame - 1
            landmarks = follow_landmarks(image, previous, track.landmarks[0])
            if landmarks is None or any(
                measure_distance(landmarks, other.get_face(index).landmarks) < MAX_MATCH_DISTANCE
                for other in others
                if other.first_frame <= index <= other.last_frame
            ):
                return
            track.first_frame = index
            track.landmarks.insert(0, landmarks)
