"""Segment Anything (Kirillov et al., 2023) on `IMAGE_SIZE` x `IMAGE_SIZE` images."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch
from torch import Tensor

from rgdm.preprocessing.types import Array, Image, Mask, Points
from rgdm.utils.device import get_device, has_fast_bfloat16
from rgdm.utils.tensors import images_to_tensor, normalize_imagenet

if TYPE_CHECKING:
    from transformers import SamModel

IMAGE_SIZE = 1024


@dataclass(frozen=True)
class Prompt:
    """A point prompt with an optional box, in the pixels of the embedded image."""

    points: Points  # (N, 2)
    point_labels: Array  # (N,): 1 for foreground, 0 for background
    box: Array | None = None  # left, top, right, bottom


@torch.inference_mode()
def embed_image(sam: "SamModel", image: Image) -> Tensor:
    """Return the float32 `(1, 256, 64, 64)` embedding of a uint8 `(1024, 1024, 3)` RGB image."""
    device = get_device(sam.mask_decoder)
    with torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device)):
        embedding: Tensor = sam.get_image_embeddings(
            normalize_imagenet(images_to_tensor([image], device))
        )
    return embedding.float()


@torch.inference_mode()
def predict_masks(sam: "SamModel", embedding: Tensor, prompt: Prompt) -> tuple[Array, Array]:
    """Return bool `(3, 1024, 1024)` candidate masks and their float32 `(3,)` predicted IoUs."""

    def to_batch(values: Array, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.as_tensor(values[None, None], dtype=dtype, device=embedding.device)

    output = sam(
        image_embeddings=embedding,
        input_points=to_batch(prompt.points),
        input_labels=to_batch(prompt.point_labels, torch.long),
        input_boxes=None if prompt.box is None else to_batch(prompt.box),
    )
    masks = [
        cv2.resize(logits, (IMAGE_SIZE, IMAGE_SIZE)) > 0
        for logits in output.pred_masks[0, 0].cpu().numpy()
    ]
    return np.stack(masks), output.iou_scores[0, 0].cpu().numpy()


def fill_mask(mask: Mask, gap: int = 5) -> Mask:
    """Close gaps of up to `gap` pixels in an `(H, W)` mask and fill its external contours.

    A glasses mask then includes the eyes behind the lenses.
    """
    closed = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((gap, gap), np.uint8))
    contours, _ = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(closed, contours, -1, 1, cv2.FILLED) > 0
