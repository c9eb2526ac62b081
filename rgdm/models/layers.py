"""Layers shared by the removal networks. All preserve the channels-last memory format."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

ATTENTION_HEAD_COUNT = 4


class ConvBlock(nn.Sequential):
    """Two 3 x 3 convolutions with a residual connection. It starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__(
            nn.Conv2d(width, width, 3, padding=1),
            nn.SiLU(),
            zero_module(nn.Conv2d(width, width, 3, padding=1)),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class SelfAttention(nn.Module):
    """Global self-attention, which keeps the two eyes and the skin tone consistent."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = zero_module(nn.Linear(width, width))

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.permute(0, 2, 3, 1)
        qkv = self.qkv(self.norm(tokens)).flatten(1, 2).unflatten(2, (3, ATTENTION_HEAD_COUNT, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value)
        return x + self.out(attended.transpose(1, 2).reshape(tokens.shape)).permute(0, 3, 1, 2)


def zero_module[Layer: nn.Module](layer: Layer) -> Layer:
    """Initialize all parameters of `layer` to 0, and return it."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def concatenate_channels(*tensors: Tensor) -> Tensor:
    """Concatenate N x C_i x H x W tensors into a channels-last one."""
    return torch.cat([tensor.permute(0, 2, 3, 1) for tensor in tensors], dim=3).permute(0, 3, 1, 2)


def depth_to_space(x: Tensor) -> Tensor:
    """Rearrange N x 4C x H x W as N x C x 2H x 2W.

    Unlike `pixel_shuffle`, it moves contiguous blocks of C channels, which is faster here.
    """
    batch_size, channel_count, height, width = x.shape
    blocks = x.permute(0, 2, 3, 1).reshape(batch_size, height, width, 2, channel_count // 2)
    x = blocks.transpose(2, 3).reshape(batch_size, 2 * height, 2 * width, channel_count // 4)
    return x.permute(0, 3, 1, 2)
