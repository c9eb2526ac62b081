"""The illumination pipeline: detect the largest face, then apply each normalization method."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched
from typing import Any, Self

import cv2
import numpy as np
import torch
from torch import Tensor

from rgdm.models.label_cnn import CNN_METHODS, LABEL_CNN_TEMPLATE, LabelCnn
from rgdm.pipelines.detection import detect_faces
from rgdm.preprocessing.alignment import (
    estimate_interocular_distance,
    get_resize_transform,
    transform_points,
    warp_image,
)
from rgdm.preprocessing.errors import check_choice
from rgdm.preprocessing.faces import get_largest_face
from rgdm.preprocessing.illumination import (
    DEFAULT_PARAMETERS,
    METHODS,
    IlluminationParameters,
    relight_image,
)
from rgdm.preprocessing.image_io import ImageSource, limit_image_size, read_image, write_label_map
from rgdm.preprocessing.types import Array, GrayImage, Points
from rgdm.registry import Registry, get_default_registry
from rgdm.utils.device import get_device
from rgdm.utils.tensors import images_to_tensor

CNN_BATCH_SIZE = 64


@dataclass(frozen=True)
class IlluminationInput:
    """A `uint8` gray image, and the 5 x 2 landmarks of its largest face, if it has one."""

    image: GrayImage
    landmarks: Points | None

    @classmethod
    def from_image(cls, image: ImageSource, registry: Registry) -> Self:
        """Read `image`, detect its largest face and convert it to gray."""
        rgb = read_image(image).rgb
        face = get_largest_face(detect_faces(registry.get_detector(), rgb, None))
        return cls(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), face.landmarks if face else None)

    @property
    def interocular_distance(self) -> float:
        """In pixels. Without a face, that of a face that fills the image."""
        if self.landmarks is None:
            return 0.5 * min(self.image.shape)
        return estimate_interocular_distance(self.landmarks)

    def downsample(self, max_size: int) -> "IlluminationInput":
        """Return a copy whose longer side is at most `max_size` pixels."""
        image = limit_image_size(self.image, max_size)
        if self.landmarks is None:
            return IlluminationInput(image, None)
        transform = get_resize_transform(self.image.shape[::-1], image.shape[::-1])
        return IlluminationInput(image, transform_points(self.landmarks, transform))

    def relight(self, degrees: float, strength: float) -> "IlluminationInput":
        """Return a copy with a shadow edge through the face; see `relight_image`."""
        if self.landmarks is None:
            center = np.divide(self.image.shape[::-1], 2)
        else:
            center = self.landmarks.mean(axis=0)
        image = relight_image(self.image, center, self.interocular_distance, degrees, strength)
        return IlluminationInput(image, self.landmarks)

    def normalize(
        self, method: str, parameters: IlluminationParameters = DEFAULT_PARAMETERS
    ) -> GrayImage:
        """Return `image` after the illumination method named `method`."""
        return METHODS[method](self.image, self.interocular_distance, parameters)

    def crop_face(self, image: GrayImage) -> GrayImage:
        """Align `image`, of this input's size, to `LABEL_CNN_TEMPLATE`. No face means no crop."""
        if self.landmarks is None:
            return image
        transform = LABEL_CNN_TEMPLATE.estimate_transform(self.landmarks)
        return warp_image(image, transform, LABEL_CNN_TEMPLATE.size)


@dataclass(frozen=True)
class IlluminationResult:
    """One method's output. The image is computed on first use.

    Attributes:
        method: the method's name.
        male: the CNN's probability of CelebA's `male` label; None without a CNN or a face.
    """

    method: str
    male: float | None
    source: IlluminationInput = field(repr=False)
    parameters: IlluminationParameters = field(repr=False)

    @cached_property
    def _picture_and_seconds(self) -> tuple[GrayImage, float]:
        start_time = time.perf_counter()
        return self.source.normalize(self.method, self.parameters), time.perf_counter() - start_time

    @property
    def picture(self) -> GrayImage:
        """The normalized image: `uint8`, at the input's height x width."""
        return self._picture_and_seconds[0]

    @property
    def seconds(self) -> float:
        """The time taken to compute `picture`."""
        return self._picture_and_seconds[1]

    def save(self, path: str | os.PathLike[str], comment: str = "") -> None:
        """Write the normalized image as a gray PNG, without keeping it in memory."""
        write_label_map(self.source.normalize(self.method, self.parameters), path, comment=comment)

    def as_json(self) -> dict[str, Any]:
        return {"method": self.method, "male": None if self.male is None else round(self.male, 4)}


def preprocess(
    image: ImageSource | IlluminationInput,
    methods: Sequence[str] = tuple(METHODS),
    *,
    parameters: IlluminationParameters = DEFAULT_PARAMETERS,
    registry: Registry | None = None,
) -> list[IlluminationResult]:
    """Apply illumination methods to a whole image, at the scale of its largest face.

    Args:
        image: a path, a Pillow image, or an RGB `uint8` array, height x width x 3.
        methods: keys of `rgdm.preprocessing.illumination.METHODS`.
        parameters: the methods' settings. They do not affect `male`: the CNNs always use
            `DEFAULT_PARAMETERS`, which they were trained with.
        registry: the source of the models.

    Returns:
        One result for each of `methods`, in order.
    """
    for method in methods:
        check_choice("method", method, METHODS)
    registry = registry or get_default_registry()
    if not isinstance(image, IlluminationInput):
        image = IlluminationInput.from_image(image, registry)
    crop = None if image.landmarks is None else image.crop_face(image.image)
    results = []
    for method in methods:
        male = None
        if crop is not None and method in CNN_METHODS:
            male = float(predict_male_probability(registry.get_label_cnn(method), [crop])[0])
        results.append(IlluminationResult(method, male, image, parameters))
    return results


def normalize_crop(crop: GrayImage, method: str) -> GrayImage:
    """Apply `method`, with default parameters, to a crop aligned to `LABEL_CNN_TEMPLATE`."""
    return METHODS[method](crop, LABEL_CNN_TEMPLATE.interocular_distance, DEFAULT_PARAMETERS)


def prepare_cnn_input(network: LabelCnn, crops: Sequence[GrayImage]) -> Tensor:
    """Normalize n aligned `uint8` crops by `network.method`, as n x 1 x 96 x 96 in [-1, 1]."""
    normalized = [normalize_crop(crop, network.method)[..., None] for crop in crops]
    return images_to_tensor(normalized, get_device(network))


@torch.inference_mode()
def predict_male_probability(network: LabelCnn, crops: Sequence[GrayImage]) -> Array:
    """Return the probability of the `male` label for each aligned `uint8` crop.

    The logits are averaged over a crop and its mirror image.
    """
    probabilities = []
    for batch in batched(crops, CNN_BATCH_SIZE):
        mirrored = [np.fliplr(crop).copy() for crop in batch]
        logits = network(prepare_cnn_input(network, batch))
        mirrored_logits = network(prepare_cnn_input(network, mirrored))
        probabilities.append(((logits + mirrored_logits) / 2).softmax(dim=1)[:, 1].cpu())
    return torch.cat(probabilities).numpy()


def measure_stability(
    source: IlluminationInput, relit: IlluminationResult, parameters: IlluminationParameters
) -> float:
    """Return the correlation, over the face, of a method's outputs before and after relighting.

    Args:
        source: the input before relighting.
        relit: the method's result on the relit input.
        parameters: the settings that `relit` was computed with.
    """
    before = source.crop_face(source.normalize(relit.method, parameters)).ravel()
    after = source.crop_face(relit.picture).ravel()
    if not (np.ptp(before) and np.ptp(after)):
        return float(np.array_equal(before, after))
    return float(np.corrcoef(before, after)[0, 1])
