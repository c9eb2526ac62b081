from typing import Annotated

from typer import Option

import rgdm
from rgdm.cli.common import (
    Detector,
    Device,
    Inputs,
    Json,
    Output,
    Overwrite,
    Recursive,
    Resampling,
    Seed,
    Steps,
    Weights,
    open_registry,
)
from rgdm.options import DEFAULT_STEPS, RemovalOptions

NO_GLASSES_MESSAGE = "No face with glasses was found."


def ablate(
    inputs: Inputs,
    output_directory: Output,
    steps: Steps = DEFAULT_STEPS,
    resampling: Resampling = 1,
    seed: Seed = 0,
    face: Annotated[
        int | None,
        Option(metavar="N", help="1 is the leftmost. Default: the largest with glasses.", min=1),
    ] = None,
    recursive: Recursive = False,
    as_json: Json = False,
    overwrite: Overwrite = False,
    weights: Weights = None,
    device: Device = None,
    detector: Detector = None,
) -> None:
    """Inpaint without and with eye landmarks, and write the figure, its panels and the drift."""
    options = RemovalOptions("paper", True, steps, seed, resampling)

    from rgdm.cli.output import describe_output_paths, print_reports
    from rgdm.pipelines.ablation_files import SUFFIXES, create_writers
    from rgdm.pipelines.batch import Batch, Job, JobOutput, Report
    from rgdm.preprocessing.image_io import ImageData

    registry = open_registry(weights, device, detector)

    def process_image(image: ImageData) -> JobOutput:
        from rgdm.pipelines.removal.pipeline import RemovalPipeline

        analysis = RemovalPipeline.from_registry(registry).analyze_faces(image.rgb)
        result = rgdm.ablate(
            image,
            steps=steps,
            seed=seed,
            resampling=resampling,
            faces=None if face is None or not analysis else [face - 1],
            analysis=analysis,
            registry=registry,
        )
        if result is None:
            return JobOutput([{"status": "no-glasses" if analysis else "no-face", "drift": None}])
        return JobOutput([result.as_json()], create_writers(result))

    def describe_report(report: Report) -> str:
        if (drifts := report.records[0]["drift"]) is None:
            return NO_GLASSES_MESSAGE
        summary = ", ".join(
            f"{'unknown' if drift is None else f'{drift:.1%}'} {arm.replace('_', ' ')}"
            for arm, drift in drifts.items()
        )
        return f"Eye drift: {summary}.{describe_output_paths(report)}"

    job = Job(process_image, registry, lambda _: SUFFIXES, repr(("ablate", options, face)))
    batch = Batch(inputs, output_directory, job, overwrite, recursive=recursive)
    print_reports(batch, as_json, describe_report, on_error={"status": "error", "drift": None})
