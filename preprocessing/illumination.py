"""Illumination normalization.

Each method takes a `uint8` gray image (height x width), the interocular distance of its face in
pixels, and `IlluminationParameters`. It returns a `uint8` image of the same shape. Filter scales
are multiples of the interocular distance, so results do not depend on the resolution.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import lru_cache
from numbers import Real
from typing import Any

import cv2
import numpy as np

from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.filters import (
    StripFunction,
    assemble_strips,
    create_gaussian_blur,
    sample_strips,
)
from rgdm.preprocessing.types import Array, GrayImage

LEVELS = np.arange(256, dtype=np.float32) / 255  # the intensity of each gray level
EPSILON = 2 / 255  # added to both terms of a quotient, so that black gives 1 instead of noise
STATISTICS_SAMPLE_SIZE = 256  # approximate rows and columns sampled for global statistics


def _create_field(default: float, low: float, high: float, label: str) -> Any:
    return field(default=default, metadata={"low": low, "high": high, "label": label})


@dataclass(frozen=True)
class IlluminationParameters:
    """Values that the paper does not specify. Standard deviations are in interocular distances.

    Each field's metadata holds its valid range (`low`, `high`) and its display `label`.
    """

    sqi_sigma: float = _create_field(0.06, 0.01, 0.5, "SQI: σ")
    ltisn_sigma: float = _create_field(0.2, 0.02, 1.0, "LTISN: neighbourhood σ")
    gamma: float = _create_field(2.2, 0.3, 5.0, "GIC: γ")
    dog_fine: float = _create_field(0.015, 0.005, 0.1, "DoG: σ₁")
    dog_coarse: float = _create_field(0.08, 0.02, 0.5, "DoG: σ₂")
    clahe_clip: float = _create_field(3.0, 0.5, 10.0, "CLAHE: clip limit")
    tan_triggs_gamma: float = _create_field(0.2, 0.05, 1.0, "Tan-Triggs: γ")

    def __post_init__(self) -> None:
        for parameter in fields(self):
            value = getattr(self, parameter.name)
            low, high = parameter.metadata["low"], parameter.metadata["high"]
            if not isinstance(value, Real) or not low <= value <= high:
                raise InputError(f"{parameter.name} must be from {low} to {high}, not {value!r}.")


DEFAULT_PARAMETERS = IlluminationParameters()


def apply_identity(
    image: GrayImage, interocular_distance: float, parameters: IlluminationParameters
) -> GrayImage:
    """The baseline: `image` itself."""
    return image


def apply_sqi(
    image: GrayImage, interocular_distance: float, parameters: IlluminationParameters
) -> GrayImage:
    """Self-quotient image, I / (G_σ * I). Quotients in [0.5, 1.5] map to [0, 255]."""
    intensities = LEVELS + EPSILON
    blur = create_gaussian_blur(image, intensities, parameters.sqi_sigma * interocular_distance)
    return assemble_strips(
        image.shape, lambda rows: _quantize(cv2.LUT(image[rows], intensities) / blur(rows) - 0.5)
    )


def apply_histogram_equalization(
    image: GrayImage, interocular_distance: float, parameters: IlluminationParameters
) -> GrayImage:
    """Histogram equalization: 255 times the cumulative histogram."""
    return cv2.LUT(image, _quantize(np.cumsum(compute_histogram(image)) / image.size))


def apply_ltisn(
    image: GrayImage, interocular_distance: float, parameters: IlluminationParameters
) -> GrayImage:
    """Locally tuned inverse sine nonlinearity, (2/π)·asin(I^(q/2)).

    The paper has no formula for q. With q = 3·m^0.8 + 0.25 for the local mean m, mid-gray is
    nearly unchanged, darker neighborhoods are brightened and brighter ones are darkened.
    """
    local_mean = create_gaussian_blur(image, LEVELS, parameters.ltisn_sigma * interocular_distance)
    q = 3 * LEVELS[:, None] ** 0.8 + 0.25
    lookup_table = _quantize(2 / np.pi * np.arcsin(LEVELS ** (q / 2)))  # [local mean, gray level]

    def compute_strip(rows: slice) -> GrayImage:
        return lookup_table.take(_quantize(local_mean(rows)).astype(np.uint16) << 8 | image[rows])

    return assemble_strips(image.shape, compute_strip)


def apply_gamma_correction(
    image: GrayImage, interocular_distance: float, parameters: IlluminationParameters
) -> GrayImage:
    """Gamma intensity correction, I^(1/γ)."""
    return cv2.LUT(image, _quantize(LEVELS ** (1 / parameters.gamma)))


def apply_dog(
    image: GrayImage, interocular_distance: float, parameters: IlluminationParameters
) -> GrayImage:
    """Difference of Gaussians, (G_σ1 - G_σ2) * I. ±3 standard deviations map to [0, 255]."""
    band_pass, samples = _create_band_pass(
        image,
        LEVELS,
        parameters.dog_fine * interocular_distance,
        parameters.dog_coarse * interocular_distance,
    )
    gain = 1 / (6 * max(float(samples.std()), 1e-3))
    return assemble_strips(image.shape, lambda rows: _quantize(band_pass(rows) * gain + 0.5))


def apply_clahe(
    image: GrayImage, interocular_distance: float, parameters: IlluminationParameters
) -> GrayImage:
    """Contrast-limited adaptive equalization, in tiles of about 0.6 interocular distances."""
    row_count, column_count = (
        int(np.clip(round(length / (0.6 * interocular_distance)), 1, min(length, 64)))
        for length in image.shape
    )
    return cv2.createCLAHE(parameters.clahe_clip, (column_count, row_count)).apply(image)


def apply_tan_triggs(
    image: GrayImage, interocular_distance: float, parameters: IlluminationParameters
) -> GrayImage:
    """Tan and Triggs's chain: gamma, a band-pass filter and two-stage contrast equalization."""
    alpha, tau = 0.1, 4
    band_pass, samples = _create_band_pass(
        image,
        (LEVELS + EPSILON / 2) ** parameters.tan_triggs_gamma,
        0.012 * interocular_distance,
        0.024 * interocular_distance,
    )
    magnitudes = np.abs(samples)
    first_scale = max(float(np.mean(magnitudes**alpha) ** (1 / alpha)), 1e-4)
    clipped = np.minimum(magnitudes / first_scale, tau)
    second_scale = max(float(np.mean(clipped**alpha) ** (1 / alpha)), 0.5)
    gain = 1 / (first_scale * second_scale * tau)
    return assemble_strips(
        image.shape, lambda rows: _quantize(np.tanh(band_pass(rows) * gain) * 0.5 + 0.5)
    )


METHODS: dict[str, Callable[[GrayImage, float, IlluminationParameters], GrayImage]] = {
    "grey": apply_identity,
    "sqi": apply_sqi,
    "he": apply_histogram_equalization,
    "ltisn": apply_ltisn,
    "gic": apply_gamma_correction,
    "dog": apply_dog,
    "clahe": apply_clahe,
    "tan-triggs": apply_tan_triggs,
}
TITLES = dict(
    zip(METHODS, ["Grey", "SQI", "HE", "LTISN", "GIC", "DoG", "CLAHE", "Tan-Triggs"], strict=True)
)


def compute_histogram(image: GrayImage) -> Array:
    """Return the pixel count of each of the 256 gray levels, as `float64`."""
    return cv2.calcHist([image], [0], None, [256], [0, 256]).ravel().astype(np.float64)


def relight_image(
    image: Array, center: Array, interocular_distance: float, degrees: float, strength: float
) -> Array:
    """Return `image` with a straight, soft shadow edge.

    Args:
        image: `uint8`, height x width or height x width x 3.
        center: an (x, y) point on the edge.
        interocular_distance: in pixels. The edge is 0.3 times as wide.
        degrees: the direction of the light, counterclockwise from the image's right.
        strength: the fraction of the light removed on the dark side, in [0, 1].
    """
    y, x = (np.arange(length, dtype=np.float32) for length in image.shape[:2])
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))

    def compute_strip(rows: slice) -> Array:
        signed_distance = (x - float(center[0])) * cos - (y[rows, None] - float(center[1])) * sin
        gain = 1 - strength * np.clip(0.5 - signed_distance / (0.3 * interocular_distance), 0, 1)
        return cv2.convertScaleAbs(image[rows] * (gain if image.ndim == 2 else gain[..., None]))

    return assemble_strips(image.shape, compute_strip)


def _create_band_pass(
    image: GrayImage, lookup_table: Array, fine_sigma: float, coarse_sigma: float
) -> tuple[StripFunction, Array]:
    """Return a difference of Gaussians by strip, and a regular sample of its values."""
    fine_blur = create_gaussian_blur(image, lookup_table, fine_sigma)
    coarse_blur = create_gaussian_blur(image, lookup_table, coarse_sigma)

    @lru_cache(maxsize=1)  # an image of one strip is filtered once
    def band_pass(rows: slice) -> Array:
        return np.asarray(fine_blur(rows) - coarse_blur(rows))

    stride = max(1, min(image.shape) // STATISTICS_SAMPLE_SIZE)
    return band_pass, sample_strips(image.shape, band_pass, stride)


def _quantize(values: Array) -> GrayImage:
    """Map [0, 1] to `uint8`, with saturation."""
    return cv2.convertScaleAbs(np.maximum(values, 0), alpha=255).reshape(values.shape)
