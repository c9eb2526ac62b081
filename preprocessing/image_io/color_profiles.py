"""ICC profiles for color spaces that a file declares without one.

JPEG, TIFF and WebP can only carry a color space as a profile, and Pillow creates none but sRGB.
"""

import struct
from collections.abc import Mapping, Sequence

import numpy as np

from rgdm.preprocessing.types import Array

# Chromaticities are the (x, y) of white, red, green and blue, as in PNG's cHRM chunk.
D65 = (0.3127, 0.3290)
P3_PRIMARIES = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)
SRGB_CHROMATICITIES = (*D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
ADOBE_RGB_CHROMATICITIES = (*D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
CICP_CHROMATICITIES = {  # by ITU-T H.273 code point
    5: (*D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06),
    6: (*D65, 0.630, 0.340, 0.310, 0.595, 0.155, 0.070),
    9: (*D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *P3_PRIMARIES),
    12: (*D65, *P3_PRIMARIES),
}
# Curves are the parameters of an ICC `para` tag: a gamma, or (gamma, a, b, c, d).
SRGB_CURVE = (2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
ADOBE_RGB_CURVE = (563 / 256,)
CICP_CURVES = {4: (2.2,), 5: (2.8,), 8: (1.0,), 17: (2.6,)}  # others are displayed as sRGB
CICP_HDR_TRANSFERS = (16, 18)  # PQ and HLG, which only a `cicp` tag can describe

D50_XYZ = np.array([0.9642, 1.0, 0.8249])
BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)


def convert_color_chunks(chunks: Mapping[bytes, bytes]) -> bytes | None:
    """Return the profile equivalent to PNG's cICP, sRGB, cHRM and gAMA chunks; None for sRGB."""
    chromaticities: Sequence[float] = SRGB_CHROMATICITIES
    curve: Sequence[float] = SRGB_CURVE
    hdr_cicp = None
    if cicp := chunks.get(b"cICP"):
        chromaticities = CICP_CHROMATICITIES.get(cicp[0], chromaticities)
        curve = CICP_CURVES.get(cicp[1], curve)
        hdr_cicp = cicp if cicp[1] in CICP_HDR_TRANSFERS else None
    elif b"sRGB" not in chunks:
        if b"cHRM" in chunks:
            chromaticities = [value / 1e5 for value in struct.unpack(">8I", chunks[b"cHRM"])]
        if b"gAMA" in chunks:
            curve = (1e5 / int.from_bytes(chunks[b"gAMA"]),)
    # Encoders write a gamma of 2.2 with these chromaticities to mean sRGB.
    is_srgb_curve = curve == SRGB_CURVE or abs(curve[0] - 2.2) < 0.01
    if is_srgb_curve and np.allclose(chromaticities, SRGB_CHROMATICITIES, atol=1e-3):
        return hdr_cicp and create_profile(chromaticities, curve, hdr_cicp)
    return create_profile(chromaticities, curve, hdr_cicp)


def create_profile(
    chromaticities: Sequence[float], curve: Sequence[float], cicp: bytes | None = None
) -> bytes:
    """Return an ICC 4.4 matrix/TRC display profile."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    with np.errstate(all="raise"):
        xyz = np.stack([x, y, 1 - x - y]) / y
        white, primaries = xyz[:, 0], xyz[:, 1:]
        gains = (BRADFORD @ D50_XYZ) / (BRADFORD @ white)
        adaptation = np.linalg.solve(BRADFORD, gains[:, None] * BRADFORD)
        colorants = adaptation @ (primaries * np.linalg.solve(primaries, white))

    curve_tag = struct.pack(">4s4xH2x", b"para", 0 if len(curve) == 1 else 3) + _pack_fixed(curve)
    tags = {
        b"desc": _pack_text("RGB color space of the source image"),
        b"cprt": _pack_text("No copyright"),
        b"wtpt": b"XYZ \0\0\0\0" + _pack_fixed(D50_XYZ),
        b"chad": b"sf32\0\0\0\0" + _pack_fixed(adaptation),
    }
    for channel, colorant in zip((b"r", b"g", b"b"), colorants.T, strict=True):
        tags[channel + b"XYZ"] = b"XYZ \0\0\0\0" + _pack_fixed(colorant)
        tags[channel + b"TRC"] = curve_tag
    if cicp:
        tags[b"cicp"] = b"cicp\0\0\0\0" + cicp

    table, body = struct.pack(">I", len(tags)), b""
    body_offset = 128 + 4 + 12 * len(tags)
    for signature, data in tags.items():
        table += struct.pack(">4sII", signature, body_offset + len(body), len(data))
        body += data + bytes(-len(data) % 4)
    size, version, creation_date = body_offset + len(body), 0x04400000, (2000, 1, 1, 0, 0, 0)
    header = struct.pack(">I4xI12s6H4s", size, version, b"mntrRGB XYZ ", *creation_date, b"acsp")
    return (header.ljust(68, b"\0") + _pack_fixed(D50_XYZ)).ljust(128, b"\0") + table + body


def _pack_fixed(values: Sequence[float] | Array) -> bytes:
    """Encode `values` as s15Fixed16 numbers."""
    return b"".join(struct.pack(">i", round(value * 65536)) for value in np.ravel(values))


def _pack_text(text: str) -> bytes:
    data = text.encode("utf-16-be")
    return struct.pack(">4s4xII4sII", b"mluc", 1, 12, b"enUS", len(data), 28) + data
