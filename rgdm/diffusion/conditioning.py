"""The denoiser's inputs, other than the noisy sample, and its outputs."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from rgdm.preprocessing.types import Mask

EYE_HEATMAP_SIGMA = 2.5  # pixels


class Conditioning(NamedTuple):
    """A batch of aligned eye crops. Masks and maps are N x 1 x H x W, `float32` in [0, 1]."""

    image: Tensor  # N x 3 x H x W in [-1, 1]; 0 inside `hole_mask`
    edit_mask: Tensor  # the pixels to inpaint
    hole_mask: Tensor  # the pixels hidden from the network: all of `edit_mask` in paper mode
    eye_heatmap: Tensor  # all 0 if the landmarks are withheld
    glasses_mask: Tensor  # distinguishes rims from eyelids; all 0 in paper mode


class InpaintingPrediction(NamedTuple):
    """The output of the denoiser or the refiner. Maps are N x 1 x H x W, `float32`."""

    pred_original_sample: Tensor  # the estimate of x_0, N x 3 x H x W, nominally in [-1, 1]
    visibility_logit: Tensor  # whether the input pixel shows the face, rather than the glasses
    gain: Tensor  # the weight of the input pixel in `pred_original_sample`
    residual: Tensor  # the generated part of `pred_original_sample`, or ε if that is predicted
    lens_logit: Tensor  # whether the pixel is in a lens's interior; 0 if that was never trained


def create_conditioning(
    image: Tensor,
    edit_mask: Tensor,
    glasses_mask: Tensor,
    hole_mask: Tensor,
    eyes: Tensor,
    has_landmarks: Tensor,
) -> Conditioning:
    """Hide the pixels of `hole_mask`, and render the eye heatmap.

    Args:
        image: N x 3 x H x W in [-1, 1].
        edit_mask, glasses_mask, hole_mask: N x 1 x H x W, each value 0 or 1.
        eyes: N x 2 x 2, the (x, y) target eye centers in the pixels of `image`.
        has_landmarks: N values; 0 withholds the `eyes` of that crop, and 1 passes them.
    """
    heatmap = render_heatmap(eyes, (image.shape[2], image.shape[3]), EYE_HEATMAP_SIGMA)
    return Conditioning(
        image=image * (1 - hole_mask),
        edit_mask=edit_mask,
        hole_mask=hole_mask,
        eye_heatmap=heatmap.clamp(max=1) * has_landmarks.view(-1, 1, 1, 1),
        glasses_mask=glasses_mask * (1 - hole_mask.amax((2, 3), keepdim=True)),
    )


def create_hole_conditioning(image: Tensor, hole_mask: Tensor, eye_heatmap: Tensor) -> Conditioning:
    """Return the conditioning that generates exactly `hole_mask` of `image`, as in paper mode."""
    return Conditioning(
        image * (1 - hole_mask), hole_mask, hole_mask, eye_heatmap, torch.zeros_like(hole_mask)
    )


def render_heatmap(points: Tensor, shape: tuple[int, int], sigma: float) -> Tensor:
    """Return N x 1 x H x W sums of unit-height Gaussians, for N x K x 2 (x, y) `points`."""
    y_profile, x_profile = (
        torch.exp(-(((torch.arange(size, device=points.device) - centers) / sigma) ** 2) / 2)
        for size, centers in zip(shape, (points[..., 1:], points[..., :1]), strict=True)
    )
    heatmap = (y_profile[..., :, None] * x_profile[..., None, :]).sum(dim=1, keepdim=True)
    # The tails would be denormal numbers, which are slow on CPUs.
    return torch.where(heatmap > 2e-3, heatmap, 0).float()


def dilate_glasses_mask(
    glasses_mask: Mask,
    interocular_distance: float,
    radius: float = 0.1,
    horizontal: float = 0.2,
    downward: float = 0.12,
) -> Mask:
    """Return the edit mask: the glasses with any unsegmented rim, the temples and the cast shadow.

    A rim outside the edit mask makes the denoiser regenerate the glasses.

    Args:
        glasses_mask: H x W, `bool`.
        interocular_distance: in pixels; the unit of the other arguments.
        radius: the dilation in every direction.
        horizontal, downward: the further dilation to both sides, and downward.
    """
    radius_y, extra_x, extra_y = (
        round(fraction * interocular_distance) for fraction in (radius, horizontal, downward)
    )
    kernel_size = 2 * (radius_y + extra_x) + 1, 2 * radius_y + 1
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, kernel_size)
    dilated = cv2.dilate(glasses_mask.astype(np.uint8), kernel)
    return cv2.dilate(dilated, np.ones((extra_y + 1, 1), np.uint8), anchor=(0, extra_y)) > 0
