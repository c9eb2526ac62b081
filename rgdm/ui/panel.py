"""The one mechanism that keeps outputs consistent with the inputs on the screen.

A panel is a function from input components to output components, plus a status line.

1. When an input changes, `static/app.js` increments the panel's revision, marks the outputs as
   stale, and sends a debounced request with the current inputs.
2. The server cancels the panel's previous job, and sends responses in revision order.
3. A response sets every output: to its result or, after an error or Stop, to its empty value.
4. The browser reveals the outputs only if the response has the newest revision.

An incremental request, such as a brush stroke, leaves the outputs usable during its job, and
reruns no dependent panel.
"""

import asyncio
import json
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import gradio as gr
from gradio.components import Component
from gradio.components.image_editor import EditorData

from rgdm.preprocessing.errors import InputError
from rgdm.ui.figures import get_file_url
from rgdm.ui.gradio_internals import run_job
from rgdm.ui.scheduler import Job, Scheduler
from rgdm.ui.uploads import check_upload_path, describe_error

# `run` computes the outputs. `clear` empties them. `restart` runs if a job is in progress, and
# clears if not.
Action = Literal["run", "clear", "restart"]
EventListener = Callable[..., Any]  # such as `button.click` or `event.then`

STOPPED_MESSAGE = "Stopped."
INTERNAL_ERROR_MESSAGE = "The server failed on this input. Its log has the details."
STATUS_TEMPLATE = '<p role="status"></p><button type="button" hidden>Stop</button>'
EMPTY_DOWNLOAD = gr.update(value=None, interactive=False)

logger = logging.getLogger(__name__)


class PanelJob(Job):
    """A job with the state that its page keeps outside of components.

    Attributes:
        parameters: the panel's click coordinates and selections.
        storage: the browser tab's `sessionStorage`, which survives a reload.
        storage_updates: entries to write to it, even if the job fails.
    """

    def __init__(self, scheduler: Scheduler, visitor_id: str, request: gr.EventData) -> None:
        super().__init__(scheduler, visitor_id)
        self.revision: int = request.revision
        self.parameters: dict[str, Any] = request.parameters
        self.storage: dict[str, Any] = request.storage
        self.storage_updates: dict[str, Any] = {}


@dataclass(frozen=True)
class PanelResult:
    """Output values by component, and a plain-text message. Omitted outputs are emptied.

    Attributes:
        values: a download button's value is a `Path`, or True to enable one of `bind_download`.
        message: for the status line.
        context: JSON data, which dependent panels receive as the parameter `upstream`.
        download_path: a file that the browser saves at once.
    """

    values: Mapping[Any, Any] = field(default_factory=dict)
    message: str = ""
    context: Any = None
    download_path: Path | None = None


class Panel:
    """Creates the status line at the current layout position; `bind` completes the panel.

    Args:
        name: unique in the app. The status line's element id is `<name>-status`.
        placeholder: the message while the outputs are empty.
        is_stoppable: whether a Stop button and a progress bar are shown during a job.
        shows_errors: false if another panel reports the errors of the same inputs.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        name: str,
        placeholder: str = "",
        is_stoppable: bool = True,
        shows_errors: bool = True,
    ) -> None:
        self.name = name
        self._scheduler = scheduler
        self._placeholder = placeholder
        self._is_stoppable = is_stoppable
        self._shows_errors = shows_errors
        self._latest_requests: dict[str, tuple[PanelJob, asyncio.Task[Any]]] = {}  # by visitor
        self._status = gr.HTML(
            {"revision": 0, "state": "empty", "message": placeholder},
            html_template=STATUS_TEMPLATE,
            elem_id=f"{name}-status",
            elem_classes=["panel-status", *(["stoppable"] if is_stoppable else [])],
        )

    def bind(
        self,
        function: Callable[..., PanelResult | None],
        inputs: Mapping[str, Component],
        outputs: Sequence[Component] = (),
        *,
        on_change: Action | None = "run",
        depends_on: Sequence["Panel"] = (),
        controls: Sequence[Component] = (),
        targets: Sequence[Any] = (),
        runs_on_load: bool = False,
    ) -> None:
        """Connect `function(job, **inputs)`, which returns None if there is nothing to show.

        Args:
            inputs: components by keyword. Files are passed as paths, and sliders are clamped.
            outputs: components that only this panel writes.
            on_change: the action when an input, or a panel in `depends_on`, changes.
            depends_on: panels whose jobs must finish before this one's starts.
            controls: components that are locked during a job.
            targets: components that a result may set, and that are otherwise left as they are.
            runs_on_load: run when the page loads and when `storage` changes.
        """
        self._function, self._inputs, self._outputs = function, inputs, outputs
        for role, components in (("output", outputs), ("control", controls)):
            for component in components:
                component.elem_classes = [*(component.elem_classes or []), f"{role}-{self.name}"]
        configuration = {
            "name": self.name,
            "upstreamNames": [panel.name for panel in depends_on],
            "upstreamAction": on_change,
            "isStoppable": self._is_stoppable,
            "runsOnLoad": runs_on_load,
            "hasOutputs": bool(outputs or self._placeholder),
        }
        self._status.js_on_load = (
            f"rgdm.registerPanel({json.dumps(configuration)}, {{element, trigger, props, watch}})"
        )
        response = self._status.submit(
            self._handle_request,
            list(inputs.values()),
            [self._status, *outputs, *targets],
            preprocess=False,
            trigger_mode="multiple",
            concurrency_limit=None,
            show_progress="full" if self._is_stoppable else "hidden",
            show_progress_on=self._status,
            api_visibility="private",
        )
        run_javascript(response.failure, f"() => rgdm.handleFailure('{self.name}')")
        if downloads := [output for output in outputs if isinstance(output, gr.DownloadButton)]:
            empty_values = json.dumps([EMPTY_DOWNLOAD] * len(downloads))
            run_javascript(self._status.clear, f"() => {empty_values}", outputs=downloads)
        for component in inputs.values():
            if on_change and not isinstance(component, gr.DownloadButton):
                self.request_on(component.change, action=on_change)  # type: ignore[attr-defined]

    def request_on(
        self, *listeners: EventListener, action: Action = "run", **parameters: Any
    ) -> None:
        """Request `action` on each event, after updating the panel's `parameters`."""
        for listener in listeners:
            run_javascript(
                listener, f"() => rgdm.request('{self.name}', '{action}', {json.dumps(parameters)})"
            )

    def reveal_on(self, *listeners: EventListener, photo: gr.Image, selector: str) -> None:
        """On each event, if `photo` is set, scroll the element at `selector` into view."""
        for listener in listeners:
            source = f"(photo) => {{ if (photo) rgdm.reveal('{self.name}', '{selector}') }}"
            run_javascript(listener, source, [photo])

    async def _handle_request(
        self, connection: gr.Request, request: gr.EventData, *payloads: Any
    ) -> Any:
        visitor_id, task = str(connection.session_hash), asyncio.current_task()
        assert task is not None
        job = PanelJob(self._scheduler, visitor_id, request)
        previous_job, previous_task = self._latest_requests.get(visitor_id, (None, None))
        if previous_job and previous_job.revision > job.revision:
            return gr.skip()
        self._latest_requests[visitor_id] = job, task
        task.add_done_callback(lambda _: self._forget_request(job))
        if previous_job and previous_task:
            previous_job.cancel()
            await asyncio.wait([previous_task])  # until Gradio has sent that task's response
        if job.is_cancelled:
            return gr.skip()
        if request.action == "stop":
            return self._create_response(job, "stopped", PanelResult(message=STOPPED_MESSAGE))
        if request.action == "clear":
            return self._create_response(job, "empty", PanelResult(message=self._placeholder))
        future = await run_job(job, lambda: self._call_function(job, payloads))
        if future is None:
            return gr.skip()
        return self._create_response(job, *self._get_outcome(future))

    def _forget_request(self, job: PanelJob) -> None:
        if self._latest_requests.get(job.visitor_id, (None,))[0] is job:
            del self._latest_requests[job.visitor_id]

    def _call_function(self, job: PanelJob, payloads: Sequence[Any]) -> PanelResult | None:
        arguments = {
            keyword: parse_payload(component, payload)
            for (keyword, component), payload in zip(self._inputs.items(), payloads, strict=True)
        }
        return self._function(job, **arguments)

    def _get_outcome(self, future: Future[PanelResult | None]) -> tuple[str, PanelResult]:
        try:
            result = future.result()
        except InputError as error:
            return "error", PanelResult(message=describe_error(error) if self._shows_errors else "")
        except Exception:
            logger.exception("The job of panel %r failed.", self.name)
            return "error", PanelResult(message=INTERNAL_ERROR_MESSAGE)
        return ("result", result) if result else ("empty", PanelResult(message=self._placeholder))

    def _create_response(self, job: PanelJob, state: str, result: PanelResult) -> dict[Any, Any]:
        status = {
            "revision": job.revision,
            "state": state,
            "message": result.message,
            "storage": job.storage_updates,
            "context": result.context,
            "download": result.download_path
            and {"url": get_file_url(result.download_path), "name": result.download_path.name},
        }
        values = {output: _get_empty_value(output) for output in self._outputs} | dict(
            result.values
        )
        return {self._status: status} | {
            component: _enable_download(value)
            if isinstance(component, gr.DownloadButton) and not isinstance(value, dict)
            else value
            for component, value in values.items()
        }


def run_javascript(
    listener: EventListener,
    source: str,
    inputs: Sequence[Component] = (),
    outputs: Sequence[Component] = (),
) -> Any:
    """Attach a listener that runs in the browser only."""
    return listener(None, list(inputs), list(outputs), js=source, api_visibility="private")


def parse_payload(component: Component, payload: Any) -> Any:
    """Replace Gradio's preprocessing, which re-encodes images and rejects half-typed numbers."""
    if isinstance(component, gr.Slider):
        # An empty box counts as the minimum, which the slider shows once it loses the focus.
        is_number = isinstance(payload, int | float) and math.isfinite(payload)
        value = min(max(payload if is_number else -math.inf, component.minimum), component.maximum)
        return round(value) if component.step == 1 else value
    if payload is None:
        return None
    if isinstance(component, gr.ImageEditor):
        return component.preprocess(EditorData(**payload))
    if isinstance(component, gr.Image | gr.File | gr.DownloadButton):
        if isinstance(payload, list):
            return [check_upload_path(file["path"]) for file in payload]
        return check_upload_path(payload["path"])
    return payload


def _enable_download(value: Path | bool) -> Any:
    return gr.update(value=str(value) if isinstance(value, Path) else None, interactive=True)


def _get_empty_value(component: Component) -> Any:
    if isinstance(component, gr.DownloadButton):
        return dict(EMPTY_DOWNLOAD)
    if isinstance(component, gr.CheckboxGroup | gr.Dropdown):
        empty_value: list[Any] | None = [] if isinstance(component, gr.CheckboxGroup) else None
        return gr.update(choices=[], value=empty_value, visible=component.visible)
    if isinstance(component, gr.Button):
        return gr.update(visible=False)
    return "" if isinstance(component, gr.HTML) else None
