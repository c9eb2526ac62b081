from pathlib import Path
from typing import Annotated

from typer import Option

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
from rgdm.options import DEFAULT_STEPS, Mode
from rgdm.pipelines.messages import REVIEW_MESSAGES, describe_removal
from rgdm.preprocessing.formats import OutputFormat

ERROR_RECORD = {"status": "error", "needs_review": False, "review_reasons": [], "faces": []}


def remove(
    inputs: Inputs,
    output_directory: Output,
    mode: Annotated[
        Mode,
        Option(
            help="keep-eyes preserves visible eyes; paper generates the whole mask; glare keeps "
            "the glasses, and removes their reflections."
        ),
    ] = "keep-eyes",
    landmarks: Annotated[bool, Option(help="Condition the model on the eye positions.")] = True,
    steps: Steps = DEFAULT_STEPS,
    resampling: Resampling = 1,
    seed: Seed = 0,
    mask: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="A glasses mask at the image's size, to replace the segmenter's."
        ),
    ] = None,
    touch_up: Annotated[
        Path | None,
        Option(
            metavar="MASK",
            help="Regenerate only this mask's pixels, plus a feather. INPUT is an earlier result.",
        ),
    ] = None,
    reference: Annotated[
        list[Path] | None,
        Option(
            metavar="PHOTO",
            help="The same person without glasses, as the source of hidden eyes. Repeatable.",
        ),
    ] = None,
    face: Annotated[
        list[int] | None,
        Option(metavar="N", help="Edit only this face; 1 is the leftmost. Repeatable.", min=1),
    ] = None,
    masks: Annotated[
        bool, Option("--masks", help="Also write <stem>.mask.png: where pixels may have changed.")
    ] = False,
    output_format: Annotated[
        OutputFormat,
        Option("--format", help="same is each input's format. png and tiff keep 16 bits."),
    ] = "png",
    quality: Annotated[
        int | None,
        Option(
            metavar="N",
            help="1 to 100. By default jpeg has 95, webp is lossless, and with --format same a "
            "JPEG keeps its own quantization.",
        ),
    ] = None,
    strip_metadata: Annotated[
        bool, Option("--strip-metadata", help="Write no DPI, EXIF or XMP. GPS is always dropped.")
    ] = False,
    recursive: Recursive = False,
    copy_unchanged: Annotated[
        bool, Option("--copy-unchanged", help="Also copy the photos that need no edit to DIR.")
    ] = False,
    report: Annotated[
        bool,
        Option("--report", help="Write DIR/report.html: before and after, flagged photos first."),
    ] = False,
    as_json: Json = False,
    overwrite: Overwrite = False,
    weights: Weights = None,
    device: Device = None,
    detector: Detector = None,
) -> None:
    """Remove the glasses, or their glare, from every face, and write DIR/<stem>.png.

    A video or an animation keeps its format and its name.
    """
    from rgdm.cli.output import describe_output_paths, print_reports, show_clip_progress
    from rgdm.pipelines.batch import Report
    from rgdm.pipelines.shoot import Shoot

    def describe_report(file_report: Report) -> str:
        [record] = file_report.records
        reasons = " ".join(REVIEW_MESSAGES[code] for code in record["review_reasons"])
        notice = reasons and f" Needs review: {reasons}"
        return describe_removal(record) + notice + describe_output_paths(file_report)

    shoot = Shoot(
        inputs,
        output_directory,
        mode=mode,
        landmarks=landmarks,
        steps=steps,
        seed=seed,
        resampling=resampling,
        mask=mask,
        faces=[number - 1 for number in face] if face else None,
        reference=reference,
        touch_up=touch_up,
        masks=masks,
        format=output_format,
        quality=quality,
        strip_metadata=strip_metadata,
        recursive=recursive,
        copy_unchanged=copy_unchanged,
        report=report,
        overwrite=overwrite,
        registry=open_registry(weights, device, detector),
        track_clip=show_clip_progress,
    )
    print_reports(shoot, as_json, describe_report, on_error=ERROR_RECORD)
