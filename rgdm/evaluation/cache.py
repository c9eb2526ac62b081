"""Content-addressed caches, so that an evaluation runs no network twice on one input."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from torch import Tensor, nn

from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.types import Array, Image

SAVE_INTERVAL = 256  # images, so that an interrupted run keeps most of its work


def hash_array(array: Array) -> str:
    """Return a digest of `array`'s shape, dtype and values."""
    header = f"{array.shape}{array.dtype}".encode()
    return hashlib.sha256(header + array.tobytes()).hexdigest()[:32]


class FeatureCache:
    """The output of one model for each image, keyed by the image's hash.

    Args:
        compute: maps n images to n feature arrays.
        path: a safetensors file that keeps the features between runs. Its name must identify
            everything that `compute` depends on. None keeps them in memory only.
    """

    def __init__(
        self, compute: Callable[[Sequence[Image]], Sequence[Array] | Array], path: Path | None
    ) -> None:
        self._compute = compute
        self._path = path
        try:
            self._features = load_file(path) if path and path.is_file() else {}
        except SafetensorError as error:
            raise InputError(f"The cache file {path} is corrupt. Delete it.") from error

    def get_features(self, images: Sequence[Image]) -> Array:
        """Return the stacked features of `images`, computing only those that are not cached."""
        keys = [hash_array(image) for image in images]
        missing = {
            key: image for key, image in zip(keys, images, strict=True) if key not in self._features
        }
        for chunk in batched(missing, SAVE_INTERVAL):
            features = self._compute([missing[key] for key in chunk])
            self._features.update(zip(chunk, features, strict=True))
            if self._path:
                self._save(self._path)
        return np.array([self._features[key] for key in keys])

    def _save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as directory:
            save_file(self._features, temporary_path := Path(directory) / path.name)
            temporary_path.replace(path)


@contextmanager
def memoize_forward(network: nn.Module) -> Iterator[None]:
    """Within the context, `network` computes its output once for each distinct input tensor."""
    forward = network.forward
    outputs: dict[str, Any] = {}

    def memoized_forward(batch: Tensor) -> Any:
        key = hash_array(batch.numpy(force=True))
        if key not in outputs:
            outputs[key] = forward(batch)
        return copy.deepcopy(outputs[key])  # callers may modify it in place

    with patch.object(network, "forward", memoized_forward):
        yield
