"""The two recognition papers' experiments, on pre-aligned crops."""

from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.random import Generator
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support
from tqdm import tqdm

from rgdm.evaluation.people import SPLIT_COUNT, AlignedFaces
from rgdm.evaluation.records import Block, Estimate, Paragraph, Plot, Section, Table, Value
from rgdm.evaluation.suites.open_set import OUTCOME_COLUMNS, summarize_outcomes
from rgdm.pipelines.recognition import Recognizer
from rgdm.preprocessing.noise import add_block_occlusion, add_salt_and_pepper_noise
from rgdm.preprocessing.types import Array, GrayImage
from rgdm.recognition.classifiers import DctGmmMlp
from rgdm.recognition.methods import create_pixel_method
from rgdm.recognition.types import PixelMethod
from rgdm.registry import Registry

DATASET_TITLES = {"orl": "ORL", "yale-a": "Yale A"}
CROP_SIZE = 64, 78
NOISE_PERCENTAGES = 0, 10, 20, 30, 40, 50
BLOCK_PERCENTAGES = 10, 25, 40
REGRESSION_METHODS = "lrc", "lts", "lts-ga"
CLASSIFIER_METHODS = "dct-gmm-mlp", "dct-gmm-cnn", "cnn"
CLASSIFIER_BOUNDARIES = 0.6, 0.8  # training, validation, test
REPORTED_NOISE_ACCURACIES = {
    ("orl", (64, 78)): (86.5, 84.5, 77.5, 71.0, 54.5, 45.0),
    ("orl", (92, 112)): (88.0, 81.5, 77.5, 69.0, 50.5, 34.5),
    ("yale-a", (32, 32)): (66.67, 20.0, 24.44, 15.56, 31.11, 55.56),
}
REPORTED_CLASSIFIER_ACCURACIES = {
    "orl": {"dct-gmm-mlp": "4.88", "dct-gmm-cnn": "98.2", "cnn": "97.2"},
    "yale-a": {"dct-gmm-cnn": "98.9", "cnn": "97.9"},
}


def evaluate_papers(directories: Sequence[Path], registry: Registry) -> list[Section]:
    """Return the sections for `directories`, each a gallery of pre-aligned crops."""
    sections = [
        evaluate_noise(directories),
        evaluate_block_occlusion(directories[0]),
        evaluate_classifiers(directories),
    ]
    if directories[0].name == "orl":
        sections.append(evaluate_hyperparameter_grid(directories[0]))
    return [*sections, evaluate_aligned_open_set(directories, registry)]


def evaluate_noise(directories: Sequence[Path]) -> Section:
    blocks: list[Block] = [
        Paragraph(
            "From here on the images are ready crops. Accuracies are mean ± standard deviation "
            "over {splits} random splits, and repeated images count once. Reported figures come "
            "from the papers' own splits.\n\nHalf of each person's images are the gallery; the "
            "rest get salt-and-pepper noise. `lts` is `lts-ga` without the genetic search and "
            "reweighting, so the gap between their rows is what those add.",
            {"splits": SPLIT_COUNT},
        )
    ]
    for directory in directories:
        sizes = [size for name, size in REPORTED_NOISE_ACCURACIES if name == directory.name]
        for width, height in sizes or [CROP_SIZE]:
            dataset = AlignedFaces.load(directory, (width, height))
            rows = _evaluate_corruption(dataset, add_salt_and_pepper_noise, NOISE_PERCENTAGES)
            if reported := REPORTED_NOISE_ACCURACIES.get((directory.name, (width, height))):
                rows.append(["reported LTS-GA", *map(str, reported)])
            title = f"{_get_title(directory)} {height}×{width}, noise %"
            blocks.append(Table([title, *map(str, NOISE_PERCENTAGES)], rows))
    return Section("Noise", blocks)


def evaluate_block_occlusion(directory: Path) -> Section:
    dataset = AlignedFaces.load(directory, CROP_SIZE)
    table = Table(
        [f"{_get_title(directory)}, covered %", *map(str, BLOCK_PERCENTAGES)],
        _evaluate_corruption(dataset, add_block_occlusion, BLOCK_PERCENTAGES),
    )
    text = "A randomly placed block of coarse random greys covers each query."
    return Section("Block occlusion", [Paragraph(text), table])


def evaluate_classifiers(directories: Sequence[Path]) -> Section:
    rows: list[list[Value]] = []
    figure = Figure((9, 3 * len(directories)), layout="constrained")
    all_axes = figure.subplots(len(directories), len(CLASSIFIER_METHODS)).flat
    for (directory, name), axes in zip(
        product(directories, CLASSIFIER_METHODS), all_axes, strict=True
    ):
        metrics, targets, predictions = [], [], []
        splits = AlignedFaces.load(directory, CROP_SIZE).generate_splits(CLASSIFIER_BOUNDARIES)
        for training, _, test in tqdm(splits, name, SPLIT_COUNT, disable=None):
            method = create_pixel_method(name).fit(training.faces, training.labels)
            targets.append(test.labels)
            predictions.append(predict_labels(method, test.faces))
            *macro_scores, _ = precision_recall_fscore_support(
                test.labels, predictions[-1], average="macro", zero_division=0
            )
            metrics.append([np.mean(predictions[-1] == test.labels), *macro_scores])
        title = f"{_get_title(directory)}, `{name}`"
        reported = REPORTED_CLASSIFIER_ACCURACIES.get(directory.name, {}).get(name)
        rows.append([title, reported, *_summarize_splits(metrics)])
        matrix = confusion_matrix(np.concatenate(targets), np.concatenate(predictions))
        axes.imshow(matrix, cmap="Blues")
        axes.set(title=title.replace("`", ""), xlabel="prediction", ylabel="person")
    table = Table(["method", "reported", "accuracy", "precision", "recall", "F1"], rows)
    text = "Split 60/20/20; these are the test images."
    return Section("Networks", [Paragraph(text), table, Plot("confusion", figure)])


def evaluate_hyperparameter_grid(directory: Path) -> Section:
    learning_rates = 0.001, 0.005, 0.01, 0.2, 0.8
    dataset, rows = AlignedFaces.load(directory, CROP_SIZE), list[list[Value]]()
    for hidden_size in tqdm((50, 150, 350), "Grid", disable=None):
        accuracies = []
        for training, validation, _ in dataset.generate_splits(CLASSIFIER_BOUNDARIES):
            methods = (
                DctGmmMlp(rate, hidden_size).fit(training.faces, training.labels)
                for rate in learning_rates
            )
            predictions = [predict_labels(method, validation.faces) for method in methods]
            accuracies.append(np.mean(predictions == validation.labels, axis=1))
        rows.append([hidden_size, *_summarize_splits(accuracies)])
    text = "The paper's grid for `dct-gmm-mlp`, on ORL's validation images."
    table = Table(["hidden units, learning rate", *map(str, learning_rates)], rows)
    return Section("", [Paragraph(text), table])


def evaluate_aligned_open_set(directories: Sequence[Path], registry: Registry) -> Section:
    rows: list[list[Value]] = []
    for directory, percentage in product(directories, (0, 30)):
        rng, targets, predictions = np.random.default_rng(0), [], []
        for training, test in AlignedFaces.load(directory, CROP_SIZE).generate_splits([0.5]):
            labels = rng.permutation(training.labels.max() + 1)
            enrolled = np.sort(labels[: len(labels) * 3 // 4])
            gallery = training.select(np.isin(training.labels, enrolled)).to_gallery()
            names = dict(zip(enrolled, gallery.people, strict=True))
            recognizer = Recognizer(gallery, registry=registry)
            for face, label in zip(test.faces, test.labels, strict=True):
                query = add_salt_and_pepper_noise(face, percentage / 100, rng)
                targets.append(names.get(label))
                predictions.append(recognizer.recognize(query).person)
        title = f"{_get_title(directory)}, {percentage} % noise"
        rows.append([title, *summarize_outcomes(targets, predictions)])
    text = "`lts`, with three quarters of the people enrolled and the rest as strangers."
    table = Table(["queries", *OUTCOME_COLUMNS], rows)
    return Section("Unknown on ready crops", [Paragraph(text), table])


def predict_labels(method: PixelMethod, faces: Sequence[GrayImage] | Array) -> Array:
    return np.array([method.compute_scores(face).argmax() for face in faces])


def _evaluate_corruption(
    dataset: AlignedFaces,
    corrupt: Callable[[GrayImage, float, Generator], GrayImage],
    percentages: Sequence[int],
) -> list[list[Value]]:
    rows: list[list[Value]] = []
    for name in REGRESSION_METHODS:
        rng, accuracies = np.random.default_rng(0), []
        for training, test in tqdm(dataset.generate_splits([0.5]), name, SPLIT_COUNT, disable=None):
            method = create_pixel_method(name).fit(training.faces, training.labels)
            predictions = [
                predict_labels(method, [corrupt(face, percent / 100, rng) for face in test.faces])
                for percent in percentages
            ]
            accuracies.append(np.mean(predictions == test.labels, axis=1))
        rows.append([f"`{name}`", *_summarize_splits(accuracies)])
    return rows


def _summarize_splits(metrics: Sequence[Sequence[float] | Array]) -> list[Estimate]:
    """Summarize each column of splits x metrics."""
    return [Estimate.with_standard_deviation(column) for column in np.array(metrics).T]


def _get_title(directory: Path) -> str:
    return DATASET_TITLES.get(directory.name, "Your people")
