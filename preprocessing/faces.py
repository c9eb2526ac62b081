"""A detected face and its landmarks."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from rgdm.preprocessing.alignment import EYE_KEYPOINTS, estimate_interocular_distance
from rgdm.preprocessing.types import Array, Points

MAX_FACES = 50


class FaceKeypoint(IntEnum):
    """Row indices of a `(5, 2)` landmark array; left and right as seen in the upright face."""

    LEFT_EYE = 0
    RIGHT_EYE = 1
    NOSE_TIP = 2
    LEFT_MOUTH_CORNER = 3
    RIGHT_MOUTH_CORNER = 4


_FLIPPED_KEYPOINT_ORDER = [
    FaceKeypoint.RIGHT_EYE,
    FaceKeypoint.LEFT_EYE,
    FaceKeypoint.NOSE_TIP,
    FaceKeypoint.RIGHT_MOUTH_CORNER,
    FaceKeypoint.LEFT_MOUTH_CORNER,
]


def flip_landmarks(landmarks: Points) -> Points:
    """Swap the left and right keypoints of `(..., 5, 2)` landmarks, as a horizontal flip requires.

    Only the order changes: the caller transforms the coordinates.
    """
    return landmarks[..., _FLIPPED_KEYPOINT_ORDER, :]


@dataclass(frozen=True, eq=False)
class Face:
    """One detection, in the pixels of the input image."""

    box: Array  # float (4,): left, top, right, bottom
    landmarks: Points  # float (5, 2), in `FaceKeypoint` order
    score: float  # in [0, 1]

    @property
    def eyes(self) -> Points:
        return self.landmarks[EYE_KEYPOINTS]

    @property
    def interocular_distance(self) -> float:
        return estimate_interocular_distance(self.landmarks)

    def as_json(self) -> dict[str, Any]:
        return {
            "box": [round(edge) for edge in self.box],
            "eyes": self.eyes.astype(float).round(1).tolist(),
        }


def get_largest_face(faces: list[Face]) -> Face | None:
    return max(faces, key=lambda face: face.interocular_distance, default=None)


def get_nearest_face(faces: list[Face], point: Sequence[float] | Array) -> Face:
    """Return the face closest to the (x, y) `point`, in units of its interocular distance."""
    return min(
        faces,
        key=lambda face: (
            np.linalg.norm(face.landmarks.mean(axis=0) - point) / face.interocular_distance
        ),
    )


def clip_box(box: Array, shape: tuple[int, ...]) -> Array:
    """Clip a (left, top, right, bottom) box to an image of `shape`."""
    return np.asarray(np.clip(box, 0, [shape[1], shape[0]] * 2))
