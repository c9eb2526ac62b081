"""The metrics, caches and rendering that the evaluation suites share."""

import math

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from scipy.linalg import sqrtm

from rgdm import InputError, remove_glasses
from rgdm.evaluation.baselines import BASELINES, ResizedNetwork
from rgdm.evaluation.cache import FeatureCache
from rgdm.evaluation.crops import SINGLE_EYE_TEMPLATE, crop_single_eyes
from rgdm.evaluation.distributions import compute_fid, compute_kid
from rgdm.evaluation.markdown import format_value, render_markdown
from rgdm.evaluation.metric_models.perceptual import CALIBRATION_PATH
from rgdm.evaluation.records import (
    Estimate,
    Number,
    Paragraph,
    Percentage,
    Rate,
    Report,
    Section,
    Series,
    Table,
)
from rgdm.evaluation.removal_trials import Variant, run_unaligned_trial
from rgdm.evaluation.suites.preprocessing import parse_light_angle
from rgdm.evaluation.suites.removal_portraits import compute_eye_kid
from rgdm.preprocessing.alignment import get_similarity_transform, transform_points


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, ""),
        (7, "7"),
        (Number(8253.4, 0), "8,253"),
        (Number(3.21, 1, "M"), "3.2 M"),
        (Percentage(0.4, 0), "40 %"),
        (Rate.from_outcomes([True, False, False]), "33.3 % (1/3)"),
        (Estimate.with_standard_deviation([0.1, 0.2, 0.3]), "20.0 ± 10.0 %"),
        (Estimate.with_confidence_interval([0.1, 0.2, 0.3]), "20.0 ± 11.3 %"),
        (Series([Number(0.5), 2], " / "), "0.500 / 2"),
        (Number(math.nan), "–"),
        (Rate.from_outcomes([]), "–"),
        (Estimate.with_confidence_interval([]), "–"),
    ],
)
def test_format_value(value, expected):
    assert format_value(value) == expected


def test_render_markdown():
    paragraph = Paragraph("On {count} faces.", {"count": 2})
    table = Table(["", "IoU"], [["unet", Number(0.88249)]])
    report = Report("name", "Title", [Section("", [paragraph]), Section("Masks", [table])])
    assert render_markdown(report) == (
        "# Title\n\nOn 2 faces.\n\n## Masks\n\n|  | IoU |\n| --- | --- |\n| unet | 0.882 |\n"
    )


@given(st.integers(0, 1000), st.integers(8, 30), st.integers(8, 30))
def test_fid_matches_the_covariance_formula(seed, first_count, second_count):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=(first_count, 4)), rng.uniform(size=(second_count, 4))
    a, b = np.cov(first.T), np.cov(second.T)
    expected = np.sum((first.mean(0) - second.mean(0)) ** 2) + np.trace(a + b - 2 * sqrtm(a @ b))
    assert compute_fid(first, second) == pytest.approx(expected.real)


def test_distances_are_undefined_for_one_sample():
    assert math.isnan(compute_fid(np.ones((1, 4)), np.eye(4)))
    assert math.isnan(compute_kid(np.eye(4), np.ones((1, 4))))


def test_eye_kid_is_unbiased_when_both_eyes_of_a_face_are_equal():
    samples = np.random.default_rng(0).normal(size=(300, 2, 10, 1, 16)).repeat(2, axis=3)
    assert abs(np.mean([compute_eye_kid(*pair) for pair in samples])) < 0.05
    assert np.mean([compute_kid(*pair.reshape(2, 20, 16)) for pair in samples]) > 0.5


@given(st.floats(0.5, 4), st.floats(-180, 180))
def test_single_eye_crops_are_centered_on_each_eye(scale, degrees):
    upright = np.array([[-20, 0], [20, 0], [0, 20], [-15, 40], [15, 40]])
    transform = get_similarity_transform(np.zeros(2), np.full(2, 200), scale, degrees)
    landmarks = transform_points(upright, transform).round()
    image = np.zeros((400, 400, 3), np.uint8)
    for eye, color in zip(landmarks.astype(int).tolist(), [(255, 0, 0), (0, 255, 0)], strict=False):
        cv2.circle(image, eye, round(3 * scale), color, cv2.FILLED)
    for channel, crop in enumerate(crop_single_eyes(image, landmarks, SINGLE_EYE_TEMPLATE)):
        assert np.argwhere(crop[..., channel] > 127).mean(axis=0) == pytest.approx([56, 70], abs=1)


def test_feature_cache_computes_each_distinct_image_once_across_runs(tmp_path):
    computed = []

    def compute_features(images):
        computed.extend(images)
        return np.array([[image.sum(), len(image)] for image in images], np.float32)

    wide, tall = np.ones((2, 3, 3), np.uint8), np.ones((3, 2, 3), np.uint8)
    path = tmp_path / "cache" / "features.safetensors"
    FeatureCache(compute_features, path).get_features([wide, wide.copy()])
    features = FeatureCache(compute_features, path).get_features([tall, wide, 2 * wide])
    assert features.tolist() == [[18, 3], [18, 2], [36, 2]]
    assert len(computed) == 3
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="corrupt"):
        FeatureCache(compute_features, path)


def test_trial_shares_face_analysis_without_changing_results(hopper, registry, monkeypatch):
    image, batches = cv2.resize(hopper[:512], (200, 200), interpolation=cv2.INTER_AREA), []
    for network in (registry.get_detector(), registry.get_segmenter()):
        monkeypatch.setattr(
            network, "forward", lambda x, forward=network.forward: batches.append(x) or forward(x)
        )
    expected = remove_glasses(image, mode="paper", registry=registry).image
    single_run_count = len(batches)
    trial = run_unaligned_trial(image, registry, with_baselines=True)
    assert np.array_equal(trial.images[Variant.PAPER], expected)
    trial_inputs = [batch.numpy().tobytes() for batch in batches[single_run_count:]]
    assert single_run_count <= len(trial_inputs) == len(set(trial_inputs))


def test_lpips_calibration_has_the_published_values():
    """The sums are those of `weights/v0.1/vgg.pth` in lpips 0.1.4."""
    tensors = load_file(CALIBRATION_PATH)
    sums = [tensors[key].sum() for key in sorted(tensors)]
    assert sums == pytest.approx([6.926, 8.858, 17.515, 51.521, 47.035], abs=1e-3)


@pytest.mark.parametrize("name", BASELINES)
def test_baseline_returns_class_logits_at_the_input_size(name):
    with torch.device("meta"):
        logits = ResizedNetwork(BASELINES[name]())(torch.empty(2, 3, 96, 96))
    assert logits.shape == (2, 3, 96, 96)


def test_light_angle_combines_azimuth_and_elevation():
    assert parse_light_angle("yaleB01_P00A-045E+45.pgm") == pytest.approx(60)
    assert parse_light_angle("yaleB01_P00_Ambient.pgm") is None
