"""The preprocessing comparison tab."""

import json
import zipfile
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import gradio as gr

from rgdm.pipelines.illumination import (
    IlluminationInput,
    IlluminationResult,
    measure_stability,
    preprocess,
)
from rgdm.preprocessing.illumination import (
    DEFAULT_PARAMETERS,
    TITLES,
    IlluminationParameters,
    compute_histogram,
)
from rgdm.ui.components import (
    PhotoInput,
    create_download_button,
    create_html_output,
    create_report_accordion,
)
from rgdm.ui.figures import render_area_chart, render_figure, render_grid
from rgdm.ui.panel import Panel, PanelJob, PanelResult
from rgdm.ui.sessions import AppContext
from rgdm.ui.uploads import derive_output_path
from rgdm.ui.workload import occupy_worker

GRID_IMAGE_SIZE = 400
HISTOGRAM_BIN_COUNT = 64
SETTINGS_FILE_NAME = "settings.json"


@dataclass
class GridInputCache:
    """One visitor's downsampled photo, so that moving a slider neither decodes nor detects."""

    photo_path: str | None = None
    source: IlluminationInput | None = None


class PreprocessingTab:
    def __init__(self, context: AppContext) -> None:
        self._context = context
        with gr.Row():
            with gr.Column(scale=1, min_width=280):
                photo = PhotoInput("preprocessing", ("collins.jpg", "hopper.jpg"))
                photo.convert_unsupported_formats(context)
                with gr.Accordion("Relight"):
                    direction = gr.Slider(0, 360, 0, step=5, label="Light direction, in degrees")
                    strength = gr.Slider(0, 0.95, 0, step=0.05, label="Strength of the shadow")
                with gr.Accordion("Parameters", open=False):
                    gr.Markdown(
                        "σ is in eye distances. The CNNs keep the values that they were trained "
                        "with."
                    )
                    parameter_sliders = {
                        parameter.name: gr.Slider(
                            parameter.metadata["low"],
                            parameter.metadata["high"],
                            getattr(DEFAULT_PARAMETERS, parameter.name),
                            step=0.005,
                            label=parameter.metadata["label"],
                        )
                        for parameter in fields(IlluminationParameters)
                    }
            with gr.Column(scale=3, elem_id="preprocessing-result"):
                grid_panel = Panel(
                    context.scheduler,
                    "preprocessing",
                    "Pick a photo to compare eight methods on it.",
                )
                self._grid = create_html_output("preprocessing-grid")
                gr.Markdown(
                    "“Male label” is a small CNN's guess, from appearance, at a data set's "
                    "binary label. It is here to compare the methods, and says nothing about "
                    "anyone's gender. “Stability” is the correlation of the face before and "
                    "after relighting."
                )
                with gr.Row():
                    archive_button = gr.Button("Make full-size results")
                    self._download = create_download_button(
                        "Download the zip", elem_id="preprocessing-download"
                    )
                archive_panel = Panel(context.scheduler, "archive")
        create_report_accordion(
            "preprocessing", "Measured on the dev set, beside the paper's table"
        )

        inputs = {"photo_path": photo.image, "direction": direction, "strength": strength}
        grid_panel.bind(self._render_grid, inputs | parameter_sliders, [self._grid])
        grid_panel.reveal_on(
            photo.image.change, photo=photo.image, selector="#preprocessing-result"
        )
        archive_panel.bind(
            self._write_archive, inputs | parameter_sliders, [self._download], on_change="restart"
        )
        archive_panel.request_on(archive_button.click)

    def _render_grid(
        self,
        job: PanelJob,
        photo_path: str | None,
        direction: float,
        strength: float,
        **values: float,
    ) -> PanelResult | None:
        if photo_path is None:
            return None
        registry, parameters = self._context.registry, IlluminationParameters(**values)
        cache = self._context.sessions.get_or_create("grid-input", job.visitor_id, GridInputCache)
        job.acquire_worker()
        if cache.source is None or cache.photo_path != photo_path:
            with occupy_worker(job, photo_path):
                full_size = IlluminationInput.from_image(photo_path, registry)
                cache.photo_path, cache.source = photo_path, full_size.downsample(GRID_IMAGE_SIZE)
        source = cache.source
        results = preprocess(
            source.relight(direction, strength), parameters=parameters, registry=registry
        )
        figures = [
            _render_result(
                result, measure_stability(source, result, parameters) if strength else None
            )
            for result in results
        ]
        message = "No face was found, so only the filters ran." if source.landmarks is None else ""
        return PanelResult({self._grid: render_grid(figures, is_wide=True)}, message)

    def _write_archive(
        self,
        job: PanelJob,
        photo_path: str | None,
        direction: float,
        strength: float,
        **values: float,
    ) -> PanelResult:
        if photo_path is None:
            return PanelResult(message="Choose a photo first.")
        registry, parameters = self._context.registry, IlluminationParameters(**values)
        settings = {
            "photo": Path(photo_path).name,
            "relight": {"degrees": direction, "strength": strength},
            "parameters": asdict(parameters),
        }
        report_progress = job.create_progress_callback("Writing full-size results")
        archive_path = derive_output_path(photo_path, "-preprocessed.zip")
        with occupy_worker(job, photo_path), zipfile.ZipFile(archive_path, "w") as archive:
            source = IlluminationInput.from_image(photo_path, registry).relight(direction, strength)
            results = preprocess(source, parameters=parameters, registry=registry)
            for index, result in enumerate(results):
                report_progress(index / len(results))
                image_path = archive_path.with_name(f"{result.method}.png")
                result.save(image_path)
                archive.write(image_path, image_path.name)
                image_path.unlink()
            archive.writestr(SETTINGS_FILE_NAME, json.dumps(settings, indent=2))
        return PanelResult(
            {self._download: archive_path},
            f"The zip is ready. Its {SETTINGS_FILE_NAME} records the current settings.",
        )


def _render_result(result: IlluminationResult, stability: float | None) -> str:
    lines = [f"{1000 * result.seconds:.1f} ms at this size"]
    if result.male is not None:
        lines.append(f"Male label: {result.male:.0%}")
    if stability is not None:
        lines.append(f"Stability: {stability:.2f}")
    histogram = compute_histogram(result.picture).reshape(HISTOGRAM_BIN_COUNT, -1).sum(axis=1)
    chart = render_area_chart(histogram, "Histogram")
    return render_figure(result.picture, TITLES[result.method], lines, chart)
