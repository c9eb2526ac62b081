"""Lists the input files of a batch, and names their outputs."""

import hashlib
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath

from rgdm.preprocessing.clip_io import is_clip_file
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.image_io import is_image_file

type FileId = tuple[int, int]  # device and inode


def expand_inputs(
    inputs: Sequence[Path],
    output_directory: Path | None,
    recursive: bool = False,
    includes_clips: bool = False,
) -> dict[Path, PurePath]:
    """Map each input file, once, to the relative path that its outputs mirror.

    That is its name or, with `recursive`, its path below the input directory. If there are several
    `inputs`, the path starts with that directory's name, as in `cp -r`. A directory's
    videos count only with `includes_clips`.
    """

    def is_input(path: Path) -> bool:
        return is_image_file(path) or (includes_clips and is_clip_file(path))

    paths: dict[Path, tuple[Path, PurePath]] = {}
    for entry in inputs:
        if entry.is_dir() and recursive:
            prefix = PurePath(Path(os.path.normpath(entry.absolute())).name if inputs[1:] else "")
            for path in sorted(_walk_directory(entry, output_directory, is_input)):
                paths.setdefault(path.absolute(), (path, prefix / path.relative_to(entry)))
        else:
            for path in filter(is_input, sorted(entry.iterdir())) if entry.is_dir() else [entry]:
                paths.setdefault(path.absolute(), (path, PurePath(path.name)))
    if not paths:
        raise InputError(
            f"There are no images in {', '.join(map(str, inputs))}."
            + " Subdirectories are searched only with --recursive." * (not recursive)
        )
    return dict(paths.values())


def assign_output_names(
    paths: Mapping[Path, PurePath],
    suffixes: Sequence[str],
    copies_unchanged: bool = False,
    clip_suffixes: Mapping[Path, str] = {},
) -> list[str]:
    """Return a relative path for each input such that no path + suffix occurs twice.

    Its name is the stem; on a collision, the filename, then also its directory's name or a hash.

    Args:
        paths: the result of `expand_inputs`.
        suffixes: of the files that may be written for each input.
        copies_unchanged: whether the paths of `get_copy_name` must not collide either.
        clip_suffixes: for each clip, the suffix that replaces `suffixes`.
    """

    def list_candidates(path: Path, relative_path: PurePath) -> list[str]:
        digest = hashlib.sha256(os.fsencode(path.absolute())).hexdigest()[:8]
        filename, directory_name = relative_path.name, path.absolute().parent.name
        names = relative_path.stem, filename, f"{directory_name}.{filename}", f"{digest}.{filename}"
        return [(relative_path.parent / name).as_posix() for name in names]

    def get_filenames(path: Path, name: str) -> set[str]:
        path_suffixes = [clip_suffixes[path]] if path in clip_suffixes else suffixes
        filenames = [name + suffix for suffix in path_suffixes]
        filenames += [get_copy_name(path, name)] * copies_unchanged
        # The default file systems of macOS and Windows are case-insensitive.
        return {filename.casefold() for filename in filenames}

    candidates = {path: list_candidates(path, paths[path]) for path in paths}
    while True:
        groups = {path: get_filenames(path, names[0]) for path, names in candidates.items()}
        counts = Counter(filename for group in groups.values() for filename in group)
        colliding_paths = [
            path
            for path, group in groups.items()
            if len(candidates[path]) > 1 and any(counts[filename] > 1 for filename in group)
        ]
        if not colliding_paths:
            return [names[0] for names in candidates.values()]
        for path in colliding_paths:
            del candidates[path][0]


def get_copy_name(path: PurePath, output_name: str) -> str:
    """Return the relative path of an unchanged copy of `path`, which ends with its filename."""
    return output_name if output_name.endswith(path.name) else output_name + path.suffix


def get_file_id(path: Path) -> FileId:
    """Return a key that is equal for all names of one file: links and case variants."""
    status = path.stat()
    return status.st_dev, status.st_ino


def _walk_directory(
    root: Path, output_directory: Path | None, is_input: Callable[[Path], bool]
) -> Iterator[Path]:
    """Yield the visible input files below `root`, and the subdirectories that cannot be listed.

    Each directory is visited once, by its own path if it is also the target of a symbolic link.
    `output_directory` and links to the ancestors of `root` are skipped.
    """
    skipped_directories = [*root.resolve().parents, output_directory]
    visited_ids = {get_file_id(path) for path in skipped_directories if path and path.is_dir()}
    visited_ids.discard(get_file_id(root))
    directories = deque([root])
    while directories:
        directory = directories.popleft()
        if (directory_id := get_file_id(directory)) in visited_ids:
            continue
        visited_ids.add(directory_id)
        try:
            paths = sorted(path for path in directory.iterdir() if not path.name.startswith("."))
        except OSError:
            yield directory  # the batch reports it as an unreadable input
            continue
        for path in paths:
            if not path.is_dir():
                if is_input(path):
                    yield path
            elif path.is_symlink():
                directories.append(path)
            else:
                directories.appendleft(path)
