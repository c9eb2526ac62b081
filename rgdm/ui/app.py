"""Builds and launches the four tabs, with private defaults."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gradio as gr

from rgdm.pipelines.removal.pipeline import remove_glasses
from rgdm.preprocessing.image_io import MAX_BYTES
from rgdm.registry import Registry
from rgdm.ui.endpoints import add_endpoints
from rgdm.ui.gradio_internals import (
    delete_expired_gradio_sessions,
    patch_file_handling,
    reduce_queue_overhead,
)
from rgdm.ui.panel import run_javascript
from rgdm.ui.preprocessing_tab import PreprocessingTab
from rgdm.ui.recognition_tab import RecognitionTab
from rgdm.ui.removal_tab import RemovalTab
from rgdm.ui.scheduler import MAX_WAITING_JOBS, register_cancellation_hook
from rgdm.ui.segmentation_tab import SegmentationTab
from rgdm.ui.sessions import AppContext
from rgdm.ui.uploads import create_upload_directory, delete_expired_files, interrupt_on_termination
from rgdm.utils.imports import pause_garbage_collection
from rgdm.utils.resources import EXAMPLES_DIRECTORY

RETENTION_SECONDS = 3600
SWEEP_INTERVAL_SECONDS = 60
STATIC_DIRECTORY = Path(__file__).with_name("static")
# System fonts, because Gradio's default fonts are loaded from Google's servers.
THEME = gr.themes.Default(
    primary_hue="blue", font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]
)


@dataclass(frozen=True)
class Server:
    """A running app. `permanent_paths` are the cached examples and the lock file."""

    context: AppContext
    blocks: gr.Blocks
    upload_directory: Path
    permanent_paths: frozenset[Path]

    def delete_expired_data(self, cutoff_time: float) -> None:
        """Delete the files and sessions unused since `cutoff_time`, in seconds since the epoch."""
        delete_expired_files(self.upload_directory, cutoff_time, self.permanent_paths)
        self.context.sessions.delete_expired(cutoff_time)
        delete_expired_gradio_sessions(self.blocks, cutoff_time)


def build(registry: Registry) -> gr.Blocks:
    return build_blocks(AppContext(registry))


def build_blocks(context: AppContext) -> gr.Blocks:
    with gr.Blocks(title="RGDM", analytics_enabled=False) as blocks:
        blocks.queue(max_size=MAX_WAITING_JOBS)  # first, because it serializes every component
        reduce_queue_overhead(blocks)
        gr.Markdown(
            "# RGDM\nTakes glasses off a face photo, and shows its working. "
            "Use photos of people who agree to it. Uploads and results are deleted after an hour."
        )
        notice = gr.HTML(elem_id="restart-notice")
        ping = gr.HTML(
            js_on_load="rgdm.keepStreamOpen(() => trigger('submit'))", elem_classes="hidden-output"
        )
        ping.submit(lambda: None, show_progress="hidden", api_visibility="private")
        with gr.Tabs() as tabs:
            with gr.Tab("Glasses removal", id="removal"):
                removal_tab = RemovalTab(context)
            with gr.Tab("Mask segmentation", id="segmentation"):
                SegmentationTab(context, removal_tab, tabs)
            with gr.Tab("Preprocessing comparison", id="preprocessing"):
                PreprocessingTab(context)
            with gr.Tab("Recognition", id="recognition"):
                RecognitionTab(context)
        run_javascript(blocks.load, "() => rgdm.restorePage()", outputs=[notice, tabs])
        add_endpoints(context)
    return blocks


@contextmanager
def start_server(
    registry: Registry, host: str | None = None, port: int | None = None
) -> Iterator[Server]:
    """Serve on a background thread until the block ends, then delete all visitors' files."""
    patch_file_handling()
    context = AppContext(registry)
    with (
        register_cancellation_hook() if registry.device.type == "cpu" else nullcontext(),
        create_upload_directory() as upload_directory,
    ):
        with pause_garbage_collection():
            blocks = build_blocks(context)
        permanent_paths = frozenset(upload_directory.rglob("*"))
        try:
            blocks.launch(
                server_name=host,
                server_port=port,
                prevent_thread_lock=True,
                # Jobs wait in `Scheduler`, and Gradio counts each of them against this limit.
                max_threads=2 * MAX_WAITING_JOBS,
                theme=THEME,
                css_paths=STATIC_DIRECTORY / "app.css",
                head=f"<script>{(STATIC_DIRECTORY / 'app.js').read_text('utf-8')}</script>",
                max_file_size=MAX_BYTES,
                allowed_paths=[str(EXAMPLES_DIRECTORY)],
                share=False,
                run_history=False,
                enable_monitoring=False,
                ssr_mode=False,
                footer_links=["api", "settings"],
            )
            yield Server(context, blocks, upload_directory, permanent_paths)
        finally:
            context.scheduler.cancel_all_jobs()
            blocks.close(verbose=False)


def launch(registry: Registry, host: str | None = None, port: int | None = None) -> None:
    """Serve until interrupted. `host` and `port` default to 127.0.0.1:7860, or to a Space's."""
    # Loading here makes a wrong weights source fail the start, not the first request.
    for load_model in (
        registry.get_detector,
        registry.get_segmenter,
        registry.get_denoiser,
        registry.get_refiner,
        registry.get_trace_remover,
        registry.get_eye_restorer,
    ):
        load_model()
    interrupt_on_termination()
    warm_up = partial(remove_glasses, EXAMPLES_DIRECTORY / "hopper.jpg", registry=registry)
    threading.Thread(target=warm_up).start()
    with suppress(KeyboardInterrupt), start_server(registry, host, port) as server:
        while True:
            time.sleep(SWEEP_INTERVAL_SECONDS)
            server.delete_expired_data(time.time() - RETENTION_SECONDS)
