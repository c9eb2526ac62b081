"""Pixels through the reader and the writer. `test_image_metadata.py` covers the metadata."""

import io
import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import PIL.Image
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageCms, ImageOps

from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.image_io import (
    MAX_BYTES,
    ImageData,
    arrays,
    decode_image,
    decoding,
    list_image_files,
    read_comment,
    read_image,
    read_mask,
    write_image,
    writing,
)
from rgdm.preprocessing.image_io.atomic import open_atomically, remove_stale_partial_files

SAMPLES16 = np.random.default_rng(0).integers(0, 2**16, (40, 48, 4), dtype=np.uint16)
RGB16 = np.ascontiguousarray(SAMPLES16[..., :3])


@pytest.fixture(autouse=True, scope="module")
def use_small_strips():
    """Makes the small test images span several strips."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        for module in (decoding, writing):
            monkeypatch.setattr(module, "STRIP_PIXELS", 700)
        yield


def get_mean_error(actual, expected):
    return np.abs(actual.astype(int) - expected).mean()


def create_orientation_exif(orientation):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    return exif.tobytes()


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF"])
def test_exif_rotation_is_applied(tmp_path, collins, file_format):
    upright = collins[:200]
    PIL.Image.fromarray(np.rot90(upright)).save(
        tmp_path / "фото", file_format, exif=create_orientation_exif(6), quality=95
    )
    assert get_mean_error(read_image(tmp_path / "фото").rgb, upright) < 4


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_matches_pillow(tmp_path, orientation):
    rgb = arrays.quantize_to_uint8(RGB16)
    PIL.Image.fromarray(rgb).save(tmp_path / "8.png", exif=create_orientation_exif(orientation))
    with PIL.Image.open(tmp_path / "8.png") as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
        assert np.array_equal(read_image(image).rgb, expected)
    tag = [(274, "H", 1, orientation)]
    tifffile.imwrite(tmp_path / "8.tiff", rgb, extratags=tag)
    tifffile.imwrite(tmp_path / "16.tiff", RGB16, extratags=tag)
    tifffile.imwrite(
        tmp_path / "planar.tiff", RGB16.transpose(2, 0, 1), photometric="rgb", extratags=tag
    )
    for path in tmp_path.iterdir():
        assert np.array_equal(read_image(path).rgb, expected), path.name


@pytest.mark.parametrize(
    ("mode", "suffix"), [("CMYK", "JPG"), ("P", "gif"), ("L", "pgm"), ("LA", "png"), ("1", "pbm")]
)
def test_other_color_modes_become_rgb(tmp_path, collins, mode, suffix):
    image = PIL.Image.fromarray(collins).convert(mode)
    image.save(tmp_path / f"a.{suffix}", quality=95)
    expected = np.asarray(image.convert("RGB"))
    assert get_mean_error(read_image(tmp_path / f"a.{suffix}").rgb, expected) < 4


@pytest.mark.parametrize("color_space", [b"RGB ", b"CMYK"], ids=["mismatched", "malformed"])
def test_unusable_cmyk_profile_is_ignored(tmp_path, collins, color_space):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    image = PIL.Image.fromarray(collins).convert("CMYK")
    image.save(tmp_path / "clean.jpg")
    image.save(tmp_path / "tagged.jpg", icc_profile=profile[:16] + color_space + profile[20:])
    tagged = read_image(tmp_path / "tagged.jpg")
    assert np.array_equal(tagged.rgb, read_image(tmp_path / "clean.jpg").rgb)
    assert tagged.icc_profile is None


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_16_bit_gray_is_scaled(tmp_path, collins, suffix):
    PIL.Image.fromarray(collins[..., 1].astype(np.uint16) * 257).save(tmp_path / f"a.{suffix}")
    assert np.array_equal(read_image(tmp_path / f"a.{suffix}").rgb[..., 0], collins[..., 1])


@pytest.mark.parametrize("byteorder", "<>")
def test_white_is_zero_tiff_is_inverted(tmp_path, byteorder):
    gray = SAMPLES16[..., 0]
    tifffile.imwrite(tmp_path / "a.tiff", ~gray, photometric="miniswhite", byteorder=byteorder)
    assert np.array_equal(read_image(tmp_path / "a.tiff").samples16[..., 0], gray)


@pytest.mark.parametrize("suffix", [".png", ".tiff", ".ppm", ".jp2"])
def test_16_bit_color_is_read_exactly(tmp_path, suffix):
    lossless = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if suffix == ".jp2" else []
    cv2.imwrite(tmp_path / f"a{suffix}", RGB16[..., ::-1], lossless)
    image = read_image(tmp_path / f"a{suffix}")
    assert np.array_equal(image.samples16, RGB16)
    assert np.array_equal(image.rgb, np.rint(RGB16 / 257))


@pytest.mark.parametrize(
    ("samples", "options", "expected"),
    [
        (RGB16, {"byteorder": ">", "compression": "zlib", "predictor": True}, RGB16),
        (RGB16, {"tile": (16, 16), "bigtiff": True}, RGB16),
        (RGB16.transpose(2, 0, 1), {"planarconfig": "separate", "compression": "zlib"}, RGB16),
        (SAMPLES16, {"extrasamples": ["unassalpha"]}, SAMPLES16),
        (SAMPLES16, {"extrasamples": ["unspecified"]}, RGB16),
        (
            np.dstack([RGB16 // 3, np.full((40, 48), 21845, np.uint16)]),
            {"extrasamples": ["assocalpha"]},
            np.dstack([RGB16 // 3 * 3, np.full((40, 48), 21845)]),
        ),
    ],
)
def test_16_bit_tiff_layouts(tmp_path, samples, options, expected):
    tifffile.imwrite(tmp_path / "a.tiff", samples, photometric="rgb", **options)
    write_image(read_image(tmp_path / "a.tiff"), tmp_path / "b.tiff")
    assert np.array_equal(tifffile.imread(tmp_path / "b.tiff"), expected)


def test_10_bit_files_are_scaled_to_16_bits(tmp_path):
    ramp = np.tile(np.linspace(0, 1023, 256).round()[:, None], (64, 1, 3)).astype(np.uint16)
    pillow_heif.encode("RGB;16", (256, 64), (ramp << 6).tobytes(), tmp_path / "a.heic", quality=-1)
    avif_options = [cv2.IMWRITE_AVIF_DEPTH, 10, cv2.IMWRITE_AVIF_QUALITY, 100]
    cv2.imwrite(tmp_path / "a.avif", ramp, avif_options)
    (tmp_path / "a.ppm").write_bytes(b"P6 256 64 1023\n" + ramp.astype(">u2").tobytes())
    for path in tmp_path.iterdir():
        assert get_mean_error(read_image(path).samples16, ramp / 1023 * 65535) < 32, path.name


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("samples", [RGB16, SAMPLES16], ids=["rgb", "rgba"])
def test_16_bit_output_is_identical_outside_the_edit(tmp_path, samples, suffix):
    image = read_image(samples)
    edited, expected = image.rgb.copy(), samples.copy()
    edited[10:30, 5:20], expected[10:30, 5:20, :3] = (200, 100, 50), (51400, 25700, 12850)
    write_image(replace(image, rgb=edited), tmp_path / f"a{suffix}")
    written = cv2.imread(tmp_path / f"a{suffix}", cv2.IMREAD_UNCHANGED)
    assert np.array_equal(written[..., [2, 1, 0, 3][: samples.shape[2]]], expected)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
@pytest.mark.parametrize("channel_count", [3, 4])
def test_lossless_formats_round_trip(tmp_path, suffix, channel_count):
    pixels = SAMPLES16[..., :channel_count].astype(np.uint8)
    write_image(read_image(pixels), tmp_path / f"a{suffix}")
    with PIL.Image.open(tmp_path / f"a{suffix}") as written:
        assert np.array_equal(written, pixels)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tiff", ".webp", ".heic", ".avif"])
def test_comment_round_trips(tmp_path, collins, suffix):
    comment = 'rgdm 0123 [{"name": "<a> & b"}]'
    write_image(ImageData(collins[:64, :64]), tmp_path / f"a{suffix}", comment)
    assert read_comment(tmp_path / f"a{suffix}") == comment
    write_image(read_image(tmp_path / f"a{suffix}"), tmp_path / f"b{suffix}")
    assert b"rgdm" not in (tmp_path / f"b{suffix}").read_bytes()
    assert read_comment(tmp_path / f"b{suffix}") == ""


@pytest.mark.parametrize(
    ("pixels", "filename", "message"),
    [
        (SAMPLES16, "a.jpg", "transparency"),
        (np.zeros((1, 16384), np.uint8), "a.webp", "16383 pixels"),
        (RGB16, "missing/a.png", "No such file"),
    ],
)
def test_write_errors_name_the_target_and_leave_no_file(tmp_path, pixels, filename, message):
    with pytest.raises(InputError, match=message) as raised:
        write_image(read_image(pixels), tmp_path / filename)
    assert str(tmp_path / filename) in str(raised.value)
    assert "partial" not in str(raised.value)
    assert not list(tmp_path.iterdir())


def test_only_stale_partial_files_are_removed(tmp_path):
    for name in (f".{'a' * 32}.partial", "notes.partial"):
        (tmp_path / name).write_text("text")
    with open_atomically(tmp_path / "in-progress.png") as file:
        file.write(b"data")
        remove_stale_partial_files(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in-progress.png", "notes.partial"]


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "HEIF", "TIFF"])
@given(fraction=st.floats(0, 0.9))
def test_truncated_file_is_rejected_by_name(collins, file_format, fraction):
    encoded = io.BytesIO()
    PIL.Image.fromarray(collins[:16, :16]).save(encoded, file_format)
    length = int(fraction * encoded.tell())
    message = "holiday .*the file is truncated" if length >= 32 else "holiday"
    with pytest.raises(InputError, match=message):
        decode_image(io.BytesIO(encoded.getvalue()[:length]), "holiday")


def test_limits_are_checked_before_decoding(tmp_path):
    (tmp_path / "wide.pgm").write_bytes(b"P5 15000 15000 255\n")
    with pytest.raises(InputError, match="210 megapixels"):
        read_image(tmp_path / "wide.pgm")
    with (tmp_path / "large.png").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(InputError, match="150 MB"):
        read_image(tmp_path / "large.png")


def test_reader_and_writer_allocate_no_full_size_temporary(tmp_path):
    pixels = np.zeros((1000, 700, 3), np.uint8)
    write_image(ImageData(pixels), tmp_path / "a.png")
    tracemalloc.start()  # traces arrays and bytes, but not Pillow's own pixel buffer
    write_image(read_image(tmp_path / "a.png"), tmp_path / "b.png")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1.5 * pixels.nbytes


@pytest.mark.parametrize(
    "array", [np.zeros((4, 4, 3)), np.zeros((0, 4, 3), np.uint8), np.zeros((3, 9, 9), np.uint8)]
)
def test_ambiguous_arrays_are_rejected(array):
    with pytest.raises(InputError):
        read_image(array)


def test_directory_lists_images_by_suffix_or_content(tmp_path, collins):
    PIL.Image.fromarray(collins).save(tmp_path / "subject01.happy", "GIF")
    for name in (".DS_Store", "._a.jpg", "notes.txt", "broken.JPG"):
        (tmp_path / name).write_text("text")
    assert [path.name for path in list_image_files(tmp_path)] == ["broken.JPG", "subject01.happy"]


def test_mask_encodings_are_equivalent(tmp_path):
    mask = np.zeros((40, 50), bool)
    mask[10:21, 5:30] = True
    ones = mask.astype(np.uint8)
    for name, values in {
        "0-1.png": ones,
        "0-1-16-bit.png": mask.astype(np.uint16),
        "lossy.jpg": ones * 255,
        "alpha.png": np.dstack([ones * 0 + 255] * 3 + [ones * 255]),
    }.items():
        PIL.Image.fromarray(values).save(tmp_path / name, quality=90)
        assert np.array_equal(read_mask(tmp_path / name, mask.shape), mask)
    with pytest.raises(InputError, match="50×40"):
        read_mask(mask, (9, 9))
