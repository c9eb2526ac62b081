"""Brush and eraser for a glasses mask, which is then sent to the removal tab.

Gradio offsets a layer whose size differs from its canvas, so each photo is fitted to the canvas.
"""

from typing import Any

import cv2
import gradio as gr
import numpy as np
import PIL.Image

from rgdm.models.segmenter import GLASSES
from rgdm.preprocessing.alignment import (
    get_similarity_transform,
    invert_transform,
    warp_image,
    warp_mask,
)
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.image_io import read_image, write_label_map
from rgdm.preprocessing.types import Affine, Image, Mask
from rgdm.ui.figures import write_preview
from rgdm.ui.panel import Panel, PanelJob, PanelResult
from rgdm.ui.removal_tab import RemovalTab
from rgdm.ui.sessions import AppContext
from rgdm.ui.uploads import derive_output_path
from rgdm.ui.workload import occupy_worker
from rgdm.utils.label_visualization import HEX_COLORS, PALETTE

CANVAS_SIZE = 1024, 1024
LAYER_ALPHA = 140
PAINTED_ALPHA_THRESHOLD = 32


class MaskEditor:
    """Starts from the glasses in `labels_download`, the label map that `labels_panel` wrote."""

    def __init__(
        self,
        context: AppContext,
        photo: gr.Image,
        labels_panel: Panel,
        labels_download: gr.DownloadButton,
        removal_tab: RemovalTab,
        tabs: gr.Tabs,
    ) -> None:
        self._removal_tab, self._tabs = removal_tab, tabs
        gr.Markdown(
            "### Correct the glasses mask\nPaint and erase around the eyes, then send the mask "
            "to the removal tab. The bin empties the mask."
        )
        editor_panel = Panel(context.scheduler, "editor", is_stoppable=False)
        self._editor = gr.ImageEditor(
            label="Glasses mask",
            sources=(),
            transforms=(),
            layers=False,
            format="png",
            height=640,
            canvas_size=CANVAS_SIZE,
            buttons=[],
            brush=gr.Brush(default_size=12, colors=[HEX_COLORS[GLASSES]], color_mode="fixed"),
            interactive=True,
            elem_id="mask-editor",
        )
        with gr.Row():
            reset_button = gr.Button("Restore the U-Net's mask")
            send_button = gr.Button("Remove glasses with this mask", variant="primary")
        send_panel = Panel(context.scheduler, "send-mask")

        editor_panel.bind(
            self._load_editor,
            {"photo_path": photo, "labels_path": labels_download},
            [self._editor],
            depends_on=[labels_panel],
            controls=[send_button],
        )
        editor_panel.request_on(photo.change, reset_button.click, is_empty=False)
        editor_panel.request_on(self._editor.clear, is_empty=True)
        send_panel.bind(
            self._send_mask,
            {"photo_path": photo, "editor_value": self._editor},
            on_change=None,
            targets=[removal_tab.photo.image, removal_tab.mask, tabs],
        )
        send_panel.request_on(send_button.click)
        send_panel.request_on(photo.change, action="clear")

    def _load_editor(
        self, job: PanelJob, photo_path: str | None, labels_path: str | None
    ) -> PanelResult | None:
        if photo_path is None or labels_path is None:
            return None
        with occupy_worker(job, photo_path), PIL.Image.open(labels_path) as labels:
            mask = (np.asarray(labels) == GLASSES) & (not job.parameters.get("is_empty"))
            return PanelResult(
                {self._editor: create_editor_value(read_image(photo_path).rgb, mask)}
            )

    def _send_mask(
        self, job: PanelJob, photo_path: str | None, editor_value: dict[str, Any] | None
    ) -> PanelResult:
        if photo_path is None:
            raise InputError("Choose a photo first.")
        with occupy_worker(job, photo_path):
            mask = extract_mask(editor_value or {}, read_image(photo_path).rgb.shape)
            mask_path = derive_output_path(photo_path, ".mask.png")
            write_label_map(mask.view(np.uint8) * 255, mask_path)
        return PanelResult(
            {
                self._removal_tab.photo.image: photo_path,
                self._removal_tab.mask: str(mask_path),
                self._tabs: gr.update(selected="removal"),
            }
        )


def create_editor_value(image: Image, mask: Mask) -> dict[str, Any]:
    to_canvas = _get_canvas_transform(image.shape)
    background = warp_image(image, to_canvas, CANVAS_SIZE, cv2.BORDER_CONSTANT)
    canvas_mask = warp_mask(mask, to_canvas, CANVAS_SIZE) > 0.5
    layer = canvas_mask[..., None] * np.array([*PALETTE[GLASSES], LAYER_ALPHA], np.uint8)
    return {"background": str(write_preview(background)), "layers": [layer], "composite": None}


def extract_mask(editor_value: dict[str, Any], shape: tuple[int, ...]) -> Mask:
    """Invert `create_editor_value` for a photo of `shape`."""
    layers = [layer[..., 3] > PAINTED_ALPHA_THRESHOLD for layer in editor_value.get("layers", [])]
    if not np.any(layers):
        raise InputError("The mask is empty. Paint over the glasses first.")
    to_photo = invert_transform(_get_canvas_transform(shape))
    return warp_mask(np.any(layers, axis=0), to_photo, (shape[1], shape[0])) > 0.5


def _get_canvas_transform(shape: tuple[int, ...]) -> Affine:
    photo_size, canvas_size = np.array(shape[1::-1]), np.array(CANVAS_SIZE)
    scale = float((canvas_size / photo_size).min())
    return get_similarity_transform((photo_size - 1) / 2, (canvas_size - 1) / 2, scale, 0)
