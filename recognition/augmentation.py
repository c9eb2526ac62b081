"""Random transforms of n x 1 x size x size images in [0, 1], for training the classifiers."""

from functools import partial

import torch
from torch import Generator, Tensor
from torch.nn import functional as F


def jitter_geometry(
    images: Tensor, generator: Generator, max_distortion: float, max_shift: float
) -> Tensor:
    """Apply an affine transform and a horizontal flip. `max_shift` is in half image sizes."""
    limits = torch.tensor([max_distortion, max_distortion, max_shift])
    transforms = torch.eye(2, 3) + _sample_uniform(generator, len(images), 2, 3) * limits
    transforms[:, 0] *= _sample_uniform(generator, len(images), 1).sign()
    grid = F.affine_grid(transforms, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def add_light_gradient(images: Tensor, generator: Generator) -> Tensor:
    """Apply a gain that varies linearly from left to right."""
    sample = partial(_sample_uniform, generator, len(images), 1, 1, 1)
    gradient = torch.linspace(-1, 1, images.shape[-1]) * sample() ** 3 * 0.4
    return images * (1 + 0.15 * sample() + gradient)


def add_side_shadow(images: Tensor, generator: Generator) -> Tensor:
    """Light half of the images from one side, with a cast shadow on a bright background."""
    sample = partial(_sample_uniform, generator, len(images), 1, 1, 1)
    x = torch.linspace(-1, 1, images.shape[-1])
    shadow = (2 * sample()).clamp(0, 1) * torch.sigmoid(8 * (x * sample().sign() - 0.4 * sample()))
    is_background = (5 * (images - 0.75)).clamp(0, 1) * (sample() > -0.3)
    face_gain = (1 + 0.15 * sample()) * (1 - 0.35 * (1 + sample()) * shadow)
    return images * face_gain * (1 - 0.7 * shadow * is_background)


def _sample_uniform(generator: Generator, *shape: int) -> Tensor:
    return torch.rand(*shape, generator=generator) * 2 - 1
