"""The inpainting stage: arrays become tensors, the networks run, and tensors become arrays."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rgdm.diffusion.conditioning import (
    Conditioning,
    InpaintingPrediction,
    create_conditioning,
)
from rgdm.diffusion.sampling import SamplingStep, sample_correction, sample_inpainting
from rgdm.diffusion.scheduler import blend_masked
from rgdm.models.denoiser import Denoiser
from rgdm.models.eye_pair_unet import EyePairUnet
from rgdm.models.refiner import SCALE_FACTOR, Refiner, upsample
from rgdm.options import RemovalOptions
from rgdm.pipelines.removal.eye_crop import upsample_crop
from rgdm.pipelines.removal.eye_restoration import restore_eyes
from rgdm.pipelines.removal.eye_transfer import paste_reference
from rgdm.pipelines.removal.eye_visibility import estimate_eye_visibility
from rgdm.pipelines.removal.glare import restrict_to_glare
from rgdm.pipelines.removal.reference import Reference
from rgdm.pipelines.removal.resampling import warp_to_float
from rgdm.pipelines.removal.residual_glare import remove_residual_glare
from rgdm.pipelines.removal.super_resolution import (
    estimate_detail_weights,
    get_visibility,
    super_resolve,
)
from rgdm.pipelines.removal.trace_removal import remove_traces
from rgdm.pipelines.removal.types import EyeCrop, InpaintingOutput, ReferenceLayer
from rgdm.preprocessing.alignment import get_scale_factor, transform_points
from rgdm.preprocessing.errors import ModelError
from rgdm.preprocessing.exposure import ColorNormalization, estimate_face_normalization
from rgdm.preprocessing.types import Array, Image, Points
from rgdm.utils.device import get_device
from rgdm.utils.tensors import blur_tensor, images_to_tensor, maps_to_tensor, tensor_to_arrays

type StepCallback = Callable[[SamplingStep], object]

MAX_SUPER_RESOLVED_SCALE = 0.8  # crop pixels per source pixel
MIN_REFERENCE_SCALE = 1.3  # below it, a reference has less detail than the refiner generates
PASTE_WEIGHT_EXPONENT = 4  # confines the unharmonized region to where the paste is opaque
HATCHING_SIGMA = 0.7  # in the denoiser's pixels
MAX_RESIDUAL_OCCLUSION = 0.45  # a frame that is still visible gives nearly 1


class InpaintingNetworks(NamedTuple):
    denoiser: Denoiser
    refiner: Refiner
    trace_remover: EyePairUnet
    eye_restorer: EyePairUnet


class _CropTensors(NamedTuple):
    """An `EyeCrop`, repeated for each item of a batch; see `Conditioning` for the shapes."""

    image: Tensor
    edit_mask: Tensor
    glasses_mask: Tensor


@torch.inference_mode()
def inpaint(
    networks: InpaintingNetworks,
    image: Image,
    crop: EyeCrop,
    target_eyes: Sequence[Points | None],
    options: RemovalOptions,
    callback: StepCallback,
    references: Sequence[Reference] = (),
) -> list[InpaintingOutput]:
    """Inpaint one crop once for each item of `target_eyes`, as one batch.

    Args:
        networks: all on one device.
        image: the source image, H x W x 3, `uint8`.
        crop: at the denoiser's resolution.
        target_eyes: 2 x 2 (x, y) eye centers in `image`; None withholds the landmarks.
        options: all but `landmarks` apply.
        callback: called after each denoiser pass.
        references: one of these supplies the eyes that would be generated. They require a single
            item in `target_eyes`.
    """
    denoiser, refiner, trace_remover, eye_restorer = networks
    if denoiser.predicts_noise and options.mode != "paper":
        raise ModelError(
            "These weights follow the published recipe, which has only the paper mode."
        )
    device = get_device(denoiser)
    normalization = estimate_face_normalization(image, crop.face.landmarks)
    inputs = _create_inputs(image, crop, normalization, len(target_eyes), device)
    eyes = np.array([crop.face.eyes if points is None else points for points in target_eyes])
    conditioning = create_conditioning(
        *inputs,
        inputs.edit_mask * (options.mode == "paper"),
        torch.from_numpy(transform_points(eyes, crop.transform)).to(inputs.image),
        torch.tensor([points is not None for points in target_eyes], device=device),
    )
    prediction, residual_occlusion = _denoise(denoiser, conditioning, crop, options, callback)
    is_eye_generated, is_eye_clear = estimate_eye_visibility(prediction, conditioning, crop)
    if options.mode == "glare":
        prediction = remove_residual_glare(
            denoiser, conditioning, prediction, crop.interocular_distance
        )
    layer = None
    if references and is_eye_generated.any():
        [estimate] = tensor_to_arrays(prediction.pred_original_sample)
        pasted, layer = paste_reference(references, crop, estimate, is_eye_clear[0].tolist())
        prediction = _harmonize(denoiser, prediction, pasted, layer, options.seed)

    hole_mask, lens_logit = conditioning.hole_mask, prediction.lens_logit
    if options.mode == "paper":  # the denoiser cannot see the lenses
        lens_logit = torch.full_like(lens_logit, -1)
    if get_scale_factor(crop.transform) <= MAX_SUPER_RESOLVED_SCALE:
        crop, coarse_image = upsample_crop(crop, SCALE_FACTOR), inputs.image
        inputs = _create_inputs(image, crop, normalization, len(target_eyes), device)
        prediction = _refine(refiner, conditioning, prediction, coarse_image, inputs.image, layer)
        hole_mask, lens_logit = upsample(hole_mask, "nearest"), upsample(lens_logit, "bilinear")
    inpainted = prediction.pred_original_sample.clamp(-1, 1)
    weights = estimate_detail_weights(
        inputs.image,
        inpainted,
        get_visibility(prediction, hole_mask),
        prediction.gain,
        inputs.edit_mask,
        inputs.glasses_mask,
    )
    outputs = [
        InpaintingOutput(
            crop,
            normalization,
            original,
            result,
            weight,
            gain,
            layer,
            is_invented,
            lens_mask,
            may_show_glasses=residual_occlusion > MAX_RESIDUAL_OCCLUSION,
        )
        for is_invented, original, result, weight, gain, lens_mask in zip(
            (is_eye_generated.any(dim=1) & (layer is None)).tolist(),
            tensor_to_arrays(inputs.image),
            tensor_to_arrays(inpainted),
            *(tensor[:, 0].cpu().numpy() for tensor in (*weights, lens_logit >= 0)),
            strict=True,
        )
    ]
    if layer is not None:
        return outputs
    if options.mode != "paper":
        outputs = list(map(partial(remove_traces, trace_remover), outputs, eyes))
    if options.mode == "glare":
        return list(map(restrict_to_glare, outputs))
    return list(map(partial(restore_eyes, eye_restorer), outputs, eyes, is_eye_generated.tolist()))


def _create_inputs(
    image: Image,
    crop: EyeCrop,
    normalization: ColorNormalization,
    batch_size: int,
    device: torch.device,
) -> _CropTensors:
    pixels = normalization.apply(warp_to_float(image, crop.transform, crop.size))
    return _CropTensors(
        images_to_tensor([pixels] * batch_size, device),
        maps_to_tensor([crop.edit_mask] * batch_size, device),
        maps_to_tensor([crop.glasses_mask] * batch_size, device),
    )


def _refine(
    refiner: Refiner,
    conditioning: Conditioning,
    prediction: InpaintingPrediction,
    image: Tensor,
    high_resolution_image: Tensor,
    layer: ReferenceLayer | None,
) -> InpaintingPrediction:
    """Run `super_resolve`, except where compositing adds the detail of a reference."""
    noise = torch.randn(image.shape[2:], generator=torch.Generator().manual_seed(0))
    noise = noise.to(image.device).expand_as(conditioning.edit_mask)
    refined = super_resolve(refiner, conditioning, prediction, image, high_resolution_image, noise)
    if layer is None or layer.scale <= MIN_REFERENCE_SCALE:
        return refined
    weight = upsample(maps_to_tensor([layer.weight], image.device), "bilinear")
    return refined._replace(
        pred_original_sample=blend_masked(
            weight, upsample(prediction.pred_original_sample), refined.pred_original_sample
        )
    )


def _harmonize(
    denoiser: Denoiser,
    prediction: InpaintingPrediction,
    pasted: Array,
    layer: ReferenceLayer,
    seed: int,
) -> InpaintingPrediction:
    """Return `prediction` with the image `pasted`, after one denoiser pass conditioned on it.

    The denoiser removes the paste's seams and shifts of color as it does those of a clear lens.
    The opaque part of the paste stays as it is, since any pass loses some of the person's identity.
    """
    device, crop = get_device(denoiser), layer.crop
    weight, edit_mask, glasses_mask = (
        maps_to_tensor([values], device)
        for values in (layer.weight, crop.edit_mask, crop.glasses_mask)
    )
    conditioning = create_conditioning(
        images_to_tensor([pasted], device),
        edit_mask,
        glasses_mask,
        torch.zeros_like(weight),
        torch.from_numpy(transform_points(layer.eyes, crop.transform)[None]).to(weight),
        torch.ones(1, device=device),
    )
    harmonized = conditioning.image
    if not denoiser.predicts_noise:  # the published recipe never sees the masked pixels
        [step] = sample_inpainting(denoiser, conditioning, 1, seed)
        harmonized = step.prediction.pred_original_sample.lerp(
            harmonized, weight**PASTE_WEIGHT_EXPONENT
        )
    return prediction._replace(
        pred_original_sample=harmonized,
        visibility_logit=(prediction.visibility_logit.sigmoid() * (1 - weight)).logit(),
        gain=prediction.gain * (1 - weight),
    )


def _denoise(
    denoiser: Denoiser,
    conditioning: Conditioning,
    crop: EyeCrop,
    options: RemovalOptions,
    callback: StepCallback,
) -> tuple[InpaintingPrediction, float]:
    """Return the last estimate with the first pass's maps, which depend only on the input.

    The second value is the residual occlusion of `_correct`, or 1 in paper mode.
    """
    steps = sample_inpainting(
        denoiser, conditioning, options.steps, options.seed, options.resampling
    )
    step = first_step = next(steps)
    callback(step)
    are_eyes_generated, are_eyes_clear = False, True
    if options.mode == "keep-eyes":
        eyes = estimate_eye_visibility(step.prediction, conditioning, crop)
        are_eyes_generated, are_eyes_clear = (bool(flags.all()) for flags in eyes)
    is_corrected = options.mode != "paper"
    # The correction replaces the last step, unless that step draws the eyes that a seed varies.
    if is_corrected and not are_eyes_generated:
        steps = islice(steps, max((options.steps - 1) * options.resampling - 1, 0))
    for step in steps:
        callback(step)
    prediction = first_step.prediction._replace(
        pred_original_sample=step.prediction.pred_original_sample
    )
    if not is_corrected:
        return prediction, 1
    prediction, residual_occlusion = _correct(denoiser, conditioning, prediction, options.seed)
    if not are_eyes_clear:
        prediction = _smooth_generated_pixels(prediction, conditioning)
    callback(SamplingStep(options.steps - 1, step.sample, prediction))
    return prediction, residual_occlusion


def _smooth_generated_pixels(
    prediction: InpaintingPrediction, conditioning: Conditioning
) -> InpaintingPrediction:
    """Blur away the fine hatching that the denoiser draws behind dark lenses."""
    image = prediction.pred_original_sample
    weight = conditioning.edit_mask * (1 - prediction.visibility_logit.sigmoid())
    smoothed = blend_masked(weight, blur_tensor(image, HATCHING_SIGMA), image)
    return prediction._replace(pred_original_sample=smoothed)


def _correct(
    denoiser: Denoiser, conditioning: Conditioning, first: InpaintingPrediction, seed: int
) -> tuple[InpaintingPrediction, float]:
    """Run one step conditioned on the `first` result, which removes residual frames and seams.

    The second value is the highest local probability, in [0, 1], that `first` still has a frame.
    """
    image, visibility = first.pred_original_sample, first.visibility_logit.sigmoid()
    second = sample_correction(denoiser, conditioning._replace(image=image), seed)
    # Where the face was visible, a low-frequency change would alter its identity.
    change = blur_tensor(second.pred_original_sample - image, 2)
    change = change * blur_tensor(visibility, 2) * conditioning.edit_mask
    occlusion = blur_tensor((-second.visibility_logit).sigmoid() * conditioning.edit_mask, 1.5)
    corrected = first._replace(
        pred_original_sample=second.pred_original_sample - change,
        visibility_logit=(visibility * second.visibility_logit.sigmoid()).logit(),
        gain=first.gain * second.gain,
    )
    return corrected, float(occlusion.max())
