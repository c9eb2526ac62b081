"""The segmentation pipeline: an image to a label map of glasses and face masks."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import numpy as np

from rgdm.models.segmenter import FACE_MASK, GLASSES
from rgdm.options import SegmentationModel
from rgdm.pipelines.detection import detect_faces
from rgdm.pipelines.occlusions import Occlusions, refine_with_sam, segment_faces
from rgdm.preprocessing.alignment import Window
from rgdm.preprocessing.errors import InputError, check_choice
from rgdm.preprocessing.faces import Face, get_nearest_face
from rgdm.preprocessing.image_io import ImageSource, read_image, write_label_map
from rgdm.preprocessing.types import GrayImage, Points
from rgdm.registry import Registry, get_default_registry
from rgdm.utils.label_visualization import CLASS_NAMES, PALETTE


@dataclass(frozen=True)
class SegmentationResult:
    faces: list[Occlusions]
    shape: tuple[int, int]  # the image's height and width
    seconds: float  # in the segmentation model, for all faces

    @property
    def status(self) -> str:
        return "segmented" if self.faces else "no-face"

    @cached_property
    def labels(self) -> GrayImage:
        """The uint8 `(H, W)` label map of the image: 0 background, 1 glasses, 2 face mask."""
        labels = np.zeros(self.shape, np.uint8)
        for occlusions in self.faces:
            if occlusions.labels.any():
                window = Window.around(occlusions.to_crop, occlusions.size, self.shape)
                glasses, face_mask = (
                    window.unwarp(occlusions.probabilities[..., label])
                    for label in (GLASSES, FACE_MASK)
                )
                is_covered = glasses + face_mask > 0.5
                window.crop(labels)[is_covered] = np.where(
                    (face_mask > glasses)[is_covered], FACE_MASK, GLASSES
                )
        return labels

    def save(self, path: str | os.PathLike[str], comment: str = "") -> None:
        """Write `labels` as a palette PNG."""
        write_label_map(self.labels, path, PALETTE, comment)

    def as_json(self) -> dict[str, Any]:
        return {"status": self.status, "faces": [face.as_json() for face in self.faces]}


def segment(
    image: ImageSource,
    model: SegmentationModel = "unet",
    *,
    clicks: Mapping[str, Sequence[Sequence[float]]] | None = None,
    registry: Registry | None = None,
) -> SegmentationResult:
    """Segment the glasses and face masks that the people in an image wear.

    Args:
        image: a path, a Pillow image, or an RGB `uint8` array.
        model: `unet`, or `sam` to refine the U-Net's masks with Segment Anything.
        clicks: for `sam`, (x, y) points on `"glasses"` or a `"face mask"`, to use as its prompt.
        registry: the source of the models.
    """
    check_choice("model", model, get_args(SegmentationModel))
    if clicks and model != "sam":
        raise InputError("Clicks prompt SAM: use the model sam.")
    registry = registry or get_default_registry()
    rgb = read_image(image).rgb
    faces, segmenter = detect_faces(registry.get_detector(), rgb), registry.get_segmenter()
    start_time = time.perf_counter()
    occlusions = segment_faces(segmenter, rgb, faces)
    if model == "sam" and faces:
        sam = registry.get_sam()
        start_time = time.perf_counter()
        occlusions = [
            refine_with_sam(sam, rgb, unet_occlusions, _select_clicks(face, faces, clicks or {}))
            for face, unet_occlusions in zip(faces, occlusions, strict=True)
        ]
    return SegmentationResult(
        occlusions, (rgb.shape[0], rgb.shape[1]), time.perf_counter() - start_time
    )


def _select_clicks(
    face: Face, faces: list[Face], clicks: Mapping[str, Sequence[Sequence[float]]]
) -> dict[int, Points]:
    """Return, by label, the clicks that are nearer to this face than to any other."""
    selected = {}
    for name, points in clicks.items():
        check_choice("a click's label", name, CLASS_NAMES[1:])
        if nearest := [point for point in points if get_nearest_face(faces, point) is face]:
            selected[CLASS_NAMES.index(name)] = np.array(nearest, float)
    return selected
