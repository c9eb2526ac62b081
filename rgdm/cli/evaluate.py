"""`rgdm evaluate`."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, Literal

from typer import Argument, Option

from rgdm.cli.common import Data, Detector, Device, Embedder, Weights, open_registry
from rgdm.preprocessing.errors import InputError

Subject = Literal[
    "detection", "segmentation", "removal", "glare", "video", "preprocessing", "recognition"
]


def evaluate(
    subject: Annotated[Subject, Argument()],
    data: Data = Path("../shared/data"),
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="DIR", help="The directory for the report and the cache."),
    ] = Path("runs/results"),
    quick: Annotated[
        bool,
        Option("--quick", help="For removal and segmentation: omit the methods compared with."),
    ] = False,
    baseline_steps: Annotated[
        int,
        Option(
            min=1,
            metavar="N",
            help="For segmentation: training steps of the paper's architectures.",
        ),
    ] = 200,
    checkpoints: Annotated[
        Path,
        Option(
            metavar="DIR",
            help="For segmentation: where those architectures' checkpoints and labels are kept.",
        ),
    ] = Path("runs/checkpoints"),
    export: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            file_okay=False,
            help="For removal: only write the test inputs to DIR, for another method.",
        ),
    ] = None,
    results: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            exists=True,
            file_okay=False,
            help="For removal: also score another method's outputs, named as the exported inputs.",
        ),
    ] = None,
    weights: Weights = None,
    device: Device = None,
    detector: Detector = None,
    embedder: Embedder = None,
) -> None:
    """Measure on dev data, and print the tables in Markdown."""
    if (export or results) and subject != "removal":
        raise InputError(f"--export and --results apply to removal, not to {subject}.")
    if export and results:
        raise InputError("Use --export first, run the other method, and then use --results.")
    registry = open_registry(weights, device, detector, embedder)
    if export:
        from rgdm.evaluation.removal_inputs import RemovalInputs, export_inputs

        images = RemovalInputs.load(data, registry).images
        export_inputs(images, export)
        print(f"{len(images)} test inputs are in {export}.")
        return

    from rgdm.evaluation.markdown import render_markdown, save_report

    shared_options = {"cache_directory": output / "cache", "with_baselines": not quick}
    baseline_options = {"checkpoint_directory": checkpoints, "baseline_steps": baseline_steps}
    suite_options: dict[str, dict[str, Any]] = {
        "removal": shared_options | {"results_directory": results},
        "segmentation": shared_options | baseline_options,
    }
    run_suite = resolve_name(f"rgdm.evaluation.suites.{subject}:evaluate_{subject}")
    output.mkdir(parents=True, exist_ok=True)  # fails now rather than after a long evaluation
    report = run_suite(data, registry, **suite_options.get(subject, {}))
    save_report(report, output)
    print(render_markdown(report))
