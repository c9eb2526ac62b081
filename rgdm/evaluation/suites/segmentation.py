"""Evaluates the segmenter on real and synthetic occlusions, beside SAM and the baselines."""

import math
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import nn

from rgdm.data.datasets import FaceRecord, crop_mask, load_faces
from rgdm.data.selection import require_nonempty
from rgdm.data.synthesis.face_masks import DEV_FAMILY, load_face_mask_templates, render_face_mask
from rgdm.evaluation import baselines
from rgdm.evaluation.hardware import describe_hardware
from rgdm.evaluation.real_masks import MIN_CONFIDENCE, label_real_masks, list_mfr2_images
from rgdm.evaluation.records import (
    Number,
    Paragraph,
    Percentage,
    Rate,
    Report,
    Section,
    Table,
    Value,
)
from rgdm.models.segmenter import EYES, FACE_MASK, GLASSES
from rgdm.options import SegmentationModel
from rgdm.pipelines.segmentation import segment
from rgdm.preprocessing.alignment import AlignmentTemplate, transform_points
from rgdm.preprocessing.image_io import read_image
from rgdm.preprocessing.types import Image, Mask
from rgdm.registry import Registry
from rgdm.utils.device import get_device
from rgdm.utils.mask_metrics import MaskMetrics, compute_mask_metrics
from rgdm.utils.tensors import images_to_tensor

# Upper limits on the number of examples.
MAX_SYNTHETIC_MASKS, MAX_CLEAN_FACES, MAX_SAM_EXAMPLES, MAX_BASELINE_MASKS = 200, 600, 8, 100
# Glasses whose centroid is above this fraction of the image's height are pushed up on the head.
MIN_CENTROID_Y = 0.28

type Example = tuple[Image, Mask]


def evaluate_segmentation(
    data_directory: Path,
    registry: Registry,
    cache_directory: Path,
    checkpoint_directory: Path,
    baseline_steps: int,
    with_baselines: bool = True,
) -> Report:
    """Evaluate `registry`'s segmenter on the dev faces and on `mfr2/`.

    Args:
        data_directory: the data set, in the research layout.
        registry: the source of the models.
        cache_directory: keeps SAM's labels of `mfr2/` between runs.
        checkpoint_directory: keeps the baselines' checkpoints. Their pseudo-labels are shared
            with any run of `rgdm train` that uses the same directory.
        baseline_steps: training steps of each baseline architecture.
        with_baselines: whether to compare with SAM and with those architectures.
    """
    faces, rng = load_faces(data_directory, "dev", registry), np.random.default_rng(0)
    clean_faces = [face for face in faces if not face.has_glasses]
    clean_faces = [clean_faces[index] for index in rng.permutation(len(clean_faces)).tolist()]
    annotated_faces = [face for face in faces if face.has_glasses and face.parsing_path]
    worn_faces = require_nonempty(
        [face for face in annotated_faces if _is_worn_over_eyes(face)],
        "dev faces with glasses in their parsing maps",
    )
    template = registry.get_segmenter().template
    synthetic_masks = _render_masks(
        clean_faces[:MAX_SYNTHETIC_MASKS], data_directory, template, rng
    )

    def measure(example: Example, label: int) -> MaskMetrics:
        image, target = example
        return compute_mask_metrics(segment(image, registry=registry).labels == label, target)

    glasses_metrics = {face: measure(_read_example(face), GLASSES) for face in annotated_faces}
    real_masks = label_real_masks(data_directory, cache_directory, registry)
    groups = {
        "real glasses, all with a map": [*glasses_metrics.values()],
        "real glasses, worn over the eyes": [glasses_metrics[face] for face in worn_faces],
        f"synthetic masks, of the unseen {DEV_FAMILY} family": [
            measure(example, FACE_MASK) for example in synthetic_masks
        ],
        "real masks (MFR2), against SAM's labels": [
            measure(example, FACE_MASK) for example in real_masks
        ],
    }
    table = Table(
        ["whole photos, through the detector", "photos", "pixel accuracy", "IoU", "Dice"],
        [[name, len(metrics), *_average_metrics(metrics)] for name, metrics in groups.items()],
    )
    classification = _measure_classification(
        data_directory, clean_faces[:MAX_CLEAN_FACES], registry
    )
    sections = [
        Section("", [Paragraph("From `rgdm evaluate segmentation --data DIR`.")]),
        Section("The shipped U-Net", [table, classification]),
    ]
    if with_baselines:
        sam_examples = [_read_example(face) for face in worn_faces[:MAX_SAM_EXAMPLES]]
        sections.append(_compare_with_sam(sam_examples, registry))
        networks = {
            name: baselines.train_baseline(
                name, data_directory, checkpoint_directory, registry, baseline_steps
            )
            for name in baselines.BASELINES
        }
        glasses = [_crop_example(face, template) for face in worn_faces]
        masks = synthetic_masks[:MAX_BASELINE_MASKS]
        sections.append(_compare_with_baselines(networks, baseline_steps, glasses, masks, registry))
    return Report("segmentation", "Mask segmentation", sections)


def _is_worn_over_eyes(face: FaceRecord) -> bool:
    mask = np.asarray(face.annotated_glasses)
    return bool(mask.any() and np.nonzero(mask)[0].mean() > MIN_CENTROID_Y * len(mask))


def _read_example(face: FaceRecord) -> Example:
    return read_image(face.path).rgb, np.asarray(face.annotated_glasses)


def _crop_example(face: FaceRecord, template: AlignmentTemplate) -> Example:
    transform = template.estimate_transform(face.landmarks)
    coverage = crop_mask(np.asarray(face.annotated_glasses), transform, template.size)
    return face.crop_full_resolution(transform, template.size), coverage > 0.5


def _render_masks(
    faces: Sequence[FaceRecord], data_directory: Path, template: AlignmentTemplate, rng: Generator
) -> list[Example]:
    mask_templates = require_nonempty(
        load_face_mask_templates(data_directory, "dev"), f"{DEV_FAMILY} image in mask-templates/"
    )
    examples = []
    for face in faces:
        transform = template.estimate_transform(face.landmarks)
        crop = face.crop_full_resolution(transform, template.size)
        landmarks = transform_points(face.landmarks, transform)
        image, coverage = render_face_mask(crop, landmarks, rng, mask_templates, (), 1.0)
        examples.append((image, coverage > 0.5))
    return examples


def _average_metrics(metrics: Iterable[MaskMetrics]) -> list[Value]:
    """Return the mean pixel accuracy, IoU and Dice coefficient."""
    accuracy, iou, dice = np.mean([*metrics] or [MaskMetrics(*[math.nan] * 3)], axis=0).tolist()
    return [Percentage(accuracy), Number(iou), Number(dice)]


def _count_parameters(network: nn.Module) -> Number:
    return Number(sum(parameter.numel() for parameter in network.parameters()) / 1e6, 1, "M")


def _measure_classification(
    data_directory: Path, clean_faces: Sequence[FaceRecord], registry: Registry
) -> Paragraph:
    is_correct = [
        any(face.has_face_mask for face in segment(path, registry=registry).faces) == has_mask
        for path, has_mask in list_mfr2_images(data_directory).items()
    ]
    is_false_positive = [
        any(occlusions.labels.any() for occlusions in segment(face.image, registry=registry).faces)
        for face in clean_faces
    ]
    return Paragraph(
        "Scores are means over photos. Mask or no mask is correct on {accuracy} of MFR2, which was "
        "not trained on. An occlusion is reported on {false_positive_rate} of dev faces without "
        "glasses. The labels of real masks are model-labelled: SAM's, from points and a box placed "
        "by the landmarks, independent of the U-Net; those that SAM itself rates under "
        "{min_confidence} are left out. Straps are not part of a mask.",
        {
            "accuracy": Rate.from_outcomes(is_correct),
            "false_positive_rate": Rate.from_outcomes(is_false_positive),
            "min_confidence": Number(MIN_CONFIDENCE, 2),
        },
    )


def _compare_with_sam(examples: Sequence[Example], registry: Registry) -> Section:
    networks: dict[SegmentationModel, nn.Module] = {
        "unet": registry.get_segmenter(),
        "sam": registry.get_sam(),
    }
    rows: list[list[Value]] = []
    for model, network in networks.items():
        results = [segment(image, model, registry=registry) for image, _ in examples]
        metrics = _average_metrics(
            compute_mask_metrics(result.labels == GLASSES, target)
            for result, (_, target) in zip(results, examples, strict=True)
        )
        milliseconds = 1000 * float(np.median([result.seconds for result in results]))
        rows.append([model, *metrics, _count_parameters(network), Number(milliseconds, 0)])
    protocol = Paragraph(
        "The first {count} real glasses, in one run on {hardware}. Times exclude detection.",
        {"count": len(examples), "hardware": describe_hardware(registry.device)},
    )
    columns = ["`--model`", "pixel accuracy", "IoU", "Dice", "parameters", "ms a face"]
    return Section("Beside SAM", [Table(columns, rows), protocol])


@torch.inference_mode()
def _measure_crops(network: nn.Module, examples: Sequence[Example], label: int) -> list[Value]:
    metrics = []
    for image, target in examples:
        logits = network(images_to_tensor([image], get_device(network)))[0, :EYES]
        metrics.append(compute_mask_metrics(logits.argmax(dim=0).cpu().numpy() == label, target))
    return _average_metrics(metrics)


def _compare_with_baselines(
    networks: dict[str, nn.Module],
    step_count: int,
    glasses: Sequence[Example],
    face_masks: Sequence[Example],
    registry: Registry,
) -> Section:
    rows: list[list[Value]] = []
    for name, network in (networks | {"the shipped U-Net": registry.get_segmenter()}).items():
        start_time = time.perf_counter()
        _, glasses_iou, _ = _measure_crops(network, glasses, GLASSES)
        milliseconds = 1000 * (time.perf_counter() - start_time) / len(glasses)
        rows.append(
            [
                name,
                Percentage(baselines.REPORTED_ACCURACY.get(name, math.nan)),
                *_measure_crops(network, face_masks, FACE_MASK),
                glasses_iou,
                _count_parameters(network),
                Number(milliseconds, 0),
            ]
        )
    protocol = Paragraph(
        "Aligned crops, one pass each. Every baseline trains from scratch on the shipped model's "
        "data for {step_count} steps of {batch_size} crops at {input_size} px, with Adam at "
        "{learning_rate}. So short a budget shows which learns fastest, not where each would "
        "converge. FCN, DeepLabV3+ and PSPNet use ResNet-18. The shipped model works at "
        "{shipped_size} px, from an ImageNet encoder, and trained far longer. The reported figures "
        "come from other data.",
        {
            "step_count": step_count,
            "batch_size": baselines.BATCH_SIZE,
            "input_size": baselines.INPUT_SIZE,
            "learning_rate": Number(baselines.LEARNING_RATE, 4),
            "shipped_size": registry.get_segmenter().template.width,
        },
    )
    columns = ["", "reported accuracy", "synthetic masks: accuracy", "IoU", "Dice"]
    columns += ["real glasses: IoU", "parameters", "ms"]
    return Section("The paper's table", [Table(columns, rows), protocol])
