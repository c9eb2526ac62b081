import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from conftest import need
from gradio_client import handle_file

from rgdm.evaluation.serving import run_app
from rgdm.registry import Registry
from rgdm.utils.resources import EXAMPLES_DIRECTORY

ROOT = Path(__file__).parents[1]
LINKED_PACKAGES = ("preprocessing", "recognition")
# Where each source directory is in a wheel.
WHEEL_DIRECTORIES = {
    "rgdm": "rgdm",
    "preprocessing": "rgdm/preprocessing",
    "recognition": "rgdm/recognition",
    "weights": "rgdm/bundled",
    "docs/results": "rgdm/results",
}
IMPORT_SCRIPT = """
import site, sys
sys.path.insert(1, sys.argv[1])
site.addsitedir(sys.argv[1])
import preprocessing, recognition, rgdm
from rgdm.recognition import gallery
from rgdm.utils.resources import EXAMPLES_DIRECTORY, WEIGHTS_DIRECTORY
assert preprocessing.IS_USER_MODULE and recognition.IS_USER_MODULE
print(WEIGHTS_DIRECTORY)
"""
INFERENCE_SCRIPT = """
import rgdm.ui.app
rgdm.ui.app.build(rgdm.Registry())
assert rgdm.remove_glasses(EXAMPLES_DIRECTORY / "hopper.jpg", steps=1).status == "removed"
assert not {"rgdm.training", "rgdm.evaluation"} & set(sys.modules)
"""


def write_user_modules(directory):
    for name in LINKED_PACKAGES:
        (directory / f"{name}.py").write_text("IS_USER_MODULE = True\n")


def copy_checkout(destination, has_symlinks, has_tensors):
    """Copy the sources. Git on Windows writes a symbolic link as a text file."""
    patterns = [".*", "runs", "build", "*.egg-info", "__pycache__"]
    ignore = shutil.ignore_patterns(*patterns, *([] if has_tensors else ["model.safetensors"]))
    shutil.copytree(ROOT, destination, symlinks=True, ignore=ignore)
    if not has_symlinks:
        for name in LINKED_PACKAGES:
            (destination / "rgdm" / name).unlink()
            (destination / "rgdm" / name).write_text(f"../{name}")


@pytest.mark.parametrize("has_symlinks", [True, False], ids=["symlinks", "text-links"])
@pytest.mark.parametrize("kind", ["wheel", "editable"])
def test_installation_works_beside_user_modules(tmp_path, kind, has_symlinks):
    """`pip install git+URL` builds the same wheel from a clone."""
    checkout, installed = tmp_path / "checkout", tmp_path / "installed"
    runs_inference = kind == "wheel" and not has_symlinks  # once is enough
    copy_checkout(checkout, has_symlinks, has_tensors=runs_inference)
    expected_files = {
        f"{target}/{(Path(directory) / name).relative_to(checkout / source).as_posix()}"
        for source, target in WHEEL_DIRECTORIES.items()
        for directory, _, names in os.walk(checkout / source)
        for name in set(names) - set(LINKED_PACKAGES)
    }
    build = f"import setuptools.build_meta as backend; backend.build_{kind}({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", build], cwd=checkout, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("rgdm-*.whl"))) as wheel:
        wheel.extractall(installed)
        if kind == "wheel":
            assert {name for name in wheel.namelist() if ".dist-info" not in name} == expected_files

    write_user_modules(tmp_path)
    (tmp_path / "script.py").write_text(IMPORT_SCRIPT + INFERENCE_SCRIPT * runs_inference)
    stdout = subprocess.check_output(
        [sys.executable, "-S", "script.py", installed],  # -S hides this checkout's installation
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")},
        text=True,
    )
    expected = installed / "rgdm/bundled" if kind == "wheel" else checkout / "weights"
    assert Path(stdout.strip()) == expected


def test_published_weights_load(rgdm, tmp_path, registry):
    assert rgdm("publish", "weights", "--to", tmp_path)[0] == 0
    published = Registry(tmp_path)
    assert published.get_model_directory("denoiser") == tmp_path / "denoiser"
    assert published.get_denoiser().template == registry.get_denoiser().template
    assert (tmp_path / "README.md").is_file()
    assert "not empty" in rgdm("publish", "weights", "--to", tmp_path)[2]


def test_exported_space_runs_and_deletes_its_uploads(rgdm, tmp_path, monkeypatch):
    """In CI, the interpreter is ZeroGPU's Python and torch, with only the Space's requirements."""
    python = os.environ.get("RGDM_SPACE_PYTHON")
    if os.environ.get("CI"):
        need(python, "RGDM_SPACE_PYTHON, which .ci/run sets")
    space, temporary_directory = tmp_path / "space", tmp_path / "temporary"
    assert rgdm("publish", "space", "--to", space)[0] == 0
    assert 'sdk: "gradio"' in (space / "README.md").read_text()
    requirements = (space / "requirements.txt").read_text().splitlines()
    assert {"torch", "torchvision"} <= set(requirements)  # without version bounds
    assert not any(line.startswith(("pytest", "accelerate", "rgdm")) for line in requirements)
    assert not any(path.is_symlink() for path in space.rglob("*"))
    assert all((space / "rgdm" / name / "__init__.py").is_file() for name in LINKED_PACKAGES)

    write_user_modules(space)
    temporary_directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_directory))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    upload = handle_file(EXAMPLES_DIRECTORY / "hopper.jpg")
    with run_app([python or sys.executable, "app.py"], space) as app, app.client() as client:
        assert client.predict(upload, api_name="/remove")[1]["status"] == "removed"
        assert client.predict(upload, api_name="/segment")[1]["status"] == "segmented"
        assert client.predict(upload, api_name="/preprocess")[1]["male"] is not None
        assert list(temporary_directory.rglob("hopper*"))
    assert not list(temporary_directory.rglob("hopper*"))
