from typing import Annotated

from typer import Option

from rgdm.cli.common import Detector, Device, Embedder, Weights, open_registry
from rgdm.utils.imports import pause_garbage_collection


def serve(
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535, envvar="GRADIO_SERVER_PORT")] = 7860,
    weights: Weights = None,
    device: Device = None,
    detector: Detector = None,
    embedder: Embedder = None,
) -> None:
    """Start the web app."""
    with pause_garbage_collection():
        from rgdm.ui.app import launch

    launch(open_registry(weights, device, detector, embedder), host, port)
