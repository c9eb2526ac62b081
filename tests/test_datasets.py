import csv
import io
import shutil

import cv2
import numpy as np
import pytest

from rgdm.data.datasets import FaceRecord, load_faces
from rgdm.data.face_tables import COLUMNS, read_face_table
from rgdm.data.fairface import load_fairface
from rgdm.data.pseudo_labels.eyes import refine_eye_labels
from rgdm.data.pseudo_labels.glasses import label_glasses
from rgdm.data.selection import WeightedSampler
from rgdm.data.synthesis.glasses_layers import load_glasses_layers
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.image_io import ImageData, write_image
from rgdm.utils.resources import EXAMPLES_DIRECTORY

COORDINATES = [56.5, 60, 104, 60, 85, 90.7, 60.1, 107.3, 100, 107.3]
ROWS = [["a.png", "train", 58, 0, 1, *COORDINATES], ["b.png", "dev", "", 1, "", *COORDINATES]]


class UnavailableRegistry:
    def __getattr__(self, name):
        raise AssertionError(f"Registry.{name} was used although the cache is complete.")


def format_table(rows=ROWS, header=COLUMNS, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows])
    return text.getvalue()


TABLE_VARIANTS = {
    "plain": format_table().encode(),
    "utf-8-bom": format_table().encode("utf-8-sig"),
    "utf-16-tabs": format_table(delimiter="\t").encode("utf-16"),
    "decimal-commas": format_table(delimiter=";").replace(".5", ",5").replace(".3", ",3").encode(),
    "blank-rows": format_table([[], ROWS[0], [""] * 15, ROWS[1], []]).encode(),
    "title-row": b"Faces, 2015\n" + format_table(lineterminator="\r").encode(),
    "padded-header": format_table(header=[f" {name.title()} " for name in COLUMNS]).encode(),
    "reversed-columns": format_table([row[::-1] for row in ROWS], COLUMNS[::-1]).encode(),
    "float-flags": format_table(
        [
            ["a.png", "Train", 58.0, 0.0, 1.0, *COORDINATES],
            ["b.png", "dev ", "NaN", "TRUE", "NA", *COORDINATES],
        ]
    ).encode(),
}


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_table_variants_parse_to_the_same_rows(tmp_path, variant):
    (tmp_path / "celeba.csv").write_bytes(TABLE_VARIANTS[variant])
    rows = read_face_table(tmp_path / "celeba.csv")
    assert [row[:5] for row in rows] == [
        ("a.png", "train", "58", False, True),
        ("b.png", "dev", "", True, None),
    ]
    assert all(row.landmarks.ravel().tolist() == COORDINATES for row in rows)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("file,split\na.png,train\n", "line 1: the header lacks the columns identity, glasses"),
        (format_table(header=[*COLUMNS, "male"]), "line 1: the header repeats the columns male"),
        (format_table([[], *ROWS]).replace("dev", "test"), "line 4: column split is 'test'"),
        (format_table().replace("58,0", "58,0.5"), "line 2: column glasses is '0.5'"),
        (format_table().replace("90.7", "inf"), "line 2: column nose_y is 'inf'"),
        (format_table().replace("56.5", "56,5"), "line 2: it has 16 values for 15 columns"),
        (format_table([ROWS[0][:-1]]), "line 2: column mouth_r_y is ''"),
        (format_table().replace("b.png", "é.png"), "line 3: save the table as UTF-8"),
        ("", "has no header"),
    ],
)
def test_invalid_table_error_names_line_column_and_value(tmp_path, content, expected_message):
    (tmp_path / "celeba.csv").write_bytes(content.encode("cp1252"))
    with pytest.raises(InputError, match=expected_message):
        load_faces(tmp_path, "train")


def test_missing_table_image_raises_input_error(tmp_path):
    (tmp_path / "celeba.csv").write_text(format_table(lineterminator="\n"))
    [face] = load_faces(tmp_path, "train", UnavailableRegistry())
    with pytest.raises(InputError, match=r"a\.png is missing"):
        face.read_full_resolution()


def test_photo_directory_is_aligned_and_classified(tmp_path, registry):
    for name in ("hopper.jpg", "collins.jpg", "collins-mask.jpg"):
        shutil.copy(EXAMPLES_DIRECTORY / name, tmp_path)
    faces = load_faces(tmp_path, "train", registry) + load_faces(tmp_path, "dev", registry)
    assert {face.path.name: face.has_glasses for face in faces} == {
        "hopper.jpg": True,
        "collins.jpg": False,
    }
    assert all(np.allclose(face.landmarks[:2].mean(axis=0), [80, 60]) for face in faces)


def test_fairface_drops_misfiled_faces_and_loads_from_caches_without_models(
    tmp_path, registry, hopper, collins
):
    images = {"hopper": hopper[90:330, 145:385], "collins": collins[55:175, 100:220]}
    for directory in ("glasses", "no-glasses"):
        (tmp_path / "fairface" / directory).mkdir(parents=True)
        for name, image in images.items():
            path = tmp_path / "fairface" / directory / f"{name}.png"
            write_image(ImageData(cv2.resize(image, (176, 176))), path)

    def load_labels(registry):
        cache_directory = tmp_path / "cache"
        faces = load_fairface(tmp_path, cache_directory, registry)
        refine_eye_labels(faces, cache_directory, registry)
        faces_with_glasses = label_glasses(faces, cache_directory, registry, use_sam=False)
        [(_, mask)] = faces_with_glasses
        [layer] = load_glasses_layers(faces_with_glasses, cache_directory, registry)
        return faces, mask, layer

    faces, mask, layer = load_labels(registry)
    assert [(face.path.stem, face.has_glasses) for face in faces] == [
        ("hopper", True),
        ("collins", False),
    ]
    assert all(np.allclose(face.landmarks[:2].mean(axis=0), [80, 60], atol=2) for face in faces)
    assert not layer.is_opaque
    cached_faces, cached_mask, cached_layer = load_labels(UnavailableRegistry())
    assert np.array_equal(cached_faces[1].landmarks, faces[1].landmarks)
    assert np.array_equal(cached_mask, mask)
    assert np.array_equal(cached_layer.half_gain, layer.half_gain)


def test_face_key_matches_existing_caches(tmp_path):
    write_image(ImageData(np.full((320, 320, 3), (1, 2, 3), np.uint8)), tmp_path / "face.png")
    face = FaceRecord(tmp_path / "face.png", "train", False, np.zeros((5, 2)), source_size=320)
    assert face.key == "e16cc255ca7264488ea9"


def test_weighted_sampler_follows_its_weights():
    sampler, rng = WeightedSampler({"never": 0, "rare": 1, "common": 3}), np.random.default_rng(0)
    samples = [sampler.sample(rng) for _ in range(2000)]
    assert "never" not in samples
    assert samples.count("common") == pytest.approx(1500, rel=0.05)
