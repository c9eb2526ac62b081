"""FairFace (Kärkkäinen and Joo, 2021): unaligned faces of all ages and skin tones, for training."""

from itertools import batched
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from rgdm.data.datasets import (
    FACE_IMAGE_SIZE,
    FaceRecord,
    decode_dataset_image,
    get_face_resize_transform,
    hash_image,
    map_in_threads,
)
from rgdm.data.pseudo_labels.cache import read_label_cache, update_label_cache
from rgdm.pipelines.detection import detect_faces
from rgdm.pipelines.occlusions import segment_occlusions
from rgdm.preprocessing.alignment import get_portrait_template, transform_points, warp_image
from rgdm.preprocessing.faces import get_largest_face
from rgdm.preprocessing.image_io import list_image_files
from rgdm.preprocessing.types import Image
from rgdm.registry import Registry

ALIGNED_IMAGE_SIZE = 224  # preserves the interocular distance of a 176 px file
DETECTION_PADDING = 0.2  # fraction of the image size; the files are cropped at the face's outline
CACHE_UPDATE_INTERVAL = 500  # faces


def load_fairface(root: Path, cache_directory: Path, registry: Registry) -> list[FaceRecord]:
    """Return the aligned faces of `root/fairface/{glasses,no-glasses}`, all in the train split.

    Landmarks, with the segmenter's eyes, are cached. A file is dropped if it has no detectable
    face, or if the segmenter finds a face mask or disagrees with its directory about glasses.
    """
    paths = [
        path
        for directory in (root / "fairface" / "glasses", root / "fairface" / "no-glasses")
        if directory.is_dir()
        for path in list_image_files(directory)
    ]
    images = map_in_threads(decode_dataset_image, paths)
    keys = map_in_threads(hash_image, images)
    cache_path = cache_directory / "fairface-labels.json"
    labels = read_label_cache(cache_path)
    uncached = [(key, image) for key, image in zip(keys, images, strict=True) if key not in labels]
    batches = list(batched(uncached, CACHE_UPDATE_INTERVAL))
    for batch in tqdm(batches, "Aligning FairFace", disable=None):
        new_labels = {key: _predict_labels(image, registry) for key, image in batch}
        update_label_cache(cache_path, new_labels)
        labels |= new_labels

    def align_face(index: int) -> FaceRecord | None:
        label, has_glasses = labels[keys[index]], paths[index].parent.name == "glasses"
        if label is None or label["has_glasses"] != has_glasses:
            return None
        landmarks, template = (
            np.array(label["landmarks"]),
            get_portrait_template(ALIGNED_IMAGE_SIZE),
        )
        to_crop = template.estimate_transform(landmarks)
        to_face = get_face_resize_transform(ALIGNED_IMAGE_SIZE, FACE_IMAGE_SIZE)
        return FaceRecord(
            paths[index],
            "train",
            has_glasses,
            transform_points(transform_points(landmarks, to_crop), to_face),
            source_size=ALIGNED_IMAGE_SIZE,
            source_image=warp_image(images[index], to_crop, template.size),
            source_key=keys[index],  # interpolated pixels may differ between processors
            dataset="fairface",
        )

    return [face for face in map_in_threads(align_face, range(len(paths))) if face is not None]


def _predict_labels(image: Image, registry: Registry) -> dict[str, object] | None:
    padding = round(DETECTION_PADDING * len(image))
    padded = cv2.copyMakeBorder(image, padding, padding, padding, padding, cv2.BORDER_REPLICATE)
    face = get_largest_face(detect_faces(registry.get_detector(), padded))
    if face is None:
        return None
    occlusions = segment_occlusions(registry.get_segmenter(), padded, face)
    if occlusions.has_face_mask:
        return None
    landmarks = (occlusions.face.landmarks - padding).astype(float).round(2)
    return {"landmarks": landmarks.tolist(), "has_glasses": occlusions.has_glasses}
