"""Shoots in the command line and the Python API: mirrored directories, copies and the report."""

import base64
import io
import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import PIL.Image
import pytest

import rgdm as api
from rgdm.pipelines.messages import REVIEW_MESSAGES
from rgdm.pipelines.removal import pipeline
from rgdm.pipelines.removal.types import FaceResult, RemovalResult
from rgdm.preprocessing.faces import Face
from rgdm.preprocessing.image_io import read_image

UNCHANGED, EDITED, FLAGGED = 0, 100, 200  # the gray levels that `fake_removal` tells apart


class PageParser(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.names, self.images = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            encoded = dict(attributes)["src"].removeprefix("data:image/jpeg;base64,")
            self.images.append(np.asarray(PIL.Image.open(io.BytesIO(base64.b64decode(encoded)))))

    def handle_data(self, text):
        if self.get_starttag_text() == "<b>":
            self.names.append(text)


@pytest.fixture
def fake_removal(monkeypatch):
    """Replaces the networks by an edit that adds 50. Returns the gray level of each call."""
    levels = []

    def brighten_image(image, **_):
        levels.append(level := int(image.rgb[0, 0, 0]))
        face = Face(np.array([0, 0, 32, 32]), np.array([[12, 14], [20, 14], *[[16, 20]] * 3]), 1)
        is_edited, reasons = level != UNCHANGED, ("profile",) * (level == FLAGGED)
        return RemovalResult(
            replace(image, rgb=image.rgb + np.uint8(50 * is_edited)),
            np.full((32, 32), is_edited),
            [FaceResult(face, is_edited, review_reasons=reasons)],
        )

    monkeypatch.setattr(pipeline, "remove_glasses", brighten_image)
    return levels


def write_photos(directory, levels_by_name):
    exif = PIL.Image.Exif()
    exif[0x013B] = "Studio"
    for name, level in levels_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.new("RGB", (32, 32), (level,) * 3).save(directory / name, exif=exif)


def read_files(directory):
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def test_shoot_is_mirrored_completed_and_resumed(rgdm, tmp_path, fake_removal):
    photos = {"a/1.jpg": EDITED, "b/1.jpg": FLAGGED, "b/c/2.JPG": UNCHANGED, "3.png": UNCHANGED}
    write_photos(tmp_path, photos | {"4.jpg": EDITED, "4.png": UNCHANGED})
    (tmp_path / "a/notes.txt").write_text("text")
    inputs = read_files(tmp_path)
    command = "remove", tmp_path, "-o", tmp_path / "out", "--recursive", "--copy-unchanged"
    status, records, _ = outcome = rgdm(*command, "--report", "--json")
    assert (status, [record["needs_review"] for record in records].count(True)) == (0, 1)
    outputs = read_files(tmp_path / "out")
    copies = {name: inputs[name] for name in ("3.png", "4.png", "b/c/2.JPG")}
    assert outputs.keys() - copies == {"4.jpg.png", "a/1.png", "b/1.png", "report.html"}
    assert copies.items() <= outputs.items()
    assert read_image(tmp_path / "out/b/1.png").rgb.max() == FLAGGED + 50

    fake_removal.clear()
    assert rgdm(*command, "--report", "--json") == outcome
    assert (read_files(tmp_path / "out"), set(fake_removal)) == (outputs, {UNCHANGED})
    assert inputs.items() <= read_files(tmp_path).items()
    assert f"Needs review: {REVIEW_MESSAGES['profile']}" in rgdm(*command)[1]


def test_rerun_into_the_input_directory_adds_nothing(tmp_path, fake_removal):
    write_photos(tmp_path, {"a/1.jpg": EDITED, "a/2.png": UNCHANGED})
    for _ in range(2):
        reports = api.process_shoot(tmp_path, tmp_path, recursive=True, copy_unchanged=True)
        assert [report.error for report in reports] == [None, None]
        assert list(read_files(tmp_path)) == ["a/1.jpg", "a/1.png", "a/2.png"]


def test_copy_and_report_replace_no_other_file(tmp_path, fake_removal):
    write_photos(tmp_path, {"in/1.jpg": UNCHANGED, "out/1.jpg": EDITED})
    (tmp_path / "out/report.html").write_text("mine")
    expected, paths = read_files(tmp_path / "out"), (tmp_path / "in", tmp_path / "out")
    with pytest.raises(api.InputError, match="not an RGDM report"):
        api.process_shoot(*paths, report=True)
    [report] = api.process_shoot(*paths, copy_unchanged=True)
    assert ("--overwrite" in report.error, read_files(tmp_path / "out")) == (True, expected)
    api.process_shoot(*paths, copy_unchanged=True, report=True, overwrite=True)
    assert (tmp_path / "out/1.jpg").read_bytes() == (tmp_path / "in/1.jpg").read_bytes()


def test_result_does_not_replace_an_earlier_copy(tmp_path, fake_removal):
    write_photos(tmp_path, {"in/1.png": EDITED})
    shutil.copytree(tmp_path / "in", tmp_path / "out")
    [report] = api.process_shoot(tmp_path / "in", tmp_path / "out", copy_unchanged=True)
    assert "--overwrite" in report.error
    assert read_files(tmp_path / "out") == read_files(tmp_path / "in")


def test_strip_metadata_applies_to_unchanged_photos(tmp_path, fake_removal):
    write_photos(tmp_path, {"1.jpg": UNCHANGED})
    api.process_shoot(tmp_path, tmp_path / "out", copy_unchanged=True, strip_metadata=True)
    [content] = read_files(tmp_path / "out").values()
    assert b"Studio" not in content


def test_report_lists_flagged_photos_first_and_escapes_names(tmp_path, fake_removal):
    name = "z/<script>&amp;'#?.png"
    write_photos(tmp_path, {"a.png": UNCHANGED, "b.png": EDITED, name: FLAGGED})
    (tmp_path / "<i>.jpg").write_text("text")
    api.process_shoot(str(tmp_path), tmp_path / "out", recursive=True, report=True)
    page = PageParser(path := tmp_path / "out/report.html")
    assert page.names == [name, "<i>.jpg", "b.png", "a.png"]
    assert not page.tags & {"script", "i", "link"}
    levels = [image[len(image) // 2, image.shape[1] // 2, 0] for image in page.images]
    assert levels == [FLAGGED, FLAGGED + 50, EDITED, EDITED + 50, UNCHANGED]
    assert re.findall('href="(.*?)"', path.read_text(encoding="utf-8")) == [
        "./z/%3Cscript%3E%26amp%3B%27%23%3F.png",
        "./b.png",
    ]
    assert REVIEW_MESSAGES["profile"] in path.read_text(encoding="utf-8")
