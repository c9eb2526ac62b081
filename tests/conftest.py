import gc
import json
import os
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import settings

from rgdm.cli import main
from rgdm.evaluation.serving import run_app
from rgdm.preprocessing.image_io import read_image
from rgdm.registry import get_default_registry
from rgdm.utils.resources import EXAMPLES_DIRECTORY

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


# Parallel runs start these first, in this order, so that only short files remain for the end.
SLOWEST_FILES = ("browser", "training", "evaluation", "benchmark", "packaging", "endpoints")


def pytest_collection_modifyitems(items):
    ranks = {f"test_{name}.py": rank for rank, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.name, len(ranks)))


@pytest.fixture(autouse=True, scope="session")
def freeze_imported_objects():
    """Keeps each full garbage collection from scanning the libraries, which takes seconds."""
    gc.freeze()
    yield
    gc.unfreeze()


def need(is_available, requirement):
    """Skip the test unless `is_available`; in CI, fail it."""
    if not is_available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {requirement}")


@pytest.fixture(scope="session")
def data():
    directory = Path(__file__).parents[2] / "shared" / "data"
    need(directory.is_dir(), "the research data in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def registry():
    return get_default_registry()


@pytest.fixture(scope="session")
def hopper():
    """A portrait with glasses."""
    return read_image(EXAMPLES_DIRECTORY / "hopper.jpg").rgb


@pytest.fixture(scope="session")
def collins():
    """A portrait without glasses."""
    return read_image(EXAMPLES_DIRECTORY / "collins.jpg").rgb


@pytest.fixture(scope="session")
def group(hopper, collins):
    """Three faces, from the left: with glasses, without, with."""
    with_glasses = cv2.resize(hopper[:512], (320, 320), interpolation=cv2.INTER_AREA)
    return np.hstack([with_glasses, collins, with_glasses[:, ::-1]])


@pytest.fixture(scope="session")
def app():
    with run_app([sys.executable, "-m", "rgdm", "serve"]) as running_app:
        yield running_app


@pytest.fixture
def rgdm(monkeypatch, capsys):
    """A function that runs the CLI, and returns its exit status, stdout (or records) and stderr."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["rgdm", *map(str, arguments)])
        with pytest.raises(SystemExit) as raised:
            main()
        stdout, stderr = capsys.readouterr()
        return (
            raised.value.code,
            [json.loads(line) for line in stdout.splitlines()] if "--json" in arguments else stdout,
            stderr,
        )

    return run_command
