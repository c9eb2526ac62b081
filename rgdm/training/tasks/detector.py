"""The face detector's training recipe, with hard negative mining on scenes without faces."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional as F

from rgdm.data.augmentation import sample_jitter_transform
from rgdm.data.detector_examples import (
    EXAMPLE_SIZE,
    DetectorExample,
    DetectorExampleGenerator,
    augment_example,
)
from rgdm.models.detector import (
    MAX_INTEROCULAR_DISTANCE,
    MIN_INTEROCULAR_DISTANCE,
    OUTPUT_CHANNEL_COUNT,
    REFINEMENT_TEMPLATE,
    STRIDE,
    DetectorOutput,
    FaceDetector,
    get_cell_centers,
)
from rgdm.pipelines.detection import detect_faces
from rgdm.preprocessing.alignment import (
    compose_transforms,
    estimate_interocular_distance,
    estimate_roll,
    get_scale_factor,
    get_similarity_transform,
    transform_points,
)
from rgdm.preprocessing.types import Affine, Array, Image
from rgdm.training.tasks.base import Task, TaskContext
from rgdm.utils.device import get_device
from rgdm.utils.tensors import images_to_tensor
from rgdm.utils.visualization import draw_points, make_grid

CONFIG: dict[str, Any] = {
    "backbone": "mobilenetv3_small_100.lamb_in1k",
    "widths": [64, 64, 48],
    "outputs": OUTPUT_CHANNEL_COUNT,
}
RANDOM_SCENE_FRACTION, HARD_NEGATIVE_FRACTION = 0.15, 0.1  # of each batch
HARD_NEGATIVE_CAPACITY = 1500
HARD_NEGATIVE_LOGIT = -1.5
# Beyond `MAX_ROLL` degrees, a face is a positive up to the first interocular distance, so that it
# is proposed, and a negative from the second, so that refinement rejects a wrong quarter turn.
MAX_ROLL, MIN_NEGATIVE_ROLL = 55, 70
MAX_ROTATED_POSITIVE_SIZE, MIN_ROTATED_NEGATIVE_SIZE = 21, 26
CELL_CENTERS = get_cell_centers(EXAMPLE_SIZE[1] // STRIDE, EXAMPLE_SIZE[0] // STRIDE).numpy()


class DetectorTargets[Values](NamedTuple):
    """Float32 values for each output cell."""

    scores: Values  # 1 on a face, else 0
    score_weights: Values  # 0 where the score is ignored
    interocular_distances: Values
    landmarks: Values  # (..., 5, 2)
    landmark_weights: Values  # (..., 5)


class DetectorBatch(NamedTuple):
    images: Tensor  # uint8 (N, H, W, 3)
    targets: DetectorTargets[Tensor]
    scene_views: Tensor  # of the first images: rows of a scene index and a flattened transform


class DetectorTask(Task[FaceDetector]):
    architecture = "detector"
    step_count = 6000
    batch_size = 32
    learning_rate = 2e-3

    def __init__(self, context: TaskContext) -> None:
        super().__init__(FaceDetector(**CONFIG, pretrained=not context.initial_config), CONFIG)
        nn.init.zeros_(self.network.head.weight)
        self.network.state_dict()["head.bias"][0] = -4  # the prior of a face
        self.generator = DetectorExampleGenerator(
            context.data_directory, context.cache_directory, context.registry
        )
        # Scene views, zero where unused. Not a buffer: it stays in memory shared with the workers.
        self.hard_negatives = torch.zeros(HARD_NEGATIVE_CAPACITY, 7).share_memory_()

    def get_extra_state(self) -> Tensor:
        return self.hard_negatives

    def set_extra_state(self, state: Tensor) -> None:
        self.hard_negatives.copy_(state)

    def sample_batch(self, rng: Generator, progress: float) -> DetectorBatch:
        views = [
            self.generator.sample_scene_view(rng)
            for _ in range(max(1, round(RANDOM_SCENE_FRACTION * self.batch_size)))
        ]
        examples = [self.generator.render_scene(*view) for view in views]
        for _ in range(round(HARD_NEGATIVE_FRACTION * self.batch_size)):
            examples.append(self.generator.render_scene(*self._sample_hard_negative(rng)))
        while len(examples) < self.batch_size:
            examples.append(self.generator.sample_faces(rng))
        examples = [
            augment_example(example, rng, flip=index >= len(views) and rng.random() < 0.5)
            for index, example in enumerate(examples)
        ]
        targets = zip(*map(_create_targets, examples), strict=True)
        return DetectorBatch(
            torch.from_numpy(np.stack([example.image for example in examples])),
            DetectorTargets(*(torch.from_numpy(np.stack(values)) for values in targets)),
            torch.tensor([[index, *transform.ravel()] for index, transform in views]),
        )

    def forward(self, batch: DetectorBatch, progress: float) -> dict[str, Tensor]:
        device = get_device(self.network)
        target = DetectorTargets(*(values.to(device) for values in batch.targets))
        output = self.network(images_to_tensor(batch.images, device))
        if progress > 0.03:
            self._store_hard_negatives(batch.scene_views, output)

        score_losses = F.binary_cross_entropy_with_logits(
            output.logits, target.scores, reduction="none"
        )
        focal_weights = (output.logits.detach().sigmoid() - target.scores).abs().sqrt()
        positive_count = target.scores.sum().clamp(min=1)
        size_errors = (output.log_interocular_distances - target.interocular_distances.log()).abs()
        landmark_errors = (output.landmarks - target.landmarks).norm(dim=-1)
        landmark_errors = landmark_errors / target.interocular_distances[..., None]
        weights = target.landmark_weights
        return {
            "score": (score_losses * focal_weights * target.score_weights).sum() / positive_count,
            "size": (size_errors * target.scores).sum() / positive_count,
            "landmarks": 8 * (landmark_errors * weights).sum() / weights.sum().clamp(min=1),
        }

    @torch.no_grad()
    def _store_hard_negatives(self, scene_views: Tensor, output: DetectorOutput) -> None:
        """Store each scene's strongest false positive, aligned as refinement would crop it."""
        count = len(scene_views)
        logits, cell_indices = output.logits[:count].flatten(1).max(dim=1)
        landmarks = output.landmarks.flatten(1, 2)[torch.arange(count), cell_indices]
        for view, logit, points in zip(
            scene_views.numpy(), logits.tolist(), landmarks.cpu().numpy(), strict=True
        ):
            if logit > HARD_NEGATIVE_LOGIT:
                transform = compose_transforms(
                    view[1:].reshape(2, 3), REFINEMENT_TEMPLATE.estimate_transform(points)
                )
                if 0.2 < get_scale_factor(transform) < 8:
                    slot = torch.randint(HARD_NEGATIVE_CAPACITY, ())
                    self.hard_negatives[slot] = torch.tensor([view[0], *transform.ravel()])

    def _sample_hard_negative(self, rng: Generator) -> tuple[int, Affine]:
        views = self.hard_negatives.numpy().copy()
        views = views[views[:, 1:3].any(axis=1)]
        if not len(views):
            return self.generator.sample_scene_view(rng)
        view, jitter = rng.choice(views), sample_jitter_transform(rng, EXAMPLE_SIZE, 10, 1.3, 15)
        return int(view[0]), compose_transforms(view[1:].reshape(2, 3), jitter)

    def render_samples(self, network: FaceDetector) -> Image:
        rng, tiles = np.random.default_rng(0), []
        for _ in range(24):
            image = self.generator.sample_faces(rng).image
            for face in detect_faces(network, image, None):
                image = draw_points(image, face.landmarks, (0, 255, 0), 3)
            tiles.append(image)
        return make_grid(tiles, 8)


def _create_targets(example: DetectorExample) -> DetectorTargets[Array]:
    shape = CELL_CENTERS.shape[:2]
    target = DetectorTargets(
        scores=np.zeros(shape, np.float32),
        score_weights=np.ones(shape, np.float32),
        interocular_distances=np.ones(shape, np.float32),
        landmarks=np.zeros((*shape, 5, 2), np.float32),
        landmark_weights=np.zeros((*shape, 5), np.float32),
    )
    for face in example.faces:
        size, roll = estimate_interocular_distance(face.landmarks), estimate_roll(face.landmarks)
        is_rotated_negative = abs(roll) >= MIN_NEGATIVE_ROLL and size >= MIN_ROTATED_NEGATIVE_SIZE
        if is_rotated_negative or size >= 1.7 * MAX_INTEROCULAR_DISTANCE:
            continue
        center = face.landmarks.mean(axis=0)
        distances = np.linalg.norm(CELL_CENTERS - center, axis=2)
        target.score_weights[distances < max(0.6 * size, 11)] = 0
        landmarks, weights = face.landmarks, np.array([2 * face.eye_weight] * 2 + [0.5] * 3)
        max_size = 1.1 * MAX_INTEROCULAR_DISTANCE
        if abs(roll) > MAX_ROLL:
            # The target is the roll modulo a quarter turn, of which the pipeline tries all four.
            rotation = get_similarity_transform(center, center, 1, -90 * round(roll / 90))
            landmarks, weights = transform_points(landmarks, rotation), 0.25 * weights
            max_size = MAX_ROTATED_POSITIVE_SIZE
        if 0.9 * MIN_INTEROCULAR_DISTANCE <= size <= max_size:
            is_positive = distances < max(0.28 * size, 6.5)
            target.scores[is_positive], target.interocular_distances[is_positive] = 1, size
            target.landmarks[is_positive], target.landmark_weights[is_positive] = landmarks, weights
    np.maximum(target.score_weights, target.scores, out=target.score_weights)
    return target
