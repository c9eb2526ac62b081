"""Enrollment, and gallery directories, zips and exports."""

import io
import zipfile

import numpy as np
import PIL.Image
import pytest

from rgdm.pipelines.enrollment import enroll_images, load_gallery
from rgdm.pipelines.recognition import Recognizer
from rgdm.preprocessing.errors import InputError
from rgdm.recognition import gallery_files
from rgdm.recognition.gallery import Gallery


@pytest.fixture(scope="module")
def gallery(hopper, collins):
    return enroll_images(enroll_images(Gallery(), "Grace", [hopper]), "Eileen", [collins])


def write_zip(path, contents, mode="w"):
    """Write arrays as PNG files, and strings as they are."""
    with zipfile.ZipFile(path, mode) as archive:
        for name, content in contents.items():
            if isinstance(content, np.ndarray):
                PIL.Image.fromarray(content).save(buffer := io.BytesIO(), "PNG", compress_level=0)
                content = buffer.getvalue()
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("names", [["Zoë <b>", "李"], ["Dr. Only"]])
def test_export_round_trip_is_lossless(tmp_path, hopper, collins, aligned, names):
    gallery = Gallery(aligned=aligned)
    for name in names:
        gallery = enroll_images(gallery, name, [hopper, collins])
    gallery.export(tmp_path / "people.zip")
    loaded = load_gallery(tmp_path / "people.zip", default_name="Ignored")
    assert loaded.aligned == aligned
    np.testing.assert_equal(loaded.people, gallery.people)


def test_released_export_format_keeps_duplicates_and_undetectable_faces(tmp_path, gallery):
    images = (*gallery.people["Grace"] * 2, np.zeros((160, 160, 3), np.uint8))
    with zipfile.ZipFile(tmp_path / "people.zip", "x") as archive:
        archive.comment = b"rgdm gallery 1 heads"
        for number, image in enumerate(images, start=1):
            with archive.open(f"Grace/{number:03}.png", "w") as file:
                PIL.Image.fromarray(image).save(file, "PNG")
    np.testing.assert_equal(load_gallery(tmp_path / "people.zip").people, {"Grace": images})


@pytest.mark.parametrize("name", ["holiday.png", "001.png"])
@pytest.mark.parametrize("size", [320, 160])
def test_photo_added_to_export_is_cropped(tmp_path, gallery, collins, name, size):
    image = collins[:: 320 // size, :: 320 // size].copy()
    gallery.remove_person("Eileen").export(tmp_path / "people.zip")
    loaded = load_gallery(write_zip(tmp_path / "people.zip", {f"Eileen/{name}": image}, "a"))
    expected = enroll_images(gallery.remove_person("Eileen"), "Eileen", [image])
    np.testing.assert_equal(loaded.people, expected.people)


def test_photo_added_to_aligned_export_is_cropped_like_its_images(tmp_path, gallery, collins):
    crops = {name: images[0][20:150, 25:135] for name, images in gallery.people.items()}
    Gallery({"Grace": (crops["Grace"],)}, aligned=True).export(tmp_path / "people.zip")
    loaded = load_gallery(write_zip(tmp_path / "people.zip", {"Eileen/a.png": collins}, "a"))
    assert loaded.people["Eileen"][0].shape == crops["Grace"].shape
    assert Recognizer(loaded).recognize(crops["Eileen"]).person == "Eileen"


def test_repeated_import_or_enrollment_adds_no_duplicates(tmp_path, gallery, hopper):
    gallery.export(tmp_path / "people.zip")
    merged = gallery.merge(load_gallery(tmp_path / "people.zip"))
    np.testing.assert_equal(enroll_images(merged, "Grace", [hopper]).people, gallery.people)


def test_enrollment_skips_and_reports_unusable_images(tmp_path, collins):
    (tmp_path / "broken.jpg").write_text("text")
    messages, images = [], [collins[220:], tmp_path / "broken.jpg", collins]
    assert enroll_images(Gallery(), "Eileen", images, on_skip=messages.append).image_count == 1
    assert messages[0].startswith("Photo 1: No face")
    assert messages[1].startswith("broken.jpg")
    with pytest.raises(InputError, match="No photo is usable"):
        enroll_images(Gallery(), "Eileen", images[:2])


@pytest.mark.parametrize(
    ("paths", "default_name", "expected"),
    [
        (["a.png", "b.png"], "Ann", ["Ann"]),
        (["photos/a.png", "photos/b.png"], "Ann", ["Ann"]),
        (["Bo/a.png", "Cy/b.png"], "Ann", ["Bo", "Cy"]),
        (["Bo/a.png", "b.png"], "Ann", ["Ann", "Bo"]),
        (["a.png", "b.png"], " ", ["a", "b"]),
        (["Bo/a.png", "Bo/b.png"], None, ["Bo"]),
    ],
)
def test_default_name_applies_only_to_loose_images(tmp_path, paths, default_name, expected):
    path = write_zip(tmp_path / "a.zip", dict.fromkeys(paths, np.zeros((8, 8), np.uint8)))
    assert list(load_gallery(path, aligned=True, default_name=default_name).people) == expected


def test_zip_metadata_and_non_images_are_ignored(tmp_path, collins):
    extras = "__MACOSX/team/._Ann", "team/.DS_Store", "README.txt", "team/Bo/broken.jpg"
    contents = {"team/Ann/1.PNG": collins, "team/Bo/trip/2.png": collins}
    path, messages = write_zip(tmp_path / "a.zip", contents | dict.fromkeys(extras, "text")), []
    assert list(load_gallery(path, on_skip=messages.append).people) == ["Ann", "Bo"]
    assert len(messages) == 1


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ("../a/1.png", "unsafe"),
        ("/a/1.png", "unsafe"),
        ("a\\..\\..\\1.png", "unsafe"),
        ("a/1.png", "unpacks"),
    ],
)
def test_unsafe_and_oversized_zips_are_rejected(tmp_path, monkeypatch, member, message):
    monkeypatch.setattr(gallery_files, "MAX_UNCOMPRESSED_BYTES", 10)
    with pytest.raises(InputError, match=message):
        load_gallery(write_zip(tmp_path / "people.zip", {member: "x" * 11}))


@pytest.mark.parametrize("name", ["", " ", "..", "a/b", "a\nb", "x" * 81])
def test_name_must_be_valid_directory_name(collins, name):
    with pytest.raises(InputError, match="A name"):
        Gallery().add_images([(name, collins)])
