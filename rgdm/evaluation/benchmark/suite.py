"""Assembles the speed report: the Python API, the command line and the running app."""

import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from gradio_client import handle_file

from rgdm.evaluation.benchmark import features
from rgdm.evaluation.benchmark.checkout import Checkout
from rgdm.evaluation.benchmark.comparison import compare_checkouts
from rgdm.evaluation.benchmark.workload import PORTRAIT, SMALL_CROP, Workload, write_inputs
from rgdm.evaluation.hardware import describe_hardware
from rgdm.evaluation.records import Number, Paragraph, Report, Section, Series, Table, Value
from rgdm.evaluation.serving import Request, RunningApp, run_load_test
from rgdm.registry import Registry

ENDPOINTS = "/remove", "/segment", "/preprocess"


def run_benchmark(registry: Registry, checkouts: Sequence[Checkout], workload: Workload) -> Report:
    """Time every interface.

    Args:
        registry: the models for the Python API.
        checkouts: an optional baseline, then the running version with the models of `registry`.
        workload: the inputs and the numbers of repetitions.
    """
    protocol = Paragraph(
        "From `rgdm benchmark{arguments}`, on {hardware}, with default settings, on example photos "
        "resized and tiled. The first table has medians of {repeat_count}, but of {start_count} "
        "for the app's start, and one run of the batch. In the others, a time is repeated only "
        "while it is warm and under a second in total.",
        {
            "arguments": "".join(f" --against {baseline.name}" for baseline in checkouts[:-1]),
            "hardware": describe_hardware(registry.device),
            "repeat_count": workload.repeat_count,
            "start_count": workload.app_start_count,
        },
    )
    with tempfile.TemporaryDirectory() as directory:
        inputs = write_inputs(workload.input_names, Path(directory))
        sections = [Section("", [protocol, *compare_checkouts(checkouts, inputs, workload)])]
        api_tables = [
            features.time_stages(registry, inputs, workload),
            features.time_edits(registry, Path(directory), workload),
            features.time_clips(registry, Path(directory), workload),
            features.time_recognition(registry, workload),
        ]
        sections.append(Section("Python API, warm", api_tables))
        sections.append(_measure_commands(checkouts[-1], inputs))
        with checkouts[-1].run_app() as app:
            sections.append(_time_endpoints(inputs, workload, app))
    return Report("speed", "Speed", sections)


def _measure_commands(checkout: Checkout, inputs: dict[str, Path]) -> Section:
    costs = {"`rgdm remove --help`": checkout.run_command("remove", "--help")}
    for name, path in inputs.items():
        arguments = "remove", path, "-o", path.with_name("output")
        costs[f"`rgdm remove`, {name}"] = checkout.run_command(*arguments)
    costs["the last again, its result cached"] = checkout.run_command(*arguments)
    rows: list[list[Value]] = [
        [name, Number(cost.seconds, 2, "s"), Number(cost.peak_bytes / 1e9, 2, "GB")]
        for name, cost in costs.items()
    ]
    return Section("Command line, cold", [Table(["", "time", "peak memory"], rows)])


def _time_endpoints(inputs: dict[str, Path], workload: Workload, app: RunningApp) -> Section:
    with app.client() as client:

        def call_endpoint(endpoint: str, path: Path) -> object:
            return client.predict(handle_file(path), api_name=endpoint)

        calls = {f"`{endpoint}`": partial(call_endpoint, endpoint) for endpoint in ENDPOINTS}
        table = features.tabulate_durations(calls, inputs, workload.repeat_count)
    introduction = Paragraph("Upload to download, by `gradio_client`:")
    return Section("The running app", [introduction, table, _measure_load(inputs, workload, app)])


def _measure_load(inputs: dict[str, Path], workload: Workload, app: RunningApp) -> Paragraph:
    paths = [inputs[name] for name in (SMALL_CROP, PORTRAIT) if name in inputs]
    requests: list[Request] = [(endpoint, path, {}) for endpoint in ENDPOINTS for path in paths]
    for seed in range(workload.repeat_count):
        requests.append(("/remove", inputs[SMALL_CROP], {"mode": "paper", "seed": seed}))
    start_time = time.perf_counter()
    match_counts, memory_samples = run_load_test(
        app, requests, workload.client_count, workload.requests_per_client
    )
    seconds = time.perf_counter() - start_time
    peaks = [Number(quarter.max() / 1e9, 2) for quarter in np.array_split(memory_samples, 4)]
    return Paragraph(
        "Under load, {client_count} clients on the same cores sent {request_count} mixed requests "
        "in {duration}, and {match_count} responses equalled the idle server's. Its peak memory in "
        "each quarter of them: {peaks} GB.",
        {
            "client_count": workload.client_count,
            "request_count": match_counts.total(),
            "duration": Number(seconds, 0, "s"),
            "match_count": match_counts[True],
            "peaks": Series(peaks),
        },
    )
