"""Batches of inpainting examples: collation, replay and conversion to network inputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rgdm.data.inpainting_examples import InpaintingExample
from rgdm.diffusion.conditioning import Conditioning, create_conditioning
from rgdm.utils.tensors import images_to_tensor

type ExampleTensors = dict[str, Tensor]  # the fields of `InpaintingExample`, stacked
POINT_FIELDS = "eyes", "target_eyes"


class InpaintingBatch(NamedTuple):
    """`InpaintingExample`s as `float32`: images in [-1, 1], and N x 1 x H x W maps."""

    conditioning: Conditioning
    image: Tensor  # with no pixel hidden
    eyes: Tensor
    has_landmarks: Tensor
    target: Tensor
    target_eyes: Tensor
    loss_weight: Tensor  # in [0, 2]
    visibility: Tensor
    lens_mask: Tensor
    lens_weight: Tensor


class ReplayBuffer:
    """The last `capacity` examples, on their device. Reusing them feeds a GPU from few cores."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._added_count = capacity, 0
        self._storage: ExampleTensors = {}

    def add(self, examples: ExampleTensors) -> None:
        count, device = len(examples["image"]), examples["image"].device
        indices = torch.arange(self._added_count, self._added_count + count, device=device)
        for name, tensor in examples.items():
            if name not in self._storage:
                self._storage[name] = tensor.new_empty(self._capacity, *tensor.shape[1:])
            self._storage[name].index_copy_(0, indices % self._capacity, tensor)
        self._added_count += count

    def sample(self, count: int) -> ExampleTensors:
        """Return `count` stored examples, chosen uniformly with replacement."""
        size, device = min(self._added_count, self._capacity), self._storage["image"].device
        indices = torch.randint(size, (count,), device=device)
        return {name: tensor.index_select(0, indices) for name, tensor in self._storage.items()}


def collate_examples(examples: Sequence[InpaintingExample]) -> ExampleTensors:
    fields = zip(InpaintingExample._fields, zip(*examples, strict=True), strict=True)
    return {name: torch.from_numpy(np.stack(arrays)) for name, arrays in fields}


def flip_randomly(examples: ExampleTensors) -> ExampleTensors:
    """Mirror each example horizontally with probability 0.5."""
    count, _, width, _ = examples["image"].shape
    is_flipped = torch.rand(count, device=examples["image"].device) < 0.5
    result = dict(examples)
    for name, tensor in examples.items():
        if name in POINT_FIELDS:
            flipped = torch.stack([width - 1 - tensor[..., 0], tensor[..., 1]], dim=-1)
        elif tensor.ndim > 2:
            flipped = tensor.flip(2)
        else:
            continue
        result[name] = torch.where(is_flipped.view(-1, *[1] * (tensor.ndim - 1)), flipped, tensor)
    return result


def create_batch(examples: ExampleTensors, device: torch.device) -> InpaintingBatch:
    examples = {name: tensor.to(device) for name, tensor in examples.items()}

    def get_map(name: str) -> Tensor:
        return examples[name][:, None] / 255

    image = images_to_tensor(examples["image"], device)
    eyes, has_landmarks = examples["eyes"], examples["has_landmarks"]
    masks = get_map("edit_mask"), get_map("glasses_mask"), get_map("hole_mask")
    return InpaintingBatch(
        conditioning=create_conditioning(image, *masks, eyes, has_landmarks),
        image=image,
        eyes=eyes,
        has_landmarks=has_landmarks,
        target=images_to_tensor(examples["target"], device),
        target_eyes=examples["target_eyes"],
        loss_weight=2 * get_map("loss_weight"),
        visibility=get_map("visibility"),
        lens_mask=get_map("lens_mask"),
        lens_weight=get_map("lens_weight"),
    )
