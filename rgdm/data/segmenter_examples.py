"""Segmenter examples: real and synthetic glasses, synthetic face masks, and distractors."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from rgdm.data.augmentation import (
    degrade_image,
    jitter_color,
    sample_elastic_map,
    sample_jitter_transform,
    sample_log_uniform,
)
from rgdm.data.datasets import HAIR_CLASS, FaceRecord, crop_mask, load_faces, load_scenes
from rgdm.data.detector_examples import composite_image
from rgdm.data.fairface import load_fairface
from rgdm.data.pseudo_labels.glasses import label_glasses
from rgdm.data.selection import choose_item, require_nonempty
from rgdm.data.synthesis.distractors import render_eye_patch, render_hand
from rgdm.data.synthesis.face_masks import load_face_mask_templates, render_face_mask
from rgdm.data.synthesis.glasses import render_glasses, select_high_yaw_faces
from rgdm.preprocessing.alignment import (
    EYE_KEYPOINTS,
    AlignmentTemplate,
    compose_transforms,
    estimate_interocular_distance,
    get_similarity_transform,
    transform_points,
)
from rgdm.preprocessing.types import Array, Image, Mask, Points
from rgdm.registry import Registry

EYE_HEATMAP_SIGMA = 1.6  # pixels


@dataclass
class _Layers:
    """A crop, its landmarks, and float32 `(H, W)` maps in [0, 1]."""

    image: Image
    landmarks: Points
    glasses: Array
    face_mask: Array
    hair: Array
    eye_heatmap: Array  # sums to 1, or to 0 without annotated eyes

    def occlude(self, image: Image, coverage: Array) -> None:
        """Replace the image with one that has an occluder of `coverage` in front of everything."""
        self.image = image
        self.glasses = self.glasses * (1 - coverage)
        self.face_mask = self.face_mask * (1 - coverage)


class SegmenterExampleGenerator:
    """Samples crops aligned to `template` from the train split of `data_directory`."""

    def __init__(
        self,
        template: AlignmentTemplate,
        data_directory: Path,
        cache_directory: Path,
        registry: Registry,
    ) -> None:
        self.template = template
        faces = load_faces(data_directory, "train", registry)
        fairface = load_fairface(data_directory, cache_directory, registry)
        without_glasses = require_nonempty(
            [face for face in faces + 2 * fairface if not face.has_glasses], "faces without glasses"
        )
        without_glasses += [face for face in without_glasses if face.is_male]  # for more beards
        self._without_glasses = without_glasses + 3 * select_high_yaw_faces(without_glasses)
        self._annotated_without_glasses = [
            face for face in self._without_glasses if face.parsing_path
        ] or self._without_glasses
        self._with_glasses = label_glasses(faces, cache_directory, registry)
        self._with_glasses += label_glasses(fairface, cache_directory, registry, use_sam=False)
        self._annotated_with_glasses = [
            (face, mask) for face, mask in self._with_glasses if face.parsing_path
        ] or self._with_glasses
        self._mask_templates = load_face_mask_templates(data_directory, "train")
        self._scenes = load_scenes(data_directory, "train")

    def sample_example(self, rng: Generator, progress: float) -> tuple[Image, Array]:
        """Return a uint8 `(H, W, 3)` crop and its float32 `(H, W, 4)` targets.

        The targets are the coverage of each class and the eye heat map. Zeros mean unknown.
        """
        face, real_glasses = self._choose_face(rng, progress)
        layers = _crop_face(face, real_glasses, self.template, rng)
        if rng.random() < (0.36 if real_glasses is None else 0.12):
            masked, layers.face_mask = render_face_mask(
                layers.image, layers.landmarks, rng, self._mask_templates, self._scenes
            )
            layers.image = cv2.blendLinear(layers.image, masked, layers.glasses, 1 - layers.glasses)
        if rng.random() < 0.12:
            layers.occlude(*render_hand(layers.image, layers.landmarks, rng))
        eyewear_sample = rng.random() if real_glasses is None else 1
        if eyewear_sample < 0.42:
            synthetic = render_glasses(
                layers.image, layers.landmarks, rng, None, rng.random() < 0.75
            )
            hair = layers.hair * (rng.random() < 0.6)  # in front of the glasses
            layers.image = cv2.blendLinear(layers.image, synthetic.image, hair, 1 - hair)
            layers.glasses = synthetic.mask * (1 - hair)
        elif eyewear_sample < 0.54:
            layers.occlude(*render_eye_patch(layers.image, layers.landmarks, rng))
        if rng.random() < 0.08 and self._with_glasses:
            neighbor, _ = choose_item(rng, self._with_glasses)
            _add_neighbor(layers, neighbor, rng)

        face_mask = layers.face_mask * (1 - layers.glasses)
        background = 1 - layers.glasses - face_mask
        if real_glasses is not None and face.parsing_path is None:
            background *= ~_get_temple_region(layers.glasses > 0.5, layers.landmarks)
        targets = np.dstack([background, layers.glasses, face_mask, layers.eye_heatmap])
        image = (degrade_image if rng.random() < 0.7 else jitter_color)(layers.image, rng)
        return (image, targets) if rng.random() < 0.5 else (image[:, ::-1], targets[:, ::-1])

    def _choose_face(self, rng: Generator, progress: float) -> tuple[FaceRecord, Mask | None]:
        sample = rng.random()
        if sample < 0.45 and self._with_glasses:
            # Pseudo-labels add variety. Parsing maps define the outline, so they prevail late.
            is_annotated = sample < (0.15 if progress < 0.7 else 0.27)
            return choose_item(
                rng, self._annotated_with_glasses if is_annotated else self._with_glasses
            )
        pool = self._annotated_without_glasses if rng.random() < 0.45 else self._without_glasses
        return choose_item(rng, pool), None


def _crop_face(
    face: FaceRecord, glasses: Mask | None, template: AlignmentTemplate, rng: Generator
) -> _Layers:
    """Return a randomly distorted crop of `face`, whose real glasses have the mask `glasses`."""
    shear = np.array([[1, rng.normal(0, 0.04), 0], [0, rng.uniform(0.92, 1.08), 0]])
    to_crop = compose_transforms(
        compose_transforms(template.estimate_transform(face.landmarks), shear),
        sample_jitter_transform(rng, template.size, 0.15 * template.interocular_distance, 1.17, 8),
    )
    image = face.crop_full_resolution(to_crop, template.size)
    landmarks = transform_points(face.landmarks, to_crop)
    layers = _Layers(image, landmarks, *np.zeros((4, *image.shape[:2]), np.float32))
    if face.annotated_eyes is not None:
        for eye in landmarks[EYE_KEYPOINTS]:
            x, y = (
                np.exp(-0.5 * ((np.arange(length) - center) / EYE_HEATMAP_SIGMA) ** 2)
                for length, center in zip(template.size, eye, strict=True)
            )
            layers.eye_heatmap += np.outer(y, x)
        layers.eye_heatmap /= layers.eye_heatmap.sum()
    if glasses is not None:
        # Few real glasses have a parsing map, so elastic distortion varies their shapes.
        cell_size, amplitude = rng.uniform([0.55, 0], [1.1, 0.055]) * template.interocular_distance
        flow = sample_elastic_map(rng, image.shape, cell_size, amplitude)
        layers.image = cv2.remap(image, flow, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
        layers.glasses, layers.eye_heatmap = (
            cv2.remap(values, flow, None, cv2.INTER_LINEAR)
            for values in (crop_mask(glasses, to_crop, template.size), layers.eye_heatmap)
        )
    elif face.parsing is not None:
        layers.hair = crop_mask(face.parsing == HAIR_CLASS, to_crop, template.size)
    return layers


def _add_neighbor(layers: _Layers, neighbor: FaceRecord, rng: Generator) -> None:
    """Composite a second head against one cheek. Its glasses are background for this face."""
    distance = estimate_interocular_distance(layers.landmarks)
    neighbor_distance = estimate_interocular_distance(neighbor.landmarks)
    neighbor_center = neighbor.landmarks[EYE_KEYPOINTS].mean(axis=0)
    scale, half_width = sample_log_uniform(rng, 0.8, 1.25), rng.uniform(1, 1.2)
    offset = (
        rng.choice([-1, 1]) * (rng.uniform(0.75, 1.25) + scale * half_width),
        rng.normal(0, 0.3),
    )
    transform = get_similarity_transform(
        neighbor_center,
        layers.landmarks[EYE_KEYPOINTS].mean(axis=0) + distance * np.array(offset),
        scale * distance / neighbor_distance,
        rng.normal(0, 12),
    )
    y, x = (np.indices(neighbor.image.shape[:2]).T - neighbor_center[::-1]).T / neighbor_distance
    alpha = np.clip(30 * (1 - np.hypot(x / half_width, (y - 0.15) / 1.7)), 0, 1).astype(np.float32)
    layers.occlude(
        composite_image(layers.image, neighbor.image, alpha, transform),
        cv2.warpAffine(alpha, transform, layers.image.shape[1::-1]),
    )


def _get_temple_region(glasses: Mask, landmarks: Points) -> Mask:
    """Return where temples may be. Pseudo-labels often omit them, so the background is unknown."""
    distance = estimate_interocular_distance(landmarks)
    center_x, center_y = landmarks[EYE_KEYPOINTS].mean(axis=0)
    y, x = np.ogrid[: glasses.shape[0], : glasses.shape[1]]
    kernel = np.ones((round(0.2 * distance), round(1.4 * distance)), np.uint8)
    return np.asarray(
        cv2.dilate(glasses.view(np.uint8), kernel).view(bool)
        & (np.abs(x - center_x) > 0.85 * distance)
        & (y - center_y < 0.15 * distance)
    )
