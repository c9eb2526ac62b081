"""Numbers the faces of a group photo, and lets the user choose which to edit."""

import cv2
import gradio as gr
import numpy as np

from rgdm.pipelines.removal.pipeline import RemovalPipeline
from rgdm.preprocessing.faces import Face
from rgdm.preprocessing.image_io import limit_image_size, read_image
from rgdm.preprocessing.types import Image
from rgdm.ui.analysis_cache import analyze_photo
from rgdm.ui.components import PhotoInput, create_preview, is_displayable
from rgdm.ui.figures import PREVIEW_SIZE
from rgdm.ui.panel import Panel, PanelJob, PanelResult, run_javascript
from rgdm.ui.sessions import AppContext
from rgdm.ui.workload import occupy_worker

BADGE_COLOR = (37, 99, 235)


class FacePicker:
    def __init__(self, context: AppContext, photo: PhotoInput) -> None:
        self._context, self._photo = context, photo
        self._panel = Panel(context.scheduler, "faces", is_stoppable=False, shows_errors=False)
        self._checkboxes = gr.CheckboxGroup(
            label="Faces to edit", visible=False, interactive=True, elem_id="removal-faces"
        )

    def bind(self, mask: gr.Image, panels: list[Panel]) -> None:
        """Keep the `faces` parameter of `panels` equal to the selection; None stands for all."""
        self._panel.bind(
            self._list_faces,
            {"photo_path": self._photo.image, "mask_path": mask},
            [self._checkboxes, self._photo.preview],
        )
        for panel in panels:
            panel.request_on(self._photo.image.change, mask.change, faces=None, eyes=None)
            run_javascript(
                self._checkboxes.input,
                f"(faces) => rgdm.request('{panel.name}', 'run', {{faces, eyes: null}})",
                [self._checkboxes],
            )

    def _list_faces(
        self, job: PanelJob, photo_path: str | None, mask_path: str | None
    ) -> PanelResult | None:
        if photo_path is None:
            return None
        with occupy_worker(job, photo_path):
            analysis = analyze_photo(self._context, job, photo_path)
            if len(analysis) < 2 and is_displayable(photo_path):
                return None
            image = read_image(photo_path).rgb
            pipeline = RemovalPipeline.from_registry(self._context.registry)
            crops = pipeline.crop_faces(image, mask_path, analysis=analysis)
            if len(crops) > 1:
                image = draw_face_numbers(image, list(crops))
            preview = create_preview(photo_path, image)
        indices = [index for index, crop in enumerate(crops.values()) if crop]
        checkboxes = gr.update(
            choices=[(f"Face {index + 1}", index) for index in indices],
            value=indices,
            visible=len(indices) > 1,
        )
        return PanelResult({self._checkboxes: checkboxes, self._photo.preview: preview})


def draw_face_numbers(image: Image, faces: list[Face]) -> Image:
    """Return a copy of at most `PREVIEW_SIZE` pixels, with a numbered badge below each face."""
    preview = limit_image_size(image, PREVIEW_SIZE).copy()
    height, width = preview.shape[:2]
    for number, face in enumerate(faces, start=1):
        left, _, right, bottom = face.box * width / image.shape[1]
        radius = np.clip(
            0.4 * (right - left), 0.017 * max(height, width), 0.03 * max(height, width)
        )
        center = np.clip(
            [(left + right) / 2, bottom + radius], radius, [width - radius, height - radius]
        )
        font, text, thickness = cv2.FONT_HERSHEY_SIMPLEX, str(number), max(1, round(radius / 9))
        font_scale = cv2.getFontScaleFromHeight(font, max(1, round(radius)), thickness)
        (text_width, text_height), _ = cv2.getTextSize(text, font, font_scale, thickness)
        origin = (center + [-text_width / 2, text_height / 2]).round().astype(int).tolist()
        cv2.circle(
            preview,
            center.round().astype(int).tolist(),
            round(radius),
            BADGE_COLOR,
            -1,
            cv2.LINE_AA,
        )
        cv2.putText(preview, text, origin, font, font_scale, (255,) * 3, thickness, cv2.LINE_AA)
    return preview
