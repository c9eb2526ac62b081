"""The network and the batches that the eye restorer and the trace remover share."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from rgdm.data.datasets import Split
from rgdm.models.eye_pair_unet import EyePairUnet
from rgdm.preprocessing.types import Array
from rgdm.registry import Registry
from rgdm.training.tasks.base import Task, TaskContext


class PairGenerator(Protocol):
    def generate(self, rng: Generator) -> Array:
        """Return one face's patches, 2 x H x W x C in [0, 255], the right one mirrored."""


class EyePairTask(Task[EyePairUnet]):
    """A subclass's constructor ends by setting `generator` to `load_generator("train")`."""

    prefers_bfloat16 = True
    dev_example_count: int
    generator: PairGenerator

    def __init__(
        self,
        context: TaskContext,
        default_config: dict[str, Any],
        generator_class: Callable[[Path, Split, Path, Registry], PairGenerator],
    ) -> None:
        config = context.initial_config or default_config
        super().__init__(EyePairUnet(**config), config)
        self._context, self._generator_class = context, generator_class

    def load_generator(self, split: Split) -> PairGenerator:
        context = self._context
        return self._generator_class(
            context.data_directory, split, context.cache_directory, context.registry
        )

    def sample_batch(self, rng: Generator, progress: float) -> Tensor:
        return _sample_examples(self.generator, self.batch_size, rng)

    @cached_property
    def dev_examples(self) -> Tensor:
        generator, rng = self.load_generator("dev"), np.random.default_rng(0)
        return _sample_examples(generator, self.dev_example_count, rng)


def _sample_examples(generator: PairGenerator, face_count: int, rng: Generator) -> Tensor:
    return torch.from_numpy(np.concatenate([generator.generate(rng) for _ in range(face_count)]))
