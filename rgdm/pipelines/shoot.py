"""Removal on many files, with copies of the unchanged ones and a report: `rgdm remove`."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import rgdm
from rgdm.options import DEFAULT_STEPS, Mode, RemovalOptions, check_compatibility
from rgdm.pipelines.batch import Batch, Job, JobOutput, Record, Report, Writer, get_process_rank
from rgdm.pipelines.memory import reserve_memory
from rgdm.pipelines.review_grid import (
    REPORT_FILE_NAME,
    ReportWriter,
    ReviewCard,
    encode_face_crops,
    is_report_file,
)
from rgdm.pipelines.video.posters import read_poster
from rgdm.preprocessing.clip_io import open_clip
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.formats import OutputFormat, OutputOptions
from rgdm.preprocessing.image_io import ImageData, read_image, read_mask, write_label_map
from rgdm.preprocessing.types import ProgressCallback
from rgdm.registry import Registry, get_default_registry
from rgdm.utils.imports import pause_garbage_collection

type PathLike = str | os.PathLike[str]
type ClipTracker = Callable[[Path], AbstractContextManager[ProgressCallback]]

MASK_SUFFIX = ".mask.png"


class Shoot:
    """Iterating processes the files, and yields a `Report` for each, in order.

    A file that fails has a report with an `error`, and the rest continue. A rerun skips the
    results that are up to date.

    Args:
        inputs: one or more image or clip files, or directories of them.
        output_directory: created if necessary, and never searched as a subdirectory of an input.
        mode, landmarks, steps, seed, resampling, faces: as for `remove_glasses`.
        mask, reference, touch_up: as for `remove_glasses`, but only as paths.
        masks: also write `<stem>.mask.png`, the pixels that may have changed.
        format, quality, strip_metadata: see `OutputOptions`.
        recursive: search subdirectories too, and mirror them in `output_directory`.
        copy_unchanged: copy the files that need no edit, byte for byte. With `strip_metadata`,
            they are written like results instead.
        report: write `report.html` when the iteration ends.
        overwrite: replace existing outputs. Inputs are never replaced.
        registry: the source of the models.
        track_clip: maps a clip to a context manager, which gives its `progress` callback.

    Raises:
        InputError: if an option is invalid, if `inputs` hold no image, or if `report.html` would
            replace another program's file.
    """

    def __init__(
        self,
        inputs: PathLike | Sequence[PathLike],
        output_directory: PathLike,
        *,
        mode: Mode = "keep-eyes",
        landmarks: bool = True,
        steps: int = DEFAULT_STEPS,
        seed: int = 0,
        resampling: int = 1,
        mask: PathLike | None = None,
        faces: Collection[int] | None = None,
        reference: PathLike | Sequence[PathLike] | None = None,
        touch_up: PathLike | None = None,
        masks: bool = False,
        format: OutputFormat = "png",
        quality: int | None = None,
        strip_metadata: bool = False,
        recursive: bool = False,
        copy_unchanged: bool = False,
        report: bool = False,
        overwrite: bool = False,
        registry: Registry | None = None,
        track_clip: ClipTracker = lambda _: nullcontext(lambda _: None),
    ) -> None:
        options = RemovalOptions(mode, landmarks, steps, seed, resampling)
        check_compatibility(mode, mask, reference, touch_up)
        self._output_options = OutputOptions(format, quality, strip_metadata)
        self._output_directory = Path(output_directory)
        self._report_path = _get_report_path(self._output_directory, overwrite) if report else None
        self._writes_masks, self._track_clip = masks, track_clip
        self._writes_unchanged = copy_unchanged and strip_metadata  # a copy would keep the metadata

        registry = registry or get_default_registry()
        self._arguments: dict[str, Any] = vars(options) | {
            "mask": None if mask is None else read_mask(mask),
            "touch_up": None if touch_up is None else read_mask(touch_up),
            "faces": faces,
            "registry": registry,
        }
        if reference:
            with pause_garbage_collection():
                from rgdm.pipelines.removal.pipeline import read_references

            self._arguments["reference"] = read_references(_list_paths(reference), registry)
        settings = repr((options, self._output_options, faces, mask is None, touch_up is None))
        job = Job(
            self._process_image,
            registry,
            self._get_suffixes,
            settings,
            copy_unchanged,
            self._process_clip,
        )
        other_inputs = [*_list_paths(mask), *_list_paths(touch_up), *_list_paths(reference)]
        self._batch = Batch(
            _list_paths(inputs), self._output_directory, job, overwrite, other_inputs, recursive
        )

    def __len__(self) -> int:
        return len(self._batch)

    def __iter__(self) -> Iterator[Report]:
        if self._report_path is None:
            yield from self._batch
            return
        with ExitStack() as exit_stack:
            writer = ReportWriter(self._report_path, exit_stack)
            for report in self._batch:
                self._add_card(writer, report)
                yield report
            writer.save()

    def _get_suffixes(self, source_format: str | None) -> list[str]:
        return [self._output_options.get_suffix(source_format)] + [MASK_SUFFIX] * self._writes_masks

    def _process_image(self, image: ImageData) -> JobOutput:
        result = rgdm.remove_glasses(image, **self._arguments)  # torch is imported on first use

        def write_mask(path: Path, *, comment: str) -> None:
            write_label_map(result.mask.view("uint8") * 255, path, comment=comment)

        if result.status != "removed" and not self._writes_unchanged:
            return JobOutput([result.as_json()])
        write_result: Writer = partial(result.save, **self._output_options.get_writer_options())
        suffixes = self._get_suffixes(image.metadata.format)
        return JobOutput(
            [result.as_json()], dict(zip(suffixes, (write_result, write_mask), strict=False))
        )

    def _process_clip(
        self, source: Path, target: Path, cache_key: str, check_stopped: ProgressCallback
    ) -> tuple[Record, bool]:
        arguments = dict(self._arguments)
        for name in ("mask", "touch_up"):
            if arguments.pop(name) is not None:
                raise InputError(f"{name} applies to one still image, not to a clip.")
        clip = open_clip(source)  # refuses a clip over the limits before torch is imported

        from rgdm.pipelines.video.pipeline import remove_glasses_from_video

        with self._track_clip(source) as report_progress:
            result = remove_glasses_from_video(
                clip,
                target,
                **arguments,
                strip_metadata=self._output_options.strip_metadata,
                write_unchanged=self._writes_unchanged,
                cache_key=cache_key,
                progress=lambda fraction: (check_stopped(fraction), report_progress(fraction)),
            )
        return result.as_json(), result.path is not None

    def _add_card(self, writer: ReportWriter, report: Report) -> None:
        """The crops come from the files, so they show what was delivered, also in a rerun."""
        name = report.relative_path.as_posix()
        if report.error is not None:
            writer.add_card(ReviewCard(name, error=report.error), [], None)
            return
        [record], output_paths = report.records, report.output_paths[:1]
        paths = [report.source, *(output_paths if record["status"] == "removed" else [])]
        crops = []
        with reserve_memory(report.source), suppress(InputError):  # a file was moved meanwhile
            if "frame_count" in record:
                crops = [encode_face_crops(*read_poster(path, record)) for path in paths]
            else:
                crops = [encode_face_crops(read_image(path), record) for path in paths]
        link = output_paths[0].relative_to(self._output_directory) if output_paths else None
        writer.add_card(ReviewCard(name, record), crops, link)


def process_shoot(
    inputs: PathLike | Sequence[PathLike], output_directory: PathLike, **options: Any
) -> list[Report]:
    """Do the job of `rgdm remove`, and return each file's report. `options` are `Shoot`'s."""
    return list(Shoot(inputs, output_directory, **options))


def _list_paths(paths: PathLike | Sequence[PathLike] | None) -> list[Path]:
    if isinstance(paths, str | os.PathLike):
        return [Path(paths)]
    return [Path(path) for path in paths or ()]


def _get_report_path(output_directory: Path, overwrite: bool) -> Path:
    """Return the path of this process's report, which may replace an earlier report."""
    path = output_directory / REPORT_FILE_NAME
    if rank := get_process_rank()[0]:
        path = path.with_suffix(f".{rank}.html")
    if path.is_dir():
        raise InputError(f"{path} is a directory, so the report cannot be written.")
    if path.exists() and not (overwrite or is_report_file(path)):
        raise InputError(f"{path} exists, and is not an RGDM report. --overwrite replaces it.")
    return path
