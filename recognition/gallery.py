"""The enrolled people of a gallery, in memory."""

import os
import zipfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from unicodedata import normalize

import numpy as np
import PIL.Image

from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.types import Image

MAX_PEOPLE = 1000
MAX_IMAGES = 10_000
MAX_IMAGES_PER_PERSON = 100
MAX_NAME_LENGTH = 80
# An export's zip comment by `aligned`. The number is the format version.
EXPORT_COMMENTS = {True: b"rgdm gallery 1 aligned", False: b"rgdm gallery 1 heads"}
EXPORT_TIMESTAMP = (1980, 1, 1, 0, 0, 0)  # of every exported member


@dataclass(frozen=True)
class Gallery:
    """Each person's RGB `uint8` images. Immutable, so a failed change has no effect."""

    people: dict[str, tuple[Image, ...]] = field(default_factory=dict)
    aligned: bool = False  # pre-aligned crops of any size; otherwise the detector's head crops

    @property
    def image_count(self) -> int:
        return sum(map(len, self.people.values()))

    def add_images(self, named_images: Iterable[tuple[str, Image]]) -> "Gallery":
        """Return a gallery with (name, image) pairs added, except images that a person has."""
        people = dict(self.people)
        for raw_name, image in named_images:
            name = normalize_name(raw_name)
            if not any(np.array_equal(image, enrolled) for enrolled in self.people.get(name, ())):
                people[name] = (*people.get(name, ()), image)
        check_gallery_size(name for name, images in people.items() for _ in images)
        return replace(self, people=dict(sorted(people.items())))

    def merge(self, other: "Gallery") -> "Gallery":
        """Return the union of both galleries."""
        if not self.people or not other.people:
            return self if self.people else other
        if other.aligned != self.aligned:
            raise InputError("Ready crops and detected faces cannot share a gallery.")
        return self.add_images(
            (name, image) for name, images in other.people.items() for image in images
        )

    def remove_person(self, name: str) -> "Gallery":
        """Return a gallery without `name`."""
        return replace(self, people={key: self.people[key] for key in self.people if key != name})

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a zip of `<name>/<number>.png`. `path` must not exist."""
        with zipfile.ZipFile(path, "x") as archive:
            archive.comment = EXPORT_COMMENTS[self.aligned]
            for name, images in self.people.items():
                for number, image in enumerate(images, start=1):
                    member = zipfile.ZipInfo(f"{name}/{number:03}.png", EXPORT_TIMESTAMP)
                    with archive.open(member, "w") as file:
                        PIL.Image.fromarray(image).save(file, "PNG")


def normalize_name(name: str) -> str:
    """Return `name` stripped and in NFC. It must be a valid directory name, for export."""
    name = normalize("NFC", name).strip()
    if (
        not 0 < len(name) <= MAX_NAME_LENGTH
        or name.startswith(".")
        or not name.isprintable()
        or {"/", "\\", ":"} & set(name)
    ):
        raise InputError(
            f"A name has 1 to {MAX_NAME_LENGTH} characters, no / \\ or :, and no leading dot: "
            f"{name[:100]!r}."
        )
    return name


def check_gallery_size(names: Iterable[str]) -> None:
    """Raise `InputError` if `names`, one for each image, exceed a limit."""
    counts = Counter(names)
    if (
        len(counts) > MAX_PEOPLE
        or counts.total() > MAX_IMAGES
        or max(counts.values(), default=0) > MAX_IMAGES_PER_PERSON
    ):
        raise InputError(
            f"A gallery holds at most {MAX_PEOPLE} people and {MAX_IMAGES} photos, "
            f"{MAX_IMAGES_PER_PERSON} of each person."
        )
