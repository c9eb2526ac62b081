"""Runs the removal methods that the evaluation compares on one image."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import cv2
import numpy as np
from torch import nn

from rgdm.data.lenses import MIN_CLEAR_LENS_BRIGHTNESS, measure_lens_brightness
from rgdm.evaluation.cache import memoize_forward
from rgdm.evaluation.crops import crop_eye_region
from rgdm.pipelines.detection import detect_faces
from rgdm.pipelines.removal.pipeline import RemovalResult, remove_glasses
from rgdm.preprocessing.faces import get_largest_face
from rgdm.preprocessing.types import Image, Points
from rgdm.registry import Registry


class Variant(StrEnum):
    """A compared method. Its value is its row label."""

    INPUT = "input"
    TELEA = "Telea inpainting"
    PAPER_WITHOUT_LANDMARKS = "`paper`, no landmarks"
    PAPER = "`paper`"
    KEEP_EYES = "`keep-eyes`"
    EXTERNAL = "`--results`"


@dataclass(frozen=True)
class Trial:
    """The outputs for one face with glasses.

    Attributes:
        images: each variant's RGB `uint8` output, at the input's size.
        landmarks: the 5 x 2 points by which every output is aligned.
        result: the result of `remove_glasses` with default options.
    """

    images: dict[Variant, Image]
    landmarks: Points
    result: RemovalResult

    @property
    def variants(self) -> list[Variant]:
        return [variant for variant in Variant if variant in self.images]

    @cached_property
    def has_clear_lenses(self) -> bool:
        brightness = measure_lens_brightness(self.images[Variant.INPUT], self.landmarks)
        return brightness >= MIN_CLEAR_LENS_BRIGHTNESS

    @property
    def has_invented_eyes(self) -> bool:
        return any(face.eyes_invented for face in self.result.faces)


def crop_eye_regions(trials: Sequence[Trial], variant: Variant) -> list[Image]:
    """Return the aligned eye region of `variant`'s output in each trial."""
    return [crop_eye_region(trial.images[variant], trial.landmarks) for trial in trials]


def run_trial(image: Image, landmarks: Points, registry: Registry, with_baselines: bool) -> Trial:
    """Run every variant on `image`, or without `with_baselines`, only the default one."""
    with _memoize_face_analysis(registry):
        result = remove_glasses(image, registry=registry)
        images = {Variant.INPUT: image, Variant.KEEP_EYES: result.image}
        if with_baselines:
            mask = result.mask.astype(np.uint8)
            images[Variant.TELEA] = cv2.inpaint(image, mask, 3, cv2.INPAINT_TELEA)
            for variant in (Variant.PAPER_WITHOUT_LANDMARKS, Variant.PAPER):
                images[variant] = remove_glasses(
                    image, mode="paper", landmarks=variant is Variant.PAPER, registry=registry
                ).image
    return Trial(images, landmarks, result)


def run_unaligned_trial(image: Image, registry: Registry, with_baselines: bool) -> Trial | None:
    """`run_trial` with the landmarks of the largest detected face. None if there is no face."""
    with _memoize_face_analysis(registry):
        face = get_largest_face(detect_faces(registry.get_detector(), image, None))
        return run_trial(image, face.landmarks, registry, with_baselines) if face else None


@contextmanager
def _memoize_face_analysis(registry: Registry) -> Iterator[None]:
    """Let several runs of the whole pipeline on one image share detection and segmentation."""
    with ExitStack() as stack:
        for model in (registry.get_detector(), registry.get_segmenter()):
            if isinstance(model, nn.Module):  # YuNet is not
                stack.enter_context(memoize_forward(model))
        yield
