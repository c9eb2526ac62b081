"""Effects that need a face-parsing map: new backgrounds, and hair in front of the glasses."""

import cv2
import numpy as np
from numpy.random import Generator

from rgdm.data.augmentation import gaussian_blur, sample_color, sample_log_uniform, to_grayscale
from rgdm.preprocessing.alignment import estimate_interocular_distance, get_similarity_transform
from rgdm.preprocessing.types import Array, Image, Points
from rgdm.utils.visualization import is_grayscale


def replace_background(image: Image, background: Array, scene: Image, rng: Generator) -> Image:
    """Put a tinted part of `scene` where the H x W `background` coverage is 1.

    Trained on the data set's desaturated backgrounds alone, the denoiser desaturates colorful ones.
    """
    size, origin = image.shape[1::-1], rng.uniform(0, 0.5, 2) * scene.shape[1::-1]
    scale = sample_log_uniform(rng, 2, 8) * size[0] / min(scene.shape[:2])
    transform = get_similarity_transform(origin, np.zeros(2), scale, 0)
    texture = cv2.warpAffine(
        scene, transform, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )
    color, contrast = 255 * sample_color(rng) * rng.uniform(0.4, 1), rng.choice([0.1, 0.5, 1])
    texture = cv2.transform(
        texture, np.column_stack([contrast * np.eye(3), (1 - contrast) * color])
    )
    if is_grayscale(image):
        texture = to_grayscale(texture)
    alpha = np.minimum(1.8 * gaussian_blur(background, 0.8), 1)  # covers the old background's halo
    return cv2.blendLinear(texture, image, alpha, 1 - alpha)


def sample_hair_alpha(image: Image, hair: Array, landmarks: Points, rng: Generator) -> Array:
    """Return the H x W opacity of hair in front of glasses, given the `hair` coverage of `image`.

    The hair's own texture modulates it, so that a temple disappears strand by strand.
    """
    interocular_distance = estimate_interocular_distance(landmarks)
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    strands = gray - gaussian_blur(gray, 0.03 * interocular_distance)
    density = gaussian_blur(hair, rng.uniform(0.02, 0.06) * interocular_distance)
    alpha = density * (rng.uniform(0.9, 2) + strands * rng.uniform(0.02, 0.08)) - 0.35
    # Hair covers the temples, not the front of the frame.
    x = np.arange(image.shape[1])
    distance = np.maximum(landmarks[0, 0] - x, x - landmarks[1, 0]) / interocular_distance
    ramp = np.clip((distance - rng.uniform(0.45, 0.85)) / 0.15, 0, 1).astype(np.float32)
    return np.asarray(np.clip(alpha, 0, 1) * ramp)
