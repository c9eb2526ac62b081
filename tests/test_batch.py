import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path, PurePath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rgdm.pipelines import memory
from rgdm.pipelines.batch import Batch, Job, JobOutput
from rgdm.pipelines.batch_paths import assign_output_names, expand_inputs, get_copy_name
from rgdm.preprocessing.image_io import ImageData, write_image

# Runs a batch whose writer blocks forever, as a long native call would.
BLOCKED_BATCH_SCRIPT = """
import sys, threading
from pathlib import Path
from rgdm import Registry
from rgdm.cli.output import print_reports
from rgdm.pipelines.batch import Batch, Job, JobOutput
from rgdm.preprocessing.image_io.atomic import open_atomically

def write_forever(path, comment):
    with open_atomically(path):
        print("writing", flush=True)
        threading.Event().wait()

job = Job(lambda _: JobOutput([], {".png": write_forever}), Registry(), lambda _: [".png"])
print_reports(Batch([Path(sys.argv[1])], Path(sys.argv[2]), job), False, str, {})
"""


@pytest.fixture
def input_paths(tmp_path):
    """Two 10 x 10 images, with the pixel values 0 and 1."""
    paths = [tmp_path / f"{value}.png" for value in range(2)]
    for value, path in enumerate(paths):
        write_image(ImageData(np.full((10, 10, 3), value, np.uint8)), path)
    return paths


def copy_image(image):
    return JobOutput([{}], {".png": partial(write_image, image)})


@given(
    st.sets(
        st.tuples(
            st.sampled_from(["x/a", "y/a", "b"]),
            st.sampled_from(["p", "P", "p.mask", "p.jpg"]),
            st.sampled_from([".jpg", ".png", ""]),
        )
    )
)
def test_output_names_never_collide(parts):
    paths = sorted({Path(directory, stem + suffix) for directory, stem, suffix in parts})
    suffixes = [".png", ".mask.png"]
    for is_mirrored in (False, True):
        relative_paths = {path: path if is_mirrored else PurePath(path.name) for path in paths}
        names = assign_output_names(relative_paths, suffixes)
        assert len({(name + suffix).lower() for name in names for suffix in suffixes}) == 2 * len(
            paths
        )
        names = assign_output_names(relative_paths, suffixes, copies_unchanged=True)
        groups = [
            {(name + suffix).lower() for suffix in suffixes} | {get_copy_name(path, name).lower()}
            for path, name in zip(paths, names, strict=True)
        ]
        assert len(set().union(*groups)) == sum(map(len, groups))


def test_inputs_with_equal_stems_keep_their_filenames():
    paths = {Path(name): PurePath(name) for name in ("a.jpg", "a.png", "b.jpg")}
    assert assign_output_names(paths, [".png"]) == ["a.jpg", "a.png", "b"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_recursive_search_visits_each_directory_once(tmp_path):
    shoot = tmp_path / "shoot"
    for name in ("shoot/b/1.jpg", "shoot/.cache/2.jpg", "shoot/out/3.jpg", "linked/4.jpg", "5.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    links = {"a": "b", "b/loop": "..", "parent": "..", "c": "../linked", "d": "out", "e": "missing"}
    for name, target in (links | {"6.jpg": "../5.jpg"}).items():
        (shoot / name).symlink_to(target)

    def list_relative_paths(*inputs):
        return list(map(str, expand_inputs(inputs, shoot / "out", recursive=True).values()))

    assert list_relative_paths(shoot) == ["6.jpg", "b/1.jpg", "c/4.jpg"]
    assert list_relative_paths(shoot / "b", shoot / "b/1.jpg", tmp_path / "linked") == [
        "b/1.jpg",
        "linked/4.jpg",
    ]


def test_unexpected_error_fails_only_its_file(tmp_path, input_paths, registry):
    def process_image(image):
        if not image.rgb.any():
            raise ZeroDivisionError("first line\nsecond line")
        return copy_image(image)

    job = Job(process_image, registry, lambda _: [".png"])
    failed, succeeded = Batch(input_paths, tmp_path / "out", job)
    assert failed.error == "Unexpected ZeroDivisionError: first line second line"
    assert (succeeded.error, succeeded.output_paths) == (None, [tmp_path / "out/1.png"])


@pytest.mark.parametrize(("capacity", "expected_overlap"), [(50, False), (150, False), (200, True)])
def test_images_overlap_only_within_the_pixel_budget(
    input_paths, registry, monkeypatch, capacity, expected_overlap
):
    monkeypatch.setattr(memory, "_budget", memory.PixelBudget(capacity))
    barrier = threading.Barrier(2, timeout=30 if expected_overlap else 0.3)

    def wait_for_other_image(_):
        with memory.reserve_memory(input_paths[0]):  # nested, so it must not block
            barrier.wait()
        return JobOutput([])

    reports = list(Batch(input_paths, Path(), Job(wait_for_other_image, registry)))
    assert [report.error is None for report in reports] == [expected_overlap] * 2


def test_pixel_budget_is_never_exceeded():
    budget, active, totals = memory.PixelBudget(100), [], []

    def reserve(pixel_count):
        with budget.reserve(pixel_count):
            active.append(pixel_count)
            threading.Event().wait(0.001)
            totals.append(sum(active.copy()))
            active.remove(pixel_count)

    with ThreadPoolExecutor(8) as executor:
        list(executor.map(reserve, np.random.default_rng(0).integers(1, 101, 100).tolist()))
    assert (len(totals), max(totals) <= 100) == (100, True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_interrupted_batch_leaves_no_partial_file(tmp_path, input_paths, registry, signal_name):
    output_directory, signal_number = tmp_path / "out", signal.Signals[signal_name]
    command = [sys.executable, "-c", BLOCKED_BATCH_SCRIPT, input_paths[0], output_directory]
    job = Job(copy_image, registry, lambda _: [".png"])
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"writing\n"
            Batch(input_paths, output_directory, job)  # a concurrent run must not delete it
            assert [path.suffix for path in output_directory.iterdir()] == [".partial"]
            process.send_signal(signal_number)
            _, stderr = process.communicate(timeout=60)
        finally:
            process.kill()
    if signal_number == signal.SIGINT:
        assert (process.returncode, stderr) == (130, b"")
    else:
        Batch(input_paths, output_directory, job)
    assert not list(output_directory.iterdir())
