"""Trains the face embedder with CosFace (Wang et al., 2018) under synthetic occlusions."""

import math
from collections import Counter
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.random import Generator
from sklearn.neighbors import NearestNeighbors
from torch import Tensor, nn
from torch.nn import functional as F

from rgdm.data.batch_augmentation import blend_faces, crop_with_jitter, degrade_batch
from rgdm.data.identity_examples import (
    create_occlusion_renderers,
    load_identity_faces,
    read_face_images,
    render_occlusion_layer,
)
from rgdm.data.selection import require_nonempty
from rgdm.models.embedder import FaceEmbedder
from rgdm.pipelines.enrollment import HEAD_LANDMARKS, HEAD_TEMPLATE
from rgdm.preprocessing.types import Image
from rgdm.training.embedder_dev_set import EmbedderDevSet
from rgdm.training.optimizers import create_adam
from rgdm.training.tasks.base import Task, TaskContext

CONFIG: dict[str, Any] = {"width": 128, "height": 160, "embedding_size": 256}
LOGIT_SCALE = 24
COSINE_MARGIN = 0.25
PAIR_LOGIT_SCALE = 12
INITIAL_CENTER_NORM = 0.4
FROZEN_STAGE_COUNT = 2  # through stride 4; their backward pass is a third of a step on a CPU
IDENTITY_WEIGHT_EXPONENT = 0.8  # of its image count
BLENDED_PROBABILITY = 0.4
PARTNER_CANDIDATE_COUNT = 8  # the most similar is blended in, so that the result is plausible
SPLICED_PROBABILITY = 0.5  # of a blended identity
DEGRADED_FRACTION = 0.6
GLASSES_PROBABILITY = 0.2
FACE_MASK_PROBABILITY = 0.22
MAX_LAYER_COUNT = 400  # of each kind
POSE_NEIGHBOR_FRACTION = 0.15  # of the layers, those with the nearest landmarks fit a face


class IdentityBatch(NamedTuple):
    """n examples, each a blend of two faces, or one face given twice.

    Consecutive examples have the same labels and different images.
    """

    image_indices: Tensor  # n x 2
    labels: Tensor  # n x 2
    is_spliced: Tensor  # see `blend_faces`
    layer_indices: Tensor  # -1 for no occlusion


class EmbedderTask(Task[FaceEmbedder]):
    """Images and occlusion layers stay on the device, so a batch holds only indices."""

    architecture = "embedder"
    step_count = 4500
    batch_size = 80
    learning_rate = 1e-3
    images: Tensor
    layers: Tensor

    def __init__(self, context: TaskContext) -> None:
        config = CONFIG | context.initial_config
        super().__init__(FaceEmbedder(**config, pretrained=not context.initial_config), config)
        encoder = self.network.encoder
        self.frozen_modules = [encoder.conv_stem, encoder.bn1, *encoder.blocks[:FROZEN_STAGE_COUNT]]
        for module in self.frozen_modules:
            module.requires_grad_(False)

        faces = sorted(
            load_identity_faces(context.data_directory, "train"), key=lambda face: face.identity
        )
        counts = Counter(face.identity for face in faces)
        faces = require_nonempty(
            [face for face in faces if counts[face.identity] > 1], "identity with two or more faces"
        )
        _, self.first_indices, self.image_counts = np.unique(
            [face.identity for face in faces], return_index=True, return_counts=True
        )
        self.has_glasses = np.array([face.has_glasses for face in faces])
        self.class_centers = nn.Parameter(
            torch.zeros(len(self.image_counts), config["embedding_size"])
        )

        renderers = create_occlusion_renderers(context.data_directory, "train")
        self.dev_set = EmbedderDevSet(context.data_directory, renderers)
        landmarks = np.array([face.coarse_landmarks for face in faces])
        self.layer_count = min(MAX_LAYER_COUNT, len(faces))
        poses = np.random.default_rng(0).choice(landmarks, self.layer_count, replace=False)
        neighbors = NearestNeighbors(n_neighbors=int(POSE_NEIGHBOR_FRACTION * len(poses)) + 1)
        self.matching_layers = neighbors.fit(poses.reshape(-1, 10)).kneighbors(
            landmarks.reshape(-1, 10), return_distance=False
        )
        layers = [
            render_occlusion_layer(render, pose, seed)
            for render in renderers.values()
            for seed, pose in enumerate(poses)
        ]
        for name, array in (("images", read_face_images(faces)), ("layers", np.stack(layers))):
            tensor = torch.from_numpy(array).permute(0, 3, 1, 2)
            self.register_buffer(name, tensor, persistent=False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.frozen_modules:
            module.eval()
        return self

    def prepare_inputs(self, rng: Generator, progress: float) -> tuple[Any, ...]:
        """Sample an `IdentityBatch`. It depends on the class centers, so no worker can."""
        if not self.class_centers.any():
            self._initialize_class_centers()
        pair_count = (self.batch_size + 1) // 2
        weights = self.image_counts**IDENTITY_WEIGHT_EXPONENT
        shape = pair_count, 1 + PARTNER_CANDIDATE_COUNT
        candidates = rng.choice(len(weights), shape, p=weights / weights.sum())
        centers = F.normalize(self.class_centers.detach())[torch.from_numpy(candidates)]
        partners = (centers[:, :1] * centers[:, 1:]).sum(dim=2).argmax(dim=1).cpu().numpy() + 1
        labels = np.column_stack([candidates[:, 0], candidates[np.arange(pair_count), partners]])
        is_blended = rng.random(pair_count) < BLENDED_PROBABILITY
        is_spliced = (is_blended & (rng.random(pair_count) < SPLICED_PROBABILITY)).repeat(2)
        counts = self.image_counts[labels]
        first = rng.integers(counts)
        second = (first + rng.integers(1, counts)) % counts
        indices = self.first_indices[labels][:, None] + np.stack([first, second], axis=1)
        labels[~is_blended, 1] = labels[~is_blended, 0]
        indices[~is_blended, :, 1] = indices[~is_blended, :, 0]
        indices = indices.reshape(-1, 2)

        layer_indices = self.matching_layers[
            indices[:, 0], rng.integers(self.matching_layers.shape[1], size=len(indices))
        ]
        uniform = rng.random(len(indices))
        adds_glasses = (uniform < GLASSES_PROBABILITY) & ~self.has_glasses[indices].any(axis=1)
        adds_face_mask = (uniform > 1 - FACE_MASK_PROBABILITY) & ~is_spliced
        layer_indices = np.select(
            [adds_glasses, adds_face_mask], [layer_indices, layer_indices + self.layer_count], -1
        )
        arrays = indices, labels.repeat(2, axis=0), is_spliced, layer_indices
        tensors = (torch.as_tensor(array, device=self.images.device) for array in arrays)
        return IdentityBatch(*tensors), progress

    def forward(self, batch: IdentityBatch, progress: float) -> dict[str, Tensor]:
        device = self.images.device
        with torch.autocast(device.type, enabled=False):
            images = self.augment_images(batch)
        embeddings = self.network(images)
        with torch.autocast(device.type, enabled=False):
            return {
                "cosface_loss": compute_cosface_loss(embeddings, batch.labels, self.class_centers),
                "pair_loss": compute_pair_loss(embeddings, batch.labels),
            }

    def augment_images(self, batch: IdentityBatch) -> Tensor:
        """Return the network's input."""
        first, second = batch.image_indices.unbind(1)
        images, is_blended = self.images[first] / 255, first != second
        images[is_blended] = blend_faces(
            images[is_blended],
            self.images[second[is_blended]] / 255,
            batch.is_spliced[is_blended],
            HEAD_TEMPLATE,
        )
        is_occluded = batch.layer_indices >= 0
        gain, offset = self.layers[batch.layer_indices[is_occluded]].float().chunk(2, dim=1)
        faces = images[is_occluded]
        brightness = 0.5 + 1.1 * faces.mean(dim=(1, 2, 3), keepdim=True)
        images[is_occluded] = gain * faces + brightness * offset
        crops = crop_with_jitter(images, HEAD_TEMPLATE, self.network.template).clamp(0, 1)
        degraded = torch.randperm(len(crops))[: math.ceil(DEGRADED_FRACTION * len(crops))]
        crops[degraded] = degrade_batch(crops[degraded])
        return (2 * crops - 1).contiguous(memory_format=torch.channels_last)

    def create_optimizers(self) -> list[torch.optim.Optimizer]:
        return [*super().create_optimizers(), create_adam([self.class_centers], self.learning_rate)]

    def compute_metrics(self, network: FaceEmbedder) -> dict[str, float]:
        """Also calibrate `network`, so that every saved model has its own unknown threshold."""
        embeddings = self.dev_set.embed_images(network)
        self.config["impostor_tails"] = self.dev_set.fit_impostor_tails(embeddings)
        return self.dev_set.compute_rank1_accuracies(embeddings)

    def render_samples(self, network: FaceEmbedder) -> Image:
        return self.dev_set.render_nearest_neighbors(network)

    @torch.no_grad()
    def _initialize_class_centers(self) -> None:
        """Embed one image of each identity. Random centers would damage a trained network."""
        self.eval()
        for labels in torch.arange(len(self.class_centers)).split(16):
            images = self.images[self.first_indices[labels.tolist()]].permute(0, 2, 3, 1)
            embeddings = self.network.embed_faces(
                list(images.contiguous().cpu().numpy()), [HEAD_LANDMARKS] * len(labels)
            )
            centers = torch.from_numpy(INITIAL_CENTER_NORM * embeddings)
            self.class_centers[labels] = centers.to(self.class_centers)
        self.train()


def compute_cosface_loss(embeddings: Tensor, labels: Tensor, class_centers: Tensor) -> Tensor:
    """Return the loss of n x d `embeddings` against the mean center of their n x 2 `labels`."""
    centers = F.normalize(class_centers)
    positives = (embeddings * F.normalize(centers[labels].sum(dim=1))).sum(dim=1, keepdim=True)
    negatives = (embeddings @ centers.T).scatter(1, labels, -torch.inf)
    logits = LOGIT_SCALE * torch.cat([positives - COSINE_MARGIN, negatives], dim=1)
    return -logits.log_softmax(dim=1)[:, 0].mean()


def compute_pair_loss(embeddings: Tensor, labels: Tensor) -> Tensor:
    """Return the InfoNCE loss of n x d `embeddings`, whose consecutive rows are positive pairs.

    Unlike CosFace, it is informative before the class centers have converged. Rows that share one
    of their n x 2 `labels` are no negatives.
    """
    positives = torch.arange(len(labels), device=labels.device) ^ 1
    shares_label = (labels[:, None, :, None] == labels[None, :, None, :]).flatten(2).any(dim=2)
    is_excluded = shares_label.scatter(1, positives[:, None], False)
    logits = PAIR_LOGIT_SCALE * embeddings @ embeddings.T
    return F.cross_entropy(logits.masked_fill(is_excluded, -torch.inf), positives)
