"""The app's shoots below the browser: zips, their limits, and brush strokes."""

import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rgdm.preprocessing.errors import InputError
from rgdm.ui import shoot_uploads
from rgdm.ui.drafts import Stroke
from rgdm.ui.shoot_uploads import ShootUploads
from rgdm.ui.uploads import DIRECTORY_VARIABLE


@pytest.fixture
def upload_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "uploads").mkdir()
    monkeypatch.setenv(DIRECTORY_VARIABLE, str(directory))
    return directory


def write_zip(path, contents):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return str(path)


def list_files(*paths, uploads=None):
    uploads = uploads or ShootUploads()
    uploads.update(paths, lambda: None)
    return {str(file.name): file.error or file.path.read_text() for file in uploads.files}


def test_every_photo_gets_a_distinct_name(tmp_path, upload_directory):
    contents = {"a.jpg": "1", "A.JPG": "2", "b\\a.jpg": "3", "__MACOSX/._a.jpg": "", "a.xmp": ""}
    path, uploads = write_zip(tmp_path / "day.zip", contents), ShootUploads()
    assert list_files(path, uploads=uploads) == {"A.JPG": "2", "a (2).jpg": "1", "b/a.jpg": "3"}
    assert uploads.skipped_count == 1
    (photo_path := tmp_path / "a.jpg").write_text("4")
    assert [*list_files(str(photo_path), path, uploads=uploads)][:2] == ["a.jpg", "day/A.JPG"]
    assert len(list(upload_directory.glob("*/*"))) == 3
    list_files(str(photo_path), uploads=uploads)
    assert not list(upload_directory.glob("*/*"))


def test_macos_name_is_decoded_and_corrupt_member_fails_alone(tmp_path, upload_directory):
    write_zip(path := tmp_path / "a.zip", {"ZoXX.jpg": "valid", "b.jpg": "before"})
    path.write_bytes(path.read_bytes().replace(b"XX", "é".encode()).replace(b"before", b"after!"))
    assert list_files(str(path)) == {
        "Zoé.jpg": "valid",
        "b.jpg": "b.jpg is encrypted or corrupt in the zip.",
    }


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"../a.jpg": ""}, "unsafe path"),
        ({"C:\\a.jpg": ""}, "unsafe path"),
        ({"a.jpg": "x" * 6}, "zips unpack to more"),
        ({"a.jpg": "", "b.jpg": ""}, "at most 3 photos"),
        (dict.fromkeys("abc", ""), "more than 2 entries"),
        ({"notes.txt": ""}, "no photos"),
    ],
)
def test_invalid_zips_extract_nothing(tmp_path, upload_directory, monkeypatch, contents, message):
    monkeypatch.setattr(shoot_uploads, "MAX_PHOTO_COUNT", 3)
    monkeypatch.setattr(shoot_uploads, "MAX_MEMBER_COUNT", 2)
    monkeypatch.setattr(shoot_uploads, "MAX_UNCOMPRESSED_BYTES", 10)
    with pytest.raises(InputError, match=message):
        list_files(*(write_zip(tmp_path / name, contents) for name in ("1.zip", "2.zip")))
    assert not list(upload_directory.iterdir())


@given(st.floats(2, 10), st.lists(st.tuples(st.floats(-20, 60), st.floats(-20, 60)), min_size=1))
def test_stroke_covers_its_points_and_nothing_far_away(radius, points):
    mask = Stroke.from_json({"radius": radius, "points": points}).rasterize((40, 40), radius)
    pixels = np.moveaxis(np.indices(mask.shape)[::-1], 0, -1)
    assert mask[
        np.linalg.norm(pixels[:, :, None] - points, axis=3).min(axis=2) < radius - 1.5
    ].all()
    low, high = np.min(points, axis=0) - radius - 1.5, np.max(points, axis=0) + radius + 1.5
    assert ((pixels[mask] >= low) & (pixels[mask] <= high)).all()
