import io
import json
import os
import shutil
import socket
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rgdm import remove_glasses
from rgdm.cli import EXTRAS_BY_MODULE
from rgdm.preprocessing.image_io import ImageData, read_image, write_image
from rgdm.utils.resources import EXAMPLES_DIRECTORY

HOPPER = EXAMPLES_DIRECTORY / "hopper.jpg"


@pytest.fixture(scope="module")
def small_portrait(group, tmp_path_factory):
    """A 320 px JPEG of a face with glasses, with a resolution, a credit and a GPS position."""
    path, exif = tmp_path_factory.mktemp("portrait") / "me.jpg", PIL.Image.Exif()
    exif.update({0x013B: "Studio", 0x8825: {1: "N"}})
    PIL.Image.fromarray(group[:, :320]).save(path, exif=exif, dpi=(300, 300), quality=83)
    return path


@pytest.fixture(scope="module")
def expected_removal(small_portrait):
    return remove_glasses(small_portrait)


def list_filenames(directory):
    return sorted(path.name for path in directory.iterdir())


def test_remove_reports_every_status(rgdm, tmp_path, collins, small_portrait, expected_removal):
    shutil.copy(small_portrait, tmp_path / "d-glasses.JPG")
    write_image(ImageData(collins), tmp_path / "b-no-glasses.png")
    write_image(ImageData(collins[220:]), tmp_path / "c-no-face.png")
    for name in ("a-broken.jpg", "notes.txt", ".DS_Store"):
        (tmp_path / name).write_text("text")
    status, records, stderr = rgdm("remove", tmp_path, "-o", tmp_path / "out", "--masks", "--json")
    assert status == 1
    assert "a-broken.jpg" in stderr
    assert [(record["status"], len(record["faces"])) for record in records] == [
        ("error", 0),
        ("no-glasses", 1),
        ("no-face", 0),
        ("removed", 1),
    ]
    assert list_filenames(tmp_path / "out") == ["d-glasses.mask.png", "d-glasses.png"]
    assert np.array_equal(read_image(tmp_path / "out/d-glasses.png").rgb, expected_removal.image)
    with PIL.Image.open(tmp_path / "out/d-glasses.mask.png") as mask:
        assert np.array_equal(np.asarray(mask) > 0, expected_removal.mask)


@pytest.mark.parametrize("output_format", ["png", "jpeg", "tiff", "webp", "same"])
def test_formats_keep_metadata_and_reruns_skip(rgdm, tmp_path, small_portrait, output_format):
    command = ("remove", small_portrait, "-o", tmp_path, "--json", "--format", output_format)
    first_outcome = rgdm(*command)
    [path] = tmp_path.iterdir()
    assert path.name == ("me.jpg" if output_format in ("jpeg", "same") else f"me.{output_format}")
    with PIL.Image.open(path) as output, PIL.Image.open(small_portrait) as source:
        exif = output.getexif()
        assert (exif[0x013B], exif[0x011A], 0x8825 in exif) == ("Studio", 300, False)
        assert b"compositeWithTrainedAlgorithmicMedia" in output.info["xmp"]
        if output.format == "JPEG":
            assert (output.quantization == source.quantization) == (output_format == "same")
    modified_at = path.stat().st_mtime_ns
    assert rgdm(*command) == first_outcome
    for other_settings in (["--seed", 1], ["--strip-metadata"]):
        status, _, stderr = rgdm(*command, *other_settings)
        assert (status, "--overwrite" in stderr, path.stat().st_mtime_ns) == (1, True, modified_at)


def test_overwrite_applies_quality_and_strip_metadata(rgdm, tmp_path, small_portrait):
    shutil.copy(HOPPER, tmp_path / "me.jpg")
    options = ("--format", "jpeg", "--quality", 100, "--strip-metadata", "--overwrite")
    assert rgdm("remove", small_portrait, "-o", tmp_path, *options)[0] == 0
    with PIL.Image.open(tmp_path / "me.jpg") as output:
        assert (output.size, set(output.quantization[0])) == ((320, 320), {1})
        assert not {"exif", "xmp", "dpi"} & output.info.keys()


def test_16_bit_input_is_identical_outside_the_mask(rgdm, tmp_path, group):
    noise = np.random.default_rng(0).integers(0, 256, (320, 320, 3), dtype=np.uint16)
    source = group[:, :320, ::-1] * np.uint16(256) + noise
    cv2.imwrite(tmp_path / "scan.tif", source)
    rgdm("remove", tmp_path / "scan.tif", "-o", tmp_path, "--masks")
    is_edited = cv2.imread(tmp_path / "scan.mask.png", cv2.IMREAD_UNCHANGED) > 0
    is_changed = (cv2.imread(tmp_path / "scan.png", cv2.IMREAD_UNCHANGED) != source).any(axis=2)
    assert is_changed[is_edited].any()
    assert not is_changed[~is_edited].any()


def test_reference_is_reported_hashed_and_never_replaced(rgdm, tmp_path, collins):
    source, reference = EXAMPLES_DIRECTORY / "collins-sunglasses.jpg", tmp_path / "reference.png"
    write_image(ImageData(collins), reference)
    command = ("remove", source, "-o", tmp_path, "--reference")
    status, stdout, _ = rgdm(*command, reference)
    assert (status, "come from the reference" in stdout) == (0, True)
    write_image(ImageData(collins[:, ::-1]), reference)
    assert "--overwrite" in rgdm(*command, reference)[2]
    status, _, stderr = rgdm(
        *command, reference.replace(tmp_path / f"{source.stem}.png"), "--overwrite"
    )
    assert (status, "replace the input" in stderr) == (1, True)


def test_input_is_never_replaced(rgdm, tmp_path, hopper):
    write_image(ImageData(hopper), tmp_path / "me.png")
    status, _, stderr = rgdm("remove", tmp_path, "-o", tmp_path, "--overwrite")
    assert (status, "replace the input" in stderr) == (1, True)
    assert np.array_equal(read_image(tmp_path / "me.png").rgb, hopper)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--steps", "0"], "steps must"),
        (["--quality", "80"], "png is lossless"),
        (["--weights", "."], "model is missing"),
        (["--weights", "/no/such/directory"], "neither a directory"),
        (["--device", "abacus"], "not available"),
        (["--detector", HOPPER], "not a YuNet"),
        (["--reference", "missing.jpg"], "missing.jpg cannot be read"),
    ],
)
def test_invalid_options_print_an_error(rgdm, tmp_path, options, message):
    status, _, stderr = rgdm("remove", HOPPER, "-o", tmp_path, *options)
    assert (status, message in stderr) == (1, True)


def test_yunet_replaces_the_detector(rgdm, tmp_path, data, small_portrait):
    _, [record], _ = rgdm(
        "remove", small_portrait, "-o", tmp_path, "--json", "--detector", data / "yunet.onnx"
    )
    assert record["status"] == "removed"


def test_segment_writes_a_palette_png(rgdm, tmp_path):
    source = EXAMPLES_DIRECTORY / "hopper-mask.jpg"
    _, [record], _ = rgdm("segment", source, "-o", tmp_path, "--json")
    with PIL.Image.open(tmp_path / "hopper-mask.png") as labels:
        assert (labels.mode, labels.size) == ("P", (512, 600))
        assert np.unique(labels).tolist() == [0, 1, 2]
    assert {"box", "eyes"} <= record["faces"][0].keys()


def test_preprocess_prints_a_line_for_each_method(rgdm, tmp_path):
    _, records, _ = rgdm(
        "preprocess", HOPPER, "-o", tmp_path, "--method", "DoG", "--method", "clahe", "--json"
    )
    assert [(record["method"], record["male"] is None) for record in records] == [
        ("dog", False),
        ("clahe", True),
    ]
    assert list_filenames(tmp_path) == ["hopper.clahe.png", "hopper.dog.png"]


def test_recognize_reads_the_orl_layout(rgdm, tmp_path, data):
    for person in ("s1", "s2", "s3", "s4", "s5"):
        shutil.copytree(
            data / "orl" / person,
            tmp_path / person,
            ignore=shutil.ignore_patterns("9.*"),
            copy_function=shutil.copyfile,
        )
    queries = [next((data / "orl" / person).glob("9.*")) for person in ("s2", "s33")]
    _, records, _ = rgdm("recognize", *queries, "--gallery", tmp_path, "--aligned", "--json")
    assert [record["person"] for record in records] == ["s2", None]
    scores = [entry["score"] for entry in records[0]["ranking"]]
    assert scores == sorted(scores, reverse=True)


def test_non_latin_names_print_under_cp1252(rgdm, tmp_path, small_portrait, monkeypatch):
    shutil.copy(small_portrait, tmp_path / "фé.jpg")
    console = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr(sys, "stdout", console)
    assert rgdm("segment", tmp_path / "фé.jpg", "-o", tmp_path)[0] == 0
    assert console.buffer.getvalue().decode("cp1252").count("\\u0444é") == 2


def test_help_imports_no_large_library():
    script = "import sys, rgdm.cli; print({'torch', 'numpy', 'gradio'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_missing_extra_prints_its_install_command(rgdm, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "accelerate", None)
    for name in [name for name in sys.modules if name.startswith("rgdm.training")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr(sys.modules["rgdm"], "training", raising=False)
    status, _, stderr = rgdm("train", "denoiser", "--data", tmp_path, "-o", tmp_path)
    assert (status, '".[train]"' in stderr) == (1, True)


@pytest.mark.parametrize("extra", ["train", "evaluate"])
def test_every_optional_module_maps_to_its_extra(extra):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    expected = {Requirement(line).name for line in project["optional-dependencies"][extra]}
    distributions = packages_distributions()
    modules = [module for module, name in EXTRAS_BY_MODULE.items() if name == extra]
    assert {canonicalize_name(distributions[module][0]) for module in modules} == expected - {
        "rgdm"
    }


def test_two_processes_handle_each_image_once(tmp_path, small_portrait, expected_removal):
    for number in range(3):
        shutil.copy(small_portrait, tmp_path / f"{number}.jpg")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address]
    stdout = subprocess.check_output(
        [*launcher, "-m", "rgdm", "remove", tmp_path, "-o", tmp_path / "out", "--json"],
        env=os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())},  # affects rounding
        text=True,
    )
    assert len(stdout.splitlines()) == 3
    for number in range(3):
        assert np.array_equal(
            read_image(tmp_path / f"out/{number}.png").rgb, expected_removal.image
        )


def test_touch_up_equals_the_api_and_hashes_its_mask(rgdm, tmp_path, expected_removal):
    expected_removal.save(source := tmp_path / "result.png")
    x, y = expected_removal.faces[0].face.eyes.mean(axis=0).astype(int)
    mask = np.zeros((320, 320), np.uint8)
    mask[y - 4 : y + 4, x - 6 : x + 6] = 255
    PIL.Image.fromarray(mask).save(mask_path := tmp_path / "mask.png")
    command = ("remove", source, "-o", tmp_path / "out", "--touch-up", mask_path)
    assert rgdm(*command)[0] == 0
    expected = remove_glasses(source, touch_up=mask).image
    assert np.array_equal(read_image(tmp_path / "out/result.png").rgb, expected)
    PIL.Image.fromarray(np.roll(mask, 3)).save(mask_path)
    assert "--overwrite" in rgdm(*command)[2]
    assert "cannot be combined" in rgdm(*command, "--mode", "glare")[2]


def test_glare_mode_leaves_sunglasses_unchanged(rgdm, tmp_path):
    source = EXAMPLES_DIRECTORY / "collins-sunglasses.jpg"
    status, [record], _ = rgdm("remove", source, "-o", tmp_path, "--mode", "glare", "--json")
    assert (status, record["status"], list_filenames(tmp_path)) == (0, "sunglasses", [])


def test_ablate_writes_full_size_panels_and_reruns_skip(rgdm, tmp_path, small_portrait):
    command = ("ablate", small_portrait, "-o", tmp_path, "--json")
    _, [record], _ = outcome = rgdm(*command)
    assert json.loads((tmp_path / "me.drift.json").read_text())["drift"] == record["drift"]
    assert record["drift"]["with_landmarks"] < 0.1
    source, mask, baseline, guided, figure = (
        read_image(tmp_path / f"me.{name}.png").rgb.astype(int)
        for name in ("input", "mask", "without-landmarks", "with-landmarks", "figure")
    )
    assert np.array_equal(source, read_image(small_portrait).rgb)
    assert np.array_equal(baseline[mask == 0], source[mask == 0])
    assert np.abs(guided - remove_glasses(small_portrait, mode="paper").image).max() <= 2
    assert np.abs(guided - baseline).max() > 20
    assert figure.shape == (384, 4 * 384, 3)
    modified_at = (tmp_path / "me.figure.png").stat().st_mtime_ns
    assert rgdm(*command) == outcome
    assert (tmp_path / "me.figure.png").stat().st_mtime_ns == modified_at
