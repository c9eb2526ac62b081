"""The examples that the label CNNs are trained and evaluated on."""

from collections.abc import Sequence

import cv2
import numpy as np

from rgdm.data.datasets import FaceRecord
from rgdm.models.label_cnn import LABEL_CNN_TEMPLATE
from rgdm.preprocessing.alignment import warp_image
from rgdm.preprocessing.types import Array, GrayImage

MAX_BRIGHTNESS_RATIO = 1.5  # between the left and right halves of an evenly lit face


def select_evenly_lit_crops(faces: Sequence[FaceRecord]) -> tuple[list[GrayImage], Array]:
    """Select the faces that have a `male` label and halves of similar brightness.

    Returns:
        Their `uint8` gray crops, aligned to `LABEL_CNN_TEMPLATE`, and their labels, 0 or 1.
    """
    crops, labels = [], []
    for face in faces:
        if face.is_male is None:
            continue
        crop = warp_image(
            cv2.cvtColor(face.image, cv2.COLOR_RGB2GRAY),
            LABEL_CNN_TEMPLATE.estimate_transform(face.landmarks),
            LABEL_CNN_TEMPLATE.size,
        )
        darker, brighter = sorted((crop[30:66, 28:48].mean(), crop[30:66, 48:68].mean()))
        if brighter < MAX_BRIGHTNESS_RATIO * darker:
            crops.append(crop)
            labels.append(int(face.is_male))
    return crops, np.array(labels)
