"""The removal tab's ablation: without and with eye landmarks, side by side."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from gradio.components import Component

from rgdm.pipelines.ablation import AblationArm, AblationResult, ablate
from rgdm.pipelines.ablation_files import save_ablation
from rgdm.preprocessing.alignment import invert_transform, transform_points
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.image_io import read_image
from rgdm.ui.analysis_cache import analyze_photo
from rgdm.ui.components import (
    bind_download,
    create_download_button,
    create_html_output,
    create_report_accordion,
)
from rgdm.ui.figures import render_annotated_image, render_figure, render_grid
from rgdm.ui.panel import Panel, PanelJob, PanelResult
from rgdm.ui.sessions import AppContext
from rgdm.ui.uploads import derive_output_path
from rgdm.ui.workload import LONG_JOB_PASS_COUNT, occupy_worker
from rgdm.utils.label_visualization import PALETTE
from rgdm.utils.visualization import overlay_mask


class AblationView:
    """Runs after `removal_panel`, if that has a result."""

    def __init__(
        self, context: AppContext, sampler_inputs: Mapping[str, Component], removal_panel: Panel
    ) -> None:
        self._context = context
        gr.Markdown(
            "### What the eye landmarks do\nBoth results use the paper's mode and the same noise, "
            "so their eyes are invented. They show the largest selected face. The green rings are "
            "the target eye points: **click a picture to move the nearer one.**"
        )
        with gr.Row(equal_height=True):
            reset_button = gr.Button("Reset the eye points", size="md", scale=0, min_width=200)
            self._download = create_download_button(
                "Download the figure",
                size="md",
                scale=0,
                min_width=200,
                elem_id="ablation-download",
            )
            self.panel = Panel(context.scheduler, "ablation")
        bind_download(context, self._download, self._write_archive, sampler_inputs, self.panel)
        self._arms = create_html_output("ablation", "moveEyeTarget")
        self._steps = create_html_output("ablation-strip")
        create_report_accordion("removal", "Measured on the dev set")
        self.panel.bind(
            self._show_ablation,
            sampler_inputs,
            [self._arms, self._steps, self._download],
            depends_on=[removal_panel],
        )
        self.panel.request_on(reset_button.click, eyes=None)

    def _show_ablation(self, job: PanelJob, **inputs: Any) -> PanelResult | None:
        if inputs["photo_path"] is None or job.parameters.get("upstream") is None:
            return None
        selection = {key: job.parameters.get(key) for key in ("eyes", "faces")}
        with self._run_ablation(job, selection, **inputs) as result:
            values = {
                self._arms: _render_arms(result),
                self._steps: _render_steps(result),
                self._download: True,
            }
        return PanelResult(values, context=selection)

    def _write_archive(self, job: PanelJob, **inputs: Any) -> Path:
        """Repeat the ablation, which is deterministic, so that no page holds one in memory."""
        path = derive_output_path(inputs["photo_path"], "-ablation.zip")
        with (
            self._run_ablation(job, job.parameters["upstream"], **inputs) as result,
            zipfile.ZipFile(path, "w") as archive,
        ):
            for file_path in save_ablation(result, path.parent, path.stem):
                archive.write(file_path, file_path.name)
                file_path.unlink()
        return path

    @contextmanager
    def _run_ablation(
        self,
        job: PanelJob,
        selection: Mapping[str, Any],
        photo_path: str,
        mask_path: str | None,
        steps: int,
        resampling: int,
        seed: int | None,
    ) -> Iterator[AblationResult]:
        """Yield the result for the `eyes` and `faces` of `selection`, with its memory reserved."""
        with occupy_worker(job, photo_path, is_long=2 * steps * resampling > LONG_JOB_PASS_COUNT):
            image = read_image(photo_path)
            result = ablate(
                image,
                eyes=selection["eyes"],
                steps=steps,
                seed=seed or 0,
                resampling=resampling,
                mask=mask_path,
                faces=selection["faces"],
                analysis=analyze_photo(self._context, job, photo_path, image.rgb),
                registry=self._context.registry,
                progress=job.create_progress_callback("Denoising both arms"),
            )
            if result is None:
                raise InputError("No selected face wears glasses.")
            yield result


def _render_arms(result: AblationResult) -> str:
    eyes = transform_points(result.eyes, invert_transform(result.to_view))
    baseline, guided = result.without_landmarks, result.with_landmarks
    views = [
        ("Input", result.image, []),
        ("Mask", overlay_mask(result.image, result.mask, PALETTE[1]), []),
        ("Without landmarks", baseline.image, [_describe_drift(baseline)]),
        ("With landmarks", guided.image, [_describe_drift(guided)]),
    ]
    figures = (
        render_figure(render_annotated_image(image, title, eyes, result.to_view), title, lines)
        for title, image, lines in views
    )
    return render_grid(figures, is_wide=True)


def _render_steps(result: AblationResult) -> str:
    return render_grid(
        render_figure(
            np.vstack([noisy_image, predicted_image]),
            f"Step {step_number} of {result.options.steps}",
            ["noisy input, and its estimate"],
        )
        for step_number, noisy_image, predicted_image in result.strip
    )


def _describe_drift(arm: AblationArm) -> str:
    if arm.drift is None:
        return "No eyes were found."
    return f"Eye drift: {arm.drift:.1%} of the eye distance"
