"""The published recipe, for a GPU and CelebA's own files: whole 256 px faces and the ε loss."""

from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from rgdm.data.selection import choose_item, require_nonempty
from rgdm.data.synthesis.glasses import render_glasses
from rgdm.diffusion.conditioning import Conditioning, create_conditioning, dilate_glasses_mask
from rgdm.diffusion.sampling import sample_inpainting
from rgdm.diffusion.scheduler import TIMESTEP_COUNT, add_noise, blend_masked, get_alpha_prod
from rgdm.models.denoiser import Denoiser
from rgdm.preprocessing.alignment import (
    estimate_interocular_distance,
    get_resize_transform,
    transform_points,
)
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.image_io import read_image
from rgdm.preprocessing.types import Array, Image, Mask, Points
from rgdm.training.tasks.base import Task, TaskContext
from rgdm.utils.device import get_device
from rgdm.utils.tensors import images_to_tensor, maps_to_tensor, tensor_to_images
from rgdm.utils.visualization import make_grid

IMAGE_SIZE, CROP_SIZE, CROP_TOP = 256, 178, 20
TRAINING_FRACTION = 0.7
LANDMARK_DROPOUT = 0.15
DEV_EXAMPLE_COUNT = 4
CONFIG: dict[str, Any] = {
    "width": IMAGE_SIZE,
    "height": IMAGE_SIZE,
    "eye_y": 131,
    "interocular_distance": 56,
    "widths": [128, 128, 256, 256, 512],
    "down_depths": [2, 2, 2, 2, 2],
    "up_depths": [2, 2, 2, 2, 2],
    "prediction_type": "epsilon",
}


class PaperExample(NamedTuple):
    image: Image
    edit_mask: Mask
    eyes: Points
    has_landmarks: bool


class PaperTask(Task[Denoiser]):
    architecture = "denoiser"
    step_count = 300_000
    batch_size = 16
    learning_rate = 1e-4

    def __init__(self, context: TaskContext) -> None:
        super().__init__(Denoiser(**CONFIG), CONFIG)
        root = context.data_directory
        landmarks = _read_celeba_list(root / "list_landmarks_align_celeba.txt", "lefteye_x", 10)
        has_glasses = _read_celeba_list(root / "list_attr_celeba.txt", "Eyeglasses", 1)
        faces = [
            (root / "img_align_celeba" / name, coordinates.reshape(5, 2))
            for name, coordinates in landmarks.items()
            if name in has_glasses and has_glasses[name] < 0
        ]
        training_count = int(TRAINING_FRACTION * len(faces))
        self.training_faces = require_nonempty(faces[:training_count], "faces without glasses")
        self.dev_faces = faces[training_count:][:DEV_EXAMPLE_COUNT]

    def create_optimizers(self) -> list[torch.optim.Optimizer]:
        return [torch.optim.Adam(self.network.parameters(), self.learning_rate)]

    def sample_batch(self, rng: Generator, progress: float) -> list[PaperExample]:
        faces = [choose_item(rng, self.training_faces) for _ in range(self.batch_size)]
        return [_create_example(*face, rng) for face in faces]

    def forward(self, examples: list[PaperExample], progress: float) -> dict[str, Tensor]:
        target, conditioning = _collate(examples, get_device(self.network))
        timesteps = torch.randint(TIMESTEP_COUNT, (len(target),), device=target.device)
        noise, edit_mask = torch.randn_like(target), conditioning.edit_mask
        sample = blend_masked(
            edit_mask, add_noise(target, noise, get_alpha_prod(timesteps)), target
        )
        error = self.network(sample, timesteps, conditioning).residual - noise
        return {"noise": (error.square() * edit_mask).mean() / edit_mask.mean()}  # eq. 9

    def render_samples(self, network: Denoiser) -> Image:
        rng = np.random.default_rng(0)
        examples = [_create_example(*face, rng) for face in self.dev_faces]
        _, conditioning = _collate(examples, get_device(network))
        *_, last_step = sample_inpainting(network, conditioning, step_count=10, seed=0)
        rows = torch.cat([conditioning.image, last_step.prediction.pred_original_sample])
        return make_grid(list(tensor_to_images(rows)), len(examples))


def _create_example(path: Path, landmarks: Points, rng: Generator) -> PaperExample:
    crop, size = read_image(path).rgb[CROP_TOP : CROP_TOP + CROP_SIZE], (IMAGE_SIZE, IMAGE_SIZE)
    image = cv2.resize(crop, size, interpolation=cv2.INTER_CUBIC)
    transform = get_resize_transform((CROP_SIZE, CROP_SIZE), size)
    landmarks = transform_points(landmarks - [0, CROP_TOP], transform)
    glasses_mask = render_glasses(image, landmarks, rng).mask
    edit_mask = dilate_glasses_mask(glasses_mask, estimate_interocular_distance(landmarks))
    return PaperExample(image, edit_mask, landmarks[:2], rng.random() > LANDMARK_DROPOUT)


def _collate(examples: list[PaperExample], device: torch.device) -> tuple[Tensor, Conditioning]:
    images, edit_masks, eyes, has_landmarks = zip(*examples, strict=True)
    target, mask = images_to_tensor(images, device), maps_to_tensor(edit_masks, device)
    points, flags = (
        torch.tensor(np.array(values, np.float32), device=device)
        for values in (eyes, has_landmarks)
    )
    return target, create_conditioning(target, mask, mask, mask, points, flags)


def _read_celeba_list(path: Path, first_column: str, column_count: int) -> dict[str, Array]:
    """Return columns by file name. The file has a row count, a header, then a row for each file."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
        _, header, *rows = (line.split() for line in lines if line.strip())
        start = 1 + header.index(first_column)
        return {
            row[0]: np.array(row[start : start + column_count], float).reshape(column_count)
            for row in rows
        }
    except (OSError, ValueError) as error:
        raise InputError(
            f"The paper preset requires CelebA's {path.name} as published: {error}"
        ) from error
