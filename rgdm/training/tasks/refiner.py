"""The refiner's recipe: it trains on the denoiser's results, at twice their resolution."""

from typing import cast

import torch
from torch import Tensor
from torch.nn import functional as F

from rgdm.data.datasets import FACE_IMAGE_SIZE
from rgdm.diffusion.conditioning import InpaintingPrediction, create_conditioning
from rgdm.diffusion.scheduler import TIMESTEP_COUNT, add_noise, blend_masked, get_alpha_prod
from rgdm.models.refiner import SCALE_FACTOR, Refiner
from rgdm.pipelines.removal.super_resolution import super_resolve
from rgdm.training.inpainting_batch import InpaintingBatch
from rgdm.training.tasks.base import TaskContext
from rgdm.training.tasks.inpainting import InpaintingTask

DEFAULT_CONFIG = {"width": 80, "depth": 4}
GUIDED_TIMESTEPS = 90, 175


class RefinerTask(InpaintingTask[Refiner]):
    architecture = "refiner"
    step_count = 9400
    batch_size = 6
    real_fraction = 0.06

    def __init__(self, context: TaskContext) -> None:
        config = context.initial_config or DEFAULT_CONFIG
        denoiser = context.load_denoiser()
        template = denoiser.template.scale_to_width(SCALE_FACTOR * denoiser.template.width)
        super().__init__(
            Refiner(**config), config, context, template, SCALE_FACTOR * FACE_IMAGE_SIZE
        )
        self.denoiser = denoiser

    def predict(self, batch: InpaintingBatch) -> InpaintingPrediction:
        return self._super_resolve(self.network, batch, self.synthetic_count)

    def inpaint(self, network: Refiner, batch: InpaintingBatch) -> Tensor:
        estimate = self._super_resolve(network, batch, guided_count=0).pred_original_sample
        return blend_masked(batch.conditioning.edit_mask, estimate, batch.image)

    def _super_resolve(
        self, network: Refiner, batch: InpaintingBatch, guided_count: int
    ) -> InpaintingPrediction:
        """Run both networks. The first `guided_count` examples may start from a noised target."""
        fine = batch.conditioning
        edit_mask, hole_mask = (
            F.max_pool2d(mask, SCALE_FACTOR) for mask in (fine.edit_mask, fine.hole_mask)
        )
        image, target, glasses_mask, visibility = (
            F.avg_pool2d(tensor, SCALE_FACTOR)
            for tensor in (batch.image, batch.target, fine.glasses_mask, batch.visibility)
        )
        eyes = (batch.eyes + 0.5) / SCALE_FACTOR - 0.5
        conditioning = create_conditioning(
            image, edit_mask, glasses_mask.round(), hole_mask, eyes, batch.has_landmarks
        )

        @torch.no_grad()
        def denoise(timesteps: Tensor) -> InpaintingPrediction:
            sample = add_noise(target, torch.randn_like(target), get_alpha_prod(timesteps))
            sample = blend_masked(edit_mask, sample, image)
            return cast(InpaintingPrediction, self.denoiser(sample, timesteps, conditioning))

        timesteps = torch.randint(*GUIDED_TIMESTEPS, (len(image),), device=image.device)
        first, guided = denoise(torch.full_like(timesteps, TIMESTEP_COUNT - 1)), denoise(timesteps)
        # Generated content aligns with the target only if it starts from a noised copy of it.
        hidden_area = (edit_mask * (1 - visibility * (1 - hole_mask))).sum((1, 2, 3))
        is_guided = hidden_area / edit_mask.sum((1, 2, 3)) > 0.3 * torch.rand_like(hidden_area)
        is_guided[guided_count:] = False
        estimate = torch.where(
            is_guided.view(-1, 1, 1, 1), guided.pred_original_sample, first.pred_original_sample
        )
        prediction = first._replace(pred_original_sample=estimate)
        noise = torch.randn_like(edit_mask)
        return super_resolve(network, conditioning, prediction, image, batch.image, noise)
