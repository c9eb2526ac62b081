"""Mixes data sets of different resolutions for a network that has one resolution."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.random import Generator

from rgdm.data.datasets import FaceRecord
from rgdm.data.selection import WeightedSampler
from rgdm.preprocessing.alignment import (
    AlignmentTemplate,
    estimate_interocular_distance,
    get_portrait_template,
)

# Relative sampling weights at a resolution that every data set has. Above a data set's own, its
# weight falls with the ratio of the resolutions to the power of `RESOLUTION_EXPONENT`.
DATASET_WEIGHTS = {"celeba-hq": 0.35, "celeba": 0.44, "fairface": 0.21, "photos": 1}
RESOLUTION_EXPONENT = 1.5
MIN_EYE_DISTANCE = 0.42  # in interocular distances; the renderer cannot draw a full profile


def can_receive_glasses(face: FaceRecord) -> bool:
    """Return whether `face` has no glasses, and a pose that glasses can be rendered in."""
    landmarks = face.landmarks
    eye_distance = np.linalg.norm(landmarks[1] - landmarks[0])
    is_profile = eye_distance < MIN_EYE_DISTANCE * estimate_interocular_distance(landmarks)
    return not (face.has_glasses or is_profile)


def get_resolution_ratio(face: FaceRecord, template: AlignmentTemplate) -> float:
    """Return the resolution of `face` over that of `template`, at most 1."""
    source_distance = get_portrait_template(face.source_size).interocular_distance
    return min(source_distance / template.interocular_distance, 1)


def create_face_sampler(
    weights: Mapping[FaceRecord, float], template: AlignmentTemplate
) -> WeightedSampler[FaceRecord]:
    """Normalize `weights` within each data set, and mix the data sets by resolution."""
    totals: defaultdict[str, float] = defaultdict(float)
    for face, weight in weights.items():
        totals[face.dataset] += weight
    return WeightedSampler(
        {
            face: weight
            / totals[face.dataset]
            * DATASET_WEIGHTS[face.dataset]
            * get_resolution_ratio(face, template) ** RESOLUTION_EXPONENT
            for face, weight in weights.items()
        }
    )


def sample_render_size(
    face: FaceRecord, template: AlignmentTemplate, rng: Generator
) -> tuple[int, int]:
    """Return at most the resolution of `face`, so that glasses are no sharper than it."""
    scale = get_resolution_ratio(face, template)
    if scale < 1:
        scale *= rng.uniform(0.85, 1)
    if rng.random() < 0.08:  # a small face, which the pipeline upsamples
        scale = min(scale, rng.uniform(22, 60) / template.interocular_distance)
    return round(scale * template.width), round(scale * template.height)
