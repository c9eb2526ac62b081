"""Turns the uploads of a shoot, photos and zips, into a list of named image files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path, PurePosixPath
from zipfile import ZipFile, ZipInfo

from gradio_client.utils import strip_invalid_filename_characters

from rgdm.preprocessing.archives import copy_member, list_members, open_archive
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.image_io import SUFFIXES
from rgdm.ui.uploads import create_output_path

MAX_PHOTO_COUNT = 200
MAX_MEMBER_COUNT = 10_000  # of one zip, including directories and other files
MAX_UNCOMPRESSED_BYTES = 1_000_000_000  # of all zips together


@dataclass(frozen=True)
class ShootFile:
    name: PurePosixPath  # relative to the shoot
    path: Path
    error: str = ""  # why it could not be extracted


class ShootUploads:
    """One visitor's uploads. Each zip is extracted once.

    Attributes:
        paths: the argument of the last successful `update`.
        files: its images, with distinct names.
        skipped_count: the files in its zips that have no image suffix.
    """

    def __init__(self) -> None:
        self.paths: list[str] = []
        self.files: list[ShootFile] = []
        self.skipped_count = 0
        self._extracted_files: dict[tuple[str, int], ShootFile] = {}  # by zip and member index

    def update(self, paths: Sequence[str], check_cancelled: Callable[[], None]) -> None:
        """List the images of `paths`, and delete what was extracted from other zips.

        Raises:
            InputError: if a zip is unreadable or has an unsafe path, or a limit is exceeded.
                Nothing is extracted then.
        """
        self.paths = []
        for key in [key for key in self._extracted_files if key[0] not in paths]:
            self._extracted_files.pop(key).path.unlink(missing_ok=True)
        archive_paths = [path for path in paths if path.lower().endswith(".zip")]
        files = [
            ShootFile(PurePosixPath(Path(path).name), Path(path))
            for path in paths
            if path not in archive_paths
        ]
        images_by_archive, self.skipped_count = {}, 0
        for path in archive_paths:
            with open_archive(Path(path)) as archive:
                if len(archive.infolist()) > MAX_MEMBER_COUNT:
                    raise InputError(f"The zip has more than {MAX_MEMBER_COUNT:,} entries.")
                members = list_members(archive, MAX_UNCOMPRESSED_BYTES)
            images = [member for member in members if member[0].suffix.lower() in SUFFIXES]
            images_by_archive[path] = sorted(images, key=lambda member: member[0])
            self.skipped_count += len(members) - len(images)
            sizes = [info.file_size for group in images_by_archive.values() for _, info in group]
            _check_limits(len(files) + len(sizes), sum(sizes))
        _check_limits(len(files), 0)

        for path, images in images_by_archive.items():
            prefix = PurePosixPath(Path(path).stem.lstrip(".") if len(paths) > 1 else "")
            with open_archive(Path(path)) as archive:
                for index, (name, info) in enumerate(images):
                    check_cancelled()
                    if (path, index) not in self._extracted_files:
                        self._extracted_files[path, index] = _extract_member(archive, info, name)
                    files.append(replace(self._extracted_files[path, index], name=prefix / name))
        if not files:
            raise InputError("The zip holds no photos.")
        self.paths, self.files = list(paths), _make_names_distinct(files)


def _check_limits(photo_count: int, uncompressed_bytes: int) -> None:
    if photo_count > MAX_PHOTO_COUNT:
        raise InputError(
            f"This server takes at most {MAX_PHOTO_COUNT} photos at once, not {photo_count:,}. "
            "The `rgdm remove` command has no such limit."
        )
    if uncompressed_bytes > MAX_UNCOMPRESSED_BYTES:
        raise InputError(f"The zips unpack to more than {MAX_UNCOMPRESSED_BYTES // 10**6} MB.")


def _extract_member(archive: ZipFile, info: ZipInfo, name: PurePosixPath) -> ShootFile:
    path = create_output_path(strip_invalid_filename_characters(name.name))
    try:
        with path.open("wb") as file:
            copy_member(archive, info, file)
    except InputError as error:
        return ShootFile(name, path, str(error))
    return ShootFile(name, path)


def _make_names_distinct(files: Sequence[ShootFile]) -> list[ShootFile]:
    """Number each repeated name, as in `a (2).jpg`. Case is ignored."""
    files_by_name: dict[str, ShootFile] = {}
    for file in files:
        name, numbers = file.name, count(2)
        while str(name).casefold() in files_by_name:
            name = file.name.with_stem(f"{file.name.stem} ({next(numbers)})")
        files_by_name[str(name).casefold()] = replace(file, name=name)
    return list(files_by_name.values())
