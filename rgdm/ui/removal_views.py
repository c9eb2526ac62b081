"""Previews of the faces of a result."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from rgdm.preprocessing.faces import Face, clip_box
from rgdm.preprocessing.image_io import ImageData
from rgdm.preprocessing.types import Array
from rgdm.ui.figures import write_preview

FACE_VIEW_MARGINS = 1.9, 1.6  # horizontal and vertical, in interocular distances from the eyes
MIN_FACE_VIEW_SIZE = 720


@dataclass(frozen=True)
class FaceView:
    path: Path
    box: tuple[int, int, int, int]  # left, top, width and height, in the photo's pixels


def write_face_view(image: ImageData, faces: list[Face]) -> FaceView:
    """Write a preview of the smallest box around the heads of `faces`."""
    centers = np.array([face.landmarks.mean(axis=0) for face in faces])
    margins = np.outer([face.interocular_distance for face in faces], FACE_VIEW_MARGINS)
    box = np.hstack([(centers - margins).min(axis=0), np.ceil(centers + margins).max(axis=0)])
    left, top, right, bottom = clip_box(box, image.rgb.shape).astype(int).tolist()

    def crop_faces(array: Array) -> Array:
        crop = array[top:bottom, left:right]
        scale = MIN_FACE_VIEW_SIZE / max(crop.shape[:2])
        if scale <= 1:
            return crop
        return cv2.resize(crop, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)

    alpha = None if image.alpha is None else crop_faces(image.alpha)
    cropped = ImageData(crop_faces(image.rgb), alpha, image.icc_profile)
    return FaceView(write_preview(cropped.rgb, cropped), (left, top, right - left, bottom - top))
