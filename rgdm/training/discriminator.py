"""The discriminators: on frozen features (Projected GAN), on pixels, and on each eye (GFPGAN)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm
from torch.utils._pytree import tree_map

from rgdm.training.feature_extractors import RESNET_WIDTHS
from rgdm.training.optimizers import create_adam

type HeadWeights = list[tuple[Tensor, Tensor]]  # the weight and bias of each layer

LEARNING_RATE = 5e-4
SPECTRAL_NORM = 1.3  # above 1, to offset the attenuation of the activation function
EYE_BOX = -0.36, -0.3, 0.37, 0.245  # left, top, right, bottom, in interocular distances
# For each head: its input channel count, then each layer's relative width and stride.
HEAD_LAYOUTS: dict[str, tuple[int, list[tuple[float, int]]]] = {
    "features0": (RESNET_WIDTHS[0], [(1.5, 2), (2, 2)]),
    "features1": (RESNET_WIDTHS[1], [(2, 2), (2, 1)]),
    "features2": (RESNET_WIDTHS[2], [(3, 1), (3, 2)]),
    "features3": (RESNET_WIDTHS[3], [(4, 1), (4, 1)]),
    "patch": (3, [(0.75, 2), (1.5, 2), (3, 2), (4, 2), (4, 1)]),
    "eye": (3, [(0.75, 1), (1.5, 2), (3, 2), (4, 2), (4, 2)]),
}


class DiscriminatorInput(NamedTuple):
    images: Tensor  # N x 3 x H x W in [-1, 1]
    features: list[Tensor]  # `ResNetFeatures` of `images`
    eyes: Tensor  # N x 2 x 2, (x, y)
    weight: Tensor  # N x 1 x H x W, of each pixel in the loss


class Discriminator(nn.Module):
    """Convolutional heads that take their weights as an argument.

    The generator's loss passes detached weights, so that one backward pass serves both losses.
    """

    def __init__(self, width: int, interocular_distance: float) -> None:
        super().__init__()
        self.eye_box = [round(edge * interocular_distance) for edge in EYE_BOX]
        self.heads = nn.ModuleDict(
            {name: _create_head(*layout, width) for name, layout in HEAD_LAYOUTS.items()}
        )

    def create_optimizer(self) -> torch.optim.Optimizer:
        return create_adam(self.parameters(), LEARNING_RATE, beta1=0.0)

    def compute_weights(self) -> dict[str, HeadWeights]:
        """Run one power iteration, and return each head's spectrally normalized weights."""
        with torch.autocast(next(self.parameters()).device.type, enabled=False):
            heads: Any = self.heads
            return {
                name: [(SPECTRAL_NORM * layer.weight, layer.bias) for layer in head]
                for name, head in heads.items()
            }

    def compute_losses(
        self,
        fake: DiscriminatorInput,
        detached_fake: DiscriminatorInput,
        real: DiscriminatorInput,
        weights: dict[str, HeadWeights],
    ) -> dict[str, Tensor]:
        """Return the generator's loss on `fake`, and the discriminator's on the other two."""
        generator_losses = self(fake, tree_map(Tensor.detach, weights), is_real=True)
        fake_losses = self(detached_fake, weights, is_real=False)
        return {f"adversarial_{name}": loss for name, loss in generator_losses.items()} | {
            f"discriminator_{name}": (loss + fake_losses[name]) / 2
            for name, loss in self(real, weights, is_real=True).items()
        }

    def forward(
        self, inputs: DiscriminatorInput, weights: dict[str, HeadWeights], is_real: bool
    ) -> dict[str, Tensor]:
        """Return the logistic loss of the `features`, `patch` and `eye` heads for one label."""
        pixels = 2 * inputs.images  # about unit variance
        head_inputs = [*inputs.features, pixels, crop_eyes(pixels, inputs.eyes, self.eye_box)]
        losses = {}
        for name, x in zip(HEAD_LAYOUTS, head_inputs, strict=True):
            logits = _run_head(x, weights[name])
            loss = F.softplus(-logits if is_real else logits)
            if name == "eye":
                losses[name] = loss.mean()
            else:
                weight = F.adaptive_avg_pool2d(inputs.weight, (loss.shape[2], loss.shape[3]))
                losses[name] = (loss * weight).sum() / weight.sum().clamp(min=1e-3)
        feature_losses = [losses.pop(f"features{level}") for level in range(len(RESNET_WIDTHS))]
        return losses | {"features": torch.stack(feature_losses).mean()}


def crop_eyes(images: Tensor, eyes: Tensor, box: Sequence[int]) -> Tensor:
    """Return 2N crops of `box` around the N x 2 x 2 `eyes`, rounded to avoid resampling."""
    left, top, right, bottom = box
    x, y = eyes.round().long()[..., None].unbind(2)
    columns = (x + torch.arange(left, right, device=x.device)).clamp(0, images.shape[3] - 1)
    rows = (y + torch.arange(top, bottom, device=y.device)).clamp(0, images.shape[2] - 1)
    indices = (rows[..., :, None] * images.shape[3] + columns[..., None, :]).flatten(1)
    pixels = (
        images.permute(0, 2, 3, 1).flatten(1, 2).gather(1, indices[..., None].expand(-1, -1, 3))
    )
    return pixels.view(-1, bottom - top, right - left, 3).permute(0, 3, 1, 2)


def _create_head(channel_count: int, layout: list[tuple[float, int]], width: int) -> nn.Module:
    layers = []
    for relative_width, stride in layout:
        output_count = round(relative_width * width)
        layers.append(nn.Conv2d(channel_count, output_count, 4 if stride == 2 else 3))
        channel_count = output_count
    return nn.ModuleList(map(spectral_norm, [*layers, nn.Conv2d(channel_count, 1, 1)]))


def _run_head(x: Tensor, weights: HeadWeights) -> Tensor:
    for index, (weight, bias) in enumerate(weights):
        kernel_size = weight.shape[-1]
        x = F.leaky_relu(x, 0.2) if index else x
        x = F.conv2d(x, weight, bias, 2 if kernel_size == 4 else 1, (kernel_size - 1) // 2)
    return x.float()
