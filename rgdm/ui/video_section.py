"""The removal tab's section for videos and animations."""

from collections.abc import Iterator
from contextlib import closing
from html import escape

import gradio as gr
import numpy as np

from rgdm.options import Mode
from rgdm.pipelines.messages import REVIEW_MESSAGES, describe_removal
from rgdm.preprocessing.clip_io import Clip, ClipLimits, Frame, detect_clip_suffix, open_clip
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.image_io import MAX_BYTES, limit_image_size
from rgdm.preprocessing.types import ProgressCallback
from rgdm.ui.components import create_download_button, create_html_output
from rgdm.ui.figures import get_file_url
from rgdm.ui.panel import Panel, PanelJob, PanelResult
from rgdm.ui.sessions import AppContext
from rgdm.ui.uploads import create_output_path, derive_output_path
from rgdm.ui.workload import MAX_REFERENCE_COUNT

APP_LIMITS = ClipLimits((1920, 1440), seconds=60, frame_count=1830)
PREVIEW_SIDE, PREVIEW_QUALITY = 960, 20
MODES = [
    ("Remove glasses, keep the real eyes", "keep-eyes"),
    ("Remove only the glare", "glare"),
    ("Generate the whole eye region", "paper"),
]
PLACEHOLDER = (
    "Add an MP4, MOV or WebM video, or an animated GIF, WebP or PNG, of up to "
    f"{APP_LIMITS.size[0]}×{APP_LIMITS.size[1]} pixels, {APP_LIMITS.seconds} seconds, "
    f"{APP_LIMITS.frame_count:,} frames and {MAX_BYTES // 10**6} MB."
)


class VideoSection:
    """Creates an accordion at the current layout position. An upload starts its job."""

    def __init__(self, context: AppContext) -> None:
        self._registry = context.registry
        with gr.Accordion("Video or animation", open=False, elem_id="video-section"), gr.Row():
            with gr.Column(scale=2):
                clip = gr.File(label="Clip", height=180, elem_id="video-clip")
                mode = gr.Radio(MODES, value="keep-eyes", label="Edit", elem_id="video-mode")
                face_number = gr.Number(
                    0,
                    label="Face number",
                    info="0 edits every face; 1 is the leftmost of those that appear first.",
                    precision=0,
                    minimum=0,
                    elem_id="video-face",
                )
                references = gr.File(
                    label="Photos without glasses, for eyes behind sunglasses",
                    file_count="multiple",
                    height=180,
                    elem_id="video-references",
                )
                run_button = gr.Button("Process the clip", variant="primary")
            with gr.Column(scale=3):
                panel = Panel(context.scheduler, "video", PLACEHOLDER)
                self._player = create_html_output("video-player")
                self._download = create_download_button(
                    "Download the clip", elem_id="video-download"
                )
        inputs = {
            "clip_path": clip,
            "mode": mode,
            "face_number": face_number,
            "reference_paths": references,
        }
        panel.bind(self._remove_glasses, inputs, [self._player, self._download])
        panel.request_on(run_button.click)

    def _remove_glasses(
        self,
        job: PanelJob,
        clip_path: str | None,
        mode: Mode,
        face_number: int | None,
        reference_paths: list[str] | None,
    ) -> PanelResult | None:
        from rgdm.pipelines.video.pipeline import remove_glasses_from_video

        if clip_path is None:
            return None
        if len(reference_paths or ()) > MAX_REFERENCE_COUNT:
            raise InputError(f"This server takes at most {MAX_REFERENCE_COUNT} reference photos.")
        job.acquire_worker()
        clip = open_clip(clip_path, APP_LIMITS)  # a refusal does not wait for other long jobs
        job.acquire_worker(is_long=True)
        result = remove_glasses_from_video(
            clip,
            derive_output_path(clip_path, f"-no-glasses{detect_clip_suffix(clip.path)}"),
            mode=mode,
            faces=[face_number - 1] if face_number else None,
            reference=reference_paths or None,
            registry=self._registry,
            progress=job.create_progress_callback(f"Editing {clip.frame_count:,} frames"),
        )
        sentences = [describe_removal(result.as_json())]
        if result.path is None:
            return PanelResult(message=sentences[0])
        sentences += [REVIEW_MESSAGES[code] for code in result.review_reasons]
        progress = job.create_progress_callback("Preparing the player")
        player = _render_player(clip, open_clip(result.path), progress)
        return PanelResult({self._player: player, self._download: result.path}, " ".join(sentences))


def _render_player(original: Clip, edited: Clip, progress: ProgressCallback) -> str:
    """Return one video of both clips side by side: it stays in sync, and any browser plays it."""
    from rgdm.preprocessing.clip_io.video_encoding import encode_frames

    def join_frames() -> Iterator[Frame]:
        with closing(original.read_frames()) as before, closing(edited.read_frames()) as after:
            for index, frames in enumerate(zip(before, after, strict=False)):
                progress(index / edited.frame_count)
                images = [limit_image_size(frame.image, PREVIEW_SIDE) for frame in frames]
                yield Frame(np.hstack(images), frames[0].time)

    path = create_output_path("comparison.mp4")
    encode_frames(join_frames(), path, PREVIEW_QUALITY)
    return (
        f'<figure><video src="{escape(get_file_url(path))}" controls loop muted playsinline '
        'aria-label="Before and after" style="width: 100%; max-height: 520px"></video>'
        "<figcaption>Before, left, and after, right. This preview is silent; the download keeps "
        "the sound.</figcaption></figure>"
    )
