"""The glasses removal tab."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from rgdm.options import DEFAULT_STEPS, MAX_RESAMPLING, MAX_SEED, MAX_STEPS, Mode, RemovalOptions
from rgdm.pipelines.messages import describe_removal
from rgdm.pipelines.removal.types import RemovalResult, merge_review_reasons
from rgdm.pipelines.review_grid import PASSPORT_NOTICE, render_review_reasons
from rgdm.preprocessing.clip_io import detect_clip_suffix
from rgdm.preprocessing.formats import OutputFormat, OutputOptions
from rgdm.preprocessing.image_io import ImageData
from rgdm.ui.ablation_view import AblationView
from rgdm.ui.analysis_cache import analyze_photo
from rgdm.ui.components import (
    PhotoInput,
    bind_download,
    create_download_button,
    create_format_dropdown,
    create_html_output,
    create_image_input,
    create_target_radio,
)
from rgdm.ui.drafts import Draft
from rgdm.ui.face_picker import FacePicker
from rgdm.ui.figures import write_preview
from rgdm.ui.masks import describe_user_mask
from rgdm.ui.panel import Panel, PanelJob, PanelResult, run_javascript
from rgdm.ui.removal_job import RemovalRequest, run_removal
from rgdm.ui.removal_views import write_face_view
from rgdm.ui.sessions import AppContext
from rgdm.ui.shoot_section import ShootSection
from rgdm.ui.touch_up_editor import (
    TouchUpRequest,
    create_editor_output,
    list_shown_faces,
    render_editor,
)
from rgdm.ui.variations import Variation, VariationCache, render_variations
from rgdm.ui.video_section import VideoSection
from rgdm.ui.workload import occupy_worker

EXAMPLE_NAMES = ("hopper.jpg", "collins-sunglasses.jpg", "collins-glasses.jpg")
PLACEHOLDER = (
    "Drop in a photo of someone wearing glasses, or pick an example. "
    "For many photos or a video, see the sections below."
)
NO_SELECTION_MESSAGE = "No face is selected, so nothing was changed."
ANIMATION_MESSAGE = (
    "This is an animation, and only its first frame was used. “Video or animation” below edits all."
)
MODES = [("Keep the real eyes", "keep-eyes"), ("Generate everything, as in the paper", "paper")]


class RemovalTab:
    """Attributes `photo`, `mask` and `panel` receive the segmentation tab's mask."""

    def __init__(self, context: AppContext) -> None:
        self._context = context
        with gr.Row():
            with gr.Column(scale=2):
                self.photo = PhotoInput("removal", EXAMPLE_NAMES)
                face_picker = FacePicker(context, self.photo)
                target = create_target_radio("What to remove")
                with gr.Row():
                    run_button = gr.Button("Remove glasses", variant="primary", min_width=140)
                    variation_button = gr.Button("Another variation", min_width=140)
                seed = gr.Number(
                    0,
                    label="Seed",
                    precision=0,
                    minimum=0,
                    maximum=MAX_SEED,
                    elem_id="removal-seed",
                )
                with gr.Accordion("Your own eyes behind sunglasses", open=False):
                    gr.Markdown(
                        "Add photos of the same person without glasses. Where the lenses hide "
                        "the eyes, these supply them."
                    )
                    references = gr.File(
                        label="Reference photos",
                        file_count="multiple",
                        height=180,
                        elem_id="removal-references",
                    )
                with gr.Accordion("Advanced", open=False):
                    mode = gr.Radio(
                        MODES, value="keep-eyes", label="Mode", info="For removing the glasses."
                    )
                    landmarks = gr.Checkbox(True, label="Use eye landmarks")
                    steps = gr.Slider(
                        1,
                        MAX_STEPS,
                        DEFAULT_STEPS,
                        step=1,
                        label="Steps",
                        info="The paper takes 250.",
                    )
                    resampling = gr.Slider(
                        1, MAX_RESAMPLING, 1, step=1, label="Resampling", info="Runs of each step."
                    )
                    self.mask = create_image_input(
                        "Your own glasses mask",
                        sources=["upload"],
                        height=200,
                        elem_id="removal-mask",
                    )
            with gr.Column(scale=3, elem_id="removal-result"):
                self.panel = Panel(context.scheduler, "removal", PLACEHOLDER)
                self._review = create_html_output("removal-review")
                self._face_slider = _create_comparison_slider("removal-face-view")
                self._photo_slider = _create_comparison_slider("removal-photo-view")
                self._editor = create_editor_output(self.panel)
                with gr.Row():  # `app.css` switches between the views, so these need no request
                    _create_view_toggle("Touch up with a brush", "removal-brush")
                    _create_view_toggle("Show the whole photo", "removal-zoom")
                self._variations = create_html_output("removal-variations", "selectVariation")
                self._discard_mask_button = gr.Button("Discard my mask", size="md", visible=False)
                with gr.Row(equal_height=True):
                    output_format = create_format_dropdown("Format")
                    self._download = create_download_button(
                        "Download at full size", scale=2, min_width=200, elem_id="removal-download"
                    )
                bind_download(
                    context,
                    self._download,
                    self._write_download,
                    {"target": target, "output_format": output_format},
                    self.panel,
                )
                gr.Markdown(PASSPORT_NOTICE)

        ShootSection(context)
        VideoSection(context)
        sampler_inputs = {
            "photo_path": self.photo.image,
            "mask_path": self.mask,
            "steps": steps,
            "resampling": resampling,
            "seed": seed,
        }
        ablation = AblationView(context, sampler_inputs, self.panel)
        face_picker.bind(self.mask, [self.panel, ablation.panel])
        self.panel.bind(
            self._remove_glasses,
            sampler_inputs
            | {
                "reference_paths": references,
                "mode": mode,
                "landmarks": landmarks,
                "target": target,
            },
            [
                self._review,
                self._editor,
                self._face_slider,
                self._photo_slider,
                self._variations,
                self._discard_mask_button,
                self._download,
            ],
        )
        self.panel.request_on(run_button.click)
        self.panel.reveal_on(
            self.photo.image.change,
            run_button.click,
            variation_button.click,
            photo=self.photo.image,
            selector="#removal-result",
        )
        run_javascript(
            variation_button.click, f"(seed) => rgdm.getNextSeed(seed, {MAX_SEED})", [seed], [seed]
        )
        run_javascript(
            target.change,
            "(target) => `Remove ${target === 'glare' ? 'glare' : 'glasses'}`",
            [target],
            [run_button],
        )
        for listener in (*self.photo.user_listeners, self._discard_mask_button.click):
            # Clearing an empty mask would fire its `change`, which restarts the panels.
            source = "(mask) => mask ? null : {__type__: 'update'}"
            run_javascript(listener, source, [self.mask], [self.mask])

    def _remove_glasses(
        self,
        job: PanelJob,
        photo_path: str | None,
        mask_path: str | None,
        reference_paths: list[str] | None,
        mode: Mode,
        landmarks: bool,
        steps: int,
        resampling: int,
        seed: int | None,
        target: Mode,
    ) -> PanelResult | None:
        face_indices = job.parameters.get("faces")
        if photo_path is None:
            return None
        if face_indices == []:
            return PanelResult(message=NO_SELECTION_MESSAGE)
        mode = target if target == "glare" else mode
        options = RemovalOptions(mode, landmarks, steps, seed or 0, resampling)
        request = RemovalRequest(
            photo_path, options, mask_path, face_indices, reference_paths or []
        )
        variations = self._get_cache(job).select(request)
        values: dict[Any, Any] = {self._discard_mask_button: gr.update(visible=bool(mask_path))}
        registry = self._context.registry
        if options.seed not in variations:
            analyze_faces = partial(analyze_photo, self._context, job, photo_path)
            with run_removal(job, registry, request, analyze_faces) as (original, result):
                message = describe_removal(result.as_json())
                if mask_path and result.faces:
                    analysis = analyze_faces(original.rgb)
                    message += f" {describe_user_mask(mask_path, original.rgb, registry, analysis)}"
                if detect_clip_suffix(Path(photo_path)):
                    message += f" {ANIMATION_MESSAGE}"
                if result.status != "removed":
                    return PanelResult(values, message)
                variations[options.seed] = _create_variation(photo_path, original, result, message)
        variation = variations[options.seed]
        touch_up = TouchUpRequest.from_job(job, variation.draft)
        if touch_up or variation.draft.strokes != variation.shown_strokes:  # after a cancelled job
            touch_up = touch_up or TouchUpRequest(variation.draft.strokes)
            variation = variations[options.seed] = self._touch_up(job, variation, touch_up)
        reasons = render_review_reasons(merge_review_reasons(variation.draft.faces))
        values |= {
            self._review: reasons and f"<b>Needs review</b>{reasons}",
            self._editor: variation.editor_html,
            self._face_slider: tuple(map(str, variation.face_paths)),
            self._photo_slider: tuple(map(str, variation.photo_paths)),
            self._variations: render_variations(variations, options.seed),
            self._download: True,
        }
        return PanelResult(values, variation.message, context=variation.draft.id)

    def _touch_up(self, job: PanelJob, variation: Variation, request: TouchUpRequest) -> Variation:
        draft = variation.draft
        with occupy_worker(job, draft.photo_path):
            result, editor_html = request.apply(
                job, self._context.registry, draft, draft.read_photo()
            )
            image = result.image_data
            face_view = write_face_view(image, list_shown_faces(draft))
            return replace(
                variation,
                face_paths=(variation.face_paths[0], face_view.path),
                photo_paths=(variation.photo_paths[0], write_preview(image.rgb, image)),
                editor_html=editor_html,
                shown_strokes=draft.strokes,
            )

    def _write_download(self, job: PanelJob, target: Mode, output_format: OutputFormat) -> Path:
        # It takes no worker, because the visitor's ablation can hold theirs for minutes.
        draft = self._get_cache(job).get_draft(job.parameters.get("upstream"))
        stem_suffix = "-no-glare" if target == "glare" else "-no-glasses"
        return draft.write_download(OutputOptions(output_format), stem_suffix)

    def _get_cache(self, job: PanelJob) -> VariationCache:
        return self._context.sessions.get_or_create("variations", job.visitor_id, VariationCache)


def _create_variation(
    photo_path: str, original: ImageData, result: RemovalResult, message: str
) -> Variation:
    draft = Draft(photo_path, result)
    before, after = (
        write_face_view(image, list_shown_faces(draft)) for image in (original, result.image_data)
    )
    photo_paths = write_preview(original.rgb, original), write_preview(result.image, original)
    return Variation(
        draft, message, (before.path, after.path), photo_paths, render_editor(draft, after)
    )


def _create_view_toggle(label: str, element_id: str) -> None:
    gr.Checkbox(label=label, container=False, interactive=True, elem_id=element_id)


def _create_comparison_slider(element_id: str) -> gr.ImageSlider:
    return gr.ImageSlider(
        label="Before and after",
        format="png",
        interactive=False,
        buttons=["fullscreen"],
        max_height=520,
        elem_id=element_id,
    )
