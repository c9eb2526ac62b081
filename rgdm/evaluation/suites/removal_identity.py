"""Evaluates how much a result resembles other images of the same person."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
from scipy.spatial.distance import cdist, pdist
from tqdm import tqdm

from rgdm.data.datasets import FaceRecord
from rgdm.evaluation.metric_models.dlib_models import DlibModels
from rgdm.evaluation.records import Block, Estimate, Number, Paragraph, Rate, Section, Table, Value
from rgdm.evaluation.removal_trials import Trial, Variant
from rgdm.pipelines.removal.pipeline import RemovalResult, read_references, remove_glasses
from rgdm.preprocessing.errors import InputError
from rgdm.preprocessing.faces import get_largest_face
from rgdm.preprocessing.types import Array, Image, Points
from rgdm.registry import Registry

MAX_GALLERY_SIZE = 5  # images without glasses that a result is compared with
MAX_REFERENCE_COUNT = 3
WITH_REFERENCE = f"{Variant.KEEP_EYES} with `reference`"

type Comparison = tuple[Trial, list[FaceRecord]]  # with the person's images without glasses


def evaluate_identity(
    trials: Mapping[FaceRecord, Trial],
    clean_faces: Sequence[FaceRecord],
    registry: Registry,
    dlib: DlibModels,
) -> list[Section]:
    """Compare each trial's outputs with the images of the same `identity` in `clean_faces`."""
    faces_by_identity = defaultdict(list)
    for face in clean_faces:
        faces_by_identity[face.identity].append(face)
    comparisons = [
        (trial, faces_by_identity[face.identity])
        for face, trial in trials.items()
        if face.identity and faces_by_identity[face.identity]
    ]
    if not comparisons:
        reason = (
            "Not measured: no dev face with glasses shares an `identity` with a dev face without. "
            "Identities come from that column of `celeba.csv` or `celeba-hq.csv`."
        )
        return [Section("Identity", [Paragraph(reason)])]
    return [
        _evaluate_variants(comparisons, dlib),
        _evaluate_references(comparisons, registry, dlib),
    ]


def _embed_gallery(faces: Sequence[FaceRecord], dlib: DlibModels) -> Array:
    return dlib.embed_faces([(face.image, face.landmarks) for face in faces[:MAX_GALLERY_SIZE]])


def _measure_distances(
    faces: Sequence[tuple[Image, Points]], gallery: Array, dlib: DlibModels
) -> Array:
    """Return the mean distance of each (image, landmarks) pair from the `gallery` embeddings."""
    return np.asarray(cdist(dlib.embed_faces(faces), gallery).mean(axis=1))


def _estimate_change(distances: Array, input_distances: Array) -> Estimate:
    """Return the paired change in distance, relative to the inputs' mean distance."""
    changes = distances - input_distances
    return Estimate.with_confidence_interval(
        changes / input_distances.mean() if len(changes) else []
    )


def _evaluate_variants(comparisons: Sequence[Comparison], dlib: DlibModels) -> Section:
    variants = comparisons[0][0].variants
    distances, gallery_distances = [], []
    for trial, faces in tqdm(comparisons, "Identity", disable=None):
        gallery = _embed_gallery(faces, dlib)
        outputs = [(trial.images[variant], trial.landmarks) for variant in variants]
        distances.append(_measure_distances(outputs, gallery, dlib))
        if len(gallery) > 1:
            gallery_distances.append(pdist(gallery).mean())
    distances_by_variant = dict(zip(variants, np.transpose(distances), strict=True))
    input_distances = distances_by_variant[Variant.INPUT]
    is_clear = np.array([trial.has_clear_lenses for trial, _ in comparisons])
    is_kept = np.array([not trial.has_invented_eyes for trial, _ in comparisons])
    subsets = {
        "change": np.ones_like(is_clear),
        "clear lenses": is_clear,
        "dark lenses": ~is_clear,
        "eyes kept": is_kept,
    }
    rows: list[list[Value]] = [
        [
            variant,
            Number(values.mean()),
            *(_estimate_change(values[mask], input_distances[mask]) for mask in subsets.values()),
        ]
        for variant, values in distances_by_variant.items()
    ]
    protocol = Paragraph(
        "The mean distance, by dlib's face embedder, from each of {image_count} real images with "
        "glasses ({clear_count} of them clear) to up to {gallery_size} images of the same person "
        "without. Lower is more similar. Bright mirrors and tints count as clear, so the last "
        "column has the {kept_count} images in which `keep-eyes` reports no invented eye.",
        {
            "image_count": len(comparisons),
            "clear_count": int(is_clear.sum()),
            "gallery_size": MAX_GALLERY_SIZE,
            "kept_count": int(is_kept.sum()),
        },
    )
    blocks: list[Block] = [Table(["", "distance", *subsets], rows), protocol]
    if gallery_distances:
        blocks.append(
            Paragraph(
                "The images without glasses lie {distance} from each other, which is about what a "
                "perfect removal would reach.",
                {"distance": Number(float(np.mean(gallery_distances)))},
            )
        )
    return Section("Identity", blocks)


def _remove_with_references(
    trial: Trial, faces: Sequence[FaceRecord], registry: Registry
) -> RemovalResult:
    """Use those of `faces` that the pipeline accepts as references, which may be none."""
    references = []
    for face in faces:
        with suppress(InputError):
            references += read_references(face.image, registry)
    # A reference applies to one face, and a dev image can include a neighbor.
    detections = [result.face for result in trial.result.faces]
    largest = get_largest_face(detections)
    face_indices = [detections.index(largest)] if largest else []
    image = trial.images[Variant.INPUT]
    return remove_glasses(image, faces=face_indices, reference=references, registry=registry)


def _evaluate_references(
    comparisons: Sequence[Comparison], registry: Registry, dlib: DlibModels
) -> Section:
    title = "Dark lenses with a reference"
    comparisons = [
        (trial, faces)
        for trial, faces in comparisons
        if not trial.has_clear_lenses and len(faces) > 1
    ]
    if not comparisons:
        reason = "Not measured: nobody with dark lenses has two dev images without glasses."
        return Section(title, [Paragraph(reason)])
    distances, used_references = [], []
    for trial, faces in tqdm(comparisons, "References", disable=None):
        reference_count = min(MAX_REFERENCE_COUNT, len(faces) // 2)
        reference_faces = faces[-reference_count:]
        gallery = _embed_gallery(faces[:-reference_count], dlib)
        result = _remove_with_references(trial, reference_faces, registry)
        used_references.append(any(face.eyes_from_reference for face in result.faces))
        images = trial.images[Variant.INPUT], trial.result.image, result.image
        outputs = [(image, trial.landmarks) for image in images]
        real_distance = cdist(_embed_gallery(reference_faces, dlib), gallery).mean()
        distances.append([*_measure_distances(outputs, gallery, dlib), real_distance])
    labels = Variant.INPUT, Variant.KEEP_EYES, WITH_REFERENCE, "the references themselves"
    distances_by_row = np.transpose(distances)
    rows: list[list[Value]] = [
        [label, Number(values.mean()), _estimate_change(values, distances_by_row[0])]
        for label, values in zip(labels, distances_by_row, strict=True)
    ]
    protocol = Paragraph(
        "The same distance for the {image_count} images with dark lenses whose person has two or "
        "more images without glasses. Half of those, up to {reference_count}, are passed as "
        "`reference`, and distances are to the others only. The eyes came from a reference in "
        "{used_rate}; the remaining images count too.",
        {
            "image_count": len(comparisons),
            "reference_count": MAX_REFERENCE_COUNT,
            "used_rate": Rate.from_outcomes(used_references),
        },
    )
    return Section(title, [Table(["", "distance", "change"], rows), protocol])
