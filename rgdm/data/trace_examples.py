"""Training examples for the trace remover: the region of each lens, with simulated traces."""

from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from rgdm.data.augmentation import mask_to_uint8, simulate_camera, to_grayscale
from rgdm.data.datasets import Split, load_faces, preload_faces
from rgdm.data.face_crops import sample_face_crop
from rgdm.data.face_sampling import can_receive_glasses, create_face_sampler, sample_render_size
from rgdm.data.fairface import load_fairface
from rgdm.data.inpainting_masks import perturb_glasses_mask
from rgdm.data.selection import require_nonempty
from rgdm.data.synthesis.traces import simulate_removal
from rgdm.models.eye_pair_unet import EYE_TEMPLATE, LENS_EYE_CENTER, LENS_SIZE
from rgdm.preprocessing.alignment import AlignmentTemplate, get_resize_transform, transform_points
from rgdm.preprocessing.types import Array
from rgdm.registry import Registry
from rgdm.utils.visualization import is_grayscale

FACE_TEMPLATE = AlignmentTemplate(216, 108, 46, EYE_TEMPLATE.interocular_distance)
POSITION_SIGMA = 1.5  # pixels


class TraceExampleGenerator:
    """Samples faces without glasses from a split, and simulates a removal of glasses from them."""

    def __init__(
        self, data_directory: Path, split: Split, cache_directory: Path, registry: Registry
    ) -> None:
        faces = load_faces(data_directory, split, registry)
        if split == "train":
            faces += load_fairface(data_directory, cache_directory, registry)
        faces = require_nonempty(list(filter(can_receive_glasses, faces)), "faces without glasses")
        preload_faces(faces)
        # Most people with glasses are male, and more of them have wrinkles, which must be kept.
        weights = {face: 1 + 2 * bool(face.is_male) for face in faces}
        self._faces = create_face_sampler(weights, FACE_TEMPLATE)

    def generate(self, rng: Generator) -> Array:
        """Return the left lens and the mirrored right one, 2 x H x W x 10 `uint8`.

        The channels are the removal's RGB, the photo's, the target's, and the glasses' mask.
        """
        face = self._faces.sample(rng)
        size = sample_render_size(face, FACE_TEMPLATE, rng)
        crop = sample_face_crop(face, FACE_TEMPLATE, size, rng)
        photo, removal, glasses_mask = simulate_removal(crop.image, crop.landmarks, rng)
        if is_grayscale(crop.image):
            photo, removal = to_grayscale(photo), to_grayscale(removal)
        layers = simulate_camera([removal, photo, crop.image], rng)
        layers.append(mask_to_uint8(perturb_glasses_mask(glasses_mask, crop.landmarks, rng)))
        channels = cv2.merge(
            [cv2.resize(x, FACE_TEMPLATE.size, interpolation=cv2.INTER_CUBIC) for x in layers]
        )
        eyes = transform_points(crop.landmarks[:2], get_resize_transform(size, FACE_TEMPLATE.size))
        eyes[1, 0] = FACE_TEMPLATE.width - 1 - eyes[1, 0]
        corners = eyes + rng.normal(0, POSITION_SIGMA, (2, 2)) - LENS_EYE_CENTER
        corners = corners.round().clip(0, np.subtract(FACE_TEMPLATE.size, LENS_SIZE)).astype(int)
        return np.stack(
            [
                side[y : y + LENS_SIZE[1], x : x + LENS_SIZE[0]]
                for side, (x, y) in zip((channels, channels[:, ::-1]), corners, strict=True)
            ]
        )
