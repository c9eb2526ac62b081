"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from rgdm.registry import Registry

Inputs = Annotated[
    list[Path], Argument(metavar="INPUT...", help="Image files, or directories of them.")
]
Output = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The output directory.")]
Json = Annotated[
    bool, Option("--json", help="Print JSON lines, and nothing else, on standard output.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace earlier results. Inputs are never replaced.")
]
Recursive = Annotated[
    bool, Option("--recursive", "-r", help="Search subdirectories too. Outputs mirror them.")
]
Steps = Annotated[int, Option(metavar="N", help="Denoising steps, up to the paper's 250.")]
Resampling = Annotated[int, Option(metavar="N", help="Repetitions of each step, the paper's U.")]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same image.")]
Data = Annotated[
    Path,
    Option(
        metavar="DIR",
        exists=True,
        file_okay=False,
        help="The data directory: see docs/training.md.",
    ),
]
Weights = Annotated[
    str | None,
    Option(
        metavar="SOURCE",
        help="A directory, or a Hub repository as owner/name[@revision]. Models that it lacks "
        "are the bundled ones. Also set by RGDM_WEIGHTS.",
    ),
]
Device = Annotated[
    str | None, Option(metavar="NAME", help="cpu, cuda or mps. Default: the fastest available.")
]
Detector = Annotated[
    str | None,
    Option(metavar="NAME", help="yunet, or the path of a YuNet file, to replace the detector."),
]
Embedder = Annotated[
    str | None,
    Option(metavar="NAME", help="sface, or the path of an SFace file, to replace the embedder."),
]


def open_registry(
    weights: str | None, device: str | None, detector: str | None, embedder: str | None = None
) -> "Registry":
    from rgdm.registry import Registry

    return Registry(weights, device, detector, embedder)
