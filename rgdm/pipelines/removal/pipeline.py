"""Glasses removal: detect, segment, crop, inpaint, composite."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from rgdm.diffusion.sampling import SamplingStep
from rgdm.models.detector import Detector
from rgdm.models.segmenter import Segmenter
from rgdm.options import DEFAULT_STEPS, Mode, RemovalOptions, check_compatibility, check_integer
from rgdm.pipelines.detection import detect_faces
from rgdm.pipelines.occlusions import Occlusions, segment_faces
from rgdm.pipelines.removal.compositing import composite
from rgdm.pipelines.removal.eye_crop import (
    Neighbor,
    crop_eye_region,
    dilate_edit_mask,
    extend_over_temples,
    is_neighbor,
)
from rgdm.pipelines.removal.face_workers import create_face_mapper
from rgdm.pipelines.removal.inpainting import InpaintingNetworks, StepCallback, inpaint
from rgdm.pipelines.removal.reference import Reference, ReferenceSources, read_reference
from rgdm.pipelines.removal.review import find_review_reasons
from rgdm.pipelines.removal.touch_up import blend_strokes, crop_strokes, merge_touch_ups
from rgdm.pipelines.removal.types import EyeCrop, FaceResult, InpaintingOutput, RemovalResult
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.faces import Face
from rgdm.preprocessing.image_io import ImageSource, read_image, read_mask
from rgdm.preprocessing.types import Image, ProgressCallback
from rgdm.registry import Registry, get_default_registry

# Mask dilation (radius, horizontal, downward) in interocular distances. It exceeds the default,
# to reach far temples and shadows, because `mode="keep-eyes"` preserves unoccluded skin.
KEEP_EYES_DILATION = 0.2, 0.5, 0.32


@dataclass(frozen=True)
class RemovalPipeline:
    """The stages of removal, bound to their models."""

    detector: Detector
    segmenter: Segmenter
    networks: InpaintingNetworks

    @classmethod
    def from_registry(cls, registry: Registry | None) -> Self:
        """Take the models from `registry`, or from the default registry if it is None."""
        registry = registry or get_default_registry()
        networks = InpaintingNetworks(
            registry.get_denoiser(),
            registry.get_refiner(),
            registry.get_trace_remover(),
            registry.get_eye_restorer(),
        )
        return cls(registry.get_detector(), registry.get_segmenter(), networks)

    def analyze_faces(self, image: Image) -> list[Occlusions]:
        """Detect and segment the faces of an H x W x 3 `uint8` image, from left to right."""
        return segment_faces(self.segmenter, image, detect_faces(self.detector, image))

    def crop_faces(
        self,
        image: Image,
        mask: ImageSource | None = None,
        face_indices: Collection[int] | None = None,
        analysis: Sequence[Occlusions] | None = None,
    ) -> dict[Face, EyeCrop | None]:
        """Map each face, from left to right, to its crop, or to None if it is not to be edited.

        `image` is H x W x 3, `uint8`. The other arguments are as in `remove_glasses`.
        """
        user_mask = None if mask is None else read_mask(mask, image.shape)
        # Unselected faces too: the result reports the segmenter's eyes, which are more accurate.
        segmentations = self.analyze_faces(image) if analysis is None else analysis
        selected = _select_faces(segmentations, face_indices)

        def crop_face(occlusions: Occlusions) -> EyeCrop | None:
            neighbors = [
                Neighbor(other, other in selected and other.has_glasses and user_mask is None)
                for other in segmentations
                if other is not occlusions and is_neighbor(occlusions.face, other.face)
            ]
            return crop_eye_region(
                occlusions, neighbors, self.networks.denoiser.template, user_mask
            )

        crops = {
            occlusions.face: crop_face(occlusions) if occlusions in selected else None
            for occlusions in segmentations
        }
        if (
            user_mask is not None
            and segmentations
            and user_mask.any()
            and not any(crops.values())
            and not any(map(crop_face, segmentations))
        ):
            raise InputError(
                "The mask does not overlap the eye region of any of the "
                f"{len(segmentations)} detected faces. Only the eye region can be inpainted."
            )
        return crops

    def inpaint_face(
        self,
        image: Image,
        crop: EyeCrop,
        options: RemovalOptions,
        callback: StepCallback = lambda _: None,
        references: Sequence[Reference] = (),
        has_user_mask: bool = False,
    ) -> InpaintingOutput:
        """Inpaint one `crop` of `image` in any mode; see `inpaint`."""
        if options.mode != "paper" and not has_user_mask:
            crop = extend_over_temples(dilate_edit_mask(crop, KEEP_EYES_DILATION))
        target_eyes = [crop.face.eyes if options.landmarks else None]
        [output] = inpaint(self.networks, image, crop, target_eyes, options, callback, references)
        # The denoiser looks only inside the mask, and a user's may leave out part of the glasses.
        return replace(output, may_show_glasses=True) if has_user_mask else output

    def create_face_result(self, image: Image, output: InpaintingOutput) -> FaceResult:
        """Return the record of `output`, once it is composited into `image`."""
        if output.glare_status not in (None, "removed"):
            return FaceResult(output.crop.face, glare_status=output.glare_status)
        return FaceResult(
            output.crop.face,
            removed=True,
            eyes_invented=output.eyes_invented,
            eyes_from_reference=output.reference_layer is not None,
            review_reasons=find_review_reasons(self.segmenter, image, output),
            glare_status=output.glare_status,
        )

    def read_references(self, sources: ReferenceSources | None) -> list[Reference]:
        """Read and validate `sources`; see the function `read_references`."""
        if sources is None:
            return []
        if isinstance(sources, str) or not isinstance(sources, Sequence):
            sources = [sources]
        return [
            source
            if isinstance(source, Reference)
            else read_reference(self.detector, self.segmenter, source, number)
            for number, source in enumerate(sources, 1)
        ]


def _select_faces(
    analysis: Sequence[Occlusions], face_indices: Collection[int] | None
) -> list[Occlusions]:
    for index in face_indices or ():
        check_integer("a face's index", index, 0, len(analysis) - 1)
    return [
        occlusions
        for index, occlusions in enumerate(analysis)
        if face_indices is None or index in face_indices
    ]


def read_references(sources: ReferenceSources, registry: Registry | None = None) -> list[Reference]:
    """Read the `reference` argument of `remove_glasses` once, for use in several calls.

    Raises:
        InputError: if an image is unreadable, has no face or no single main face, or shows glasses.
    """
    return RemovalPipeline.from_registry(registry).read_references(sources)


def remove_glasses(
    image: ImageSource,
    *,
    mode: Mode = "keep-eyes",
    landmarks: bool = True,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    resampling: int = 1,
    mask: ImageSource | None = None,
    faces: Collection[int] | None = None,
    reference: ReferenceSources | None = None,
    touch_up: ImageSource | None = None,
    analysis: Sequence[Occlusions] | None = None,
    registry: Registry | None = None,
    progress: ProgressCallback | None = None,
) -> RemovalResult:
    """Remove the glasses, or only their glare, from every face that wears them.

    Args:
        image: a path, a Pillow image, or an H x W x 3 RGB `uint8` array.
        mode, landmarks, steps, seed, resampling: see `RemovalOptions`.
        mask: the glasses, H x W, in place of the segmenter's. Nonzero pixels are set.
        faces: indices into the result's `faces`. Only these are edited; None selects all.
        reference: one or more images of the same person without glasses. The one that best
            matches the pose supplies the eyes and brows that would otherwise be generated.
        touch_up: a mask, H x W, usually of a fault in an earlier result. Exactly these pixels and a
            narrow feather are generated anew, and no glasses are searched for.
        analysis: `RemovalPipeline.analyze_faces` of this image, if it is already known.
        registry: the source of the models.
        progress: called with the completed fraction, in [0, 1], before each face and after each
            denoiser pass, for a group from several threads. An exception from it cancels the job.

    Raises:
        InputError: if a file, an option, a reference or a model is invalid, if options exclude each
            other, or if `reference` is given and more than one face is to be edited.
    """
    options = RemovalOptions(mode, landmarks, steps, seed, resampling)
    check_compatibility(mode, mask, reference, touch_up)
    image_data = read_image(image)
    source = image_data.rgb
    pipeline = RemovalPipeline.from_registry(registry)
    references = pipeline.read_references(reference)
    strokes = None if touch_up is None else read_mask(touch_up, source.shape)
    analysis = pipeline.analyze_faces(source) if analysis is None else analysis
    if strokes is None:
        crops = list(filter(None, pipeline.crop_faces(source, mask, faces, analysis).values()))
    else:
        selected_faces = [occlusions.face for occlusions in _select_faces(analysis, faces)]
        crops = crop_strokes(strokes, selected_faces, pipeline.networks.denoiser.template)
        options = replace(options, mode="paper")
    if references and len(crops) > 1:
        raise InputError(
            f"A reference applies to one face, but {len(crops)} faces have glasses. "
            "Select the face of the person in the reference."
        )

    canvas, changed_mask = source.copy(), np.zeros(source.shape[:2], bool)
    results = {occlusions.face: FaceResult(occlusions.face) for occlusions in analysis}
    step_counts = [0] * len(crops)

    def inpaint_crop(index: int) -> InpaintingOutput:
        def report_progress(step: SamplingStep | None) -> None:
            step_counts[index] = 0 if step is None else step.step_index + 1
            if progress:
                progress(sum(step_counts) / (steps * len(crops)))

        report_progress(None)
        return pipeline.inpaint_face(
            canvas, crops[index], options, report_progress, references, mask is not None
        )

    with create_face_mapper(registry or get_default_registry(), len(crops)) as map_faces:
        # Each group is cropped from the canvas, which keeps earlier edits where two edits overlap.
        for indices in _group_independent_crops(crops):
            outputs = map_faces(inpaint_crop, indices)
            if strokes is not None:
                outputs = list(map(blend_strokes, outputs))
            for output in outputs:
                composite(output, canvas, changed_mask, strokes)
            for result in map_faces(partial(pipeline.create_face_result, canvas), outputs):
                if strokes is not None:
                    result = merge_touch_ups(results[result.face], result)
                results[result.face] = result
    return RemovalResult(replace(image_data, rgb=canvas), changed_mask, list(results.values()))


def _group_independent_crops(crops: Sequence[EyeCrop]) -> list[list[int]]:
    """Partition the indices of `crops` so that no edit reaches another face of its group."""
    groups: list[list[int]] = [[] for _ in crops]
    for index, crop in enumerate(crops):
        for group in groups:
            others = (crops[other].face for other in group)
            if not any(is_neighbor(crop.face, x) or is_neighbor(x, crop.face) for x in others):
                group.append(index)
                break
    return list(filter(None, groups))
