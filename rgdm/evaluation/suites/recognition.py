"""Evaluates recognition on the research data, or on any directory of people."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from rgdm.data.identity_examples import (
    create_occlusion_renderers,
    limit_per_identity,
    load_identity_faces,
    split_dev_faces,
)
from rgdm.evaluation.matchers import DlibMatcher, RecognizerMatcher
from rgdm.evaluation.people import (
    FACE_MASK,
    GLASSES,
    UNOCCLUDED,
    Sample,
    add_synthetic_occlusions,
    create_record_samples,
    create_sample,
    load_samples,
)
from rgdm.evaluation.real_masks import list_mfr2_images
from rgdm.evaluation.records import Paragraph, Report, Section
from rgdm.evaluation.suites.occlusion import MAX_ENROLLED_IMAGES, evaluate_occlusions
from rgdm.evaluation.suites.open_set import evaluate_gallery_sizes, evaluate_methods
from rgdm.evaluation.suites.recognition_papers import DATASET_TITLES, evaluate_papers
from rgdm.preprocessing.errors import ModelError
from rgdm.preprocessing.image_io import read_image
from rgdm.registry import Registry

RANK1_IDENTITY_COUNT = 40  # of the evaluation identities; some have no unoccluded image
OPEN_SET_IMAGES_PER_IDENTITY = 8

type Experiments = Mapping[str, tuple[Sequence[Sample], str]]  # title to samples, query condition


def evaluate_recognition(data_directory: Path, registry: Registry) -> Report:
    """`data_directory` has the research layout, or a subdirectory of photos for each person."""
    aligned_directories = [
        data_directory / name for name in DATASET_TITLES if (data_directory / name).is_dir()
    ]
    sections = []
    if (data_directory / "celeba.csv").is_file():
        sections = evaluate_photos(*load_research_experiments(data_directory, registry), registry)
    elif not aligned_directories:
        samples = load_samples(data_directory, registry)
        experiments = _create_experiments(samples, data_directory, registry)
        sections = evaluate_photos(experiments, experiments, registry)
        # Equal sizes indicate pre-aligned crops, and a 60/20/20 split needs five images.
        image_counts = Counter(sample.person for sample in samples)
        if len({sample.image.shape for sample in samples}) == 1 and min(image_counts.values()) >= 5:
            aligned_directories = [data_directory]
    if aligned_directories:
        sections += evaluate_papers(aligned_directories, registry)
    introduction = Section("", [Paragraph("From `rgdm evaluate recognition --data DIR`.")])
    return Report("recognition", "Recognition", [introduction, *sections])


def evaluate_photos(
    open_set_experiments: Experiments, rank1_experiments: Experiments, registry: Registry
) -> list[Section]:
    """Return the sections on everyday photos. The first experiment also compares the methods."""
    matcher, dlib = RecognizerMatcher(registry), None
    with suppress(ModelError):
        dlib = DlibMatcher()
    tables = [
        evaluate_gallery_sizes(samples, condition, title, matcher, dlib)
        for title, (samples, condition) in open_set_experiments.items()
    ]
    tables.append(evaluate_methods(next(iter(open_set_experiments.values()))[0], matcher))
    open_set_text = Paragraph(
        "`embedding` with default settings, pooled over 10 to 100 random galleries a row. "
        "Galleries hold unoccluded photos. The first three columns divide the enrolled people's "
        "queries; one without a detected face counts as unknown. Strangers are other people of "
        "the same set, under the same occlusion. A size that the data cannot fill has no row. "
        "Synthetic occlusions come from the renderer that the bundled embedder trained on, which "
        "favours it.\n\n"
        + (
            "dlib answers with the nearest enrolled photo. Its threshold is fitted to each row's "
            "own strangers, which favours it."
            if dlib
            else "dlib's columns are empty: install the `judges` extra to fill them."
        )
    )
    rank1_text = Paragraph(
        "How often the right person ranks first, before the unknown rule. Each gallery holds up "
        "to {count} unoccluded photos of a person. Where the data has no labels, the segmenter "
        "says which photos have glasses or a mask.",
        {"count": MAX_ENROLLED_IMAGES},
    )
    rank1_table = evaluate_occlusions(rank1_experiments, matcher, dlib, registry)
    return [
        Section(
            "What the user is told", [open_set_text, *(table for table in tables if table.rows)]
        ),
        Section("Does removal help?", [rank1_text, rank1_table]),
    ]


def load_research_experiments(
    data_directory: Path, registry: Registry
) -> tuple[Experiments, Experiments]:
    """Return the open-set and the rank-1 experiments, on identities unused by the embedder."""
    _, faces = split_dev_faces(load_identity_faces(data_directory, "dev"))
    rank1_people = list(dict.fromkeys(face.identity for face in faces))[:RANK1_IDENTITY_COUNT]
    unoccluded = [face for face in faces if not face.has_glasses]
    open_set_faces = {
        *limit_per_identity(unoccluded, OPEN_SET_IMAGES_PER_IDENTITY),
        *(face for face in faces if face.has_glasses),
    }
    faces = [face for face in faces if face in open_set_faces or face.identity in rank1_people]
    samples = create_record_samples(faces, registry)
    open_set = _create_experiments(
        [sample for sample, face in zip(samples, faces, strict=True) if face in open_set_faces],
        data_directory,
        registry,
        "CelebA dev, ",
    )
    samples = [sample for sample in samples if sample.person in rank1_people]
    rank1: dict[str, tuple[Sequence[Sample], str]] = {
        f"CelebA dev, {condition}": (samples, condition) for condition in (UNOCCLUDED, GLASSES)
    }
    if (data_directory / "mfr2").is_dir():
        samples = [
            create_sample(
                path.parent.name,
                read_image(path).rgb,
                registry,
                FACE_MASK if is_masked else UNOCCLUDED,
            )
            for path, is_masked in list_mfr2_images(data_directory).items()
        ]
        open_set[f"MFR2, {FACE_MASK}"] = rank1[f"MFR2, {FACE_MASK}"] = samples, FACE_MASK
    if (data_directory / "yale-a").is_dir():
        rank1[f"Yale A, {GLASSES}"] = load_samples(data_directory / "yale-a", registry), GLASSES
    return open_set, rank1


def _create_experiments(
    samples: Sequence[Sample], data_directory: Path, registry: Registry, prefix: str = ""
) -> dict[str, tuple[Sequence[Sample], str]]:
    """Return an experiment per condition, and a synthetic one if under 4 people have it."""
    experiments = {prefix + UNOCCLUDED: (samples, UNOCCLUDED)}
    for condition, render in zip(
        (GLASSES, FACE_MASK),
        create_occlusion_renderers(data_directory, "dev").values(),
        strict=True,
    ):
        experiments[prefix + condition] = samples, condition
        if len({sample.person for sample in samples if sample.condition == condition}) < 4:
            synthetic = f"synthetic {condition}"
            copies = add_synthetic_occlusions(samples, synthetic, render, registry)
            experiments[prefix + synthetic] = [*samples, *copies], synthetic
    return experiments
