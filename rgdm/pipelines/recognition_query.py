"""The crops that recognition compares: grayscale for pixel methods, color for the embedder."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from rgdm.models.segmenter import FACE_MASK, GLASSES, Segmenter
from rgdm.pipelines.enrollment import FACE_TEMPLATE, HEAD_LANDMARKS, HEAD_TEMPLATE
from rgdm.pipelines.occlusions import segment_occlusions
from rgdm.preprocessing.alignment import (
    Window,
    get_resize_transform,
    get_scale_factor,
    transform_points,
    warp_image,
)
from rgdm.preprocessing.faces import Face
from rgdm.preprocessing.noise import (
    add_block_occlusion,
    add_salt_and_pepper_noise,
    find_impulse_noise,
    remove_impulse_noise,
)
from rgdm.preprocessing.types import Affine, Array, GrayImage, Image, Mask, Points

HEAD_TO_FACE = FACE_TEMPLATE.estimate_transform(HEAD_LANDMARKS)
MAX_OCCLUSION_PROBABILITY = 0.3
MIN_VALID_FRACTION = 0.2  # below it, the occlusion mask is ignored
MIN_NOISE_FRACTION = 0.03  # of impulse noise, for it to be removed before embedding
NOISE_PATCH_SIZE = 96


@dataclass(frozen=True, eq=False)
class Query:
    """One face to identify. Each crop is computed when a method first needs it."""

    image: Image
    find_face: Callable[[], Face | None]  # may return None only for a pre-aligned crop
    to_gray_crop: Affine
    gray_crop_size: tuple[int, int]  # width, height
    get_segmenter: Callable[[], Segmenter] | None = None  # None to compare all pixels
    noise_fraction: float = 0
    block_fraction: float = 0

    @cached_property
    def face(self) -> Face | None:
        return self.find_face()

    @cached_property
    def gray_crop(self) -> GrayImage:
        """The input of the pixel methods."""
        return self._corrupt(sample_gray_crop(self.image, self.to_gray_crop, self.gray_crop_size))

    @cached_property
    def valid_mask(self) -> Mask | None:
        """The pixels of `gray_crop` outside glasses and face masks, or None for all."""
        if self.get_segmenter is None or self.face is None:
            return None
        occlusions = segment_occlusions(self.get_segmenter(), self.image, self.face)
        probability = sum(
            occlusions.warp_probability(label, self.to_gray_crop, self.gray_crop_size)
            for label in (GLASSES, FACE_MASK)
        )
        is_valid = np.asarray(probability < MAX_OCCLUSION_PROBABILITY)
        return is_valid if MIN_VALID_FRACTION < is_valid.mean() < 1 else None

    @cached_property
    def head_crop(self) -> tuple[Image, Points]:
        """The input of the embedder: an RGB crop in `HEAD_TEMPLATE`, and its 5 x 2 landmarks."""
        head, landmarks = crop_denoised_head(self.image, self.face)
        if self.noise_fraction or self.block_fraction:
            window = Window.around(HEAD_TO_FACE, FACE_TEMPLATE.size, head.shape)
            window.crop(head)[:] = self._corrupt(window.crop(head))
        return head, landmarks

    def _corrupt(self, crop: Array) -> Array:
        rng = np.random.default_rng(0)
        occluded = add_block_occlusion(crop, self.block_fraction, rng)
        return add_salt_and_pepper_noise(occluded, self.noise_fraction, rng)


def crop_denoised_head(image: Image, face: Face | None) -> tuple[Image, Points]:
    """Return a crop in `HEAD_TEMPLATE` without impulse noise, and its 5 x 2 landmarks.

    Without a `face`, `image` is taken to be a tight crop, as in `FACE_TEMPLATE`.
    """
    if face is None:
        to_image = get_resize_transform(FACE_TEMPLATE.size, image.shape[1::-1])
        landmarks = transform_points(transform_points(HEAD_LANDMARKS, HEAD_TO_FACE), to_image)
    else:
        landmarks = face.landmarks
    to_head = HEAD_TEMPLATE.estimate_transform(landmarks)
    window = Window.around(to_head, HEAD_TEMPLATE.size, image.shape)
    head = warp_image(denoise_if_needed(window.crop(image)), window.to_crop, HEAD_TEMPLATE.size)
    return head, transform_points(landmarks, to_head)


def denoise_if_needed(image: Image) -> Image:
    """Remove impulse noise from an RGB image if its central patch has `MIN_NOISE_FRACTION`."""
    top, left = (max(0, (side - NOISE_PATCH_SIZE) // 2) for side in image.shape[:2])
    patch = image[top : top + NOISE_PATCH_SIZE, left : left + NOISE_PATCH_SIZE]
    fraction = find_impulse_noise(cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY)).mean()
    return remove_impulse_noise(image) if fraction >= MIN_NOISE_FRACTION else image


def sample_gray_crop(image: Image, transform: Affine, size: tuple[int, int]) -> GrayImage:
    """Crop by nearest neighbor, because interpolation would spread impulse noise."""
    stride = min(round(1 / get_scale_factor(transform)), 9)
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    if stride >= 3:
        window = Window.around(transform, size, gray.shape)
        gray, transform = cv2.medianBlur(window.crop(gray), stride | 1), window.to_crop
    return cv2.warpAffine(
        gray, transform, size, flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT
    )
