"""Builds galleries: detects and crops the face of each image, directory or zip."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from rgdm.pipelines.detection import detect_faces
from rgdm.pipelines.messages import NO_FACE_MESSAGE
from rgdm.preprocessing.alignment import AlignmentTemplate, get_portrait_template, warp_image
from rgdm.preprocessing.errors import InputError, ModelError
from rgdm.preprocessing.faces import Face, get_largest_face
from rgdm.preprocessing.image_io import (
    SUFFIXES,
    ImageSource,
    NotAnImageError,
    limit_image_size,
    read_image,
)
from rgdm.preprocessing.types import Image
from rgdm.recognition.gallery import Gallery, check_gallery_size, normalize_name
from rgdm.recognition.gallery_files import open_gallery_source
from rgdm.recognition.types import ProgressCallback
from rgdm.registry import Registry, get_default_registry

HEAD_TEMPLATE = get_portrait_template(160)  # the crop that a gallery stores of a detected face
HEAD_LANDMARKS = np.array([[56.0, 60], [104, 60], [80, 88], [60, 107], [100, 107]])  # if frontal
FACE_TEMPLATE = AlignmentTemplate(64, 78, eye_y=27, interocular_distance=31)  # a tight crop
MAX_ALIGNED_SIZE = 384  # longest side of a stored pre-aligned crop

type SkipCallback = Callable[[str], object]  # receives an image's name and why it was skipped


def enroll_images(
    gallery: Gallery,
    name: str,
    images: Sequence[ImageSource],
    registry: Registry | None = None,
    on_skip: SkipCallback = warnings.warn,
    progress: ProgressCallback | None = None,
) -> Gallery:
    """Return `gallery` with the largest face of each image added under `name`.

    An image that is unreadable or has no face is skipped and reported to `on_skip`. If all are,
    `InputError` is raised instead.
    """
    if not images:
        return gallery
    check_gallery_size([normalize_name(name)] * len(images))
    registry, errors = registry or get_default_registry(), list[str]()
    for number, source in enumerate(report_progress(images, progress), start=1):
        label = Path(source).name if isinstance(source, str | os.PathLike) else f"Photo {number}"
        crops = []
        with _skip_on_error(label, errors.append):
            crops.append((name, _crop_image(read_image(source).rgb, gallery.aligned, registry)))
        gallery = gallery.add_images(crops)
    if len(errors) == len(images):
        raise InputError(errors[0] if len(errors) == 1 else f"No photo is usable. {errors[0]}")
    for error in errors:
        on_skip(error)
    return gallery


def load_gallery(
    source: str | os.PathLike[str],
    aligned: bool = False,
    registry: Registry | None = None,
    on_skip: SkipCallback = warnings.warn,
    default_name: str | None = None,
    progress: ProgressCallback | None = None,
) -> Gallery:
    """Read a directory or zip that has a subdirectory for each person.

    Args:
        source: the directory or zip.
        aligned: whether the images are pre-aligned crops. An export overrides it.
        registry: the source of the detector.
        on_skip: called for each image that is unreadable or has no face.
        default_name: the person of images outside a person's subdirectory. By default, each
            file's name up to the first dot.
        progress: called with the completed fraction.
    """
    registry, named_crops = registry or get_default_registry(), []
    with open_gallery_source(Path(source), (default_name or "").strip()) as opened:
        check_gallery_size(file.person for file in opened.files)
        aligned = aligned if opened.aligned is None else opened.aligned
        exported_crop = None
        # Exported files come first, so that added ones can be cropped to match them.
        files = sorted(opened.files, key=lambda file: not file.is_exported)
        for file in report_progress(files, progress):
            with _skip_on_error(str(file.path), on_skip, file.path.suffix.lower() in SUFFIXES):
                image = file.read().rgb
                if file.is_exported and (aligned or image.shape[1::-1] == HEAD_TEMPLATE.size):
                    exported_crop = image
                elif aligned and exported_crop is not None:
                    image = _crop_like(image, exported_crop, registry)
                else:
                    image = _crop_image(image, aligned, registry)
                named_crops.append((file.person, image))
    if not named_crops:
        raise InputError(
            "The gallery has no usable photo. It needs a subdirectory of photos for each person."
        )
    return Gallery(aligned=aligned).add_images(named_crops)


def find_largest_face(image: Image, registry: Registry) -> Face | None:
    """Detect the largest face. If there is none, retry after a median filter for impulse noise."""
    detect = partial(detect_faces, registry.get_detector(), max_count=None)
    return get_largest_face(detect(image) or detect(cv2.medianBlur(image, 5)))


def crop_head(image: Image, face: Face) -> Image:
    """Return the crop that a gallery stores of a detected face."""
    return warp_image(image, HEAD_TEMPLATE.estimate_transform(face.landmarks), HEAD_TEMPLATE.size)


def report_progress[Item](
    items: Sequence[Item], progress: ProgressCallback | None
) -> Iterable[Item]:
    """Yield `items`, and call `progress` with the completed fraction before each."""
    for index, item in enumerate(items):
        if progress:
            progress(index / len(items))
        yield item


@contextmanager
def _skip_on_error(label: str, on_skip: SkipCallback, expects_image: bool = True) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except InputError as error:
        if expects_image or not isinstance(error, NotAnImageError):
            on_skip(str(error) if str(error).startswith(label) else f"{label}: {error}")


def _crop_image(image: Image, aligned: bool, registry: Registry) -> Image:
    if aligned:
        return limit_image_size(image, MAX_ALIGNED_SIZE)
    face = find_largest_face(image, registry)
    if face is None:
        raise InputError(NO_FACE_MESSAGE)
    return crop_head(image, face)


def _crop_like(image: Image, reference: Image, registry: Registry) -> Image:
    """Crop the face of `image` to the size and alignment of a pre-aligned `reference`.

    An image that has the reference's size, or no detectable face, counts as pre-aligned.
    """
    face = None if image.shape == reference.shape else find_largest_face(image, registry)
    if face is None:
        return limit_image_size(image, MAX_ALIGNED_SIZE)
    height, width = reference.shape[:2]
    template = FACE_TEMPLATE.scale_to_width(width)
    if target := find_largest_face(reference, registry):
        eye_y = float(target.eyes[:, 1].mean())
        template = AlignmentTemplate(width, height, eye_y, target.interocular_distance)
    return warp_image(image, template.estimate_transform(face.landmarks), (width, height))
