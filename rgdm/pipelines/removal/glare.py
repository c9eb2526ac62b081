"""The glare mode: keeps the glasses, and takes only the lenses' reflections from a removal."""

from dataclasses import replace

import cv2
import numpy as np

from rgdm.pipelines.removal.resampling import (
    blur_array,
    blur_weighted,
    get_distance_to,
    smoothstep,
)
from rgdm.pipelines.removal.types import GlareStatus, InpaintingOutput
from rgdm.preprocessing.alignment import transform_points
from rgdm.preprocessing.errors import ModelError
from rgdm.preprocessing.types import Array, Mask, Points

# Glare is the light that the input has in excess of the removal, in levels of 255. A reflection
# reaches the first value somewhere, and extends as far as it has the second.
MIN_PEAK_EXCESS, MIN_EXCESS = 22.0, 6.0
BLACK_LEVEL = 8.0  # stabilizes the ratios of dark pixels
MAX_TRANSMISSION = 1.02
MAX_SUNGLASSES_TRANSMISSION = 0.5
MAX_MIRROR_VISIBILITY = 0.03  # the mean detail weight of lenses that hide the face
TRANSMISSION_QUANTILE = 0.3  # low, since glare may cover half of a lens
# The horizontal compression of the face beyond the outer corner of the eye; 0 is none.
LENS_POWERS = 0, 0.08, 0.17, 0.27, 0.4, 0.55, 0.75, 1, -0.1, -0.2
MAX_FIT_ERROR = 20.0  # larger differences are glare, and do not affect the fitted power

# Lengths in interocular distances.
MIN_FRAME_WIDTH = 0.045
EDGE_WIDTH = 0.07  # up to it, a highlight is the lens's edge unless it extends further in
RIM_MARGIN = 0.02  # the error of the lens output's boundary
GLARE_MARGIN = 0.03
EYE_HALF_WIDTH = 0.19
TINT_SIGMA = 0.1
ALIGNMENT_TOLERANCE = 0.012
FEATHER_WIDTH, FRAME_FEATHER_WIDTH = 0.05, 0.02
IRIS_RADIUS, MAX_CATCHLIGHT_SIZE = 0.11, 0.055


def restrict_to_glare(output: InpaintingOutput) -> InpaintingOutput:
    """Return a removal's `output` as seen through its lenses, opaque only where they had glare."""
    if output.lens_mask.all():
        raise ModelError(
            "The glare mode needs a denoiser with a lens output, and this one has none."
        )
    crop, original = output.crop, output.original
    interocular_distance, eyes = (
        crop.interocular_distance,
        transform_points(crop.face.eyes, crop.transform),
    )
    depth = get_distance_to(~crop.glasses_mask) / interocular_distance
    is_lens = depth > MIN_FRAME_WIDTH
    is_lens &= get_distance_to(~output.lens_mask) > RIM_MARGIN * interocular_distance + 0.5
    unchanged = replace(output, opacity=np.zeros(is_lens.shape, np.float32), eyes_invented=False)
    if not is_lens.any():
        return replace(unchanged, glare_status=_get_unchanged_status(output.eyes_invented))
    ratio = (original[is_lens] + BLACK_LEVEL) / (output.inpainted[is_lens] + BLACK_LEVEL)
    transmission = np.quantile(ratio, TRANSMISSION_QUANTILE, axis=0).astype(np.float32)
    transmission = np.minimum(transmission, MAX_TRANSMISSION)
    is_mirrored = output.detail_weight[is_lens].mean() < MAX_MIRROR_VISIBILITY
    if is_mirrored or transmission.mean() < MAX_SUNGLASSES_TRANSMISSION:
        return replace(unchanged, glare_status="sunglasses")

    tinted = _apply_tint(output.inpainted, transmission)
    refracted = _restore_refraction(tinted, original, is_lens, eyes, interocular_distance)
    restored = _restore_tint(
        _apply_tint(refracted, 1 / transmission), original, is_lens, interocular_distance
    )
    is_center = is_lens & (depth > EDGE_WIDTH)
    is_glare, is_catchlight = _detect_glare(
        original, restored, is_lens, is_center, eyes, interocular_distance
    )
    if not is_glare.any():
        return replace(unchanged, glare_status="no-glare")
    opacity = smoothstep(get_distance_to(is_glare), FEATHER_WIDTH * interocular_distance, 0)
    is_editable = is_center | (
        is_lens & (get_distance_to(is_glare & ~is_center) < GLARE_MARGIN * interocular_distance)
    )
    opacity *= smoothstep(
        get_distance_to(~is_editable), 0.5, 0.5 + FRAME_FEATHER_WIDTH * interocular_distance
    )
    opacity *= smoothstep(
        get_distance_to(is_catchlight), 1, 1 + FRAME_FEATHER_WIDTH * interocular_distance
    )
    return replace(
        output,
        inpainted=np.minimum(restored, original + MIN_EXCESS),  # a reflection only adds light
        detail_gain=np.maximum(output.detail_gain * transmission.mean(), 1),
        opacity=opacity,
        glare_status="removed",
    )


def _get_unchanged_status(is_opaque: bool) -> GlareStatus:
    return "sunglasses" if is_opaque else "no-glare"


def _apply_tint(image: Array, transmission: Array) -> Array:
    return np.asarray((image + BLACK_LEVEL) * transmission - BLACK_LEVEL, np.float32)


def _restore_refraction(
    image: Array, original: Array, is_lens: Mask, eyes: Points, interocular_distance: float
) -> Array:
    """Return `image` as each lens shows it, with the power that best reproduces `original`.

    The denoiser keeps the size of the eyes, and moves only what lies beyond their outer corners.
    """
    rows, columns = map(np.asarray, np.indices(is_lens.shape, np.float32))
    for side, eye_x in zip((-1, 1), eyes[:, 0].tolist(), strict=True):
        distance = np.maximum(side * (columns - eye_x) - EYE_HALF_WIDTH * interocular_distance, 0)
        is_moved = is_lens & (distance > 0)
        candidates = [
            cv2.remap(image, moved, rows, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
            for moved in (columns + side * power * distance for power in LENS_POWERS)
        ]
        errors = [
            np.minimum(np.abs(candidate[is_moved] - original[is_moved]), MAX_FIT_ERROR).sum()
            for candidate in candidates
        ]
        image = candidates[int(np.argmin(errors))]
    return image


def _restore_tint(
    image: Array, original: Array, is_lens: Mask, interocular_distance: float
) -> Array:
    """Return `image` with the tint and the shadows that `original` has away from glare."""
    ratio = np.minimum((original + BLACK_LEVEL) / (image + BLACK_LEVEL), MAX_TRANSMISSION)
    # A gradient tint varies by row, and glare seldom fills a whole row of both lenses.
    counts = is_lens.sum(axis=1)[:, None]
    sorted_ratio = np.sort(np.where(is_lens[..., None], ratio, MAX_TRANSMISSION), axis=1)
    row_ratio = np.take_along_axis(sorted_ratio, counts[..., None] // 2, axis=1)
    image = _apply_tint(image, blur_weighted(row_ratio, counts, TINT_SIGMA * interocular_distance))

    difference = original - image
    is_clear = is_lens & (difference.max(axis=2) < MIN_PEAK_EXCESS * 0.7)
    is_clear &= difference.min(axis=2) > -2 * MIN_PEAK_EXCESS
    ratio = np.where(is_clear[..., None], (original + BLACK_LEVEL) / (image + BLACK_LEVEL), 1)
    return _apply_tint(
        image, blur_weighted(ratio, is_clear + np.float32(0.02), TINT_SIGMA * interocular_distance)
    )


def _detect_glare(
    original: Array,
    restored: Array,
    is_lens: Mask,
    is_center: Mask,
    eyes: Points,
    interocular_distance: float,
) -> tuple[Mask, Mask]:
    """Return where `original` is brighter than `restored`: the glare, and the catchlights."""
    sigma = ALIGNMENT_TOLERANCE * interocular_distance
    excess = blur_array(original - restored, sigma).max(axis=2)
    # Beside an edge that the denoiser moved or softened, the excess is no evidence of glare.
    brightest = cv2.dilate(restored, np.ones((2 * round(1.5 * sigma) + 1,) * 2, np.uint8))
    is_peak = blur_array(original - brightest, sigma / 2).max(axis=2) > MIN_PEAK_EXCESS
    is_peak &= is_lens

    _, labels, stats, centers = cv2.connectedComponentsWithStats(is_peak.view(np.uint8))
    is_small = stats[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(axis=1) <= (
        MAX_CATCHLIGHT_SIZE * interocular_distance
    )
    is_on_iris = (
        np.linalg.norm(centers[:, None] - eyes, axis=2).min(axis=1)
        < IRIS_RADIUS * interocular_distance
    )
    is_catchlight = is_peak & (is_small & is_on_iris)[labels]
    is_peak &= ~is_catchlight
    is_bright = is_peak | (is_center & (excess > MIN_EXCESS))
    _, labels = cv2.connectedComponents(is_bright.view(np.uint8))
    return np.isin(labels, labels[is_peak & is_center]), is_catchlight
