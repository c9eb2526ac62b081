"""Reconstruction losses for inpainting. Images are N x 3 x H x W in [-1, 1]."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from rgdm.utils.tensors import rgb_to_luma

FLAT_TEXTURE_CONTRAST = 0.006  # about one 8-bit level


def weight_losses(
    values: Mapping[str, Tensor],
    weights: Mapping[str, float],
    progress: Tensor | float,
    adversarial_ramp: tuple[float, float],
) -> dict[str, Tensor]:
    """Multiply `values` by `weights`. Adversarial ones fade in as `progress` crosses the ramp."""
    start, end = adversarial_ramp
    factor = ((torch.as_tensor(progress) - start) / (end - start)).clamp(0, 1)
    return {
        name: weights[name] * (factor * value if name.startswith("adversarial") else value)
        for name, value in values.items()
    }


def gradient_loss(error: Tensor) -> Tensor:
    """Return the mean absolute difference between the errors of adjacent pixels."""
    return (error.diff(dim=2).abs().mean() + error.diff(dim=3).abs().mean()) / 2


def chroma_loss(error: Tensor, weight: Tensor | float = 1) -> Tensor:
    """Return the mean absolute error of color, apart from that of brightness.

    L1 on RGB ignores color wherever all channels err in one direction, as generated pixels do.
    """
    return ((error - rgb_to_luma(error)).abs() * weight).mean()


def flat_region_loss(error: Tensor, target: Tensor) -> Tensor:
    """Return the low-frequency error where `target` has no texture to mask it, as on a wall."""
    contrast = box_filter(_high_pass(target, 3).abs(), 5)
    return (box_filter(error, 3).abs() * torch.exp(-contrast / FLAT_TEXTURE_CONTRAST)).mean()


def edge_correlation_loss(error: Tensor, image: Tensor, occlusion: Tensor) -> Tensor:
    """Return the local correlation of `error` with the edges of `image` inside `occlusion`.

    A faint residual frame has a small error at each pixel, but a consistent one along its length.
    `occlusion` is N x 1 x H x W in [0, 1].
    """
    edges = _high_pass(image, 5) * occlusion
    correlation = F.avg_pool2d(_high_pass(error, 5) * edges, 12, stride=4)
    energy = F.avg_pool2d(edges.square(), 12, stride=4)
    return (correlation.abs() / (energy + 1e-5).sqrt()).mean()


def relative_feature_loss(features: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
    """Return the mean over levels of the L1 distance, relative to the mean target activation."""
    distances = [
        (feature.float() - target.float()).abs().mean() / target.float().mean()
        for feature, target in zip(features, targets, strict=True)
    ]
    return torch.stack(distances).mean()


def unit_feature_loss(features: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
    """Return the mean over levels of the squared distance between unit-length features."""
    distances = [
        (feature - target).square().sum(dim=1).mean()
        for feature, target in zip(features, targets, strict=True)
    ]
    return torch.stack(distances).mean()


def filter_nyquist(images: Tensor) -> Tensor:
    """Average 2 x 2 pixels, which removes every pattern with a period of 2. The size is kept."""
    return F.avg_pool2d(F.pad(images, (0, 1, 0, 1), "replicate"), 2, stride=1)


def box_filter(batch: Tensor, size: int) -> Tensor:
    """Return the mean of each square of an odd `size`. The size of `batch` is kept."""
    # On CUDA, this pooling has a wrong gradient for a channels-last input.
    return F.avg_pool2d(batch.contiguous(), size, 1, size // 2, count_include_pad=False)


def _high_pass(images: Tensor, size: int) -> Tensor:
    gray = images.mean(dim=1, keepdim=True)
    return gray - box_filter(gray, size)
