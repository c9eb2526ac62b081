"""Prints `open_set.MARGIN_THRESHOLDS`: `python -m rgdm.evaluation.margin_calibration DIR`."""

import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator

from rgdm.data.identity_examples import (
    create_occlusion_renderers,
    limit_per_identity,
    load_identity_faces,
    split_dev_faces,
)
from rgdm.evaluation.people import add_synthetic_occlusions, build_gallery, create_record_samples
from rgdm.evaluation.suites.recognition_papers import DATASET_TITLES
from rgdm.pipelines.enrollment import load_gallery
from rgdm.pipelines.recognition import Recognizer
from rgdm.pipelines.recognition_query import Query
from rgdm.preprocessing.types import Array
from rgdm.recognition import open_set
from rgdm.recognition.gallery import Gallery
from rgdm.recognition.regression import TrimmedSquares
from rgdm.registry import Registry

MAX_QUERIES = 200  # per condition
GALLERIES_PER_QUERY = 50


def calibrate_margins(gallery: Gallery, queries: Sequence[tuple[str, Query]]) -> Array:
    """Return the thresholds, image counts x person counts, for (person, query) impostors."""
    rng, rows = np.random.default_rng(0), []
    for image_count in open_set.CALIBRATED_IMAGE_COUNTS:
        people = {
            name: tuple(
                images[index] for index in rng.permutation(len(images))[:image_count].tolist()
            )
            for name, images in gallery.people.items()
            if len(images) >= image_count
        }
        recognizer = Recognizer(Gallery(people, gallery.aligned))
        regression = TrimmedSquares().fit(recognizer.gray_crops, recognizer.labels)
        margins = []
        for index in rng.permutation(len(queries))[:MAX_QUERIES].tolist():
            person, query = queries[index]
            valid_mask = open_set.exclude_impulse_noise(query.gray_crop, query.valid_mask)
            distances = regression.compute_distances(query.gray_crop, valid_mask)
            margins.append(_sample_margins(distances[np.array(recognizer.names) != person], rng))
        rows.append(np.quantile(margins, 1 - open_set.TARGET_FALSE_ACCEPT_RATE, axis=(0, 2)))
    return np.array(rows)


def _sample_margins(distances: Array, rng: Generator) -> list[Array]:
    """Return the nearest person's margin in random galleries of each calibrated size."""
    shuffled = rng.permuted(np.tile(distances, (GALLERIES_PER_QUERY, 1)), axis=1)
    return [
        open_set.compute_margin(np.sort(shuffled[:, :person_count]))
        for person_count in open_set.CALIBRATED_PERSON_COUNTS
    ]


def calibrate_detected_faces(data_directory: Path, registry: Registry) -> list[Array]:
    """Return the thresholds for each occlusion of the calibration identities."""
    faces, _ = split_dev_faces(load_identity_faces(data_directory, "dev"))
    counts, max_count = (
        Counter(face.identity for face in faces),
        open_set.CALIBRATED_IMAGE_COUNTS[-1],
    )
    faces = [face for face in faces if counts[face.identity] >= max_count]
    faces = limit_per_identity(faces, max_count)
    samples = [sample for sample in create_record_samples(faces, registry) if sample.is_enrollable]
    gallery = build_gallery(samples)
    for condition, render in create_occlusion_renderers(data_directory, "dev").items():
        samples += add_synthetic_occlusions(samples, condition, render, registry)
    recognizer, queries = Recognizer(gallery, registry=registry), defaultdict(list)
    for sample in samples:
        if sample.face:
            query = recognizer.create_query(sample.image, sample.face)
            queries[sample.condition].append((sample.person, query))
    return [calibrate_margins(gallery, impostors) for impostors in queries.values()]


def calibrate_aligned_crops(directory: Path) -> list[Array]:
    """Return the thresholds for a gallery of pre-aligned crops, without and with impulse noise."""
    gallery = load_gallery(directory, aligned=True)
    recognizer, thresholds = Recognizer(gallery), []
    for noise_fraction in (0, 0.3):
        queries = [
            (person, recognizer.create_query(image, None, noise_fraction))
            for person, images in gallery.people.items()
            for image in images
        ]
        thresholds.append(calibrate_margins(gallery, queries))
    return thresholds


def print_thresholds(data_directory: Path) -> None:
    """Print each table, as the maximum over its conditions."""
    tables = {"detected": calibrate_detected_faces(data_directory, Registry())} | {
        name: calibrate_aligned_crops(data_directory / name) for name in DATASET_TITLES
    }
    print({name: np.max(table, axis=0).round(2).tolist() for name, table in tables.items()})


if __name__ == "__main__":
    print_thresholds(Path(sys.argv[1]))
