"""Converts weights of format 1 to format 2. The converted network computes the same function."""

import re
from typing import Any

import torch
from torch import Tensor

type Config = dict[str, Any]
type StateDict = dict[str, Tensor]

# By architecture: a pattern of a format 1 tensor name, and its replacement.
KEY_MAPS = {
    "denoiser": {
        r"^embed\.": "embedding.",
        r"^position$": "position_embedding",
        r"^shrink\.": "downsamplers.",
        r"^enlarge\.": "upsamplers.",
        r"^down\.": "encoder.",
        r"^up\.": "decoder.",
        r"\.first\.": ".conv1.",
        r"\.second\.": ".conv2.",
    },
    "refiner": {
        r"^shrink\.": "downsampler.",
        r"^enlarge\.": "upsampler.",
        r"^head\.1\.": "output_conv.",
        r"^head\.3\.": "residual_head.",
        r"^chooser\.": "correction_head.",
    },
}
# By architecture: an earlier name of a constructor argument, and its current name.
CONFIG_KEY_MAPS = {
    "denoiser": {"eye_row": "eye_y", "unit": "interocular_distance"},
    "segmenter": {"side": "image_size"},
}
# By architecture: the tensors that format 1 may store with fewer channels, or not at all.
PADDED_KEYS = {
    "denoiser": ("downsamplers.0.weight", "head.weight", "head.bias"),
    "refiner": ("stem.weight", "correction_head.weight", "correction_head.bias"),
}


def migrate_config(architecture: str, config: Config) -> Config:
    """Return the current constructor arguments for stored ones. Current ones are unchanged."""
    key_map = CONFIG_KEY_MAPS.get(architecture, {})
    config = {
        key_map.get(key, key): value
        for key, value in config.items()
        if key not in ("reads_outline", "sees_photo")  # zero padding replaces these flags
    }
    if config.pop("predicts_noise", False):
        config["prediction_type"] = "epsilon"
    return config


def migrate_state_dict(architecture: str, stored: StateDict, expected: StateDict) -> StateDict:
    """Rename the `stored` tensors of format 1, and zero-pad them to the `expected` shapes."""
    migrated = {}
    for key, tensor in stored.items():
        for pattern, replacement in KEY_MAPS.get(architecture, {}).items():
            key = re.sub(pattern, replacement, key)
        migrated[key] = tensor
    for key in PADDED_KEYS.get(architecture, ()):
        if key in migrated:
            migrated[key] = pad_with_zeros(migrated[key], expected[key])
        elif key.startswith("correction_head."):
            migrated[key] = torch.zeros_like(expected[key])
    return migrated


def pad_with_zeros(tensor: Tensor, like: Tensor) -> Tensor:
    """Return `tensor`, extended at the end of each dimension to the shape of `like`."""
    padded = torch.zeros_like(like)
    padded[tuple(map(slice, tensor.shape))] = tensor
    return padded
