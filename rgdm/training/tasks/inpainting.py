"""The data and the losses that the denoiser and the refiner share.

A batch holds synthetic examples, whose target is known, followed by real faces with glasses.
"""

import math
from abc import abstractmethod
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._pytree import tree_map

from rgdm.data.inpainting_examples import InpaintingExampleGenerator
from rgdm.diffusion.conditioning import InpaintingPrediction
from rgdm.diffusion.scheduler import blend_masked
from rgdm.preprocessing.alignment import AlignmentTemplate
from rgdm.preprocessing.types import Image
from rgdm.training import losses
from rgdm.training.discriminator import Discriminator, DiscriminatorInput, HeadWeights
from rgdm.training.feature_extractors import ResNetFeatures, VggFeatures
from rgdm.training.inpainting_batch import (
    ExampleTensors,
    InpaintingBatch,
    ReplayBuffer,
    collate_examples,
    create_batch,
    flip_randomly,
)
from rgdm.training.tasks.base import Task, TaskContext
from rgdm.utils.device import get_device
from rgdm.utils.tensors import tensor_to_images
from rgdm.utils.visualization import make_grid

ADVERSARIAL_RAMP = 0.08, 0.14  # fractions of the run
STRUCTURE_LOSS_INTEROCULAR_DISTANCE = 44  # pixels; the resolution of the losses with windows
LENS_DARKENING_DISCOUNT = 0.7
MIN_GLARE, FULL_GLARE = 0.06, 0.25  # the brightening of a pixel, in a range of 2
REPLAY_CAPACITY = 128  # batches
DEV_EXAMPLE_COUNT = 24  # of each kind
LOSS_WEIGHTS = {
    "pixels": 1.0,
    "chroma": 3.0,
    "glare": 0.3,
    "gradients": 0.6,
    "flat_regions": 5.0,
    "edge_correlation": 2.5,
    "distillation": 2.0,
    "visibility": 0.3,
    "lens": 0.4,
    "resnet": 0.6,
    "vgg": 0.45,
    "adversarial_features": 0.1,
    "adversarial_patch": 0.05,
    "adversarial_eye": 0.02,
    "discriminator_features": 1.0,
    "discriminator_patch": 1.0,
    "discriminator_eye": 1.0,
}


class InpaintingTask[Network: nn.Module](Task[Network]):
    """Reconstruction losses on synthetic examples, and adversarial losses on all."""

    learning_rate = 1e-3
    prefers_bfloat16 = True
    real_fraction: float
    discriminator_width = 32
    uses_vgg = False
    filters_nyquist = False  # before the perceptual and adversarial losses
    reuse_count = 1  # how often an example is trained on, on average

    def __init__(
        self,
        network: Network,
        config: dict[str, Any],
        context: TaskContext,
        template: AlignmentTemplate,
        min_source_size: int = 0,
    ) -> None:
        super().__init__(network, config)
        self._load_generator = partial(
            InpaintingExampleGenerator.load,
            context.data_directory,
            cache_directory=context.cache_directory,
            registry=context.registry,
            template=template,
            min_source_size=min_source_size,
        )
        self.discriminator = Discriminator(self.discriminator_width, template.interocular_distance)
        self.resnet = ResNetFeatures()
        self.vgg = VggFeatures() if self.uses_vgg else None
        # Last, since it consumes random numbers only if it has to load models for pseudo-labels.
        self.generator = self._load_generator(split="train")
        self._pooling_size = max(
            1, round(template.interocular_distance / STRUCTURE_LOSS_INTEROCULAR_DISTANCE)
        )
        self._replay_buffers: list[ReplayBuffer] = []
        self._compute_losses = self.compute_losses

    @property
    def real_count(self) -> int:
        has_real_examples = self.generator.has_real_examples
        return math.ceil(self.batch_size * self.real_fraction) if has_real_examples else 0

    @property
    def synthetic_count(self) -> int:
        return self.batch_size - self.real_count

    @abstractmethod
    def predict(self, batch: InpaintingBatch) -> InpaintingPrediction:
        """Run the network that is being trained."""

    @abstractmethod
    def inpaint(self, network: Network, batch: InpaintingBatch) -> Tensor:
        """Return the results of `network` in inference, N x 3 x H x W in [-1, 1]."""

    def create_optimizers(self) -> list[torch.optim.Optimizer]:
        return [*super().create_optimizers(), self.discriminator.create_optimizer()]

    def sample_batch(self, rng: Generator, progress: float) -> ExampleTensors:
        synthetic_count, real_count = self._get_new_example_counts()
        examples = [self.generator.generate_synthetic(rng) for _ in range(synthetic_count)]
        examples += [self.generator.generate_real(rng) for _ in range(real_count)]
        return collate_examples(examples)

    def prepare_inputs(self, batch: ExampleTensors, progress: float) -> tuple[Any, ...]:
        device = get_device(self.network)
        examples = {name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()}
        if self.reuse_count > 1:
            examples = self._replay(examples)
        return examples, torch.full((), progress, device=device)

    def forward(self, examples: ExampleTensors, progress: Tensor) -> dict[str, Tensor]:
        batch = create_batch(flip_randomly(examples), progress.device)
        weights = self.discriminator.compute_weights()
        values = self._compute_losses(self.predict(batch), batch, weights)
        return losses.weight_losses(values, LOSS_WEIGHTS, progress, ADVERSARIAL_RAMP)

    def compute_losses(
        self,
        prediction: InpaintingPrediction,
        batch: InpaintingBatch,
        discriminator_weights: dict[str, HeadWeights],
    ) -> dict[str, Tensor]:
        """Return the unweighted losses, by their keys in `LOSS_WEIGHTS`."""
        count, edit_mask = self.synthetic_count, batch.conditioning.edit_mask
        result = blend_masked(edit_mask, prediction.pred_original_sample, batch.image)
        values = self._compute_pixel_losses(prediction, result, batch)

        target, image = batch.target, batch.image
        if self.filters_nyquist:
            result, target, image = map(losses.filter_nyquist, (result, target, image))
        features, target_features = self.resnet.extract_shifted(result, target)
        values["resnet"] = losses.relative_feature_loss(
            [level[:count] for level in features], [level[:count] for level in target_features]
        )
        if self.vgg is not None:
            values["vgg"] = losses.unit_feature_loss(
                self.vgg(result[:count]), self.vgg(target[:count])
            )

        # Most masked pixels are copied, so generated ones and the eyes have a larger weight.
        weight = edit_mask * (1.2 - prediction.gain.detach().clamp(0, 1))
        weight = weight * batch.loss_weight.clamp(min=1)
        fake = DiscriminatorInput(result, features, batch.eyes, weight)
        real = DiscriminatorInput(target, target_features, batch.target_eyes, weight)
        detached_fake = self._add_residual_frames(tree_map(Tensor.detach, fake), image)
        return values | self.discriminator.compute_losses(
            fake, detached_fake, real, discriminator_weights
        )

    def render_samples(self, network: Network) -> Image:
        batch = create_batch(self._dev_examples, get_device(network))
        pairs = torch.cat([batch.conditioning.image, self.inpaint(network, batch)], dim=3)
        return make_grid(list(tensor_to_images(pairs)), max(1, 1728 // pairs.shape[3]))

    def _compute_pixel_losses(
        self, prediction: InpaintingPrediction, result: Tensor, batch: InpaintingBatch
    ) -> dict[str, Tensor]:
        count, conditioning = self.synthetic_count, batch.conditioning
        area = conditioning.edit_mask.mean() + 1e-3
        weight = batch.loss_weight * conditioning.edit_mask
        # A real face is held to its input. Its lenses may have glare, so darkening costs less.
        error = result - torch.cat([batch.target[:count], batch.image[count:]])
        is_real = torch.arange(len(error), device=error.device).view(-1, 1, 1, 1) >= count
        discount = LENS_DARKENING_DISCOUNT * batch.lens_mask * (is_real & (error < 0))
        is_known = 1 - conditioning.hole_mask
        visibility_weight = weight.clamp(max=1) * is_known * (1 - discount.amax(1, keepdim=True))
        pooled_error, pooled_target, pooled_image, pooled_occlusion = (
            F.avg_pool2d(tensor[:count], self._pooling_size)
            for tensor in (error, batch.target, batch.image, (1 - batch.visibility) * is_known)
        )
        edge_correlation = losses.edge_correlation_loss(
            pooled_error, pooled_image, pooled_occlusion
        )
        # Glare covers too few pixels for the other losses to notice it.
        brightening = (
            (batch.image - batch.target).amax(1, keepdim=True) * batch.lens_mask * is_known
        )
        glare = ((brightening[:count] - MIN_GLARE) / (FULL_GLARE - MIN_GLARE)).clamp(0, 1)
        # The root gives a small spot on an eye nearly the weight of a veil over the whole lens.
        glare = glare / (glare.sum((2, 3), keepdim=True) + 1e-3 * glare[0].numel()).sqrt()
        return {
            "pixels": (error.abs() * weight * (1 - discount)).mean() / area,
            "chroma": losses.chroma_loss(error, weight * (1 - batch.lens_mask * is_real)) / area,
            "glare": (error[:count].abs().mean(1, keepdim=True) * glare).sum()
            / (glare.sum() + 1e-3),
            "gradients": losses.gradient_loss(error[:count]) / area,
            "flat_regions": losses.flat_region_loss(pooled_error, pooled_target) / area,
            "edge_correlation": edge_correlation / area,
            "visibility": F.binary_cross_entropy_with_logits(
                prediction.visibility_logit, batch.visibility, visibility_weight
            ),
            "lens": F.binary_cross_entropy_with_logits(
                prediction.lens_logit, batch.lens_mask, batch.lens_weight
            ),
        }

    def _add_residual_frames(self, fake: DiscriminatorInput, image: Tensor) -> DiscriminatorInput:
        """Append results blended with their real glasses, the fault that must be detected."""
        count = (self.real_count + 1) // 2
        if not count:
            return fake
        opacity = 0.12 + 0.4 * torch.rand(count, 1, 1, 1, device=image.device)
        blended = fake.images[-count:].lerp(image[-count:], opacity)
        extra = DiscriminatorInput(
            blended, self.resnet(blended), fake.eyes[-count:], fake.weight[-count:]
        )
        combined: DiscriminatorInput = tree_map(lambda *parts: torch.cat(parts), fake, extra)
        return combined

    def _get_new_example_counts(self) -> list[int]:
        counts = self.synthetic_count, self.real_count
        return [math.ceil(count / self.reuse_count) for count in counts]

    def _replay(self, examples: ExampleTensors) -> ExampleTensors:
        """Store the new `examples`, and return a full batch from all stored ones."""
        counts, new_counts = (self.synthetic_count, self.real_count), self._get_new_example_counts()
        if not self._replay_buffers:
            self._replay_buffers = [ReplayBuffer(REPLAY_CAPACITY * count) for count in counts]
        parts = []
        for kind, (buffer, count) in enumerate(zip(self._replay_buffers, counts, strict=True)):
            if count:
                buffer.add(
                    {name: tensor.split(new_counts)[kind] for name, tensor in examples.items()}
                )
                parts.append(buffer.sample(count))
        return {name: torch.cat([part[name] for part in parts]) for name in examples}

    @cached_property
    def _dev_examples(self) -> ExampleTensors:
        generator, rng = self._load_generator(split="dev"), np.random.default_rng(0)
        examples = [generator.generate_synthetic(rng) for _ in range(DEV_EXAMPLE_COUNT)]
        if generator.has_real_examples:
            examples += [generator.generate_real(rng) for _ in range(DEV_EXAMPLE_COUNT)]
        return collate_examples(examples)
