"""The mask segmentation tab."""

from collections.abc import Iterator

import gradio as gr
import numpy as np
import PIL.Image

from rgdm.models.segmenter import FACE_MASK, GLASSES
from rgdm.options import SegmentationModel
from rgdm.pipelines.messages import describe_segmentation
from rgdm.pipelines.segmentation import SegmentationResult, segment
from rgdm.preprocessing.image_io import read_image, write_label_map
from rgdm.ui.components import (
    PhotoInput,
    create_download_button,
    create_html_output,
    create_image_input,
    create_report_accordion,
)
from rgdm.ui.figures import render_annotated_image, render_image, render_lines, write_preview
from rgdm.ui.mask_editor import MaskEditor
from rgdm.ui.masks import list_classes, read_class_map, read_target_mask
from rgdm.ui.panel import Action, Panel, PanelJob, PanelResult, run_javascript
from rgdm.ui.removal_tab import RemovalTab
from rgdm.ui.sessions import AppContext
from rgdm.ui.uploads import derive_output_path
from rgdm.ui.workload import occupy_worker
from rgdm.utils.label_visualization import CLASS_NAMES, HEX_COLORS, overlay_labels
from rgdm.utils.mask_metrics import compute_mask_metrics
from rgdm.utils.visualization import gray_to_rgb

EXAMPLE_NAMES = ("hopper.jpg", "hopper-mask.jpg", "collins-mask.jpg", "collins-sunglasses.jpg")
LEGEND = " &nbsp; ".join(
    f'<span style="color:{HEX_COLORS[label]}">■</span> {CLASS_NAMES[label]}'
    for label in (GLASSES, FACE_MASK)
)
ALL_CLASSES = 0


class SegmentationTab:
    def __init__(self, context: AppContext, removal_tab: RemovalTab, tabs: gr.Tabs) -> None:
        with gr.Row():
            with gr.Column(min_width=260):
                photo = PhotoInput("segmentation", EXAMPLE_NAMES)
                photo.convert_unsupported_formats(context)
                gr.HTML(LEGEND)
                sam_button = gr.Button("Compare with SAM", variant="primary")
                gr.Markdown(
                    "SAM takes seconds, and downloads 375 MB on first use. Click a result to "
                    "prompt it yourself."
                )
                gr.Radio(
                    list(CLASS_NAMES[1:]),
                    value=CLASS_NAMES[GLASSES],
                    label="A click marks",
                    interactive=True,
                    elem_id="sam-click-label",
                )
                ground_truth = GroundTruthInput(context)
            unet = ModelColumn(context, "unet", "U-Net", "Pick a photo.", ground_truth)
            sam = ModelColumn(context, "sam", "SAM", "Press “Compare with SAM”.", ground_truth)
        MaskEditor(context, photo.image, unet.panel, unet.labels_download, removal_tab, tabs)
        create_report_accordion("segmentation", "Measured on the dev set")

        unet.bind(photo.image, on_change="run")
        sam.bind(photo.image, on_change="clear")
        sam.panel.request_on(photo.image.change, action="clear", clicks={})
        sam.panel.request_on(sam_button.click, clicks={})
        unet.panel.reveal_on(photo.image.change, photo=photo.image, selector="#unet-result")
        sam.panel.reveal_on(sam_button.click, photo=photo.image, selector="#sam-result")
        run_javascript(photo.image.change, "() => null", outputs=[ground_truth.mask])


class GroundTruthInput:
    """A true mask, and the choice of which of its classes is compared with which prediction."""

    def __init__(self, context: AppContext) -> None:
        with gr.Accordion("Score against a true mask", open=False):
            self.mask = create_image_input(
                "True mask", sources=["upload"], height=200, elem_id="true-mask"
            )
            self.target_class = gr.Dropdown(
                label="Class of the true mask",
                info="In a JPEG, near-black noise counts as black.",
                filterable=False,
                interactive=True,
                visible=False,
            )
            self.predicted_class = gr.Radio(
                [
                    ("both", ALL_CLASSES),
                    *((CLASS_NAMES[label], label) for label in (GLASSES, FACE_MASK)),
                ],
                value=ALL_CLASSES,
                label="Compare it with the predicted",
            )
        self.panel = Panel(context.scheduler, "true-classes", is_stoppable=False)
        self.panel.bind(self._list_classes, {"mask_path": self.mask}, [self.target_class])

    def _list_classes(self, job: PanelJob, mask_path: str | None) -> PanelResult | None:
        if mask_path is None:
            return None
        with occupy_worker(job, mask_path):
            classes = list_classes(read_class_map(mask_path))
        choices = [("anything not black", ALL_CLASSES), *(classes if len(classes) > 1 else [])]
        return PanelResult(
            {self.target_class: gr.update(choices=choices, value=ALL_CLASSES, visible=True)}
        )


class ModelColumn:
    """One model's label map, downloads and score. Rescoring does not run the model again."""

    def __init__(
        self,
        context: AppContext,
        model: SegmentationModel,
        title: str,
        placeholder: str,
        ground_truth: GroundTruthInput,
    ) -> None:
        self._registry, self._model, self._ground_truth = context.registry, model, ground_truth
        with gr.Column(min_width=260, elem_id=f"{model}-result"):
            gr.Markdown(f"### {title}")
            self.panel = Panel(context.scheduler, model, placeholder)
            self._overlay = create_html_output(f"{model}-overlay", "addSamPoint")
            with gr.Column(elem_id=f"{model}-summary"):
                self._summary = create_html_output(f"{model}-coverage")
                self._score_panel = Panel(context.scheduler, f"{model}-score", is_stoppable=False)
            self._binary_map = create_html_output(f"{model}-binary", elem_classes=["binary-map"])
            with gr.Row():
                self._downloads = [
                    create_download_button(label, size="sm", min_width=80)
                    for label in ("Labels", "Binary map", "Overlay")
                ]
        self.labels_download = self._downloads[0]

    def bind(self, photo: gr.Image, on_change: Action) -> None:
        self.panel.bind(
            self._segment_photo,
            {"photo_path": photo},
            [self._overlay, self._summary, self._binary_map, *self._downloads],
            on_change=on_change,
        )
        self._score_panel.bind(
            _score_labels,
            {
                "labels_path": self.labels_download,
                "mask_path": self._ground_truth.mask,
                "target_class": self._ground_truth.target_class,
                "predicted_class": self._ground_truth.predicted_class,
            },
            depends_on=[self.panel, self._ground_truth.panel],
        )

    def _segment_photo(self, job: PanelJob, photo_path: str | None) -> PanelResult | None:
        if photo_path is None:
            return None
        clicks = job.parameters.get("clicks", {})
        with occupy_worker(job, photo_path, is_long=self._model == "sam"):
            image = read_image(photo_path).rgb
            result = segment(image, self._model, clicks=clicks, registry=self._registry)
            binary_map = (result.labels > 0).view(np.uint8) * 255
            overlay = overlay_labels(image, result.labels)
            paths = [
                derive_output_path(photo_path, f".{self._model}-{kind}.png")
                for kind in ("labels", "binary", "overlay")
            ]
            result.save(paths[0])
            write_label_map(binary_map, paths[1])
            write_label_map(overlay, paths[2])
            points = np.array([point for points in clicks.values() for point in points])
            values = {
                self._overlay: render_annotated_image(overlay, "Labels on the photo", points),
                self._summary: render_lines(_describe_result(result)),
                self._binary_map: render_image(
                    write_preview(gray_to_rgb(binary_map), is_lossless=True), "Binary map"
                ),
            }
        return PanelResult(values | dict(zip(self._downloads, paths, strict=True)))


def _describe_result(result: SegmentationResult) -> Iterator[str]:
    yield describe_segmentation(result.as_json())
    for number, occlusions in enumerate(result.faces, start=1):
        coverages = [
            f"{CLASS_NAMES[label]} {fraction:.0%}"
            for label in (GLASSES, FACE_MASK)
            if (fraction := occlusions.get_covered_fraction(label))
        ]
        if coverages:
            yield f"Share of face {number} covered: {', '.join(coverages)}."
    if result.faces:
        yield f"Time: {1000 * result.seconds:,.0f} ms."


def _score_labels(
    job: PanelJob,
    labels_path: str | None,
    mask_path: str | None,
    target_class: int | None,
    predicted_class: int,
) -> PanelResult | None:
    if labels_path is None or mask_path is None:
        return None
    with occupy_worker(job, mask_path), PIL.Image.open(labels_path) as file:
        labels = np.asarray(file)
        prediction = labels == predicted_class if predicted_class else labels > 0
        target = read_target_mask(mask_path, target_class, labels.shape)
        metrics = compute_mask_metrics(prediction, target)
    return PanelResult(
        message=f"Accuracy {metrics.accuracy:.1%}, IoU {metrics.iou:.3f}, Dice {metrics.dice:.3f}."
    )
