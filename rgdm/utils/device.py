"""Device selection and capabilities."""

import os
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from rgdm.preprocessing.errors import ModelError

# PyTorch's MPS backend aborts the process when several threads use it at once.
SERIALIZED_DEVICE_TYPES = ("mps",)
CPU = torch.device("cpu")

device_lock = threading.RLock()


def select_device(name: str | None = None) -> torch.device:
    """Return the device called `name`. The default is CUDA, else MPS, else the CPU."""
    if name in (None, "auto"):
        if torch.cuda.is_available():  # torchrun starts one process per GPU
            name = f"cuda:{os.environ.get('LOCAL_RANK', '0')}"
        else:
            name = "mps" if torch.mps.is_available() else "cpu"
    try:
        device = torch.device(str(name))
        with device_lock:
            torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ModelError(
            f"The device {name!r} is not available here. Try cpu, cuda or mps."
        ) from error
    return device


def get_device(network: nn.Module) -> torch.device:
    """Return the device on which to create the inputs of `network`."""
    return CPU if hasattr(network, "is_serialized") else next(network.parameters()).device


def move_for_inference(network: nn.Module, device: torch.device, *method_names: str) -> None:
    """Move `network` to `device`, where several threads can then call it.

    On `SERIALIZED_DEVICE_TYPES`, `forward` and the methods in `method_names` hold `device_lock`
    while they copy their inputs to the device, run, and copy their outputs back. `get_device` then
    returns the CPU, so all other tensor operations stay off the device.
    """
    if device.type not in SERIALIZED_DEVICE_TYPES:
        network.to(device)
        return
    with device_lock:
        network.to(device)
    for name in ("forward", *method_names):
        setattr(network, name, _serialize_calls(getattr(network, name), device))
    for module in network.modules():
        module.__dict__["is_serialized"] = True


def _serialize_calls(method: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    def copy_tensors(tree: Any, target: torch.device) -> Any:
        return tree_map_only(Tensor, lambda tensor: tensor.to(target), tree)

    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        with device_lock:
            outputs = method(*copy_tensors(args, device), **copy_tensors(kwargs, device))
            return copy_tensors(outputs, tensors[0].device)

    return call


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())
