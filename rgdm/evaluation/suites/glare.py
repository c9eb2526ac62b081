"""Evaluates the glare mode on real glasses, with added reflections whose ground truth is known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from tqdm import tqdm

from rgdm.data.datasets import get_face_resize_transform, load_faces
from rgdm.data.lenses import MIN_CLEAR_LENS_BRIGHTNESS, compute_mask_depth, measure_lens_brightness
from rgdm.data.pseudo_labels.glasses import is_valid_glasses_mask
from rgdm.data.selection import require_nonempty
from rgdm.evaluation.records import Paragraph, Percentage, Rate, Report, Section, Table, Value
from rgdm.models.segmenter import GLASSES
from rgdm.pipelines.removal.pipeline import remove_glasses
from rgdm.pipelines.removal.resampling import blur_array, smoothstep
from rgdm.pipelines.segmentation import segment
from rgdm.preprocessing.alignment import estimate_interocular_distance, transform_points
from rgdm.preprocessing.image_io import list_image_files, read_image
from rgdm.preprocessing.types import Array, Image, Mask, Points
from rgdm.registry import Registry

GAMMA = 2.2
MIN_GLARE_LEVEL, MAX_UNCHANGED_LEVEL = 20, 2  # differences, in levels of 255
GLARE_COLORS = np.array([[1, 1, 1], [1, 0.9, 0.7], [0.35, 1, 0.5], [0.4, 0.55, 1], [0.8, 0.4, 1]])
# Depths in the glasses mask, in interocular distances.
FRAME_DEPTH, LENS_DEPTH = 0.05, 0.11


@dataclass(frozen=True)
class GlassesImage:
    """A face with real glasses."""

    image: Image
    landmarks: Points
    glasses_mask: Mask

    @property
    def depth(self) -> Array:
        return compute_mask_depth(self.glasses_mask, estimate_interocular_distance(self.landmarks))

    @property
    def has_clear_lenses(self) -> bool:
        return measure_lens_brightness(self.image, self.landmarks) >= MIN_CLEAR_LENS_BRIGHTNESS


def evaluate_glare(data_directory: Path, registry: Registry) -> Report:
    """Evaluate `mode="glare"` on the dev faces with a parsing map, and on `ffhq/glasses/`."""
    groups = {
        "CelebA-HQ, 320 px": list(read_annotated_faces(data_directory, registry)),
        "FFHQ, 1024 px": list(read_portraits(data_directory / "ffhq/glasses", registry)),
    }
    require_nonempty([face for faces in groups.values() for face in faces], "faces with glasses")
    columns = ["", "faces", "error removed", "median face", "frame unchanged", "dark, left alone"]
    rows = [[label, *_measure(faces, registry)] for label, faces in groups.items() if faces]
    protocol = Paragraph(
        "From `rgdm evaluate glare --data DIR`. Each face with clear lenses gets one or two "
        "irregular patches of white or colored light in each lens, added in linear light; training "
        "uses other shapes, from another generator. The error is the mean absolute difference "
        "from the photo, over the pixels that the patches raised by {glare_level} levels or more. "
        "A photo's own glare counts as correct, so removing it counts as an error. The frame is "
        "the outer {frame_depth} of an interocular distance of the glasses mask, which is "
        "annotated for CelebA-HQ and model-labelled for FFHQ. Unchanged means within "
        "{unchanged_level} levels.",
        {
            "glare_level": MIN_GLARE_LEVEL,
            "frame_depth": Percentage(FRAME_DEPTH, 0),
            "unchanged_level": MAX_UNCHANGED_LEVEL,
        },
    )
    return Report("glare", "Glare removal", [Section("", [Table(columns, rows), protocol])])


def add_test_glare(face: GlassesImage, rng: Generator) -> Image:
    """Return the image of `face` with patches of light, at the same offset from both eyes."""
    interocular_distance = estimate_interocular_distance(face.landmarks)
    light = np.zeros(face.image.shape, np.float32)
    for _ in range(rng.integers(1, 3)):
        angles = np.linspace(0, 2 * np.pi, 7, endpoint=False)
        outline = rng.uniform(0.6, 1.2, (7, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
        outline = outline * rng.uniform(0.04, [0.16, 0.1]) + rng.normal([0, 0.03], [0.13, 0.07])
        patch = np.zeros(face.glasses_mask.shape, np.uint8)
        for eye in face.landmarks[:2]:
            cv2.fillPoly(patch, [np.rint(eye + outline * interocular_distance).astype(np.int32)], 1)
        color = rng.uniform(0.15, 0.8) * rng.choice(GLARE_COLORS)
        light += (
            blur_array(patch, rng.uniform(0.008, 0.03) * interocular_distance)[..., None] * color
        )
    light *= smoothstep(face.depth, LENS_DEPTH - 0.02, LENS_DEPTH + 0.02)[..., None]
    linear = np.minimum((face.image / np.float32(255)) ** GAMMA + light, 1)
    return np.asarray(np.rint(255 * linear ** (1 / GAMMA)), np.uint8)


def read_annotated_faces(data_directory: Path, registry: Registry) -> Iterator[GlassesImage]:
    for face in load_faces(data_directory, "dev", registry):
        mask = face.annotated_glasses if face.has_glasses else None
        if mask is not None and is_valid_glasses_mask(mask, face.landmarks):
            to_mask = get_face_resize_transform(len(face.image), len(mask))
            image = cv2.resize(face.read_full_resolution(), mask.shape[::-1])
            yield GlassesImage(image, transform_points(face.landmarks, to_mask), mask)


def read_portraits(directory: Path, registry: Registry) -> Iterator[GlassesImage]:
    for path in list_image_files(directory) if directory.is_dir() else []:
        image = read_image(path).rgb
        result = segment(image, registry=registry)
        if len(result.faces) == 1 and result.faces[0].has_glasses:
            yield GlassesImage(image, result.faces[0].face.landmarks, result.labels == GLASSES)


def _measure(faces: Sequence[GlassesImage], registry: Registry) -> list[Value]:
    rng = np.random.default_rng(0)
    errors, is_frame_unchanged, is_left_alone = [], [], []
    for face in tqdm(faces, "Glare", disable=None):
        if not face.has_clear_lenses:
            result = remove_glasses(face.image, mode="glare", registry=registry)
            is_left_alone.append(not result.mask.any())
            continue
        image = add_test_glare(face, rng)
        output = remove_glasses(image, mode="glare", registry=registry).image
        is_glare = cv2.absdiff(image, face.image).max(axis=2) >= MIN_GLARE_LEVEL
        if is_glare.any():
            errors.append([cv2.absdiff(x, face.image)[is_glare].mean() for x in (image, output)])
        is_frame = face.glasses_mask & (face.depth <= FRAME_DEPTH)
        changes = cv2.absdiff(output, image)[is_frame].max(axis=1)
        is_frame_unchanged += (changes <= MAX_UNCHANGED_LEVEL).tolist()
    before, after = np.reshape(errors, (-1, 2)).T
    return [
        len(errors),
        Percentage(1 - after.sum() / before.sum()),
        Percentage(float(np.median(1 - after / before))),
        Percentage(Rate.from_outcomes(is_frame_unchanged).value),
        Rate.from_outcomes(is_left_alone),
    ]
