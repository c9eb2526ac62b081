"""The encoder-decoder network shared by the face detector and the segmenter."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_weights

from rgdm.models.mobilenet import MobileNet

MAX_STRIDE = 32


def _create_conv_block(in_channels: int, out_channels: int, kernel_size: int) -> list[nn.Module]:
    return [
        nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    ]


class UNet(nn.Module):
    """A U-Net with a MobileNetV3 encoder.

    Args:
        backbone: see `MobileNet`.
        widths: decoder channel counts. The first is at stride 32; each next one halves the stride.
        outputs: the number of output channels.
        pretrained: whether to download the encoder's ImageNet weights.
    """

    def __init__(
        self, backbone: str, widths: Sequence[int], outputs: int, pretrained: bool = False
    ) -> None:
        super().__init__()
        self.encoder = MobileNet(backbone, pretrained)
        bottom_channels, *skip_channels = self.encoder.feature_widths[::-1][: len(widths)]
        self.bottom = nn.Sequential(*_create_conv_block(bottom_channels, widths[0], 1))
        self.decoder = nn.ModuleList(
            nn.Sequential(
                *_create_conv_block(in_width + skip_width, out_width, 1),
                *_create_conv_block(out_width, out_width, 3),
            )
            for in_width, skip_width, out_width in zip(
                widths[:-1], skip_channels, widths[1:], strict=True
            )
        )
        self.head = nn.Conv2d(widths[-1], outputs, 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        """Map `(N, 3, H, W)` images in [-1, 1] to float32 `(N, outputs, H / stride, W / stride)`.

        H and W must be multiples of `MAX_STRIDE`.
        """
        *skips, x = self.encoder(images)
        x = self.bottom(x)
        for block in self.decoder:
            upsampled = F.interpolate(x, scale_factor=2, mode="bilinear")
            x = block(torch.cat([upsampled, skips.pop()], dim=1))
        return self.head(x).float()

    def fuse_batch_norms(self) -> Self:
        """Fold each batch norm into the convolution before it, in place, for inference only."""
        for module in list(self.modules()):
            for (_, conv), (norm_name, norm) in pairwise(list(module.named_children())):
                if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                    assert norm.running_mean is not None and norm.running_var is not None
                    statistics = norm.running_mean, norm.running_var, norm.eps
                    conv.weight, conv.bias = fuse_conv_bn_weights(
                        conv.weight, conv.bias, *statistics, norm.weight, norm.bias
                    )
                    setattr(module, norm_name, nn.Identity())
        return self
