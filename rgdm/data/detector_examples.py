"""Detector examples: heads composited on scenes without faces, and photos labeled by YuNet."""

from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from rgdm.data.augmentation import (
    degrade_image,
    gaussian_blur,
    sample_jitter_transform,
    sample_log_uniform,
    sample_noise_plane,
)
from rgdm.data.datasets import (
    BACKGROUND_CLASS,
    FACE_IMAGE_SIZE,
    FaceRecord,
    list_split_files,
    load_faces,
    load_scenes,
)
from rgdm.data.fairface import load_fairface
from rgdm.data.selection import choose_item, require_nonempty
from rgdm.data.synthesis.distractors import render_eye_patch
from rgdm.data.synthesis.face_masks import load_face_mask_templates, render_face_mask
from rgdm.data.synthesis.glasses import LensType, render_glasses, select_high_yaw_faces
from rgdm.models.detector import (
    MAX_INTEROCULAR_DISTANCE,
    MIN_INTEROCULAR_DISTANCE,
    REFINEMENT_TEMPLATE,
)
from rgdm.models.yunet import YuNet
from rgdm.preprocessing.alignment import (
    EYE_KEYPOINTS,
    compose_transforms,
    estimate_interocular_distance,
    get_similarity_transform,
    transform_points,
    warp_image,
)
from rgdm.preprocessing.faces import flip_landmarks
from rgdm.preprocessing.image_io import read_image
from rgdm.preprocessing.types import Affine, Array, Image, Points
from rgdm.registry import Registry

EXAMPLE_SIZE = REFINEMENT_TEMPLATE.size
EXAMPLE_CENTER = np.divide(EXAMPLE_SIZE, 2)
PSEUDO_LABEL_EYE_WEIGHT = 0.25  # relative to eyes from a parsing map
# photo: a real background. aligned: a refinement crop. rotated: the same at a wrong quarter turn.
# close-up: part of a face too large for the pyramid level. scattered: a pyramid level.
LAYOUTS = {"photo": 0.09, "aligned": 0.36, "rotated": 0.17, "close-up": 0.05, "scattered": 0.33}


@dataclass(frozen=True)
class FaceAnnotation:
    landmarks: Points
    eye_weight: float

    def transform(self, transform: Affine) -> "FaceAnnotation":
        return FaceAnnotation(transform_points(self.landmarks, transform), self.eye_weight)


@dataclass
class DetectorExample:
    image: Image
    faces: list[FaceAnnotation] = field(default_factory=list)


def sample_head_alpha(face: FaceRecord, rng: Generator) -> Array:
    """Return the float32 alpha of the head in `face.image`: its parsing map, or a random blob."""
    shape = FACE_IMAGE_SIZE, FACE_IMAGE_SIZE
    indices = np.arange(FACE_IMAGE_SIZE, dtype=np.float32)
    border_distances = np.minimum(indices, indices[::-1])
    border_alpha = np.clip(np.minimum.outer(border_distances, border_distances) / 8, 0, 1)
    if face.parsing is not None:
        foreground = cv2.resize((face.parsing != BACKGROUND_CLASS).astype(np.float32), shape)
        return np.asarray(gaussian_blur(foreground, 0.8) * border_alpha)
    y, x = np.indices(shape, np.float32) - FACE_IMAGE_SIZE / 2
    radius = np.hypot(x / rng.uniform(62, 85), y / rng.uniform(78, 95))
    radius += 0.05 * sample_noise_plane(rng, shape, 40)
    return np.asarray(np.clip((1 - radius) * rng.uniform(5, 20), 0, 1) * border_alpha, np.float32)


def composite_image(background: Image, image: Image, alpha: Array, transform: Affine) -> Image:
    """Warp `image` and its float32 `(H, W)` `alpha` by `transform`, and blend over `background`."""
    size = background.shape[1], background.shape[0]
    alpha = cv2.warpAffine(alpha, transform, size)
    warped = warp_image(image, transform, size, cv2.BORDER_REPLICATE, cv2.INTER_LINEAR)
    return cv2.blendLinear(warped, background, alpha, 1 - alpha)


class DetectorExampleGenerator:
    """Samples uint8 examples of `EXAMPLE_SIZE` from the train split of `data_directory`."""

    def __init__(self, data_directory: Path, cache_directory: Path, registry: Registry) -> None:
        faces = require_nonempty(load_faces(data_directory, "train", registry), "faces")
        fairface = load_fairface(data_directory, cache_directory, registry)
        pools = (
            ([face for face in faces if face.parsing_path], 0.38),
            ([face for face in faces + fairface if face.has_glasses], 0.22),
            (select_high_yaw_faces(faces + fairface), 0.15),
            (fairface, 0.15),
            (faces, 0.1),
        )
        self._face_pools = [pool or faces for pool, _ in pools]
        self._pool_probabilities = [probability for _, probability in pools]
        self._scenes = require_nonempty(
            load_scenes(data_directory, "train"), "scenes/ directory of photos without faces"
        )
        self._mask_templates = load_face_mask_templates(data_directory, "train")
        self._photos = _label_photos(data_directory)

    def sample_scene_view(self, rng: Generator) -> tuple[int, Affine]:
        """Return a scene index and a transform from that scene to an example."""
        index = int(rng.integers(len(self._scenes)))
        center = rng.uniform(0.15, 0.85, 2) * self._scenes[index].shape[1::-1]
        roll = rng.normal(0, 15) + 90 * rng.choice(4, p=[0.55, 0.15, 0.15, 0.15])
        scale = sample_log_uniform(rng, 0.4, 2.5)
        return index, get_similarity_transform(center, EXAMPLE_CENTER, scale, roll)

    def render_scene(self, index: int, transform: Affine) -> DetectorExample:
        return DetectorExample(
            warp_image(self._scenes[index], transform, EXAMPLE_SIZE, interpolation=cv2.INTER_LINEAR)
        )

    def sample_faces(self, rng: Generator) -> DetectorExample:
        """Return an example with one to three faces, in one of `LAYOUTS`."""
        layout = rng.choice(list(LAYOUTS), p=list(LAYOUTS.values()))
        if layout == "photo" and self._photos:
            return self._sample_photo(rng)
        example = self.render_scene(*self.sample_scene_view(rng))
        if rng.random() < 0.15:
            example.image[:] = rng.integers(256, size=1 if rng.random() < 0.7 else 3)
        if layout == "scattered":
            self._scatter_faces(example, rng)
            return example
        face = self._choose_face(rng)
        if layout == "close-up":
            center, scale = rng.uniform(15, FACE_IMAGE_SIZE - 15, 2), rng.uniform(1.7, 5)
            transform = get_similarity_transform(center, EXAMPLE_CENTER, scale, _sample_roll(rng))
        else:
            transform = REFINEMENT_TEMPLATE.estimate_transform(face.landmarks)
            if layout == "rotated":
                # With its eyes aligned, an inverted face resembles one that wears a face mask.
                pivot = face.landmarks[EYE_KEYPOINTS if rng.random() < 0.6 else slice(None)]
                pivot = transform_points(pivot.mean(axis=0), transform)
                roll = float(rng.choice([90, 180, 270], p=[0.18, 0.64, 0.18]))
                rotation = get_similarity_transform(
                    pivot, pivot, sample_log_uniform(rng, 0.95, 1.6), roll
                )
                transform = compose_transforms(transform, rotation)
            jitter = sample_jitter_transform(rng, EXAMPLE_SIZE, 7, 1.22, 12)
            transform = compose_transforms(transform, jitter)
        self._add_face(example, face, transform, rng)
        return example

    def _choose_face(self, rng: Generator) -> FaceRecord:
        pool_index = rng.choice(len(self._face_pools), p=self._pool_probabilities)
        return choose_item(rng, self._face_pools[pool_index])

    def _scatter_faces(self, example: DetectorExample, rng: Generator) -> None:
        size = sample_log_uniform(rng, MIN_INTEROCULAR_DISTANCE, MAX_INTEROCULAR_DISTANCE)
        for _ in range(1 + (size < 22) + (size < 13)):
            face, center = self._choose_face(rng), rng.uniform(12, np.subtract(EXAMPLE_SIZE, 12))
            if all(
                np.linalg.norm(center - other.landmarks.mean(axis=0)) > 2.7 * size
                for other in example.faces
            ):
                scale = size / estimate_interocular_distance(face.landmarks)
                transform = get_similarity_transform(
                    face.landmarks.mean(axis=0), center, scale, _sample_roll(rng)
                )
                self._add_face(example, face, transform, rng)

    def _add_face(
        self, example: DetectorExample, face: FaceRecord, transform: Affine, rng: Generator
    ) -> None:
        image, landmarks = face.image, face.landmarks
        if rng.random() < 0.2:
            image, _ = render_face_mask(image, landmarks, rng, self._mask_templates, self._scenes)
        eyewear_sample = 1 if face.has_glasses else rng.random()
        if eyewear_sample < 0.2:
            lens_type: LensType | None = "dark" if eyewear_sample < 0.1 else None
            image = render_glasses(image, landmarks, rng, lens_type).image
        elif eyewear_sample < 0.24:
            image, _ = render_eye_patch(image, landmarks, rng)
        if rng.random() < 0.3:  # a tightly cropped photo, padded with black
            left, top, right, bottom = rng.integers(0, [42, 42, 42, 30]) * (rng.random() < 0.7)
            alpha = np.zeros(image.shape[:2], np.float32)
            alpha[top : FACE_IMAGE_SIZE - bottom, left : FACE_IMAGE_SIZE - right] = 1
            example.image *= bool(example.faces)
        else:
            alpha = sample_head_alpha(face, rng)
        example.image = composite_image(example.image, image, alpha, transform)
        eye_weight = PSEUDO_LABEL_EYE_WEIGHT if face.annotated_eyes is None else 1
        example.faces.append(FaceAnnotation(landmarks, eye_weight).transform(transform))

    def _sample_photo(self, rng: Generator) -> DetectorExample:
        photo = choose_item(rng, self._photos)
        landmarks = photo.faces[0].landmarks
        size = sample_log_uniform(rng, 12, MAX_INTEROCULAR_DISTANCE)
        transform = get_similarity_transform(
            landmarks.mean(axis=0),
            EXAMPLE_CENTER + rng.normal(0, 30, 2),
            size / estimate_interocular_distance(landmarks),
            _sample_roll(rng),
        )
        return DetectorExample(
            warp_image(photo.image, transform, EXAMPLE_SIZE, cv2.BORDER_CONSTANT, cv2.INTER_LINEAR),
            [face.transform(transform) for face in photo.faces],
        )


def augment_example(example: DetectorExample, rng: Generator, flip: bool) -> DetectorExample:
    """Apply random camera degradations, and a horizontal flip if `flip`."""
    # Refinement upsamples small faces, so large ones must often have a low resolution.
    is_large = all(estimate_interocular_distance(face.landmarks) > 24 for face in example.faces)
    image = degrade_image(example.image, rng, 0.35 * is_large)
    if not flip:
        return DetectorExample(image, example.faces)
    mirror = np.array([[-1, 0, image.shape[1] - 1], [0, 1, 0]])
    faces = [
        FaceAnnotation(flip_landmarks(face.landmarks), face.eye_weight).transform(mirror)
        for face in example.faces
    ]
    return DetectorExample(image[:, ::-1], faces)


def _label_photos(data_directory: Path) -> list[DetectorExample]:
    """Return the train photos of `lfw/` with YuNet's landmarks, or none without `yunet.onnx`."""
    if not (data_directory / "yunet.onnx").is_file():
        return []
    teacher, photos = YuNet(data_directory / "yunet.onnx", threshold=0.6), []
    for path in list_split_files(data_directory / "lfw", "train"):
        image = read_image(path).rgb
        if faces := teacher.detect(image):
            annotations = [
                FaceAnnotation(face.landmarks, PSEUDO_LABEL_EYE_WEIGHT) for face in faces
            ]
            photos.append(DetectorExample(image, annotations))
    return photos


def _sample_roll(rng: Generator) -> float:
    """Return degrees: near 0, within 45°, or any."""
    rolls = rng.normal(0, 8), rng.uniform(-45, 45), rng.uniform(45, 315)
    return rolls[rng.choice(3, p=[0.3, 0.35, 0.35])]
