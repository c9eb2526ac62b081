"""The super-resolution network, for images with a higher resolution than the denoiser's."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rgdm.diffusion.conditioning import Conditioning, InpaintingPrediction
from rgdm.models.layers import ConvBlock, concatenate_channels, depth_to_space, zero_module

SCALE_FACTOR = 2
INPUT_CHANNEL_COUNT = 12 + 3 * SCALE_FACTOR**2
STEM_WIDTH, OUTPUT_WIDTH = 32, 48


def upsample(tensor: Tensor, mode: str = "bicubic") -> Tensor:
    """Resize N x C x H x W by `SCALE_FACTOR`."""
    return F.interpolate(tensor, scale_factor=SCALE_FACTOR, mode=mode)


class Refiner(nn.Module):
    """Upsamples the denoiser's result, selecting per pixel the input's detail or generated detail.

    Args:
        width, depth: the channel count and the number of its residual blocks.
    """

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(INPUT_CHANNEL_COUNT, STEM_WIDTH, 3, padding=1)
        self.downsampler = nn.Conv2d(STEM_WIDTH, width, 2, stride=2)
        self.blocks = nn.Sequential(*(ConvBlock(width) for _ in range(depth)))
        self.upsampler = nn.Conv2d(width, 4 * STEM_WIDTH, 1)
        self.output_conv = nn.Conv2d(STEM_WIDTH, OUTPUT_WIDTH, 3, padding=1)
        self.residual_head, self.correction_head = (
            zero_module(nn.Conv2d(OUTPUT_WIDTH, channel_count * SCALE_FACTOR**2, 3, padding=1))
            for channel_count in (3, 4)
        )

    def forward(
        self,
        inpainted: Tensor,
        detail_weight: Tensor,
        detail_gain: Tensor,
        conditioning: Conditioning,
        detail: Tensor,
        noise: Tensor,
    ) -> InpaintingPrediction:
        """Return a prediction of size 2H x 2W, whose `lens_logit` is 0.

        Args:
            inpainted: the denoiser's result, N x 3 x H x W in [-1, 1].
            detail_weight: N x 1 x H x W in [0, 1], the prior fraction of `detail` to keep.
            detail_gain: N x 1 x H x W in [1, 2], the brightening of the kept detail.
            conditioning: the denoiser's.
            detail: N x 3 x 2H x 2W, the input's high-resolution crop minus its upsampled crop.
            noise: N x 1 x H x W, standard normal; the source of generated grain.
        """
        known_mask = 1 - upsample(conditioning.hole_mask, "nearest")
        fine = self.stem(
            concatenate_channels(
                inpainted,
                2 * conditioning.eye_heatmap,
                conditioning.image,
                F.pixel_unshuffle(4 * detail * known_mask, SCALE_FACTOR),
                noise,
                conditioning.edit_mask,
                conditioning.hole_mask,
                conditioning.glasses_mask,
                detail_weight * (1 - conditioning.hole_mask),
            )
        )
        coarse = self.blocks(self.downsampler(F.silu(fine)))
        x = F.silu(self.output_conv(F.silu(fine + depth_to_space(self.upsampler(coarse)))))

        correction, logit_offset = depth_to_space(self.correction_head(x)).float().split([3, 1], 1)
        logit = upsample(torch.logit(detail_weight, 0.02), "bilinear") - 4 * logit_offset
        visibility = logit.sigmoid() * known_mask
        gain = visibility * upsample(detail_gain, "bilinear")
        residual = depth_to_space(self.residual_head(x)).float() * (1 - visibility)
        estimate = upsample(inpainted) + correction + residual + gain * detail
        return InpaintingPrediction(estimate, logit, gain, residual, torch.zeros_like(logit))
