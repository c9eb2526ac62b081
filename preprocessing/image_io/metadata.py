"""Reads a file's metadata. A malformed field is dropped instead of failing the file."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO, Any

import PIL.Image
from PIL import IptcImagePlugin, JpegImagePlugin
from PIL.ExifTags import IFD, Base, Interop
from PIL.PngImagePlugin import ChunkStream

from rgdm.preprocessing.image_io import color_profiles, xmp
from rgdm.preprocessing.image_io.arrays import TRANSPOSED_ORIENTATIONS
from rgdm.preprocessing.image_io.exif import TAG_TYPES, convert_tag
from rgdm.preprocessing.image_io.image_data import ImageMetadata, Tags

COLOR_CHUNK_LENGTHS = {b"cICP": 4, b"sRGB": 1, b"cHRM": 32, b"gAMA": 4, b"mDCV": 24, b"cLLI": 8}
MAX_DPI = 65535  # JFIF's limit
BOX_SEARCH_BYTES = 2**16
# Older text fields, with the XMP properties that carry them in every output format.
PNG_TEXT_PROPERTIES = {
    "Title": "dc:title",
    "Artist": "dc:creator",
    "Author": "dc:creator",
    "Description": "dc:description",
    "Copyright": "dc:rights",
    "Comment": "exif:UserComment",
    "Software": "xmp:CreatorTool",
    "Creation Time": None,
    "Disclaimer": None,
    "Warning": None,
    "Source": None,
}
IPTC_PROPERTIES = {  # by dataset number in record 2
    5: "dc:title",
    25: "dc:subject",
    40: "photoshop:Instructions",
    80: "dc:creator",
    85: "photoshop:AuthorsPosition",
    90: "photoshop:City",
    95: "photoshop:State",
    101: "photoshop:Country",
    103: "photoshop:TransmissionReference",
    105: "photoshop:Headline",
    110: "photoshop:Credit",
    115: "photoshop:Source",
    116: "dc:rights",
    120: "dc:description",
    122: "photoshop:CaptionWriter",
}


def get_source_format(image: PIL.Image.Image) -> str | None:
    return "JPEG" if image.format == "MPO" else image.format  # a JPEG with further embedded images


def get_comment(image: PIL.Image.Image) -> str:
    comment = image.info.get("comment", "")
    return _decode_text(comment) if isinstance(comment, bytes) else str(comment)


def read_orientation(image: PIL.Image.Image) -> int:
    """Return the EXIF or XMP orientation, or 1 (upright) if there is no valid one."""
    return _read_or_default(lambda: int(image.getexif()[Base.Orientation]), 1)


def read_metadata(
    image: PIL.Image.Image, file: IO[bytes] | None, orientation: int
) -> ImageMetadata:
    """Read the metadata of `image`. `file` is its source, for fields that Pillow does not parse."""
    png_text = {
        keyword: str(image.info[keyword])
        for keyword in PNG_TEXT_PROPERTIES
        if keyword in image.info
    }
    is_gray = PIL.Image.getmodebase(image.mode) == "L"
    dpi = _read_or_default(lambda: _read_dpi(image), None)
    return ImageMetadata(
        format=get_source_format(image),
        dpi=dpi[::-1] if dpi and orientation in TRANSPOSED_ORIENTATIONS else dpi,
        exif=_read_exif(image),
        xmp=_read_fields(lambda: _convert_text_fields(image, png_text))
        | _read_fields(lambda: _convert_iptc(image))
        | _read_fields(lambda: xmp.parse_xmp(_get_xmp_packet(image))),
        png_text=png_text,
        color_chunks=_read_fields(lambda: _read_color_chunks(image, file)),
        gray_profile=get_embedded_profile(image, b"GRAY") if is_gray else None,
        jpeg_options=_read_fields(lambda: _get_jpeg_options(image)),
    )


def get_embedded_profile(image: PIL.Image.Image, color_space: bytes) -> bytes | None:
    """Return the ICC profile of `image` if its header has the signature `color_space`."""
    profile = image.info.get("icc_profile")
    return profile if isinstance(profile, bytes) and profile[16:20] == color_space else None


def read_rgb_profile(image: PIL.Image.Image, metadata: ImageMetadata) -> bytes | None:
    """Return the ICC profile of the decoded RGB pixels, or None for sRGB."""
    if image.mode == "CMYK":  # converted to sRGB
        return None
    if profile := get_embedded_profile(image, b"RGB "):
        return profile
    if metadata.color_chunks:
        return _read_or_default(
            lambda: color_profiles.convert_color_chunks(metadata.color_chunks), None
        )
    # Cameras mark Adobe RGB with DCF's "option file" index instead of a profile.
    interop = _read_fields(lambda: image.getexif().get_ifd(IFD.Interop))
    if interop.get(Interop.InteropIndex) == "R03":
        return color_profiles.create_profile(
            color_profiles.ADOBE_RGB_CHROMATICITIES, color_profiles.ADOBE_RGB_CURVE
        )
    return None


def read_box_payload(file: IO[bytes], box_type: bytes) -> bytes:
    """Return the bytes after the first `box_type` in the header of an AVIF or JPEG 2000 file."""
    file.seek(0)
    return file.read(BOX_SEARCH_BYTES).partition(box_type)[2]


def _read_or_default[Value](read: Callable[[], Value], default: Value) -> Value:
    """Return `read()`, or `default` on any error: Pillow's parsers raise nearly every type."""
    with suppress(Exception):
        return read()
    return default


def _read_fields[Key, Value](read: Callable[[], dict[Key, Value]]) -> dict[Key, Value]:
    no_fields: dict[Key, Value] = {}
    return _read_or_default(read, no_fields)


def _read_exif(image: PIL.Image.Image) -> Tags:
    exif_ifd = _read_fields(lambda: image.getexif().get_ifd(IFD.Exif))

    def read_tag(tag: int) -> Any:
        return convert_tag(tag, exif_ifd[tag] if tag in exif_ifd else image.getexif()[tag])

    tags = {tag: _read_or_default(partial(read_tag, tag), None) for tag in TAG_TYPES}
    return {tag: value for tag, value in tags.items() if value is not None}


def _read_dpi(image: PIL.Image.Image) -> tuple[float, float] | None:
    # Without a JFIF density, Pillow reports 72 dpi or the EXIF x resolution for both axes.
    is_jpeg = get_source_format(image) == "JPEG"
    if "dpi" in image.info and (not is_jpeg or image.info.get("jfif_unit") in (1, 2)):
        resolution = image.info["dpi"]
    else:
        exif = image.getexif()
        units_per_inch = {2: 1, 3: 2.54}[int(exif.get(Base.ResolutionUnit, 2))]
        resolution = [
            float(exif[tag]) * units_per_inch for tag in (Base.XResolution, Base.YResolution)
        ]
    # PNG stores integer pixels per meter, so 300 dpi is read as 299.9994.
    x, y = (round(dpi) if abs(dpi - round(dpi)) < 0.02 else dpi for dpi in map(float, resolution))
    return (x, y) if 1 <= min(x, y) <= max(x, y) <= MAX_DPI else None


def _get_xmp_packet(image: PIL.Image.Image) -> bytes:
    if hex_dump := image.info.get("Raw profile type xmp"):  # ImageMagick's PNG encoding
        return bytes.fromhex(hex_dump.split("\n", 3)[3])
    packet = image.info.get("xmp") or image.info["XML:com.adobe.xmp"]
    return packet.encode() if isinstance(packet, str) else bytes(packet)


def _convert_text_fields(image: PIL.Image.Image, png_text: dict[str, str]) -> xmp.Properties:
    comment = get_comment(image)
    if comment and not comment.startswith("rgdm "):  # not a batch cache key
        png_text = {"Comment": comment} | png_text
    properties: xmp.Properties = {}
    for keyword, text in png_text.items():
        if name := PNG_TEXT_PROPERTIES[keyword]:
            properties |= xmp.create_property(name, [text])
    return properties


def _convert_iptc(image: Any) -> xmp.Properties:
    properties: xmp.Properties = {}
    for (record, dataset), value in (IptcImagePlugin.getiptcinfo(image) or {}).items():
        if record == 2 and dataset in IPTC_PROPERTIES and value:
            texts = [_decode_text(item) for item in (value if isinstance(value, list) else [value])]
            properties |= xmp.create_property(IPTC_PROPERTIES[dataset], texts)
    return properties


def _decode_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _read_color_chunks(image: PIL.Image.Image, file: IO[bytes] | None) -> dict[bytes, bytes]:
    """Return the color tags other than ICC profiles, as PNG chunks."""
    chunks = {}
    if file and image.format == "PNG":
        file.seek(8)  # the signature's length
        while (chunk := ChunkStream(file).read())[0] != b"IDAT":
            chunk_type, position, length = chunk
            if COLOR_CHUNK_LENGTHS.get(chunk_type) == length:
                chunks[chunk_type] = file.read(length)
            file.seek(position + length + 4)  # past the CRC
    elif not image.info.get("icc_profile"):
        primaries = transfer = 2  # H.273: unspecified
        if nclx := image.info.get("nclx_profile"):
            primaries, transfer = nclx["color_primaries"], nclx["transfer_characteristics"]
        elif file and image.format == "AVIF":
            _, primaries, _, transfer = read_box_payload(file, b"colrnclx")[:4]
        cicp = bytes([1 if primaries == 2 else primaries, 13 if transfer == 2 else transfer, 0, 1])
        if color_profiles.convert_color_chunks({b"cICP": cicp}):  # sRGB needs no tag
            chunks[b"cICP"] = cicp
    return chunks


def _get_jpeg_options(image: PIL.Image.Image) -> dict[str, Any]:
    if not isinstance(image, JpegImagePlugin.JpegImageFile):
        return {}
    return {
        "qtables": dict(image.quantization),
        "subsampling": max(0, JpegImagePlugin.get_sampling(image)),  # -1 if Pillow cannot write it
    }
