"""Training examples for the denoiser and the refiner, with synthetic or real glasses."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.random import Generator

from rgdm.data.augmentation import (
    add_noise_to_image,
    compress_jpeg,
    gaussian_blur,
    mask_to_uint8,
    sample_smooth_noise,
    simulate_camera,
    to_grayscale,
    to_uint8,
)
from rgdm.data.datasets import (
    BACKGROUND_CLASS,
    HAIR_CLASS,
    FaceRecord,
    Split,
    load_faces,
    load_scenes,
    preload_faces,
)
from rgdm.data.face_crops import FaceCrop, sample_face_crop
from rgdm.data.face_sampling import (
    can_receive_glasses,
    create_face_sampler,
    get_resolution_ratio,
    sample_render_size,
)
from rgdm.data.fairface import ALIGNED_IMAGE_SIZE, load_fairface
from rgdm.data.inpainting_masks import (
    compute_real_loss_weight,
    perturb_glasses_mask,
    sample_brush_strokes,
    sample_edit_mask,
)
from rgdm.data.lenses import compute_mask_depth, draw_eye_ellipses, estimate_lens_interior
from rgdm.data.pseudo_labels.eyes import refine_eye_labels
from rgdm.data.pseudo_labels.glasses import FaceWithGlasses, is_valid_glasses_mask, label_glasses
from rgdm.data.selection import WeightedSampler, choose_item, require_nonempty
from rgdm.data.synthesis.face_masks import (
    FaceMaskTemplate,
    load_face_mask_templates,
    render_face_mask,
)
from rgdm.data.synthesis.frames import estimate_yaw
from rgdm.data.synthesis.glare import add_glare
from rgdm.data.synthesis.glasses import (
    HIGH_YAW,
    LensType,
    SyntheticGlasses,
    occlude_glasses,
    render_glasses,
)
from rgdm.data.synthesis.glasses_layers import GlassesLayer, composite_glasses, load_glasses_layers
from rgdm.data.synthesis.reflections import add_scene_reflection
from rgdm.data.synthesis.surroundings import replace_background, sample_hair_alpha
from rgdm.preprocessing.alignment import (
    AlignmentTemplate,
    estimate_interocular_distance,
    get_resize_transform,
    transform_points,
)
from rgdm.preprocessing.types import Array, Image, Mask, Points
from rgdm.registry import Registry
from rgdm.utils.visualization import is_grayscale

PAPER_MODE_PROBABILITY = 0.17
BRUSH_PROBABILITY = 0.3  # of paper mode: the hole is a touch-up's strokes, not the glasses
FACE_MASK_PROBABILITY = 0.06
# Conditional on an example that is not in paper mode.
GLASSES_LAYER_PROBABILITY = 0.4
SCENE_REFLECTION_PROBABILITY = 0.27
GLARE_PROBABILITY = 0.75
LENS_TYPES = WeightedSampler[LensType]({"clear": 0.64, "tinted": 0.23, "dark": 0.13})
# Conditional on a face with a parsing map.
BACKGROUND_PROBABILITY = 0.4
HAIR_OCCLUSION_PROBABILITY = 0.5

MIN_DARK_LENS_AREA = 0.06  # fraction of the crop; most frames alone cover less


class InpaintingExample(NamedTuple):
    """One example at the template's size, H x W. Images and maps are `uint8`; 255 means 1."""

    image: Array  # H x W x 3, with glasses; if synthetic, equal to `target` outside `edit_mask`
    edit_mask: Array  # 0 or 255
    hole_mask: Array  # `edit_mask` in paper mode, else 0
    glasses_mask: Array  # with segmentation errors; 0 in paper mode
    eyes: Array  # `float32` 2 x 2: the (x, y) eye centers of `image`
    has_landmarks: Array  # `float32` scalar, 0 or 1: whether the network receives `eyes`
    target: Array  # H x W x 3; for real glasses another photo, only for the discriminator
    target_eyes: Array  # `float32` 2 x 2: the eye centers of `target`
    loss_weight: Array  # 255 means 2; for real glasses, where the result must equal `image`
    visibility: Array  # of the face in `image`; for real glasses, exact where `loss_weight` > 0
    lens_mask: Array  # the lens interior
    lens_weight: Array  # the confidence of `lens_mask`


class InpaintingExampleGenerator:
    """Generates random examples in the view, and at the size, of an `AlignmentTemplate`."""

    def __init__(
        self,
        template: AlignmentTemplate,
        faces: Sequence[FaceRecord],
        faces_with_glasses: Sequence[FaceWithGlasses] = (),
        glasses_layers: Sequence[GlassesLayer] = (),
        face_mask_templates: Sequence[FaceMaskTemplate] = (),
        scenes: Sequence[Image] = (),
    ) -> None:
        self.template = template
        self.has_real_examples = bool(faces_with_glasses)
        self._glasses_masks = dict(faces_with_glasses)
        self._face_mask_templates, self._scenes = face_mask_templates, scenes
        self._glasses_layers = glasses_layers
        self._sharp_glasses_layers = [
            layer
            for layer in glasses_layers
            if estimate_interocular_distance(layer.landmarks) >= 0.7 * template.interocular_distance
        ]

        faces = require_nonempty(
            list(filter(can_receive_glasses, faces)),
            "faces without glasses",
        )
        self._faces_by_identity = defaultdict(list)
        self._faces_by_gender = defaultdict(list)
        for face in faces:
            self._faces_by_gender[face.dataset, face.is_male].append(face)
            if face.identity:
                self._faces_by_identity[face.dataset, face.identity].append(face)
        identities = {face.identity for face in self._glasses_masks if face.identity}
        self._faces = create_face_sampler(
            {face: _compute_face_weight(face, identities) for face in faces}, template
        )
        self._faces_with_glasses = WeightedSampler(
            {
                face: (3 if face.dataset == "celeba-hq" else 1)
                * get_resolution_ratio(face, self.template)
                for face in self._glasses_masks
            }
        )

    @classmethod
    def load(
        cls,
        data_directory: Path,
        split: Split,
        cache_directory: Path,
        registry: Registry,
        template: AlignmentTemplate,
        min_source_size: int = 0,
    ) -> Self:
        """Load a split into memory, where forked workers share it.

        `registry` computes the pseudo-labels that `cache_directory` lacks. The dev split needs
        none: its real examples are the faces with a parsing map. Faces whose `source_size` is
        below `min_source_size` are skipped.
        """
        faces = load_faces(data_directory, split, registry)
        faces = [face for face in faces if face.source_size >= min_source_size]
        preload_faces(faces)
        if split == "dev":
            glasses_layers = []
            faces_with_glasses = [
                (face, mask)
                for face in faces
                if face.has_glasses
                and (mask := face.annotated_glasses) is not None
                and is_valid_glasses_mask(mask, face.landmarks)
            ]
        else:
            refine_eye_labels(faces, cache_directory, registry)
            faces_with_glasses = label_glasses(faces, cache_directory, registry)
            if min_source_size <= ALIGNED_IMAGE_SIZE:
                fairface = load_fairface(data_directory, cache_directory, registry)
                faces += fairface
                faces_with_glasses += label_glasses(
                    fairface, cache_directory, registry, use_sam=False
                )
            glasses_layers = load_glasses_layers(faces_with_glasses, cache_directory, registry)
        return cls(
            template,
            faces,
            faces_with_glasses,
            glasses_layers,
            load_face_mask_templates(data_directory, split),
            load_scenes(data_directory, split),
        )

    def generate_synthetic(self, rng: Generator) -> InpaintingExample:
        """Return a face without glasses as `target`, and with rendered or composited ones."""
        face, is_paper_mode = self._faces.sample(rng), rng.random() < PAPER_MODE_PROBABILITY
        has_landmarks = rng.random() > (0.25 if is_paper_mode else 0.05)
        shift_eyes = is_paper_mode and has_landmarks and rng.random() < 0.35
        size = sample_render_size(face, self.template, rng)
        crop = sample_face_crop(face, self.template, size, rng, shift_eyes)
        target, landmarks = crop.image, crop.landmarks
        if self._scenes and face.parsing is not None and rng.random() < BACKGROUND_PROBABILITY:
            background = crop.warp_mask(face.parsing == BACKGROUND_CLASS)
            target = replace_background(target, background, choose_item(rng, self._scenes), rng)
        if rng.random() < FACE_MASK_PROBABILITY:
            target, _ = render_face_mask(target, landmarks, rng, self._face_mask_templates)

        if is_paper_mode:
            # A hole centered on the eyes would reveal their position without the landmarks.
            offset = rng.normal(0, [0.03, 0.09]) * estimate_interocular_distance(landmarks)
            glasses = render_glasses(target, landmarks + offset, rng, "tinted", extended=True)
        else:
            glasses = self._add_glasses(face, replace(crop, image=target), rng)
        image, target = simulate_camera([glasses.image, target], rng)
        loss_weight = 1 + draw_eye_ellipses(glasses.mask.shape, landmarks)
        maps = loss_weight / 2, glasses.visibility, glasses.lens_interior, glasses.lens_confidence
        example = self._assemble_example(
            image, landmarks, target, landmarks, glasses.mask, maps, rng, is_paper_mode
        )
        return example._replace(
            image=cv2.copyTo(example.image, example.edit_mask, example.target.copy()),
            has_landmarks=np.array(has_landmarks, np.float32),
        )

    def generate_real(self, rng: Generator) -> InpaintingExample:
        """Return a face with real glasses. Requires `has_real_examples`.

        `target` shows the same person if possible: a discriminator that compares with other people
        rewards a younger, smoother face.
        """
        face = self._faces_with_glasses.sample(rng)
        size = sample_render_size(face, self.template, rng)
        crop = sample_face_crop(face, self.template, size, rng)
        reference = sample_face_crop(self._choose_reference(face, rng), self.template, size, rng)
        glasses_mask = crop.warp_mask(self._glasses_masks[face]) > 0.45
        interocular_distance = estimate_interocular_distance(crop.landmarks)
        depth = compute_mask_depth(glasses_mask, interocular_distance)
        loss_weight = compute_real_loss_weight(crop.image, depth, crop.landmarks)
        visibility = (~glasses_mask | (loss_weight > 0)).astype(np.float32)
        maps = loss_weight / 2, visibility, *estimate_lens_interior(depth, interocular_distance)
        image, target = simulate_camera([crop.image, reference.image], rng)
        return self._assemble_example(
            image, crop.landmarks, target, reference.landmarks, glasses_mask, maps, rng, False
        )

    def _choose_reference(self, face: FaceRecord, rng: Generator) -> FaceRecord:
        """Return a face without glasses from the data set of `face`, as similar as is known."""
        is_male = face.is_male
        if is_male is None and rng.random() < 0.5:  # most faces with glasses are male
            is_male = True
        return choose_item(
            rng,
            self._faces_by_identity.get((face.dataset, face.identity))
            or self._faces_by_gender.get((face.dataset, is_male))
            or self._faces_by_gender.get((face.dataset, None))
            or self._faces.items,
        )

    def _add_glasses(self, face: FaceRecord, crop: FaceCrop, rng: Generator) -> SyntheticGlasses:
        image, landmarks = crop.image, crop.landmarks
        if self._glasses_layers and rng.random() < GLASSES_LAYER_PROBABILITY:
            prefers_sharp = get_resolution_ratio(face, self.template) == 1 and rng.random() < 0.7
            layers = (prefers_sharp and self._sharp_glasses_layers) or self._glasses_layers
            glasses = composite_glasses(image, landmarks, layers, rng)
        else:
            glasses = render_glasses(image, landmarks, rng, LENS_TYPES.sample(rng), extended=True)
        if self._scenes and rng.random() < SCENE_REFLECTION_PROBABILITY:
            glasses = add_scene_reflection(glasses, landmarks, self._scenes, rng)
        if rng.random() < GLARE_PROBABILITY:
            glasses = add_glare(glasses, landmarks, rng)
        if face.parsing is not None:
            # The background is too distant to receive the shadows of glasses.
            background = crop.warp_mask(face.parsing == BACKGROUND_CLASS)
            alpha = background * (cv2.dilate(glasses.mask.view(np.uint8), np.ones((5, 5))) == 0)
            if rng.random() < HAIR_OCCLUSION_PROBABILITY:
                hair = crop.warp_mask(face.parsing == HAIR_CLASS)
                alpha = np.maximum(alpha, sample_hair_alpha(image, hair, landmarks, rng))
            glasses = occlude_glasses(glasses, image, alpha)
        return replace(glasses, image=_restore_sensor_noise(glasses.image, image, rng))

    def _assemble_example(
        self,
        image: Image,
        landmarks: Points,
        target: Image,
        target_landmarks: Points,
        glasses_mask: Mask,
        maps: Sequence[Array],
        rng: Generator,
        is_paper_mode: bool,
    ) -> InpaintingExample:
        """Upsample to the template's size, and sample the masks.

        `maps` are half the loss weight, the visibility, the lens interior and its confidence.
        """
        size, render_size = self.template.size, (image.shape[1], image.shape[0])
        to_output = get_resize_transform(render_size, size)
        landmarks = transform_points(landmarks, to_output)
        maps = [to_uint8(values) for values in maps]
        if render_size != size:
            image = cv2.resize(image, size, interpolation=cv2.INTER_CUBIC)
            target = cv2.resize(target, size, interpolation=cv2.INTER_CUBIC)
            maps = [cv2.resize(values, size) for values in maps]
            glasses_mask = cv2.resize(mask_to_uint8(glasses_mask), size) > 127
        loss_weight, visibility, lens_mask, lens_weight = maps
        interocular_distance = estimate_interocular_distance(landmarks)
        edit_mask = mask_to_uint8(
            sample_brush_strokes(glasses_mask, interocular_distance, rng)
            if is_paper_mode and rng.random() < BRUSH_PROBABILITY
            else sample_edit_mask(glasses_mask, interocular_distance, rng, is_paper_mode)
        )
        if is_paper_mode:
            hole_mask, input_mask = edit_mask, np.zeros_like(edit_mask)
            lens_weight = np.zeros_like(edit_mask)
        else:
            hole_mask = np.zeros_like(edit_mask)
            input_mask = mask_to_uint8(perturb_glasses_mask(glasses_mask, landmarks, rng))
        return InpaintingExample(
            image=image,
            edit_mask=edit_mask,
            hole_mask=hole_mask,
            glasses_mask=input_mask,
            eyes=landmarks[:2].astype(np.float32),
            has_landmarks=np.array(1, np.float32),
            target=target,
            target_eyes=transform_points(target_landmarks[:2], to_output).astype(np.float32),
            loss_weight=loss_weight & edit_mask,
            visibility=(visibility | ~edit_mask) & ~hole_mask,
            lens_mask=lens_mask,
            lens_weight=lens_weight,
        )


def _compute_face_weight(face: FaceRecord, identities_with_glasses: set[str]) -> float:
    """Oversample high yaw, and match the people with glasses, who are older and more often male."""
    weight = (1 + bool(face.is_male)) * (1 + (face.identity in identities_with_glasses))
    if abs(estimate_yaw(face.coarse_landmarks)) > HIGH_YAW:
        # A lens then extends over the background, which a parsing map allows to vary.
        return weight * (2 if face.parsing_path is None else 3)
    return weight


def _restore_sensor_noise(image: Image, face: Image, rng: Generator) -> Image:
    """Add noise and JPEG artifacts where `image` is much darker than `face`.

    Without them, dark lenses would transmit a signal that no real photo retains.
    """
    attenuation = cv2.subtract(face[..., 1], cv2.multiply(image[..., 1], 1.6))
    if cv2.countNonZero(attenuation) > MIN_DARK_LENS_AREA * attenuation.size:
        noise = sample_smooth_noise(rng, face.shape, 1.2) * rng.uniform(0.2, 1.6)
        degraded = compress_jpeg(add_noise_to_image(image, noise), int(rng.integers(75, 99)))
        alpha = gaussian_blur(np.minimum(attenuation * np.float32(1 / 15), 1), 1)
        image = cv2.blendLinear(degraded, image, alpha, 1 - alpha)
    return to_grayscale(image) if is_grayscale(face) else image
