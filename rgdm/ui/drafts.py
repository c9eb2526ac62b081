"""A result that can be touched up and undone: the uploaded photo plus a list of edits.

An edit stores only its changed pixels, on disk. The photo's bit depth and metadata therefore reach
the download unchanged, and nothing is encoded at full size before it is requested.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np

from rgdm.pipelines.memory import reserve_memory
from rgdm.pipelines.occlusions import segment_occlusions
from rgdm.pipelines.removal.pipeline import remove_glasses
from rgdm.pipelines.removal.types import FaceResult, RemovalResult
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.faces import get_nearest_face
from rgdm.preprocessing.formats import OutputOptions
from rgdm.preprocessing.image_io import ImageData, read_image
from rgdm.preprocessing.types import Mask
from rgdm.registry import Registry
from rgdm.ui.removal_job import write_download
from rgdm.ui.scheduler import Job
from rgdm.ui.uploads import check_upload_path, create_output_path

MAX_STROKE_COUNT = 100
MAX_STROKE_POINTS = 5000
MAX_COORDINATE = 2**20
SUBPIXEL_BITS = 3


@dataclass(frozen=True)
class Stroke:
    """A brush stroke. Its radius and its (x, y) points are in the photo's pixels."""

    radius: float
    points: tuple[tuple[float, float], ...]

    @classmethod
    def from_json(cls, data: Any) -> Self:
        stroke = cls(float(data["radius"]), tuple((float(x), float(y)) for x, y in data["points"]))
        if not 0 < len(stroke.points) <= MAX_STROKE_POINTS:
            raise InputError(f"A stroke must have 1 to {MAX_STROKE_POINTS:,} points.")
        if not (stroke.radius > 0 and (np.abs(stroke.points) < MAX_COORDINATE).all()):
            raise InputError("A stroke must have a positive radius, and points near the photo.")
        return stroke

    def rasterize(self, shape: tuple[int, ...], max_radius: float) -> Mask:
        """Return the `bool` mask of the stroke in an image of `shape`."""
        mask = np.zeros(shape[:2], np.uint8)
        points = np.rint(np.multiply(self.points, 2**SUBPIXEL_BITS)).astype(int).tolist()
        thickness = max(1, round(2 * min(self.radius, max_radius)))
        for start, end in pairwise([points[0], *points]):
            cv2.line(mask, start, end, 1, thickness, shift=SUBPIXEL_BITS)
        return mask.view(bool)


@dataclass(frozen=True)
class Edit:
    """The removal or one touch-up, and the state of the faces after it."""

    patch_path: Path
    faces: list[FaceResult]
    stroke: Stroke | None = None


class Draft:
    """Methods that change it need a worker, which serializes one visitor's jobs."""

    def __init__(self, photo_path: str, result: RemovalResult) -> None:
        self.id = secrets.token_hex(16)
        self.photo_path = photo_path
        self._edits = [Edit(_write_patch(result), result.faces)]
        self._download: tuple[object, Path] | None = None  # cache key, file

    @property
    def faces(self) -> list[FaceResult]:
        return self._edits[-1].faces

    @property
    def strokes(self) -> list[Stroke]:
        return [edit.stroke for edit in self._edits if edit.stroke]

    @property
    def has_changes(self) -> bool:
        return bool(self.strokes) or any(face.removed for face in self.faces)

    @property
    def is_expired(self) -> bool:
        return not self._edits[0].patch_path.exists()

    def read_photo(self) -> ImageData:
        return read_image(check_upload_path(self.photo_path))

    def render(self, original: ImageData) -> RemovalResult:
        """Apply all edits to a copy of `original`, the result of `read_photo`."""
        edits = list(self._edits)
        canvas, changed_mask = original.rgb.copy(), np.zeros(original.rgb.shape[:2], bool)
        for edit in edits:
            with np.load(check_upload_path(str(edit.patch_path))) as patch:
                left, top, width, height = patch["box"]
                region, mask = np.s_[top : top + height, left : left + width], patch["mask"]
                canvas[region][mask] = patch["pixels"]
                changed_mask[region] |= mask
        return RemovalResult(replace(original, rgb=canvas), changed_mask, edits[-1].faces)

    def set_strokes(
        self, job: Job, registry: Registry, original: ImageData, strokes: Sequence[Stroke]
    ) -> list[str]:
        """Undo the touch-ups that `strokes` lacks, and apply its new ones, in order.

        Returns:
            The error message of each stroke that was refused.
        """
        pairs = zip(strokes, self.strokes, strict=False)
        kept_count = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        del self._edits[1 + kept_count :]
        messages = []
        if len(strokes) > MAX_STROKE_COUNT:
            messages.append(f"A photo takes at most {MAX_STROKE_COUNT} touch-ups.")
        for stroke in strokes[kept_count:MAX_STROKE_COUNT]:
            job.raise_if_cancelled()
            try:
                self._apply_stroke(registry, original, stroke)
            except InputError as error:
                messages.append(str(error))
        return messages

    def write_download(self, options: OutputOptions, stem_suffix: str = "") -> Path:
        """Return the full-size result in the format of `options`, named after the photo."""
        key = self._edits[-1].patch_path, options, stem_suffix
        if not (self._download and self._download[0] == key and self._download[1].exists()):
            with reserve_memory(self.photo_path):
                result = self.render(self.read_photo())
                self._download = key, write_download(result, self.photo_path, options, stem_suffix)
        return self._download[1]

    def _apply_stroke(self, registry: Registry, original: ImageData, stroke: Stroke) -> None:
        image = self.render(original).image
        face = get_nearest_face([result.face for result in self.faces], np.mean(stroke.points, 0))
        result = remove_glasses(
            image,
            touch_up=stroke.rasterize(image.shape, max_radius=face.interocular_distance),
            seed=len(self._edits),  # so that a repeated stroke gives another result
            analysis=[segment_occlusions(registry.get_segmenter(), image, face)],
            registry=registry,
        )
        faces = [
            _merge_face_results(previous, result.faces[0]) if previous.face is face else previous
            for previous in self.faces
        ]
        self._edits.append(Edit(_write_patch(result), faces, stroke))


def _merge_face_results(previous: FaceResult, touch_up: FaceResult) -> FaceResult:
    """A touch-up can remove what remained of the glasses, and can generate an eye."""
    reasons = [
        reason
        for reason in previous.review_reasons
        if reason != "glasses-remain" or reason in touch_up.review_reasons
    ]
    if touch_up.eyes_invented and "generated-eyes" not in reasons:
        reasons.append("generated-eyes")
    return replace(previous, review_reasons=tuple(reasons))


def _write_patch(result: RemovalResult) -> Path:
    left, top, width, height = box = cv2.boundingRect(result.mask.view(np.uint8))
    region = np.s_[top : top + height, left : left + width]
    path, mask = create_output_path("result.npz"), result.mask[region]
    np.savez(path, box=box, mask=mask, pixels=result.image[region][mask])
    return path
