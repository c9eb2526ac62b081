"""Removes the glare that the denoiser only dimmed, or mistook for the color of an iris."""

from rgdm.diffusion.conditioning import Conditioning, InpaintingPrediction, create_hole_conditioning
from rgdm.diffusion.sampling import sample_inpainting
from rgdm.models.denoiser import Denoiser
from rgdm.utils.tensors import blur_tensor, erode_tensor

# The light that the denoiser removed, in the range of 2 of an image. A hole includes what exceeds
# the second value, near what exceeds the first.
MIN_PEAK_EXCESS, MIN_EXCESS = 32 / 127.5, 10 / 127.5

# Lengths in interocular distances.
EXCESS_SIGMA = 0.025  # flattens a catchlight
PEAK_RADIUS, HOLE_MARGIN = 0.14, 0.03
RIM_MARGIN = 0.05  # a highlight in it is the edge of the lens
CORRECTION_SIGMA = 0.045


def remove_residual_glare(
    denoiser: Denoiser,
    conditioning: Conditioning,
    prediction: InpaintingPrediction,
    interocular_distance: float,
) -> InpaintingPrediction:
    """Inpaint where there was glare, and darken `prediction` to that result's low frequencies.

    The finer structure stays the person's own. `interocular_distance` is in pixels.
    """
    estimate, is_lens = prediction.pred_original_sample, prediction.lens_logit > 0
    excess = blur_tensor(conditioning.image - estimate, EXCESS_SIGMA * interocular_distance).amax(
        1, keepdim=True
    )
    excess *= is_lens
    peaks = excess * (
        erode_tensor(prediction.lens_logit, round(RIM_MARGIN * interocular_distance)) > 0
    )
    is_near_peak = (
        -erode_tensor(-peaks, round(PEAK_RADIUS * interocular_distance)) > MIN_PEAK_EXCESS
    )
    hole_mask = (
        -erode_tensor(-excess * is_near_peak, round(HOLE_MARGIN * interocular_distance))
        > MIN_EXCESS
    )
    if not hole_mask.any():
        return prediction
    inputs = create_hole_conditioning(estimate, hole_mask.to(estimate), conditioning.eye_heatmap)
    [step] = sample_inpainting(denoiser, inputs, step_count=1, seed=0)
    change = blur_tensor(
        step.prediction.pred_original_sample - estimate, CORRECTION_SIGMA * interocular_distance
    )
    return prediction._replace(pred_original_sample=estimate + change.clamp(max=0))
