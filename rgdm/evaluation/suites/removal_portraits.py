"""Evaluates removal on large portraits: the realism of single eyes, and the area changed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from rgdm.data.datasets import FACE_IMAGE_SIZE, FaceRecord
from rgdm.evaluation.cache import FeatureCache
from rgdm.evaluation.crops import SINGLE_EYE_TEMPLATE, crop_single_eyes
from rgdm.evaluation.distributions import compute_kid
from rgdm.evaluation.records import (
    Estimate,
    Number,
    Paragraph,
    Rate,
    Section,
    Table,
    Value,
)
from rgdm.evaluation.removal_inputs import list_optional_images
from rgdm.evaluation.removal_trials import Trial, Variant
from rgdm.pipelines.detection import detect_faces
from rgdm.preprocessing.alignment import (
    AlignmentTemplate,
    get_resize_transform,
    transform_points,
)
from rgdm.preprocessing.faces import get_largest_face
from rgdm.preprocessing.image_io import read_image
from rgdm.preprocessing.types import Array, Image, Points
from rgdm.registry import Registry

TITLE = "Large portraits"
# The same view at an interocular distance of 96 px, the resolution of the CelebA-HQ table.
REDUCED_EYE_TEMPLATE = SINGLE_EYE_TEMPLATE.scale_to_width(60)
FLOOR_SPLIT_COUNT = 50

type AnnotatedImage = tuple[Image, Points]  # an image and its face's 5 x 2 landmarks


def evaluate_portraits(
    trials_by_directory: Mapping[str, Sequence[Trial]],
    data_directory: Path,
    clean_faces: Sequence[FaceRecord],
    registry: Registry,
    extractor: FeatureCache,
) -> Section:
    """Score the outputs of the default variant, and of any external method.

    Args:
        trials_by_directory: the trials of each portrait directory.
        data_directory: holds `ffhq/no-glasses/`, the real sample at full resolution.
        clean_faces: dev faces without glasses. Those with annotated eyes are the real sample at
            reduced resolution.
        registry: supplies the detector that aligns the real portraits.
        extractor: DINOv2 at the size of `SINGLE_EYE_TEMPLATE`.
    """
    trials = [trial for group in trials_by_directory.values() for trial in group]
    if not trials:
        reason = "Not measured: no face was detected in `portraits/` or `ffhq/glasses/`."
        return Section(TITLE, [Paragraph(reason)])
    real_portraits = [
        (image, face.landmarks)
        for image in _read_all(data_directory / "ffhq/no-glasses")
        if (face := get_largest_face(detect_faces(registry.get_detector(), image, None)))
    ]
    dev_faces = [_read_dev_face(face) for face in clean_faces if face.annotated_eyes is not None]
    protocol = Paragraph(
        "Eye KID is on DINOv2-small's features of single eyes, 0.625 interocular distances wide, "
        "and is the mean of the KIDs of left and right eyes. At full resolution (an interocular "
        "distance of 224 px) the real sample is the {portrait_count} faces of `ffhq/no-glasses/`. "
        "At reduced resolution (96 px) it is the {dev_count} dev CelebA-HQ faces with annotated "
        "eyes and no glasses, and the FFHQ row shows how far two real data sets differ. The floor "
        "is the root mean square over {split_count} random halvings of the real sample.",
        {
            "portrait_count": len(real_portraits),
            "dev_count": len(dev_faces),
            "split_count": FLOOR_SPLIT_COUNT,
        },
    )
    change_protocol = Paragraph(
        "Fractions of the whole image under `keep-eyes`, as means over the edited portraits, with "
        "95 % intervals. A pixel counts as changed if any channel differs from the input's."
    )
    return Section(
        TITLE,
        [
            _measure_eye_realism(trials, real_portraits, dev_faces, extractor),
            protocol,
            _measure_changed_area(trials_by_directory),
            change_protocol,
        ],
    )


def compute_eye_kid(first: Array, second: Array) -> float:
    """Return the mean KID of left and of right eyes, for two n x 2 x d feature arrays.

    Pooling both eyes would bias the estimate, as the eyes of one face are not independent.
    """
    return float(np.mean([compute_kid(first[:, eye], second[:, eye]) for eye in (0, 1)]))


def _estimate_floor(features: Array) -> float:
    rng = np.random.default_rng(0)
    permutations = (rng.permutation(features) for _ in range(FLOOR_SPLIT_COUNT))
    kids = [compute_eye_kid(shuffled[::2], shuffled[1::2]) for shuffled in permutations]
    return math.sqrt(np.mean(np.square(kids)))


def _measure_eye_realism(
    trials: Sequence[Trial],
    real_portraits: Sequence[AnnotatedImage],
    dev_faces: Sequence[AnnotatedImage],
    extractor: FeatureCache,
) -> Table:
    def extract_features(faces: Sequence[AnnotatedImage], template: AlignmentTemplate) -> Array:
        eyes = [eye for face in faces for eye in crop_single_eyes(*face, template)]
        return extractor.get_features(eyes).reshape(len(faces), 2, -1 if faces else 0)

    real_features = {
        SINGLE_EYE_TEMPLATE: extract_features(real_portraits, SINGLE_EYE_TEMPLATE),
        REDUCED_EYE_TEMPLATE: extract_features(dev_faces, REDUCED_EYE_TEMPLATE),
    }

    def measure_kid(faces: Sequence[AnnotatedImage], template: AlignmentTemplate) -> Number:
        return Number(
            compute_eye_kid(extract_features(faces, template), real_features[template]), 1
        )

    clear_trials = [trial for trial in trials if trial.has_clear_lenses]
    dark_trials = [trial for trial in trials if not trial.has_clear_lenses]
    rows: list[list[Value]] = []
    subsets = [(str(Variant.INPUT), Variant.INPUT, trials)]
    for variant in _list_scored_variants(trials):
        subsets += [
            (str(variant), variant, trials),
            (f"{variant}, clear lenses", variant, clear_trials),
            (f"{variant}, dark lenses", variant, dark_trials),
        ]
    for label, variant, subset in subsets:
        faces = [(trial.images[variant], trial.landmarks) for trial in subset]
        rows.append([label, len(faces), *(measure_kid(faces, size) for size in real_features)])
    dataset_kid = measure_kid(real_portraits, REDUCED_EYE_TEMPLATE)
    floors = [Number(_estimate_floor(features), 1) for features in real_features.values()]
    rows.append(["real FFHQ faces", len(real_portraits), None, dataset_kid])
    rows.append(["real against real (floor)", None, *floors])
    return Table(["", "faces", "eye KID, full resolution", "eye KID, reduced resolution"], rows)


def _measure_changed_area(trials_by_directory: Mapping[str, Sequence[Trial]]) -> Table:
    rows: list[list[Value]] = []
    for directory, trials in trials_by_directory.items():
        edited = [trial for trial in trials if trial.result.status == "removed"]
        rows.append(
            [
                f"`{directory}/`",
                Rate(len(edited), len(trials)),
                Estimate.with_confidence_interval(_measure_changes(edited, Variant.KEEP_EYES)),
                Estimate.with_confidence_interval([trial.result.mask.mean() for trial in edited]),
            ]
        )
        if Variant.EXTERNAL in _list_scored_variants(trials):
            fractions = list(filter(None, _measure_changes(trials, Variant.EXTERNAL)))
            rows.append(
                [
                    f"`{directory}/`, {Variant.EXTERNAL}",
                    Rate(len(fractions), len(trials)),
                    Estimate.with_confidence_interval(fractions),
                    None,
                ]
            )
    return Table(["", "edited", "pixels changed", "pixels in `mask`"], rows)


def _measure_changes(trials: Sequence[Trial], variant: Variant) -> list[float]:
    """Return the fraction of each trial's pixels that `variant` changed."""
    return [
        (trial.images[variant] != trial.images[Variant.INPUT]).any(axis=2).mean()
        for trial in trials
    ]


def _list_scored_variants(trials: Sequence[Trial]) -> list[Variant]:
    has_external = any(Variant.EXTERNAL in trial.images for trial in trials)
    return [Variant.KEEP_EYES, *[Variant.EXTERNAL] * has_external]


def _read_all(directory: Path) -> Iterator[Image]:
    paths = list_optional_images(directory)
    return (read_image(path).rgb for path in tqdm(paths, directory.name, disable=None))


def _read_dev_face(face: FaceRecord) -> AnnotatedImage:
    image = face.read_full_resolution()
    transform = get_resize_transform((FACE_IMAGE_SIZE, FACE_IMAGE_SIZE), image.shape[1::-1])
    return image, transform_points(face.landmarks, transform)
