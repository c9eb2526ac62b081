"""Lists the files of a gallery directory or zip, and the person that each one belongs to."""

import io
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path, PurePosixPath, PureWindowsPath

from rgdm.preprocessing.archives import copy_member, list_members, open_archive
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.image_io import (
    ImageData,
    decode_image,
    list_image_files,
    read_image,
)
from rgdm.recognition.gallery import EXPORT_COMMENTS, EXPORT_TIMESTAMP

MAX_UNCOMPRESSED_BYTES = 1_000_000_000


@dataclass(frozen=True)
class GalleryFile:
    path: PurePosixPath  # relative to the directory or zip
    person: str
    read: Callable[[], ImageData]
    is_exported: bool = False  # written by `Gallery.export`, not added to the zip afterwards


@dataclass(frozen=True)
class GallerySource:
    files: list[GalleryFile]
    aligned: bool | None = None  # known only for an export


@contextmanager
def open_gallery_source(source: Path, default_name: str | None = None) -> Iterator[GallerySource]:
    """Open a directory or zip. `default_name` is for files outside a person's directory."""
    if source.is_dir():
        paths = [
            PurePosixPath(path.relative_to(source).as_posix())
            for path in list_image_files(source, recursive=True)
        ]
        yield GallerySource(
            [
                GalleryFile(path, person, partial(read_image, source / path))
                for path, person in assign_people(paths, default_name).items()
            ]
        )
        return
    if not source.exists():
        raise InputError(f"The gallery {source} does not exist.")
    with open_archive(source) as archive:
        members = dict(list_members(archive, MAX_UNCOMPRESSED_BYTES))
        aligned = {value: key for key, value in EXPORT_COMMENTS.items()}.get(archive.comment)
        is_export = aligned is not None
        files = []
        for path, person in assign_people(sorted(members), default_name, is_export).items():
            member = members[path]
            is_exported = is_export and member.date_time == EXPORT_TIMESTAMP and path.stem.isdigit()
            files.append(
                GalleryFile(path, person, partial(_read_member, archive, member), is_exported)
            )
        yield GallerySource(files, aligned)


def assign_people(
    paths: Sequence[PurePosixPath], default_name: str | None = None, is_export: bool = False
) -> dict[PurePosixPath, str]:
    """Map each path to its top directory, else to `default_name`, else to its name's prefix."""
    directories = [path.parent.parts for path in paths if path.parent.parts and not is_export]
    # Compressing a directory adds a level that all paths share.
    levels = zip(*directories, strict=False)
    depth = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    if depth and depth == max(map(len, directories)):
        # A single directory is one person, unless its files share prefixes, as Yale A's do.
        is_flat = 1 < len({_get_prefix(path) for path in paths}) <= len(paths) / 2
        is_loose = default_name and len(directories) == len(paths)
        depth -= not (is_flat or is_loose)
    return {
        path: path.parts[depth]
        if len(path.parts) > depth + 1
        else default_name or _get_prefix(path)
        for path in paths
    }


def _get_prefix(path: PurePosixPath) -> str:
    return path.name.split(".")[0]


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> ImageData:
    copy_member(archive, member, file := io.BytesIO())
    file.seek(0)
    return decode_image(file, PureWindowsPath(member.filename).name)
