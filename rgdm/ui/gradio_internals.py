"""Everything that depends on Gradio's private interfaces. Tests cover each function."""

import asyncio
import secrets
import sys
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import Any

import gradio as gr
from gradio.context import LocalContext
from gradio.route_utils import GradioUploadFile
from gradio_client.utils import is_http_url_like

from rgdm.ui.scheduler import Job

POLL_INTERVAL_SECONDS = 0.2
QUEUE_POLL_INTERVAL_SECONDS = 0.01


async def run_job[Result](job: Job, function: Callable[[], Result]) -> Future[Result] | None:
    """Run `function` for the current Gradio event, and forward the job's progress to its client.

    Returns:
        The finished future, or None if the job was cancelled; its thread may still be unwinding.

    Raises:
        asyncio.CancelledError: the client cancelled the event or disconnected.
    """
    is_client_waiting = _create_client_check()
    future, progress_bar = job.start(function), gr.Progress()
    finished, loop = asyncio.Event(), asyncio.get_running_loop()
    future.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(finished.set))
    try:
        while not job.is_cancelled:
            if future.done():
                return future
            if not is_client_waiting():
                raise asyncio.CancelledError
            progress_bar(*(job.overall_progress or job.progress))
            try:
                await asyncio.wait_for(finished.wait(), POLL_INTERVAL_SECONDS)
            except TimeoutError:
                continue
        return None
    finally:
        job.cancel()


def _create_client_check() -> Callable[[], bool]:
    """Return a function that tells whether the current event's client still awaits its result."""
    blocks, event_id, task = (
        LocalContext.blocks.get(),
        LocalContext.event_id.get(),
        asyncio.current_task(),
    )
    if blocks is None or event_id is None or task is None:
        return lambda: True
    queue = blocks._queue
    event = queue.event_ids_to_events[event_id]
    # Gradio's /cancel matches tasks by name, so it would cancel every job that this client has
    # submitted to the endpoint. It also marks the one event as answered, which is checked instead.
    task.set_name(f"job-{event_id}")
    return lambda: (
        event.alive and event_id in queue.pending_event_ids_session.get(event.session_hash, ())
    )


def reduce_queue_overhead(blocks: gr.Blocks) -> None:
    """Stop two tasks of the queue that compete with the jobs for the interpreter lock.

    By default it polls every millisecond, and summarizes all past events with pandas after each
    event, for a monitoring page that this app does not serve.
    """
    queue = blocks._queue
    queue.sleep_when_free = QUEUE_POLL_INTERVAL_SECONDS
    queue.ANAYLTICS_CACHE_FREQUENCY = sys.maxsize  # Gradio's spelling


def delete_expired_gradio_sessions(blocks: gr.Blocks, cutoff_time: float) -> None:
    """Delete Gradio's copy of each idle page's outputs, which includes inline face images."""
    holder = blocks.state_holder
    if holder is None:
        return
    with holder.lock:
        for session_hash, access_time in list(holder.time_last_used.items()):
            if access_time.timestamp() < cutoff_time:
                holder.session_data.pop(session_hash, None)
                del holder.time_last_used[session_hash]


@cache
def patch_file_handling() -> None:
    """Give each upload a path of its own, and refuse URLs in place of files.

    Gradio has no option for either. It stores an upload under its content hash, so two visitors
    would share one file, and it downloads any URL that a request names.
    """
    initialize_upload = GradioUploadFile.__init__
    move_to_cache = gr.blocks.Block.async_move_resource_to_block_cache

    def initialize_salted_upload(upload: GradioUploadFile, *args: Any, **kwargs: Any) -> None:
        initialize_upload(upload, *args, **kwargs)
        upload.sha.update(secrets.token_bytes(16))

    async def move_local_file_to_cache(block: Any, url_or_path: Any) -> str | None:
        if is_http_url_like(url_or_path):
            raise gr.Error(
                "Upload the file itself: this server fetches no URLs.", print_exception=False
            )
        return await move_to_cache(block, url_or_path)

    GradioUploadFile.__init__ = initialize_salted_upload  # type: ignore[method-assign,assignment]
    gr.blocks.Block.async_move_resource_to_block_cache = move_local_file_to_cache  # type: ignore[method-assign,assignment]
