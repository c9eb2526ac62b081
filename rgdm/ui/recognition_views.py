"""The recognition tab's gallery, answers and explanations, as HTML."""

from collections.abc import Mapping, Sequence
from html import escape

import cv2

from rgdm.pipelines.recognition import Match
from rgdm.pipelines.recognition_explanation import Panel as ExplanationPanel
from rgdm.preprocessing.types import Array
from rgdm.recognition.gallery import Gallery
from rgdm.ui.figures import render_area_chart, render_figure, render_grid, render_table

MAX_LISTED_PEOPLE = 60
MAX_LISTED_MATCHES = 4
FIGURE_WIDTH = 256


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def render_gallery(gallery: Gallery) -> str:
    if not gallery.people:
        return "<p>Nobody is enrolled.</p>"
    grid = render_grid(
        render_figure(images[0], name, [format_count(len(images), "photo")])
        for name, images in list(gallery.people.items())[:MAX_LISTED_PEOPLE]
    )
    unlisted_count = len(gallery.people) - MAX_LISTED_PEOPLE
    return grid + (f"<p>… and {unlisted_count} more.</p>" if unlisted_count > 0 else "")


def render_match(gallery: Gallery, match: Match, query_panel: ExplanationPanel) -> str:
    answer = escape(match.person) if match.person else "Unknown: nobody is close enough"
    candidates = [
        render_figure(gallery.people[name][0], f"{rank}. {name}", [f"score {score:.3f}"])
        for rank, (name, score) in enumerate(match.ranking[:MAX_LISTED_MATCHES], start=1)
    ]
    return f"<h3>{answer}</h3>{render_grid([_render_panel(query_panel), *candidates])}"


def render_explanation(method: str, panels: Sequence[ExplanationPanel]) -> str:
    return f"<h3>The working of {escape(method)}</h3>{render_grid(map(_render_panel, panels))}"


def render_comparison(matches: Mapping[str, Match | None]) -> str:
    rows = [
        (method, match.person or "unknown", match.ranking[0][0], f"{match.ranking[0][1]:.3f}")
        if match
        else (method, "its model cannot be loaded", "", "")
        for method, match in matches.items()
    ]
    return "<h3>Every method</h3>" + render_table(("Method", "Answer", "Nearest", "Score"), rows)


def _render_panel(panel: ExplanationPanel) -> str:
    chart = "" if panel.curve is None else render_area_chart(panel.curve, "Convergence")
    return render_figure(_upsample_nearest(panel.image), panel.title, panel.captions, chart)


def _upsample_nearest(image: Array) -> Array:
    scale = max(1, FIGURE_WIDTH // image.shape[1])
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
