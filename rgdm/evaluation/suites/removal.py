"""Evaluates removal on real glasses, and on synthetic glasses whose ground truth is known."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from tqdm import tqdm

from rgdm.data.datasets import FaceRecord, load_faces
from rgdm.data.lenses import MIN_CLEAR_LENS_BRIGHTNESS
from rgdm.evaluation.cache import FeatureCache
from rgdm.evaluation.crops import SINGLE_EYE_TEMPLATE, crop_eye_region
from rgdm.evaluation.distributions import compute_fid, compute_kid
from rgdm.evaluation.metric_models.dlib_models import DlibModels
from rgdm.evaluation.metric_models.features import (
    create_feature_extractor,
    load_dinov2,
    load_inception,
)
from rgdm.evaluation.metric_models.glasses_classifier import GlassesClassifier
from rgdm.evaluation.metric_models.perceptual import Lpips
from rgdm.evaluation.records import (
    Block,
    Estimate,
    Number,
    Paragraph,
    Percentage,
    Rate,
    Report,
    Section,
    Table,
    Value,
)
from rgdm.evaluation.removal_inputs import ExternalResults, RemovalInputs, read_external_results
from rgdm.evaluation.removal_trials import (
    Trial,
    Variant,
    crop_eye_regions,
    run_trial,
    run_unaligned_trial,
)
from rgdm.evaluation.suites.removal_identity import evaluate_identity
from rgdm.evaluation.suites.removal_portraits import evaluate_portraits
from rgdm.options import DEFAULT_STEPS
from rgdm.registry import Registry

MAX_REAL_FACES = 400  # of the dev faces without glasses, which are the real sample
DINOV2_INPUT_SIZE, INCEPTION_INPUT_SIZE = (196, 98), (299, 150)  # of an eye region


def evaluate_removal(
    data_directory: Path,
    registry: Registry,
    cache_directory: Path | None = None,
    with_baselines: bool = True,
    results_directory: Path | None = None,
) -> Report:
    """Evaluate `remove_glasses` on the dev faces and the large portraits of `data_directory`.

    `cache_directory` keeps the metric models' features between runs, keyed by image content.
    Without `with_baselines`, Telea inpainting and the `paper` mode are omitted.
    `results_directory` holds another method's outputs for the files of `export_inputs`, which
    are scored as a further variant.
    """
    inputs = RemovalInputs.load(data_directory, registry)
    clean_faces = inputs.clean_faces
    external = results_directory and read_external_results(inputs.images, results_directory)

    # The metric models load first, so that a missing one is reported before the slow trials.
    device, dlib = registry.device, DlibModels(cache_directory)
    lpips, dinov2 = Lpips(device), load_dinov2(device)
    inception = create_feature_extractor(
        "inception", load_inception(device), INCEPTION_INPUT_SIZE, device, cache_directory
    )
    region_extractor, eye_extractor = (
        create_feature_extractor("dinov2", dinov2, input_size, device, cache_directory)
        for input_size in (DINOV2_INPUT_SIZE, SINGLE_EYE_TEMPLATE.size)
    )
    classifier = GlassesClassifier(load_faces(data_directory, "train", registry), region_extractor)

    def run_variants(name: str, face: FaceRecord | None, with_baselines: bool) -> Trial | None:
        image = inputs.images[name]
        trial = (
            run_trial(image, face.landmarks, registry, with_baselines)
            if face
            else run_unaligned_trial(image, registry, with_baselines)
        )
        if trial and external:
            trial.images[Variant.EXTERNAL] = external.images[name]
        return trial

    def run_group(
        title: str, faces: Mapping[str, FaceRecord | None], with_baselines: bool = with_baselines
    ) -> list[Trial]:
        """Omits the portraits, whose `faces` are None, in which no face is detected."""
        items = tqdm(faces.items(), title, disable=None)
        trials = (run_variants(name, face, with_baselines) for name, face in items)
        return [trial for trial in trials if trial]

    trials = dict(
        zip(inputs.real_faces.values(), run_group("Real glasses", inputs.real_faces), strict=True)
    )
    synthetic_trials = run_group("Synthetic glasses", inputs.synthetic_targets)
    portrait_trials = {
        directory: run_group(
            directory, dict.fromkeys(names), with_baselines and directory == "portraits"
        )
        for directory, names in inputs.portrait_names.items()
    }
    real_trials = [*trials.values(), *portrait_trials["portraits"]]
    protocol = Paragraph(
        "From `rgdm evaluate removal --data DIR`, with {step_count} steps and seed 0. Every "
        "variant is the whole pipeline, from detection to compositing; Telea's gets the edit mask "
        "of `keep-eyes`. The first two tables score the aligned 128×64 eye region. No metric "
        "model took part in training.",
        {"step_count": DEFAULT_STEPS},
    )
    sections = [
        Section("", [protocol, *([_describe_external_results(external)] if external else [])]),
        _evaluate_real_glasses(real_trials, clean_faces[:MAX_REAL_FACES], classifier, inception),
        _evaluate_synthetic_glasses(
            synthetic_trials, list(inputs.synthetic_targets.values()), inception, lpips, dlib
        ),
        evaluate_portraits(portrait_trials, data_directory, clean_faces, registry, eye_extractor),
        *evaluate_identity(trials, clean_faces, registry, dlib),
    ]
    return Report("removal", "Glasses removal", sections)


def _evaluate_real_glasses(
    trials: Sequence[Trial],
    clean_faces: Sequence[FaceRecord],
    classifier: GlassesClassifier,
    inception: FeatureCache,
) -> Section:
    is_clear = np.array([trial.has_clear_lenses for trial in trials])
    real_regions = [crop_eye_region(face.image, face.coarse_landmarks) for face in clean_faces]
    real_features = inception.get_features(real_regions)
    floor_kid = compute_kid(real_features[::2], real_features[1::2])
    rows: list[list[Value]] = []
    kids = {}
    for variant in trials[0].variants:
        regions = crop_eye_regions(trials, variant)
        has_glasses = classifier.predict(regions)
        kids[variant] = compute_kid(inception.get_features(regions), real_features)
        input_kid = kids[Variant.INPUT]
        rows.append(
            [
                variant,
                *map(
                    Rate.from_outcomes, (has_glasses, has_glasses[is_clear], has_glasses[~is_clear])
                ),
                Number(1000 * kids[variant], 1),
                Percentage((input_kid - kids[variant]) / (input_kid - floor_kid), 0),
            ]
        )
    false_positives = Rate.from_outcomes(classifier.predict(real_regions))
    floor = Number(1000 * floor_kid, 1)
    rows.append(["real faces without glasses", false_positives, None, None, floor, None])
    protocol = Paragraph(
        "{image_count} dev images labelled as having glasses: all but the portraits in which no "
        "face is detected, as the metrics need one to align by. RGDM detected no glasses on "
        "{unedited_count}, which count unedited. The classifier is a logistic regression on "
        "DINOv2-small, fitted on {positive_count} real training faces with glasses and "
        "{negative_count} without. Lenses count as dark when the eyes are under {brightness} as "
        "bright as the cheeks. KID is against the faces without glasses, whose own row compares "
        "their two halves; people with glasses are older and more often men, which no removal "
        "changes. FID and KID use torchvision's Inception weights, not TensorFlow's.",
        {
            "image_count": len(trials),
            "unedited_count": sum(trial.result.status != "removed" for trial in trials),
            "positive_count": classifier.positive_count,
            "negative_count": classifier.negative_count,
            "brightness": Percentage(MIN_CLEAR_LENS_BRIGHTNESS, 0),
        },
    )
    columns = ["", "glasses seen", "clear lenses", "dark lenses", "KID × 1000", "KID gap closed"]
    return Section("Real glasses", [Table(columns, rows), protocol])


def _describe_external_results(results: ExternalResults) -> Paragraph:
    return Paragraph(
        f"The rows {Variant.EXTERNAL} are another method's outputs for the {{input_count}} "
        "exported inputs. {missing_count} have no output, and count unedited. {resized_count} were "
        "resampled to their input's size.",
        {
            "input_count": len(results.images),
            "missing_count": results.missing_count,
            "resized_count": results.resized_count,
        },
    )


def _evaluate_synthetic_glasses(
    trials: Sequence[Trial],
    faces: Sequence[FaceRecord],
    inception: FeatureCache,
    lpips: Lpips,
    dlib: DlibModels,
) -> Section:
    targets = [crop_eye_region(face.image, face.landmarks) for face in faces]
    target_features = inception.get_features(targets)
    target_eyes = np.array([dlib.locate_eyes(face.image, face.landmarks) for face in faces])
    regions = {variant: crop_eye_regions(trials, variant) for variant in trials[0].variants}
    lpips_distances = [
        lpips.compute_distances(target, outputs)
        for target, *outputs in zip(targets, *regions.values(), strict=True)
    ]
    rows: list[list[Value]] = []
    drifts = {}
    for variant, mean_lpips in zip(regions, np.mean(lpips_distances, axis=0), strict=True):
        pairs = list(zip(targets, regions[variant], strict=True))
        eyes = [dlib.locate_eyes(trial.images[variant], trial.landmarks) for trial in trials]
        drifts[variant] = np.linalg.norm(eyes - target_eyes, axis=2).mean(axis=1)
        rows.append(
            [
                variant,
                Number(compute_fid(inception.get_features(regions[variant]), target_features), 1),
                Number(float(mean_lpips)),
                Number(np.mean([peak_signal_noise_ratio(*pair) for pair in pairs]), 1),
                Number(np.mean([structural_similarity(*pair, channel_axis=2) for pair in pairs])),
                Estimate.with_confidence_interval(drifts[variant]),
            ]
        )
    rows.append(["reported by the paper", Number(27.09, 2), Number(0.299), None, None, None])
    protocol = Paragraph(
        "{face_count} dev faces with synthetic clear glasses, against their originals. FID is "
        "biased upwards on so few images. LPIPS is the VGG variant. The paper's figures are for "
        "whole faces, with AlexNet, so they are not the same test. Eye drift is by dlib's 68 "
        "landmarks, as a fraction of the interocular distance, with a 95 % interval.",
        {"face_count": len(faces)},
    )
    columns = ["", "FID", "LPIPS", "PSNR, dB", "SSIM", "eye drift"]
    blocks: list[Block] = [Table(columns, rows), protocol]
    if Variant.PAPER in drifts:
        reductions = drifts[Variant.PAPER_WITHOUT_LANDMARKS] - drifts[Variant.PAPER]
        values = {"reduction": Estimate.with_confidence_interval(reductions)}
        blocks.append(
            Paragraph("Paired by face, landmarks lower the drift by {reduction}.", values)
        )
    return Section("Synthetic glasses", blocks)
