"""The eye restorer's recipe. It needs no other network's results, so its steps are cheap."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from rgdm.data.eye_examples import EyeExampleGenerator
from rgdm.models.eye_pair_unet import EYE_CENTER, EYE_TEMPLATE, EyePairUnet, stack_eyes
from rgdm.preprocessing.types import Image
from rgdm.training import losses
from rgdm.training.discriminator import Discriminator, DiscriminatorInput
from rgdm.training.feature_extractors import ResNetFeatures
from rgdm.training.tasks.base import TaskContext
from rgdm.training.tasks.eye_pair import EyePairTask
from rgdm.utils.device import get_device
from rgdm.utils.tensors import images_to_tensor, tensor_to_images
from rgdm.utils.visualization import make_grid

DEFAULT_CONFIG: dict[str, Any] = {
    "widths": [32, 64, 128],
    "down_depths": [0, 1, 1],
    "up_depths": [2, 2, 1],
    "compares_eyes": True,
}
DISCRIMINATOR_START, ADVERSARIAL_RAMP = 0.1, (0.11, 0.16)  # fractions of the run
DISCRIMINATOR_WIDTH = 24
EYE_BOX_SCALE = 0.65  # confines the eye discriminator to the iris and the eyelids
LOSS_WEIGHTS = {
    "pixels": 1.0,
    "gradients": 0.6,
    "resnet": 0.6,
    "adversarial_features": 0.05,
    "adversarial_patch": 0.02,
    "adversarial_eye": 0.03,
    "discriminator_features": 1.0,
    "discriminator_patch": 1.0,
    "discriminator_eye": 1.0,
}


class EyeRestorerTask(EyePairTask):
    architecture = "eye-restorer"
    step_count = 6000
    batch_size = 8  # faces
    learning_rate = 1.5e-3
    dev_example_count = 32

    def __init__(self, context: TaskContext) -> None:
        super().__init__(context, DEFAULT_CONFIG, EyeExampleGenerator)
        self.discriminator = Discriminator(
            DISCRIMINATOR_WIDTH, EYE_BOX_SCALE * EYE_TEMPLATE.interocular_distance
        )
        self.resnet = ResNetFeatures()
        self.generator = self.load_generator("train")

    def create_optimizers(self) -> list[torch.optim.Optimizer]:
        return [*super().create_optimizers(), self.discriminator.create_optimizer()]

    def forward(self, examples: Tensor, progress: float) -> dict[str, Tensor]:
        eyes, target = images_to_tensor(examples, get_device(self.network)).split(3, dim=1)
        result = self.network(eyes)
        values = dict.fromkeys(LOSS_WEIGHTS, result.new_zeros(()))
        values["pixels"] = (result - target).abs().mean()
        values["gradients"] = losses.gradient_loss(result - target)
        result, target = stack_eyes(result), stack_eyes(target)
        features, target_features = self.resnet.extract_shifted(result, target)
        values["resnet"] = losses.relative_feature_loss(features, target_features)
        if progress >= DISCRIMINATOR_START:
            centers = torch.tensor(EYE_CENTER + [[0, 0], [0, EYE_TEMPLATE.height]]).to(result)
            centers, weight = centers.expand(len(result), 2, 2), torch.ones_like(result[:, :1])
            fake = DiscriminatorInput(result, features, centers, weight)
            real = DiscriminatorInput(target, target_features, centers, weight)
            weights = self.discriminator.compute_weights()
            values |= self.discriminator.compute_losses(
                fake, tree_map(Tensor.detach, fake), real, weights
            )
        return losses.weight_losses(values, LOSS_WEIGHTS, progress, ADVERSARIAL_RAMP)

    def render_samples(self, network: EyePairUnet) -> Image:
        eyes, target = images_to_tensor(self.dev_examples, get_device(network)).split(3, dim=1)
        rows = torch.cat([eyes, network(eyes), target], dim=3)
        return make_grid(list(tensor_to_images(stack_eyes(rows))), 4)
