"""Extracts the weights of earlier commits from the repository's history."""

import io
import subprocess
import tarfile
from pathlib import Path


def extract_weights(commit, directory):
    """Return a directory with the denoiser, the refiner and the segmenter of `commit`."""
    command = ["git", "archive", f"{commit}:weights", "denoiser", "refiner", "segmenter"]
    archive = subprocess.check_output(command, cwd=Path(__file__).parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory, filter="data")
    return directory
