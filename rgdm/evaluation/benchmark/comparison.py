"""The headline timings, for which several checkouts take turns on the same machine."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, product, repeat
from pathlib import Path

from playwright.sync_api import Page

from rgdm.evaluation.benchmark import browser
from rgdm.evaluation.benchmark.checkout import Checkout
from rgdm.evaluation.benchmark.workload import (
    SMALL_CROP,
    Workload,
    copy_file,
    get_median_duration,
    measure_seconds,
    read_example,
    write_input,
)
from rgdm.evaluation.records import Block, Number, Paragraph, Table, Value

type Sample = tuple[str, Checkout, float]  # row label, checkout, seconds

COLD_PREFIX = "cold "
WARM_TARGET, COLD_TARGET = 2.0, 1.8  # speed-ups over `TARGET_COMMIT`
TARGET_COMMIT = "98fec6a"
UPLOAD_LABELS = (
    "Chromium: upload to result",
    "Chromium: upload to ablation",
    "Chromium: eye point click to ablation",
)


def compare_checkouts(
    checkouts: Sequence[Checkout], inputs: dict[str, Path], workload: Workload
) -> list[Block]:
    """Time one checkout, or a baseline and then the checkout that is compared with it."""
    samples = chain(
        _time_api(checkouts, inputs, workload),
        _time_commands(checkouts, inputs, workload),
        _time_app(checkouts, inputs[SMALL_CROP].parent, workload) if browser.has_chromium() else (),
    )
    seconds: dict[str, list[list[float]]] = defaultdict(lambda: [[] for _ in checkouts])
    for label, checkout, duration in samples:
        seconds[label][checkouts.index(checkout)].append(duration)
    has_baseline = len(checkouts) > 1
    rows: list[list[Value]] = []
    for label, series in seconds.items():
        medians = [get_median_duration(durations) for durations in series]
        target = COLD_TARGET if label.startswith(COLD_PREFIX) else WARM_TARGET
        ratios = [Number(medians[0].value / medians[-1].value, 2, "×"), Number(target, 1, "×")]
        rows.append([label, *medians, *(ratios if has_baseline else [])])
    columns = ["", *(checkout.name for checkout in checkouts)]
    columns += ["speed-up", f"target against {TARGET_COMMIT}"] if has_baseline else []
    note = (
        "Cold times include the start of Python. A usable page has its upload field. The browser "
        f"runs on the same cores, and uploads a new {workload.portrait_name} each time."
        if browser.has_chromium()
        else "The browser's rows are missing, because `chromium` is not on the PATH."
    )
    return [Table(columns, rows), Paragraph(note)]


def _time_api(
    checkouts: Sequence[Checkout], inputs: dict[str, Path], workload: Workload
) -> Iterator[Sample]:
    with ExitStack() as stack:
        timers = [stack.enter_context(checkout.start_api()) for checkout in checkouts]
        for (name, path), round_index in product(inputs.items(), range(1 + workload.repeat_count)):
            for checkout, time_removal in zip(checkouts, timers, strict=True):
                seconds = time_removal(path)
                if round_index:
                    yield f"{name}, file to file, warm", checkout, seconds


def _time_commands(
    checkouts: Sequence[Checkout], inputs: dict[str, Path], workload: Workload
) -> Iterator[Sample]:
    batch_directory = copy_file(inputs[SMALL_CROP], workload.batch_size)
    runs = [
        (f"`rgdm remove`, {workload.batch_size} small crops", batch_directory),
        *[(f"{COLD_PREFIX}`rgdm remove`, {workload.portrait_name}", inputs[workload.portrait_name])]
        * workload.repeat_count,
    ]
    for (label, path), checkout in product(runs, checkouts):
        with tempfile.TemporaryDirectory() as output_directory:
            seconds = checkout.run_command("remove", path, "-o", output_directory).seconds
        yield label, checkout, seconds


def _time_app(
    checkouts: Sequence[Checkout], directory: Path, workload: Workload
) -> Iterator[Sample]:
    """Time each start of the app, and the uploads after the last one."""
    rounds = reversed(range(workload.app_start_count))
    with browser.launch_browser() as chromium:
        for remaining_start_count, checkout in product(rounds, checkouts):
            with browser.create_context(chromium) as context:
                page = context.new_page()
                with checkout.run_app() as app:
                    seconds = measure_seconds(partial(browser.load_app, page, app.url))
                    label = f"{COLD_PREFIX}start to a usable page"
                    yield label, checkout, app.startup_seconds + seconds
                    if not remaining_start_count:
                        for times in _time_uploads(page, app.url, directory, workload):
                            yield from zip(UPLOAD_LABELS, repeat(checkout), times)


def _time_uploads(
    page: Page, url: str, directory: Path, workload: Workload
) -> Iterator[browser.UploadTimes]:
    """Upload on the loaded `page` as a warm-up, then once on each of several new pages."""
    source, path = read_example(), directory / "upload.jpg"
    for index in range(1 + workload.repeat_count):
        if index:
            page.close()
            page = page.context.new_page()
            browser.load_app(page, url)
        write_input(source, workload.portrait_name, path, seed=index)  # new noise defeats a cache
        times = browser.time_upload(page, path)
        if index:
            yield times
