"""Runs the trace remover, on the glare and the thin lines that the denoiser left in the lenses."""

from dataclasses import replace

import cv2
import numpy as np

from rgdm.models.eye_pair_unet import (
    LENS_EYE_CENTER,
    LENS_SIZE,
    EyePairUnet,
    create_trace_context,
)
from rgdm.pipelines.removal.eye_pairs import EyePair
from rgdm.pipelines.removal.resampling import blur_array, multiply_channels, smoothstep
from rgdm.pipelines.removal.types import InpaintingOutput
from rgdm.preprocessing.types import Array, Points
from rgdm.utils.device import get_device
from rgdm.utils.tensors import images_to_tensor, maps_to_tensor, tensor_to_arrays

# Lengths in the pixels of a patch.
FEATHER_WIDTH = 6
IRIS_RADII, IRIS_SIGMA = (7, 11), 2
# In levels of 255: the fine contrast of a change, over which the source's detail is faded out.
DETAIL_CONTRAST_RANGE = 1.5, 4.0
CONTRAST_SIGMA = 1.5  # in the pixels of the crop


def remove_traces(remover: EyePairUnet, output: InpaintingOutput, eyes: Points) -> InpaintingOutput:
    """Return `output` with both lenses corrected. `eyes` are 2 x 2 (x, y) in the source image."""
    crop, device = output.crop, get_device(remover)
    pair = EyePair(crop, eyes, LENS_SIZE, LENS_EYE_CENTER)
    removal, photo = (
        images_to_tensor(pair.extract(image), device)
        for image in (output.inpainted, output.original)
    )
    mask = 2 * maps_to_tensor(pair.extract(crop.glasses_mask.astype(np.float32)), device) - 1
    corrected = remover(removal, *create_trace_context(removal, photo, mask))
    changes = tensor_to_arrays(corrected) - tensor_to_arrays(removal)
    change = pair.merge_changes(list(map(_smooth_on_iris, changes)), FEATHER_WIDTH)
    change = multiply_channels(change, crop.edit_mask.astype(np.float32))

    # A line that was removed here is also present in the detail that the crop cannot represent.
    luma = change.mean(axis=2)
    contrast = cv2.dilate(np.abs(luma - blur_array(luma, CONTRAST_SIGMA)), np.ones((3, 3)))
    kept_fraction = 1 - smoothstep(blur_array(contrast, 0.7), *DETAIL_CONTRAST_RANGE)
    return replace(
        output,
        inpainted=(output.inpainted + change).clip(0, 255),
        detail_weight=output.detail_weight * kept_fraction,
    )


def _smooth_on_iris(change: Array) -> Array:
    """Keep only the low frequencies of a patch's `change` on the iris, where a catchlight is."""
    y, x = np.ogrid[: LENS_SIZE[1], : LENS_SIZE[0]]
    distance = np.hypot(x - LENS_EYE_CENTER[0], y - LENS_EYE_CENTER[1])
    weight = 1 - smoothstep(distance, *IRIS_RADII)
    return change + multiply_channels(blur_array(change, IRIS_SIGMA) - change, weight)
