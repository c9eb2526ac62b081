"""The review grid of a shoot: before-and-after face crops as HTML, flagged photos first.

`report.html` and the app share these cards. All text is escaped here.
"""

import base64
import io
import math
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from enum import StrEnum
from html import escape
from pathlib import Path, PurePath
from tempfile import TemporaryFile
from typing import IO, Any
from urllib.parse import quote

import cv2
import numpy as np
import PIL.Image

from rgdm.pipelines.messages import REVIEW_MESSAGES, describe_removal
from rgdm.preprocessing.alignment import get_similarity_transform, warp_image
from rgdm.preprocessing.image_io import ImageData, limit_image_size
from rgdm.preprocessing.image_io.atomic import open_atomically
from rgdm.preprocessing.types import Array

REPORT_FILE_NAME = "report.html"
PASSPORT_NOTICE = "Passport and visa offices reject retouched photos."
CROP_SIZE = 400, 300
CROP_EYE_CENTER = 200, 130
CROP_INTEROCULAR_DISTANCE = 130
BOX_TO_INTEROCULAR_DISTANCE = 0.3  # a lower bound, as yaw foreshortens the eye line
JPEG_QUALITY = 88

GRID_CSS = """
.review-grid { display: grid; gap: 12px; align-items: start;
  grid-template-columns: repeat(auto-fill, minmax(min(100%, 460px), 1fr)); }
.review-grid.unchanged { grid-template-columns: repeat(auto-fill, minmax(min(45%, 200px), 1fr)); }
.review-card { padding: 8px; border: 1px solid #8886; border-radius: 8px; overflow-wrap: anywhere; }
.review-grid.flagged .review-card { border: 2px solid #d97706; }
.review-grid.failed .review-card { border: 2px solid #dc2626; }
.review-grid .review-card :is(p, ul) { margin: 4px 0 0; font-size: 14px; }
.review-card ul { padding-left: 20px; font-weight: 600; }
.review-crops { display: flex; gap: 4px; margin-bottom: 4px; }
.review-grid .review-crops img { flex: 1; width: 0; aspect-ratio: 4 / 3; object-fit: contain;
  margin: 0; border-radius: 4px; }
"""
REPORT_SIGNATURE = (
    b'<!doctype html>\n<meta charset="utf-8">\n<meta name="generator" content="RGDM">'
)
REPORT_HEAD = f"""
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>RGDM report</title>
<style>
body {{ font-family: system-ui, sans-serif; max-width: 1700px; margin: auto; padding: 12px; }}
{GRID_CSS}</style>
<h1>RGDM report</h1>
"""


class Category(StrEnum):
    """A section of the grid, in the order shown. Its value is its heading."""

    FLAGGED = "Needs review"
    FAILED = "Failed"
    EDITED = "Edited"
    UNCHANGED = "Unchanged"


@dataclass(frozen=True)
class ReviewCard:
    """One photo of the grid.

    Attributes:
        name: its path relative to the shoot.
        record: its `RemovalResult.as_json()`, or None if it failed.
        error: the message, if it failed.
        touch_up_count: the brush strokes that were applied afterwards.
    """

    name: str
    record: Mapping[str, Any] | None = None
    error: str = ""
    touch_up_count: int = 0

    @property
    def category(self) -> Category:
        if self.record is None:
            return Category.FAILED
        if self.record["needs_review"]:
            return Category.FLAGGED
        is_edited = self.record["status"] == "removed" or self.touch_up_count
        return Category.EDITED if is_edited else Category.UNCHANGED

    def render(
        self, image_urls: Sequence[Sequence[str]], footer_html: str, is_lazy: bool = False
    ) -> str:
        """Return the card's HTML.

        Args:
            image_urls: the crops of `encode_face_crops`: of the input, then of any result.
            footer_html: trusted markup, such as a link.
            is_lazy: whether the browser requests each image only when it scrolls into view.
        """
        loading = ' loading="lazy"' * is_lazy
        rows = "".join(
            '<div class="review-crops">'
            + "".join(
                f'<img src="{escape(url)}" alt="{label}" title="{label}"{loading}>'
                for url, label in zip(urls, ("Before", "After"), strict=False)
            )
            + "</div>"
            for urls in zip(*image_urls, strict=True)
        )
        message = self.error if self.record is None else describe_removal(dict(self.record))
        if self.touch_up_count:
            message += f" Touch-ups: {self.touch_up_count}."
        reasons = render_review_reasons(self.record["review_reasons"] if self.record else ())
        return (
            f'<article class="review-card">{rows}<b>{escape(self.name)}</b>'
            f"<p>{escape(message)}</p>{reasons}{footer_html}</article>\n"
        )


class ReportWriter:
    """Writes a self-contained report. Cards are buffered in temporary files, not in memory."""

    def __init__(self, path: Path, exit_stack: ExitStack) -> None:
        self._path = path
        self._counts: Counter[Category] = Counter()
        self._buffers: dict[Category, IO[bytes]] = {
            category: exit_stack.enter_context(TemporaryFile(dir=path.parent))  # noqa: SIM115
            for category in Category
        }

    def add_card(
        self, card: ReviewCard, crops: Sequence[Sequence[bytes]], link: PurePath | None
    ) -> None:
        """Add `card` with the JPEG `crops` of each version, and a `link` relative to the report."""
        urls = [
            [f"data:image/jpeg;base64,{base64.b64encode(crop).decode()}" for crop in version]
            for version in crops
        ]
        url = link and quote(os.fsencode(link.as_posix()))
        footer = f'<p><a href="./{url}">Open at full size</a></p>' if url else ""
        self._counts[card.category] += 1
        # A filename that is not valid UTF-8 has surrogates.
        self._buffers[card.category].write(card.render(urls, footer).encode(errors="replace"))

    def save(self) -> None:
        with open_atomically(self._path) as file:
            summary = f"<p>{describe_counts(self._counts)} {PASSPORT_NOTICE}</p>\n"
            file.write(REPORT_SIGNATURE + (REPORT_HEAD + summary).encode())
            for category, opening_html in _open_sections(self._counts):
                file.write(opening_html.encode())
                self._buffers[category].seek(0)
                shutil.copyfileobj(self._buffers[category], file)
                file.write(b"</div>\n")


def is_report_file(path: Path) -> bool:
    """Return whether `ReportWriter` wrote the existing file `path`."""
    with path.open("rb") as file:
        return file.read(len(REPORT_SIGNATURE)) == REPORT_SIGNATURE


def encode_face_crops(image: ImageData, record: Mapping[str, Any]) -> list[bytes]:
    """Return an upright JPEG crop of each face of `record` that was edited or flagged.

    If there is none, the only JPEG is a thumbnail of the whole image.
    """
    crops = [
        _crop_face(image, np.array(face["box"]), np.array(face["eyes"]))
        for face in record["faces"]
        if face["removed"] or face["needs_review"]
    ]
    files = []
    for crop in crops or [limit_image_size(image.rgb, max(CROP_SIZE))]:
        PIL.Image.fromarray(crop).save(
            file := io.BytesIO(), "JPEG", quality=JPEG_QUALITY, icc_profile=image.icc_profile
        )
        files.append(file.getvalue())
    return files


def render_review_reasons(codes: Iterable[str]) -> str:
    items = "".join(f"<li>{escape(REVIEW_MESSAGES[code])}</li>" for code in codes)
    return items and f"<ul>{items}</ul>"


def render_review_grid(cards: Sequence[tuple[Category, str]]) -> str:
    """Group the HTML of `cards` into sections. The page must include `GRID_CSS`."""
    return "".join(
        opening_html + "".join(html for other, html in cards if other is category) + "</div>"
        for category, opening_html in _open_sections(Counter(category for category, _ in cards))
    )


def describe_counts(counts: Counter[Category]) -> str:
    details = ", ".join(
        f"{counts[category]} {'to review' if category is Category.FLAGGED else category.lower()}"
        for category in Category
        if counts[category]
    )
    return f"{counts.total()} photo{'s' * (counts.total() != 1)}{details and ': '}{details}."


def _open_sections(counts: Counter[Category]) -> Iterator[tuple[Category, str]]:
    for category in Category:
        if count := counts[category]:
            css_class = f"review-grid {category.name.lower()}"
            yield category, f'<h3>{category} ({count})</h3>\n<div class="{css_class}">\n'


def _crop_face(image: ImageData, box: Array, eyes: Array) -> Array:
    x, y = eyes[1] - eyes[0]
    distance = max(math.hypot(x, y), BOX_TO_INTEROCULAR_DISTANCE * max(box[2:] - box[:2]), 1)
    transform = get_similarity_transform(
        eyes.mean(axis=0),
        np.array(CROP_EYE_CENTER),
        CROP_INTEROCULAR_DISTANCE / distance,
        -math.degrees(math.atan2(y, x)),
    )
    return warp_image(image.rgb, transform, CROP_SIZE, cv2.BORDER_CONSTANT)
