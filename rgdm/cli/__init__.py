"""The `rgdm` command. Subcommands import their libraries when they run, so `--help` is fast."""

import atexit
import gc
import io
import sys

import typer

from rgdm.cli import (
    ablate,
    benchmark,
    evaluate,
    preprocess,
    publish,
    recognize,
    remove,
    segment,
    serve,
    train,
)
from rgdm.preprocessing.errors import InputError

# The extra of pyproject.toml that installs each optional top-level module.
EXTRAS_BY_MODULE = {
    "accelerate": "train",
    "lpips": "evaluate",
    "matplotlib": "evaluate",
    "playwright": "evaluate",
    "psutil": "evaluate",
    "segmentation_models_pytorch": "evaluate",
    "skimage": "evaluate",
    "timm": "train",
}

app = typer.Typer(
    help="Removes glasses from face photos.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    serve.serve,
    remove.remove,
    ablate.ablate,
    segment.segment,
    preprocess.preprocess,
    recognize.recognize,
    train.train,
    evaluate.evaluate,
    benchmark.benchmark,
    publish.publish,
):
    app.command()(command)


def main() -> None:
    atexit.register(_skip_final_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a legacy code page cannot encode every filename
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (InputError, OSError) as error:
        _exit_with_error(str(error))
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        if module not in EXTRAS_BY_MODULE:
            raise
        extra = EXTRAS_BY_MODULE[module]
        _exit_with_error(
            f"This command needs {module}, which the `{extra}` extra installs. "
            f'In the checkout, run: pip install -e ".[{extra}]"'
        )


def _skip_final_collection() -> None:
    """Keep the exiting interpreter from scanning all of torch's objects."""
    if "triton" not in sys.modules:  # it would print its uncollected objects as leaks
        gc.freeze()


def _exit_with_error(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(1)
