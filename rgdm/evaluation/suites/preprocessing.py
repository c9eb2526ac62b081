"""Evaluates the illumination methods: the paper's CNN table, and recognition under real light."""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix, log_loss, precision_recall_fscore_support
from tqdm import tqdm

from rgdm.data.datasets import load_faces
from rgdm.data.label_crops import select_evenly_lit_crops
from rgdm.data.selection import require_nonempty
from rgdm.evaluation.records import (
    Estimate,
    Number,
    Paragraph,
    Percentage,
    Plot,
    Rate,
    Report,
    Section,
    Series,
    Table,
    Value,
)
from rgdm.models.label_cnn import CNN_METHODS, LABEL_CNN_TEMPLATE
from rgdm.pipelines.illumination import IlluminationInput, predict_male_probability
from rgdm.preprocessing.illumination import METHODS, TITLES, relight_image
from rgdm.preprocessing.image_io import list_image_files
from rgdm.preprocessing.types import Array, GrayImage
from rgdm.recognition.regression import LeastSquares
from rgdm.registry import Registry
from rgdm.utils.resources import LOG_FILE

REPORTED_ACCURACY = {
    "grey": 0.8684,
    "sqi": 0.9039,
    "he": 0.8876,
    "ltisn": 0.8156,
    "gic": 0.8626,
    "dog": 0.9107,
}
SHADOW_STRENGTH = 0.85
YALE_B_ANGLES = (12, 25, 50, 77)  # each subset's largest light angle from the camera, in degrees
CLASSES = (0, 1)


def evaluate_preprocessing(data_directory: Path, registry: Registry) -> Report:
    """Evaluate the label CNNs on the dev faces, and every method on `yale-b/` if it exists."""
    crops, labels = select_evenly_lit_crops(load_faces(data_directory, "dev", registry))
    require_nonempty(crops, "evenly lit dev faces with a `male` label")
    protocol = Paragraph(
        "From `rgdm evaluate preprocessing --data DIR`. The CNNs predict CelebA's `male` label "
        "(1, else 0) on {face_count} evenly lit dev faces, {positive_count} of them labelled 1. "
        "Harsh light adds a shadow edge across each face in a random direction, the dark side at "
        "{brightness} brightness; no CNN saw one in training. Intervals are 95 %, over faces. The "
        "paper's figures are for other people under real uneven light.",
        {
            "face_count": len(crops),
            "positive_count": int(labels.sum()),
            "brightness": Percentage(1 - SHADOW_STRENGTH, 0),
        },
    )
    sections = [
        Section("", [protocol]),
        _evaluate_cnns("Even light", crops, labels, registry),
        _evaluate_cnns("Harsh light", _add_shadows(crops), labels, registry),
    ]
    log_paths = {
        method: registry.get_model_directory(f"cnn-{method}") / LOG_FILE for method in CNN_METHODS
    }
    if all(path.is_file() for path in log_paths.values()):
        sections.append(Section("", [_plot_training_curves(log_paths)]))
    if (data_directory / "yale-b").is_dir():
        sections.append(_evaluate_real_light(data_directory / "yale-b", registry))
    return Report("preprocessing", "Illumination methods", sections)


def _add_shadows(crops: Sequence[GrayImage]) -> list[GrayImage]:
    rng, distance = np.random.default_rng(0), LABEL_CNN_TEMPLATE.interocular_distance
    center = np.array([LABEL_CNN_TEMPLATE.width / 2, LABEL_CNN_TEMPLATE.eye_y + distance / 2])
    return [
        relight_image(
            crop, center + rng.normal(0, 3, 2), distance, rng.uniform(0, 360), SHADOW_STRENGTH
        )
        for crop in crops
    ]


def _evaluate_cnns(
    title: str, crops: Sequence[GrayImage], labels: Array, registry: Registry
) -> Section:
    rows: list[list[Value]] = []
    accuracies = {}
    for method in CNN_METHODS:
        probabilities = predict_male_probability(registry.get_label_cnn(method), crops)
        predictions = (probabilities > 0.5).astype(int)
        accuracies[method] = float(np.mean(predictions == labels))
        class_metrics = precision_recall_fscore_support(
            labels, predictions, labels=CLASSES, average=None, zero_division=0
        )[:3]
        rows.append(
            [
                TITLES[method],
                Estimate.with_confidence_interval(predictions == labels),
                Percentage(REPORTED_ACCURACY[method], 2),
                Number(log_loss(labels, probabilities, labels=CLASSES)),
                *(Series([Number(value) for value in pair], " / ") for pair in class_metrics),
                Series(confusion_matrix(labels, predictions, labels=CLASSES).ravel().tolist()),
            ]
        )
    columns = ["", "accuracy", "reported", "loss", "precision 0 / 1", "recall 0 / 1", "F1 0 / 1"]
    ranking, reported_ranking = _rank_methods(accuracies), _rank_methods(REPORTED_ACCURACY)
    comparison = Paragraph(
        "Our ranking, {ranking}, is the paper's."
        if ranking == reported_ranking
        else "Our ranking, {ranking}, differs from the paper's, {reported_ranking}.",
        {"ranking": ranking, "reported_ranking": reported_ranking},
    )
    return Section(title, [Table([*columns, "confusion: 0→0, 0→1, 1→0, 1→1"], rows), comparison])


def _rank_methods(accuracies: dict[str, float]) -> Series:
    methods = sorted(accuracies, key=lambda method: -accuracies[method])
    return Series([TITLES[method] for method in methods], " > ")


def _plot_training_curves(log_paths: dict[str, Path]) -> Plot:
    figure = Figure((9, 3.2), layout="constrained")
    axes_by_key = dict(zip(("loss", "dev_accuracy"), figure.subplots(1, 2), strict=True))
    for method, path in log_paths.items():
        entries = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
        steps = [entry["step"] for entry in entries]
        for key, axes in axes_by_key.items():
            axes.plot(steps, [entry[key] for entry in entries], label=TITLES[method])
    axes_by_key["loss"].set(xlabel="step", title="training loss")
    axes_by_key["dev_accuracy"].set(xlabel="step", title="dev accuracy, even light")
    axes_by_key["loss"].legend()
    return Plot("curves", figure)


def parse_light_angle(filename: str) -> float | None:
    """Return the light's angle from the camera in degrees, from a name that holds `A+035E-20`."""
    match = re.search(r"A([+-]\d+)E([+-]\d+)", filename)
    if match is None:
        return None
    azimuth, elevation = (math.radians(int(degrees)) for degrees in match.groups())
    return math.degrees(math.acos(math.cos(azimuth) * math.cos(elevation)))


def _evaluate_real_light(directory: Path, registry: Registry) -> Section:
    angles = {
        path: angle
        for path in list_image_files(directory, recursive=True)
        if (angle := parse_light_angle(path.name)) is not None
    }
    subsets = np.searchsorted(YALE_B_ANGLES, np.round(list(angles.values())))
    is_gallery, query_subsets = subsets == 0, subsets[subsets > 0]
    require_nonempty(np.flatnonzero(is_gallery).tolist(), "frontally lit images in yale-b/")
    labels = np.unique([path.parent.name for path in angles], return_inverse=True)[1]
    inputs = [
        IlluminationInput.from_image(path, registry)
        for path in tqdm(angles, "Yale B", disable=None)
    ]
    subset_names = {1: "to 25°", 2: "to 50°", 3: "to 77°", 4: "beyond"}
    rows: list[list[Value]] = []
    for method in METHODS:
        images = np.stack([source.normalize(method) for source in inputs])
        classifier = LeastSquares(augment_basis=False).fit(images[is_gallery], labels[is_gallery])
        predictions = np.array(
            [classifier.compute_scores(image).argmax() for image in images[~is_gallery]]
        )
        is_correct = predictions == labels[~is_gallery]
        rates = [Rate.from_outcomes(is_correct[query_subsets == subset]) for subset in subset_names]
        rows.append([TITLES[method], *(Percentage(rate.value) for rate in rates)])
    columns = [f"{name} ({np.sum(subsets == subset)})" for subset, name in subset_names.items()]
    protocol = Paragraph(
        "Recognition of Extended Yale B's {person_count} people by least squares, without mirror "
        "images, on the images that `rgdm preprocess` writes. The gallery is the {gallery_size} "
        "images lit within 12° of the camera; columns give the queries' light and their number.",
        {"person_count": int(labels.max()) + 1, "gallery_size": int(is_gallery.sum())},
    )
    return Section("Real light", [Table(["", *columns], rows), protocol])
