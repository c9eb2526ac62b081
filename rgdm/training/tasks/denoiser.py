"""The denoiser's recipes: one for a CPU, and a larger one for a GPU."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from rgdm.diffusion.conditioning import Conditioning, InpaintingPrediction
from rgdm.diffusion.sampling import sample_inpainting
from rgdm.diffusion.scheduler import TIMESTEP_COUNT, add_noise, blend_masked, get_alpha_prod
from rgdm.models.denoiser import Denoiser
from rgdm.training import losses
from rgdm.training.discriminator import HeadWeights
from rgdm.training.inpainting_batch import InpaintingBatch
from rgdm.training.tasks.base import TaskContext
from rgdm.training.tasks.inpainting import InpaintingTask

SELF_CONDITIONED_FRACTION = 0.22  # of the synthetic examples
SELF_CONDITIONED_TIMESTEPS = 70, 180
CONTINUED_HEAD_RATE_FACTOR = 0.1
DISTILLATION_TOLERANCE = 0.025  # in a range of 2; lets the network erase the teacher's faint frames
CUDA_REUSE_COUNT = 3  # a GPU consumes examples faster than its machine's cores generate them


class DenoiserTask(InpaintingTask[Denoiser]):
    architecture = "denoiser"
    step_count = 60_000
    batch_size = 16
    learning_rate = 6e-4
    real_fraction = 0.25
    # A photo's finest detail is mostly noise, which the network could imitate with a checkerboard.
    filters_nyquist = True
    supports_cuda_graph = True
    default_config: ClassVar[dict[str, Any]] = {
        "width": 144,
        "height": 64,
        "eye_y": 26,
        "interocular_distance": 44,
        "widths": [32, 80, 160, 256],
        "down_depths": [1, 1, 2, 1],
        "up_depths": [1, 2, 2, 1],
    }

    def __init__(self, context: TaskContext) -> None:
        config = dict(context.initial_config or self.default_config)
        config["prediction_type"] = "sample"
        network = Denoiser(**config)
        super().__init__(network, config, context, network.template)
        self._denoise = network.forward
        self.teacher = context.load_denoiser()
        if context.registry.device.type == "cuda":
            self.reuse_count = CUDA_REUSE_COUNT
        # A trained head has large inputs, so at the full rate the output's color oscillates.
        factor = CONTINUED_HEAD_RATE_FACTOR if context.initial_config else 1
        self._head_learning_rate = factor * self.learning_rate

    def create_optimizers(self) -> list[torch.optim.Optimizer]:
        muon, adam, *others = super().create_optimizers()
        weight, [group] = self.network.head.weight, adam.param_groups
        group["params"] = [parameter for parameter in group["params"] if parameter is not weight]
        adam.add_param_group({"params": [weight], "lr": self._head_learning_rate})
        return [muon, adam, *others]

    def predict(self, batch: InpaintingBatch) -> InpaintingPrediction:
        """Noise the target, or for some examples the network's own estimate, and denoise it.

        Its own estimate teaches the network to correct its first step. A real face has no target,
        so it starts from that estimate or from pure noise.
        """
        count, image = self.synthetic_count, batch.image
        rows = slice(round(count * (1 - SELF_CONDITIONED_FRACTION)), count + self.real_count // 2)
        timesteps = _sample_timesteps(len(image), image.device)
        timesteps[rows] = torch.randint_like(timesteps[rows], *SELF_CONDITIONED_TIMESTEPS)
        timesteps[rows.stop :] = TIMESTEP_COUNT - 1
        original_sample = torch.cat([batch.target[:count], image[count:]])
        if rows.start < rows.stop:
            # Hidden eyes stay the target's. Otherwise the network would learn to ignore x_t there.
            is_hidden = batch.lens_mask * (1 - batch.visibility) + batch.conditioning.hole_mask
            estimate = estimate_original_sample(
                self.network, Conditioning(*(x[rows] for x in batch.conditioning))
            )
            original_sample[rows] = estimate.lerp(
                original_sample[rows], is_hidden[rows].clamp(0, 1)
            )
        sample = add_noise(original_sample, torch.randn_like(image), get_alpha_prod(timesteps))
        sample = blend_masked(batch.conditioning.edit_mask, sample, image)
        return self._denoise(sample, timesteps, batch.conditioning)

    def compute_losses(
        self,
        prediction: InpaintingPrediction,
        batch: InpaintingBatch,
        discriminator_weights: dict[str, HeadWeights],
    ) -> dict[str, Tensor]:
        values = super().compute_losses(prediction, batch, discriminator_weights)
        if self.real_count:
            values["distillation"] = self.compute_distillation_loss(
                prediction.pred_original_sample, batch
            )
        return values

    def inpaint(self, network: Denoiser, batch: InpaintingBatch) -> Tensor:
        *_, last_step = sample_inpainting(network, batch.conditioning, step_count=2, seed=0)
        return last_step.prediction.pred_original_sample

    def compute_distillation_loss(self, result: Tensor, batch: InpaintingBatch) -> Tensor:
        """Return the coarse difference from the teacher's result where real faces have no target.

        There, the discriminator alone would in time draw other brows and another nose.
        """

        def resize_real(tensor: Tensor) -> Tensor:
            real = tensor[self.synthetic_count :]
            return F.adaptive_avg_pool2d(real, self.teacher.template.size[::-1])

        conditioning = Conditioning(*map(resize_real, batch.conditioning))
        error = resize_real(result) - estimate_original_sample(self.teacher, conditioning)
        weight = conditioning.edit_mask * resize_real(1.0 * (batch.loss_weight == 0))
        excess = (losses.box_filter(error * weight, 3).abs() - DISTILLATION_TOLERANCE).relu()
        return self.real_fraction * excess.mean() / (conditioning.edit_mask.mean() + 1e-3)


class LargeDenoiserTask(DenoiserTask):
    step_count = 40_000
    batch_size = 48
    learning_rate = 1e-3
    discriminator_width = 64
    uses_vgg = True
    reuse_count = CUDA_REUSE_COUNT
    default_config: ClassVar[dict[str, Any]] = {
        "width": 288,
        "height": 128,
        "eye_y": 52,
        "interocular_distance": 88,
        "widths": [48, 96, 192, 256, 320],
        "down_depths": [1, 1, 2, 2, 1],
        "up_depths": [1, 2, 3, 2, 1],
        "detail_widths": [18, 24],
        "use_rms_norm": True,
    }

    def compile_functions(self) -> None:
        self._denoise = torch.compile(self.network.forward, dynamic=False)
        self._compute_losses = torch.compile(self.compute_losses, dynamic=False)


@torch.no_grad()
def estimate_original_sample(network: Denoiser, conditioning: Conditioning) -> Tensor:
    """Return the first sampling step's estimate, to which the noise contributes nothing."""
    sample = conditioning.image * (1 - conditioning.edit_mask)
    timesteps = torch.full((len(sample),), TIMESTEP_COUNT - 1, device=sample.device)
    prediction: InpaintingPrediction = network(sample, timesteps, conditioning)
    return prediction.pred_original_sample.clamp(-1, 1)


def _sample_timesteps(count: int, device: torch.device) -> Tensor:
    """Favor high timesteps, since low ones reveal the target: over a third are pure noise."""
    fraction = 1.25 * torch.rand(count, device=device) ** 0.5
    return (TIMESTEP_COUNT * fraction).long().clamp(max=TIMESTEP_COUNT - 1)
