"""Image features from DINOv2 and Inception v3."""

from collections.abc import Callable, Sequence
from itertools import batched
from pathlib import Path

import cv2
import timm
import torch
from torch import Tensor
from tqdm import tqdm
from transformers import AutoModel

from rgdm.evaluation.cache import FeatureCache
from rgdm.preprocessing.types import Array, Image
from rgdm.utils.device import has_fast_bfloat16
from rgdm.utils.tensors import images_to_tensor, normalize_imagenet

BATCH_SIZE = 16

type Encoder = Callable[[Tensor], Tensor]  # ImageNet-normalized n x 3 x height x width to n x d


def load_dinov2(device: torch.device) -> Encoder:
    """Load DINOv2-small. Its 768 features are the class token and the mean patch token."""
    network = AutoModel.from_pretrained("facebook/dinov2-small", use_safetensors=True)
    network.to(device).eval()

    def encode(batch: Tensor) -> Tensor:
        tokens = network(pixel_values=batch).last_hidden_state
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)

    return encode


def load_inception(device: torch.device) -> Encoder:
    """Load Inception v3's 2,048 pooled features, with torchvision's weights, not TensorFlow's."""
    network = timm.create_model("inception_v3.tv_in1k", pretrained=True, num_classes=0)
    return network.to(device).eval()


def create_feature_extractor(
    name: str,
    encoder: Encoder,
    input_size: tuple[int, int],
    device: torch.device,
    cache_directory: Path | None,
) -> FeatureCache:
    """Return a cached map from RGB `uint8` images to `float32` features.

    Args:
        name: identifies `encoder` in the cache file's name.
        encoder: a network on `device`.
        input_size: the (width, height) that images are resized to.
        device: where `encoder` runs, in bfloat16 if that is fast.
        cache_directory: where features are kept between runs, if anywhere.
    """
    use_bfloat16 = has_fast_bfloat16(device)

    @torch.inference_mode()
    def compute_features(images: Sequence[Image]) -> Array:
        features = []
        for batch in tqdm([*batched(images, BATCH_SIZE)], name, leave=False, disable=None):
            resized = [
                cv2.resize(image, input_size, interpolation=cv2.INTER_CUBIC) for image in batch
            ]
            with torch.autocast(device.type, torch.bfloat16, enabled=use_bfloat16):
                output = encoder(normalize_imagenet(images_to_tensor(resized, device)))
            features.append(output.float().cpu())
        return torch.cat(features).numpy()

    precision = "bfloat16" if use_bfloat16 else "float32"
    filename = f"{name}-{input_size[0]}x{input_size[1]}-{precision}.safetensors"
    return FeatureCache(compute_features, cache_directory / filename if cache_directory else None)
