"""Reference images: other photos of a person without glasses, and the choice among them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from rgdm.models.detector import Detector
from rgdm.models.segmenter import Segmenter
from rgdm.pipelines.detection import detect_faces
from rgdm.pipelines.occlusions import segment_occlusions
from rgdm.pipelines.removal.resampling import (
    blur_array,
    extract_window,
    get_unit_landmarks,
    warp_to_float,
)
from rgdm.preprocessing.alignment import (
    MOUTH_KEYPOINTS,
    AlignmentTemplate,
    compose_transforms,
    get_portrait_template,
    invert_transform,
    transform_points,
)
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.exposure import estimate_face_normalization
from rgdm.preprocessing.faces import Face, FaceKeypoint, flip_landmarks
from rgdm.preprocessing.image_io import ImageSource, read_image
from rgdm.preprocessing.types import Image

HEAD_TEMPLATE = get_portrait_template(2048)  # the largest that is kept in memory
OPENNESS_TEMPLATE = AlignmentTemplate(128, 32, eye_y=16, interocular_distance=64)
MIN_MAIN_FACE_RATIO = 1.5  # of its size to that of any other face in a reference

# Selection costs, in the unit of `estimate_yaw`.
MIRROR_COST = 0.1  # faces are asymmetric
CLOSED_EYES_COST = 0.6
UPSAMPLING_COST = 0.06  # for each doubling of the resolution
OPENNESS_RANGE = 0.22, 0.42  # closed, and fully open


@dataclass(frozen=True, eq=False)
class Reference:
    """The head in a validated reference image."""

    image: Image  # normalized in exposure and color
    face: Face  # only its landmarks are in the pixels of `image`
    is_monochrome: bool
    openness: float  # see `measure_eye_openness`

    def mirror(self) -> "Reference":
        """Return the horizontally flipped reference."""
        landmarks = flip_landmarks(self.face.landmarks) * [-1, 1] + [self.image.shape[1] - 1, 0]
        face = replace(self.face, landmarks=landmarks)
        return replace(self, image=self.image[:, ::-1], face=face)


type ReferenceSources = ImageSource | Reference | Sequence[ImageSource | Reference]


def read_reference(
    detector: Detector, segmenter: Segmenter, source: ImageSource, number: int
) -> Reference:
    """Read one reference. Error messages name its file, or else its 1-based `number`."""
    name = Path(source).name if isinstance(source, str | os.PathLike) else f"image {number}"
    image = read_image(source).rgb
    faces = sorted(detect_faces(detector, image, None), key=lambda face: -face.interocular_distance)
    if not faces:
        raise InputError(f"No face was found in the reference {name}.")
    face, *others = faces
    if others and face.interocular_distance < MIN_MAIN_FACE_RATIO * others[0].interocular_distance:
        raise InputError(f"The reference {name} has {len(faces)} faces. Crop it to one person.")
    occlusions = segment_occlusions(segmenter, image, face)
    if occlusions.has_glasses:
        raise InputError(f"The face in the reference {name} has glasses. Use a photo without any.")

    to_head = HEAD_TEMPLATE.estimate_transform(occlusions.face.landmarks)
    head_image, head_to_template = extract_window(image, to_head, HEAD_TEMPLATE.size, 1)
    to_head_image = compose_transforms(to_head, invert_transform(head_to_template))
    face = replace(face, landmarks=transform_points(occlusions.face.landmarks, to_head_image))
    normalization = estimate_face_normalization(head_image, face.landmarks)
    head_image = normalization.apply(head_image.copy())
    openness = measure_eye_openness(head_image, face)
    return Reference(head_image, face, normalization.is_monochrome, openness)


def select_reference(references: Sequence[Reference], face: Face) -> Reference:
    """Return the reference, or its mirror image, that has open eyes and the yaw of `face`."""

    def get_cost(reference: Reference) -> float:
        scale = face.interocular_distance / reference.face.interocular_distance
        return float(
            abs(estimate_yaw(reference.face) - estimate_yaw(face))
            + np.interp(reference.openness, OPENNESS_RANGE, (CLOSED_EYES_COST, 0))
            + UPSAMPLING_COST * max(np.log2(scale), 0)
        )

    costs = {reference: get_cost(reference) for reference in references}
    mirrored = map(Reference.mirror, references)
    costs |= {reference: get_cost(reference) + MIRROR_COST for reference in mirrored}
    return min(costs, key=costs.__getitem__)


def estimate_yaw(face: Face) -> float:
    """Return the nose tip's offset to the right of the face's axis, in interocular distances."""
    landmarks = get_unit_landmarks(face)
    return float(landmarks[FaceKeypoint.NOSE_TIP, 0] - landmarks[MOUTH_KEYPOINTS, 0].mean() / 2)


def measure_eye_openness(image: Image, face: Face) -> float:
    """Return the fraction of the gradient that is horizontal, in [0, 1], in the less open eye.

    An iris has vertical edges, whereas a closed eye has only the horizontal edges of its lashes.
    """
    template = OPENNESS_TEMPLATE
    transform = template.estimate_transform(face.landmarks)
    crop = cv2.cvtColor(warp_to_float(image, transform, template.size), cv2.COLOR_RGB2GRAY)
    fractions = []
    for eye in transform_points(face.eyes, transform):
        patch = cv2.getRectSubPix(blur_array(crop, 1), (17, 7), tuple(eye))
        vertical, horizontal = (np.abs(gradient).mean() for gradient in np.gradient(patch))
        fractions.append(horizontal / (horizontal + vertical + 1e-6))
    return float(min(fractions))
