"""YuNet (Wu, Peng and Yu, 2023) through OpenCV: a label source and an alternative detector."""

import threading
from pathlib import Path

import cv2
import numpy as np

from rgdm.preprocessing.alignment import get_resize_transform, transform_points
from rgdm.preprocessing.errors import ModelError
from rgdm.preprocessing.faces import Face, clip_box
from rgdm.preprocessing.image_io import limit_image_size
from rgdm.preprocessing.types import Image

# Limits on the longer image side, one pass each: YuNet misses faces much larger than 300 px.
MAX_IMAGE_SIZES = (1920, 320)
NMS_IOU_THRESHOLD = 0.3


class YuNet:
    """Loads the ONNX file at `path`. `threshold` is the minimum score, in [0, 1]. Thread-safe."""

    def __init__(self, path: Path, threshold: float = 0.8) -> None:
        if not path.is_file():
            raise ModelError(f"The detector {path} does not exist. Give `yunet` or a YuNet file.")
        self._lock = threading.Lock()
        try:
            self._network = cv2.FaceDetectorYN.create(str(path), "", (320, 320), threshold)
        except cv2.error as error:
            raise ModelError(f"{path} is not a YuNet model.") from error

    def detect(self, image: Image) -> list[Face]:
        """Return the faces in a uint8 `(H, W, 3)` RGB image, by descending score."""
        faces = []
        for max_size in {min(size, max(image.shape[:2])) for size in MAX_IMAGE_SIZES}:
            resized = limit_image_size(image, max_size)
            input_size = resized.shape[1], resized.shape[0]
            to_image = get_resize_transform(input_size, (image.shape[1], image.shape[0]))
            with self._lock:
                self._network.setInputSize(input_size)
                _, detections = self._network.detect(cv2.cvtColor(resized, cv2.COLOR_RGB2BGR))
            for row in () if detections is None else detections:
                origin, size, landmarks, score = row[:2], row[2:4], row[4:14], row[14]
                box = transform_points(np.array([origin, origin + size]), to_image).ravel()
                landmarks = transform_points(landmarks.reshape(5, 2), to_image)
                faces.append(Face(clip_box(box, image.shape), landmarks, float(score)))
        boxes = [[*face.box[:2], *(face.box[2:] - face.box[:2])] for face in faces]
        indices = cv2.dnn.NMSBoxes(boxes, [face.score for face in faces], 0, NMS_IOU_THRESHOLD)
        return [faces[index] for index in indices]
