"""Runs one version of the project in subprocesses, through its documented interfaces only."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import psutil

from rgdm.evaluation.serving import RunningApp, run_app
from rgdm.preprocessing.errors import InputError

# Reads a path a line, and answers each with the seconds of its removal, file to file.
API_SCRIPT = """
import json, sys, time, rgdm
registry = rgdm.Registry(**json.loads(sys.argv[1]))
for line in sys.stdin:
    path, start_time = json.loads(line), time.perf_counter()
    rgdm.remove_glasses(path, registry=registry).save(path + ".png")
    print(time.perf_counter() - start_time, flush=True)
"""
MEMORY_POLL_SECONDS = 0.02


class CommandCost(NamedTuple):
    seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Checkout:
    """A version of the project.

    Attributes:
        name: its label in a report.
        directory: its root, which as the working directory precedes any installed version. None
            is the running version.
        model_options: `weights`, `device` or `detector`, as arguments of `Registry` and as flags.
    """

    name: str
    directory: Path | None = None
    model_options: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.directory and not (self.directory / "rgdm" / "__main__.py").is_file():
            raise InputError(f"{self.directory} is not a checkout: it has no rgdm/__main__.py.")

    def run_command(self, *arguments: str | os.PathLike[str]) -> CommandCost:
        """Run `rgdm` with `arguments` in a new process."""
        command = self._get_command(arguments)
        start_time, peak_bytes = time.perf_counter(), 0
        process = psutil.Popen(command, cwd=self.directory, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(MEMORY_POLL_SECONDS)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return CommandCost(time.perf_counter() - start_time, peak_bytes)

    def run_app(self) -> AbstractContextManager[RunningApp]:
        return run_app(self._get_command(["serve"]), self.directory)

    @contextmanager
    def start_api(self) -> Iterator[Callable[[Path], float]]:
        """Yield a function that returns the seconds of one removal in a long-lived process."""
        command = [sys.executable, "-c", API_SCRIPT, json.dumps(self.model_options)]
        with subprocess.Popen(
            command, cwd=self.directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as process:

            def time_removal(path: Path) -> float:
                assert process.stdout is not None
                print(json.dumps(str(path)), file=process.stdin, flush=True)
                if not (line := process.stdout.readline()):
                    raise subprocess.CalledProcessError(process.wait(), f"The API of {self.name}")
                return float(line)

            try:
                yield time_removal
            finally:
                process.terminate()

    def _get_command(self, arguments: Sequence[str | os.PathLike[str]]) -> list[str]:
        flags = [f"--{name}={value}" for name, value in self.model_options.items()]
        return [sys.executable, "-m", "rgdm", *map(str, arguments), *flags]
