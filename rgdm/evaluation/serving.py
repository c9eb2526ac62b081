"""Runs the app in a subprocess, and load-tests it with concurrent clients."""

import os
import socket
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import psutil
from gradio_client import Client, handle_file

from rgdm.preprocessing.image_io import read_image

type Request = tuple[str, Path, dict[str, Any]]  # endpoint, image path, keyword arguments


@dataclass(frozen=True)
class RunningApp:
    url: str
    process: psutil.Process
    startup_seconds: float

    @contextmanager
    def client(self) -> Iterator[Client]:
        """Yield a connected client, whose downloads are deleted on exit."""
        with tempfile.TemporaryDirectory() as download_directory:
            client = Client(
                self.url, verbose=False, download_files=download_directory, analytics_enabled=False
            )
            try:
                yield client
            finally:
                client.close()


@contextmanager
def run_app(command: Sequence[str], working_directory: Path | None = None) -> Iterator[RunningApp]:
    """Start the app by `command` on a free loopback port, and yield it once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    environment = os.environ | {"GRADIO_SERVER_PORT": str(port), "PYTHONUNBUFFERED": "1"}
    start_time = time.perf_counter()
    with psutil.Popen(
        command, cwd=working_directory, env=environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            if not any(f":{port}" in line for line in server.stdout):
                raise RuntimeError(f"The app exited before it listened on port {port}.")
            yield RunningApp(f"http://127.0.0.1:{port}", server, time.perf_counter() - start_time)
        finally:
            server.terminate()


def run_load_test(
    app: RunningApp, requests: Sequence[Request], clients: int, requests_each: int
) -> tuple[Counter[bool], list[int]]:
    """Let `clients` concurrent clients each send `requests_each` of `requests`, round robin.

    Returns:
        The counts of responses that do and do not equal the idle server's, and the server's
        resident memory in bytes after each response.
    """
    with app.client() as client:
        expected = [_send_request(client, request) for request in requests]
    memory_samples: list[int] = []

    def run_client(client_index: int) -> list[bool]:
        matches = []
        with app.client() as client:
            for offset in range(requests_each):
                index = (client_index + offset) % len(requests)
                matches.append(_send_request(client, requests[index]) == expected[index])
                memory_samples.append(app.process.memory_info().rss)
        return matches

    with ThreadPoolExecutor(clients) as executor:
        match_counts = Counter(chain.from_iterable(executor.map(run_client, range(clients))))
    return match_counts, memory_samples


def _send_request(client: Client, request: Request) -> tuple[bytes, Any]:
    endpoint, image_path, arguments = request
    output_path, record = client.predict(handle_file(image_path), **arguments, api_name=endpoint)
    return read_image(output_path).rgb.tobytes(), record
