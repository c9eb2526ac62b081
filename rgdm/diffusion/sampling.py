"""The reverse process: algorithm 1 of the RGDM paper."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from rgdm.diffusion.conditioning import Conditioning, InpaintingPrediction
from rgdm.diffusion.scheduler import (
    add_noise,
    blend_masked,
    get_alpha_prod,
    get_timesteps,
    sample_posterior,
)

type DenoiseFunction = Callable[[Tensor, Tensor, Conditioning], InpaintingPrediction]

CORRECTION_TIMESTEP = 175  # noisy enough to erase a faint frame from the sample


class SamplingStep(NamedTuple):
    """One denoiser pass."""

    step_index: int  # from 0; passes repeat an index when resampling
    sample: Tensor  # x_t, the pass's input
    prediction: InpaintingPrediction  # clamped to [-1, 1], with the known pixels restored


def sample_inpainting(
    denoise: DenoiseFunction,
    conditioning: Conditioning,
    step_count: int,
    seed: int,
    resampling_count: int = 1,
) -> Iterator[SamplingStep]:
    """Yield every denoiser pass. The last `pred_original_sample` is the result.

    All crops of a batch share their noise, so the arms of an ablation differ only in their
    conditioning. Each step but the last runs `resampling_count` times, as in RePaint.
    """
    known, edit_mask = conditioning.image, conditioning.edit_mask
    generator = torch.Generator().manual_seed(seed)  # on the CPU: equal noise on every device

    def sample_noise() -> Tensor:
        return torch.randn(known.shape[1:], generator=generator).to(known.device)

    timesteps = torch.tensor([*get_timesteps(step_count), -1], device=known.device)
    sample = blend_masked(edit_mask, sample_noise(), known)
    for step_index in range(step_count):
        alpha_prod_t, alpha_prod_t_prev = get_alpha_prod(timesteps[step_index : step_index + 2])
        repeat_count = resampling_count if step_index < step_count - 1 else 1
        for repeat_index in range(repeat_count):
            prediction = denoise(sample, timesteps[step_index].expand(len(known)), conditioning)
            estimate = blend_masked(edit_mask, prediction.pred_original_sample.clamp(-1, 1), known)
            yield SamplingStep(
                step_index, sample, prediction._replace(pred_original_sample=estimate)
            )
            sample = sample_posterior(
                sample, estimate, sample_noise(), alpha_prod_t, alpha_prod_t_prev
            )
            if repeat_index < repeat_count - 1:
                sample = add_noise(sample, sample_noise(), alpha_prod_t / alpha_prod_t_prev)
            sample = blend_masked(edit_mask, sample, known)


def sample_correction(
    denoise: DenoiseFunction, conditioning: Conditioning, seed: int
) -> InpaintingPrediction:
    """Run one pass from the noised `conditioning.image`, which is an earlier estimate.

    The pass is mirrored, so that the network does not repeat the errors of that estimate.
    """
    conditioning = Conditioning(*(tensor.flip(3) for tensor in conditioning))
    image, edit_mask = conditioning.image, conditioning.edit_mask
    noise = torch.randn(image.shape[1:], generator=torch.Generator().manual_seed(seed))
    timesteps = torch.full((len(image),), CORRECTION_TIMESTEP, device=image.device)
    sample = add_noise(image, noise.to(image.device), get_alpha_prod(timesteps))
    prediction = denoise(blend_masked(edit_mask, sample, image), timesteps, conditioning)
    estimate = blend_masked(edit_mask, prediction.pred_original_sample.clamp(-1, 1), image)
    prediction = prediction._replace(pred_original_sample=estimate)
    return InpaintingPrediction(*(tensor.flip(3) for tensor in prediction))
