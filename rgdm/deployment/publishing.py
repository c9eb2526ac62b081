"""Exports the weights or the Space in the layout of a Hub repository, and uploads them."""

import json
import re
import shutil
import tempfile
from http import HTTPStatus
from importlib import import_module, metadata
from pathlib import Path
from typing import Literal

from rgdm.preprocessing.errors import InputError, check_choice
from rgdm.utils.resources import (
    CONFIG_FILE,
    LOG_FILE,
    PACKAGE_DIRECTORY,
    RESULTS_DIRECTORY,
    TENSOR_FILE,
    WEIGHTS_DIRECTORY,
)

RepositoryKind = Literal["weights", "space"]

# An allowlist, because a training directory also contains sample grids of faces.
PUBLISHED_MODEL_FILES = (CONFIG_FILE, TENSOR_FILE, "README.md", LOG_FILE)
LINKED_PACKAGES = ("preprocessing", "recognition")  # at the top level of a checkout
ENTRY_POINT = "from rgdm.deployment.space import main\n\nmain()\n"
ZERO_GPU = "zero-a10g"
SPACE_PYTHON_VERSION = "3.12"  # the newest that ZeroGPU supports


def export_files(kind: RepositoryKind, weights_directory: Path, output_directory: Path) -> None:
    """Write the files of the repository into `output_directory`, which must be empty or absent."""
    if output_directory.exists() and any(output_directory.iterdir()):
        raise InputError(f"{output_directory} is not empty.")
    models = _find_models(weights_directory)
    if not models:
        raise InputError(f"{weights_directory} contains no models.")
    if kind == "space":
        _export_app(output_directory)
        models = _find_models(WEIGHTS_DIRECTORY) | models
        output_directory /= "weights"
    for name, model_directory in models.items():
        (output_directory / name).mkdir(parents=True)
        for filename in PUBLISHED_MODEL_FILES:
            if (model_directory / filename).is_file():
                shutil.copyfile(model_directory / filename, output_directory / name / filename)
    for directory in (weights_directory, WEIGHTS_DIRECTORY):
        if (directory / "README.md").is_file():  # the license that the model cards link to
            shutil.copyfile(directory / "README.md", output_directory / "README.md")
            break


def upload_files(
    kind: RepositoryKind, weights_directory: Path, repository: str, private: bool, hardware: str
) -> str:
    """Upload the files of `export_files` to `repository`, and return its URL.

    `private` and, for a Space, `hardware` apply only if the repository is created.
    """
    from huggingface_hub import HfApi, SpaceHardware

    check_choice("--hardware", hardware, [flavor.value for flavor in SpaceHardware])
    is_space = kind == "space"
    repo_type = "space" if is_space else "model"
    with tempfile.TemporaryDirectory() as directory:
        export_files(kind, weights_directory, Path(directory))
        try:
            api = HfApi()
            url = api.create_repo(
                repository,
                repo_type=repo_type,
                private=private,
                exist_ok=True,
                space_sdk="gradio" if is_space else None,
                space_hardware=SpaceHardware(hardware) if is_space else None,
            )
            api.upload_folder(repo_id=url.repo_id, repo_type=repo_type, folder_path=directory)
        except Exception as error:  # the HTTP client's errors share no base class with the Hub's
            status = getattr(getattr(error, "response", None), "status_code", None)
            advice = _get_advice(status, hardware if is_space else None)
            raise InputError(
                f"The upload to {repository} failed. {advice} The cause: {error}"
            ) from error
    return str(url)


def _get_advice(status: int | None, hardware: str | None) -> str:
    if status != HTTPStatus.PAYMENT_REQUIRED:
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return "Run `hf auth login` with a token that may write to it."
        return "Check the name, the network, and that you ran `hf auth login`."
    if hardware is None:
        return "The Hub requires payment (HTTP 402): check the account's plan and storage quota."
    if hardware == ZERO_GPU:
        return (
            "The Hub requires a paid plan (HTTP 402): this account is not eligible for ZeroGPU, "
            "or has reached its limit of ZeroGPU Spaces."
        )
    return (
        f"The Hub requires a paid plan for a Gradio Space on {hardware} (HTTP 402). "
        f"A free account can use ZeroGPU: --hardware {ZERO_GPU}."
    )


def _find_models(directory: Path) -> dict[str, Path]:
    return {path.parent.name: path.parent for path in sorted(directory.glob(f"*/{CONFIG_FILE}"))}


def _export_app(output_directory: Path) -> None:
    def list_ignored(directory: str, _names: list[str]) -> list[str]:
        is_root = Path(directory) == PACKAGE_DIRECTORY
        return ["__pycache__", *(["bundled", "results", *LINKED_PACKAGES] if is_root else [])]

    shutil.copytree(PACKAGE_DIRECTORY, output_directory / "rgdm", ignore=list_ignored)
    for name in LINKED_PACKAGES:
        [source] = import_module(f"rgdm.{name}").__path__
        shutil.copytree(source, output_directory / "rgdm" / name, ignore=list_ignored)
    shutil.copytree(RESULTS_DIRECTORY, output_directory / "docs" / "results")
    settings = {
        "title": "RGDM",
        "sdk": "gradio",
        "sdk_version": metadata.version("gradio"),
        "python_version": SPACE_PYTHON_VERSION,
        "app_file": "app.py",
    }
    front_matter = "".join(f"{key}: {json.dumps(value)}\n" for key, value in settings.items())
    summary = "Removes glasses from face photos. The weights are for non-commercial research only."
    for filename, text in {
        "app.py": ENTRY_POINT,
        "requirements.txt": "".join(f"{line}\n" for line in _list_space_requirements()),
        "README.md": f"---\n{front_matter}---\n\n{summary}\n",
    }.items():
        (output_directory / filename).write_text(text, encoding="utf-8")


def _list_space_requirements() -> list[str]:
    """List the dependencies. A Space installs them before it has the code, so not `rgdm` itself."""
    if WEIGHTS_DIRECTORY.parent == PACKAGE_DIRECTORY:  # installed from a wheel
        lines = [line for line in metadata.requires("rgdm") or [] if "extra ==" not in line]
    else:
        lines = (PACKAGE_DIRECTORY.parent / "requirements.txt").read_text("utf-8").splitlines()
    # ZeroGPU's builder caps torch below this project's lower bound.
    return [re.sub(r"^(torch|torchvision)[<>=].*", r"\1", line) for line in lines]
