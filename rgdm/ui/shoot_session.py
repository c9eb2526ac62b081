"""One visitor's shoot: its results, their review cards, and the zip that delivers them."""

import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from rgdm.options import Mode, RemovalOptions
from rgdm.pipelines.batch import describe_file_error
from rgdm.pipelines.batch_paths import assign_output_names, get_copy_name
from rgdm.pipelines.removal.types import RemovalResult
from rgdm.pipelines.review_grid import (
    REPORT_FILE_NAME,
    ReportWriter,
    ReviewCard,
    encode_face_crops,
)
from rgdm.preprocessing.clip_io import detect_clip_suffix
from rgdm.preprocessing.errors import InputError, ModelError
from rgdm.preprocessing.formats import OutputOptions
from rgdm.preprocessing.image_io import ImageData
from rgdm.registry import Registry
from rgdm.ui.drafts import Draft, Stroke
from rgdm.ui.removal_job import RemovalRequest, run_removal
from rgdm.ui.scheduler import Job
from rgdm.ui.shoot_uploads import ShootFile, ShootUploads
from rgdm.ui.uploads import check_upload_path, create_output_path, describe_error

CLIP_MESSAGE = "This is not a still photo. Upload it under “Video or animation”."


@dataclass
class ShootResult:
    """The outcome for one photo: a draft, or an error message."""

    draft: Draft | None = None
    error: str = ""
    record: dict[str, object] | None = None
    crop_paths: list[list[Path]] = field(default_factory=list)  # of the input, then of any result
    shown_strokes: list[Stroke] = field(default_factory=list)  # those that the crops include

    def update_crops(self, original: ImageData, result: RemovalResult) -> None:
        """Show the current `result` of `draft`."""
        assert self.draft is not None
        self.record, self.shown_strokes = result.as_json(), self.draft.strokes
        images = [original, result.image_data] if result.mask.any() else [original]
        self.crop_paths = [
            [_write_crop(crop) for crop in encode_face_crops(image, self.record)]
            for image in images
        ]

    def create_card(self, file: ShootFile) -> ReviewCard:
        return ReviewCard(str(file.name), self.record, self.error, len(self.shown_strokes))


class ShootSession:
    def __init__(self) -> None:
        self.uploads = ShootUploads()
        self._results: dict[tuple[Path, Mode], ShootResult] = {}
        self._archive_path: Path | None = None

    def process_uploads(
        self, job: Job, registry: Registry, upload_paths: Sequence[str], mode: Mode
    ) -> None:
        """Process the photos that have no result yet, so that a stopped shoot continues."""
        job.acquire_worker()
        self.uploads.update(upload_paths, job.raise_if_cancelled)
        paths = {file.path for file in self.uploads.files}
        self._results = {key: value for key, value in self._results.items() if key[0] in paths}
        for file in job.iterate_items(self.uploads.files, "Photo"):
            if (file.path, mode) not in self._results:
                result = _process_file(job, registry, file, mode)
                job.raise_if_cancelled()
                self._results[file.path, mode] = result

    def list_results(self, mode: Mode) -> list[tuple[ShootFile, ShootResult]]:
        """Return the finished photos, in order."""
        results = [(file, self._results.get((file.path, mode))) for file in self.uploads.files]
        return [(file, result) for file, result in results if result]

    def write_archive(self, job: Job, mode: Mode, options: OutputOptions) -> Path:
        """Write a zip of the results, the unchanged photos and the report, in place of the last."""
        results = self.list_results(mode)
        if not results:
            raise InputError("The results are no longer on the server. Upload the photos again.")
        names = assign_output_names(
            {file.path: file.name for file, _ in results}, [options.get_suffix(None)], True
        )
        if self._archive_path:
            self._archive_path.unlink(missing_ok=True)
        path = self._archive_path = create_output_path("rgdm-results.zip")
        report_path = path.with_name(REPORT_FILE_NAME)
        with zipfile.ZipFile(path, "w") as archive, ExitStack() as exit_stack:
            report = ReportWriter(report_path, exit_stack)
            items = list(zip(results, names, strict=True))
            for (file, result), name in job.iterate_items(items, "Packing photo"):
                link = None
                if result.draft is not None:
                    if result.draft.has_changes:
                        source = result.draft.write_download(options)
                        link = PurePosixPath(name + source.suffix)
                    else:
                        source, link = file.path, PurePosixPath(get_copy_name(file.name, name))
                    archive.write(check_upload_path(str(source)), link)
                crops = [list(map(_read_crop, paths)) for paths in result.crop_paths]
                report.add_card(result.create_card(file), crops, link)
            report.save()
            archive.write(report_path, REPORT_FILE_NAME, zipfile.ZIP_DEFLATED)
        return path


def _process_file(job: Job, registry: Registry, file: ShootFile, mode: Mode) -> ShootResult:
    if file.error:
        return ShootResult(error=file.error)
    if detect_clip_suffix(file.path):
        return ShootResult(error=CLIP_MESSAGE)
    request = RemovalRequest(str(file.path), RemovalOptions(mode))
    try:
        with run_removal(job, registry, request) as (original, removal):
            result = ShootResult(Draft(request.photo_path, removal))
            result.update_crops(original, removal)
    except ModelError:
        raise  # every other photo would fail too
    except Exception as error:
        return ShootResult(error=describe_error(InputError(describe_file_error(error))))
    return result


def _read_crop(path: Path) -> bytes:
    return Path(check_upload_path(str(path))).read_bytes()


def _write_crop(jpeg: bytes) -> Path:
    path = create_output_path("crop.jpg")
    path.write_bytes(jpeg)
    return path
