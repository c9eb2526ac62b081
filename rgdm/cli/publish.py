from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rgdm.deployment.publishing import ZERO_GPU, RepositoryKind, export_files, upload_files
from rgdm.preprocessing.errors import InputError
from rgdm.utils.resources import WEIGHTS_DIRECTORY


def publish(
    kind: Annotated[RepositoryKind, Argument()],
    repository: Annotated[str, Argument(metavar="REPO", help="owner/name on the Hub.")] = "",
    output_directory: Annotated[
        Path | None,
        Option("--to", metavar="DIR", help="Write the files here instead of uploading."),
    ] = None,
    weights: Annotated[
        Path, Option(metavar="DIR", help="By default, the bundled weights.", show_default=False)
    ] = WEIGHTS_DIRECTORY,
    public: Annotated[
        bool, Option("--public", help="A new repository is private without this.")
    ] = False,
    hardware: Annotated[
        str,
        Option(metavar="NAME", help="The hardware of a new Space. The default is ZeroGPU."),
    ] = ZERO_GPU,
) -> None:
    """Upload the weights, or the app as a Hugging Face Space."""
    if output_directory is not None:
        export_files(kind, weights, output_directory)
        print(output_directory)
    elif repository:
        print(upload_files(kind, weights, repository, private=not public, hardware=hardware))
    else:
        raise InputError("Name a repository, or a directory with --to.")
