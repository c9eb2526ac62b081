"""Runs one job on many image files: names outputs, protects existing files, isolates failures."""

import filecmp
import hashlib
import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, wait
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, Protocol

from rgdm.pipelines.batch_paths import (
    assign_output_names,
    expand_inputs,
    get_copy_name,
    get_file_id,
)
from rgdm.pipelines.memory import reserve_memory
from rgdm.pipelines.workers import create_workers
from rgdm.preprocessing.clip_io import detect_clip_suffix, read_clip_comment
from rgdm.preprocessing.errors import InputError, ModelError
from rgdm.preprocessing.image_io import ImageData, read_header, read_image
from rgdm.preprocessing.image_io.atomic import open_atomically, remove_stale_partial_files
from rgdm.preprocessing.types import ProgressCallback
from rgdm.registry import Registry

type Record = dict[str, Any]  # one JSON line
# Takes a clip, its output path, its cache key and a progress callback. Returns the record, and
# whether the output was written.
type ClipProcessor = Callable[[Path, Path, str, ProgressCallback], tuple[Record, bool]]

CACHE_KEY_PATTERN = re.compile(r"rgdm [0-9a-f]{16} ")
SIGNAL_POLL_SECONDS = 0.1  # Windows does not interrupt a wait to run a signal handler


class Writer(Protocol):
    def __call__(self, path: Path, *, comment: str) -> None: ...


@dataclass(frozen=True)
class JobOutput:
    """The records of one image, and a writer for each of its output files, by suffix."""

    records: list[Record]
    writers: dict[str, Writer] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """What a batch does with each image.

    Attributes:
        process: computes the output. It is called from several threads.
        registry: the models that `process` uses.
        get_suffixes: maps an input's format (None if unknown) to the suffixes that may be written.
        settings: everything that the output depends on, except the image and the models.
        copies_unchanged: whether an input for which `process` returns no writer is copied.
        process_clip: if set, videos and animations are inputs too, and keep their suffix.
    """

    process: Callable[[ImageData], JobOutput]
    registry: Registry
    get_suffixes: Callable[[str | None], Sequence[str]] = lambda _: ()
    settings: str = ""
    copies_unchanged: bool = False
    process_clip: ClipProcessor | None = None


@dataclass(frozen=True)
class Report:
    """The outcome for one input file.

    Attributes:
        source: the input file.
        relative_path: its path below the input directory, or its name.
        records: its JSON lines, without `file`. Empty after an error.
        output_paths: the files written for it, or found up to date.
        error: the message, if it failed.
    """

    source: Path
    relative_path: PurePath
    records: list[Record]
    output_paths: list[Path]
    error: str | None = None


class Batch:
    """Iterating runs `job` on `inputs`, and yields a `Report` for each, in order.

    Under `torchrun` or `accelerate launch`, a process handles only its own shard.

    Args:
        inputs: image files, or directories of them.
        output_directory: created if the job writes files.
        job: see `Job`.
        overwrite: replace existing outputs. Inputs are never replaced.
        other_inputs: further files that the job reads, such as a mask. They are part of the cache
            key, and are never replaced either.
        recursive: search subdirectories too, and mirror them in `output_directory`.
    """

    def __init__(
        self,
        inputs: Sequence[Path],
        output_directory: Path,
        job: Job,
        overwrite: bool = False,
        other_inputs: Sequence[Path] = (),
        recursive: bool = False,
    ) -> None:
        suffixes = job.get_suffixes(None)
        skipped_directory = output_directory if suffixes else None
        paths = expand_inputs(inputs, skipped_directory, recursive, bool(job.process_clip))
        for path in _find_earlier_outputs(paths, output_directory, suffixes) - set(inputs):
            del paths[path]
        self._clip_suffixes = {
            path: suffix
            for path in paths
            if job.process_clip and (suffix := detect_clip_suffix(path))
        }
        self._is_stopped = False
        names = assign_output_names(paths, suffixes, job.copies_unchanged, self._clip_suffixes)
        rank, world_size = get_process_rank()
        self._items = list(zip(paths, paths.values(), names, strict=True))[rank::world_size]
        self._input_ids = {get_file_id(path) for path in [*paths, *other_inputs] if path.exists()}
        self._output_directory, self._job, self._overwrite = output_directory, job, overwrite
        self._settings = repr(
            [job.settings, job.registry.get_fingerprint(), *map(_hash_file, other_inputs)]
        )
        if suffixes:
            if output_directory.is_file():
                raise InputError(f"{output_directory} is a file, but the output is a directory.")
            output_directory.mkdir(parents=True, exist_ok=True)
            for directory in {(output_directory / name).parent for name in names}:
                remove_stale_partial_files(directory)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Report]:
        self._is_stopped = False
        with create_workers(self._job.registry, len(self)) as executor:
            try:
                for future in [executor.submit(self._report_file, *item) for item in self._items]:
                    while not future.done():
                        wait([future], SIGNAL_POLL_SECONDS)
                    yield future.result()
            finally:
                self._is_stopped = True

    def _report_file(self, source: Path, relative_path: PurePath, output_name: str) -> Report:
        try:
            return Report(source, relative_path, *self._process_file(source, output_name))
        except ModelError:
            raise  # every other file would fail too
        except Exception as error:
            return Report(source, relative_path, [], [], describe_file_error(error))

    def _process_file(self, source: Path, output_name: str) -> tuple[list[Record], list[Path]]:
        clip_suffix = self._clip_suffixes.get(source)
        suffixes = (
            [clip_suffix] if clip_suffix else self._job.get_suffixes(read_header(source).format)
        )
        targets = {suffix: self._output_directory / (output_name + suffix) for suffix in suffixes}
        copy_path = self._output_directory / get_copy_name(source, output_name)
        # An output's comment is this key and the JSON records, so a rerun can skip its input.
        digest = hashlib.sha256(ascii([self._settings, _hash_file(source)]).encode()).hexdigest()
        cache_key = f"rgdm {digest[:16]} "
        # A copy can have the path of a target. That is a conflict only if there is a result.
        is_copied = self._job.copies_unchanged and _has_same_content(copy_path, source)
        if not is_copied and (records := self._read_cached_records(targets, cache_key)):
            return records, list(targets.values())
        if clip_suffix and self._job.process_clip:
            target = targets[clip_suffix]
            if is_copied and target.exists():  # the result may replace a copy, but not the input
                self._check_replaceable(target, is_current=target == copy_path)
            target.parent.mkdir(parents=True, exist_ok=True)
            record, is_written = self._job.process_clip(
                source, target, cache_key, self._check_stopped
            )
            records, written_paths = [record], [target] * is_written
        else:
            records, written_paths = self._process_image(source, targets, cache_key, is_copied)
        if written_paths or not self._job.copies_unchanged:
            return records, written_paths
        if not is_copied:
            self._copy_file(source, copy_path)
        return records, [copy_path]

    def _process_image(
        self, source: Path, targets: Mapping[str, Path], cache_key: str, is_copied: bool
    ) -> tuple[list[Record], list[Path]]:
        with reserve_memory(source):
            output = self._job.process(read_image(source))  # frees the input before encoding
            if is_copied and output.writers:
                self._read_cached_records(targets, cache_key)  # raises on a conflict
            for suffix, write in output.writers.items():
                targets[suffix].parent.mkdir(parents=True, exist_ok=True)
                write(targets[suffix], comment=cache_key + json.dumps(output.records))
        return output.records, [targets[suffix] for suffix in output.writers]

    def _check_stopped(self, _fraction: float) -> None:
        """End a clip, which can take an hour, once nobody iterates any more."""
        if self._is_stopped:
            raise CancelledError

    def _read_cached_records(
        self, targets: Mapping[str, Path], cache_key: str
    ) -> list[Record] | None:
        """Return the records if all `targets` are up to date. Raise if one must not be replaced."""
        existing_paths = [path for path in targets.values() if path.exists()]
        comments = [_read_output_comment(path) for path in existing_paths]
        for path, comment in zip(existing_paths, comments, strict=True):
            self._check_replaceable(path, is_current=comment.startswith(cache_key))
        if self._overwrite or not comments or len(comments) < len(targets):
            return None
        return list(json.loads(comments[0].removeprefix(cache_key)))

    def _check_replaceable(self, path: Path, is_current: bool = False) -> None:
        """Raise `InputError` unless the existing file `path` may be written."""
        if get_file_id(path) in self._input_ids:
            raise InputError(
                f"Its result would replace the input {path}. Choose another output directory."
            )
        if not (is_current or self._overwrite):
            raise InputError(
                f"{path} exists, from another image or settings. --overwrite replaces it."
            )

    def _copy_file(self, source: Path, target: Path) -> None:
        if target.exists():
            self._check_replaceable(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        with source.open("rb") as source_file, open_atomically(target) as target_file:
            shutil.copyfileobj(source_file, target_file)


def get_process_rank() -> tuple[int, int]:
    """Return this process's index and the process count, as set by `torchrun`."""
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def describe_file_error(error: Exception) -> str:
    """Return the one-line message of an error that fails one file of a batch."""
    if isinstance(error, InputError | OSError):
        return str(error)
    return f"Unexpected {type(error).__name__}: {' '.join(str(error).split())}"


def _find_earlier_outputs(
    paths: Mapping[Path, PurePath], output_directory: Path, suffixes: Sequence[str]
) -> set[Path]:
    """Return the results that an earlier run wrote beside their inputs, if any."""
    prefixes = {path: (path.parent, path.name.partition(".")[0]) for path in paths}
    counts = Counter(prefixes.values())
    return {
        path
        for path, relative_path in paths.items()
        if counts[prefixes[path]] > 1
        and path.name.endswith(tuple(suffixes))
        and (output_directory / relative_path).resolve() == path.resolve()
        and CACHE_KEY_PATTERN.match(_read_output_comment(path))
    }


def _read_output_comment(path: Path) -> str:
    """Return the `comment` that a `Writer` stored: in a JSON file, under that key."""
    if path.suffix != ".json":
        return read_clip_comment(path)
    try:
        return str(json.loads(path.read_bytes())["comment"])
    except (ValueError, LookupError, TypeError):
        return ""


def _has_same_content(path: Path, other_path: Path) -> bool:
    return path.is_file() and filecmp.cmp(path, other_path, shallow=False)


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
