"""Downloads from the Hugging Face Hub. Cached revisions and files cause no request."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rgdm.preprocessing.errors import ModelError


class MissingFileError(ModelError):
    """The repository and the commit exist, but the requested file does not."""


def resolve_commit(repository: str, revision: str | None = None) -> str:
    """Return the commit hash of `revision` (default `main`), as first seen on this machine."""
    from huggingface_hub import HfApi
    from huggingface_hub.errors import RevisionResolutionError

    with _translate_errors(repository, f"Revision {revision or 'main'}"):
        with suppress(RevisionResolutionError):
            cached = HfApi().resolve_revision(repository, revision=revision, local_files_only=True)
            return cached.resolved
        return HfApi().resolve_revision(repository, revision=revision).resolved


def download_files(repository: str, filenames: Sequence[str], commit: str | None = None) -> Path:
    """Download `filenames` at one commit (default `main`), and return the snapshot directory."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    commit = commit or resolve_commit(repository)
    for filename in filenames:
        path = try_to_load_from_cache(repository, filename, revision=commit)
        if path is None:
            with _translate_errors(repository, filename):
                path = hf_hub_download(repository, filename, revision=commit)
        elif not isinstance(path, str):  # the cache also records 404 responses
            raise MissingFileError(f"The Hub repository {repository} has no {filename}.")
    return Path(str(path)).parents[filename.count("/")]


@contextmanager
def _translate_errors(repository: str, resource: str) -> Iterator[None]:
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        yield
    except RemoteEntryNotFoundError as error:
        raise MissingFileError(f"The Hub repository {repository} has no {resource}.") from error
    except Exception as error:  # the HTTP client's errors share no base class with the Hub's
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise ModelError(
            f"{resource} could not be downloaded from the Hub repository {repository}. "
            f"Check the name, the network and your access. The cause: {cause}"
        ) from error
