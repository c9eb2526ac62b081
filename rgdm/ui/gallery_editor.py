"""The recognition tab's gallery: enrollment, removal with undo, and export."""

from functools import cached_property
from pathlib import Path
from typing import Any

import gradio as gr

from rgdm.pipelines.enrollment import enroll_images, load_gallery
from rgdm.preprocessing.errors import InputError
from rgdm.recognition.gallery import Gallery
from rgdm.ui.components import create_download_button, create_html_output
from rgdm.ui.gallery_session import EXAMPLES_VERSION, LOST_MESSAGE, LOST_VERSION, GallerySession
from rgdm.ui.panel import Panel, PanelJob, PanelResult
from rgdm.ui.recognition_views import format_count, render_gallery
from rgdm.ui.sessions import AppContext
from rgdm.ui.uploads import create_output_path
from rgdm.utils.resources import EXAMPLES_DIRECTORY

EXAMPLE_PEOPLE = {"Eileen Collins": "collins.jpg", "Grace Hopper": "hopper.jpg"}
MAX_LISTED_SKIPS = 5


class GalleryEditor:
    """`panel` lists the gallery, and runs after every change to it."""

    def __init__(self, context: AppContext) -> None:
        self._context = context
        gr.Markdown(
            "### Your gallery\nIt belongs to this browser tab and survives a reload. The server "
            "keeps it in memory only, until an hour after you last use it: export it to keep it. "
            "Your first enrolment replaces the examples."
        )
        with gr.Row():
            with gr.Column(scale=1, min_width=280):
                self._name = gr.Textbox(label="Name", max_lines=1)
                self._files = gr.File(
                    label="Photos, or a zip",
                    file_count="multiple",
                    height=180,
                    elem_id="enrol-files",
                )
                aligned = gr.Checkbox(False, label="These are ready crops")
                enroll_button = gr.Button("Enrol", variant="primary")
                enrollment_panel = Panel(context.scheduler, "enrollment")
            with gr.Column(scale=3):
                self.panel = Panel(context.scheduler, "gallery", is_stoppable=False)
                self._people = create_html_output("gallery", max_height=420)
                with gr.Row(elem_id="gallery-actions"):
                    self._person = gr.Dropdown(
                        label="Person", interactive=True, elem_id="gallery-person"
                    )
                    remove_button = gr.Button("Remove this person")
                    self._undo_button = gr.Button("Undo", visible=False)
                removal_panel = Panel(context.scheduler, "person-removal", is_stoppable=False)
                with gr.Row():
                    export_button = gr.Button("Export the gallery")
                    self._download = create_download_button(
                        "Download the zip", elem_id="gallery-download"
                    )
                export_panel = Panel(context.scheduler, "export")

        # Locking the buttons keeps a second click from superseding a change that is under way.
        buttons = [enroll_button, remove_button, export_button]
        enrollment_panel.bind(
            self._enroll_files,
            {"name": self._name, "paths": self._files, "aligned": aligned},
            on_change=None,
            controls=[self._name, self._files, aligned, *buttons],
            targets=[self._name, self._files],
        )
        enrollment_panel.request_on(enroll_button.click)
        removal_panel.bind(
            self._remove_person, {"name": self._person}, on_change=None, controls=buttons
        )
        removal_panel.request_on(remove_button.click, is_undo=False)
        removal_panel.request_on(self._undo_button.click, is_undo=True)
        removal_panel.request_on(enroll_button.click, action="clear")
        enrollment_panel.request_on(remove_button.click, action="clear")
        self.panel.bind(
            self._list_people,
            {},
            [self._people, self._person, self._undo_button],
            depends_on=[enrollment_panel, removal_panel],
            runs_on_load=True,
        )
        export_panel.bind(
            self._export_gallery, {}, [self._download], on_change="clear", depends_on=[self.panel]
        )
        export_panel.request_on(export_button.click)

    def get_session(self, job: PanelJob) -> GallerySession:
        """Return the job's session, and tell its page which version of the gallery that holds."""

        def create_session() -> GallerySession:
            was_edited = job.storage.get("gallery") not in (None, EXAMPLES_VERSION, LOST_VERSION)
            return GallerySession(examples, LOST_VERSION if was_edited else EXAMPLES_VERSION)

        examples = self._example_gallery
        session = self._context.sessions.get_or_create(
            "gallery", job.storage["token"], create_session
        )
        job.storage_updates["gallery"] = session.version
        return session

    def _get_listed_session(self, job: PanelJob) -> GallerySession:
        """Return the session, unless the page lists people of a gallery that has been lost."""
        session = self.get_session(job)
        if session.version == LOST_VERSION != job.storage.get("gallery"):
            raise InputError(LOST_MESSAGE)
        return session

    @cached_property
    def _example_gallery(self) -> Gallery:
        gallery = Gallery()
        for name, file_name in EXAMPLE_PEOPLE.items():
            paths = [EXAMPLES_DIRECTORY / file_name]
            gallery = enroll_images(gallery, name, paths, self._context.registry)
        return gallery

    def _list_people(self, job: PanelJob) -> PanelResult:
        session = self.get_session(job)
        gallery = session.gallery
        values = {
            self._people: render_gallery(gallery),
            self._person: gr.update(choices=list(gallery.people), value=None),
            self._undo_button: gr.update(visible=session.last_removed_name is not None),
        }
        return PanelResult(values, LOST_MESSAGE if session.version == LOST_VERSION else "")

    def _enroll_files(
        self, job: PanelJob, name: str | None, paths: list[str] | None, aligned: bool
    ) -> PanelResult:
        if not paths:
            raise InputError("Add photos or a zip first.")
        name = (name or "").strip()
        archive_paths = [path for path in paths if path.lower().endswith(".zip")]
        photo_paths = [path for path in paths if path not in archive_paths]
        if photo_paths and not name:
            raise InputError("Type the person's name first.")
        was_lost = self.get_session(job).version == LOST_VERSION != job.storage.get("gallery")
        job.acquire_worker()
        skip_messages: list[str] = []
        options: dict[str, Any] = {
            "registry": self._context.registry,
            "on_skip": skip_messages.append,
            "progress": job.create_progress_callback("Enrolling", may_become_long=True),
        }
        addition = Gallery(aligned=aligned)
        if photo_paths:
            addition = enroll_images(addition, name, photo_paths, **options)
        for path in archive_paths:
            addition = addition.merge(load_gallery(path, aligned, default_name=name, **options))
        job.raise_if_cancelled()
        added_count = self.get_session(job).add_gallery(addition)
        for path in paths:
            Path(path).unlink(missing_ok=True)
        message = _describe_enrollment(addition, added_count, skip_messages)
        if was_lost:
            message += " Your earlier gallery had expired, so this starts a new one."
        return PanelResult({self._name: "", self._files: None}, message)

    def _remove_person(self, job: PanelJob, name: str | None) -> PanelResult:
        session = self._get_listed_session(job)
        if job.parameters["is_undo"]:
            return PanelResult(message=f"Restored {session.undo_removal()}.")
        session.remove_person(name)
        return PanelResult(message=f"Removed {name}.")

    def _export_gallery(self, job: PanelJob) -> PanelResult:
        gallery = self._get_listed_session(job).gallery
        if not gallery.people:
            raise InputError("Nobody is enrolled, so there is nothing to export.")
        job.acquire_worker()
        path = create_output_path("gallery.zip")
        gallery.export(path)
        return PanelResult({self._download: path})


def _describe_enrollment(addition: Gallery, added_count: int, skip_messages: list[str]) -> str:
    names = list(addition.people)
    people = names[0] if len(names) == 1 else f"{len(names)} people"
    sentences = [f"Added {format_count(added_count, 'photo')} of {people}."]
    if duplicate_count := addition.image_count - added_count:
        sentences.append(f"Already enrolled: {format_count(duplicate_count, 'photo')}.")
    if skip_messages:
        sentences.append(f"Left out {format_count(len(skip_messages), 'file')}.")
        sentences += skip_messages[:MAX_LISTED_SKIPS]
    return " ".join(sentences)
