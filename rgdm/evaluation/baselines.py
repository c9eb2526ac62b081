"""The segmentation paper's architectures, each trained from scratch for the same few steps."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import segmentation_models_pytorch as smp
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import resnet18
from torchvision.models._utils import IntermediateLayerGetter
from torchvision.models.segmentation.fcn import FCNHead

from rgdm.models.segmenter import SEGMENTER_TEMPLATE
from rgdm.registry import Registry
from rgdm.training.optimizers import create_adam
from rgdm.training.tasks.base import TaskContext
from rgdm.training.tasks.segmenter import SegmenterTask
from rgdm.training.trainer import TrainingOptions, train
from rgdm.utils.label_visualization import CLASS_NAMES

INPUT_SIZE = 64  # small enough to train on a CPU
BATCH_SIZE = 8
LEARNING_RATE = 5e-4
CLASS_COUNT = len(CLASS_NAMES)


def _create_double_convolution(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, padding=1),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(),
        nn.Conv2d(out_channels, out_channels, 3, padding=1),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(),
    )


class PlainUNet(nn.Module):
    """The paper's U-Net, with batch norm added because the other baselines have it."""

    def __init__(self, has_skips: bool) -> None:
        super().__init__()
        widths = [64, 128, 256, 512, 1024]
        self.has_skips = has_skips
        self.encoder = nn.ModuleList(
            _create_double_convolution(*channels) for channels in pairwise([3, *widths])
        )
        self.upsamplers = nn.ModuleList(
            nn.ConvTranspose2d(*channels, 2, 2) for channels in pairwise(widths[::-1])
        )
        self.decoder = nn.ModuleList(
            _create_double_convolution(width * (1 + has_skips), width) for width in widths[-2::-1]
        )
        self.head = nn.Conv2d(widths[0], CLASS_COUNT, 1)

    def forward(self, x: Tensor) -> Tensor:
        """Map n x 3 x height x width images to n x `CLASS_COUNT` x height x width logits."""
        skips: list[Tensor] = []
        for block in self.encoder:
            skips.append(x := block(F.max_pool2d(x, 2) if skips else x))
        for upsample, block, skip in zip(self.upsamplers, self.decoder, skips[-2::-1], strict=True):
            x = block(torch.cat([upsample(x), skip], dim=1) if self.has_skips else upsample(x))
        return self.head(x)


def _create_fcn() -> nn.Module:
    """torchvision's FCN head on ResNet-18, truncated at stride 16 as its blocks cannot dilate."""
    backbone = IntermediateLayerGetter(resnet18(), {"layer3": "out"})
    return nn.Sequential(*backbone.children(), FCNHead(256, CLASS_COUNT))


BASELINES: dict[str, Callable[[], nn.Module]] = {
    "plain U-Net": lambda: PlainUNet(has_skips=True),
    "plain U-Net, no skips": lambda: PlainUNet(has_skips=False),
    "FCN": _create_fcn,
    "DeepLabV3+": lambda: smp.DeepLabV3Plus("resnet18", encoder_weights=None, classes=CLASS_COUNT),
    "PSPNet": lambda: smp.PSPNet("resnet18", encoder_weights=None, classes=CLASS_COUNT),
}
# The paper's pixel accuracies.
REPORTED_ACCURACY = {"plain U-Net": 0.977, "FCN": 0.903, "DeepLabV3+": 0.934, "PSPNet": 0.942}


class ResizedNetwork(nn.Module):
    """Runs `network` at `INPUT_SIZE`, and returns its logits at the size of the input."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        logits = self.network(F.interpolate(images, INPUT_SIZE, mode="area"))
        return F.interpolate(logits.float(), images.shape[2:], mode="bilinear")


class _BaselineTask(SegmenterTask):
    batch_size = BATCH_SIZE
    prefers_bfloat16 = True
    template = SEGMENTER_TEMPLATE

    def create_optimizers(self) -> list[torch.optim.Optimizer]:
        return [create_adam(self.network.parameters(), LEARNING_RATE)]


def train_baseline(
    name: str, data_directory: Path, checkpoint_directory: Path, registry: Registry, step_count: int
) -> nn.Module:
    """Train `BASELINES[name]` for `step_count` steps, resuming from any earlier checkpoint."""
    torch.manual_seed(0)
    run_directory = checkpoint_directory / f"baseline-{[*BASELINES].index(name)}-{step_count}-steps"
    context = TaskContext(data_directory, run_directory, registry)
    task = _BaselineTask(context, ResizedNetwork(BASELINES[name]()))
    options = TrainingOptions(step_count, save_interval=step_count)
    return train(task, options, run_directory, None, registry.device)
