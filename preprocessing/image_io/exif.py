"""The EXIF allowlist, and its serialization.

Tags that are not listed are dropped: GPS, serial numbers, maker notes, thumbnails, and those that
describe the stored pixels, such as the orientation.
"""

from collections.abc import Mapping
from typing import Any

from PIL import TiffTags
from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from rgdm.preprocessing.image_io.image_data import ImageMetadata, Tags

type TypedTags = dict[int, tuple[int, Any]]  # TIFF field type and value, by tag number

TIFF_HEADER = b"II*\0\x08\0\0\0"  # little-endian, IFD0 at offset 8
RATING, RATING_PERCENT = 0x4746, 0x4749
LAYOUT_DESCRIPTIONS = (b'{"shape"', b"ImageJ=", b"<?xml")  # from tifffile, ImageJ and OME-TIFF


def _get_tag_types(names_by_type: Mapping[int, str]) -> dict[int, int]:
    return {
        Base[name].value: field_type
        for field_type, names in names_by_type.items()
        for name in names.split()
    }


IFD0_TYPES = _get_tag_types(
    {
        TiffTags.ASCII: "DocumentName ImageDescription Make Model Software DateTime Artist "
        "Copyright",
        TiffTags.BYTE: "XPTitle XPComment XPAuthor XPKeywords XPSubject",
    }
) | dict.fromkeys((RATING, RATING_PERCENT), TiffTags.SHORT)
EXIF_IFD_TYPES = _get_tag_types(
    {
        TiffTags.ASCII: "DateTimeOriginal DateTimeDigitized OffsetTime OffsetTimeOriginal "
        "OffsetTimeDigitized SubsecTime SubsecTimeOriginal SubsecTimeDigitized LensMake LensModel "
        "CameraOwnerName SpectralSensitivity",
        TiffTags.SHORT: "ExposureProgram ISOSpeedRatings SensitivityType MeteringMode LightSource "
        "Flash ColorSpace FocalPlaneResolutionUnit SensingMethod CustomRendered ExposureMode "
        "WhiteBalance FocalLengthIn35mmFilm SceneCaptureType GainControl Contrast Saturation "
        "Sharpness SubjectDistanceRange CompositeImage",
        TiffTags.LONG: "StandardOutputSensitivity RecommendedExposureIndex ISOSpeed",
        TiffTags.RATIONAL: "ExposureTime FNumber ApertureValue MaxApertureValue SubjectDistance "
        "FocalLength FlashEnergy FocalPlaneXResolution FocalPlaneYResolution ExposureIndex "
        "DigitalZoomRatio LensSpecification",
        TiffTags.SIGNED_RATIONAL: "ShutterSpeedValue BrightnessValue ExposureBiasValue",
        TiffTags.UNDEFINED: "ExifVersion UserComment FileSource SceneType",
    }
)
TAG_TYPES = IFD0_TYPES | EXIF_IFD_TYPES


def convert_tag(tag: int, value: Any) -> Any:
    """Return an allowlisted tag's `value` in writable form. Raises if it is invalid."""
    field_type = TAG_TYPES[tag]
    if isinstance(value, str):
        # Pillow decodes text as Latin-1 but encodes it as ASCII. Bytes keep UTF-8 names intact.
        value = value.encode("latin-1" if max(value, default="") <= "\xff" else "utf-8")
    is_binary = field_type in (TiffTags.ASCII, TiffTags.BYTE, TiffTags.UNDEFINED)
    if isinstance(value, bytes) != is_binary:
        raise TypeError(f"tag {tag} cannot hold a {type(value).__name__}")
    if tag == Base.ImageDescription and value.startswith(LAYOUT_DESCRIPTIONS):
        raise ValueError("the description is of the stored pixels")
    _serialize_directory({tag: (field_type, value)}, 0)
    return value


def serialize_exif(metadata: ImageMetadata, image_tags: TypedTags | None = None) -> bytes:
    """Return a TIFF header, IFD0 and the Exif IFD, or nothing if there are no tags.

    Args:
        metadata: the source of the tags and the resolution.
        image_tags: further IFD0 entries, to start a TIFF file. Its `StripOffsets` are relative to
            the end of the returned bytes.
    """
    ifd0 = _select_tags(metadata.exif, IFD0_TYPES) | (image_tags or {})
    exif_ifd = _select_tags(metadata.exif, EXIF_IFD_TYPES)
    if metadata.dpi:
        ifd0[Base.XResolution] = TiffTags.RATIONAL, metadata.dpi[0]
        ifd0[Base.YResolution] = TiffTags.RATIONAL, metadata.dpi[1]
        ifd0[Base.ResolutionUnit] = TiffTags.SHORT, 2  # inches
    exif_bytes = b""
    if exif_ifd:
        ifd0[IFD.Exif] = TiffTags.LONG, 0
        offset = len(TIFF_HEADER) + len(_serialize_directory(ifd0, len(TIFF_HEADER)))
        ifd0[IFD.Exif] = TiffTags.LONG, offset
        exif_bytes = _serialize_directory(exif_ifd, offset)
    if Base.StripOffsets in ifd0:  # Pillow adds only the end offset of IFD0
        field_type, offsets = ifd0[Base.StripOffsets]
        ifd0[Base.StripOffsets] = field_type, tuple(start + len(exif_bytes) for start in offsets)
    return TIFF_HEADER + _serialize_directory(ifd0, len(TIFF_HEADER)) + exif_bytes if ifd0 else b""


def _select_tags(tags: Tags, types: Mapping[int, int]) -> TypedTags:
    return {tag: (types[tag], value) for tag, value in tags.items() if tag in types}


def _serialize_directory(tags: TypedTags, offset: int) -> bytes:
    directory = ImageFileDirectory_v2(TIFF_HEADER)
    for tag, (field_type, value) in tags.items():
        directory.tagtype[int(tag)] = field_type
        directory[int(tag)] = value
    return directory.tobytes(offset)
