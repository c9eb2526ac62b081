import io
import struct
import zlib

import numpy as np
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ImageCms
from PIL.ExifTags import IFD, Base
from PIL.PngImagePlugin import PngInfo
from PIL.TiffImagePlugin import IFDRational

from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.formats import OutputOptions
from rgdm.preprocessing.image_io import ImageData, decode_image, read_image, write_image
from rgdm.preprocessing.image_io.color_profiles import (
    SRGB_CHROMATICITIES,
    SRGB_CURVE,
    create_profile,
)
from rgdm.preprocessing.image_io.exif import TAG_TYPES

PIXELS = np.random.default_rng(0).integers(0, 256, (16, 24, 3), dtype=np.uint8)
EDIT_MASK = np.eye(16, 24, dtype=bool)
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
SUFFIXES = [".png", ".jpg", ".tiff", ".webp", ".heic", ".avif"]
COPYRIGHT = "© Łódź Studio".encode()
XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4"
  xmlns:exif="http://ns.adobe.com/exif/1.0/" exif:GPSLatitude="SECRET"
  xmlns:aux="http://ns.adobe.com/exif/1.0/aux/" aux:SerialNumber="SECRET"
  xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="6"
  xmlns:GImage="http://ns.google.com/photos/1.0/image/" GImage:Data="SECRET"
  xmlns:iptc="http://iptc.org/std/Iptc4xmpExt/2008-02-29/">
<xmp:Thumbnails><rdf:Alt><rdf:li>SECRET</rdf:li></rdf:Alt></xmp:Thumbnails>
<iptc:LocationCreated><rdf:Bag><rdf:li iptc:City="Lodz" exif:GPSLongitude="SECRET"/></rdf:Bag>
</iptc:LocationCreated></rdf:Description></rdf:RDF></x:xmpmeta>"""


def create_camera_exif():
    exif = PIL.Image.Exif()
    exif.update({Base.Orientation: 6, Base.Artist: "Studio", Base.Copyright: COPYRIGHT})
    exif[IFD.GPSInfo] = {18: "SECRET"}
    exif[IFD.Exif] = {
        Base.DateTimeOriginal: "2020:01:02 03:04:05",
        Base.ExposureTime: IFDRational(1, 250),
        Base.ExposureBiasValue: IFDRational(-2, 3),
        Base.BodySerialNumber: "SECRET",
        Base.MakerNote: b"SECRET",
    }
    return exif.tobytes()


def encode_image(file_format, pixels=PIXELS, **options):
    file = io.BytesIO()
    PIL.Image.fromarray(pixels).save(file, file_format, **options)
    return file.getvalue()


def decode_bytes(data):
    return decode_image(io.BytesIO(data), "input")


def convert_file(data, path, **options):
    write_image(decode_bytes(data), path, **options)
    return PIL.Image.open(io.BytesIO(path.read_bytes()))


def convert_to_srgb(color, profile):
    image = PIL.Image.new("RGB", (1, 1), color)
    return ImageCms.profileToProfile(image, io.BytesIO(profile), io.BytesIO(SRGB_PROFILE)).getpixel(
        (0, 0)
    )


@pytest.fixture(scope="module")
def camera_jpeg():
    return encode_image(
        "JPEG", exif=create_camera_exif(), xmp=XMP, dpi=(300, 600), icc_profile=SRGB_PROFILE
    )


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_credits_are_kept_and_private_data_is_dropped(tmp_path, camera_jpeg, suffix):
    first_path, second_path = tmp_path / f"a{suffix}", tmp_path / "b.jpg"
    first = convert_file(camera_jpeg, first_path, edit_mask=EDIT_MASK)
    second = convert_file(first_path.read_bytes(), second_path)
    for image in (first, second):
        exif = image.getexif()
        assert (image.size, exif.get(Base.Orientation, 1)) == ((16, 24), 1)
        assert (exif[Base.Artist], exif[Base.Copyright].encode("latin-1")) == ("Studio", COPYRIGHT)
        assert (exif[Base.XResolution], exif[Base.YResolution]) == (600, 300)
        assert exif.get_ifd(IFD.Exif) == {
            Base.DateTimeOriginal: "2020:01:02 03:04:05",
            Base.ExposureTime: IFDRational(1, 250),
            Base.ExposureBiasValue: IFDRational(-2, 3),
        }
        assert image.info["icc_profile"] == SRGB_PROFILE
        for expected in (b"Rating>4<", b"Lodz", b"/compositeWithTrainedAlgorithmicMedia<"):
            assert expected in image.info["xmp"]
    assert second.info["dpi"] == (600, 300)
    assert b"SECRET" not in first_path.read_bytes()


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_16_bit_output_keeps_metadata(tmp_path, camera_jpeg, suffix):
    source = decode_bytes(camera_jpeg)
    samples16 = source.rgb * np.uint16(257)
    image = ImageData(source.rgb, None, source.icc_profile, samples16, source.metadata)
    write_image(image, tmp_path / f"a{suffix}")
    written = read_image(tmp_path / f"a{suffix}")
    assert np.array_equal(written.samples16, samples16)
    assert written.icc_profile == SRGB_PROFILE
    for field in ("dpi", "exif", "xmp"):
        assert getattr(written.metadata, field) == getattr(source.metadata, field)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_strip_metadata_keeps_only_the_color_space(tmp_path, camera_jpeg, suffix):
    path = tmp_path / f"a{suffix}"
    write_image(decode_bytes(camera_jpeg), path, edit_mask=EDIT_MASK, strip_metadata=True)
    written = read_image(path)
    assert (written.metadata.dpi, written.metadata.exif, written.metadata.xmp) == (None, {}, {})
    assert written.icc_profile == SRGB_PROFILE


def test_alpha_and_profile_are_kept_and_no_metadata_is_invented(tmp_path):
    rgba, exif = np.dstack([PIXELS, PIXELS[..., 0]]), PIL.Image.Exif()
    exif[IFD.GPSInfo] = {1: "N"}
    source = encode_image("PNG", rgba, icc_profile=SRGB_PROFILE, exif=exif)
    written = convert_file(source, tmp_path / "a.png", edit_mask=np.zeros_like(EDIT_MASK))
    assert np.array_equal(written, rgba)
    assert written.info == {"icc_profile": SRGB_PROFILE}
    assert decode_bytes(encode_image("JPEG", exif=exif)).metadata.dpi is None


def test_iptc_and_png_text_credits_move_to_xmp(tmp_path):
    datasets = b"".join(
        struct.pack(">BBBH", 0x1C, 2, number, len(value)) + value
        for number, value in [(116, "© Café".encode("cp1252")), (25, b"one"), (25, b"two")]
    )
    resource = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + struct.pack(">I", len(datasets)) + datasets
    segment = b"\xff\xed" + struct.pack(">H", len(resource) + 2) + resource
    packet = convert_file(encode_image("JPEG", extra=segment), tmp_path / "a.png").info["xmp"]
    assert all(text.encode() in packet for text in ("© Café", ">one<", ">two<"))

    chunks = PngInfo()
    chunks.add_text("Author", "Łukasz <studio>")
    source = encode_image("PNG", pnginfo=chunks)
    assert convert_file(source, tmp_path / "b.png").info["Author"] == "Łukasz <studio>"
    assert "Łukasz &lt;studio&gt;".encode() in convert_file(source, tmp_path / "b.jpg").info["xmp"]


@pytest.mark.parametrize(
    ("keyword", "text"),
    [
        ("XML:com.adobe.xmp", XMP.decode()),
        ("Raw profile type xmp", f"\nxmp\n{len(XMP)}\n{XMP.hex('\n', -36)}\n"),
    ],
    ids=["text", "hex"],
)
def test_xmp_is_read_from_nonstandard_png_chunks(tmp_path, keyword, text):
    chunks = PngInfo()
    chunks.add_text(keyword, text, zip=True)
    written = convert_file(encode_image("PNG", pnginfo=chunks), tmp_path / "a.jpg")
    assert b"Rating>4<" in written.info["xmp"]


def test_same_format_keeps_jpeg_quantization_unless_quality_is_given(tmp_path):
    source = encode_image("JPEG", quality=61, subsampling="4:2:2")
    options = OutputOptions("same")
    path = tmp_path / f"a{options.get_suffix(decode_bytes(source).metadata.format)}"
    expected = PIL.Image.open(io.BytesIO(source))
    kept = convert_file(source, path, **options.get_writer_options())
    assert (kept.quantization, kept.layer) == (expected.quantization, expected.layer)
    changed = convert_file(source, path, **OutputOptions("same", 30).get_writer_options())
    expected = PIL.Image.open(io.BytesIO(encode_image("JPEG", quality=30)))
    assert changed.quantization == expected.quantization
    assert options.get_suffix("BMP") == ".png"


@pytest.mark.parametrize(("name", "quality"), [("png", 80), ("jpeg", 0), ("webp", 101), ("gif", 1)])
def test_invalid_output_options_are_rejected(name, quality):
    with pytest.raises(InputError):
        OutputOptions(name, quality)


def test_created_srgb_profile_matches_littlecms():
    profile = create_profile(SRGB_CHROMATICITIES, SRGB_CURVE)
    for color in map(tuple, PIXELS[0].tolist()):
        assert convert_to_srgb(color, profile) == pytest.approx(color, abs=1)


def encode_png_with_chunk(chunk_type, payload):
    chunks = PngInfo()
    chunks.add(chunk_type, payload)
    return encode_image("PNG", pnginfo=chunks)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("source", ["HEIF", "AVIF", "cICP", "cHRM", "gAMA", "DCF"])
def test_color_tags_survive_in_every_format(tmp_path, source, suffix):
    color, expected = (234, 51, 35), (255, 0, 0)  # sRGB's red in Display P3
    if source == "HEIF":
        data = encode_image("HEIF", color_primaries=12, transfer_characteristics=13)
    elif source == "AVIF":
        data = encode_image("AVIF").replace(b"nclx\0\x01", b"nclx\0\x0c")
    elif source == "cICP":
        data = encode_png_with_chunk(b"cICP", bytes([12, 13, 0, 1]))
    elif source == "cHRM":
        chromaticities = (31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
        data = encode_png_with_chunk(b"cHRM", struct.pack(">8I", *chromaticities))
    elif source == "gAMA":
        color, expected = (55, 55, 55), (128, 128, 128)
        data = encode_png_with_chunk(b"gAMA", struct.pack(">I", 100_000))
    else:
        color, exif = (219, 0, 0), PIL.Image.Exif()  # sRGB's red in Adobe RGB
        exif[IFD.Exif] = {Base.ColorSpace: 0xFFFF, IFD.Interop: {1: "R03"}}
        data = encode_image("JPEG", exif=exif)
    profile = convert_file(data, tmp_path / f"a{suffix}").info["icc_profile"]
    assert convert_to_srgb(color, profile) == pytest.approx(expected, abs=3)
    if suffix == ".png" and source in ("cICP", "cHRM", "gAMA"):
        assert source.encode() in (tmp_path / "a.png").read_bytes()


def test_srgb_tags_need_no_profile():
    for data in (
        encode_image("HEIF"),
        encode_image("AVIF"),
        encode_png_with_chunk(b"gAMA", struct.pack(">I", 45455)),
    ):
        assert decode_bytes(data).icc_profile is None


@pytest.mark.parametrize("suffix", [".png", ".tiff", ".jpg"])
def test_gray_profile_gives_a_gray_output(tmp_path, suffix):
    profile = SRGB_PROFILE[:16] + b"GRAY" + SRGB_PROFILE[20:]
    source = encode_image("PNG", PIXELS[..., 0], icc_profile=profile)
    written = convert_file(source, tmp_path / f"a{suffix}", quality=100)
    assert (written.mode, written.info["icc_profile"]) == ("L", profile)
    assert np.allclose(written, PIXELS[..., 0], atol=2)


# IFD entries with any field type, count and value or offset, on the tags that the reader uses.
malformed_entries = st.lists(
    st.tuples(
        st.sampled_from([282, 283, 296, IFD.Exif, IFD.GPSInfo, IFD.Interop])
        | st.sampled_from(sorted(TAG_TYPES)),
        st.integers(0, 14),
        st.integers(0, 5) | st.integers(0, 2**32 - 1),
        st.binary(min_size=4, max_size=4) | st.integers(0, 90).map(struct.Struct("<I").pack),
    ),
    max_size=6,
)


@st.composite
def mutate_bytes(draw, data):
    mutated = bytearray(data)
    for index in draw(st.lists(st.integers(0, len(data) - 1), max_size=4)):
        mutated[index] = draw(st.integers(0, 255))
    return bytes(mutated[: draw(st.just(len(data)) | st.integers(0, len(data)))])


def embed_metadata(file_format, exif, xmp=b""):
    """Encode `PIXELS` with these raw payloads, which an encoder might reject or repair."""
    if file_format != "PNG":
        return encode_image(file_format, exif=b"Exif\0\0" + exif, xmp=xmp)
    encoded = encode_image("PNG")
    chunks = b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"eXIf" + exif, b"iTXtXML:com.adobe.xmp\0\0\0\0\0" + xmp)
    )
    return encoded[:-12] + chunks + encoded[-12:]  # before IEND


def assert_writable(image, directory):
    for suffix in (".png", ".jpg", ".tiff", ".webp"):
        write_image(image, directory / f"fuzz{suffix}", "comment", edit_mask=EDIT_MASK)
    assert np.array_equal(read_image(directory / "fuzz.tiff").rgb, image.rgb)


@pytest.mark.parametrize("file_format", ["JPEG", "TIFF"])
def test_resolution_with_an_invalid_offset_is_dropped(file_format):
    exif = PIL.Image.Exif()
    exif.update({Base.XResolution: 300, Base.YResolution: 300, Base.Artist: "Studio"})
    data = encode_image(file_format, exif=exif)
    entry = struct.pack("<HHI" if file_format == "TIFF" else ">HHI", Base.XResolution, 5, 1)
    offset = data.index(entry) + len(entry)
    image = decode_bytes(data[:offset] + b"\x7f" * 4 + data[offset + 4 :])
    assert np.array_equal(image.rgb, decode_bytes(data).rgb)
    assert (image.metadata.dpi, image.metadata.exif) == (None, {Base.Artist: b"Studio"})


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
@settings(max_examples=40)
@given(entries=malformed_entries, trailer=st.binary(max_size=32))
def test_malformed_exif_entries_affect_neither_pixels_nor_orientation(
    tmp_path_factory, file_format, entries, trailer
):
    entries = sorted([(274, 3, 1, b"\6\0\0\0"), *entries])
    table = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    exif = b"II*\0" + struct.pack("<IH", 8, len(entries)) + table + bytes(4) + trailer
    image = decode_bytes(embed_metadata(file_format, exif))
    assert np.array_equal(image.rgb, np.rot90(decode_bytes(encode_image(file_format)).rgb, -1))
    assert_writable(image, tmp_path_factory.getbasetemp())


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
@settings(max_examples=40)
@given(exif=st.binary(max_size=40) | mutate_bytes(create_camera_exif()[6:]), xmp=mutate_bytes(XMP))
def test_corrupt_metadata_never_fails_a_file(tmp_path_factory, file_format, exif, xmp):
    image = decode_bytes(embed_metadata(file_format, exif, xmp))
    expected = decode_bytes(encode_image(file_format)).rgb
    assert any(  # the corruption may or may not reach the orientation
        np.array_equal(image.rgb, np.rot90(pixels, turns))
        for pixels in (expected, expected[::-1])
        for turns in range(4)
    )
    assert_writable(image, tmp_path_factory.getbasetemp())
