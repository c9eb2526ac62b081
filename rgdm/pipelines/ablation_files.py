"""The files of an ablation: the figure, its panels at the input's resolution, and the drift."""

import json
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rgdm.pipelines.batch import Writer
from rgdm.preprocessing.alignment import get_portrait_template, warp_image, warp_mask
from rgdm.preprocessing.image_io import ImageData, write_image, write_label_map
from rgdm.preprocessing.image_io.atomic import open_atomically
from rgdm.utils.label_visualization import PALETTE
from rgdm.utils.visualization import overlay_mask

if TYPE_CHECKING:
    from rgdm.pipelines.ablation import AblationResult

SUFFIXES = (
    ".figure.png",
    ".input.png",
    ".mask.png",
    ".without-landmarks.png",
    ".with-landmarks.png",
    ".drift.json",
)
MAX_FIGURE_HEIGHT = 4096


def save_ablation(
    result: "AblationResult", directory: str | os.PathLike[str], name: str = "ablation"
) -> list[Path]:
    """Write the files of `rgdm ablate` as `name` plus each of `SUFFIXES`, and return the paths."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    writers = {Path(directory, name + key): write for key, write in create_writers(result).items()}
    for path, write in writers.items():
        write(path, comment="")
    return list(writers)


def create_writers(result: "AblationResult") -> dict[str, Writer]:
    """Composite both arms into the whole input, and return a writer for each of `SUFFIXES`.

    The figure has the aligned head at the input's scale, four times in a row: the input, the
    changed pixels, and the results without and with landmarks. It has no markers and no text.
    """
    source, arms = result.source, (result.without_landmarks, result.with_landmarks)
    mask = np.zeros(source.rgb.shape[:2], bool)
    images = [replace(source, rgb=arm.composite_into(source.rgb, mask)) for arm in arms]

    face = arms[0].output.crop.face
    height = round(face.interocular_distance / get_portrait_template(1).interocular_distance)
    template = get_portrait_template(int(np.clip(height, len(result.image), MAX_FIGURE_HEIGHT)))
    to_view = template.estimate_transform(face.landmarks)
    input_view, *arm_views = (
        warp_image(image.rgb, to_view, template.size) for image in (source, *images)
    )
    mask_view = overlay_mask(input_view, warp_mask(mask, to_view, template.size) > 0.5, PALETTE[1])
    figure = ImageData(np.hstack([input_view, mask_view, *arm_views]), None, source.icc_profile)

    def write_drift(path: Path, *, comment: str) -> None:
        record = result.as_json() | ({"comment": comment} if comment else {})
        with open_atomically(path) as file:
            file.write(f"{json.dumps(record, indent=2)}\n".encode())

    writers: list[Writer] = [
        partial(write_image, figure),
        partial(write_image, source),
        partial(write_label_map, mask.view(np.uint8) * 255),
        *(partial(write_image, image, edit_mask=mask) for image in images),
        write_drift,
    ]
    return dict(zip(SUFFIXES, writers, strict=True))
