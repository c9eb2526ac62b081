"""Reads zips that users supply, with limits on their size and checks of their member names."""

import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.image_io import MAX_BYTES

type Member = tuple[PurePosixPath, zipfile.ZipInfo]


@contextmanager
def open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        try:  # macOS writes UTF-8 names without the flag that declares them
            archive = zipfile.ZipFile(path, metadata_encoding="utf-8")
        except UnicodeDecodeError:
            archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        raise InputError(f"{path.name} is not a readable zip.") from error
    with archive:
        yield archive


def list_members(archive: zipfile.ZipFile, max_total_bytes: int) -> list[Member]:
    """Return the visible files of `archive`, with their relative paths.

    Raises:
        InputError: if a path leaves the archive, a file exceeds `MAX_BYTES`, or all together
            exceed `max_total_bytes`.
    """
    members = []
    for member in archive.infolist():
        path = PureWindowsPath(member.filename)  # splits at both slashes and backslashes
        if path.anchor or ".." in path.parts:
            raise InputError(f"The zip holds an unsafe path: {member.filename!r}.")
        is_hidden = any(part.startswith((".", "__MACOSX")) for part in path.parts)
        if path.parts and not member.is_dir() and not is_hidden:
            members.append((PurePosixPath(*path.parts), member))
    sizes = [member.file_size for _, member in members]
    if sum(sizes) > max_total_bytes or max(sizes, default=0) > MAX_BYTES:
        raise InputError(
            f"The zip unpacks to more than {max_total_bytes // 10**6} MB, or "
            f"{MAX_BYTES // 10**6} MB a file."
        )
    return members


def copy_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, target: IO[bytes]) -> None:
    """Decompress `member` in chunks, up to its declared size, and check its CRC."""
    try:
        with archive.open(member) as source:
            shutil.copyfileobj(source, target)
    except Exception as error:  # each decompressor has exception types of its own
        name = PureWindowsPath(member.filename).name
        raise InputError(f"{name} is encrypted or corrupt in the zip.") from error
