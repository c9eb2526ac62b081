"""Augmentation of a whole batch of aligned faces on its device, from torch's global generator."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from rgdm.preprocessing.alignment import AlignmentTemplate

# In interocular distances; y is measured down from the eyes.
PARALLAX_SIGMA = 0.07  # the standard deviation of the nose's displacement
NOSE_Y, HEAD_RADIUS = 0.55, 0.75
SEAM_Y_RANGE, SEAM_HEIGHT = (0.25, 0.7), 0.4


def crop_with_jitter(
    images: Tensor, source: AlignmentTemplate, target: AlignmentTemplate
) -> Tensor:
    """Resample n x 3 x height x width images from `source` to `target` alignment.

    Each gets a random horizontal flip, a similarity transform of a landmark error's size, and a
    displacement that peaks at the nose, which approximates a small change of yaw and pitch.
    """
    noise = torch.randn(4, len(images), device=images.device).clamp(-2.5, 2.5)
    scale = source.interocular_distance / target.interocular_distance * (0.05 * noise[0]).exp()
    roll = math.radians(3) * noise[1]
    cos, sin = scale * roll.cos(), scale * roll.sin()
    flip = torch.where(torch.rand_like(roll) < 0.5, -1, 1)
    shift_x, shift_y = 0.04 * source.interocular_distance * noise[2:]
    center_y = target.height / 2 - target.eye_y  # relative to the eyes
    # `affine_grid` coordinates run from -1 to 1 across each image.
    row_x = flip * cos * target.width, -sin * target.height, 2 * (shift_x - sin * center_y)
    row_y = (
        flip * sin * target.width,
        cos * target.height,
        2 * (source.eye_y + shift_y + cos * center_y) - source.height,
    )
    transforms = torch.stack(
        [torch.stack(row_x, dim=1) / source.width, torch.stack(row_y, dim=1) / source.height], dim=1
    )
    shape = [len(images), 3, target.height, target.width]
    grid = F.affine_grid(transforms, shape, align_corners=False)
    x, y = _get_face_coordinates(target, images.device)
    depth = torch.exp(-(x.square() + (y - NOSE_Y).square()) / (2 * HEAD_RADIUS**2))
    shift = torch.randn(len(images), 1, 1, 2, device=images.device).clamp(-2, 2) * PARALLAX_SIGMA
    grid = grid + depth[..., None] * shift * (2 * source.interocular_distance / source.width)
    return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def blend_faces(
    first: Tensor, second: Tensor, is_spliced: Tensor, template: AlignmentTemplate
) -> Tensor:
    """Combine two batches of n x 3 x height x width faces into synthetic identities.

    Where the n booleans `is_spliced` are true, the result has the eyes of `first` and the mouth of
    `second` (Hu et al., 2018). Elsewhere it is their mean.
    """
    _, y = _get_face_coordinates(template, first.device)
    seam_y = first.new_empty(len(first), 1, 1, 1).uniform_(*SEAM_Y_RANGE)
    ramp = (y - seam_y) / SEAM_HEIGHT * is_spliced.view(-1, 1, 1, 1)
    return first.lerp(second, (0.5 + ramp).clamp(0, 1))


def degrade_batch(images: Tensor) -> Tensor:
    """Randomize color, lighting, resolution and noise of n x 3 x height x width in [0, 1].

    A quarter of the images also lose a random rectangle.
    """
    count, _, height, width = images.shape

    def sample_uniform(low: float = 0, high: float = 1, channels: int = 1) -> Tensor:
        return images.new_empty(count, channels, 1, 1).uniform_(low, high)

    saturation = sample_uniform(0.5, 1.35) * (sample_uniform() > 0.12)
    lighting = torch.randn(count, 1, 3, 3, device=images.device) * sample_uniform(0, 0.6) ** 2
    gain = sample_uniform(0.65, 1.25) * sample_uniform(0.9, 1.1, channels=3)
    images = images * F.interpolate(gain * lighting.exp(), (height, width), mode="bilinear")
    images = images.mean(dim=1, keepdim=True).lerp(images, saturation)
    images = images.clamp(1e-3, 1) ** sample_uniform(-0.35, 0.35).exp()

    # The batch is in random order, so a slice is a random subset.
    for index, factor in enumerate((2, 3, 4)):
        subset = images[index::14]
        subset.copy_(F.interpolate(F.avg_pool2d(subset, factor), (height, width), mode="bilinear"))
    images = images + torch.randn_like(images[:1]) * 0.05 * sample_uniform() ** 4

    x = torch.linspace(0, 1, width, device=images.device)
    y = torch.linspace(0, 1, height, device=images.device)[:, None]
    is_erased = (
        ((x - sample_uniform()).abs() < sample_uniform(0.08, 0.25)) & (sample_uniform() < 0.25)
    ) & ((y - sample_uniform()).abs() < sample_uniform(0.08, 0.25))
    return torch.where(is_erased, sample_uniform(channels=3), images).clamp(0, 1)


def _get_face_coordinates(
    template: AlignmentTemplate, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return x (width) and y (height x 1) from the eyes' midpoint, in interocular distances."""
    x = torch.arange(template.width, device=device) - template.width / 2
    y = torch.arange(template.height, device=device)[:, None] - template.eye_y
    return x / template.interocular_distance, y / template.interocular_distance
