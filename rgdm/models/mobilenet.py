"""MobileNetV3 (Howard et al., 2019) as a feature extractor, with timm's tensor names.

Importing timm takes as long as importing torch, so inference does not depend on it.
"""

from typing import NamedTuple

from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from rgdm.utils.hub import download_files
from rgdm.utils.resources import TENSOR_FILE
from rgdm.utils.tensors import normalize_imagenet

STEM_WIDTH = 16
SMALL_BACKBONE, LARGE_BACKBONE = "mobilenetv3_small_100.lamb_in1k", "mobilenetv3_large_100.ra_in1k"


class BlockConfig(NamedTuple):
    kernel_size: int
    stride: int
    expanded_width: int
    squeezed_width: int  # 0 for no squeeze-and-excitation
    output_width: int


class BackboneConfig(NamedTuple):
    stages: list[list[tuple[int, int, int, int, int]]]  # of `BlockConfig` values
    relu_stage_count: int  # later stages use hard swish
    output_width: int


BACKBONES = {
    SMALL_BACKBONE: BackboneConfig(
        [
            [(3, 2, 16, 8, 16)],
            [(3, 2, 72, 0, 24), (3, 1, 88, 0, 24)],
            [(5, 2, 96, 24, 40), (5, 1, 240, 64, 40), (5, 1, 240, 64, 40)],
            [(5, 1, 120, 32, 48), (5, 1, 144, 40, 48)],
            [(5, 2, 288, 72, 96), (5, 1, 576, 144, 96), (5, 1, 576, 144, 96)],
        ],
        relu_stage_count=2,
        output_width=576,
    ),
    LARGE_BACKBONE: BackboneConfig(
        [
            [(3, 1, 16, 0, 16)],
            [(3, 2, 64, 0, 24), (3, 1, 72, 0, 24)],
            [(5, 2, 72, 24, 40), (5, 1, 120, 32, 40), (5, 1, 120, 32, 40)],
            [(3, 2, 240, 0, 80), (3, 1, 200, 0, 80), (3, 1, 184, 0, 80), (3, 1, 184, 0, 80)],
            [(3, 1, 480, 120, 112), (3, 1, 672, 168, 112)],
            [(5, 2, 672, 168, 160), (5, 1, 960, 240, 160), (5, 1, 960, 240, 160)],
        ],
        relu_stage_count=3,
        output_width=960,
    ),
}


class SqueezeExcite(nn.Module):
    def __init__(self, width: int, squeezed_width: int) -> None:
        super().__init__()
        self.conv_reduce = nn.Conv2d(width, squeezed_width, 1)
        self.conv_expand = nn.Conv2d(squeezed_width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        # On one pixel, a matrix product has a fraction of a convolution's overhead.
        reduce, expand = self.conv_reduce, self.conv_expand
        hidden = F.linear(x.mean((2, 3)), reduce.weight.flatten(1), reduce.bias).relu_()
        gate = F.hardsigmoid(F.linear(hidden, expand.weight.flatten(1), expand.bias))
        return x * gate[..., None, None]


class Block(nn.Sequential):
    """An inverted residual block, or a depthwise separable one if it does not expand its input."""

    def __init__(self, input_width: int, config: BlockConfig, activation: nn.Module) -> None:
        super().__init__()
        kernel_size, stride, width, squeezed_width, output_width = config
        self.has_skip = stride == 1 and input_width == output_width
        convolutions = {
            "conv_dw": nn.Conv2d(
                width, width, kernel_size, stride, kernel_size // 2, groups=width, bias=False
            )
        }
        if expands := width != input_width:
            convolutions = {"conv_pw": nn.Conv2d(input_width, width, 1, bias=False)} | convolutions
        for number, (name, convolution) in enumerate(convolutions.items(), 1):
            self.add_module(name, convolution)
            self.add_module(f"bn{number}", nn.BatchNorm2d(width))
            self.add_module(f"act{number}", activation)
        if squeezed_width:
            self.add_module("se", SqueezeExcite(width, squeezed_width))
        projection = nn.Conv2d(width, output_width, 1, bias=False)
        self.add_module("conv_pwl" if expands else "conv_pw", projection)
        self.add_module(f"bn{len(convolutions) + 1}", nn.BatchNorm2d(output_width))

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = super().forward(x)
        return output + x if self.has_skip else output


class MobileNet(nn.Module):
    """Extracts the last feature map at each stride from 2 to 32, of `feature_widths` channels.

    Args:
        backbone: a key of `BACKBONES`, which is also timm's name of its ImageNet weights.
        pretrained: whether to download those weights.
    """

    def __init__(self, backbone: str, pretrained: bool = False) -> None:
        super().__init__()
        if backbone not in BACKBONES:
            raise ValueError(f"unknown backbone {backbone}")
        stages, relu_stage_count, output_width = BACKBONES[backbone]
        self.conv_stem = nn.Conv2d(3, STEM_WIDTH, 3, stride=2, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(STEM_WIDTH)
        self.blocks = nn.ModuleList()
        self.feature_widths: list[int] = []
        self._is_strided = [BlockConfig(*stage[0]).stride > 1 for stage in stages] + [False]
        width = STEM_WIDTH
        for index, stage in enumerate(stages):
            activation = nn.ReLU(True) if index < relu_stage_count else nn.Hardswish(True)
            if self._is_strided[index]:
                self.feature_widths.append(width)
            blocks = nn.Sequential()
            for config in map(BlockConfig._make, stage):
                blocks.append(Block(width, config, activation))
                width = config.output_width
            self.blocks.append(blocks)
        head = nn.Sequential()
        head.add_module("conv", nn.Conv2d(width, output_width, 1, bias=False))
        head.add_module("bn1", nn.BatchNorm2d(output_width))
        head.add_module("act1", nn.Hardswish(True))
        self.blocks.append(nn.Sequential(head))
        self.feature_widths.append(output_width)
        if pretrained:
            tensors = load_file(download_files(f"timm/{backbone}", [TENSOR_FILE]) / TENSOR_FILE)
            self.load_state_dict({name: tensors[name] for name in self.state_dict()})

    def forward(self, images: Tensor) -> list[Tensor]:
        """Map `(N, 3, H, W)` images in [-1, 1] to five feature maps, finest first."""
        x = F.hardswish(self.bn1(self.conv_stem(normalize_imagenet(images))), inplace=True)
        features = []
        for stage, is_strided in zip(self.blocks, self._is_strided, strict=True):
            if is_strided:
                features.append(x)
            x = stage(x)
        return [*features, x]
