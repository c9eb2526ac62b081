"""Frozen ImageNet networks for the perceptual and adversarial losses."""

import timm
import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

from rgdm.utils.tensors import normalize_imagenet

RESNET_NAME, VGG_NAME = "resnet18.tv_in1k", "vgg16.tv_in1k"
RESNET_WIDTHS = 64, 64, 128, 256
MAX_SHIFT = 3  # pixels
VGG_BLOCK_ENDS = 4, 9, 16  # after relu1_2, relu2_2 and relu3_3


class ResNetFeatures(nn.Module):
    """Maps N x 3 x H x W images in [-1, 1] to features at strides 2, 4, 8 and 16."""

    def __init__(self) -> None:
        super().__init__()
        backbone = timm.create_model(
            RESNET_NAME, pretrained=True, features_only=True, out_indices=(0, 1, 2, 3)
        )
        self.backbone = fuse(backbone.eval()).requires_grad_(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        return list(self.backbone(normalize_imagenet(images)))

    def extract_shifted(self, result: Tensor, target: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Return the features of both batches, after the same random translations.

        These keep a network from fitting the phase of ResNet's strides.
        """
        result, target = shift_randomly(torch.cat([result, target], dim=1), MAX_SHIFT).chunk(2, 1)
        return self(result), self(target)


class VggFeatures(nn.Module):
    """Maps N x 3 x H x W images in [-1, 1] to unit-length features at strides 1, 2 and 4."""

    def __init__(self) -> None:
        super().__init__()
        layers = timm.create_model(VGG_NAME, pretrained=True).features
        self.layers = layers[: VGG_BLOCK_ENDS[-1]].requires_grad_(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        x, features = normalize_imagenet(images), []
        for layer_count, layer in enumerate(self.layers, start=1):
            x = layer(x)
            if layer_count in VGG_BLOCK_ENDS:
                features.append(x * (x.float().square().sum(dim=1, keepdim=True) + 1e-4).rsqrt())
        return features


def shift_randomly(images: Tensor, max_shift: int) -> Tensor:
    """Translate each of N x C x H x W `images` by 0 to `max_shift` pixels, repeating the border."""
    for dimension in (2, 3):
        shape, size = [1, 1, 1, 1], images.shape[dimension]
        shape[dimension] = size
        shifts = torch.randint(max_shift + 1, (len(images), 1, 1, 1), device=images.device)
        indices = (torch.arange(size, device=images.device).view(shape) - shifts).clamp(min=0)
        images = images.gather(dimension, indices.expand_as(images))
    return images.contiguous(memory_format=torch.channels_last)
