"""Overlap metrics between a predicted binary mask and its target."""

from typing import NamedTuple

import numpy as np

from rgdm.preprocessing.types import Mask


class MaskMetrics(NamedTuple):
    """Pixel accuracy, intersection over union and the Dice coefficient, each in [0, 1]."""

    accuracy: float
    iou: float
    dice: float


def compute_mask_metrics(prediction: Mask, target: Mask) -> MaskMetrics:
    """Compare two boolean arrays of one shape. Two empty masks score 1 on every metric."""
    intersection = np.count_nonzero(prediction & target)
    union = np.count_nonzero(prediction | target)
    if not union:
        return MaskMetrics(1, 1, 1)
    return MaskMetrics(
        accuracy=float(1 - (union - intersection) / prediction.size),
        iou=float(intersection / union),
        dice=float(2 * intersection / (union + intersection)),
    )
