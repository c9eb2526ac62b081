"""The recognition tab."""

from contextlib import suppress
from typing import Any

import gradio as gr

from rgdm.pipelines.messages import NO_FACE_MESSAGE
from rgdm.pipelines.recognition import Match, Query, Recognizer
from rgdm.pipelines.recognition_explanation import explain_match
from rgdm.preprocessing.errors import ModelError
from rgdm.recognition.methods import METHOD_NAMES, get_default_method
from rgdm.ui.components import PhotoInput, create_html_output, create_report_accordion
from rgdm.ui.gallery_editor import GalleryEditor
from rgdm.ui.gallery_session import LOST_MESSAGE, LOST_VERSION
from rgdm.ui.panel import Panel, PanelJob, PanelResult
from rgdm.ui.recognition_views import render_comparison, render_explanation, render_match
from rgdm.ui.sessions import AppContext
from rgdm.ui.workload import occupy_worker

EXAMPLE_NAMES = (
    "hopper-noisy.png",
    "collins-sunglasses.jpg",
    "hopper-mask.jpg",
    "collins-mask.jpg",
)
DEFAULT_CHOICE = "default"


class RecognitionTab:
    def __init__(self, context: AppContext) -> None:
        self._registry = context.registry
        gr.Markdown(
            "Identifies only the people whom you enrol. `embedding` is for everyday photos. The "
            "other six methods are the papers', and suit controlled, frontal photos: see the "
            "measurements below."
        )
        with gr.Row():
            with gr.Column(scale=1, min_width=280):
                photo = PhotoInput("recognition", EXAMPLE_NAMES, "Query photo")
                photo.convert_unsupported_formats(context)
                method = gr.Dropdown(
                    [DEFAULT_CHOICE, *METHOD_NAMES],
                    label="Method",
                    info=f"The default is {get_default_method(aligned=False)}, and "
                    f"{get_default_method(aligned=True)} for ready crops.",
                    filterable=False,
                )
                query_inputs = {
                    "photo_path": photo.image,
                    "noise_percentage": gr.Slider(
                        0, 70, 0, step=5, label="Salt-and-pepper noise, %"
                    ),
                    "block_percentage": gr.Slider(0, 60, 0, step=5, label="Covering block, %"),
                    "ignore_occlusions": gr.Checkbox(
                        True, label="Ignore pixels under glasses and masks"
                    ),
                    "remove_glasses_first": gr.Checkbox(False, label="Remove glasses first"),
                }
            with gr.Column(scale=3, elem_id="recognition-column"):
                answer_panel = Panel(context.scheduler, "recognition", "Pick a query photo.")
                self._answer = create_html_output("recognition-result")
                self._explanation = create_html_output("recognition-working")
                comparison_panel = Panel(context.scheduler, "comparison", shows_errors=False)
                self._comparison = create_html_output("recognition-comparison")
        self._gallery_editor = GalleryEditor(context)
        create_report_accordion("recognition", "Measured, beside the papers' tables")

        answer_panel.bind(
            self._identify_query,
            query_inputs | {"method": method},
            [self._answer, self._explanation],
            depends_on=[self._gallery_editor.panel],
        )
        answer_panel.reveal_on(
            photo.image.change, photo=photo.image, selector="#recognition-column"
        )
        comparison_panel.bind(
            self._compare_methods, query_inputs, [self._comparison], depends_on=[answer_panel]
        )

    def _identify_query(
        self, job: PanelJob, photo_path: str | None, method: str, **settings: Any
    ) -> PanelResult | None:
        session = self._gallery_editor.get_session(job)
        if photo_path is None:
            return None
        recognizer, query = self._prepare_query(job, photo_path, **settings)
        if query is None:
            return PanelResult(message=NO_FACE_MESSAGE)
        if method == DEFAULT_CHOICE:
            method = get_default_method(recognizer.gallery.aligned)
        match = _match_query(job, recognizer, query, method)
        query_panel, *panels = explain_match(recognizer, query, match)
        values = {
            self._answer: render_match(recognizer.gallery, match, query_panel),
            self._explanation: render_explanation(method, panels),
        }
        return PanelResult(values, LOST_MESSAGE if session.version == LOST_VERSION else "")

    def _compare_methods(
        self, job: PanelJob, photo_path: str | None, **settings: Any
    ) -> PanelResult | None:
        if photo_path is None:
            return None
        recognizer, query = self._prepare_query(job, photo_path, **settings)
        if query is None:
            return None
        matches: dict[str, Match | None] = dict.fromkeys(METHOD_NAMES)
        for method in METHOD_NAMES:
            with suppress(ModelError):  # a weights source can lack the embedder
                matches[method] = _match_query(job, recognizer, query, method)
        return PanelResult({self._comparison: render_comparison(matches)})

    def _prepare_query(
        self,
        job: PanelJob,
        photo_path: str,
        noise_percentage: float,
        block_percentage: float,
        ignore_occlusions: bool,
        remove_glasses_first: bool,
    ) -> tuple[Recognizer, Query | None]:
        session = self._gallery_editor.get_session(job)
        with occupy_worker(job, photo_path):
            recognizer = session.get_recognizer(self._registry, remove_glasses_first)
            recognizer.ignore_occlusions = ignore_occlusions
            return recognizer, recognizer.prepare_query(
                photo_path,
                noise_fraction=noise_percentage / 100,
                block_fraction=block_percentage / 100,
            )


def _match_query(job: PanelJob, recognizer: Recognizer, query: Query, method: str) -> Match:
    progress = job.create_progress_callback(f"Fitting {method}", may_become_long=True)
    recognizer.fit_method(method, progress)
    return recognizer.match_query(query, method)
