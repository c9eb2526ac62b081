"""A stored model: a directory with `config.json` and half-precision `model.safetensors`."""

import json
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from rgdm.models.migration import migrate_config, migrate_state_dict
from rgdm.preprocessing.errors import ModelError
from rgdm.utils.resources import CONFIG_FILE, TENSOR_FILE

FORMAT_VERSION = 2
# An allowlist: a config file can construct nothing else. Each class is imported on first use.
ARCHITECTURES = {
    "denoiser": "rgdm.models.denoiser:Denoiser",
    "refiner": "rgdm.models.refiner:Refiner",
    "eye-restorer": "rgdm.models.eye_pair_unet:EyePairUnet",
    "trace-remover": "rgdm.models.eye_pair_unet:EyePairUnet",
    "detector": "rgdm.models.detector:FaceDetector",
    "segmenter": "rgdm.models.segmenter:Segmenter",
    "embedder": "rgdm.models.embedder:FaceEmbedder",
    "label-cnn": "rgdm.models.label_cnn:LabelCnn",
}


def to_channels_last(network: nn.Module) -> nn.Module:
    """Convert the parameters of `network` in place, and return it."""
    return network.to(memory_format=torch.channels_last)


def save_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    """Write a safetensors file atomically."""
    temporary_path = path.with_suffix(".partial")
    save_file(
        {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}, temporary_path
    )
    temporary_path.replace(path)


def save_model(
    network: nn.Module,
    directory: Path,
    architecture: str,
    config: dict[str, Any],
    training: dict[str, Any],
) -> None:
    """Store `network`, with its constructor's arguments and a summary of its `training`."""
    directory.mkdir(parents=True, exist_ok=True)
    tensors = {
        key: tensor.half() if tensor.is_floating_point() else tensor
        for key, tensor in network.state_dict().items()
    }
    save_tensors(tensors, directory / TENSOR_FILE)
    description = {
        "format": FORMAT_VERSION,
        "architecture": architecture,
        "config": config,
        "training": training,
    }
    (directory / CONFIG_FILE).write_text(json.dumps(description, indent=2) + "\n", encoding="utf-8")


def read_model_description(directory: Path) -> dict[str, Any]:
    """Return the contents of `config.json`, with its `config` in the current format."""
    description = dict(json.loads((directory / CONFIG_FILE).read_bytes()))
    description["config"] = migrate_config(description["architecture"], dict(description["config"]))
    return description


def read_step_count(directory: Path) -> int:
    """Return a model's number of training steps. `load_model` must accept `directory`."""
    return int(read_model_description(directory).get("training", {}).get("steps", 0))


def load_model(directory: Path, architecture: str) -> nn.Module:
    """Return the stored network: on the CPU, in `float32`, in evaluation mode, without gradients.

    Raises:
        ModelError: if a file or a tensor is missing or invalid, or of another `architecture`.
    """
    for path in (directory / CONFIG_FILE, directory / TENSOR_FILE):
        if not path.is_file():
            raise ModelError(f"The {directory.name} model is missing: there is no {path}.")
    try:
        description = read_model_description(directory)
        if description["architecture"] != architecture:
            raise ValueError(f"its architecture is {description['architecture']}")
        if description["format"] not in (1, FORMAT_VERSION):
            raise ValueError(
                f"its format is {description['format']}; this version reads 1 to {FORMAT_VERSION}"
            )
        network: nn.Module = resolve_name(ARCHITECTURES[architecture])(**description["config"])
        tensors = load_file(directory / TENSOR_FILE)
        if description["format"] == 1:
            tensors = migrate_state_dict(architecture, tensors, network.state_dict())
        network.load_state_dict(tensors)
    except (KeyError, TypeError, ValueError, RuntimeError, OSError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ModelError(f"{directory} does not hold a usable {architecture}: {cause}") from error
    return to_channels_last(network).eval().requires_grad_(False)
