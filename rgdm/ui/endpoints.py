"""A named endpoint for each tab, for `gradio_client`. They keep no state between calls."""

import html
from collections.abc import Callable
from functools import partial
from typing import Any

import gradio as gr
from gradio.context import LocalContext

from rgdm.options import DEFAULT_STEPS, Mode, RemovalOptions, SegmentationModel
from rgdm.pipelines.enrollment import load_gallery
from rgdm.pipelines.illumination import preprocess
from rgdm.pipelines.recognition import Recognizer
from rgdm.pipelines.segmentation import segment
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.formats import OutputFormat, OutputOptions
from rgdm.ui.gradio_internals import run_job
from rgdm.ui.removal_job import RemovalRequest, run_removal, write_download
from rgdm.ui.scheduler import Job
from rgdm.ui.sessions import AppContext
from rgdm.ui.uploads import derive_output_path, describe_error
from rgdm.ui.workload import occupy_worker

Record = dict[str, Any]


def add_endpoints(context: AppContext) -> None:
    """Register the endpoints. Their functions' parameter names are the public ones."""
    registry = context.registry

    async def call_as_job[Result](function: Callable[[Job], Result], *paths: str | None) -> Result:
        request = LocalContext.request.get()
        job = Job(context.scheduler, str(request and request.session_hash))
        try:
            if not all(paths):
                raise InputError("A required file is missing from the request.")
            future = await run_job(job, partial(function, job))
            assert future is not None  # only a panel cancels a job without cancelling its event
            return future.result()
        except InputError as error:
            # Gradio shows the message as HTML, and it can quote a file name.
            raise gr.Error(html.escape(describe_error(error)), print_exception=False) from None

    async def serve_removal(
        photo: str,
        mode: Mode,
        landmarks: bool,
        steps: int,
        seed: int,
        format: OutputFormat,
        reference: list[str] | None = None,
    ) -> tuple[str | None, Record]:
        """Return the photo without glasses, or None, and the record of `rgdm remove`."""

        def remove_and_save(job: Job) -> tuple[str | None, Record]:
            options = RemovalOptions(mode, landmarks, steps, seed)
            output_options = OutputOptions(format)
            request = RemovalRequest(photo, options, reference_paths=reference or [])
            with run_removal(job, registry, request) as (_, result):
                is_edited = result.status == "removed"
                path = str(write_download(result, photo, output_options)) if is_edited else None
            return path, result.as_json()

        return await call_as_job(remove_and_save, photo)

    async def serve_segmentation(photo: str, model: SegmentationModel) -> tuple[str, Record]:
        """Return the palette PNG and the record of `rgdm segment`."""

        def run_segmentation(job: Job) -> tuple[str, Record]:
            with occupy_worker(job, photo, is_long=model == "sam"):
                result = segment(photo, model, registry=registry)
                result.save(path := derive_output_path(photo, ".png"))
            return str(path), result.as_json()

        return await call_as_job(run_segmentation, photo)

    async def serve_preprocessing(photo: str, method: str) -> tuple[str, Record]:
        """Return one method's image and the record of `rgdm preprocess`."""

        def run_preprocessing(job: Job) -> tuple[str, Record]:
            with occupy_worker(job, photo):
                [result] = preprocess(photo, [method], registry=registry)
                result.save(path := derive_output_path(photo, f".{result.method}.png"))
            return str(path), result.as_json()

        return await call_as_job(run_preprocessing, photo)

    async def serve_recognition(photo: str, gallery: str, method: str, aligned: bool) -> Record:
        """Return the record of `rgdm recognize` for a zip. An empty `method` is the default."""

        def run_recognition(job: Job) -> Record:
            job.acquire_worker()
            progress = job.create_progress_callback("Enrolling", may_become_long=True)
            people = load_gallery(gallery, aligned, registry, progress=progress)
            recognizer = Recognizer(people, registry=registry)
            recognizer.fit_method(
                method, job.create_progress_callback("Fitting", may_become_long=True)
            )
            with occupy_worker(job, photo):
                return recognizer.recognize(photo, method).as_json()

        return await call_as_job(run_recognition, photo, gallery)

    with gr.Column(visible=False):
        photo, file, record = gr.File(), gr.File(), gr.JSON()
        removal_inputs = [
            gr.Textbox("keep-eyes"),
            gr.Checkbox(True),
            gr.Number(DEFAULT_STEPS, precision=0),
            gr.Number(0, precision=0),
            gr.Textbox("png"),
            gr.File(file_count="multiple"),
        ]
        endpoints: dict[str, tuple[Any, list[Any], list[Any]]] = {
            "remove": (serve_removal, removal_inputs, [file, record]),
            "segment": (serve_segmentation, [gr.Textbox("unet")], [file, record]),
            "preprocess": (serve_preprocessing, [gr.Textbox("dog")], [file, record]),
            "recognize": (
                serve_recognition,
                [gr.File(), gr.Textbox(""), gr.Checkbox(False)],
                [record],
            ),
        }
        for name, (function, inputs, outputs) in endpoints.items():
            gr.Button().click(
                function, [photo, *inputs], outputs, api_name=name, concurrency_limit=None
            )
