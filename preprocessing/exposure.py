"""Invertible normalization of exposure, color cast and toning, for the inputs of the networks.

Each correction is zero over the range of normally lit faces and ramps up continuously outside it.
Intensities are in [0, 255].
"""

from dataclasses import dataclass, field

import cv2
import numpy as np

from rgdm.preprocessing.alignment import AlignmentTemplate, sample_nearest_pixels, warp_image
from rgdm.preprocessing.types import Array, Image, Points

THUMBNAIL_TEMPLATE = AlignmentTemplate(64, 64, eye_y=26, interocular_distance=18)
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
KNEE = 220.0  # output intensities above it are compressed instead of clipped
MAX_GAIN = 16.0

# A ramp is (no correction, full correction). Its start is at a tail of the distribution over
# FairFace, which covers all skin tones, and its target is near the median.
HIGHLIGHT_RAMP, TARGET_HIGHLIGHT = (120.0, 80.0), 210.0
WHITE_PATCH_RAMP = 160.0, 110.0  # of the maximum of the darkest channel
SHADOW_RAMP, TARGET_SHADOW = (70.0, 100.0), 15.0
# Chromaticity is (log R/G, log B/G). The range includes neutral gray.
MIN_SKIN_CHROMATICITY, MAX_SKIN_CHROMATICITY = np.array([-0.02, -0.75]), np.array([0.7, 0.08])
TARGET_CHROMATICITY = np.array([0.28, -0.16])
CAST_RAMP = 0.0, 0.15  # of the distance from the skin range
MIN_SKIN_PERCENT = 12  # of a face's pixels, even behind sunglasses and a face mask
# Limits on the deviation of a monochrome from its tone curve, relative to its intensity range.
MAX_TONE_RMS_ERROR, MAX_TONE_PEAK_ERROR = 0.01, 0.06
TONE_KNOT_COUNT = 128  # luma quantiles; divides the pixel count of the thumbnail
TONE_EXTRAPOLATION = 25.0  # in luma levels
MIN_TONE_RANGE = 80.0  # rounding errors do not shrink with the intensity range

_Y, _X = np.indices(THUMBNAIL_TEMPLATE.size[::-1]) / THUMBNAIL_TEMPLATE.interocular_distance
_IS_FACE = np.hypot((_X - _X.mean()) / 0.8, (_Y - _Y.mean()) / 1.1) < 1


@dataclass(frozen=True, eq=False)
class ColorNormalization:
    """Maps `(..., 3)` RGB arrays, uint8 or float32 in [0, 255], to the same shape and dtype.

    `invert` restores intensities between `black_level` and `white_levels`, up to rounding. The
    default instance is the identity.
    """

    gains: Array = field(default_factory=lambda: np.ones(3))
    black_level: float = 0.0
    white_levels: Array = field(default_factory=lambda: np.full(3, 255.0))
    # For a monochrome, float32 (256, 3): the offset of RGB from luma, at each luma.
    tone_offsets: Array | None = None

    @property
    def is_monochrome(self) -> bool:
        return self.tone_offsets is not None

    @property
    def is_identity(self) -> bool:
        return not self.is_monochrome and not self.black_level and bool((self.gains == 1).all())

    def apply(self, image: Array) -> Array:
        """Return the image as if normally lit. A monochrome becomes neutral gray."""
        if self.is_identity:
            return image
        if image.dtype == np.uint8 and image.ndim == 3 and not self.is_monochrome:
            levels = np.arange(256, dtype=np.float32).reshape(256, 1, 1)
            return cv2.LUT(image, _quantize(self.apply(levels), image.dtype))
        values = _to_luma(image) if self.is_monochrome else image
        values = (values - np.float32(self.black_level)) * self.gains.astype(np.float32)
        values = np.minimum(values, KNEE + (values - KNEE) * self._get_shoulder_slopes())
        return _quantize(values, image.dtype)

    def invert(self, image: Array) -> Array:
        """Undo `apply`. For a monochrome, any color is projected onto its tone curve."""
        if self.is_identity:
            return image
        values = _to_luma(image) if self.is_monochrome else image.astype(np.float32)
        values = np.maximum(values, KNEE + (values - KNEE) / self._get_shoulder_slopes())
        values = values / self.gains.astype(np.float32) + np.float32(self.black_level)
        if self.tone_offsets is not None:
            values += self.tone_offsets[_quantize(values[..., 0], np.dtype(np.uint8))]
        return _quantize(values, image.dtype)

    def _get_shoulder_slopes(self) -> Array:
        """Return the slopes above `KNEE` that map `white_levels` to at most 255."""
        peaks = np.maximum((self.white_levels - self.black_level) * self.gains, 255)
        return np.asarray((255 - KNEE) / (peaks - KNEE), np.float32)


def estimate_face_normalization(image: Image, landmarks: Points) -> ColorNormalization:
    """Estimate the normalization of one face in a uint8 `(H, W, 3)` RGB image or crop.

    `landmarks` are the face's `(5, 2)` landmarks in that image. The result is the identity for a
    normally lit color photo.
    """
    to_thumbnail = THUMBNAIL_TEMPLATE.estimate_transform(landmarks)
    thumbnail = warp_image(
        image, to_thumbnail, THUMBNAIL_TEMPLATE.size, interpolation=cv2.INTER_LINEAR
    ).astype(np.float32)
    # Point samples, because the mean of two tones is not on a nonlinear tone curve.
    samples = sample_nearest_pixels(image, to_thumbnail, THUMBNAIL_TEMPLATE.size)
    tone_offsets = _fit_tone_offsets(samples)
    if tone_offsets is not None:
        thumbnail = _to_luma(thumbnail).repeat(3, axis=2)
    black_level = _estimate_black_level(float(np.percentile(thumbnail, 0.5)))
    face_pixels = np.maximum(thumbnail[_IS_FACE] - black_level, 0)
    gains = np.ones(3) if tone_offsets is not None else _estimate_cast_gains(face_pixels)
    highlight = max(np.percentile((face_pixels * gains).max(axis=1), 98), 1)
    # The other corrections change the exposure, so they also enable its correction.
    other_strength = np.ptp(np.log(gains)) + black_level / SHADOW_RAMP[1]
    strength = min(1, _ramp(highlight, HIGHLIGHT_RAMP) + other_strength)
    gains = np.minimum(gains * (TARGET_HIGHLIGHT / highlight) ** strength, MAX_GAIN)
    white_levels = np.minimum(1.15 * thumbnail.max(axis=(0, 1)), 255)
    return ColorNormalization(gains, black_level, white_levels, tone_offsets)


def estimate_image_normalization(image: Image) -> ColorNormalization:
    """Estimate a normalization of a uint8 `(H, W, 3)` RGB image without knowing where a face is.

    It stretches each channel by the white-patch assumption, if any channel has no highlights.
    """
    # Extremes, not percentiles: a well-lit face may be a tiny part of a dark scene.
    black_level = _estimate_black_level(float(image.min()))
    white_levels = image.max(axis=0).max(axis=0).astype(float)
    highlights = np.maximum(white_levels - black_level, 1)
    strength = min(1, _ramp(highlights.min(), WHITE_PATCH_RAMP) + black_level / SHADOW_RAMP[1])
    gains = np.minimum((KNEE / highlights) ** strength, MAX_GAIN)
    return ColorNormalization(gains, black_level, white_levels)


def _estimate_black_level(shadow: float) -> float:
    return _ramp(shadow, SHADOW_RAMP) * max(shadow - TARGET_SHADOW, 0)


def _estimate_cast_gains(face_pixels: Array) -> Array:
    """Return RGB gains that give `(N, 3)` pixels a skin color, unless enough already have one."""
    brightness = face_pixels.max(axis=1)
    logs = np.log(face_pixels[brightness >= 0.3 * np.percentile(brightness, 98)] + 0.5)
    chromaticities = logs[:, ::2] - logs[:, 1:2]
    excess = chromaticities - chromaticities.clip(MIN_SKIN_CHROMATICITY, MAX_SKIN_CHROMATICITY)
    strength = _ramp(np.percentile(np.linalg.norm(excess, axis=1), MIN_SKIN_PERCENT), CAST_RAMP)
    red, blue = TARGET_CHROMATICITY - np.median(chromaticities, axis=0)
    log_gains = np.array([red, 0, blue])
    # A channel that is clipped to zero on most of the skin would get an excessive gain.
    log_highlights = np.percentile(logs, 98, axis=0)
    log_gains = strength * np.minimum(log_gains, red + log_highlights[0] - log_highlights)
    gains: Array = np.exp(log_gains - log_gains.min())
    return gains.clip(max=MAX_GAIN)


def _fit_tone_offsets(thumbnail: Array) -> Array | None:
    """Return RGB minus luma as a function of luma, or None if no such function fits."""
    luma = _to_luma(thumbnail)
    order = np.argsort(luma.ravel())
    # Rows of (luma, RGB offsets), averaged over each quantile of luma.
    samples = np.dstack([luma, thumbnail - luma]).reshape(-1, 4)[order]
    knots = samples.reshape(TONE_KNOT_COUNT, -1, 4).mean(axis=1)
    # Generated pupils and catchlights can exceed the sampled range, so both ends are extrapolated.
    first, last = (
        end + TONE_EXTRAPOLATION * (end - inner) / max(abs(end[0] - inner[0]), TONE_EXTRAPOLATION)
        for end, inner in (knots[[0, 16]], knots[[-1, -17]])
    )
    lumas, *offsets = np.vstack([first, knots, last]).T
    tone_offsets = np.column_stack([np.interp(range(256), lumas, values) for values in offsets])
    tone_offsets = tone_offsets.astype(np.float32)
    predicted = luma + tone_offsets[_quantize(luma[..., 0], np.dtype(np.uint8))]
    # The blur averages out noise and the errors of chroma subsampling.
    errors = np.abs(cv2.blur(thumbnail - predicted, (3, 3)))
    errors /= max(np.ptp(np.percentile(thumbnail, [1, 99])), MIN_TONE_RANGE)
    is_monochrome = (
        np.sqrt(np.square(errors).mean()) < MAX_TONE_RMS_ERROR
        and errors.max() < MAX_TONE_PEAK_ERROR
    )
    return tone_offsets if is_monochrome else None


def _ramp(value: float, bounds: tuple[float, float]) -> float:
    """Return 0 at `bounds[0]` and 1 at `bounds[1]`: linear between them and constant outside."""
    return float(np.clip((value - bounds[0]) / (bounds[1] - bounds[0]), 0, 1))


def _to_luma(image: Array) -> Array:
    return np.asarray(image @ LUMA_WEIGHTS)[..., None]


def _quantize(values: Array, dtype: np.dtype) -> Array:
    clipped = values.clip(0, 255)
    return np.asarray(np.rint(clipped) if dtype == np.uint8 else clipped, dtype)
