"""The crops of a touch-up: windows at a face's scale that together cover a user's strokes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from rgdm.pipelines.removal.resampling import (
    UNIT_TEMPLATE,
    blur_array,
    get_distance_to,
    get_face_coordinates,
    smoothstep,
)
from rgdm.pipelines.removal.types import EyeCrop, FaceResult, InpaintingOutput
from rgdm.preprocessing.alignment import AlignmentTemplate, Window, transform_points
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.faces import Face
from rgdm.preprocessing.types import Array, Mask

# Lengths in interocular distances.
MAX_DISTANCE = 4  # from the midpoint of the eyes; it includes the hair and the neck
FEATHER_WIDTH = 0.02
STROKE_BLUR = 0.03  # how far resampling spreads what a stroke covers
HOLE_MARGIN = 0.07
FILL_SIGMAS = 0.03, 0.09, 0.27
BORDER_WIDTH = 0.1  # of a crop; the part of a stroke in it is left to the next crop
CONTEXT_WIDTH = 0.25  # kept between a stroke and the edge of a crop, if the stroke is small enough
MIN_FEATHER_WIDTH = 1.5  # pixels


def crop_strokes(mask: Mask, faces: Sequence[Face], template: AlignmentTemplate) -> list[EyeCrop]:
    """Return crops whose `glasses_mask`s cover the H x W `mask`, each for the nearest of `faces`.

    Raises:
        InputError: if `mask` is empty, or extends beyond `MAX_DISTANCE` from every face.
    """
    # Contours keep a stroke that is thinner than a pixel of the crop.
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    if not contours:
        raise InputError("The touch-up mask is empty. Paint the pixels to regenerate.")
    if not faces:
        return []
    points = np.concatenate(contours)[:, 0]
    distances = np.array(
        [
            np.linalg.norm(
                transform_points(points, UNIT_TEMPLATE.estimate_transform(face.landmarks)), axis=1
            )
            for face in faces
        ]
    )
    if distances.min(axis=0).max() > MAX_DISTANCE:
        x, y = points[distances.min(axis=0).argmax()]
        raise InputError(
            f"The touch-up mask includes pixel ({x}, {y}), which is too far from any selected "
            "face. Only a head and its immediate surroundings can be regenerated."
        )
    nearest_faces = [faces[index] for index in np.unique(distances.argmin(axis=0))]
    return [
        crop
        for face in nearest_faces
        for crop in _crop_face_strokes(contours, face, nearest_faces, template)
    ]


def compute_stroke_opacity(mask: Mask, crop: EyeCrop, window: Window) -> Array:
    """Return the opacity of `crop` in `window`: 1 on the source image's `mask`, with a feather."""
    width = max(FEATHER_WIDTH * crop.face.interocular_distance, MIN_FEATHER_WIDTH)
    margin = int(width) + 1
    top, left = (max(span.start - margin, 0) for span in (window.rows, window.columns))
    distance = get_distance_to(
        mask[top : window.rows.stop + margin, left : window.columns.stop + margin]
    )[window.rows.start - top :, window.columns.start - left :]
    return smoothstep(distance[: window.size[1], : window.size[0]], width, 0)


def blend_strokes(output: InpaintingOutput) -> InpaintingOutput:
    """Return the `output` for a crop of `crop_strokes`, matched in color to its surroundings.

    The hole is wider than the strokes, so the error of the generated color is known all around
    them. Its interpolation is subtracted, as in seamless cloning.
    """
    crop, interocular_distance = output.crop, output.crop.interocular_distance
    is_ring = crop.edit_mask & (
        get_distance_to(crop.glasses_mask) > STROKE_BLUR * interocular_distance
    )
    error = np.dstack([output.inpainted - output.original, np.ones_like(is_ring)])
    # A sum of Gaussians has a long tail: near pixels dominate, and far ones fill a wide stroke.
    sums = np.sum(
        [
            blur_array(error * is_ring[..., None], sigma * interocular_distance) / sigma**2
            for sigma in FILL_SIGMAS
        ],
        axis=0,
    )
    correction = crop.edit_mask[..., None] * sums[..., :3] / (sums[..., 3:] + 1e-3)
    depth = get_distance_to(np.pad(np.zeros_like(is_ring), 1, constant_values=True))[1:-1, 1:-1]
    return replace(
        output,
        inpainted=output.inpainted - correction,
        opacity=crop.edit_mask * smoothstep(depth, 0, BORDER_WIDTH * interocular_distance),
    )


def merge_touch_ups(previous: FaceResult, latest: FaceResult) -> FaceResult:
    """Return the result of a face after its `latest` crop. Only that saw the finished image."""
    reasons = [reason for reason in previous.review_reasons if reason != "glasses-remain"]
    return replace(
        latest,
        eyes_invented=previous.eyes_invented or latest.eyes_invented,
        review_reasons=tuple(dict.fromkeys([*reasons, *latest.review_reasons])),
        touched_up=True,
    )


def _crop_face_strokes(
    contours: Sequence[Array], face: Face, faces: Sequence[Face], template: AlignmentTemplate
) -> Iterator[EyeCrop]:
    """Yield the crops for the strokes that are nearest to `face`, from its eyes outward."""
    interocular_distance, size = template.interocular_distance, np.array(template.size)
    margin = round(MAX_DISTANCE * interocular_distance)
    to_canvas = template.estimate_transform(face.landmarks) + [[0, 0, margin]]
    canvas_size = template.width + 2 * margin, template.height + 2 * margin
    canvas = np.zeros(canvas_size[::-1], np.uint8)
    polygons = [
        np.rint(transform_points(points, to_canvas)).astype(np.int32) for points in contours
    ]
    cv2.fillPoly(canvas, polygons, 1)
    distances = {
        other: np.linalg.norm(get_face_coordinates(other, to_canvas, canvas_size), axis=2)
        for other in faces
    }
    is_own = distances[face] <= np.min(list(distances.values()), axis=0) + HOLE_MARGIN
    is_pending = (canvas > 0) & is_own & (distances[face] < MAX_DISTANCE + HOLE_MARGIN)
    border, context = (
        round(BORDER_WIDTH * interocular_distance) + 1,
        round(CONTEXT_WIDTH * interocular_distance),
    )
    while is_pending.any():
        points = np.argwhere(is_pending)[:, ::-1]
        nearest = points[distances[face][is_pending].argmin()]
        # The denoiser is most accurate on the aligned crop, so that moves as little as possible.
        origin = np.minimum(margin, points.min(axis=0) - context)
        origin = np.where(
            origin < margin, origin, np.maximum(margin, points.max(0) + context - size)
        )
        origin = np.clip(origin, nearest + context - size, nearest - context)
        left, top = origin.clip(0, np.subtract(canvas_size, size))
        region = np.s_[top : top + template.height, left : left + template.width]
        hole_mask = get_distance_to(is_pending)[region] <= HOLE_MARGIN * interocular_distance
        transform = to_canvas - [[0, 0, left], [0, 0, top]]
        yield EyeCrop(
            face, transform, is_pending[region].copy(), hole_mask, np.zeros_like(hole_mask)
        )
        is_pending[region][border:-border, border:-border] = False
