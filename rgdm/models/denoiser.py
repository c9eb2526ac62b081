"""The diffusion U-Net, which predicts the eye crop without glasses."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rgdm.diffusion.conditioning import Conditioning, InpaintingPrediction
from rgdm.diffusion.scheduler import get_alpha_prod
from rgdm.models.layers import SelfAttention, concatenate_channels, depth_to_space, zero_module
from rgdm.preprocessing.alignment import AlignmentTemplate

EMBEDDING_WIDTH = 64
INPUT_CHANNEL_COUNT = 10  # the sample and `Conditioning`
OUTPUT_CHANNEL_COUNTS = 3, 1, 1, 1  # residual, visibility logit, gain offset, lens logit
RMS_EPSILON = 0.25  # large, so that small activations keep their scale and with it their color


class ResidualBlock(nn.Module):
    """Two 3 x 3 convolutions, modulated by the embedding."""

    def __init__(self, width: int, use_rms_norm: bool) -> None:
        super().__init__()
        self.use_rms_norm = use_rms_norm
        self.conv1 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.modulation = zero_module(nn.Linear(EMBEDDING_WIDTH, 2 * width))
        self.conv2 = zero_module(nn.Conv2d(width, width, 3, padding=1, bias=False))

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.modulation(embedding)[..., None, None].chunk(2, dim=1)
        hidden = x
        if self.use_rms_norm:
            mean_square = x.float().square().mean(dim=1, keepdim=True)
            hidden = x * (mean_square + RMS_EPSILON).rsqrt().to(x.dtype)
        return x + self.conv2(F.silu(torch.addcmul(shift, self.conv1(hidden), 1 + scale)))


class Stage(nn.Module):
    """The blocks of one resolution level."""

    def __init__(self, width: int, depth: int, use_attention: bool, use_rms_norm: bool) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(ResidualBlock(width, use_rms_norm) for _ in range(depth))
        self.attention = SelfAttention(width) if use_attention else nn.Identity()

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x, embedding)
        return self.attention(x)


class Denoiser(nn.Module):
    """Predicts x_0 as `gain · image + residual`, so it can copy, brighten or replace each pixel.

    Args:
        width, height, eye_y, interocular_distance: the eye crop's `AlignmentTemplate`, in pixels.
        widths: the channel count of each level. Level i has 1 / 2^(i+1) of the crop's size.
        down_depths, up_depths: the block count of each level in the encoder and the decoder.
        detail_widths: the input and output channel counts of the full-resolution layer.
        use_rms_norm: normalize each block's input, which stabilizes deeper networks.
        prediction_type: `epsilon` predicts the noise, as published.
    """

    def __init__(
        self,
        width: int = 144,
        height: int = 64,
        eye_y: float = 26,
        interocular_distance: float = 44,
        widths: Sequence[int] = (32, 80, 160, 256),
        down_depths: Sequence[int] = (1, 1, 2, 1),
        up_depths: Sequence[int] = (1, 2, 2, 1),
        detail_widths: Sequence[int] = (8, 16),
        use_rms_norm: bool = False,
        prediction_type: Literal["sample", "epsilon"] = "sample",
    ) -> None:
        super().__init__()
        self.template = AlignmentTemplate(width, height, eye_y, interocular_distance)
        self.predicts_noise = prediction_type == "epsilon"
        last_level = len(widths) - 1
        self.embedding = nn.Sequential(
            nn.Linear(4, EMBEDDING_WIDTH), nn.SiLU(), nn.Linear(EMBEDDING_WIDTH, EMBEDDING_WIDTH)
        )
        self.position_embedding = nn.Parameter(
            torch.zeros(1, height >> last_level, width >> last_level, widths[-2])
        )
        self.downsamplers = nn.ModuleList(
            [
                nn.Conv2d(INPUT_CHANNEL_COUNT, widths[0], 4, stride=2, padding=1),
                *(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in pairwise(widths)),
            ]
        )
        self.encoder = nn.ModuleList(
            Stage(widths[level], depth, level >= last_level - 1, use_rms_norm)
            for level, depth in enumerate(down_depths)
        )
        self.decoder = nn.ModuleList(
            Stage(widths[level], depth, level == last_level, use_rms_norm)
            for level, depth in enumerate(up_depths)
        )
        self.upsamplers = nn.ModuleList(
            nn.Conv2d(coarse, 4 * fine, 1) for fine, coarse in pairwise([detail_widths[0], *widths])
        )
        self.detail = nn.Conv2d(detail_widths[0] + 6, detail_widths[1], 3, padding=1)
        self.head = zero_module(
            nn.Conv2d(detail_widths[1], sum(OUTPUT_CHANNEL_COUNTS), 3, padding=1)
        )

    def forward(
        self, sample: Tensor, timesteps: Tensor, conditioning: Conditioning
    ) -> InpaintingPrediction:
        """Denoise `sample`, N x 3 x H x W, at N integer `timesteps`."""
        image, edit_mask, hole_mask, eye_heatmap, glasses_mask = conditioning
        alpha_prod = get_alpha_prod(timesteps)
        signal_scale, noise_scale = alpha_prod.sqrt(), (1 - alpha_prod).sqrt()
        if not self.predicts_noise:
            # √ᾱ·x_t is the linear estimate of x_0. It vanishes for pure noise, preventing speckle.
            sample = sample * (1 + edit_mask * (signal_scale - 1))
        scalars = [
            signal_scale.flatten(1),
            noise_scale.flatten(1),
            hole_mask.amax((2, 3)),
            eye_heatmap.amax((2, 3)).round(),
        ]
        embedding = self.embedding(torch.cat(scalars, dim=1) * 2 - 1)

        x = concatenate_channels(sample, image, edit_mask, hole_mask, 4 * eye_heatmap, glasses_mask)
        skips = []
        for level, stage in enumerate(self.encoder):
            x = self.downsamplers[level](x)
            if level == len(self.encoder) - 2:
                x = x + self.position_embedding.permute(0, 3, 1, 2).to(x.dtype)
            x = stage(x, embedding)
            skips.append(x)
        for level in reversed(range(len(self.decoder))):
            x = depth_to_space(self.upsamplers[level](self.decoder[level](x, embedding)))
            if level:
                x = x + skips[level - 1]

        x = self.detail(concatenate_channels(x, image.to(x.dtype), sample.to(x.dtype)))
        outputs = self.head(F.silu(x)).float().split(OUTPUT_CHANNEL_COUNTS, dim=1)
        residual, visibility_logit, gain_offset, lens_logit = outputs
        gain = visibility_logit.sigmoid() * (1 + gain_offset) * (1 - hole_mask)
        if self.predicts_noise:
            estimate = (sample - noise_scale * residual) / signal_scale
        else:
            estimate = gain * image + residual
        return InpaintingPrediction(estimate, visibility_logit, gain, residual, lens_logit)
