"""Starts the app in a Hugging Face Space, on ordinary hardware or on ZeroGPU."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rgdm.utils.imports import pause_garbage_collection

if TYPE_CHECKING:
    from transformers import SamModel

GPU_DURATION_SECONDS = 15


def main() -> None:
    is_zero_gpu = os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")
    if is_zero_gpu:
        import spaces  # installed by the platform; must be imported before torch

    with pause_garbage_collection():
        from rgdm.registry import Registry
        from rgdm.ui.app import launch

    # ZeroGPU allocates a GPU per call from the visitor's quota, which only SAM's cost justifies.
    registry = Registry(device="cpu" if is_zero_gpu else None)
    if is_zero_gpu:
        offload_sam_encoder(registry.get_sam(), spaces.GPU(duration=GPU_DURATION_SECONDS), "cuda")
    launch(registry)


def offload_sam_encoder(sam: "SamModel", decorator: Callable[[Any], Any], device: str) -> None:
    """Run SAM's image encoder on `device` under `decorator`, which pickles inputs and outputs."""
    import torch

    encoder = sam.vision_encoder.to(device)

    @decorator
    @torch.inference_mode()
    def encode_images(images: Any) -> Any:
        return encoder(torch.from_numpy(images).to(device))[0].float().cpu().numpy()

    sam.get_image_embeddings = lambda images: torch.from_numpy(encode_images(images.numpy()))
