"""The illumination paper's CNN. It predicts CelebA's binary `male` label, not anyone's gender."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from rgdm.preprocessing.alignment import get_portrait_template

CNN_METHODS = ("grey", "sqi", "he", "ltisn", "gic", "dog")
LABEL_CNN_TEMPLATE = get_portrait_template(96)


class Selu(nn.Module):
    """`nn.SELU` computed with `exp`, which trains more than twice as fast on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        return 1.0507 * x.relu() + 1.7581 * (x.clamp(max=0).exp() - 1)


class LabelCnn(nn.Module):
    """Blocks of convolution, SELU, batch norm, pooling and dropout, then two linear layers.

    Args:
        method: the illumination method that the caller must apply to the input.
        widths: the output channels of each block.
        hidden: the output features of the first linear layer.
    """

    def __init__(self, method: str, widths: Sequence[int], hidden: int) -> None:
        super().__init__()
        self.method = method
        blocks: list[nn.Module] = []
        for in_channels, out_channels in pairwise([1, *widths]):
            # SELU is monotonic, so pooling first gives the same values at a quarter of the cost.
            blocks += [nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.MaxPool2d(2), Selu()]
            blocks += [nn.BatchNorm2d(out_channels), nn.Dropout2d(0.03)]
        feature_count = widths[-1] * (LABEL_CNN_TEMPLATE.width >> len(widths)) ** 2
        self.layers = nn.Sequential(
            *blocks,
            nn.Flatten(),
            nn.Linear(feature_count, hidden),
            Selu(),
            nn.Dropout(0.3),
            nn.Linear(hidden, 2),
        )

    def forward(self, images: Tensor) -> Tensor:
        """Map n x 1 x 96 x 96 normalized crops in [-1, 1] to n x 2 `float32` logits."""
        return self.layers(images).float()
