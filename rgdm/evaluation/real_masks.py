"""Real face masks (MFR2), model-labelled by SAM from prompts that use only the landmarks."""

from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from rgdm.evaluation.cache import hash_array
from rgdm.models import sam
from rgdm.pipelines.detection import detect_faces
from rgdm.preprocessing.alignment import (
    EYE_KEYPOINTS,
    MOUTH_KEYPOINTS,
    estimate_interocular_distance,
    get_resize_transform,
    invert_transform,
    transform_points,
    warp_mask,
)
from rgdm.preprocessing.faces import FaceKeypoint, get_largest_face
from rgdm.preprocessing.image_io import list_image_files, read_image, write_label_map
from rgdm.preprocessing.types import Image, Mask, Points
from rgdm.registry import Registry
from rgdm.utils.visualization import make_grid

GRID_SIZE = 4  # rows and columns of images that share one pass of SAM's encoder
TILE_SIZE = sam.IMAGE_SIZE // GRID_SIZE
MIN_CONFIDENCE = 0.93  # SAM's predicted IoU


def list_mfr2_images(data_directory: Path) -> dict[Path, bool]:
    """Map each image of `mfr2/`, if that exists, to whether its filename indicates a face mask."""
    directory = data_directory / "mfr2"
    paths = list_image_files(directory, recursive=True) if directory.is_dir() else []
    return {path: "no-mask" not in path.name for path in paths}


def label_real_masks(
    data_directory: Path, cache_directory: Path, registry: Registry
) -> list[tuple[Image, Mask]]:
    """Return the masked MFR2 images that SAM labels confidently, each with its boolean label.

    Labels are kept in `cache_directory`, keyed by image content.
    """
    images = [
        read_image(path).rgb
        for path, has_mask in list_mfr2_images(data_directory).items()
        if has_mask
    ]
    label_directory = cache_directory / "mfr2-labels"
    label_directory.mkdir(parents=True, exist_ok=True)
    label_paths = [label_directory / f"{hash_array(image)}.png" for image in images]
    missing = [index for index, path in enumerate(label_paths) if not path.exists()]
    for indices in tqdm([*batched(missing, GRID_SIZE**2)], "Labelling with SAM", disable=None):
        masks = _label_batch([images[index] for index in indices], registry)
        for index, mask in zip(indices, masks, strict=True):
            write_label_map(mask.view(np.uint8) * 255, label_paths[index])
    masks = [read_image(path).rgb[..., 0] > 0 for path in label_paths]
    return [(image, mask) for image, mask in zip(images, masks, strict=True) if mask.any()]


def _label_batch(images: Sequence[Image], registry: Registry) -> list[Mask]:
    """Return a mask for each image. It is empty without a face or a confident prediction."""
    model, tile_size = registry.get_sam(), (TILE_SIZE, TILE_SIZE)
    tiles = [cv2.resize(image, tile_size, interpolation=cv2.INTER_CUBIC) for image in images]
    tiles += tiles[:1] * (GRID_SIZE**2 - len(tiles))
    embedding = sam.embed_image(model, make_grid(tiles, GRID_SIZE))
    masks = []
    for index, image in enumerate(images):
        size, mask = (image.shape[1], image.shape[0]), np.zeros(image.shape[:2], bool)
        to_grid = get_resize_transform(size, tile_size)
        to_grid[:, 2] += [index % GRID_SIZE * TILE_SIZE, index // GRID_SIZE * TILE_SIZE]
        if face := get_largest_face(detect_faces(registry.get_detector(), image, None)):
            prompt = _create_prompt(transform_points(face.landmarks, to_grid))
            candidates, scores = sam.predict_masks(model, embedding, prompt)
            if scores.max() >= MIN_CONFIDENCE:
                coverage = warp_mask(candidates[scores.argmax()], invert_transform(to_grid), size)
                mask = sam.fill_mask(coverage > 0.5)
        masks.append(mask)
    return masks


def _create_prompt(landmarks: Points) -> sam.Prompt:
    """Use the mouth corners as foreground, the eyes as background, and a box from nose to chin."""
    distance = estimate_interocular_distance(landmarks)
    eyes, mouth_corners = landmarks[EYE_KEYPOINTS], landmarks[MOUTH_KEYPOINTS]
    (eye_x, eye_y), (mouth_x, mouth_y) = eyes.mean(axis=0), mouth_corners.mean(axis=0)
    center_x = mouth_x - 0.6 * (landmarks[FaceKeypoint.NOSE_TIP, 0] - eye_x)
    box = np.array([center_x, eye_y, center_x, mouth_y]) + distance * np.array(
        [-1.1, 0.2, 1.1, 0.9]
    )
    return sam.Prompt(np.vstack([mouth_corners, eyes]), np.array([1, 1, 0, 0]), box)
