"""One removal on the server, as the tab and the endpoint both run it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from rgdm.options import RemovalOptions
from rgdm.pipelines.occlusions import Occlusions
from rgdm.pipelines.removal.pipeline import RemovalPipeline, remove_glasses
from rgdm.pipelines.removal.types import RemovalResult
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.faces import MAX_FACES
from rgdm.preprocessing.formats import OutputOptions
from rgdm.preprocessing.image_io import ImageData, read_image
from rgdm.preprocessing.types import Image
from rgdm.registry import Registry
from rgdm.ui.scheduler import Job
from rgdm.ui.uploads import derive_output_path
from rgdm.ui.workload import LONG_JOB_PASS_COUNT, MAX_PASS_COUNT, MAX_REFERENCE_COUNT, occupy_worker


@dataclass(frozen=True)
class RemovalRequest:
    photo_path: str
    options: RemovalOptions
    mask_path: str | None = None
    face_indices: list[int] | None = None  # None selects every face with glasses
    reference_paths: list[str] = field(default_factory=list)


@contextmanager
def run_removal(
    job: Job,
    registry: Registry,
    request: RemovalRequest,
    analyze_faces: Callable[[Image], list[Occlusions]] | None = None,
) -> Iterator[tuple[ImageData, RemovalResult]]:
    """Yield the decoded photo and the result, while their memory is reserved.

    `analyze_faces` replaces the pipeline's method of that name, to cache its result.

    Raises:
        InputError: the request is invalid, or exceeds a limit of `workload.py`.
    """
    if len(request.reference_paths) > MAX_REFERENCE_COUNT:
        raise InputError(f"This server takes at most {MAX_REFERENCE_COUNT} reference photos.")
    pipeline = RemovalPipeline.from_registry(registry)
    analyze_faces = analyze_faces or pipeline.analyze_faces
    is_long = _check_pass_count(job, pipeline, request, analyze_faces) > LONG_JOB_PASS_COUNT
    with occupy_worker(job, request.photo_path, is_long):
        original = read_image(request.photo_path)
        result = remove_glasses(
            original,
            **asdict(request.options),
            mask=request.mask_path,
            faces=request.face_indices,
            reference=request.reference_paths,
            analysis=analyze_faces(original.rgb),
            registry=registry,
            progress=job.create_progress_callback("Denoising"),
        )
        yield original, result


def write_download(
    result: RemovalResult, photo_path: str, options: OutputOptions, stem_suffix: str = ""
) -> Path:
    """Write the full-size result in the requested format, named after the photo."""
    suffix = options.get_suffix(result.image_data.metadata.format)
    path = derive_output_path(photo_path, stem_suffix + suffix)
    result.save(path, **options.get_writer_options())
    return path


def _check_pass_count(
    job: Job,
    pipeline: RemovalPipeline,
    request: RemovalRequest,
    analyze_faces: Callable[[Image], list[Occlusions]],
) -> int:
    """Return an upper bound on the denoiser passes. Faces are counted only if that matters."""
    steps, resampling = request.options.steps, request.options.resampling
    face_count = MAX_FACES if request.face_indices is None else len(request.face_indices)
    if request.face_indices is None and steps * resampling * face_count > LONG_JOB_PASS_COUNT:
        with occupy_worker(job, request.photo_path):
            image = read_image(request.photo_path).rgb
            crops = pipeline.crop_faces(image, request.mask_path, analysis=analyze_faces(image))
            face_count = sum(crop is not None for crop in crops.values())
    pass_count = steps * resampling * face_count
    if pass_count > MAX_PASS_COUNT:
        raise InputError(
            f"{steps} steps × {resampling} resampling × {face_count} faces is {pass_count:,} "
            f"passes, over this server's limit of {MAX_PASS_COUNT:,}. "
            "Lower the settings or choose fewer faces."
        )
    return pass_count
