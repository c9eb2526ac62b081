"""Segmentation of one face's glasses and face mask, in that face's aligned crop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import batched
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import torch
from torch import Tensor

from rgdm.models import sam
from rgdm.models.segmenter import (
    BACKGROUND,
    EYES,
    FACE_MASK,
    GLASSES,
    SEGMENTER_TEMPLATE,
    Segmenter,
)
from rgdm.preprocessing.alignment import (
    EYE_KEYPOINTS,
    MOUTH_KEYPOINTS,
    compose_transforms,
    estimate_interocular_distance,
    get_resize_transform,
    invert_transform,
    transform_points,
    warp_image,
)
from rgdm.preprocessing.exposure import estimate_face_normalization
from rgdm.preprocessing.faces import Face
from rgdm.preprocessing.types import Affine, Array, Image, Mask, Points
from rgdm.utils.device import get_device
from rgdm.utils.tensors import images_to_tensor

if TYPE_CHECKING:
    from transformers import SamModel

# Lengths are in interocular distances, from the midpoint of the eyes.
# The smallest real glasses have an area of about 0.5, and face masks of about 1.5, at zero yaw.
MIN_AREA = {GLASSES: 0.25, FACE_MASK: 0.8}
# The y range that a worn item must intersect near the face's vertical axis.
WORN_Y_RANGE = {GLASSES: (-0.15, 0.45), FACE_MASK: (0.6, 1.5)}
EYE_SEARCH_RADIUS = 0.25  # around the detector's eye landmark
ITEM_RADIUS = 1.8  # worn items lie within it, around the mean of the landmarks
# Between adjacent faces, a pixel belongs to the one with the nearer of these keypoints.
ANCHOR_KEYPOINTS = {GLASSES: EYE_KEYPOINTS, FACE_MASK: MOUTH_KEYPOINTS}
KEYPOINT_RADIUS = 0.45  # within it, a pixel is on that face even if it wears nothing
CROP_BATCH_SIZE = 5
SAM_INPUT_SIZE = sam.IMAGE_SIZE, sam.IMAGE_SIZE
SAM_OUTPUT_SIZE = 320, 320


@dataclass(frozen=True, eq=False)
class Occlusions:
    """The class probabilities of one face, in a square crop aligned to `SEGMENTER_TEMPLATE`."""

    face: Face
    to_crop: Affine  # from image pixels to crop pixels
    probabilities: Array  # float32 (H, W, 3) in [0, 1]: background, glasses, face mask

    @property
    def size(self) -> tuple[int, int]:
        """The crop's width and height."""
        return self.probabilities.shape[1], self.probabilities.shape[0]

    @cached_property
    def labels(self) -> Array:
        """The integer `(H, W)` label map of the crop."""
        return _get_labels(self.probabilities)

    @property
    def has_glasses(self) -> bool:
        return bool((self.labels == GLASSES).any())

    @property
    def has_face_mask(self) -> bool:
        return bool((self.labels == FACE_MASK).any())

    def get_covered_fraction(self, label: int) -> float:
        """Return the fraction of the face, an ellipse from hairline to chin, that has `label`."""
        x, y = _get_face_coordinates(self.labels.shape)
        return float(np.mean(self.labels[np.hypot(x / 1.05, (y - 0.35) / 1.45) < 1] == label))

    def warp_probability(self, label: int, transform: Affine, size: tuple[int, int]) -> Array:
        """Return the float32 probability of `label` in the image crop of `transform` and `size`."""
        return cv2.warpAffine(
            self.probabilities[..., label],
            compose_transforms(invert_transform(self.to_crop), transform),
            size,
        )

    def as_json(self) -> dict[str, Any]:
        return self.face.as_json() | {"glasses": self.has_glasses, "face_mask": self.has_face_mask}


def segment_faces(segmenter: Segmenter, image: Image, faces: Sequence[Face]) -> list[Occlusions]:
    """Segment all `faces` of a uint8 `(H, W, 3)` RGB image. Each gets only what it wears itself.

    Each result's face has the segmenter's eyes, which are more accurate than a detector's.
    """
    results = [
        occlusions
        for batch in batched(faces, CROP_BATCH_SIZE)
        for occlusions in _segment_batch(segmenter, image, batch)
    ]
    return [_exclude_neighbors(occlusions, results) for occlusions in results]


def segment_occlusions(
    segmenter: Segmenter, image: Image, face: Face, neighbors: Sequence[Face] = ()
) -> Occlusions:
    """Return the result of `segment_faces` for one `face`. `neighbors` may include it."""
    adjacent = [other for other in neighbors if other is not face and _are_adjacent(face, other)]
    return segment_faces(segmenter, image, [face, *adjacent])[0]


@torch.inference_mode()
def _segment_batch(segmenter: Segmenter, image: Image, faces: Sequence[Face]) -> list[Occlusions]:
    template = segmenter.template
    transforms = [template.estimate_transform(face.landmarks) for face in faces]
    crops = []
    for face, to_crop in zip(faces, transforms, strict=True):
        crop = warp_image(image, to_crop, template.size)
        landmarks = transform_points(face.landmarks, to_crop)
        crops.append(estimate_face_normalization(crop, landmarks).apply(crop))
    logits = segmenter(images_to_tensor(crops, get_device(segmenter)))
    return list(map(partial(_decode_logits, segmenter), faces, transforms, logits))


def _decode_logits(segmenter: Segmenter, face: Face, to_crop: Affine, logits: Tensor) -> Occlusions:
    """Return the occlusions of `face`, from the `(outputs, H, W)` `logits` of its crop."""
    landmarks = transform_points(face.landmarks, to_crop)
    probabilities = cv2.merge(list(logits[:EYES].softmax(dim=0).cpu().numpy()))
    if len(logits) > EYES:
        eye_logits = logits[EYES].cpu().numpy()
        radius = EYE_SEARCH_RADIUS * segmenter.template.interocular_distance
        landmarks[EYE_KEYPOINTS] = [
            _compute_soft_argmax(eye_logits, eye, radius) for eye in landmarks[EYE_KEYPOINTS]
        ]
        face = replace(face, landmarks=transform_points(landmarks, invert_transform(to_crop)))
    return Occlusions(face, to_crop, _filter_components(probabilities, face))


def _are_adjacent(first: Face, second: Face) -> bool:
    distance = math.dist(first.landmarks.mean(axis=0), second.landmarks.mean(axis=0))
    return distance < ITEM_RADIUS * (first.interocular_distance + second.interocular_distance)


def _exclude_neighbors(occlusions: Occlusions, others: Sequence[Occlusions]) -> Occlusions:
    """Remove the pixels that are nearer to another face, if it claims them or they are on it."""
    neighbors = [
        other
        for other in others
        if other is not occlusions and _are_adjacent(occlusions.face, other.face)
    ]
    if not neighbors or not occlusions.labels.any():
        return occlusions
    probabilities = occlusions.probabilities.copy()
    for label, keypoints in ANCHOR_KEYPOINTS.items():
        own_distances, *neighbor_distances = (
            _get_keypoint_distances(other.face, keypoints, occlusions)
            for other in (occlusions, *neighbors)
        )
        for neighbor, distances in zip(neighbors, neighbor_distances, strict=True):
            claim = neighbor.warp_probability(label, occlusions.to_crop, occlusions.size)
            is_on_neighbor, is_on_face = (x < KEYPOINT_RADIUS for x in (distances, own_distances))
            # A map that spreads onto the other face is the less reliable one where they meet.
            own_intrusion = cv2.mean(occlusions.probabilities, is_on_neighbor.view(np.uint8))[label]
            intrusion = cv2.mean(claim, is_on_face.view(np.uint8))[0]
            is_nearer = distances * (1 + intrusion) < own_distances * (1 + own_intrusion)
            probabilities[((claim > 0.5) | is_on_neighbor) & is_nearer, label] = 0
    return replace(occlusions, probabilities=_filter_components(probabilities, occlusions.face))


def _get_keypoint_distances(face: Face, keypoints: slice, occlusions: Occlusions) -> Array:
    """Return each crop pixel's distance to the nearest of `keypoints`, in units of `face`."""
    y, x = np.ogrid[: occlusions.size[1], : occlusions.size[0]]
    landmarks = transform_points(face.landmarks, occlusions.to_crop)
    distances = [np.hypot(x - point[0], y - point[1]) for point in landmarks[keypoints]]
    return np.asarray(np.min(distances, axis=0) / estimate_interocular_distance(landmarks))


def _get_labels(probabilities: Array) -> Array:
    """Return `probabilities.argmax(axis=2)`, which NumPy computes slowly over so short an axis."""
    background, glasses, face_mask = np.moveaxis(probabilities, 2, 0)
    is_face_mask = face_mask > np.maximum(background, glasses)
    return np.where(is_face_mask, FACE_MASK, np.where(glasses > background, GLASSES, BACKGROUND))


def _compute_soft_argmax(logits: Array, center: Points, radius: float) -> Points:
    """Return the softmax-weighted mean (x, y) of the pixels within `radius` of `center`."""
    y, x = np.ogrid[: logits.shape[0], : logits.shape[1]]
    is_inside = (x - center[0]) ** 2 + (y - center[1]) ** 2 < radius**2
    rows, columns = np.divmod(np.flatnonzero(is_inside), logits.shape[1])
    weights = np.exp(logits[rows, columns] - logits[rows, columns].max())
    return np.asarray(np.average([columns, rows], axis=1, weights=weights))


def _filter_components(probabilities: Array, face: Face) -> Array:
    """Keep the connected components that `face` wears, if they reach `MIN_AREA` together."""
    foreshortening = math.dist(*face.eyes) / face.interocular_distance
    labels, filtered = _get_labels(probabilities), probabilities.copy()
    x, y = _get_face_coordinates(labels.shape)
    interocular_distance = SEGMENTER_TEMPLATE.scale_to_width(labels.shape[1]).interocular_distance
    for label, (top, bottom) in WORN_Y_RANGE.items():
        # The low threshold keeps a faint temple connected to its lens.
        is_faint = probabilities[..., label] > 0.1
        component_count, components = cv2.connectedComponents(is_faint.view(np.uint8))
        is_central = (labels == label) & (np.abs(x) < 0.7) & ((y > top) & (y < bottom))
        indices: Array = components.astype(np.intp)
        is_worn = np.bincount(indices[is_central], minlength=component_count).take(indices) > 0
        area = (is_worn & (labels == label)).sum() / interocular_distance**2
        filtered[..., label] *= is_worn & (area >= foreshortening * MIN_AREA[label])
    filtered[..., BACKGROUND] = 1 - (filtered[..., GLASSES] + filtered[..., FACE_MASK])
    return filtered


def refine_with_sam(
    model: "SamModel", image: Image, occlusions: Occlusions, clicks: dict[int, Points]
) -> Occlusions:
    """Segment each item of `occlusions` again with SAM, prompted by the U-Net's mask.

    `clicks` maps a label to `(N, 2)` points in image pixels, which replace that label's prompt.
    """
    to_sam = compose_transforms(
        occlusions.to_crop, get_resize_transform(occlusions.size, SAM_INPUT_SIZE)
    )
    coarse_masks = {
        label: cv2.resize(occlusions.probabilities[..., label], SAM_INPUT_SIZE) > 0.5
        for label in (FACE_MASK, GLASSES)
    }
    prompts = {label: _create_prompt(mask) for label, mask in coarse_masks.items() if mask.any()}
    for label, points in clicks.items():
        prompts[label] = sam.Prompt(transform_points(points, to_sam), np.ones(len(points)))
    if not prompts:
        return occlusions
    embedding = sam.embed_image(model, warp_image(image, to_sam, SAM_INPUT_SIZE))
    labels = np.zeros(SAM_INPUT_SIZE, np.uint8)
    for label in sorted(prompts, reverse=True):  # glasses occlude a face mask
        masks, scores = sam.predict_masks(model, embedding, prompts[label])
        if label in clicks:  # without a box, one candidate is the whole head
            scores = scores - (masks.mean(axis=(1, 2)) > (0.2 if label == GLASSES else 0.4))
        labels[sam.fill_mask(masks[scores.argmax()], gap=15)] = label
    one_hot = np.eye(3, dtype=np.float32)[labels]
    return replace(
        occlusions,
        to_crop=compose_transforms(to_sam, get_resize_transform(SAM_INPUT_SIZE, SAM_OUTPUT_SIZE)),
        probabilities=cv2.resize(one_hot, SAM_OUTPUT_SIZE, interpolation=cv2.INTER_AREA),
    )


def _create_prompt(mask: Mask) -> sam.Prompt:
    """Return the mask's bounding box and the innermost point of its left and right halves."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    distances = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3)
    is_left = np.arange(mask.shape[1]) < left + width / 2
    points = np.array([cv2.minMaxLoc(distances * half)[3] for half in (is_left, ~is_left)])
    # Shift down: on glasses the innermost point is the eye, which SAM would segment instead.
    points[:, 1] += (0.45 * distances[points[:, 1], points[:, 0]]).astype(int)
    return sam.Prompt(points, np.ones(2), np.array([left, top, left + width, top + height]))


def _get_face_coordinates(shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Return a crop's `(1, W)` x and `(H, 1)` y, in interocular distances from between the eyes."""
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    template = SEGMENTER_TEMPLATE.scale_to_width(shape[1])
    x, y = columns - template.width / 2, rows - template.eye_y
    return x / template.interocular_distance, y / template.interocular_distance
