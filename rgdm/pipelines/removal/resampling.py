"""Coordinates and filters on aligned crops."""

import cv2
import numpy as np

from rgdm.preprocessing.alignment import (
    AlignmentTemplate,
    Window,
    compose_transforms,
    get_resize_transform,
    get_scale_factor,
    invert_transform,
    transform_points,
    warp_image,
)
from rgdm.preprocessing.faces import Face
from rgdm.preprocessing.types import Affine, Array, Image, Mask, Points

UNIT_TEMPLATE = AlignmentTemplate(0, 0, eye_y=0, interocular_distance=1)
MAX_OVERSAMPLING = 3  # per axis; averaging that many pixels leaves no visible rounding error
MAX_DISTANCE = 1024  # pixels


def extract_window(
    image: Image, transform: Affine, size: tuple[int, int], max_oversampling: float
) -> tuple[Image, Affine]:
    """Return the part of `image` around a crop, and the transform from that part to the crop.

    The part is downsampled to at most `max_oversampling` times the crop's resolution.
    """
    window = Window.around(transform, size, image.shape)
    scale = max_oversampling * get_scale_factor(transform)
    if scale >= 1:
        return window.crop(image), window.to_crop
    width, height = (max(1, round(length * scale)) for length in window.size)
    part = cv2.resize(window.crop(image), (width, height), interpolation=cv2.INTER_AREA)
    to_window = get_resize_transform((width, height), window.size)
    return part, compose_transforms(to_window, window.to_crop)


def warp_to_float(image: Image, transform: Affine, size: tuple[int, int]) -> Array:
    """Return a crop as `float32` in [0, 255], since rounding would posterize a dark image."""
    part, to_crop = extract_window(image, transform, size, MAX_OVERSAMPLING)
    return warp_image(part.astype(np.float32), to_crop, size).clip(0, 255)


def get_face_coordinates(face: Face, transform: Affine, size: tuple[int, int]) -> Points:
    """Return the H x W x 2 (x, y) of a crop's pixels, in `UNIT_TEMPLATE` coordinates of `face`.

    The origin is between the eyes, y points to the chin, and the unit is the interocular distance.
    """
    to_face = compose_transforms(
        invert_transform(transform), UNIT_TEMPLATE.estimate_transform(face.landmarks)
    )
    return transform_points(np.indices(size).T, to_face).astype(np.float32)


def get_unit_landmarks(face: Face) -> Points:
    """Return the 5 x 2 landmarks of `face` in its own `UNIT_TEMPLATE` coordinates."""
    return transform_points(face.landmarks, UNIT_TEMPLATE.estimate_transform(face.landmarks))


def blur_array(array: Array, sigma: float) -> Array:
    """Apply a Gaussian filter to H x W or H x W x C values, returning `float32`."""
    return cv2.GaussianBlur(array.astype(np.float32), (0, 0), sigma)


def blur_weighted(array: Array, weight: Array, sigma: float) -> Array:
    """Return the local means of H x W x C values, each weighted by H x W `weight`."""
    weight = weight + 1e-6
    total = blur_array(array * weight[..., None], sigma).reshape(array.shape)
    return np.asarray(total / blur_array(weight, sigma)[..., None])


def multiply_channels(image: Array, weight: Array) -> Array:
    """Return H x W x 3 times H x W, both `float32`, several times faster than by broadcasting."""
    return cv2.multiply(image, cv2.cvtColor(weight, cv2.COLOR_GRAY2RGB))


def get_distance_to(mask: Mask) -> Array:
    """Return each pixel's distance to the nearest pixel of `mask`, up to `MAX_DISTANCE`."""
    distance = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    # OpenCV's last bit varies between calls, so a seed would not repeat. The square is an integer.
    return np.sqrt(np.rint(np.minimum(distance, MAX_DISTANCE) ** 2), dtype=np.float32)


def smoothstep(values: Array, start: float, end: float) -> Array:
    """Return 0 at `start` and 1 at `end`, with a cubic transition and constant outside them."""
    fraction = np.clip((values - start) / (end - start), 0, 1)
    return np.asarray(fraction * fraction * (3 - 2 * fraction), np.float32)


def upsample_to_window(crop_image: Array, window: Window) -> Array:
    """Resample a `float32` crop to the pixels of `window`, without aliasing if those are larger."""
    transform = invert_transform(window.to_crop)
    return warp_image(crop_image, transform, window.size, cv2.BORDER_REPLICATE)
