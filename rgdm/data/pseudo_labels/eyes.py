"""Eye centers from the segmenter, for faces without a parsing map.

The tables' eye landmarks have an error of 6 % of the interocular distance. A denoiser trained on
them ignores its landmark input.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from rgdm.data.datasets import FaceRecord, map_in_threads, segment_face
from rgdm.data.pseudo_labels.cache import read_label_cache, update_label_cache
from rgdm.registry import Registry


def refine_eye_labels(
    faces: Sequence[FaceRecord], cache_directory: Path, registry: Registry
) -> None:
    """Replace the eyes in each face's `coarse_landmarks`. Cached faces need no model."""
    cache_path = cache_directory / "eye-labels.json"
    labels = read_label_cache(cache_path)
    unannotated_faces = [face for face in faces if face.annotated_eyes is None]
    # Decode before inference: images allocated between its buffers fragment the heap.
    map_in_threads(lambda face: face.key, unannotated_faces)
    uncached_faces = [face for face in unannotated_faces if face.key not in labels]
    new_labels = {
        face.key: segment_face(face, registry).face.eyes.round(2).tolist()
        for face in tqdm(uncached_faces, "Labeling eyes", disable=None)
    }
    update_label_cache(cache_path, new_labels)
    labels |= new_labels
    for face in unannotated_faces:
        face.coarse_landmarks = np.vstack([labels[face.key], face.coarse_landmarks[2:]])
