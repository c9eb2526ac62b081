"""The trace remover's recipe. Its target is nearly its input, so it needs no discriminator."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from rgdm.data.trace_examples import TraceExampleGenerator
from rgdm.models.eye_pair_unet import EyePairUnet, create_trace_context
from rgdm.preprocessing.types import Image
from rgdm.training import losses
from rgdm.training.tasks.base import TaskContext
from rgdm.training.tasks.eye_pair import EyePairTask
from rgdm.utils.device import get_device
from rgdm.utils.tensors import images_to_tensor, rgb_to_luma, tensor_to_images
from rgdm.utils.visualization import make_grid

DEFAULT_CONFIG: dict[str, Any] = {
    "widths": [32, 48, 80, 128],
    "down_depths": [0, 1, 0, 1],
    "up_depths": [1, 1, 1, 0],
    "context_channel_count": 8,
    "output_scale": 0.1,
}
# Errors below it count by their square. Traces are sparse, so L1 alone would keep the identity.
HUBER_THRESHOLD, DETAIL_HUBER_THRESHOLD = 0.06, 0.02
LOSS_WEIGHTS = {"pixels": 12.0, "detail": 50.0, "chroma": 14.0}


class TraceRemoverTask(EyePairTask):
    architecture = "trace-remover"
    step_count = 12_000
    batch_size = 6  # faces
    learning_rate = 1.4e-3
    dev_example_count = 48

    def __init__(self, context: TaskContext) -> None:
        super().__init__(context, DEFAULT_CONFIG, TraceExampleGenerator)
        self.generator = self.load_generator("train")

    def forward(self, examples: Tensor, progress: float) -> dict[str, Tensor]:
        _, result, target = _run_network(self.network, examples)
        error = result - target
        gray_error = rgb_to_luma(error)
        values = {
            "pixels": F.smooth_l1_loss(result, target, beta=HUBER_THRESHOLD),
            "detail": F.smooth_l1_loss(
                gray_error, losses.box_filter(gray_error, 5), beta=DETAIL_HUBER_THRESHOLD
            ),
            "chroma": losses.chroma_loss(F.avg_pool2d(error, 4)),
        }
        return {name: LOSS_WEIGHTS[name] * value for name, value in values.items()}

    def compute_metrics(self, network: EyePairUnet) -> dict[str, float]:
        removal, result, target = _run_network(network, self.dev_examples)
        ratio = F.mse_loss(result, target) / F.mse_loss(removal, target)
        return {"dev_relative_squared_error": float(ratio)}

    def render_samples(self, network: EyePairUnet) -> Image:
        rows = torch.cat(_run_network(network, self.dev_examples), dim=3)
        return make_grid(list(tensor_to_images(rows[::2])), 4)


def _run_network(network: EyePairUnet, examples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the removal, its correction and the target, each 2N x 3 x H x W in [-1, 1]."""
    removal, photo, target, mask = images_to_tensor(examples, get_device(network)).split(3, dim=1)
    return removal, network(removal, *create_trace_context(removal, photo, mask)), target
