"""Trains the illumination paper's CNN for one method, on evenly lit faces with balanced labels."""

from functools import cached_property
from typing import Any

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from rgdm.data.augmentation import sample_jitter_transform, to_uint8
from rgdm.data.datasets import Split, load_faces
from rgdm.data.label_crops import select_evenly_lit_crops
from rgdm.data.selection import choose_item, require_nonempty
from rgdm.models.label_cnn import LABEL_CNN_TEMPLATE, LabelCnn
from rgdm.pipelines.illumination import normalize_crop, predict_male_probability, prepare_cnn_input
from rgdm.preprocessing.alignment import compose_transforms, warp_image
from rgdm.preprocessing.illumination import LEVELS
from rgdm.preprocessing.types import Array, GrayImage, Image
from rgdm.training.tasks.base import Task, TaskContext
from rgdm.utils.visualization import gray_to_rgb, make_grid

MAX_DEV_EXAMPLES = 600
HORIZONTAL_FLIP = np.array([[-1, 0, LABEL_CNN_TEMPLATE.width - 1], [0, 1, 0]])


class LabelCnnTask(Task[LabelCnn]):
    architecture = "label-cnn"
    step_count = 1500
    batch_size = 64
    learning_rate = 3e-3
    prefers_bfloat16 = True

    def __init__(self, context: TaskContext) -> None:
        method = context.run_directory.name.removeprefix("cnn-")
        config: dict[str, Any] = {"method": method, "widths": [16, 32, 64, 128, 160], "hidden": 128}
        super().__init__(LabelCnn(**config), config)
        self.context = context
        crops, labels = self._load_examples("train")
        self.crops_by_label = [
            require_nonempty(
                [crops[index] for index in np.flatnonzero(labels == label)],
                f"evenly lit train faces with `male` = {label}",
            )
            for label in (0, 1)
        ]

    def _load_examples(self, split: Split) -> tuple[list[GrayImage], Array]:
        return select_evenly_lit_crops(
            load_faces(self.context.data_directory, split, self.context.registry)
        )

    def forward(self, rng: Generator, progress: float) -> dict[str, Tensor]:
        labels = np.arange(self.batch_size) % 2
        crops = [_augment(choose_item(rng, self.crops_by_label[label]), rng) for label in labels]
        logits = self.network(prepare_cnn_input(self.network, crops))
        target = torch.from_numpy(labels).to(logits.device)
        return {"loss": F.cross_entropy(logits, target, label_smoothing=0.04)}

    @cached_property
    def dev_examples(self) -> tuple[list[GrayImage], Array]:
        crops, labels = self._load_examples("dev")
        require_nonempty(crops, "evenly lit dev faces with a `male` label")
        return crops[:MAX_DEV_EXAMPLES], labels[:MAX_DEV_EXAMPLES]

    def compute_metrics(self, network: LabelCnn) -> dict[str, float]:
        crops, labels = self.dev_examples
        predictions = predict_male_probability(network, crops) > 0.5
        return {"dev_accuracy": float(np.mean(predictions == labels))}

    def render_samples(self, network: LabelCnn) -> Image:
        """Return 32 normalized dev crops, sorted by predicted probability."""
        crops = self.dev_examples[0][:32]
        order = np.argsort(predict_male_probability(network, crops))
        tiles = [gray_to_rgb(normalize_crop(crops[index], network.method)) for index in order]
        return make_grid(tiles, columns=8)


def _augment(crop: GrayImage, rng: Generator) -> GrayImage:
    """Randomize geometry and exposure. Shadows are left out: the evaluation tests against them."""
    transform = sample_jitter_transform(rng, LABEL_CNN_TEMPLATE.size, 4, 1.12, 10)
    if rng.random() < 0.5:
        transform = compose_transforms(transform, HORIZONTAL_FLIP)
    tone_curve = to_uint8(LEVELS ** np.exp(rng.normal(0, 0.25)) * rng.uniform(0.5, 1.15))
    return cv2.LUT(warp_image(crop, transform, LABEL_CNN_TEMPLATE.size), tone_curve.ravel())
