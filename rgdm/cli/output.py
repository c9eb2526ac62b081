"""Runs a batch in the terminal: progress, one line per result, and the exit status."""

import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import typer
from tqdm import tqdm

from rgdm.pipelines.batch import Batch, Record, Report
from rgdm.pipelines.shoot import Shoot
from rgdm.preprocessing.image_io.atomic import remove_open_partial_files
from rgdm.preprocessing.types import ProgressCallback

# The default lock is a named semaphore, which `os._exit` would leak with a warning.
tqdm.set_lock(threading.RLock())


def print_reports(
    batch: Batch | Shoot, as_json: bool, describe: Callable[[Report], str], on_error: Record
) -> None:
    """Run `batch` and print its reports. Exits with status 1 if any file failed.

    Args:
        batch: the files and their job.
        as_json: print each record as a JSON line, instead of a summary of each file.
        describe: returns the summary of a successful report.
        on_error: the record of a failed file, without its `error` key.
    """
    has_failures = False
    with _exit_on_interrupt():
        for report in tqdm(batch, unit="image", disable=None if len(batch) > 1 else True):
            lines, records = [], report.records
            if report.error is not None:
                has_failures, records = True, [on_error | {"error": report.error}]
                tqdm.write(
                    escape_unprintable(f"Error: {report.source}: {report.error}"), sys.stderr
                )
            elif not as_json:
                lines = [escape_unprintable(f"{report.source}: {describe(report)}")]
            if as_json:
                lines = [json.dumps({"file": str(report.source)} | record) for record in records]
            if lines:
                tqdm.write("".join(f"{line}\n" for line in lines), end="")
                sys.stdout.flush()
    if has_failures:
        raise typer.Exit(1)


@contextmanager
def show_clip_progress(path: Path) -> Iterator[ProgressCallback]:
    """Yield a callback that moves a progress bar, which is shown only in a terminal."""
    bar_format = "{l_bar}{bar}| {elapsed}<{remaining}"
    name = escape_unprintable(path.name)
    with tqdm(desc=name, total=1, leave=False, disable=None, bar_format=bar_format) as bar:
        yield lambda fraction: bar.update(fraction - bar.n)


def describe_output_paths(report: Report) -> str:
    return "".join(f" -> {path}" for path in report.output_paths)


def escape_unprintable(text: str) -> str:
    """Escape control characters, which a filename can contain and a terminal would interpret."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


@contextmanager
def _exit_on_interrupt() -> Iterator[None]:
    """Exit at once on SIGINT or SIGTERM: a normal exit would join workers in long native calls."""

    def exit_now(signal_number: int, _frame: object) -> NoReturn:
        remove_open_partial_files()
        os._exit(128 + signal_number)

    previous_handlers = {
        number: signal.signal(number, exit_now) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
