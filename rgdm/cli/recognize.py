import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rgdm.cli.common import Detector, Device, Embedder, Json, Recursive, Weights, open_registry


def recognize(
    queries: Annotated[
        list[Path], Argument(metavar="QUERY...", help="Photos, or directories of photos.")
    ],
    gallery_path: Annotated[
        Path,
        Option(
            "--gallery", metavar="DIR", help="A directory or zip with a subdirectory per person."
        ),
    ],
    method: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="embedding (the default), lts (the default with --aligned), lrc, lts-ga, "
            "dct-gmm-mlp, dct-gmm-cnn or cnn.",
        ),
    ] = None,
    aligned: Annotated[
        bool, Option("--aligned", help="Gallery and queries are ready crops.")
    ] = False,
    ignore_occlusions: Annotated[
        bool | None,
        Option(help="Pixel methods skip pixels under glasses and masks. On unless --aligned."),
    ] = None,
    remove_glasses: Annotated[
        bool, Option(help="Remove glasses from the gallery and queries first.")
    ] = False,
    recursive: Recursive = False,
    as_json: Json = False,
    weights: Weights = None,
    device: Device = None,
    detector: Detector = None,
    embedder: Embedder = None,
) -> None:
    """Identify the largest face of each photo among the people of a gallery."""
    from tqdm import tqdm

    from rgdm.cli.output import escape_unprintable, print_reports
    from rgdm.pipelines.batch import Batch, Job, JobOutput, Report
    from rgdm.pipelines.enrollment import load_gallery
    from rgdm.pipelines.messages import NO_FACE_MESSAGE
    from rgdm.pipelines.recognition import Recognizer
    from rgdm.preprocessing.errors import check_choice
    from rgdm.recognition.methods import METHOD_NAMES

    def print_skipped(message: str) -> None:
        tqdm.write(escape_unprintable(f"Left out {message}"), file=sys.stderr)

    def update_progress(fraction: float) -> None:
        progress_bar.update(round(100 * fraction) - progress_bar.n)

    def format_report(report: Report) -> str:
        person, ranking = report.records[0]["person"], report.records[0]["ranking"]
        if not ranking:
            return NO_FACE_MESSAGE
        return person or f"unknown (nearest: {ranking[0]['person']})"

    if method:
        check_choice("--method", method, METHOD_NAMES)
    registry = open_registry(weights, device, detector, embedder)
    job = Job(lambda image: JobOutput([recognizer.recognize(image, method).as_json()]), registry)
    # This validates the query paths before the gallery is loaded.
    batch = Batch(queries, Path(), job, recursive=recursive)
    with tqdm(desc="Enrolling", total=100, delay=1, leave=False, disable=None) as progress_bar:
        recognizer = Recognizer(
            load_gallery(gallery_path, aligned, registry, print_skipped, progress=update_progress),
            ignore_occlusions=ignore_occlusions,
            remove_glasses_first=remove_glasses,
            registry=registry,
        )
        progress_bar.set_description("Fitting", refresh=False)
        recognizer.fit_method(method, update_progress)
    print_reports(batch, as_json, format_report, on_error={"person": None, "ranking": []})
