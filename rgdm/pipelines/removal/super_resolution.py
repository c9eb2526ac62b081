"""Runs the refiner, in inference and in training, and decides which input detail is kept."""

from torch import Tensor

from rgdm.diffusion.conditioning import Conditioning, InpaintingPrediction
from rgdm.diffusion.scheduler import blend_masked
from rgdm.models.refiner import Refiner, upsample
from rgdm.utils.tensors import blur_tensor, erode_tensor, rgb_to_luma

REMOVED_EDGE_CONTRAST = 5 / 127.5  # from this loss of local contrast, no detail is kept


def get_visibility(prediction: InpaintingPrediction, hole_mask: Tensor) -> Tensor:
    """Return the probability that each input pixel shows the face, N x 1 x H x W."""
    return prediction.visibility_logit.sigmoid() * (1 - hole_mask)


def estimate_detail_weights(
    image: Tensor,
    inpainted: Tensor,
    visibility: Tensor,
    gain: Tensor,
    edit_mask: Tensor,
    glasses_mask: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return the fraction of the input's sub-pixel detail to keep, in [0, 1], and its gain.

    `image` and `inpainted` are N x 3 x H x W in [-1, 1]. All other tensors are N x 1 x H x W.
    """
    gain = 1 + edit_mask * (gain.clamp(1, 2) - 1)
    input_contrast, output_contrast = (
        (luma - blur_tensor(luma, 1.2)).abs() for luma in map(rgb_to_luma, (image, inpainted))
    )
    # An edge that inpainting removed, such as a wire or a rim, is also present in the detail.
    removed_contrast = blur_tensor(gain * input_contrast - output_contrast, 0.8)
    weight = (2.5 * visibility - 1).clamp(0, 1)
    weight = weight * (2 - 2 * removed_contrast / REMOVED_EDGE_CONTRAST).clamp(0, 1)
    # A rim that is thinner than one pixel lies just inside the boundary of `glasses_mask`.
    rim_mask = glasses_mask - erode_tensor(glasses_mask, 2)
    weight = erode_tensor(weight, 1) * (1 - rim_mask)
    return blur_tensor(1 + edit_mask * (weight - 1), 0.6), gain


def super_resolve(
    refiner: Refiner,
    conditioning: Conditioning,
    prediction: InpaintingPrediction,
    image: Tensor,
    high_resolution_image: Tensor,
    noise: Tensor,
) -> InpaintingPrediction:
    """Return the denoiser's `prediction` at twice its resolution.

    Args:
        refiner: the network.
        conditioning, prediction: the denoiser's input and output, of size H x W.
        image: the crop with no pixel hidden, N x 3 x H x W in [-1, 1].
        high_resolution_image: the same crop, N x 3 x 2H x 2W.
        noise: N x 1 x H x W, standard normal.
    """
    edit_mask = conditioning.edit_mask
    visibility = get_visibility(prediction, conditioning.hole_mask)
    inpainted = blend_masked(edit_mask, prediction.pred_original_sample.clamp(-1, 1), image)
    detail_weight, detail_gain = estimate_detail_weights(
        image, inpainted, visibility, prediction.gain, edit_mask, conditioning.glasses_mask
    )
    # The detail of an opaque lens holds nothing of the face.
    transmission = upsample((8 * visibility + 1 - edit_mask).clamp(max=1), "bilinear")
    detail = (high_resolution_image - upsample(image)) * transmission
    output: InpaintingPrediction = refiner(
        inpainted, detail_weight, detail_gain, conditioning, detail, noise
    )
    return output
