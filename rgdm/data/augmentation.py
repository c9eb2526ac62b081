"""Random fields, rasterization and camera effects for synthetic data."""

from collections.abc import Sequence
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

from rgdm.preprocessing.alignment import get_similarity_transform
from rgdm.preprocessing.image_io import limit_image_size
from rgdm.preprocessing.types import Affine, Array, Image, Mask, Points
from rgdm.utils.visualization import gray_to_rgb, is_grayscale

SUBPIXEL_BITS = 4


def sample_smooth_noise(
    rng: Generator, shape: tuple[int, ...], cell_size: float, channel_count: int = 1
) -> Array:
    """Return unit-variance `float32` noise, H x W x C, correlated over `cell_size` pixels."""
    height, width = shape[:2]
    cell_size = max(cell_size, 1.0)
    grid_shape = int(height / cell_size) + 2, int(width / cell_size) + 2, channel_count
    noise = cv2.resize(
        rng.standard_normal(grid_shape, np.float32), (width, height), interpolation=cv2.INTER_CUBIC
    )
    return noise.reshape(height, width, channel_count)


def sample_noise_plane(rng: Generator, shape: tuple[int, ...], cell_size: float) -> Array:
    """Return one channel of `sample_smooth_noise`, H x W."""
    return sample_smooth_noise(rng, shape, cell_size)[..., 0]


def gaussian_blur(image: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(image, (0, 0), max(sigma, 0.05)).reshape(image.shape)


def translate_image(image: Array, dx: float, dy: float) -> Array:
    transform = np.array([[1, 0, dx], [0, 1, dy]], np.float32)
    return cv2.warpAffine(image, transform, image.shape[1::-1]).reshape(image.shape)


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_color(rng: Generator, saturation: float = 1.0) -> Array:
    """Return an RGB color in [0, 1] whose largest channel is 1."""
    color = 1 - saturation * rng.random(3, np.float32)
    return np.asarray(color / color.max())


def to_uint8(image: Array) -> Image:
    """Scale floats in [0, 1] to `uint8`, with saturation."""
    return cv2.convertScaleAbs(np.maximum(image, 0), alpha=255)


def mask_to_uint8(mask: Mask) -> Array:
    """Return a boolean mask as 0 and 255."""
    return mask.view(np.uint8) * np.uint8(255)


def image_to_planes(image: Image) -> Array:
    """Convert H x W x 3 `uint8` to 3 x H x W `float32` in [0, 1].

    NumPy broadcasts an H x W map over planes about ten times faster than over a last axis of 3.
    """
    return np.multiply(cv2.split(image), np.float32(1 / 255), dtype=np.float32)


def planes_to_image(planes: Array) -> Image:
    """Invert `image_to_planes`, with saturation."""
    return cv2.merge([to_uint8(plane) for plane in planes])


def color_to_planes(color: Array | Sequence[float]) -> Array:
    """Return an RGB color as 3 x 1 x 1 `float32`."""
    return np.asarray(color, np.float32).reshape(3, 1, 1)


class CoverageCanvas:
    """Rasterizes polygons and polylines with supersampling, which preserves thin wires."""

    def __init__(self, shape: tuple[int, ...], to_pixels: Affine, supersampling: int = 3) -> None:
        self._size = shape[1], shape[0]
        self._canvas = np.zeros((shape[0] * supersampling, shape[1] * supersampling), np.uint8)
        self._linear = to_pixels[:, :2].T * supersampling
        self._offset = (to_pixels[:, 2] + 0.5) * supersampling - 0.5
        self._scale = float(np.linalg.norm(self._linear[1]))

    def _to_fixed_point(self, points: Points) -> Array:
        return np.rint((points @ self._linear + self._offset) * 2**SUBPIXEL_BITS).astype(np.int32)

    def fill(self, polygon: Points, value: int = 255) -> Self:
        cv2.fillPoly(self._canvas, [self._to_fixed_point(polygon)], value, shift=SUBPIXEL_BITS)
        return self

    def stroke(self, polyline: Points, width: float, value: int = 255) -> Self:
        thickness = max(1, round(width * self._scale) - 1)  # OpenCV adds about one pixel
        points = [self._to_fixed_point(polyline)]
        cv2.polylines(self._canvas, points, False, value, thickness, shift=SUBPIXEL_BITS)
        return self

    def to_plane(self) -> Array:
        """Return each pixel's coverage, H x W `float32` in [0, 1]."""
        downsampled = cv2.resize(self._canvas, self._size, interpolation=cv2.INTER_AREA)
        return np.asarray(downsampled * np.float32(1 / 255))

    def coverage(self) -> Array:
        """Return `to_plane()` as H x W x 1."""
        return self.to_plane()[..., None]


def get_bezier_points(*control_points: tuple[float, float] | Points) -> Points:
    """Return 9 points on the quadratic Bézier curve of three control points."""
    start, middle, end = np.array(control_points)
    t = np.linspace(0, 1, 9)[:, None]
    return np.asarray((1 - t) ** 2 * start + 2 * t * (1 - t) * middle + t**2 * end)


def sample_jitter_transform(
    rng: Generator, size: tuple[int, int], max_shift: float, max_scale: float, max_degrees: float
) -> Affine:
    """Return a random similarity transform about the center of a (width, height) crop."""
    center = np.divide(size, 2)
    return get_similarity_transform(
        center,
        center + rng.uniform(-max_shift, max_shift, 2),
        sample_log_uniform(rng, 1 / max_scale, max_scale),
        rng.uniform(-max_degrees, max_degrees),
    )


def to_grayscale(image: Image) -> Image:
    """Return the luma of an RGB image in all three channels."""
    return gray_to_rgb(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))


def jitter_color(image: Image, rng: Generator, strength: float = 1.0) -> Image:
    """Randomize exposure, white balance, gamma and black level; sometimes convert to grayscale."""
    gain = np.exp(strength * (rng.normal(-0.05, 0.15) + rng.normal(0, 0.05, 3)))
    gamma = np.exp(strength * rng.normal(0, 0.2))
    black_level = strength * rng.uniform(0, 0.12) * (rng.random() < 0.3)
    levels = np.linspace(0, 1, 256)[:, None, None] ** gamma * gain
    image = cv2.LUT(image, to_uint8((black_level + (1 - black_level) * levels).astype(np.float32)))
    return to_grayscale(image) if rng.random() < 0.08 * strength else image


def compress_jpeg(image: Image, quality: int) -> Image:
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))


def degrade_image(image: Image, rng: Generator, downsample_probability: float = 0.1) -> Image:
    """Simulate a low-quality camera: color error, blur, noise, low resolution and compression."""
    image = jitter_color(image, rng, strength=1.5)
    if rng.random() < 0.3:
        image = gaussian_blur(image, rng.uniform(0.4, 1.4))
    if rng.random() < 0.2:
        noise = sample_smooth_noise(rng, image.shape, 1.5) * rng.uniform(1, 8)
        image = to_uint8((image + noise) / 255)
    size = image.shape[1], image.shape[0]
    if rng.random() < downsample_probability:
        image = limit_image_size(image, round(max(size) / rng.uniform(1.5, 3.3)))
    if rng.random() < 0.4:
        image = compress_jpeg(image, int(rng.integers(40, 90)))
    return cv2.resize(image, size)


def add_noise_to_image(image: Image, noise: Array) -> Image:
    """Add `float32` noise in gray levels, H x W x 1 or H x W x 3, with saturation."""
    return cv2.add(image, gray_to_rgb(noise) if noise.shape[2] == 1 else noise, dtype=cv2.CV_8U)


def simulate_camera(images: Sequence[Image], rng: Generator) -> list[Image]:
    """Apply one random tone curve, blur or sharpening, noise and JPEG to all `images`.

    Applied after compositing, it gives synthetic glasses the low-level statistics of the face.
    """
    levels, tone_sample = np.linspace(0, 1, 256, dtype=np.float32)[:, None, None], rng.random()
    if tone_sample < 0.025:  # sepia
        exponents = np.exp(rng.uniform(0.1, 0.3) * np.array([-1, 0, 1.2], np.float32))
        images = [cv2.LUT(to_grayscale(image), to_uint8(levels**exponents)) for image in images]
    elif tone_sample < 0.07:  # underexposure or a color cast
        gain = rng.uniform(0.4, 0.75) if tone_sample < 0.05 else rng.uniform(0.6, 1.15, 3)
        table = to_uint8(levels * np.full(3, gain, np.float32))
        images = [cv2.LUT(image, table) for image in images]
    filter_sample, sigma = rng.random(), rng.uniform(0.5, 1.4)
    if filter_sample < 0.12:
        images = [gaussian_blur(image, sigma) for image in images]
    elif filter_sample < 0.32:  # unsharp mask
        amount = rng.uniform(0.3, 1)
        images = [
            cv2.addWeighted(image, 1 + amount, gaussian_blur(image, sigma), -amount, 0)
            for image in images
        ]
    if rng.random() < 0.25:
        channel_count = 3 if rng.random() < 0.3 and not is_grayscale(images[-1]) else 1
        noise = sample_smooth_noise(rng, images[0].shape, rng.uniform(1, 1.8), channel_count)
        noise *= sample_log_uniform(rng, 1, 6)
        images = [add_noise_to_image(image, noise) for image in images]
    if rng.random() < 0.35:
        quality = int(rng.integers(60, 96))
        images = [compress_jpeg(image, quality) for image in images]
    return list(images)


def get_pixel_grid(shape: tuple[int, ...]) -> Array:
    """Return each pixel's (x, y), H x W x 2 `float32`: the identity map of `cv2.remap`."""
    rows, columns = np.indices(shape[:2], np.float32)
    return cv2.merge([columns, rows])


def sample_elastic_map(
    rng: Generator, shape: tuple[int, ...], cell_size: float, amplitude: float
) -> Array:
    """Return a `cv2.remap` map of smooth displacements with standard deviation `amplitude`."""
    displacement = sample_smooth_noise(rng, shape, cell_size, 2) * np.float32(amplitude)
    return np.asarray(get_pixel_grid(shape) + displacement)
