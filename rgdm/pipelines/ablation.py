"""The paper's ablation: the same face and noise, without and with eye landmarks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rgdm.diffusion.sampling import SamplingStep
from rgdm.options import DEFAULT_STEPS, RemovalOptions
from rgdm.pipelines.detection import detect_faces
from rgdm.pipelines.occlusions import Occlusions, segment_occlusions
from rgdm.pipelines.removal.compositing import composite
from rgdm.pipelines.removal.inpainting import inpaint
from rgdm.pipelines.removal.pipeline import RemovalPipeline
from rgdm.pipelines.removal.types import InpaintingOutput
from rgdm.preprocessing.alignment import (
    AlignmentTemplate,
    compose_transforms,
    get_portrait_template,
    invert_transform,
    transform_points,
    warp_image,
    warp_mask,
)
from rgdm.preprocessing.faces import get_largest_face, get_nearest_face
from rgdm.preprocessing.image_io import ImageData, ImageSource, read_image
from rgdm.preprocessing.types import Affine, Image, Mask, Points, ProgressCallback
from rgdm.registry import Registry
from rgdm.utils.tensors import tensor_to_images

VIEW_TEMPLATE = get_portrait_template(384)
# Larger than the view, since the detector that measures drift needs the whole head.
HEAD_TEMPLATE = AlignmentTemplate(512, 512, 208, VIEW_TEMPLATE.interocular_distance)
STRIP_LENGTH = 6


@dataclass(frozen=True)
class AblationArm:
    """The result of one conditioning."""

    image: Image
    drift: float | None  # see `measure_eye_drift`
    output: InpaintingOutput

    def composite_into(self, source: Image, changed_mask: Mask) -> Image:
        """Return the whole input `source` with this result, and update the H x W `changed_mask`."""
        canvas = source.copy()
        composite(self.output, canvas, changed_mask)
        return canvas


@dataclass(frozen=True)
class AblationResult:
    """Both arms for one face, in an aligned 384 x 384 view.

    Attributes:
        image: the input's view, RGB, `uint8`.
        mask: `bool`, the edited pixels of the view.
        eyes: 2 x 2, the (x, y) target eye centers in the view.
        without_landmarks, with_landmarks: the arms.
        strip: for up to `STRIP_LENGTH` steps of the arm with landmarks: the step's number from 1,
            x_t and the estimate of x_0, as `uint8` eye crops.
        to_view: the 2 x 3 transform from the input to the view.
        source: the whole input.
        options: those of both arms, apart from `landmarks`.
    """

    image: Image
    mask: Mask
    eyes: Points
    without_landmarks: AblationArm
    with_landmarks: AblationArm
    strip: list[tuple[int, Image, Image]]
    to_view: Affine
    source: ImageData
    options: RemovalOptions

    def as_json(self) -> dict[str, Any]:
        """Return the drifts, the target eyes in the input's pixels, and the sampler's settings."""
        eyes = transform_points(self.eyes, invert_transform(self.to_view))
        return {
            "status": "ablated",
            "drift": {
                "without_landmarks": self.without_landmarks.drift,
                "with_landmarks": self.with_landmarks.drift,
            },
            "eyes": eyes.round(1).tolist(),
            "steps": self.options.steps,
            "resampling": self.options.resampling,
            "seed": self.options.seed,
        }


def ablate(
    image: ImageSource,
    *,
    eyes: Points | None = None,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    resampling: int = 1,
    mask: ImageSource | None = None,
    faces: Collection[int] | None = None,
    analysis: Sequence[Occlusions] | None = None,
    registry: Registry | None = None,
    progress: ProgressCallback | None = None,
) -> AblationResult | None:
    """Run both arms in `paper` mode on the largest of `faces` that wears glasses, if any does.

    `eyes` is 2 x 2, the (x, y) target eye centers in `image`; by default, the detected ones. The
    other arguments are those of `remove_glasses`.
    """
    options = RemovalOptions("paper", True, steps, seed, resampling)
    image_data = read_image(image)
    source = image_data.rgb
    pipeline = RemovalPipeline.from_registry(registry)
    all_crops = pipeline.crop_faces(source, mask, faces, analysis)
    crops = {face: crop for face, crop in all_crops.items() if crop}
    face = get_largest_face(list(crops))
    if face is None:
        return None
    eyes = face.eyes if eyes is None else np.asarray(eyes, float)

    # Compositing on an aligned head makes the cost independent of the input's size.
    to_head = HEAD_TEMPLATE.estimate_transform(face.landmarks)
    to_view, from_head = VIEW_TEMPLATE.estimate_transform(face.landmarks), invert_transform(to_head)
    head_to_view = compose_transforms(from_head, to_view)
    head_image = warp_image(source, to_head, HEAD_TEMPLATE.size)
    head_eyes = transform_points(eyes, to_head)
    head_face = replace(face, landmarks=transform_points(face.landmarks, to_head))
    strip_indices, strip = np.linspace(0, steps - 1, STRIP_LENGTH).round(), {}
    changed_mask = np.zeros(head_image.shape[:2], bool)

    def record_step(step: SamplingStep) -> None:
        if step.step_index in strip_indices:
            sample, estimate = (
                tensor_to_images(batch)[1]
                for batch in (step.sample, step.prediction.pred_original_sample)
            )
            strip[step.step_index] = step.step_index + 1, sample, estimate
        if progress:
            progress((step.step_index + 1) / steps)

    def create_arm(output: InpaintingOutput) -> AblationArm:
        canvas = head_image.copy()
        transform = compose_transforms(from_head, output.crop.transform)
        head_crop = replace(output.crop, face=head_face, transform=transform)
        composite(replace(output, crop=head_crop), canvas, changed_mask)
        drift = measure_eye_drift(pipeline, canvas, head_eyes)
        return AblationArm(warp_image(canvas, head_to_view, VIEW_TEMPLATE.size), drift, output)

    outputs = inpaint(pipeline.networks, source, crops[face], [None, eyes], options, record_step)
    without_landmarks, with_landmarks = map(create_arm, outputs)
    return AblationResult(
        image=warp_image(head_image, head_to_view, VIEW_TEMPLATE.size),
        mask=warp_mask(changed_mask, head_to_view, VIEW_TEMPLATE.size) > 0.5,
        eyes=transform_points(eyes, to_view),
        without_landmarks=without_landmarks,
        with_landmarks=with_landmarks,
        strip=list(strip.values()),
        to_view=to_view,
        source=image_data,
        options=options,
    )


def measure_eye_drift(pipeline: RemovalPipeline, image: Image, target_eyes: Points) -> float | None:
    """Return the mean distance from the eyes in `image` to the 2 x 2 (x, y) `target_eyes`.

    The unit is the distance between the targets. The result is None if no face is detected.
    """
    faces = detect_faces(pipeline.detector, image, max_count=None)
    if not faces:
        return None
    face = get_nearest_face(faces, target_eyes.mean(axis=0))
    detected_eyes = segment_occlusions(pipeline.segmenter, image, face).face.eyes
    errors = np.linalg.norm(detected_eyes - target_eyes, axis=1)
    return float(errors.mean() / max(np.linalg.norm(target_eyes[1] - target_eyes[0]), 1))
