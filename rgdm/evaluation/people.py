"""Labeled faces for the recognition suites: pre-aligned crops, and everyday photos."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from tqdm import tqdm

from rgdm.data.datasets import FaceRecord
from rgdm.data.identity_examples import Renderer
from rgdm.pipelines.enrollment import crop_head, find_largest_face, load_gallery
from rgdm.pipelines.occlusions import segment_occlusions
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.faces import Face
from rgdm.preprocessing.image_io import NotAnImageError, limit_image_size
from rgdm.preprocessing.types import Array, Image
from rgdm.recognition.gallery import Gallery
from rgdm.recognition.gallery_files import open_gallery_source
from rgdm.registry import Registry

SPLIT_COUNT = 5
MAX_SAMPLE_SIZE = 1024  # longest side in pixels
UNOCCLUDED, GLASSES, FACE_MASK = "no glasses", "glasses", "face mask"


@dataclass(frozen=True)
class AlignedFaces:
    faces: Array  # n x height x width `uint8`
    labels: Array

    @classmethod
    def load(cls, directory: Path, size: tuple[int, int]) -> Self:
        """Read at (width, height). Duplicates count once, so that no split separates them."""
        unique_images = {
            image.tobytes(): (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), label)
            for label, images in enumerate(load_gallery(directory, aligned=True).people.values())
            for image in images
        }
        images, labels = zip(*unique_images.values(), strict=True)
        faces = [cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in images]
        return cls(np.array(faces), np.array(labels))

    def generate_splits(self, boundaries: Sequence[float]) -> Iterator[list[Self]]:
        """Yield `SPLIT_COUNT` stratified random partitions at these cumulative fractions."""
        for seed in range(SPLIT_COUNT):
            rng, quantiles = np.random.default_rng(seed), np.empty(len(self.labels))
            for label in np.unique(self.labels):
                has_label = self.labels == label
                quantiles[has_label] = rng.permutation(has_label.sum()) / has_label.sum()
            parts = np.searchsorted(boundaries, quantiles + 1e-9)
            yield [self.select(parts == part) for part in range(len(boundaries) + 1)]

    def select(self, mask: Array) -> Self:
        return type(self)(self.faces[mask], self.labels[mask])

    def to_gallery(self) -> Gallery:
        """Return an aligned gallery whose names are the zero-padded labels."""
        return Gallery(aligned=True).add_images(
            (f"{label:04}", cv2.cvtColor(face, cv2.COLOR_GRAY2RGB))
            for face, label in zip(self.faces, self.labels, strict=True)
        )


@dataclass(frozen=True, eq=False)
class Sample:
    """One photo of a person, with its detected face."""

    person: str
    image: Image
    face: Face | None
    condition: str
    original: "Sample | None" = None  # the unoccluded source of a synthetic occlusion

    @cached_property
    def head(self) -> Image:
        """The crop that enrollment stores."""
        assert self.face is not None
        return crop_head(self.image, self.face)

    @property
    def is_enrollable(self) -> bool:
        return self.condition == UNOCCLUDED and self.face is not None


def create_sample(
    person: str, image: Image, registry: Registry, condition: str | None = None
) -> Sample:
    """Detect the face of `image`. Without a `condition`, the segmenter assigns one."""
    face = find_largest_face(image, registry)
    if condition is None and face is not None:
        occlusions = segment_occlusions(registry.get_segmenter(), image, face)
        if occlusions.has_face_mask or occlusions.has_glasses:
            condition = FACE_MASK if occlusions.has_face_mask else GLASSES
    return Sample(person, image, face, condition or UNOCCLUDED)


def create_record_samples(faces: Sequence[FaceRecord], registry: Registry) -> list[Sample]:
    return [
        create_sample(
            face.identity, face.image, registry, GLASSES if face.has_glasses else UNOCCLUDED
        )
        for face in tqdm(faces, "Detecting faces", disable=None)
    ]


def load_samples(source: Path, registry: Registry) -> list[Sample]:
    """Read a gallery directory or zip. Duplicate images count once."""
    samples: dict[int, Sample] = {}
    with open_gallery_source(source) as opened:
        for file in tqdm(opened.files, "Detecting faces", disable=None):
            with suppress(NotAnImageError):
                image = limit_image_size(file.read().rgb, MAX_SAMPLE_SIZE)
                samples[hash(image.tobytes())] = create_sample(file.person, image, registry)
    if len({sample.person for sample in samples.values()}) < 4:
        raise InputError(f"{source} needs four or more people, with a subdirectory for each.")
    return list(samples.values())


def add_synthetic_occlusions(
    samples: Sequence[Sample], condition: str, render: Renderer, registry: Registry
) -> list[Sample]:
    """Return occluded copies of two samples per person, each with its face detected again."""
    rng, counts, copies = np.random.default_rng(0), Counter[str](), []
    for sample in reversed(samples):
        if sample.is_enrollable and sample.face and counts[sample.person] < 2:
            counts[sample.person] += 1
            image = render(sample.image, sample.face.landmarks, rng)
            copy = create_sample(sample.person, image, registry, condition)
            copies.append(replace(copy, original=sample))
    return copies


def build_gallery(samples: Iterable[Sample]) -> Gallery:
    return Gallery().add_images((sample.person, sample.head) for sample in samples)
