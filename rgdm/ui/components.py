"""Components that several tabs use."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.components import Component

from rgdm.preprocessing.image_io import read_image
from rgdm.preprocessing.types import Array
from rgdm.ui.figures import get_file_url, write_preview
from rgdm.ui.panel import EventListener, Panel, PanelJob, PanelResult
from rgdm.ui.sessions import AppContext
from rgdm.ui.workload import occupy_worker
from rgdm.utils.resources import EXAMPLES_DIRECTORY, RESULTS_DIRECTORY

BROWSER_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".avif"}
FORMATS = [
    ("PNG", "png"),
    ("JPEG", "jpeg"),
    ("TIFF", "tiff"),
    ("WebP", "webp"),
    ("Same as the photo", "same"),
]
TARGETS = [("The glasses", "keep-eyes"), ("Only the glare", "glare")]


def create_image_input(label: str, **options: Any) -> gr.Image:
    return gr.Image(label=label, type="filepath", buttons=[], interactive=True, **options)


def create_download_button(label: str, **options: Any) -> gr.DownloadButton:
    return gr.DownloadButton(label, interactive=False, **options)


def bind_download(
    context: AppContext,
    button: gr.DownloadButton,
    write_file: Callable[..., Path],
    inputs: Mapping[str, Component],
    upstream: Panel,
) -> None:
    """Make `button` save the file of `write_file(job, **inputs)`, which runs only on a click.

    `button` is an output of `upstream`. A status line is created at the current layout position.
    """
    panel = Panel(context.scheduler, str(button.elem_id))
    panel.bind(
        lambda job, **arguments: PanelResult(download_path=write_file(job, **arguments)),
        inputs,
        on_change="clear",
        depends_on=[upstream],
    )
    panel.request_on(button.click)


def create_format_dropdown(label: str) -> gr.Dropdown:
    return gr.Dropdown(
        FORMATS, value="png", label=label, container=False, filterable=False, min_width=120
    )


def create_target_radio(label: str) -> gr.Radio:
    """Create the choice of what to remove. Its values are modes."""
    return gr.Radio(TARGETS, value="keep-eyes", label=label)


def create_html_output(element_id: str, click_handler: str = "", **options: Any) -> gr.HTML:
    """Create an HTML output. `click_handler` names a function that `app.js` exports."""
    script = click_handler and f"element.addEventListener('click', rgdm.{click_handler})"
    return gr.HTML(elem_id=element_id, js_on_load=script or None, **options)


def create_report_accordion(report_name: str, label: str) -> None:
    """Show a report that `rgdm evaluate` wrote, without its title and plots."""
    markdown = (RESULTS_DIRECTORY / f"{report_name}.md").read_text(encoding="utf-8")
    with gr.Accordion(label, open=False):
        gr.Markdown(re.sub(r"(?m)^(# |!\[).*$", "", markdown), elem_classes="report")


class PhotoInput:
    """A photo by upload, paste, webcam or example.

    Attributes:
        image: its value stays the original file, even while a preview is displayed instead.
        preview: an output for `create_preview`.
        user_listeners: the events on which the user, not the app, changes the photo.
    """

    def __init__(self, name: str, example_names: Sequence[str], label: str = "Photo") -> None:
        self._name = name
        self.image = create_image_input(
            label, sources=["upload", "clipboard", "webcam"], height=380, elem_id=f"{name}-photo"
        )
        self.preview = gr.HTML(
            html_template="",
            js_on_load=f"watch('value', () => rgdm.showPreview('{name}-photo', props.value))",
            elem_classes="hidden-output",
        )
        examples = gr.Examples(
            [[str(EXAMPLES_DIRECTORY / file_name)] for file_name in example_names],
            self.image,
            elem_id=f"{name}-examples",
            cache_examples=False,
        )
        self.user_listeners: list[EventListener] = [
            self.image.input,
            examples.load_input_event.then,
        ]

    def convert_unsupported_formats(self, context: AppContext) -> None:
        """Display a preview of files that browsers cannot decode, such as HEIC."""

        def convert_photo(job: PanelJob, photo_path: str | None) -> PanelResult | None:
            if photo_path is None or is_displayable(photo_path):
                return None
            with occupy_worker(job, photo_path):
                preview = create_preview(photo_path, read_image(photo_path).rgb)
            return PanelResult({self.preview: preview})

        panel = Panel(
            context.scheduler, f"{self._name}-preview", is_stoppable=False, shows_errors=False
        )
        panel.bind(convert_photo, {"photo_path": self.image}, [self.preview])


def is_displayable(path: str) -> bool:
    return Path(path).suffix.lower() in BROWSER_SUFFIXES


def create_preview(photo_path: str, image: Array) -> dict[str, str]:
    """Return the `PhotoInput.preview` value that displays `image` in place of `photo_path`."""
    return {"uploadId": Path(photo_path).parent.name, "url": get_file_url(write_preview(image))}
