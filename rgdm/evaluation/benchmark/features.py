"""Times each feature of the running version through the Python API, warm."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from rgdm.evaluation.benchmark.workload import (
    LARGE_IMAGE,
    SMALL_CROP,
    Workload,
    measure_seconds,
    measure_warm_duration,
    read_example,
    write_input,
)
from rgdm.evaluation.records import Number, Table, Value
from rgdm.evaluation.video_clips import Shot, place_portrait, write_test_clip
from rgdm.pipelines.ablation import ablate
from rgdm.pipelines.detection import detect_faces
from rgdm.pipelines.enrollment import HEAD_TEMPLATE, find_largest_face
from rgdm.pipelines.illumination import preprocess
from rgdm.pipelines.recognition import Recognizer
from rgdm.pipelines.removal.pipeline import remove_glasses
from rgdm.pipelines.segmentation import segment
from rgdm.pipelines.video.pipeline import remove_glasses_from_video
from rgdm.preprocessing.image_io import read_image
from rgdm.preprocessing.types import Image
from rgdm.recognition.gallery import Gallery
from rgdm.recognition.methods import EMBEDDING_METHOD
from rgdm.registry import Registry
from rgdm.utils.resources import EXAMPLES_DIRECTORY

SMALL_GALLERY_SIZE = 10  # in people
# In interocular distances.
GLARE_RADII, GLARE_OFFSET, STROKE_WIDTH = (0.16, 0.09), (0.1, 0.08), 0.08


def tabulate_durations(
    functions: Mapping[str, Callable[[Path], object]], inputs: Mapping[str, Path], repeat_count: int
) -> Table:
    """Return the warm duration of each function on each input."""
    rows: list[list[Value]] = [
        [
            name,
            *(measure_warm_duration(partial(call, path), repeat_count) for path in inputs.values()),
        ]
        for name, call in functions.items()
    ]
    return Table(["", *inputs], rows)


def time_stages(registry: Registry, inputs: dict[str, Path], workload: Workload) -> Table:
    functions: dict[str, Callable[[Path], object]] = {
        "read": read_image,
        "read and detect": lambda path: detect_faces(registry.get_detector(), read_image(path).rgb),
        "segment, file to file": lambda path: segment(path, registry=registry).save(f"{path}.png"),
        "read and ablate": partial(ablate, registry=registry),
        "read and preprocess, all methods at full size": lambda path: [
            result.picture for result in preprocess(path, registry=registry)
        ],
    }
    return tabulate_durations(functions, inputs, workload.repeat_count)


def time_edits(registry: Registry, directory: Path, workload: Workload) -> Table:
    """Time each kind of edit, and a recognition, on the smallest and the largest input."""
    names = [name for name in workload.input_names if name in (SMALL_CROP, LARGE_IMAGE)]
    columns = [_get_edit_calls(registry, name, directory) for name in names]
    rows: list[list[Value]] = [
        [label, *(measure_warm_duration(calls[label], workload.repeat_count) for calls in columns)]
        for label in columns[0]
    ]
    return Table(["file to file", *names], rows)


def _get_edit_calls(
    registry: Registry, input_name: str, directory: Path
) -> dict[str, Callable[[], object]]:
    clear, glare, sunglasses = (
        write_input(source, input_name, directory / f"edit-{input_name}-{index}.jpg")
        for index, source in enumerate(
            (
                read_example(),
                _add_glare(read_example(), registry),
                read_example("collins-sunglasses.jpg"),
            )
        )
    )
    result = remove_glasses(clear, registry=registry)
    result.save(edited := clear.with_suffix(".png"))
    face = result.faces[0].face
    stroke = np.zeros(result.mask.shape, np.uint8)
    cv2.polylines(
        stroke,
        [face.eyes.astype(np.int32)],
        False,
        1,
        round(STROKE_WIDTH * face.interocular_distance),
    )
    recognizer = Recognizer(_create_gallery(SMALL_GALLERY_SIZE, 1), registry=registry)
    remove = partial(remove_glasses, registry=registry)
    reference, output = EXAMPLES_DIRECTORY / "collins.jpg", directory / "output.png"
    return {
        "clear glasses": lambda: remove(clear).save(output),
        "glare": lambda: remove(glare, mode="glare").save(output),
        "touch-up of a PNG result, one stroke": lambda: remove(edited, touch_up=stroke).save(
            output
        ),
        "sunglasses": lambda: remove(sunglasses).save(output),
        "sunglasses with a reference": lambda: remove(sunglasses, reference=reference).save(output),
        f"recognition by `embedding`, {SMALL_GALLERY_SIZE} people": lambda: recognizer.recognize(
            clear
        ),
    }


def _add_glare(image: Image, registry: Registry) -> Image:
    """Return `image` with a soft white reflection beside each eye."""
    [face] = detect_faces(registry.get_detector(), image)
    pixels = np.indices(image.shape[1::-1]).T
    opacity = np.zeros(image.shape[:2])
    for eye in face.eyes:
        offsets = ((pixels - eye) / face.interocular_distance - GLARE_OFFSET) / GLARE_RADII
        opacity += 0.8 * np.exp(-(np.square(offsets).sum(axis=2) ** 2))
    return np.asarray(image + (255 - image) * opacity[..., None], np.uint8)


def time_clips(registry: Registry, directory: Path, workload: Workload) -> Table:
    """Time one removal from a clip of a moving head at each size. The models must be loaded."""
    rows: list[list[Value]] = []
    for width, height in workload.clip_sizes:
        portrait = place_portrait(read_example(), (width, height))
        [face] = detect_faces(registry.get_detector(), portrait)
        source, output = directory / "clip.mp4", directory / "output.mp4"
        write_test_clip(Shot(portrait, face, workload.frame_count).render_frames(), source)
        seconds = measure_seconds(
            partial(remove_glasses_from_video, source, output, registry=registry)
        )
        frame_rate = Number(workload.frame_count / seconds, 1)
        rows.append([f"{width}×{height}", Number(seconds, 2, "s"), frame_rate])
    return Table(
        [f"video, {workload.frame_count} frames of H.264", "time", "frames a second"], rows
    )


def time_recognition(registry: Registry, workload: Workload) -> Table:
    image = read_image(EXAMPLES_DIRECTORY / "collins.jpg").rgb
    face = find_largest_face(image, registry)

    def time_query(method: str, person_count: int) -> Value:
        # `embedding` compares with one centroid a person, so more images would only slow the fit.
        gallery = _create_gallery(person_count, 1 if method == EMBEDDING_METHOD else 5)
        recognizer = Recognizer(gallery, registry=registry)
        return measure_warm_duration(
            lambda: recognizer.match_query(recognizer.create_query(image, face), method),
            workload.repeat_count,
        )

    rows: list[list[Value]] = [
        [f"`{method}`", *(time_query(method, size) for size in workload.gallery_sizes)]
        for method in (EMBEDDING_METHOD, "lrc", "lts", "lts-ga")
    ]
    columns = [f"{size:,} people" for size in workload.gallery_sizes]
    return Table(["one query after detection, 5 photos a person", *columns], rows)


def _create_gallery(person_count: int, image_count: int) -> Gallery:
    shape = person_count, image_count, *HEAD_TEMPLATE.size, 3
    heads = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    return Gallery({str(index): tuple(images) for index, images in enumerate(heads)})
