"""The touch-up brush. `app.js` collects strokes, and sends the whole list with each request."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from html import escape
from typing import Self

import gradio as gr

from rgdm.pipelines.removal.types import RemovalResult
from rgdm.preprocessing.faces import Face
from rgdm.preprocessing.image_io import ImageData
from rgdm.registry import Registry
from rgdm.ui.drafts import Draft, Stroke
from rgdm.ui.figures import render_image
from rgdm.ui.panel import Panel, PanelJob
from rgdm.ui.removal_views import FaceView, write_face_view

MAX_VIEW_HEIGHT = 520  # CSS pixels
INSTRUCTIONS = "Brush over a leftover. Only that is regenerated, at full resolution."


@dataclass(frozen=True)
class TouchUpRequest:
    """The state that the browser asks an editor to show."""

    strokes: list[Stroke]
    face_index: int | None = None  # the face to zoom in on; None shows all edited faces

    @classmethod
    def from_job(cls, job: PanelJob, draft: Draft) -> Self | None:
        """Return the job's request, unless it has none for `draft`."""
        state = job.parameters.get("touchUp")
        if not state or state["draftId"] != draft.id:
            return None
        face_index = state["faceIndex"] if state["faceIndex"] in range(len(draft.faces)) else None
        return cls([Stroke.from_json(stroke) for stroke in state["strokes"]], face_index)

    def apply(
        self, job: PanelJob, registry: Registry, draft: Draft, original: ImageData
    ) -> tuple[RemovalResult, str]:
        """Update `draft`, and return its result and its editor's HTML. `job` must hold a worker."""
        errors = draft.set_strokes(job, registry, original, self.strokes)
        result = draft.render(original)
        view = write_face_view(result.image_data, list_shown_faces(draft, self.face_index))
        return result, render_editor(draft, view, self.face_index, errors)


def create_editor_output(panel: Panel) -> gr.HTML:
    """Create the output for `render_editor`, whose strokes are requests to `panel`."""
    return gr.HTML(
        elem_id=f"{panel.name}-editor",
        js_on_load=f"rgdm.registerTouchUpEditor('{panel.name}', {{element, watch}})",
    )


def list_shown_faces(draft: Draft, face_index: int | None = None) -> list[Face]:
    """Return the face at `face_index`; by default those that were edited, or else all."""
    if face_index is not None:
        return [draft.faces[face_index].face]
    edited_results = [result for result in draft.faces if result.removed]
    return [result.face for result in edited_results or draft.faces]


def render_editor(
    draft: Draft, view: FaceView, face_index: int | None = None, errors: Sequence[str] = ()
) -> str:
    strokes = [asdict(stroke) for stroke in draft.strokes]
    state = json.dumps({"draftId": draft.id, "strokes": strokes, "faceIndex": face_index})
    labels = {None: "All edited"} | {
        index: f"Face {index + 1}" for index in range(len(draft.faces))
    }
    face_buttons = "".join(
        f'<button data-face-index="{json.dumps(index)}" '
        f'aria-pressed="{json.dumps(index == face_index)}">{label}</button>'
        for index, label in labels.items()
        if len(draft.faces) > 1
    )
    left, top, width, height = view.box
    message = f'<span role="alert">{escape(errors[-1])}</span>' if errors else INSTRUCTIONS
    return (
        f'<div class="touch-up" data-state="{escape(state)}">'
        f'<div class="annotated" style="aspect-ratio: {width} / {height}; '
        f'max-width: {MAX_VIEW_HEIGHT * width / height:.0f}px">'
        f"{render_image(view.path, 'The result')}"
        f'<svg viewBox="{left - 0.5} {top - 0.5} {width} {height}"><g></g></svg></div>'
        '<div class="touch-up-tools">'
        '<label>Brush size <input type="range" min="8" max="120" value="36"></label>'
        f"<button data-undo{'' if strokes else ' disabled'}>Undo</button>{face_buttons}</div>"
        f'<div class="touch-up-tools">{message}</div></div>'
    )
