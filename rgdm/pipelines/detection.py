"""Face detection: a cascade that proposes on an image pyramid, then verifies on aligned crops.

The network localizes landmarks up to 45° of roll. Other rolls are covered by scanning the coarse
levels at all four quarter turns, and by rotating the fine levels' unconfirmed proposals.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import batched, product

import cv2
import numpy as np
import torch
from torch.nn import functional as F

from rgdm.models.detector import (
    MAX_INTEROCULAR_DISTANCE,
    MIN_INTEROCULAR_DISTANCE,
    REFINEMENT_TEMPLATE,
    Detector,
    FaceDetector,
    get_cell_centers,
)
from rgdm.models.unet import MAX_STRIDE
from rgdm.preprocessing.alignment import (
    EYE_KEYPOINTS,
    MOUTH_KEYPOINTS,
    AlignmentTemplate,
    compose_transforms,
    estimate_interocular_distance,
    estimate_roll,
    get_quarter_turn_transform,
    get_resize_transform,
    get_scale_factor,
    get_similarity_transform,
    invert_transform,
    is_profile,
    transform_points,
    warp_image,
)
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.exposure import estimate_image_normalization
from rgdm.preprocessing.faces import MAX_FACES, Face, FaceKeypoint, clip_box, flip_landmarks
from rgdm.preprocessing.types import Affine, Array, Image, Points
from rgdm.utils.device import get_device
from rgdm.utils.tensors import images_to_tensor

FINEST_SCALE = 0.5  # maps a 40 px face to just above `MIN_INTEROCULAR_DISTANCE`
PYRAMID_RATIO = 3.0
MAX_LEVEL_PIXEL_COUNT = 6_000_000
# Tiles and crop batches bound the memory of a forward pass. The overlap holds the largest face
# that no coarser level detects.
TILE_SIZE, TILE_OVERLAP = 1024, 64
CROP_BATCH_SIZE = 12
MAX_COARSE_LEVEL_SIZE = 256
SCREENING_TEMPLATE = AlignmentTemplate(96, 96, eye_y=35, interocular_distance=28)
# An inverted face resembles one with a face mask at one scale, but rarely at several.
ARBITRATION_TEMPLATES = [
    replace(REFINEMENT_TEMPLATE, eye_y=eye_y, interocular_distance=distance)
    for eye_y, distance in ((52, 24), (56, 16))
]

PROPOSAL_THRESHOLD = 0.02  # low, because small or rotated faces score reliably only in a crop
CANDIDATE_THRESHOLD = 0.2
CERTAIN_PROPOSAL_LOGIT, PROPOSAL_LOGIT_MARGIN = 3.0, 1.5
DECISIVE_PROPOSAL_LOGIT = 7.5  # 1 % of the rotated dev faces reach it at a wrong roll
# How many proposals below `CANDIDATE_THRESHOLD` each level keeps.
FINE_WEAK_PROPOSAL_COUNT, COARSE_WEAK_PROPOSAL_COUNT = 4, 1
MAX_CANDIDATE_COUNT = 4 * MAX_FACES
CONFIDENCE_THRESHOLD = 0.97
PROFILE_CONFIDENCE_THRESHOLD = 0.7  # profiles are rare in training, and rarer as false positives
ROTATION_PENALTY = 0.7  # on the logit of a face that is not upright, as most are


@dataclass(frozen=True, eq=False)
class _Candidate:
    score: float
    landmarks: Points
    has_known_roll: bool = True  # false if the roll may be off by quarter turns

    @cached_property
    def logit(self) -> float:
        return _to_logit(self.score)

    @cached_property
    def center(self) -> list[float]:
        return list(self.landmarks.mean(axis=0).tolist())  # `math.dist` is slow on arrays

    @cached_property
    def eye_center(self) -> list[float]:
        return list(self.landmarks[EYE_KEYPOINTS].mean(axis=0).tolist())

    @cached_property
    def interocular_distance(self) -> float:
        return estimate_interocular_distance(self.landmarks)

    @cached_property
    def roll(self) -> float:
        return estimate_roll(self.landmarks)

    @property
    def quarter_turns(self) -> int:
        """The number of counterclockwise quarter turns that bring the face closest to upright."""
        return round(self.roll / 90) % 4

    @property
    def penalized_logit(self) -> float:
        return self.logit - (ROTATION_PENALTY if self.quarter_turns else 0)

    def rotate(self, degrees: float, pivot: Sequence[float]) -> "_Candidate":
        rotation = get_similarity_transform(np.array(pivot), np.array(pivot), 1, degrees)
        return _Candidate(self.score, transform_points(self.landmarks, rotation))

    def overlaps(self, other: "_Candidate") -> bool:
        """Return whether both are on the same face, at any size and roll."""
        radius = max(self.interocular_distance, other.interocular_distance)
        return (
            math.dist(self.center, other.center) < 0.9 * radius
            or math.dist(self.eye_center, other.eye_center) < 0.6 * radius
        )

    def duplicates(self, other: "_Candidate") -> bool:
        """Return whether both are on the same face, at a similar size and roll."""
        return (
            self.overlaps(other)
            and 1 / 1.6 < self.interocular_distance / other.interocular_distance < 1.6
            and self.has_similar_roll(other)
        )

    def has_similar_roll(self, other: "_Candidate") -> bool:
        return abs(math.remainder(self.roll - other.roll, 360)) < 60


class _Pyramid:
    """An image and its downsampled `levels`, finest first."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self.levels: list[Image] = []
        height, width = image.shape[:2]
        scale = min(
            max(FINEST_SCALE, 320 / max(height, width)),
            1,
            math.sqrt(MAX_LEVEL_PIXEL_COUNT / (height * width)),
        )
        while scale * min(height, width) >= 2 * MIN_INTEROCULAR_DISTANCE:
            size = round(width * scale), round(height * scale)
            # Area interpolation is slow at factors from 0.5, where linear hardly aliases.
            interpolation = cv2.INTER_LINEAR if size[0] >= image.shape[1] // 2 else cv2.INTER_AREA
            image = cv2.resize(image, size, interpolation=interpolation)
            self.levels.append(image)
            if min(size) < 1.4 * MAX_INTEROCULAR_DISTANCE:  # no larger face would fit
                break
            scale /= PYRAMID_RATIO
        fine_count = max(1, sum(max(level.shape) > MAX_COARSE_LEVEL_SIZE for level in self.levels))
        self.fine_levels, self.coarse_levels = self.levels[:fine_count], self.levels[fine_count:]

    def get_level_to_image(self, level: Image) -> Affine:
        return get_resize_transform(level.shape[1::-1], self.image.shape[1::-1])

    def crop(self, to_crop: Affine, size: tuple[int, int]) -> Image:
        """Return a color-normalized crop, from the smallest level that needs no upsampling."""
        min_width = get_scale_factor(to_crop) * self.image.shape[1]
        level = next(
            (level for level in self.levels[::-1] if level.shape[1] >= min_width), self.image
        )
        to_crop = compose_transforms(self.get_level_to_image(level), to_crop)
        crop = warp_image(level, to_crop, size, cv2.BORDER_CONSTANT, cv2.INTER_LINEAR)
        return estimate_image_normalization(crop).apply(crop)


def detect_faces(detector: Detector, image: Image, max_count: int | None = MAX_FACES) -> list[Face]:
    """Return the faces in a uint8 `(H, W, 3)` RGB image, from left to right.

    `FaceDetector` finds faces at any roll, and orders each one's landmarks as in the upright face.

    Raises:
        InputError: if there are more than `max_count` faces.
    """
    if isinstance(detector, FaceDetector):
        faces = _run_cascade(detector, image)
    else:
        faces = detector.detect(image)
    if max_count is not None and len(faces) > max_count:
        raise InputError(
            f"The photo has more than the limit of {max_count} faces. Crop it into parts."
        )
    return sorted(faces, key=lambda face: face.box[0] + face.box[2])


@torch.inference_mode()
def _run_cascade(detector: FaceDetector, image: Image) -> list[Face]:
    pyramid = _Pyramid(image)
    proposals = [
        *_propose_candidates(detector, pyramid, pyramid.fine_levels, [0], FINE_WEAK_PROPOSAL_COUNT),
        *_propose_candidates(
            detector, pyramid, pyramid.coarse_levels, range(4), COARSE_WEAK_PROPOSAL_COUNT
        ),
    ]
    detections = _verify_candidates(detector, pyramid, proposals)
    # One rotated face suggests a rotated image, whose small faces may have had no proposal.
    for count in sorted({detection.quarter_turns for detection in detections} - {0}):
        proposals = [
            proposal
            for proposal in _propose_candidates(detector, pyramid, pyramid.fine_levels, [count], 0)
            if not any(map(proposal.overlaps, detections))
        ]
        detections += [
            detection
            for detection in _verify_candidates(detector, pyramid, proposals)
            if not any(map(detection.overlaps, detections))
        ]
    return [
        Face(clip_box(_estimate_box(face.landmarks), image.shape), face.landmarks, face.score)
        for face in detections
    ]


def _propose_candidates(
    detector: FaceDetector,
    pyramid: _Pyramid,
    levels: Sequence[Image],
    rotations: Sequence[int],
    weak_count: int,
) -> Iterator[_Candidate]:
    """Yield each level's likely faces and `weak_count` more, at the quarter turns `rotations`."""
    for level in levels:
        normalized = estimate_image_normalization(level).apply(level)
        peaks = _find_peaks(detector, normalized, rotations, pyramid.get_level_to_image(level))
        remaining_weak_count = weak_count
        for proposal in _iterate_distinct_candidates(peaks):
            remaining_weak_count -= proposal.score < CANDIDATE_THRESHOLD
            if remaining_weak_count < 0:
                break
            yield replace(proposal, has_known_roll=len(rotations) == 4)


def _find_peaks(
    detector: FaceDetector, level: Image, rotations: Sequence[int], to_image: Affine
) -> Iterator[_Candidate]:
    """Yield the local maxima of the level's score map, at each quarter turn in `rotations`."""
    tops, lefts = (
        range(0, max(length - TILE_OVERLAP, 1), TILE_SIZE - TILE_OVERLAP)
        for length in level.shape[:2]
    )
    for top, left in product(tops, lefts):
        tile = level[top : top + TILE_SIZE, left : left + TILE_SIZE]
        shape = -(-np.array(tile.shape[:2]) // MAX_STRIDE) * MAX_STRIDE
        if len(rotations) > 1:  # a batch needs one shape
            shape[:] = shape.max()
        bottom, right = shape - tile.shape[:2]
        tile = cv2.copyMakeBorder(tile, 0, bottom, 0, right, cv2.BORDER_CONSTANT)
        views = [np.rot90(tile, count) for count in rotations]
        logits, _, landmarks = detector(images_to_tensor(views, get_device(detector)))
        scores = logits.sigmoid()
        is_peak = (scores >= PROPOSAL_THRESHOLD) & (logits == F.max_pool2d(logits, 3, 1, 1))
        for index, count in enumerate(rotations):
            to_tile = invert_transform(get_quarter_turn_transform(tile.shape[1::-1], count))
            points = transform_points(landmarks[index, is_peak[index]].cpu().numpy(), to_tile)
            points = transform_points(points + (left, top), to_image)
            yield from map(_Candidate, scores[index, is_peak[index]].tolist(), points)


def _verify_candidates(
    detector: FaceDetector, pyramid: _Pyramid, proposals: Sequence[_Candidate]
) -> list[_Candidate]:
    """Return one detection for each face. Each refinement improves the next one's alignment."""
    refine = partial(_refine_candidates, detector, pyramid)
    decisive = [proposal for proposal in proposals if _is_decisive(proposal, proposals)]
    proposals = _non_max_suppression(proposals, 0)
    leading = [
        proposal
        for proposal in _drop_face_parts(proposals)
        if any(map(proposal.duplicates, decisive))
        or not any(other.score > proposal.score and other.overlaps(proposal) for other in decisive)
    ]
    candidates = list(refine(leading))
    # A strong proposal may be false, or at the wrong roll, so it hides others only once confirmed.
    confirmed = list(filter(_is_confident, candidates))
    hidden = [
        proposal
        for proposal in proposals
        if proposal not in leading and not any(map(proposal.overlaps, confirmed))
    ]
    proposals = leading + hidden
    candidates = _non_max_suppression([*candidates, *refine(hidden)])
    confirmed = list(filter(_is_confident, candidates))
    rotations = [
        proposal.rotate(degrees, proposal.center)
        for proposal in proposals
        if not proposal.has_known_roll and not any(map(proposal.overlaps, confirmed))
        for degrees in (90, 180, 270)
    ]
    candidates += refine(_non_max_suppression(refine(rotations, SCREENING_TEMPLATE)))
    candidates = _non_max_suppression(candidates)
    # An inverted face can pass refinement, unless a scan at all rotations has ruled that out.
    oriented = decisive + [
        proposal
        for proposal in proposals
        if proposal.has_known_roll and proposal.logit >= CERTAIN_PROPOSAL_LOGIT
    ]
    inversions = [
        candidate.rotate(180, candidate.eye_center)
        for candidate in candidates
        if not any(map(candidate.overlaps, oriented))
    ]
    candidates += refine(
        [inversion for inversion in inversions if not any(map(inversion.duplicates, candidates))]
    )
    candidates = _non_max_suppression(
        refine(_non_max_suppression(candidates), flip=True), PROFILE_CONFIDENCE_THRESHOLD
    )
    return list(filter(_is_confident, _resolve_overlaps(detector, pyramid, candidates)))


def _is_decisive(proposal: _Candidate, proposals: Sequence[_Candidate]) -> bool:
    """Return whether `proposal` settles its face's size and roll, so that no other is verified."""
    if proposal.logit < DECISIVE_PROPOSAL_LOGIT:
        return False
    max_rival_logit = (
        proposal.logit - PROPOSAL_LOGIT_MARGIN
        if proposal.has_known_roll
        else CERTAIN_PROPOSAL_LOGIT
    )
    return not any(
        other.logit > max_rival_logit
        and other.overlaps(proposal)
        and not other.has_similar_roll(proposal)
        for other in proposals
    )


def _resolve_overlaps(
    detector: FaceDetector, pyramid: _Pyramid, candidates: Sequence[_Candidate]
) -> list[_Candidate]:
    """Of the candidates on one face, keep the one with the highest logits over several scales."""
    contested = [
        candidate for candidate in candidates if sum(map(candidate.overlaps, candidates)) > 1
    ]
    rescored = [
        _refine_candidates(detector, pyramid, contested, template)
        for template in ARBITRATION_TEMPLATES
    ]
    evidence = {}
    for candidate, *others in zip(contested, *rescored, strict=True):
        evidence[candidate] = candidate.penalized_logit + sum(other.logit for other in others)
    kept = [candidate for candidate in candidates if candidate not in evidence]
    for candidate in sorted(evidence, key=evidence.__getitem__, reverse=True):
        if not any(map(candidate.overlaps, kept)):
            kept.append(candidate)
    return kept


def _refine_candidates(
    detector: FaceDetector,
    pyramid: _Pyramid,
    candidates: Sequence[_Candidate],
    template: AlignmentTemplate = REFINEMENT_TEMPLATE,
    flip: bool = False,
) -> Iterator[_Candidate]:
    """Predict each candidate again in its aligned crop, averaged with the crop's flip if `flip`."""
    for batch in batched(candidates, CROP_BATCH_SIZE):
        transforms = [template.estimate_transform(candidate.landmarks) for candidate in batch]
        crops = [pyramid.crop(to_crop, template.size) for to_crop in transforms]
        if flip:
            crops += [crop[:, ::-1] for crop in crops]
        output = detector(images_to_tensor(crops, get_device(detector)))
        # (views, candidates, rows, columns, ...), where the second view, if any, is the flip.
        scores, landmarks = (
            values.unflatten(0, (-1, len(batch))).cpu().numpy()
            for values in (output.logits.sigmoid(), output.landmarks)
        )
        scores[1:] = scores[1:, :, :, ::-1]
        landmarks[1:] = flip_landmarks(landmarks[1:, :, :, ::-1]) * (-1, 1)
        landmarks[1:, ..., 0] += template.width - 1
        cell_centers = get_cell_centers(*scores.shape[2:]).numpy()
        for index, (candidate, to_crop) in enumerate(zip(batch, transforms, strict=True)):
            offsets = cell_centers - transform_points(np.array(candidate.center), to_crop)
            is_central = np.linalg.norm(offsets, axis=2) < 0.5 * template.interocular_distance
            central_scores = scores[:, index, is_central]
            mean = np.average(
                landmarks[:, index, is_central], axis=(0, 1), weights=central_scores**3 + 1e-12
            )
            yield _Candidate(
                float(central_scores.max(axis=1).mean()),
                transform_points(mean, invert_transform(to_crop)),
            )


def _is_confident(candidate: _Candidate) -> bool:
    threshold = (
        PROFILE_CONFIDENCE_THRESHOLD if is_profile(candidate.landmarks) else CONFIDENCE_THRESHOLD
    )
    return candidate.penalized_logit >= _to_logit(threshold)


def _to_logit(probability: float) -> float:
    return math.log((probability + 1e-6) / (1 - probability + 1e-6))


def _non_max_suppression(
    candidates: Iterable[_Candidate], threshold: float = CANDIDATE_THRESHOLD
) -> list[_Candidate]:
    """Return the best candidates from `threshold` up, without duplicates, by descending score."""
    plausible = (
        candidate
        for candidate in candidates
        # Refinement shrinks a false candidate, often to less than the network can have seen.
        if candidate.score >= threshold
        and candidate.interocular_distance >= MIN_INTEROCULAR_DISTANCE
    )
    return list(_iterate_distinct_candidates(plausible))


def _iterate_distinct_candidates(candidates: Iterable[_Candidate]) -> Iterator[_Candidate]:
    """Yield up to `MAX_CANDIDATE_COUNT` by descending score, skipping those that duplicate one."""
    kept: list[_Candidate] = []
    for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
        if len(kept) < MAX_CANDIDATE_COUNT and not any(map(candidate.duplicates, kept)):
            kept.append(candidate)
            yield candidate


def _drop_face_parts(proposals: Sequence[_Candidate]) -> list[_Candidate]:
    """Remove the proposals that lie on a much stronger one and are not clearly larger."""
    certain = [proposal for proposal in proposals if proposal.logit >= CERTAIN_PROPOSAL_LOGIT]
    return [
        proposal
        for proposal in proposals
        if not any(
            other.logit > proposal.logit + PROPOSAL_LOGIT_MARGIN
            and proposal.interocular_distance < 1.3 * other.interocular_distance
            and math.dist(proposal.center, other.center) < other.interocular_distance
            for other in certain
        )
    ]


def _estimate_box(landmarks: Points) -> Array:
    """Return the axis-aligned box of an ellipse from hairline to chin."""
    roll = math.radians(estimate_roll(landmarks))
    x_axis = np.array([math.cos(roll), math.sin(roll)])
    eyes, mouth = landmarks[EYE_KEYPOINTS].mean(axis=0), landmarks[MOUTH_KEYPOINTS].mean(axis=0)
    # Under yaw, the center of the head moves opposite to the nose tip.
    nose_offset = (landmarks[FaceKeypoint.NOSE_TIP] - (eyes + mouth) / 2) @ x_axis
    center = eyes + 0.25 * (mouth - eyes) - 0.6 * nose_offset * x_axis
    half_size = estimate_interocular_distance(landmarks) * np.hypot(
        1.04 * x_axis, 1.45 * x_axis[::-1]
    )
    return np.concatenate([center - half_size, center + half_size])
