"""Creates the task of a model and a preset, initializes its network, and trains it."""

import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from torch import nn

from rgdm.models.label_cnn import CNN_METHODS
from rgdm.models.migration import pad_with_zeros
from rgdm.models.serialization import load_model, read_model_description, read_step_count
from rgdm.preprocessing.errors import InputError, check_choice
from rgdm.registry import Registry, get_default_registry
from rgdm.training.tasks.base import Task, TaskContext
from rgdm.training.trainer import TrainingOptions, train

# By model and preset: a class in `rgdm.training.tasks`, imported on first use.
TASKS = {
    "denoiser": {
        "product": "denoiser:DenoiserTask",
        "large": "denoiser:LargeDenoiserTask",
        "paper": "paper:PaperTask",
    },
    "refiner": {"product": "refiner:RefinerTask"},
    "eye-restorer": {"product": "eye_restorer:EyeRestorerTask"},
    "trace-remover": {"product": "trace_remover:TraceRemoverTask"},
    "detector": {"product": "detector:DetectorTask"},
    "segmenter": {"product": "segmenter:SegmenterTask"},
    "embedder": {"product": "embedder:EmbedderTask"},
    **{f"cnn-{method}": {"product": "label_cnn:LabelCnnTask"} for method in CNN_METHODS},
}


def train_model(
    name: str,
    data_directory: Path,
    output_directory: Path,
    steps: int | None = None,
    batch_size: int | None = None,
    *,
    minutes: float | None = None,
    save_interval: int = 500,
    seed: int = 0,
    preset: str = "product",
    start_from: Path | None = None,
    worker_count: int | None = None,
    registry: Registry | None = None,
) -> Path:
    """Train or resume the model `name` on the device of `registry`; see `rgdm train --help`.

    Returns:
        The directory of the trained weights.
    """
    check_choice("MODEL", name, TASKS)
    check_choice(f"the {name}'s preset", preset, TASKS[name])
    task_class = resolve_name(f"rgdm.training.tasks.{TASKS[name][preset]}")
    step_count = steps or (sys.maxsize if minutes else task_class.step_count)
    first_step, initial_config, initial_network = 0, {}, None
    if start_from:
        initial_network = load_model(start_from / name, task_class.architecture)
        initial_config = read_model_description(start_from / name)["config"]
        first_step = read_step_count(start_from / name)
    if first_step >= step_count:
        raise InputError(f"These weights have had {first_step} steps. Give --steps a larger total.")

    registry = registry or get_default_registry()
    device, run_directory = registry.device, output_directory / "checkpoints" / name
    torch.manual_seed(seed)
    task = task_class(TaskContext(data_directory, run_directory, registry, initial_config))
    task.batch_size = batch_size or task.batch_size
    if initial_network is not None:
        _load_initial_weights(task, initial_network, initial_config)
    options = TrainingOptions(step_count, seed, save_interval, first_step, minutes, worker_count)
    train(task, options, run_directory, output_directory / name, device)
    return output_directory / name


def _load_initial_weights(task: Task[Any], network: nn.Module, config: dict[str, Any]) -> None:
    """Copy the weights of `network`. Outputs that it lacks are initialized to 0."""
    for key, value in config.items():
        expected = task.config.get(key, value)
        if value != expected and not (key == "outputs" and value < expected):
            raise InputError(
                f"The weights to start from have {key} = {value}, "
                f"but this preset requires {expected}."
            )
    expected_tensors = task.network.state_dict()
    task.network.load_state_dict(
        {
            key: pad_with_zeros(tensor, expected_tensors[key])
            for key, tensor in network.state_dict().items()
        }
    )
