"""Checks that a device gives the CPU's results, and measures its latency and throughput.

It imports only what inference does: no web server, browser or video library.
"""

import math
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from threading import Barrier
from typing import Any

import cv2
import numpy as np
import torch

from rgdm.evaluation.benchmark.workload import (
    Workload,
    measure_seconds,
    measure_warm_duration,
    write_inputs,
)
from rgdm.evaluation.hardware import describe_hardware
from rgdm.evaluation.records import Number, Paragraph, Report, Section, Table, Value
from rgdm.pipelines.illumination import preprocess
from rgdm.pipelines.removal.pipeline import remove_glasses
from rgdm.pipelines.segmentation import segment
from rgdm.pipelines.workers import create_workers
from rgdm.preprocessing.image_io import read_image
from rgdm.registry import Registry
from rgdm.utils.device import CPU
from rgdm.utils.resources import EXAMPLES_DIRECTORY

type RegistryFactory = Callable[[], Registry]  # must be picklable

AGREEMENT_TITLE, FAILURE_LABEL = "Agreement with the CPU", "**no**"
# The mean over the edited pixels, in levels of 255. Rounding moves the landmarks by hundredths of a
# pixel, which changes generated pixels by a level or two.
MAX_PIXEL_ERROR, MAX_PAPER_MODE_ERROR = 1.5, 4.0
MAX_LABEL_ERROR = MAX_PROBABILITY_ERROR = 0.01
MAX_COSINE_DISTANCE = 0.001
WARM_UP_FILE_COUNT = 24
BARRIER_TIMEOUT_SECONDS = 300


def run_device_benchmark(
    create_registry: RegistryFactory, cpu_registry: Registry, workload: Workload
) -> Report:
    """Compare the models of `create_registry()` with the same ones on the CPU, and time both."""
    registry = create_registry()
    protocol = Paragraph(
        "From `rgdm benchmark --device {device}`, on {hardware} with torch {version} and "
        "{cpu}. Latencies are medians of up to {repeat_count}, file to file, with default "
        "settings.",
        {
            "device": str(registry.device),
            "hardware": describe_hardware(registry.device),
            "version": str(torch.__version__),
            "cpu": describe_hardware(CPU),
            "repeat_count": workload.repeat_count,
        },
    )
    with tempfile.TemporaryDirectory() as directory:
        inputs = write_inputs(workload.input_names, Path(directory))
        agreement = check_agreement(registry, cpu_registry, inputs)
        latencies: list[list[Value]] = [
            [
                name,
                *(
                    measure_warm_duration(
                        partial(_convert_file, models, path), workload.repeat_count
                    )
                    for models in (registry, cpu_registry)
                ),
            ]
            for name, path in inputs.items()
        ]
        throughput = _tabulate_throughput(create_registry, inputs[workload.portrait_name], workload)
    sections = [
        Section("", [protocol]),
        Section(AGREEMENT_TITLE, [agreement]),
        Section("Latency", [Table(["", str(registry.device), "CPU"], latencies)]),
        Section(f"Throughput: {workload.portrait_name}, file to file, warm", [throughput]),
    ]
    return Report(f"speed-{registry.device.type}", f"Speed on {registry.device}", sections)


def list_disagreements(report: Report) -> list[str]:
    """Return the labels of the checks that failed in a report of `run_device_benchmark`."""
    [table] = report.get_section(AGREEMENT_TITLE).tables
    return [str(row[0]) for row in table.rows if row[-1] == FAILURE_LABEL]


def check_agreement(registry: Registry, reference: Registry, inputs: dict[str, Path]) -> Table:
    """Return a row for each feature: its difference between the registries, and the limit."""
    pair = registry, reference
    sunglasses, collins = (
        EXAMPLES_DIRECTORY / name for name in ("collins-sunglasses.jpg", "collins.jpg")
    )
    removals: dict[str, tuple[Path, dict[str, Any]]] = {
        **{name: (path, {}) for name, path in inputs.items()},
        "sunglasses": (sunglasses, {}),
        "reference": (sunglasses, {"reference": collins}),
        "paper mode": (EXAMPLES_DIRECTORY / "hopper.jpg", {"mode": "paper"}),
    }
    checks = {
        f"removal, {name}: mean error of the edit, of 255": (
            _compare_removals(pair, path, options),
            MAX_PAPER_MODE_ERROR if options.get("mode") == "paper" else MAX_PIXEL_ERROR,
        )
        for name, (path, options) in removals.items()
    }
    labels = [segment(EXAMPLES_DIRECTORY / "hopper-mask.jpg", registry=r).labels for r in pair]
    label_error = int(np.not_equal(*labels).sum()) / max(int(np.count_nonzero(labels[1])), 1)
    checks["segmentation: changed fraction of the labelled area"] = label_error, MAX_LABEL_ERROR
    males = [preprocess(collins, ["dog"], registry=models)[0].male for models in pair]
    probability_error = np.ptp(np.array(males, float))  # None becomes NaN
    checks["label CNN: probability"] = probability_error, MAX_PROBABILITY_ERROR
    checks["embedding: cosine distance"] = _compare_embeddings(pair, collins), MAX_COSINE_DISTANCE
    rows: list[list[Value]] = [
        [name, Number(error, 4), Number(limit), "yes" if error <= limit else FAILURE_LABEL]
        for name, (error, limit) in checks.items()
    ]
    return Table(["", "difference", "limit", "agrees"], rows)


def _compare_removals(pair: tuple[Registry, ...], path: Path, options: dict[str, Any]) -> float:
    """Return the mean absolute difference in the edit masks, or NaN if other faces are edited."""
    actual, expected = (remove_glasses(path, registry=models, **options) for models in pair)
    if [face.removed for face in actual.faces] != [face.removed for face in expected.faces]:
        return math.nan
    differences = cv2.absdiff(actual.image, expected.image)[actual.mask | expected.mask]
    return float(differences.mean()) if differences.size else math.nan


def _compare_embeddings(pair: tuple[Registry, ...], path: Path) -> float:
    image = read_image(path).rgb
    landmarks = segment(image, registry=pair[1]).faces[0].face.landmarks
    [actual], [expected] = (
        models.get_embedder().embed_faces([image], [landmarks]) for models in pair
    )
    return float(abs(1 - actual @ expected))


def _convert_file(registry: Registry, path: Path, index: int = 0) -> None:
    remove_glasses(path, registry=registry).save(path.with_name(f"{os.getpid()}-{index}.png"))


def _tabulate_throughput(create_registry: RegistryFactory, path: Path, workload: Workload) -> Table:
    """Time a batch in one process, and in one per core, since a process is bound by Python."""
    rows: list[list[Value]] = []
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    core_count = torch.get_num_threads()
    for process_count in sorted({1, min(core_count, workload.max_process_count)}):
        # Each gets enough files to amortize the start and the end of its batch.
        file_count = max(workload.batch_size // process_count, workload.batch_size // 4)
        with context.Manager() as manager, ProcessPoolExecutor(process_count, context) as executor:
            run_batch = partial(
                _time_batch,
                create_registry,
                path,
                file_count,
                core_count // process_count,
                manager.Barrier(process_count, timeout=BARRIER_TIMEOUT_SECONDS),
            )
            futures = [executor.submit(run_batch) for _ in range(process_count)]
            seconds = max(future.result() for future in futures)
        total_count = process_count * file_count
        rows.append([process_count, total_count, Number(total_count / seconds, 1)])
    return Table(["processes", "files", "files a second"], rows)


def _time_batch(
    create_registry: RegistryFactory,
    path: Path,
    file_count: int,
    thread_count: int,
    barrier: Barrier,
) -> float:
    """Return the seconds of a batch that starts once every process has warmed up."""
    torch.set_num_threads(thread_count)
    registry = create_registry()

    def convert_files(count: int) -> None:
        with create_workers(registry, count) as executor:
            list(executor.map(partial(_convert_file, registry, path), range(count)))

    convert_files(min(WARM_UP_FILE_COUNT, file_count // 4))
    barrier.wait()
    return measure_seconds(partial(convert_files, file_count))
