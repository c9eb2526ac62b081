"""SFace (Zhong et al., 2021) through OpenCV, as an alternative to the bundled embedder."""

import threading
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from rgdm.preprocessing.errors import ModelError
from rgdm.preprocessing.types import Array, Image, Points
from rgdm.recognition.embedding import normalize_rows
from rgdm.recognition.open_set import get_similarity_threshold

INPUT_SHAPE = 112, 112, 3
COSINE_THRESHOLD = 0.363  # OpenCV's, for one pair of images
# Assumed, not measured: zero-mean impostor similarities that pass the threshold in 0.1 % of pairs.
IMPOSTOR_TAILS = [(1, 0, COSINE_THRESHOLD / 3.09)]


class SFace:
    """An ONNX model with SFace's interface: 1 x 3 x 112 x 112 RGB in [0, 255] to 1 x d."""

    requires_all_landmarks = True

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise ModelError(f"The embedder {path} does not exist. Give `sface` or an ONNX file.")
        self._lock = threading.Lock()
        try:
            self._network = cv2.FaceRecognizerSF.create(str(path), "")
            features = self._network.feature(np.zeros(INPUT_SHAPE, np.uint8))
        except cv2.error as error:
            raise ModelError(f"{path} is not an ONNX model with SFace's interface.") from error
        if features.size != max(features.shape):
            raise ModelError(f"{path} returns shape {features.shape}, not one embedding.")

    def embed_faces(self, images: Sequence[Image], landmarks: Sequence[Points]) -> Array:
        """Return n x d `float32` unit vectors for n RGB images and their 5 x 2 landmarks."""
        embeddings = []
        for image, points in zip(images, landmarks, strict=True):
            # `alignCrop` takes a YuNet row: a box, which it ignores, and then the landmarks.
            detection = np.concatenate([np.zeros(4), points.ravel()], dtype=np.float32)[None]
            with self._lock:
                crop = self._network.alignCrop(cv2.cvtColor(image, cv2.COLOR_RGB2BGR), detection)
                embeddings.append(self._network.feature(crop).flatten())
        return normalize_rows(np.array(embeddings))

    def get_threshold(self, person_count: int, image_count: int) -> float:
        """Return `COSINE_THRESHOLD`, raised for galleries of more than about 30 people."""
        threshold = get_similarity_threshold(IMPOSTOR_TAILS, person_count, image_count)
        return max(threshold, COSINE_THRESHOLD)
