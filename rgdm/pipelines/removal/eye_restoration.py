"""Redraws generated eyes with the eye restorer, as sharply as the source image allows."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rgdm.models.eye_pair_unet import EYE_CENTER, EYE_TEMPLATE, EyePairUnet
from rgdm.pipelines.removal.eye_pairs import EyePair
from rgdm.pipelines.removal.resampling import blur_array, multiply_channels
from rgdm.pipelines.removal.types import InpaintingOutput
from rgdm.preprocessing.types import Array, Points
from rgdm.utils.device import get_device
from rgdm.utils.tensors import images_to_tensor, tensor_to_arrays

# Lengths in the pixels of `EYE_TEMPLATE`.
INPUT_SIGMA = 2.2  # erases the denoiser's irregular contours, which the restorer would sharpen
FEATHER_WIDTH = 9
MIN_SIGMA = 0.01  # OpenCV rejects 0
RINGING_SIGMA = 0.5  # without this blur, restored eyes ring when they are magnified twice or more

# Lengths in the pixels of the crop.
SHARP_EDGE_SIGMA, MAX_EDGE_SIGMA = 1.0, 6.0  # a sharp photo's edges measure up to the first
PROBE_SIGMA = 2.0
EDGE_QUANTILE = 0.995


def restore_eyes(
    restorer: EyePairUnet, output: InpaintingOutput, eyes: Points, is_generated: Sequence[bool]
) -> InpaintingOutput:
    """Return `output` with each generated eye redrawn, except where the source's detail is kept.

    `eyes` are the 2 x 2 (x, y) centers in the source image, in the order of `is_generated`.
    """
    if not any(is_generated):
        return output
    pair = EyePair(output.crop, eyes, EYE_TEMPLATE.size, EYE_CENTER)
    patches, sigma = pair.extract(output.inpainted), _get_output_sigma(output, pair.scale)
    inputs = [blur_array(patch, INPUT_SIGMA) for patch in patches]
    restored = tensor_to_arrays(restorer(images_to_tensor(inputs, get_device(restorer))))
    changes = [
        (blur_array(eye, sigma) - patch) * is_selected
        for eye, patch, is_selected in zip(restored, patches, is_generated, strict=True)
    ]
    weight = (1 - output.detail_weight) * output.crop.edit_mask
    change = multiply_channels(pair.merge_changes(changes, FEATHER_WIDTH), weight)
    return replace(output, inpainted=(output.inpainted + change).clip(0, 255))


def estimate_edge_sigma(image: Array) -> float:
    """Return the Gaussian blur, in pixels, of the strongest edges of an H x W x 3 `image`.

    A further blur by s divides the slope of an edge that has a blur of σ by √(1 + s² / σ²).
    """
    luma = image.mean(axis=2)
    slope, blurred_slope = (
        float(np.quantile(np.hypot(*np.gradient(values)), EDGE_QUANTILE)) + 1e-3
        for values in (luma, blur_array(luma, PROBE_SIGMA))
    )
    return PROBE_SIGMA / math.sqrt(max((slope / blurred_slope) ** 2 - 1, 1e-3))


def _get_output_sigma(output: InpaintingOutput, scale: float) -> float:
    """Return the blur that matches restored eyes to the source. `scale` is from its crop."""
    edge_sigma = min(estimate_edge_sigma(output.original), MAX_EDGE_SIGMA)
    defocus_sigma = scale * math.sqrt(max(edge_sigma**2 - SHARP_EDGE_SIGMA**2, 0))
    magnification = output.crop.face.interocular_distance / EYE_TEMPLATE.interocular_distance
    return max(defocus_sigma, RINGING_SIGMA * min(magnification - 1, 1), MIN_SIGMA)
