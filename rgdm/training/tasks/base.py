"""The interface between a model's training recipe and the trainer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import torch
from numpy.random import Generator
from torch import Tensor, nn

from rgdm.models.denoiser import Denoiser
from rgdm.models.serialization import load_model
from rgdm.preprocessing.types import Image
from rgdm.registry import Registry, get_default_registry
from rgdm.training.optimizers import create_muon_and_adam


@dataclass(frozen=True)
class TaskContext:
    """The arguments of every task's constructor."""

    data_directory: Path
    run_directory: Path  # for the checkpoint and the sample grids; named after the model
    registry: Registry = field(default_factory=get_default_registry)  # for pseudo-labels
    # The config of the weights that training starts from; empty if it starts from scratch.
    initial_config: dict[str, Any] = field(default_factory=dict)

    @property
    def cache_directory(self) -> Path:
        """The directory of the pseudo-labels, which all models share."""
        return self.run_directory.parent

    def load_denoiser(self) -> Denoiser:
        """Return a copy of the registry's denoiser, which a task may move and run in any mode."""
        return cast(Denoiser, load_model(self.registry.get_model_directory("denoiser"), "denoiser"))


class Task[Network: nn.Module](nn.Module, ABC):
    """A network with its data and losses.

    A step calls `sample_batch`, `prepare_inputs` and `forward`, and minimizes the sum of losses.
    """

    architecture: str  # a key of `rgdm.models.serialization.ARCHITECTURES`
    step_count: int  # the default length of a run
    batch_size: int
    learning_rate: float
    prefers_bfloat16 = False  # on a CPU, where depthwise convolutions are slower in it
    # True requires a `forward` with tensor arguments of constant shape and no host synchronization.
    supports_cuda_graph = False

    def __init__(self, network: Network, config: dict[str, Any]) -> None:
        super().__init__()
        self.network = network
        self.config = config

    def sample_batch(self, rng: Generator, progress: float) -> Any:
        """Return one step's data. It may run in a forked worker, so it must not change the task.

        `progress` is the completed fraction of the run, in [0, 1].
        """
        return rng

    def prepare_inputs(self, batch: Any, progress: float) -> tuple[Any, ...]:
        """Return the arguments of `forward`. This runs in the training process."""
        return batch, progress

    @abstractmethod
    def forward(self, batch: Any, progress: Any, /) -> dict[str, Tensor]:
        """Return the weighted scalar losses, by name."""

    @abstractmethod
    def render_samples(self, network: Network) -> Image:
        """Return a grid of the results of `network` on fixed dev examples."""

    def compute_metrics(self, network: Network) -> dict[str, float]:
        """Return metrics to log with the losses."""
        return {}

    def create_optimizers(self) -> list[torch.optim.Optimizer]:
        return create_muon_and_adam(self.network, self.learning_rate)

    def compile_functions(self) -> None:
        """Apply `torch.compile` where it pays. Called before a CUDA graph is captured."""
