"""The benchmark's sizes, its input files and its timer."""

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from rgdm.evaluation.records import Number
from rgdm.preprocessing.image_io import ImageData, read_image, write_image
from rgdm.preprocessing.types import Image
from rgdm.utils.resources import EXAMPLES_DIRECTORY
from rgdm.utils.visualization import make_grid

SMALL_CROP, PORTRAIT = "small crop", "1024 px portrait"
LARGE_IMAGE, GROUP = "12 megapixels", "group of ten"
MAX_REPEAT_SECONDS = 1  # once the timed calls of a function have taken this long, none is added
SOURCE_SIZE = 512
# Each creates an input from a portrait of `SOURCE_SIZE`.
INPUT_FACTORIES: dict[str, Callable[[Image], Image]] = {
    SMALL_CROP: lambda image: cv2.resize(image[60:380, 100:420], (160, 160)),
    PORTRAIT: lambda image: cv2.resize(image, (1024, 1024), interpolation=cv2.INTER_CUBIC),
    LARGE_IMAGE: lambda image: cv2.resize(
        image[:, 64:448], (3000, 4000), interpolation=cv2.INTER_CUBIC
    ),
    GROUP: lambda image: make_grid([image[:400, 64:448]] * 10, columns=5),
}


@dataclass(frozen=True)
class Workload:
    """The sizes of a benchmark run."""

    input_names: Sequence[str] = tuple(INPUT_FACTORIES)  # `SMALL_CROP` is required
    portrait_name: str = PORTRAIT  # of `input_names`, the one for cold starts and the browser
    repeat_count: int = 3  # timed calls after one warm-up call
    app_start_count: int = 2
    gallery_sizes: Sequence[int] = (40, 1000)  # in people
    batch_size: int = 200  # in files
    clip_sizes: Sequence[tuple[int, int]] = ((640, 360), (1920, 1080))
    frame_count: int = 30
    client_count: int = 20
    requests_per_client: int = 5
    max_process_count: int = 16  # that share one GPU


QUICK_WORKLOAD = Workload(
    input_names=[SMALL_CROP],
    portrait_name=SMALL_CROP,
    repeat_count=1,
    app_start_count=1,
    gallery_sizes=[10],
    batch_size=4,
    clip_sizes=[(256, 192)],
    frame_count=3,
    client_count=2,
    requests_per_client=2,
    max_process_count=2,
)


def read_example(filename: str = "hopper.jpg") -> Image:
    """Return the top square of a bundled example, resized to `SOURCE_SIZE`."""
    image = read_image(EXAMPLES_DIRECTORY / filename).rgb
    return cv2.resize(image[: image.shape[1]], (SOURCE_SIZE, SOURCE_SIZE))


def write_input(source: Image, name: str, path: Path, seed: int = 0) -> Path:
    """Write the input `name` of `INPUT_FACTORIES` to `path`, and return `path`."""
    image = INPUT_FACTORIES[name](source)
    # Without noise, an upsampled image would compress unrealistically fast.
    noise = np.random.default_rng(seed).integers(4, size=image.shape, dtype=np.uint8)
    write_image(ImageData(cv2.add(image, noise)), path)
    return path


def write_inputs(names: Sequence[str], directory: Path) -> dict[str, Path]:
    """Write each input of `names` as a JPEG file in `directory`."""
    source = read_example()
    return {
        name: write_input(source, name, directory / f"{index}.jpg")
        for index, name in enumerate(names)
    }


def copy_file(path: Path, count: int) -> Path:
    """Return a new directory beside `path` that holds `count` copies of it."""
    directory = path.with_name(f"{path.stem}-copies")
    directory.mkdir()
    for index in range(count):
        shutil.copy(path, directory / f"{index}{path.suffix}")
    return directory


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall-clock time of one call."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def get_median_duration(seconds: Sequence[float]) -> Number:
    return Number(float(np.median(seconds)), 3, "s")


def measure_warm_duration(function: Callable[[], object], repeat_count: int) -> Number:
    """Return the median time of up to `repeat_count` calls, after one warm-up call."""
    function()
    seconds: list[float] = []
    while len(seconds) < repeat_count and sum(seconds) < MAX_REPEAT_SECONDS:
        seconds.append(measure_seconds(function))
    return get_median_duration(seconds)
