"""The private directory of uploads and results, and the deletion of its files."""

import os
import re
import secrets
import shutil
import signal
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from rgdm.preprocessing.errors import InputError

DIRECTORY_PREFIX = "rgdm-uploads-"
LOCK_FILE_NAME = ".server.lock"
DIRECTORY_VARIABLE = "GRADIO_TEMP_DIR"
MAX_STEM_BYTES = 180  # file systems allow 255 for the whole name


@contextmanager
def create_upload_directory() -> Iterator[Path]:
    """Make Gradio use a temporary directory that only this user can read, until the block ends.

    The operating system releases the directory's lock however the process ends, which is how
    the next server recognizes an abandoned directory.
    """
    delete_abandoned_directories(Path(tempfile.gettempdir()))
    with (
        tempfile.TemporaryDirectory(prefix=DIRECTORY_PREFIX) as directory,
        FileLock(Path(directory) / LOCK_FILE_NAME),
    ):
        os.environ[DIRECTORY_VARIABLE] = directory
        try:
            yield Path(directory)
        finally:
            del os.environ[DIRECTORY_VARIABLE]


def interrupt_on_termination() -> None:
    """Raise `KeyboardInterrupt` on SIGTERM and SIGHUP, so that the upload directory is deleted."""
    for signal_name in ("SIGTERM", "SIGHUP"):  # Windows has no SIGHUP, and `nohup` ignores it
        signal_number = getattr(signal, signal_name, None)
        if signal_number and signal.getsignal(signal_number) is not signal.SIG_IGN:
            signal.signal(signal_number, signal.default_int_handler)


def delete_abandoned_directories(parent_directory: Path) -> None:
    """Delete the upload directories of servers that were killed."""
    for lock_path in parent_directory.glob(f"{DIRECTORY_PREFIX}*/{LOCK_FILE_NAME}"):
        with suppress(OSError):  # the server is running, or belongs to another user
            with FileLock(lock_path, blocking=False):
                pass
            shutil.rmtree(lock_path.parent)


def delete_expired_files(
    directory: Path, cutoff_time: float, permanent_paths: Collection[Path] = ()
) -> None:
    """Delete what was last written before `cutoff_time`, in seconds since the epoch.

    Gradio's `delete_cache` is not used, as it misses uploads that no event has referenced.
    """
    for path in sorted(directory.rglob("*"), reverse=True):
        with suppress(OSError):  # already deleted, or a directory that is not empty
            if path not in permanent_paths and path.stat().st_mtime < cutoff_time:
                path.rmdir() if path.is_dir() else path.unlink()


def check_upload_path(path: str) -> str:
    """Return `path` if it is a file in the upload directory, and raise `InputError` if not."""
    upload_directory = Path(os.environ[DIRECTORY_VARIABLE]).resolve()
    if not (Path(path).resolve().is_relative_to(upload_directory) and Path(path).is_file()):
        raise InputError(f"{Path(path).name} is no longer on the server. Upload it again.")
    return path


def describe_error(error: InputError) -> str:
    """Return the message for a visitor, with each path in the upload directory cut to its name."""
    return re.sub(re.escape(os.environ[DIRECTORY_VARIABLE]) + r"[/\\]\w+[/\\]", "", str(error))


def create_output_path(file_name: str) -> Path:
    """Return an unguessable path in the directory that Gradio serves."""
    directory = Path(os.environ[DIRECTORY_VARIABLE]) / secrets.token_hex(16)
    directory.mkdir()
    return directory / file_name


def derive_output_path(input_path: str, suffix: str) -> Path:
    """Return an output path whose name is the stem of `input_path` plus `suffix`."""
    stem = Path(input_path).stem.encode()[:MAX_STEM_BYTES].decode(errors="ignore")
    return create_output_path(stem + suffix)
