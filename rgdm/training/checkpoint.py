"""The resumable state of a run, stored as one safetensors file."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from rgdm.models.serialization import save_tensors
from rgdm.preprocessing.errors import InputError
from rgdm.training.tasks.base import Task


@dataclass
class TrainingState:
    """No random state is stored, since a batch depends only on the seed and the step."""

    task: Task[Any]
    averaged_model: AveragedModel
    optimizers: list[torch.optim.Optimizer]
    step: int = 0
    elapsed_seconds: float = 0

    def save(self, path: Path) -> None:
        tensors = self._get_modules().state_dict()
        tensors["step"] = torch.tensor(self.step)
        tensors["elapsed_seconds"] = torch.tensor(self.elapsed_seconds)
        for optimizer_index, optimizer in enumerate(self.optimizers):
            for parameter_index, buffers in optimizer.state_dict()["state"].items():
                for name, buffer in buffers.items():
                    tensors[f"optimizer/{optimizer_index}/{parameter_index}/{name}"] = buffer
        save_tensors(tensors, path)

    def load(self, path: Path) -> None:
        try:
            tensors = load_file(path)
            self.step = int(tensors.pop("step"))
            self.elapsed_seconds = float(tensors.pop("elapsed_seconds"))
            for optimizer_index, optimizer in enumerate(self.optimizers):
                prefix = f"optimizer/{optimizer_index}/"
                keys = [key for key in tensors if key.startswith(prefix)]
                _load_optimizer(optimizer, {key[len(prefix) :]: tensors.pop(key) for key in keys})
            self._get_modules().load_state_dict(tensors)
        except (SafetensorError, KeyError, IndexError, RuntimeError) as error:
            raise InputError(
                f"{path} is not a checkpoint of this model, preset and version. Choose another "
                "output directory; --start-from continues from the weights of an earlier run."
            ) from error

    def _get_modules(self) -> nn.Module:
        return nn.ModuleDict({"task": self.task, "averaged_model": self.averaged_model})


def _load_optimizer(optimizer: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, buffer in tensors.items():
        index, name = key.split("/")
        if buffer.ndim:  # fused optimizers require a buffer to have its parameter's memory format
            buffer = torch.empty_like(parameters[int(index)]).copy_(buffer)
        state[int(index)][name] = buffer
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
