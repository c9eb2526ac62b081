"""The network of the eye restorer and of the trace remover, and the crops that they see."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from rgdm.models.layers import (
    ConvBlock,
    SelfAttention,
    concatenate_channels,
    depth_to_space,
    zero_module,
)
from rgdm.preprocessing.alignment import AlignmentTemplate
from rgdm.utils.tensors import blur_tensor

# One eye and its brow, at the refiner's resolution.
EYE_TEMPLATE = AlignmentTemplate(64, 56, eye_y=34, interocular_distance=88)
EYE_CENTER = np.array([EYE_TEMPLATE.width / 2, EYE_TEMPLATE.eye_y])
# The left lens, which extends further toward the temple than toward the nose.
LENS_SIZE, LENS_EYE_CENTER = (96, 96), np.array([56, 40])
OUTPUT_WIDTH = 8


class EyePairUnet(nn.Module):
    """A U-Net on single eyes. At its coarsest level, each eye attends to the other.

    Args:
        widths: the channel count of each level. Level i has 1 / 2^(i+1) of the crop's size.
        down_depths, up_depths: the block count of each level in the encoder and the decoder.
        context_channel_count: of the optional second input.
        output_scale: of the correction. A low one learns faint corrections in far fewer steps.
        compares_eyes: whether each level of the encoder also gets the other eye's features at the
            same position. Attention alone does not learn to match the eyes' shapes and colors.
    """

    def __init__(
        self,
        widths: Sequence[int],
        down_depths: Sequence[int],
        up_depths: Sequence[int],
        context_channel_count: int = 0,
        output_scale: float = 1,
        compares_eyes: bool = False,
    ) -> None:
        super().__init__()
        self.output_scale = output_scale
        self.downsamplers = nn.ModuleList(
            nn.Conv2d(fine, coarse, 4, stride=2, padding=1)
            for fine, coarse in pairwise([3 + context_channel_count, *widths])
        )
        self.comparators = nn.ModuleList(
            _EyeComparator(width) if compares_eyes else nn.Identity() for width in widths
        )
        self.encoder, self.decoder = (
            nn.ModuleList(
                nn.Sequential(*(ConvBlock(width) for _ in range(depth)))
                for width, depth in zip(widths, depths, strict=True)
            )
            for depths in (down_depths, up_depths)
        )
        self.attention = SelfAttention(widths[-1])
        self.upsamplers = nn.ModuleList(
            nn.Conv2d(coarse, 4 * fine, 1) for fine, coarse in pairwise([OUTPUT_WIDTH, *widths])
        )
        self.head = zero_module(nn.Conv2d(OUTPUT_WIDTH, 3, 3, padding=1))

    def forward(self, eyes: Tensor, *context: Tensor) -> Tensor:
        """Correct 2N x 3 x H x W in [-1, 1]: each face's left eye, then its right one mirrored.

        The tensors of `context` have the same layout, and `context_channel_count` channels in all.
        """
        x, skips = concatenate_channels(2 * (eyes - eyes.mean((2, 3), keepdim=True)), *context), []
        for level, stage in enumerate(self.encoder):
            x = stage(self.comparators[level](self.downsamplers[level](x)))
            skips.append(x)
        x = unstack_eyes(self.attention(stack_eyes(x)))
        for level in reversed(range(len(self.decoder))):
            x = depth_to_space(self.upsamplers[level](self.decoder[level](x)))
            if level:
                x = x + skips[level - 1]
        return eyes + self.output_scale * self.head(F.silu(x)).float()


class _EyeComparator(nn.Module):
    """Adds to each eye's features a projection of their difference from the other eye's."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.projection = zero_module(nn.Conv2d(width, width, 1))

    def forward(self, x: Tensor) -> Tensor:
        other = x.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)
        return x + self.projection(other - x)


def stack_eyes(eyes: Tensor) -> Tensor:
    """Rearrange 2N x C x H x W as N x C x 2H x W, with the eyes of a face one above the other."""
    return eyes.permute(0, 2, 3, 1).unflatten(0, (-1, 2)).flatten(1, 2).permute(0, 3, 1, 2)


def unstack_eyes(pairs: Tensor) -> Tensor:
    """Invert `stack_eyes`."""
    return pairs.permute(0, 2, 3, 1).unflatten(1, (2, -1)).flatten(0, 1).permute(0, 3, 1, 2)


def create_trace_context(removal: Tensor, photo: Tensor, glasses_mask: Tensor) -> list[Tensor]:
    """Return the trace remover's `context`, from 2N x C x H x W tensors in [-1, 1].

    Traces are faint tints and thin lines, so the chroma and the finest detail are amplified.
    """
    gray = removal.mean(dim=1, keepdim=True)
    return [
        4 * (removal - gray),
        8 * (gray - blur_tensor(gray, 1.5)),
        2 * (photo - removal),
        glasses_mask / 2,
    ]
