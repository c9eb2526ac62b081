"""LPIPS (Zhang et al., 2018), loaded without pickles.

The `lpips` package ships its calibration as a pickle. `lpips-vgg.safetensors` holds the same
values; `LICENSE-lpips.txt` gives their source and license.
"""

import warnings
from collections.abc import Sequence
from pathlib import Path

import lpips
import torch
from safetensors.torch import load_file

from rgdm.preprocessing.types import Array, Image
from rgdm.utils.hub import download_files
from rgdm.utils.resources import TENSOR_FILE
from rgdm.utils.tensors import images_to_tensor

BACKBONE_REPOSITORY = "timm/vgg16.tv_in1k"
CALIBRATION_PATH = Path(__file__).with_name("lpips-vgg.safetensors")


class Lpips:
    """The VGG variant, with torchvision's VGG-16 weights from the Hub."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        # Initializing VGG-16 is slow, and every parameter is assigned below.
        with torch.device("meta"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="torchvision")  # `lpips` passes `pretrained`
            self._metric = lpips.LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
        self._metric.scaling_layer = lpips.ScalingLayer()
        self._metric.lins.load_state_dict(load_file(CALIBRATION_PATH), assign=True)
        backbone = load_file(download_files(BACKBONE_REPOSITORY, [TENSOR_FILE]) / TENSOR_FILE)
        # `lpips` groups the layers into slices: its `slice2.5.weight` is `features.5.weight`.
        weights = {
            key: backbone[f"features.{key.partition('.')[2]}"]
            for key in self._metric.net.state_dict()
        }
        self._metric.net.load_state_dict(weights, assign=True)
        self._metric.to(device).eval()

    @torch.inference_mode()
    def compute_distances(self, target: Image, images: Sequence[Image]) -> Array:
        """Return the distance of each of `images` from `target`, all RGB `uint8` of one shape."""
        batch = images_to_tensor([target, *images], self._device)
        return self._metric(batch[:1], batch[1:]).flatten().cpu().numpy()
