"""Images, charts and tables as HTML. All text is escaped here."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

import cv2
import numpy as np
from gradio_client.utils import encode_file_path

from rgdm.preprocessing.alignment import get_resize_transform
from rgdm.preprocessing.image_io import ImageData, limit_image_size, write_image
from rgdm.preprocessing.types import Affine, Array, Points
from rgdm.ui.uploads import create_output_path

PREVIEW_SIZE = 1280
MARKER_RADIUS = 0.04  # as a fraction of the image's longer side


def write_preview(image: Array, source: ImageData | None = None, is_lossless: bool = False) -> Path:
    """Write at most `PREVIEW_SIZE` pixels a side, with the alpha and ICC profile of `source`.

    The file is a JPEG, which is several times faster to encode and to send, unless it needs a PNG.
    """
    alpha, icc_profile = (source.alpha, source.icc_profile) if source else (None, None)
    path = create_output_path("preview.png" if is_lossless or alpha is not None else "preview.jpg")
    if alpha is not None:
        alpha = limit_image_size(alpha, PREVIEW_SIZE)
    write_image(ImageData(limit_image_size(image, PREVIEW_SIZE), alpha, icc_profile), path)
    return path


def get_file_url(path: Path) -> str:
    return f"gradio_api/file={encode_file_path(str(path))}"


def render_image(image: Array | Path, description: str) -> str:
    """Link a file, or embed a gray or RGB `uint8` array so that it never reaches the disk."""
    if isinstance(image, Path):
        url = get_file_url(image)
    else:
        _, png = cv2.imencode(".png", image if image.ndim == 2 else image[..., ::-1])
        url = f"data:image/png;base64,{base64.b64encode(png.tobytes()).decode()}"
    return f'<img src="{escape(url)}" alt="{escape(description)}">'


def render_annotated_image(
    image: Array, description: str, points: Points, to_image: Affine | None = None
) -> str:
    """Draw a ring around each point. `app.js` maps clicks on the image back to photo pixels.

    Args:
        points: `(n, 2)`, as (x, y) in photo pixels.
        to_image: `(2, 3)` from photo pixels to those of `image`; the identity by default.
    """
    height, width = image.shape[:2]
    if to_image is None:
        to_image = get_resize_transform((width, height), (width, height))
    radius = MARKER_RADIUS * max(height, width) / np.linalg.norm(to_image[:, 0])
    markers = "".join(f'<circle cx="{x:.2f}" cy="{y:.2f}" r="{radius:.2f}"/>' for x, y in points)
    matrix = " ".join(f"{value:.8g}" for value in to_image.T.ravel())
    return (
        f'<div class="annotated">{render_image(write_preview(image), description)}'
        f'<svg viewBox="-0.5 -0.5 {width} {height}"><g transform="matrix({matrix})">{markers}</g>'
        "</svg></div>"
    )


def render_figure(
    content: Array | str, title: str, lines: Sequence[str] = (), chart: str = ""
) -> str:
    """Caption an image, or the HTML of one."""
    image = content if isinstance(content, str) else render_image(content, title)
    caption = "<br>".join([f"<b>{escape(title)}</b>", *map(escape, lines)])
    return f"<figure>{image}{chart}<figcaption>{caption}</figcaption></figure>"


def render_area_chart(values: Array, label: str) -> str:
    """Plot non-negative `values` on an axis that starts at zero."""
    y_values = 1 - values / max(float(np.max(values)), 1e-12)
    points = " ".join(f"{x},{y:.3f} {x + 1},{y:.3f}" for x, y in enumerate(y_values))
    return (
        f'<svg class="chart" viewBox="0 0 {len(values)} 1" preserveAspectRatio="none" '
        f'role="img" aria-label="{escape(label)}">'
        f'<polygon points="0,1 {points} {len(values)},1" fill="#0ea5e9"/></svg>'
    )


def render_grid(figures: Iterable[str], is_wide: bool = False) -> str:
    """Lay out figures; `is_wide` allows at most four columns."""
    return f'<div class="figure-grid{" wide" * is_wide}">{"".join(figures)}</div>'


def render_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def render_row(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(render_row("td", row) for row in rows)
    return f'<table class="compact">{render_row("th", header)}{body}</table>'


def render_lines(lines: Iterable[str], css_class: str = "") -> str:
    text = "<br>".join(map(escape, lines))
    return f'<p class="{css_class}">{text}</p>' if text else ""
