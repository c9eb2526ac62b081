"""The segmenter's training recipe: cross-entropy and Dice losses, and an eye heat map loss."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional as F

from rgdm.data.datasets import load_faces
from rgdm.data.segmenter_examples import SegmenterExampleGenerator
from rgdm.models.segmenter import EYES, GLASSES, SEGMENTER_TEMPLATE, Segmenter
from rgdm.preprocessing.types import Image
from rgdm.training.tasks.base import Task, TaskContext
from rgdm.utils.device import get_device
from rgdm.utils.label_visualization import overlay_labels
from rgdm.utils.tensors import images_to_tensor
from rgdm.utils.visualization import make_grid

CONFIG: dict[str, Any] = {
    "backbone": "mobilenetv3_large_100.ra_in1k",
    "widths": [96, 64, 48, 32, 16],
    "outputs": 4,
    "image_size": 224,
}
SAMPLE_COUNT = 24  # of dev faces, and of generated examples, in the sample grid


class SegmenterTask(Task[nn.Module]):
    """Trains a `Segmenter`, or any other `network` with at least its three class outputs."""

    architecture = "segmenter"
    step_count = 7500
    batch_size = 16
    learning_rate = 1.2e-3
    template = SEGMENTER_TEMPLATE.scale_to_width(CONFIG["image_size"])

    def __init__(self, context: TaskContext, network: nn.Module | None = None) -> None:
        network = network or Segmenter(**CONFIG, pretrained=not context.initial_config)
        super().__init__(network, CONFIG)
        self.context = context
        self.generator = SegmenterExampleGenerator(
            self.template, context.data_directory, context.cache_directory, context.registry
        )

    def sample_batch(self, rng: Generator, progress: float) -> tuple[Tensor, Tensor]:
        """Return uint8 `(N, H, W, 3)` images and float16 `(N, H, W, 4)` targets."""
        examples = [self.generator.sample_example(rng, progress) for _ in range(self.batch_size)]
        images, targets = (torch.from_numpy(np.stack(x)) for x in zip(*examples, strict=True))
        return images, targets.half()

    def forward(self, batch: tuple[Tensor, Tensor], progress: float) -> dict[str, Tensor]:
        device, (images, targets) = get_device(self.network), batch
        targets = targets.to(device).float().permute(0, 3, 1, 2).contiguous()
        logits = self.network(images_to_tensor(images, device)).float().contiguous()
        coverage, log_probabilities = targets[:, :EYES], logits[:, :EYES].log_softmax(dim=1)
        prediction = log_probabilities[:, GLASSES:].exp() * coverage.sum(dim=1, keepdim=True)
        target = coverage[:, GLASSES:]
        dice = (
            2 * (prediction * target).sum((2, 3)) / (prediction + target).sum((2, 3)).clamp(min=1)
        )
        is_present = target.amax((2, 3)) > 0.5
        losses = {
            "pixels": -3 * (coverage * log_probabilities).sum(dim=1).mean(),
            "dice": ((1 - dice) * is_present).sum() / is_present.sum().clamp(min=1),
        }
        if logits.shape[1] > EYES:
            heatmap = targets[:, EYES].flatten(1)
            log_prediction = logits[:, EYES].flatten(1).log_softmax(dim=1)
            divergence = F.kl_div(log_prediction, heatmap, reduction="sum")
            losses["eyes"] = 0.1 * divergence / heatmap.sum().clamp(min=1)
        return losses

    @cached_property
    def sample_crops(self) -> list[Image]:
        faces = load_faces(self.context.data_directory, "dev", self.context.registry)
        crops = [
            face.crop_full_resolution(
                self.template.estimate_transform(face.landmarks), self.template.size
            )
            for face in sorted(faces, key=lambda face: not face.has_glasses)[:SAMPLE_COUNT]
        ]
        rng = np.random.default_rng(0)
        return crops + [self.generator.sample_example(rng, 0)[0] for _ in range(SAMPLE_COUNT)]

    def render_samples(self, network: nn.Module) -> Image:
        logits = network(images_to_tensor(self.sample_crops, get_device(network)))
        labels = logits[:, :EYES].argmax(dim=1).cpu().numpy()
        return make_grid(list(map(overlay_labels, self.sample_crops, labels)), 8)
