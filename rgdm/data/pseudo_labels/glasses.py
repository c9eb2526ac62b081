"""Glasses masks from SAM or the segmenter, for faces without a parsing map."""

from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from tqdm import tqdm

from rgdm.data.datasets import (
    FACE_IMAGE_SIZE,
    FaceRecord,
    get_face_resize_transform,
    segment_face,
)
from rgdm.models import sam
from rgdm.models.segmenter import GLASSES
from rgdm.preprocessing.alignment import estimate_interocular_distance, transform_points
from rgdm.preprocessing.faces import FaceKeypoint
from rgdm.preprocessing.image_io import read_image, write_label_map
from rgdm.preprocessing.types import Array, Mask, Points
from rgdm.registry import Registry

if TYPE_CHECKING:
    from transformers import SamModel

type FaceWithGlasses = tuple[FaceRecord, Mask]

LABEL_SIZE = 336
TO_LABEL = get_face_resize_transform(FACE_IMAGE_SIZE, LABEL_SIZE)
# One pass of SAM's encoder processes a mosaic of the eye regions of 18 faces.
TILE_ROWS = slice(48, 216)
TILE_HEIGHT = TILE_ROWS.stop - TILE_ROWS.start
MOSAIC_COLUMN_COUNT, MOSAIC_ROW_COUNT = 3, 6
MIN_SAM_CONFIDENCE = 0.945
MAX_GLASSES_AREA = 2.3  # in squared interocular distances


def label_glasses(
    faces: Sequence[FaceRecord],
    cache_directory: Path,
    registry: Registry,
    use_sam: bool = True,
) -> list[FaceWithGlasses]:
    """Return the faces that wear glasses, each with a square mask of frames and lenses.

    The mask comes from the parsing map, else from SAM if `use_sam`, else from the segmenter, which
    also replaces the masks that SAM is not confident of (mostly thin and rimless frames). Cached
    faces need no model.
    """
    faces = [face for face in faces if face.has_glasses]
    unannotated_faces = [face for face in faces if face.parsing_path is None]
    sam_masks = _load_sam_masks(unannotated_faces, cache_directory, registry) if use_sam else {}
    labeled_faces = []
    for face in tqdm(faces, "Labeling glasses", disable=None):
        mask = sam_masks.get(face, face.annotated_glasses)
        if mask is None or (face in sam_masks and not is_valid_glasses_mask(mask, face.landmarks)):
            mask = _load_segmenter_mask(face, cache_directory, registry)
        if is_valid_glasses_mask(mask, face.landmarks):
            labeled_faces.append((face, mask))
    return labeled_faces


def is_valid_glasses_mask(mask: Mask, landmarks: Points) -> bool:
    """Reject glasses on the forehead, and masks of a single lens or of the whole face."""
    below_eyes = transform_points(
        landmarks[:2] + np.array([0, 3]), get_face_resize_transform(FACE_IMAGE_SIZE, len(mask))
    )
    columns, rows = below_eyes.round().astype(int).clip(0, len(mask) - 1).T
    area = mask.mean() * (FACE_IMAGE_SIZE / estimate_interocular_distance(landmarks)) ** 2
    return bool(mask[rows, columns].all() and area < MAX_GLASSES_AREA)


def _read_cached_mask(path: Path) -> Mask:
    return read_image(path).rgb[..., 0] > 0


def _write_cached_mask(mask: Mask, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_label_map(mask.view(np.uint8) * 255, path)


def _load_segmenter_mask(face: FaceRecord, cache_directory: Path, registry: Registry) -> Mask:
    path = cache_directory / "segmenter-labels" / f"{face.key}.png"
    if not path.exists():
        occlusions = segment_face(face, registry)
        probability = occlusions.warp_probability(GLASSES, TO_LABEL, (LABEL_SIZE, LABEL_SIZE))
        _write_cached_mask(probability > 0.5, path)
    return _read_cached_mask(path)


def _load_sam_masks(
    faces: Sequence[FaceRecord], cache_directory: Path, registry: Registry
) -> dict[FaceRecord, Mask]:
    paths = {face: cache_directory / "sam-labels" / f"{face.key}.png" for face in faces}
    uncached_faces = [face for face, path in paths.items() if not path.exists()]
    batches = list(batched(uncached_faces, MOSAIC_COLUMN_COUNT * MOSAIC_ROW_COUNT))
    for batch in tqdm(batches, "Labeling with SAM", disable=None):
        for face, mask in zip(batch, _predict_sam_masks(registry.get_sam(), batch), strict=True):
            _write_cached_mask(mask, paths[face])
    return {face: _read_cached_mask(path) for face, path in paths.items()}


def _predict_sam_masks(model: "SamModel", faces: Sequence[FaceRecord]) -> list[Mask]:
    """Return a mask for each face, empty below `MIN_SAM_CONFIDENCE`."""
    mosaic = np.zeros((sam.IMAGE_SIZE, sam.IMAGE_SIZE, 3), np.uint8)
    origins = [
        (index % MOSAIC_COLUMN_COUNT * LABEL_SIZE, index // MOSAIC_COLUMN_COUNT * TILE_HEIGHT)
        for index in range(len(faces))
    ]
    for face, origin in zip(faces, origins, strict=True):
        upsampled = cv2.resize(face.image, (LABEL_SIZE, LABEL_SIZE), interpolation=cv2.INTER_CUBIC)
        _get_tile(mosaic, origin)[:] = upsampled[TILE_ROWS]
    embedding = sam.embed_image(model, mosaic)

    masks = []
    for face, origin in zip(faces, origins, strict=True):
        landmarks = transform_points(face.landmarks, TO_LABEL) + origin - [0, TILE_ROWS.start]
        candidates, confidence = sam.predict_masks(model, embedding, _create_prompt(landmarks))
        mask = np.zeros((LABEL_SIZE, LABEL_SIZE), np.uint8)
        if confidence.max() >= MIN_SAM_CONFIDENCE:
            mask[TILE_ROWS] = _get_tile(candidates[confidence.argmax()], origin)
        masks.append(sam.fill_mask(mask))
    return masks


def _get_tile(mosaic: Array, origin: tuple[int, int]) -> Array:
    left, top = origin
    return mosaic[top : top + TILE_HEIGHT, left : left + LABEL_SIZE]


def _create_prompt(landmarks: Points) -> sam.Prompt:
    """Return the expected bounding box of glasses, and a point on each lens below the eye."""
    interocular_distance, eyes = estimate_interocular_distance(landmarks), landmarks[:2]
    nose_offset = landmarks[FaceKeypoint.NOSE_TIP, 0] - eyes[:, 0].mean()
    corners = eyes + interocular_distance * np.array([[-0.68, -0.33], [0.68, 0.5]])
    corners[:, 0] += min(0, -0.7 * nose_offset), max(0, -0.7 * nose_offset)
    points = eyes + np.array([0.2 * nose_offset, 0.16 * interocular_distance])
    return sam.Prompt(points, np.ones(2), corners.ravel())
