import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from rgdm.preprocessing.errors import ModelError
from rgdm.registry import Registry
from rgdm.utils.resources import WEIGHTS_DIRECTORY


@pytest.fixture
def segmenter_directory(tmp_path):
    """The only model directory in `tmp_path`."""
    return shutil.copytree(WEIGHTS_DIRECTORY / "segmenter", tmp_path / "segmenter")


def test_threads_share_one_instance():
    registry = Registry()
    with ThreadPoolExecutor(6) as executor:
        assert len(set(executor.map(lambda _: registry.get_refiner(), range(6)))) == 1


def test_directory_overrides_only_its_models_and_logs_them(segmenter_directory, caplog):
    registry = Registry(segmenter_directory.parent)
    assert caplog.messages == [
        f"Using segmenter from {segmenter_directory.parent}. Other models are bundled."
    ]
    assert registry.get_model_directory("segmenter") == segmenter_directory
    assert registry.get_model_directory("detector") == WEIGHTS_DIRECTORY / "detector"


def test_fingerprint_changes_with_the_weights(segmenter_directory):
    before = Registry(segmenter_directory.parent).get_fingerprint()
    assert Registry(segmenter_directory.parent).get_fingerprint() == before
    os.utime(segmenter_directory / "model.safetensors", (0, 0))
    assert Registry(segmenter_directory.parent).get_fingerprint() != before


@pytest.mark.parametrize("filename", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("defect", ["swapped", "truncated", "deleted"])
def test_defective_model_is_rejected(segmenter_directory, filename, defect):
    other = (WEIGHTS_DIRECTORY / "detector" / filename).read_bytes()
    (segmenter_directory / filename).write_bytes(other if defect == "swapped" else other[:50])
    if defect == "deleted":
        (segmenter_directory / filename).unlink()
    with pytest.raises(ModelError, match="missing" if defect == "deleted" else "usable segmenter"):
        Registry(segmenter_directory.parent).get_segmenter()


def test_bundled_models_are_small_and_have_cards():
    assert sum(path.stat().st_size for path in WEIGHTS_DIRECTORY.rglob("*")) < 64e6
    for config_path in WEIGHTS_DIRECTORY.glob("*/config.json"):
        assert config_path.with_name("README.md").is_file()
