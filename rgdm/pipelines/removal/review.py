"""Decides whether a result needs to be looked at, from signs that often come with a fault."""

import cv2
import numpy as np

from rgdm.models.segmenter import Segmenter
from rgdm.pipelines.occlusions import segment_occlusions
from rgdm.pipelines.removal.reference import estimate_yaw
from rgdm.pipelines.removal.resampling import (
    blur_array,
    get_distance_to,
    get_face_coordinates,
    get_unit_landmarks,
)
from rgdm.pipelines.removal.types import InpaintingOutput, ReviewReason
from rgdm.preprocessing.alignment import EYE_KEYPOINTS, is_profile
from rgdm.preprocessing.faces import FaceKeypoint
from rgdm.preprocessing.types import Array, Image, Points

MIN_INTEROCULAR_DISTANCE = 24  # pixels
MAX_YAW = 0.25  # beyond it, the far lens covers background, which is then generated
MAX_EYE_GLARE, EYE_GLARE_QUANTILE = 55, 0.97  # levels of 255 that the edit took from an eye
MIN_LENS_SOLIDITY = 0.9  # a lens's area over that of its convex hull
MIN_EDGE_GRADIENT, LOG_OFFSET = 5, 30  # of log intensity per interocular distance; levels of 255

# Lengths and areas in interocular distances.
EYE_RADII = 0.225, 0.15
NOISE_SIGMA = 0.015
CHEEK_BAND = 0.03, 0.15  # from the glasses
NOSE_HALF_WIDTH, CHEEK_HALF_WIDTH = 0.42, 0.25
MAX_CHEEK_ASYMMETRY = 0.008


def find_review_reasons(
    segmenter: Segmenter, image: Image, output: InpaintingOutput
) -> tuple[ReviewReason, ...]:
    """Return the reasons to review the face of `output` in the edited H x W x 3 `image`."""
    face = output.crop.face
    removes_glasses = output.glare_status is None
    shows_lenses = bool(0 < output.lens_mask.mean() < 1)  # not in paper mode, nor if untrained
    coordinates = get_face_coordinates(face, output.crop.transform, output.crop.size)
    signs: dict[ReviewReason, bool] = {
        "glasses-remain": removes_glasses
        and output.may_show_glasses
        and segment_occlusions(segmenter, image, face).has_glasses,
        "generated-eyes": output.eyes_invented,
        "eye-glare": not (output.eyes_invented or output.reference_layer)
        and _measure_eye_glare(output, coordinates) > MAX_EYE_GLARE,
        "profile": is_profile(face.landmarks) or abs(estimate_yaw(face)) > MAX_YAW,
        "occluded-frame": removes_glasses
        and shows_lenses
        and (
            _measure_lens_solidity(output, coordinates) < MIN_LENS_SOLIDITY
            or _measure_cheek_asymmetry(output, coordinates) > MAX_CHEEK_ASYMMETRY
        ),
        "small-face": face.interocular_distance < MIN_INTEROCULAR_DISTANCE,
    }
    return tuple(reason for reason, is_present in signs.items() if is_present)


def _measure_eye_glare(output: InpaintingOutput, coordinates: Points) -> float:
    """Return the light that was removed from the eyes. Where much was, some often remains."""
    x, y = cv2.split(coordinates)
    eye_x = float(get_unit_landmarks(output.crop.face)[FaceKeypoint.RIGHT_EYE, 0])
    is_eye = np.hypot((np.abs(x) - eye_x) / EYE_RADII[0], y / EYE_RADII[1]) < 1
    sigma = NOISE_SIGMA * output.crop.interocular_distance
    removed = blur_array(output.original - output.inpainted, sigma)[is_eye & output.lens_mask]
    return float(np.quantile(removed.max(axis=1), EYE_GLARE_QUANTILE)) if len(removed) else 0


def _measure_lens_solidity(output: InpaintingOutput, coordinates: Points) -> float:
    """Return the lesser solidity of the two lenses. What covers part of one makes it concave."""
    nose_x = get_unit_landmarks(output.crop.face)[FaceKeypoint.NOSE_TIP, 0]
    is_left, is_lens = coordinates[..., 0] < nose_x / 2, output.lens_mask & output.crop.glasses_mask
    solidities = [1.0]
    for lens in ((is_lens & is_side).view(np.uint8) for is_side in (is_left, ~is_left)):
        if lens.any():
            hull = cv2.fillConvexPoly(0 * lens, cv2.convexHull(cv2.findNonZero(lens)), 1)
            solidities.append(cv2.countNonZero(lens) / cv2.countNonZero(hull))
    return min(solidities)


def _measure_cheek_asymmetry(output: InpaintingOutput, coordinates: Points) -> float:
    """Return the difference in edge area between the cheeks, as wrinkles are on both."""
    interocular_distance, landmarks = (
        output.crop.interocular_distance,
        get_unit_landmarks(output.crop.face),
    )
    x, y = cv2.split(coordinates)
    (left_x, right_x), nose_x = landmarks[EYE_KEYPOINTS, 0], landmarks[FaceKeypoint.NOSE_TIP, 0]
    distance = get_distance_to(output.crop.glasses_mask) / interocular_distance
    is_cheek = (distance > CHEEK_BAND[0]) & (distance < CHEEK_BAND[1]) & (y > EYE_RADII[1])
    is_cheek &= np.abs(x - nose_x) > NOSE_HALF_WIDTH
    # Yaw brings the outline of the face up to the far cheek.
    is_cheek &= x > left_x - CHEEK_HALF_WIDTH - min(nose_x, 0)
    is_cheek &= x < right_x + CHEEK_HALF_WIDTH - max(nose_x, 0)

    def compute_gradient(image: Array) -> Array:
        gray = blur_array(
            cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), NOISE_SIGMA * interocular_distance
        )
        return np.asarray(
            interocular_distance * np.hypot(*np.gradient(np.log(gray.clip(0) + LOG_OFFSET)))
        )

    # The shadow of the glasses is an edge only in the input.
    gradient = np.minimum(compute_gradient(output.original), compute_gradient(output.inpainted))
    edge_sides = np.sign(x - nose_x)[is_cheek & (gradient > MIN_EDGE_GRADIENT)]
    return abs(float(edge_sides.sum())) / interocular_distance**2
