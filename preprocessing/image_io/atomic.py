"""Atomic file writes: data goes to a hidden `.partial` file, which is then renamed."""

import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

PARTIAL_PATTERN = f".{'[0-9a-f]' * 32}.partial"

_open_paths: set[Path] = set()


@contextmanager
def open_atomically(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Yield a file that replaces `path` if the block succeeds, and is deleted otherwise."""
    partial_path = Path(path).with_name(f".{uuid.uuid4().hex}.partial")
    _open_paths.add(partial_path)
    try:
        with partial_path.open("w+b") as file:
            with suppress(OSError):  # some network file systems have no locks
                _lock_file(file)
            yield file
        partial_path.replace(path)
    finally:
        _open_paths.discard(partial_path)
        with suppress(OSError):
            partial_path.unlink()


def remove_open_partial_files() -> None:
    """Delete the files that this process is writing, before it exits without unwinding."""
    for path in _open_paths.copy():
        with suppress(OSError):
            path.unlink()


def remove_stale_partial_files(directory: Path) -> None:
    """Delete the partial files of killed processes. Those still being written are locked."""
    for path in directory.glob(PARTIAL_PATTERN):
        with suppress(OSError):
            with path.open("r+b") as file:
                _lock_file(file)
            path.unlink()


def _lock_file(file: IO[bytes]) -> None:
    if sys.platform != "win32":  # Windows refuses to delete an open file, so it needs no lock
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
