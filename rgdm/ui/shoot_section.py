"""The removal tab's section for many photos: progress, the review grid, touch-up and a zip."""

from collections import Counter
from html import escape
from pathlib import Path

import gradio as gr

from rgdm.options import Mode
from rgdm.pipelines.review_grid import GRID_CSS, Category, describe_counts, render_review_grid
from rgdm.preprocessing.formats import OutputFormat, OutputOptions
from rgdm.preprocessing.image_io import MAX_BYTES
from rgdm.ui.components import (
    bind_download,
    create_download_button,
    create_format_dropdown,
    create_html_output,
    create_target_radio,
)
from rgdm.ui.figures import get_file_url
from rgdm.ui.panel import Panel, PanelJob, PanelResult
from rgdm.ui.sessions import AppContext
from rgdm.ui.shoot_session import ShootResult, ShootSession
from rgdm.ui.shoot_uploads import MAX_PHOTO_COUNT, ShootFile
from rgdm.ui.touch_up_editor import TouchUpRequest, create_editor_output
from rgdm.ui.workload import occupy_worker


class ShootSection:
    """One panel processes the photos. Another shows what is finished, also after Stop."""

    def __init__(self, context: AppContext) -> None:
        self._context = context
        with gr.Accordion("Many photos, or a zip", open=False, elem_id="shoot"):
            gr.Markdown(
                f"Up to {MAX_PHOTO_COUNT} photos, and {MAX_BYTES // 10**6} MB a file. The download "
                "has the results, the photos that needed nothing, and a report."
            )
            with gr.Row():
                files = gr.File(
                    label="Photos or zips",
                    file_count="multiple",
                    height=200,
                    elem_id="shoot-files",
                )
                with gr.Column():
                    target = create_target_radio("What to remove from these photos")
                    shoot_panel = Panel(context.scheduler, "shoot")
                    self._continue_button = gr.Button("Continue", size="md", visible=False)
                    with gr.Row(equal_height=True):
                        output_format = create_format_dropdown("Format of the edited photos")
                        self._download = create_download_button(
                            "Download all", scale=2, min_width=160, elem_id="shoot-download"
                        )
                    download_column = gr.Column(min_width=0)
            review_panel = Panel(context.scheduler, "review", is_stoppable=False)
            self._editor = create_editor_output(review_panel)
            self._grid = create_html_output("review-grid", "openShootPhoto")
        inputs = {"upload_paths": files, "mode": target}
        shoot_panel.bind(self._process_uploads, inputs)
        shoot_panel.request_on(self._continue_button.click)
        review_panel.bind(
            self._show_results,
            inputs,
            [self._editor, self._grid, self._continue_button, self._download],
            depends_on=[shoot_panel],
        )
        with download_column:
            bind_download(
                context,
                self._download,
                self._write_archive,
                {"mode": target, "output_format": output_format},
                review_panel,
            )

    def _process_uploads(self, job: PanelJob, upload_paths: list[str] | None, mode: Mode) -> None:
        if upload_paths:
            self._get_session(job).process_uploads(job, self._context.registry, upload_paths, mode)

    def _show_results(
        self, job: PanelJob, upload_paths: list[str] | None, mode: Mode
    ) -> PanelResult | None:
        session = self._get_session(job)
        if not upload_paths:
            return None
        if upload_paths != session.uploads.paths:  # stopped or refused before the first photo
            return PanelResult({self._continue_button: gr.update(visible=True)})
        results, editor_html = session.list_results(mode), ""
        for file, result in results:
            editor_html += self._update_result(job, file, result)
        cards = [_render_card(file, result) for file, result in results]
        sentences = [describe_counts(Counter(category for category, _ in cards))] * bool(cards)
        if pending_count := len(session.uploads.files) - len(results):
            sentences.append(f"Not processed yet: {pending_count}.")
        if skipped_count := session.uploads.skipped_count:
            sentences.append(f"Files left out because they are not photos: {skipped_count}.")
        values = {
            self._editor: editor_html,
            self._grid: f"<style>{GRID_CSS}</style>{render_review_grid(cards)}",
            self._continue_button: gr.update(visible=pending_count > 0),
        }
        return PanelResult(
            values | ({self._download: True} if results else {}), " ".join(sentences)
        )

    def _update_result(self, job: PanelJob, file: ShootFile, result: ShootResult) -> str:
        """Apply the requested touch-ups. Return the editor's HTML if the photo is open in it."""
        if (draft := result.draft) is None:
            return ""
        is_open = draft.id == job.parameters.get("draftId")
        if not is_open and draft.strokes == result.shown_strokes:
            return ""
        request = TouchUpRequest.from_job(job, draft) or TouchUpRequest(draft.strokes)
        with occupy_worker(job, draft.photo_path):
            original = draft.read_photo()
            removal, editor_html = request.apply(job, self._context.registry, draft, original)
            result.update_crops(original, removal)
        title = f"<b>{escape(str(file.name))}</b><button data-close>Close</button>"
        return f'<div class="touch-up-tools title">{title}</div>{editor_html}' * is_open

    def _write_archive(self, job: PanelJob, mode: Mode, output_format: OutputFormat) -> Path:
        return self._get_session(job).write_archive(job, mode, OutputOptions(output_format))

    def _get_session(self, job: PanelJob) -> ShootSession:
        return self._context.sessions.get_or_create("shoot", job.visitor_id, ShootSession)


def _render_card(file: ShootFile, result: ShootResult) -> tuple[Category, str]:
    card, draft = result.create_card(file), result.draft
    button = (
        f'<button data-draft-id="{draft.id}">Touch up</button>' if draft and draft.faces else ""
    )
    urls = [[get_file_url(path) for path in paths] for paths in result.crop_paths]
    return card.category, card.render(urls, button, is_lazy=True)
