"""Paths of the data files that are installed with the package."""

from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[1]


def _find_data_directory(path_in_package: str, path_in_checkout: str) -> Path:
    installed = PACKAGE_DIRECTORY / path_in_package
    return installed if installed.is_dir() else PACKAGE_DIRECTORY.parent / path_in_checkout


WEIGHTS_DIRECTORY = _find_data_directory("bundled", "weights")
RESULTS_DIRECTORY = _find_data_directory("results", "docs/results")
EXAMPLES_DIRECTORY = PACKAGE_DIRECTORY / "ui" / "examples"
CONFIG_FILE, TENSOR_FILE = "config.json", "model.safetensors"  # in each model directory
LOG_FILE = "log.jsonl"
