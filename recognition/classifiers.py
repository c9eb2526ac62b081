"""The networks that are trained on a gallery: `dct-gmm-mlp`, `dct-gmm-cnn` and `cnn`."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rgdm.preprocessing.types import Array, GrayImage, Mask
from rgdm.recognition.augmentation import add_light_gradient, add_side_shadow, jitter_geometry
from rgdm.recognition.dct_gmm import (
    BLOCK_SIZE,
    IntensityMixture,
    compute_dct_block,
    normalize_illumination,
    reconstruct_low_pass,
)
from rgdm.recognition.types import ProgressCallback

INPUT_SIZE = 32  # as in LeNet-5
TILE_COUNT = 2  # along each side, for `dct-gmm-cnn`
BATCH_SIZE = 48
STEPS_PER_IMAGE = 5
MIN_STEP_COUNT, MAX_STEP_COUNT = 80, 5000


class Classifier(ABC):
    """Uses its own seeded generator, so that concurrent threads get reproducible results."""

    def __init__(self, learning_rate: float = 3e-3) -> None:
        self.learning_rate = learning_rate

    @abstractmethod
    def _build_network(self, images: Tensor, label_count: int) -> nn.Module:
        """Fit the feature extractor to the training `images`, and return an untrained network."""

    @abstractmethod
    def _extract_features(self, images: Tensor) -> Tensor:
        """Convert n x 1 x `INPUT_SIZE` x `INPUT_SIZE` in [0, 1] to the network's input."""

    def _get_step_count(self, image_count: int) -> int:
        return max(STEPS_PER_IMAGE * image_count, MIN_STEP_COUNT)

    def _augment(self, images: Tensor, generator: torch.Generator) -> Tensor:
        return add_light_gradient(jitter_geometry(images, generator, 0.08, 0.1), generator)

    def fit(self, faces: Array, labels: Array, progress: ProgressCallback | None = None) -> Self:
        generator = torch.Generator().manual_seed(0)
        self._mean_face = faces.mean(axis=0)
        images, targets = resize_to_input(faces), torch.from_numpy(labels)
        self._network = self._build_network(images, int(labels.max()) + 1)
        for parameter in self._network.parameters():
            if parameter.ndim > 1:
                nn.init.kaiming_uniform_(parameter, a=1, generator=generator)
            else:
                nn.init.zeros_(parameter)
        step_count = min(self._get_step_count(len(faces)), MAX_STEP_COUNT)
        optimizer = torch.optim.AdamW(self._network.parameters(), weight_decay=0.05, fused=True)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, self.learning_rate, step_count, pct_start=0.15
        )
        sampling_weights = 1 / targets.bincount()[targets]
        for step in range(step_count):
            if progress and step % 5 == 0:
                progress(step / step_count)
            batch = torch.multinomial(sampling_weights, BATCH_SIZE, True, generator=generator)
            logits = self._network(self._extract_features(self._augment(images[batch], generator)))
            optimizer.zero_grad()
            F.cross_entropy(logits, targets[batch], label_smoothing=0.1).backward()
            optimizer.step()
            scheduler.step()
        return self

    @torch.inference_mode()
    def compute_scores(self, query: GrayImage, valid_mask: Mask | None = None) -> Array:
        """Return class probabilities, from logits averaged over a horizontal flip."""
        image = self.preprocess_query(query, valid_mask)
        logits = self._network(self._extract_features(torch.cat([image, image.flip(-1)])))
        return np.asarray(logits.mean(dim=0).softmax(dim=0).numpy())

    def preprocess_query(self, query: GrayImage, valid_mask: Mask | None = None) -> Tensor:
        """Apply `resize_to_input`, after filling invalid pixels from the mean training face."""
        filled = query if valid_mask is None else np.where(valid_mask, query, self._mean_face)
        return resize_to_input(filled[None])


class PixelCnn(Classifier):
    """`cnn`: LeNet-5 on pixels."""

    def _build_network(self, images: Tensor, label_count: int) -> nn.Module:
        channel_count = self._extract_features(images[:1]).shape[1]
        return nn.Sequential(
            *(nn.Conv2d(channel_count, 6, 5), nn.MaxPool2d(2), nn.GELU()),
            *(nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.GELU(), nn.Flatten()),
            *(nn.Linear(400, 120), nn.GELU(), nn.Linear(120, 84), nn.GELU()),
            nn.Linear(84, label_count),
        )

    def _extract_features(self, images: Tensor) -> Tensor:
        return (images - 0.45) * 5


class DctGmmCnn(PixelCnn):
    """`dct-gmm-cnn`: LeNet-5 on a tiled low-pass reconstruction and ten responsibility maps."""

    def _build_network(self, images: Tensor, label_count: int) -> nn.Module:
        self.mixture = IntensityMixture(self.reconstruct(images), component_count=10)
        return super()._build_network(images, label_count)

    def reconstruct(self, images: Tensor) -> Tensor:
        """Return the mixture's input. One DCT block per tile resolves a loosely framed face."""
        return reconstruct_low_pass(normalize_illumination(images), TILE_COUNT)

    def _extract_features(self, images: Tensor) -> Tensor:
        reconstructions = self.reconstruct(images)
        maps = self.mixture.compute_maps(reconstructions)
        return torch.cat([super()._extract_features(reconstructions), maps], dim=1)

    def _get_step_count(self, image_count: int) -> int:
        """The stronger augmentation needs more steps on a small gallery."""
        return max(super()._get_step_count(image_count), min(12 * image_count, 1200))

    def _augment(self, images: Tensor, generator: torch.Generator) -> Tensor:
        return add_side_shadow(jitter_geometry(images, generator, 0.11, 0.14), generator)


class DctGmmMlp(Classifier):
    """`dct-gmm-mlp`: one hidden layer on 64 coefficients and three maps pooled to 8 x 8."""

    def __init__(self, learning_rate: float = 1e-2, hidden_size: int = 350) -> None:
        super().__init__(learning_rate)
        self.hidden_size = hidden_size

    def _build_network(self, images: Tensor, label_count: int) -> nn.Module:
        self.mixture = IntensityMixture(self.reconstruct(images), component_count=3)
        coefficients = compute_dct_block(images).flatten(1)
        self._mean, self._std = (
            coefficients.mean(dim=0),
            coefficients.std(dim=0, correction=0) + 0.2,
        )
        return nn.Sequential(
            nn.Linear(4 * BLOCK_SIZE**2, self.hidden_size),
            nn.GELU(),
            nn.Linear(self.hidden_size, label_count),
        )

    def reconstruct(self, images: Tensor) -> Tensor:
        """Return the mixture's input."""
        return reconstruct_low_pass(images)

    def _extract_features(self, images: Tensor) -> Tensor:
        coefficients = (compute_dct_block(images).flatten(1) - self._mean) / self._std
        maps = self.mixture.compute_maps(self.reconstruct(images))
        pooled_maps = F.avg_pool2d(maps, INPUT_SIZE // BLOCK_SIZE).flatten(1)
        return torch.cat([coefficients, pooled_maps - 1 / 3], dim=1)


def resize_to_input(faces: Array) -> Tensor:
    """Convert n x height x width in [0, 255] to n x 1 x `INPUT_SIZE` x `INPUT_SIZE` in [0, 1]."""
    images = torch.from_numpy(faces).float()[:, None] / 255
    return F.interpolate(images, INPUT_SIZE, mode="bilinear", antialias=True)
