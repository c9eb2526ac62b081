"""The records that pass between the stages of removal, and its results."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rgdm.preprocessing.alignment import get_scale_factor
from rgdm.preprocessing.exposure import ColorNormalization
from rgdm.preprocessing.faces import Face
from rgdm.preprocessing.image_io import ImageData, write_image
from rgdm.preprocessing.types import Affine, Array, Image, Mask, Points

type GlareStatus = Literal["removed", "sunglasses", "no-glare"]
type ReviewReason = Literal[
    "glasses-remain", "generated-eyes", "eye-glare", "profile", "occluded-frame", "small-face"
]


@dataclass(frozen=True)
class EyeCrop:
    """The aligned eye region of one face. Masks are H x W, `bool`."""

    face: Face  # in the source image's pixels
    transform: Affine  # from the source image to the crop
    glasses_mask: Mask
    edit_mask: Mask  # the dilated `glasses_mask`: the pixels that the networks may change
    protected_mask: Mask  # the pixels of other faces, which compositing leaves unchanged

    @property
    def size(self) -> tuple[int, int]:
        return self.edit_mask.shape[1], self.edit_mask.shape[0]

    @property
    def interocular_distance(self) -> float:
        """In the crop's pixels."""
        return self.face.interocular_distance * get_scale_factor(self.transform)


@dataclass(frozen=True)
class ReferenceLayer:
    """A reference image, aligned with a crop. Maps are `float32`, at the denoiser's resolution."""

    crop: EyeCrop
    eyes: Points  # 2 x 2: the (x, y) centers of its eyes in the source image
    image: Image  # at its own resolution, or at the source image's if that is lower
    scale: float  # the reference's resolution, relative to the crop's
    pixel_map: Array  # H x W x 2: the (x, y) in `image` of each pixel of the crop
    aligned: Array  # `image` in the crop: H x W x 3 in [0, 255]
    gain: Array  # H x W: the change of local contrast that relighting made
    weight: Array  # H x W in [0, 1]: where the reference is used


@dataclass(frozen=True)
class InpaintingOutput:
    """An inpainted `EyeCrop`. Arrays are `float32`, and images are in normalized colors."""

    crop: EyeCrop  # at the resolution of the arrays
    normalization: ColorNormalization
    original: Array  # H x W x 3 in [0, 255]
    inpainted: Array  # H x W x 3 in [0, 255]
    detail_weight: Array  # H x W in [0, 1]: the fraction of the source's finer detail to keep
    detail_gain: Array  # H x W in [1, 2]: the brightening of that detail, which undoes a tint
    reference_layer: ReferenceLayer | None
    eyes_invented: bool
    lens_mask: Mask  # H x W: the interior of the lenses; empty in paper mode
    may_show_glasses: bool = True  # False once the denoiser has found none in its own result
    opacity: Array | None = None  # H x W in [0, 1]; if None, `compute_opacity` derives it
    glare_status: GlareStatus | None = None  # only in glare mode


@dataclass(frozen=True)
class FaceResult:
    """What removal did to one face.

    Attributes:
        face: the detection.
        removed: whether the face was edited.
        eyes_invented: whether an eye was generated, so that it is not the person's own.
        eyes_from_reference: whether an eye was taken from a reference instead of being generated.
        review_reasons: why the edit may have a visible fault; keys of `messages.REVIEW_MESSAGES`.
        glare_status: in glare mode, the outcome for a face with glasses.
        touched_up: whether the edit was a touch-up.
    """

    face: Face
    removed: bool = False
    eyes_invented: bool = False
    eyes_from_reference: bool = False
    review_reasons: tuple[ReviewReason, ...] = ()
    glare_status: GlareStatus | None = None
    touched_up: bool = False

    @property
    def needs_review(self) -> bool:
        return bool(self.review_reasons)

    def as_json(self) -> dict[str, Any]:
        record = self.face.as_json() | {
            "removed": self.removed,
            "eyes_invented": self.eyes_invented,
            "eyes_from_reference": self.eyes_from_reference,
            "needs_review": self.needs_review,
            "review_reasons": list(self.review_reasons),
        }
        optional = {"glare": self.glare_status, "touched_up": self.touched_up}
        return record | {key: value for key, value in optional.items() if value}


def get_status(faces: Sequence[FaceResult]) -> str:
    """Return `removed`, `no-glasses`, `no-face` or, in glare mode, `sunglasses` or `no-glare`."""
    if any(face.removed for face in faces):
        return "removed"
    for status in ("sunglasses", "no-glare"):
        if any(face.glare_status == status for face in faces):
            return status
    return "no-glasses" if faces else "no-face"


def merge_review_reasons(faces: Sequence[FaceResult]) -> tuple[ReviewReason, ...]:
    """Return the reasons of all `faces`, each once."""
    return tuple(dict.fromkeys(reason for face in faces for reason in face.review_reasons))


@dataclass(frozen=True)
class RemovalResult:
    """An image without glasses.

    Attributes:
        image_data: the edited image, with the input's alpha channel and metadata.
        mask: H x W, `bool`. Outside it, every pixel equals the input's.
        faces: from left to right, including faces without glasses.
    """

    image_data: ImageData
    mask: Mask
    faces: list[FaceResult]

    @property
    def image(self) -> Image:
        """The edited image: H x W x 3, RGB, `uint8`."""
        return self.image_data.rgb

    @property
    def status(self) -> str:
        """See `get_status`."""
        return get_status(self.faces)

    @property
    def review_reasons(self) -> tuple[ReviewReason, ...]:
        return merge_review_reasons(self.faces)

    @property
    def needs_review(self) -> bool:
        """Whether the result may have a visible fault."""
        return bool(self.review_reasons)

    def save(self, path: str | os.PathLike[str], **options: Any) -> None:
        """Write the image in the format of `path`'s suffix. `options` are `write_image`'s."""
        write_image(self.image_data, path, edit_mask=self.mask, **options)

    def as_json(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "needs_review": self.needs_review,
            "review_reasons": list(self.review_reasons),
            "faces": [face.as_json() for face in self.faces],
        }

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.image, dtype, copy=copy)
