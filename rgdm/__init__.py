"""RGDM removes glasses from face photos. This module is the public API."""

import os
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

# Git on Windows checks out the links rgdm/preprocessing and rgdm/recognition as text files.
if (Path(__file__).parent / "preprocessing").is_file():
    __path__.append(str(Path(__file__).parents[1]))

from rgdm.preprocessing.errors import InputError
from rgdm.utils.imports import pause_garbage_collection

if TYPE_CHECKING:
    from rgdm.pipelines.ablation import ablate
    from rgdm.pipelines.ablation_files import save_ablation
    from rgdm.pipelines.illumination import preprocess
    from rgdm.pipelines.recognition import Recognizer
    from rgdm.pipelines.removal.pipeline import remove_glasses
    from rgdm.pipelines.segmentation import segment
    from rgdm.pipelines.shoot import Shoot, process_shoot
    from rgdm.pipelines.video.pipeline import remove_glasses_from_video
    from rgdm.registry import Registry

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read by `import huggingface_hub`

__all__ = [
    "InputError",
    "Recognizer",
    "Registry",
    "Shoot",
    "ablate",
    "preprocess",
    "process_shoot",
    "remove_glasses",
    "remove_glasses_from_video",
    "save_ablation",
    "segment",
]

# Imported on first use, so that `rgdm --help` does not import torch.
_MODULES = {
    "ablate": "pipelines.ablation",
    "preprocess": "pipelines.illumination",
    "process_shoot": "pipelines.shoot",
    "Recognizer": "pipelines.recognition",
    "Registry": "registry",
    "remove_glasses": "pipelines.removal.pipeline",
    "remove_glasses_from_video": "pipelines.video.pipeline",
    "save_ablation": "pipelines.ablation_files",
    "segment": "pipelines.segmentation",
    "Shoot": "pipelines.shoot",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'rgdm' has no attribute {name!r}")
    return getattr(_import_submodule(_MODULES[name]), name)


@cache
def _import_submodule(name: str) -> ModuleType:
    with pause_garbage_collection():
        return import_module(f"rgdm.{name}")
