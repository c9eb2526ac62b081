"""Decides whether an inpainted eye comes from the input or was generated."""

from typing import NamedTuple

import torch
from torch import Tensor

from rgdm.diffusion.conditioning import Conditioning, InpaintingPrediction, render_heatmap
from rgdm.pipelines.removal.super_resolution import get_visibility
from rgdm.pipelines.removal.types import EyeCrop
from rgdm.preprocessing.alignment import transform_points
from rgdm.utils.tensors import blur_tensor, rgb_to_luma

MIN_VISIBILITY = 0.4
MIN_LENS_VISIBILITY = 0.42  # over both lenses; in a mirror, the denoiser takes some detail for eyes
# The least correlation with the input, at two lens transmissions and linear between them. The
# darker a lens, the more of an eye is generated even if its coarse shape matches.
DARK_TRANSMISSION, DARK_MIN_CORRELATION = 0.3, 0.85
CLEAR_TRANSMISSION, CLEAR_MIN_CORRELATION = 0.6, 0.6

# Lengths in interocular distances.
EYE_SIGMA = 0.09
BAND_SIGMAS = 0.02, 0.1  # the scales of an iris and the eyelids


class EyeVisibility(NamedTuple):
    """N x 2 `bool` values, for the left and the right eye of each crop."""

    is_generated: Tensor
    is_clear: Tensor  # neither generated nor behind a dark tint


def estimate_eye_visibility(
    prediction: InpaintingPrediction, conditioning: Conditioning, crop: EyeCrop
) -> EyeVisibility:
    """Return where each eye of `crop.face` in `prediction` comes from.

    The denoiser's own visibility is not enough, as it is too high for some opaque lenses, such as
    those above a face mask. So the eye's structure must also correlate with the input's.
    """
    interocular_distance, (width, height) = crop.interocular_distance, crop.size
    eyes = torch.from_numpy(transform_points(crop.face.eyes, crop.transform))
    weights = render_heatmap(
        eyes[:, None].float(), (height, width), EYE_SIGMA * interocular_distance
    )[:, 0]
    weights = weights.to(conditioning.image) / (weights.sum((1, 2)).max() + 1e-6)

    def average(values: Tensor) -> Tensor:
        return (values * weights).sum((2, 3)) + 1e-6

    lumas = [
        rgb_to_luma(image) + 1 for image in (conditioning.image, prediction.pred_original_sample)
    ]
    fine, coarse = (sigma * interocular_distance for sigma in BAND_SIGMAS)
    before, after = (blur_tensor(luma, fine) - blur_tensor(luma, coarse) for luma in lumas)
    correlation = average(before * after) / (average(before**2) * average(after**2)).sqrt()
    transmission = average(lumas[0]) / average(lumas[1])
    clarity = (transmission - DARK_TRANSMISSION) / (CLEAR_TRANSMISSION - DARK_TRANSMISSION)
    min_correlation = DARK_MIN_CORRELATION + clarity.clamp(0, 1) * (
        CLEAR_MIN_CORRELATION - DARK_MIN_CORRELATION
    )
    occlusion = conditioning.edit_mask * (1 - get_visibility(prediction, conditioning.hole_mask))
    is_generated = (average(occlusion) > 1 - MIN_VISIBILITY) | (correlation < min_correlation)
    lens_mask = (prediction.lens_logit > 0) * conditioning.glasses_mask
    lens_area, hidden_area = (x.sum((2, 3)) for x in (lens_mask, lens_mask * occlusion))
    is_generated |= hidden_area > (1 - MIN_LENS_VISIBILITY) * lens_area
    return EyeVisibility(is_generated, ~is_generated & (clarity >= 1))
