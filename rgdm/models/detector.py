"""An anchor-free face detector: each output cell predicts a score, a size and five landmarks."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from rgdm.models.unet import UNet
from rgdm.models.yunet import YuNet
from rgdm.preprocessing.alignment import AlignmentTemplate

STRIDE = 8
OUTPUT_CHANNEL_COUNT = 12  # score, size, and (x, y) of five landmarks
# The interocular distances that the network is trained on, in input pixels.
MIN_INTEROCULAR_DISTANCE, MAX_INTEROCULAR_DISTANCE = 7.0, 44.0
PRIOR_INTEROCULAR_DISTANCE = 20.0  # decoded from a size output of zero
# The aligned crop in which a candidate is scored again and its landmarks are refined.
REFINEMENT_TEMPLATE = AlignmentTemplate(128, 128, eye_y=50, interocular_distance=34)


class DetectorOutput(NamedTuple):
    """Float32 predictions on a grid of `H / STRIDE` rows and `W / STRIDE` columns."""

    logits: Tensor  # (N, rows, columns)
    log_interocular_distances: Tensor  # (N, rows, columns), of input pixels
    landmarks: Tensor  # (N, rows, columns, 5, 2), (x, y) in input pixels


def get_cell_centers(row_count: int, column_count: int) -> Tensor:
    """Return the float32 `(row_count, column_count, 2)` cell centers, (x, y) in input pixels."""
    indices = torch.meshgrid(torch.arange(column_count), torch.arange(row_count), indexing="xy")
    return torch.stack(indices, dim=-1) * STRIDE + (STRIDE - 1) / 2


class FaceDetector(UNet):
    def forward(self, images: Tensor) -> DetectorOutput:  # type: ignore[override]
        """Predict on `(N, 3, H, W)` images in [-1, 1]; H and W are multiples of `MAX_STRIDE`."""
        output = super().forward(images).permute(0, 2, 3, 1)
        log_distances = output[..., 1] + math.log(PRIOR_INTEROCULAR_DISTANCE)
        offsets = (output[..., 2:] * log_distances.detach().exp()[..., None]).unflatten(-1, (5, 2))
        centers = get_cell_centers(*output.shape[1:3]).to(output.device)
        return DetectorOutput(output[..., 0], log_distances, centers[:, :, None] + offsets)


type Detector = FaceDetector | YuNet
