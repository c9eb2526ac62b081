"""Warps a reference to the pose of a face, relights it, and pastes its eyes and brows."""

from collections.abc import Sequence

import cv2
import numpy as np

from rgdm.pipelines.removal.reference import Reference, estimate_yaw, select_reference
from rgdm.pipelines.removal.resampling import (
    UNIT_TEMPLATE,
    blur_array,
    blur_weighted,
    get_distance_to,
    get_face_coordinates,
    get_unit_landmarks,
    smoothstep,
)
from rgdm.pipelines.removal.types import EyeCrop, ReferenceLayer
from rgdm.preprocessing.alignment import (
    EYE_KEYPOINTS,
    get_resize_transform,
    invert_transform,
    transform_points,
)
from rgdm.preprocessing.faces import Face, FaceKeypoint
from rgdm.preprocessing.types import Array, Image, Points

# Lengths in interocular distances. The pasted region is a rounded rectangle around both eyes.
SIDE_EXTENT, TOP_EXTENT, BOTTOM_EXTENT = 0.58, 0.65, 0.55  # from the center of each eye
FAR_SIDE_SHRINKAGE = 0.55  # per unit of yaw, which brings the face's contour up to the far eye
PASTE_SCALE = 0.965  # of the fitted size; minimizes the identity distance on the train split
OPAQUE_FRACTION = 0.72  # of the extents; beyond it, the paste fades out
GLASSES_MARGIN = 0.2  # further from the glasses, the face is visible and stays
FEATURE_Y, FEATURE_RADII = -0.08, (0.24, 0.34)  # a disk over an eye and its brow, and its fade
LIGHTING_SIGMA = 0.18  # coarser changes of color count as lighting
MISMATCH_SIGMA = 0.05

# A generic face's depth, as a fraction of the nose tip's height above the eyes.
BRIDGE_DEPTH, SIDE_CURVATURE = 0.4, 0.8
NOSE_WIDTH = 0.2  # the standard deviation of its profile, in interocular distances
MAX_PARALLAX = 0.4  # in the unit of `estimate_yaw`

LOG_OFFSET = 25  # levels of 255; keeps the logarithm from amplifying noise in shadows
MISMATCH_RANGE = 0.45, 0.9  # of log intensity; what differs that much is hair or background
CONTRAST_RANGE, SATURATION_RANGE = (0.85, 1.15), (0.2, 1.0)
CHROMA_MARGIN = 1.3
MAX_HIGHLIGHT = 280  # an asymptote, so that 255 can be reached
MAX_DETAIL_GAIN = 1.5


def paste_reference(
    references: Sequence[Reference], crop: EyeCrop, estimate: Array, is_eye_kept: Sequence[bool]
) -> tuple[Array, ReferenceLayer]:
    """Return `estimate` with the eyes of the best of `references`, and that reference's layer.

    `estimate` is the inpainted `crop`, H x W x 3 `float32` in [0, 255]. It supplies the lighting.
    `is_eye_kept` excludes the left or the right eye from the paste.
    """
    reference = select_reference(references, crop.face)
    coordinates, eyes = _match_pose(reference.face, crop)
    image, pixel_map = _resample_reference(reference, coordinates, crop.interocular_distance)
    aligned = cv2.remap(
        image.astype(np.float32), pixel_map, None, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT
    ).clip(0, 255)
    log_images = np.log(np.stack([aligned, estimate]) + LOG_OFFSET)
    weight = _compute_weight(reference.face, coordinates, log_images, crop)
    for is_kept, direction in zip(is_eye_kept, (1, -1), strict=True):
        if is_kept:
            weight *= smoothstep(direction * coordinates[..., 0], 0, GLASSES_MARGIN)
    relit, gain = _relight(log_images, weight, crop, reference.is_monochrome)
    pasted = estimate + weight[..., None] * (relit - estimate)
    image, pixel_map = _resample_reference(reference, coordinates, crop.face.interocular_distance)
    scale = reference.face.interocular_distance / crop.interocular_distance
    return pasted, ReferenceLayer(crop, eyes, image, scale, pixel_map, aligned, gain, weight)


def _match_pose(reference_face: Face, crop: EyeCrop) -> tuple[Points, Points]:
    """Return H x W x 2 face coordinates in the reference for `crop`, and its 2 x 2 eyes there.

    The fit is a similarity, since the reference's proportions are more reliable than landmarks
    behind lenses. The difference in yaw adds the parallax of a generic face's depth.
    """
    parallax = estimate_yaw(crop.face) - estimate_yaw(reference_face)
    parallax = float(np.clip(parallax, -MAX_PARALLAX, MAX_PARALLAX))
    landmarks = get_unit_landmarks(reference_face)
    landmarks[FaceKeypoint.NOSE_TIP, 0] += parallax
    # As complex numbers, a similarity is a polynomial of degree 1.
    similarity = np.polyfit(landmarks @ [1, 1j], get_unit_landmarks(crop.face) @ [1, 1j], 1)
    similarity[0] *= PASTE_SCALE
    points = get_face_coordinates(crop.face, crop.transform, crop.size) @ [1, 1j]
    points = (points - similarity[1]) / similarity[0]
    x, y = points.real, points.imag
    nose_depth = np.interp(y, (0, landmarks[FaceKeypoint.NOSE_TIP, 1]), (BRIDGE_DEPTH, 1))
    nose_x = estimate_yaw(crop.face) * nose_depth
    depth = nose_depth * np.exp(-(((x - nose_x) / NOSE_WIDTH) ** 2) / 2)
    eye_x = landmarks[FaceKeypoint.RIGHT_EYE, 0]
    depth -= SIDE_CURVATURE * (np.minimum(x**2, 1) - eye_x**2).clip(0)
    eyes = similarity[0] * (landmarks[EYE_KEYPOINTS] @ [1, 1j]) + similarity[1]
    from_unit = invert_transform(UNIT_TEMPLATE.estimate_transform(crop.face.landmarks))
    eyes = transform_points(np.column_stack([eyes.real, eyes.imag]), from_unit)
    return np.dstack([x - parallax * depth, y]), eyes


def _resample_reference(
    reference: Reference, coordinates: Points, max_interocular_distance: float
) -> tuple[Image, Array]:
    """Return the reference's image, at most at that scale, and its pixels at `coordinates`."""
    scale = min(max_interocular_distance / reference.face.interocular_distance, 1)
    height, width = reference.image.shape[:2]
    size = max(round(scale * width), 1), max(round(scale * height), 1)
    landmarks = transform_points(
        reference.face.landmarks, get_resize_transform((width, height), size)
    )
    from_unit = invert_transform(UNIT_TEMPLATE.estimate_transform(landmarks))
    image = cv2.resize(reference.image, size, interpolation=cv2.INTER_AREA)
    return image, transform_points(coordinates, from_unit).astype(np.float32)


def _compute_weight(
    reference_face: Face, coordinates: Points, log_images: Array, crop: EyeCrop
) -> Array:
    """Return the H x W opacity of the reference in `crop`; see `_relight` for `log_images`."""
    x, y = np.moveaxis(coordinates, 2, 0)
    eye_x = max(get_unit_landmarks(reference_face)[FaceKeypoint.RIGHT_EYE, 0], 0.1)
    # Yaw foreshortens the width of an eye as it does the distance between the eyes.
    far_side_yaw = np.clip(np.sign(x) * estimate_yaw(crop.face), 0, MAX_PARALLAX)
    side_extent = SIDE_EXTENT - FAR_SIDE_SHRINKAGE * far_side_yaw
    x = (np.abs(x) - eye_x) / (2 * eye_x)
    radius = np.cbrt(
        (x.clip(0) / side_extent) ** 3 + np.abs(y / np.where(y < 0, TOP_EXTENT, BOTTOM_EXTENT)) ** 3
    )
    margin = GLASSES_MARGIN * crop.interocular_distance
    weight = smoothstep(radius, 1, OPAQUE_FRACTION)
    weight *= smoothstep(get_distance_to(crop.glasses_mask), margin, 0)
    weight *= smoothstep(get_distance_to(~crop.edit_mask), 0, margin / 3)

    # Away from the eyes and brows, either photo may show something other than skin.
    difference = (log_images[0] - log_images[1]).mean(axis=2, keepdims=True)
    difference -= blur_weighted(difference, weight, 2 * LIGHTING_SIGMA * crop.interocular_distance)
    mismatch = np.abs(blur_array(difference, MISMATCH_SIGMA * crop.interocular_distance))
    is_peripheral = smoothstep(np.hypot(x, y - FEATURE_Y), *FEATURE_RADII)
    return np.asarray(weight * (1 - is_peripheral * smoothstep(mismatch, *MISMATCH_RANGE)))


def _relight(
    log_images: Array, weight: Array, crop: EyeCrop, is_monochrome: bool
) -> tuple[Array, Array]:
    """Return the reference in the lighting of the estimate, and its gain in local contrast.

    `log_images` is 2 x H x W x 3: the logarithms of the aligned reference and of the estimate.
    """
    sigma = LIGHTING_SIGMA * crop.interocular_distance
    lighting = np.stack([blur_weighted(image, weight**2, sigma) for image in log_images])
    luma, chroma = _split_luma(log_images - lighting)

    def integrate(pair: Array) -> Array:
        return np.asarray((pair * weight[..., None] ** 2).sum(axis=(1, 2), keepdims=True))

    def get_energy_ratio(pair: Array) -> float:
        source, target = integrate(pair**2).sum(axis=(1, 2, 3)) + 1e-6
        return float(np.sqrt(target / source))

    contrast = np.clip(get_energy_ratio(luma), *CONTRAST_RANGE)
    # The part of the chroma that follows the luma is the toning of each photo's shadows.
    toning = integrate(chroma * luma) / (integrate(luma**2) + 1e-6)
    chroma -= toning * luma
    # Colors fade with the skin's, and may vary only a little more than the estimate's do.
    saturation = np.clip(
        min(get_energy_ratio(_split_luma(lighting)[1]), CHROMA_MARGIN * get_energy_ratio(chroma)),
        *SATURATION_RANGE,
    )
    color = chroma[1] if is_monochrome else saturation * chroma[0]
    color = color + toning[1] * contrast * luma[0]
    # Highlights are compressed into the range that is left above the lighting.
    headroom = np.log(MAX_HIGHLIGHT + LOG_OFFSET) - lighting[1].max(axis=2, keepdims=True)
    shading = np.maximum(contrast * luma[0], 0)
    shading = np.minimum(contrast * luma[0], headroom * np.tanh(shading / headroom))
    relit = np.exp(lighting[1] + shading + color)
    gain = np.minimum(
        contrast * relit.mean(axis=2) / np.exp(log_images[0]).mean(axis=2), MAX_DETAIL_GAIN
    )
    return (relit - LOG_OFFSET).clip(0, 255).astype(np.float32), gain.astype(np.float32)


def _split_luma(images: Array) -> tuple[Array, Array]:
    """Return the mean of the last axis, and the differences from it."""
    luma = images.mean(axis=-1, keepdims=True)
    return luma, images - luma
