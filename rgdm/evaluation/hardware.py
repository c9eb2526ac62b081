"""Describes the hardware that a timing was measured on."""

import os
import platform

import torch


def describe_hardware(device: torch.device) -> str:
    """Return the GPU's name, or the number of CPU threads in use and of cores."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{torch.get_num_threads()} of {os.cpu_count()} {platform.machine()} cores"
