from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from rgdm.cli.common import Data, Detector, Device, Weights, open_registry


def train(
    model: Annotated[
        str,
        Argument(
            help="denoiser, refiner, trace-remover, eye-restorer, detector, segmenter, "
            "embedder or cnn-METHOD (cnn-dog)."
        ),
    ],
    data: Data,
    output_directory: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="Usable afterwards as --weights.")
    ] = Path("runs"),
    steps: Annotated[
        int | None, Option(min=1, help="The total step count. Default: the preset's.")
    ] = None,
    minutes: Annotated[
        float | None,
        Option(min=0.001, metavar="N", help="Fit the schedule to N minutes of training."),
    ] = None,
    batch_size: Annotated[int | None, Option(min=2, help="For each process.")] = None,
    save_every: Annotated[
        int, Option(min=1, help="The number of steps between checkpoints and sample grids.")
    ] = 500,
    seed: Annotated[int, Option(min=0)] = 0,
    preset: Annotated[
        Literal["product", "large", "paper"],
        Option(help="The denoiser's recipe: large is for a GPU, and paper is the published one."),
    ] = "product",
    start_from: Annotated[
        Path | None,
        Option(metavar="DIR", help="The weights to continue from. --steps is the new total."),
    ] = None,
    workers: Annotated[
        int | None,
        Option(min=0, help="Data processes. Default: all spare cores with CUDA, otherwise 0."),
    ] = None,
    weights: Weights = None,
    device: Device = None,
    detector: Detector = None,
) -> None:
    """Train a model. The same command resumes an interrupted run.

    --weights and --detector select the models that generate the pseudo-labels.
    """
    from rgdm.training.runner import train_model

    model_directory = train_model(
        model,
        data,
        output_directory,
        steps,
        batch_size,
        minutes=minutes,
        save_interval=save_every,
        seed=seed,
        preset=preset,
        start_from=start_from,
        worker_count=workers,
        registry=open_registry(weights, device, detector),
    )
    print(f"The weights are in {model_directory}.")
