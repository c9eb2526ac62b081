"""The test inputs of `rgdm evaluate removal`, their export, and another method's outputs."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from tqdm import tqdm

from rgdm.data.datasets import FaceRecord, load_faces
from rgdm.data.selection import require_nonempty
from rgdm.data.synthesis.glasses import render_glasses
from rgdm.preprocessing.alignment import get_resize_transform, warp_image
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.image_io import ImageData, list_image_files, read_image, write_image
from rgdm.preprocessing.types import Image
from rgdm.registry import Registry

MAX_SYNTHETIC_FACES = 100
PORTRAIT_DIRECTORIES = "portraits", "ffhq/glasses"
MAX_ASPECT_RATIO_ERROR = 0.01


@dataclass(frozen=True)
class RemovalInputs:
    """The test set. An input's name is the stem of its exported file.

    Attributes:
        images: every input, RGB `uint8`, by name.
        real_faces: the dev faces with glasses, by name.
        synthetic_targets: the face that each input with synthetic glasses was drawn on, by name.
        portrait_names: the names of the images of each of `PORTRAIT_DIRECTORIES`.
        clean_faces: all dev faces without glasses, shuffled.
    """

    images: dict[str, Image]
    real_faces: dict[str, FaceRecord]
    synthetic_targets: dict[str, FaceRecord]
    portrait_names: dict[str, list[str]]
    clean_faces: list[FaceRecord]

    @classmethod
    def load(cls, data_directory: Path, registry: Registry) -> Self:
        faces = load_faces(data_directory, "dev", registry)
        faces_with_glasses = require_nonempty(
            [face for face in faces if face.has_glasses], "dev faces with glasses"
        )
        clean_faces = require_nonempty(
            [face for face in faces if not face.has_glasses], "dev faces without glasses"
        )
        order = np.random.default_rng(0).permutation(len(clean_faces))
        clean_faces = [clean_faces[index] for index in order.tolist()]
        images: dict[str, Image] = {}

        def add_image(group: str, path: Path, image: Image) -> str:
            images[name := f"{len(images):04}-{group}-{path.stem}"] = image
            return name

        real_faces = {add_image("real", face.path, face.image): face for face in faces_with_glasses}
        synthetic_targets, rng = {}, np.random.default_rng(0)
        for face in clean_faces[-MAX_SYNTHETIC_FACES:]:
            image = render_glasses(face.image, face.landmarks, rng, "clear").image
            synthetic_targets[add_image("synthetic", face.path, image)] = face
        portrait_names = {
            directory: [
                add_image(directory.partition("/")[0], path, read_image(path).rgb)
                for path in list_optional_images(data_directory / directory)
            ]
            for directory in PORTRAIT_DIRECTORIES
        }
        return cls(images, real_faces, synthetic_targets, portrait_names, clean_faces)


@dataclass(frozen=True)
class ExternalResults:
    """Another method's output for each input, by name, at the input's size."""

    images: dict[str, Image]
    missing_count: int  # inputs without a file, which stand in for their outputs
    resized_count: int


def list_optional_images(directory: Path) -> list[Path]:
    return list_image_files(directory) if directory.is_dir() else []


def export_inputs(images: Mapping[str, Image], directory: Path) -> None:
    """Write each image as `<name>.png`. Nothing is written if a different file would be lost."""
    paths = {name: directory / f"{name}.png" for name in images}
    for name, path in paths.items():
        if path.exists() and not np.array_equal(read_image(path).rgb, images[name]):
            raise InputError(
                f"{path} exists, and is not that test input. Export to a new directory."
            )
    directory.mkdir(parents=True, exist_ok=True)
    for name, path in tqdm(paths.items(), "Exporting", disable=None):
        if not path.exists():
            write_image(ImageData(images[name]), path)


def read_external_results(inputs: Mapping[str, Image], directory: Path) -> ExternalResults:
    """Read the image files of `directory` whose stems are names of `inputs`.

    Raises:
        InputError: if there is none, if two share a stem, or if one has another aspect ratio.
    """
    paths_by_name = defaultdict(list)
    for path in list_image_files(directory):
        if path.stem in inputs:
            paths_by_name[path.stem].append(path)
    if not paths_by_name:
        raise InputError(
            f"No image in {directory} has the name of a test input, such as "
            f"{next(iter(inputs))}.png. --export writes the inputs."
        )
    images, resized_count = dict(inputs), 0
    for name, (path, *duplicates) in paths_by_name.items():
        if duplicates:
            raise InputError(f"{path} and {duplicates[0].name} are outputs for the same input.")
        image = read_image(path).rgb
        size, expected_size = image.shape[1::-1], inputs[name].shape[1::-1]
        if size != expected_size:
            x_scale, y_scale = np.divide(size, expected_size)
            if abs(x_scale / y_scale - 1) > MAX_ASPECT_RATIO_ERROR:
                raise InputError(
                    f"{path} is {size[0]}×{size[1]} pixels, but its input is "
                    f"{expected_size[0]}×{expected_size[1]}. An output must keep the framing."
                )
            image = warp_image(image, get_resize_transform(size, expected_size), expected_size)
            resized_count += 1
        images[name] = image
    return ExternalResults(images, len(inputs) - len(paths_by_name), resized_count)
