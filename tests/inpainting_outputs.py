"""Builds the input of the stages that follow the denoiser, from a face without glasses."""

import numpy as np

import rgdm
from rgdm.pipelines.removal.resampling import warp_to_float
from rgdm.pipelines.removal.types import EyeCrop, InpaintingOutput
from rgdm.preprocessing.alignment import AlignmentTemplate, transform_points
from rgdm.preprocessing.exposure import ColorNormalization

TEMPLATE = AlignmentTemplate(288, 128, eye_y=52, interocular_distance=88)


def create_unchanged_output(image, template=TEMPLATE):
    """Return an output whose inpainted crop equals the face, with full masks and all detail."""
    face = rgdm.segment(image).faces[0].face
    transform = template.estimate_transform(face.landmarks)
    original = warp_to_float(image, transform, template.size)
    ones = np.ones(original.shape[:2], np.float32)
    crop = EyeCrop(face, transform, ones > 0, ones > 0, ones > 1)
    normalization = ColorNormalization(np.ones(3))
    return InpaintingOutput(
        crop, normalization, original, original, ones, ones, None, False, ones > 1
    )


def get_eye_pixels(output):
    """Return the whole (x, y) of both eyes in the crop."""
    return transform_points(output.crop.face.eyes, output.crop.transform).round().astype(int)
