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
    Weights,
    open_registry,
)
from rgdm.options import SegmentationModel
from rgdm.pipelines.messages import describe_segmentation


def segment(
    inputs: Inputs,
    output_directory: Output,
    model: Annotated[
        SegmentationModel, Option(help="sam is downloaded on first use (375 MB).")
    ] = "unet",
    recursive: Recursive = False,
    as_json: Json = False,
    overwrite: Overwrite = False,
    weights: Weights = None,
    device: Device = None,
    detector: Detector = None,
) -> None:
    """Label glasses (1) and face masks (2), and write DIR/<stem>.png."""
    from rgdm.cli.output import describe_output_paths, print_reports
    from rgdm.pipelines.batch import Batch, Job, JobOutput, Report
    from rgdm.preprocessing.image_io import ImageData

    registry = open_registry(weights, device, detector)

    def process_image(image: ImageData) -> JobOutput:
        result = rgdm.segment(image, model, registry=registry)
        return JobOutput([result.as_json()], {".png": result.save})

    def describe_report(report: Report) -> str:
        return describe_segmentation(report.records[0]) + describe_output_paths(report)

    job = Job(process_image, registry, lambda _: [".png"], f"segment {model}")
    batch = Batch(inputs, output_directory, job, overwrite, recursive=recursive)
    print_reports(batch, as_json, describe_report, on_error={"status": "error", "faces": []})
