"""Faces with identity labels, and reusable synthetic occlusion layers, for the embedder."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from rgdm.data.datasets import FACE_IMAGE_SIZE, FaceRecord, Split, load_faces, load_scenes
from rgdm.data.synthesis.face_masks import load_face_mask_templates, render_face_mask
from rgdm.data.synthesis.glasses import render_glasses
from rgdm.pipelines.enrollment import HEAD_LANDMARKS
from rgdm.preprocessing.image_io import list_image_files, read_image
from rgdm.preprocessing.types import Array, Image, Points

LFW_DIRECTORY = "lfw-identities"
EVALUATION_FRACTION = 0.55  # of the dev identities
IMAGE_SHAPE = FACE_IMAGE_SIZE, FACE_IMAGE_SIZE, 3
PROBE_LEVELS = 40, 190  # their mean, a typical face's, sets the renderers' illumination

type Renderer = Callable[[Image, Points, Generator], Image]


def load_identity_faces(data_directory: Path, split: Split) -> list[FaceRecord]:
    """Return the faces of `split` that have an identity. `lfw-identities/` is training only."""
    faces = [face for face in load_faces(data_directory, split) if face.identity]
    if split == "train" and (data_directory / LFW_DIRECTORY).is_dir():
        faces += [
            FaceRecord(path, split, False, HEAD_LANDMARKS, f"{LFW_DIRECTORY}/{path.parent.name}")
            for path in list_image_files(data_directory / LFW_DIRECTORY, recursive=True)
        ]
    return faces


def split_dev_faces(faces: Sequence[FaceRecord]) -> tuple[list[FaceRecord], list[FaceRecord]]:
    """Split dev faces by identity into a calibration set and an evaluation set.

    Identities with real glasses are scarce, so they sort first and go to the evaluation set.
    """
    has_glasses = {face.identity for face in faces if face.has_glasses}
    faces = sorted(faces, key=lambda face: (face.identity not in has_glasses, face.identity))
    identities = list(dict.fromkeys(face.identity for face in faces))
    evaluated = set(identities[: round(EVALUATION_FRACTION * len(identities))])
    return (
        [face for face in faces if face.identity not in evaluated],
        [face for face in faces if face.identity in evaluated],
    )


def limit_per_identity(faces: Sequence[FaceRecord], max_count: int) -> list[FaceRecord]:
    """Return the first `max_count` faces of each identity."""
    counts: Counter[str] = Counter()
    selected = []
    for face in faces:
        counts[face.identity] += 1
        if counts[face.identity] <= max_count:
            selected.append(face)
    return selected


def read_face_images(faces: Sequence[FaceRecord]) -> Array:
    """Decode `faces` in parallel into one n x `IMAGE_SHAPE` `uint8` array."""
    images = np.empty((len(faces), *IMAGE_SHAPE), np.uint8)

    def read_face(index: int) -> None:
        image = read_image(faces[index].path).rgb
        images[index] = cv2.resize(image, IMAGE_SHAPE[:2], interpolation=cv2.INTER_AREA)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(read_face, range(len(faces))))
    return images


def create_occlusion_renderers(data_directory: Path, split: Split) -> dict[str, Renderer]:
    """Return the renderers of synthetic glasses and of face masks, in that order."""
    templates = load_face_mask_templates(data_directory, split)
    scenes = load_scenes(data_directory, split)
    return {
        "glasses": lambda *arguments: render_glasses(*arguments).image,
        "face_mask": lambda image, landmarks, rng: render_face_mask(
            image, landmarks, rng, templates, scenes
        )[0],
    }


def render_occlusion_layer(render: Renderer, landmarks: Points, seed: int) -> Array:
    """Return one random occlusion as a per-pixel affine map: `occluded = gain * face + offset`.

    A layer applies to any aligned face of a similar pose, so its rendering cost is paid once. It
    is solved from two renderings with the same `seed` on complementary row patterns. Rows
    alternate because the patterns need equal means, and lens refraction displaces only columns.

    Returns:
        height x width x 6 `float16`: the RGB gain, then the RGB offset for a face in [0, 1].
    """
    probes = np.empty((2, *IMAGE_SHAPE), np.uint8)
    probes[:, 0::2] = np.reshape(PROBE_LEVELS, (2, 1, 1, 1))
    probes[:, 1::2] = probes[::-1, 0::2]
    outputs = np.array(
        [render(probe, landmarks, np.random.default_rng(seed)) for probe in probes], np.float32
    )
    gain = (outputs[0] - outputs[1]) / np.subtract(*probes, dtype=np.float32)
    offset = (outputs[0] - gain * probes[0]) / 255
    return np.dstack([gain, offset]).astype(np.float16)
