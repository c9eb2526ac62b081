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
from rgdm.preprocessing.errors import check_choice


def preprocess(
    inputs: Inputs,
    output_directory: Output,
    method: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="grey, sqi, he, ltisn, gic, dog, clahe or tan-triggs. Repeatable; all by default.",
        ),
    ] = None,
    recursive: Recursive = False,
    as_json: Json = False,
    overwrite: Overwrite = False,
    weights: Weights = None,
    device: Device = None,
    detector: Detector = None,
) -> None:
    """Apply illumination methods, and write DIR/<stem>.<method>.png."""
    from rgdm.cli.output import print_reports
    from rgdm.pipelines.batch import Batch, Job, JobOutput, Report
    from rgdm.preprocessing.illumination import METHODS
    from rgdm.preprocessing.image_io import ImageData

    methods = list(dict.fromkeys(name.lower() for name in method or METHODS))
    for name in methods:
        check_choice("--method", name, METHODS)
    suffixes = {name: f".{name}.png" for name in methods}
    registry = open_registry(weights, device, detector)

    def process_image(image: ImageData) -> JobOutput:
        results = rgdm.preprocess(image, methods, registry=registry)
        return JobOutput(
            [result.as_json() for result in results],
            {suffixes[result.method]: result.save for result in results},
        )

    def describe_report(report: Report) -> str:
        return ", ".join(
            record["method"]
            + ("" if record["male"] is None else f" (label `male`: {record['male']:.2f})")
            for record in report.records
        )

    job = Job(process_image, registry, lambda _: list(suffixes.values()), repr(methods))
    batch = Batch(inputs, output_directory, job, overwrite, recursive=recursive)
    print_reports(batch, as_json, describe_report, on_error={"method": None, "male": None})
