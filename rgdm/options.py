"""Validated options. This module does not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, get_args

from rgdm.preprocessing.errors import InputError, check_choice

Mode = Literal["keep-eyes", "paper", "glare"]
SegmentationModel = Literal["unet", "sam"]
DEFAULT_STEPS = 2
MAX_STEPS = 250
MAX_RESAMPLING = 10
MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class RemovalOptions:
    """The sampling options of glasses removal.

    Attributes:
        mode: `keep-eyes` preserves what is visible through the lenses; `paper` generates every
            pixel of the edit mask; `glare` keeps the glasses, and removes their reflections.
        landmarks: whether the denoiser is conditioned on the eye positions.
        steps: the number of denoising steps, from 1 to `MAX_STEPS`, the paper's T.
        seed: of the noise, from 0 to `MAX_SEED`. Equal seeds give equal results.
        resampling: the number of runs of each step, the paper's U, from 1 to `MAX_RESAMPLING`.
    """

    mode: Mode = "keep-eyes"
    landmarks: bool = True
    steps: int = DEFAULT_STEPS
    seed: int = 0
    resampling: int = 1

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, get_args(Mode))
        check_integer("steps", self.steps, 1, MAX_STEPS)
        check_integer("seed", self.seed, 0, MAX_SEED)
        check_integer("resampling", self.resampling, 1, MAX_RESAMPLING)


def check_compatibility(mode: Mode, mask: object, reference: object, touch_up: object) -> None:
    """Raise `InputError` if arguments of `remove_glasses` exclude each other. None is not given."""
    has_reference = reference is not None and not (
        isinstance(reference, Sequence) and not reference
    )
    if touch_up is not None and (mask is not None or has_reference or mode == "glare"):
        raise InputError(
            "A touch-up cannot be combined with a mask, a reference or the glare mode."
        )
    if mode == "glare" and has_reference:
        raise InputError("The glare mode keeps the eyes, so it takes no reference.")


def check_integer(name: str, value: object, minimum: int, maximum: int) -> None:
    """Raise `InputError` unless `value` is an integer in [`minimum`, `maximum`]."""
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise InputError(f"{name} must be an integer from {minimum} to {maximum}, not {value!r}.")
