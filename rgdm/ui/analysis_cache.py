"""Lets a visitor's panels detect and segment the faces of a photo once between them."""

from rgdm.pipelines.occlusions import Occlusions
from rgdm.pipelines.removal.pipeline import RemovalPipeline
from rgdm.preprocessing.image_io import read_image
from rgdm.preprocessing.types import Image
from rgdm.ui.scheduler import Job
from rgdm.ui.sessions import AppContext


def analyze_photo(
    context: AppContext, job: Job, photo_path: str, image: Image | None = None
) -> list[Occlusions]:
    """Return `RemovalPipeline.analyze_faces` of a photo. `image` is its pixels, if decoded.

    Only the visitor's latest photo is cached. `job` must hold a worker, which serializes access.
    """
    cache: dict[str, list[Occlusions]] = context.sessions.get_or_create(
        "analysis", job.visitor_id, dict
    )
    if photo_path not in cache:
        cache.clear()
        pipeline = RemovalPipeline.from_registry(context.registry)
        cache[photo_path] = pipeline.analyze_faces(
            read_image(photo_path).rgb if image is None else image
        )
    return cache[photo_path]
