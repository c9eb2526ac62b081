"""Conversion between arrays and tensors, and image filters on tensors."""

from collections.abc import Sequence
from functools import reduce

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rgdm.preprocessing.types import Array

# ImageNet's statistics and the ITU-R BT.601 weights, per channel, for images in [-1, 1].
IMAGENET_MEAN, IMAGENET_STD = (-0.03, -0.088, -0.188), (0.458, 0.448, 0.45)
LUMA_WEIGHTS = 0.299, 0.587, 0.114


def images_to_tensor(images: Sequence[Array] | Array | Tensor, device: torch.device) -> Tensor:
    """Convert N `uint8` H x W x C images to a channels-last N x C x H x W tensor in [-1, 1]."""
    batch = images if isinstance(images, Tensor) else torch.from_numpy(np.stack(list(images)))
    return batch.to(device, torch.float32, copy=True).div_(127.5).sub_(1).permute(0, 3, 1, 2)


def tensor_to_images(batch: Tensor) -> Array:
    """Convert N x C x H x W in [-1, 1] to `uint8` N x H x W x C, rounding and clamping."""
    levels = (batch.detach().float() + 1) * 127.5
    return levels.round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()


def tensor_to_arrays(batch: Tensor) -> Array:
    """Convert N x 3 x H x W in [-1, 1] to `float32` N x H x W x 3 in [0, 255]."""
    return ((batch + 1) * 127.5).permute(0, 2, 3, 1).contiguous().cpu().numpy()


def maps_to_tensor(maps: Sequence[Array], device: torch.device) -> Tensor:
    """Convert N H x W arrays to a `float32` N x 1 x H x W tensor, without scaling."""
    return torch.from_numpy(np.stack(maps)).to(device, torch.float32)[:, None]


def normalize_imagenet(batch: Tensor) -> Tensor:
    """Normalize N x 3 x H x W images in [-1, 1] as ImageNet backbones expect."""
    # Filled on the device, since a CUDA graph cannot capture the upload of a constant tensor.
    # Whole rows of W x 3, since broadcasting over an innermost dimension of 3 is not vectorized.
    mean, std = (
        torch.stack([batch.new_full(batch.shape[3:], value) for value in values], dim=1)
        for values in (IMAGENET_MEAN, IMAGENET_STD)
    )
    return (batch.permute(0, 2, 3, 1) - mean).div_(std).permute(0, 3, 1, 2)


def rgb_to_luma(batch: Tensor) -> Tensor:
    """Convert N x 3 x H x W to N x 1 x H x W, in the same range."""
    red, green, blue = batch.split(1, dim=1)
    return LUMA_WEIGHTS[0] * red + LUMA_WEIGHTS[1] * green + LUMA_WEIGHTS[2] * blue


def blur_tensor(batch: Tensor, sigma: float) -> Tensor:
    """Apply a Gaussian filter to N x C x H x W, with the kernel and the border of OpenCV's."""
    radius = (round(8 * sigma + 1) | 1) // 2
    kernel = cv2.getGaussianKernel(2 * radius + 1, sigma).ravel().tolist()
    batch = F.pad(batch, (radius,) * 4, mode="reflect")
    for dimension in (2, 3):
        first, *others = _get_shifted_views(batch, dimension, radius)
        batch = first * kernel[0]
        for view, weight in zip(others, kernel[1:], strict=True):
            batch.add_(view, alpha=weight)
    return batch


def erode_tensor(batch: Tensor, radius: int) -> Tensor:
    """Return the minimum of N x C x H x W over a square of 2 · `radius` + 1 pixels."""
    batch = F.pad(batch, (radius,) * 4, mode="replicate")
    for dimension in (2, 3):
        batch = reduce(torch.minimum, _get_shifted_views(batch, dimension, radius))
    return batch


def _get_shifted_views(padded: Tensor, dimension: int, radius: int) -> list[Tensor]:
    """Return a view for each tap of a filter. On few channels, this outruns torch's filters."""
    length = padded.shape[dimension] - 2 * radius
    return [padded.narrow(dimension, start, length) for start in range(2 * radius + 1)]
