"""Open-set identification: how often the user sees the right name, a wrong one, or unknown."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from tqdm import tqdm

from rgdm.evaluation.matchers import DlibMatcher, RecognizerMatcher
from rgdm.evaluation.people import UNOCCLUDED, Sample
from rgdm.evaluation.records import Percentage, Table, Value
from rgdm.preprocessing.types import Array
from rgdm.recognition.methods import EMBEDDING_METHOD, METHOD_NAMES

PERSON_COUNTS = 3, 10, 35
IMAGE_COUNTS = 1, 3, 5
MAX_FALSE_ACCEPT_RATE = 0.05
OUTCOME_COLUMNS = "right name", "unknown", "wrong name", "strangers named"


@dataclass(frozen=True)
class Trial:
    enrolled: list[Sample]
    queries: list[Sample]
    targets: list[str | None]  # each query's person, or None for an impostor


def generate_trials(
    samples: Sequence[Sample], condition: str, person_count: int, image_count: int, count: int
) -> Iterator[Trial]:
    """Yield up to `count` random galleries of unoccluded images, with queries in `condition`.

    At least a quarter of the people who have such queries stay out of each gallery, as impostors.
    Nothing is yielded if `samples` are too few.
    """
    enrollable, queries = defaultdict(list), defaultdict(list)
    for sample in samples:
        if sample.is_enrollable:
            enrollable[sample.person].append(sample)
        if sample.condition == condition:
            queries[sample.person].append(sample)
    eligible = [person for person in enrollable if len(enrollable[person]) >= image_count]
    rng = np.random.default_rng(0)
    for _ in range(count):
        shuffled = rng.permutation(eligible).tolist()
        people = [person for person in shuffled if person in queries][: len(queries) * 3 // 4]
        people = [*people, *(person for person in shuffled if person not in queries)][:person_count]
        enrolled = [
            enrollable[person][index]
            for person in people
            for index in rng.permutation(len(enrollable[person]))[:image_count].tolist()
        ]
        genuine = [
            sample
            for person in people
            for sample in queries.get(person, ())
            if (sample.original or sample) not in enrolled
        ]
        others = [
            sample for person in queries if person not in people for sample in queries[person]
        ]
        others = [others[index] for index in rng.permutation(len(others))[: max(len(genuine), 60)]]
        if len(people) == person_count and genuine:
            targets: list[str | None] = [sample.person for sample in genuine]
            yield Trial(enrolled, genuine + others, targets + [None] * len(others))


def summarize_outcomes(
    targets: Sequence[str | None], predictions: Sequence[str | None] | Array
) -> list[Value]:
    """Return the values of `OUTCOME_COLUMNS`. None is an impostor's target and "unknown"."""
    is_genuine, is_named = (
        np.array([name is not None for name in names]) for names in (targets, predictions)
    )
    is_correct = np.array(targets, object) == np.array(predictions, object)
    outcomes = [mask[is_genuine] for mask in (is_correct, ~is_named, is_named & ~is_correct)]
    return [Percentage(float(mask.mean())) for mask in (*outcomes, is_named[~is_genuine])]


def evaluate_gallery_sizes(
    samples: Sequence[Sample],
    condition: str,
    title: str,
    matcher: RecognizerMatcher,
    dlib: DlibMatcher | None,
) -> Table:
    """Return the outcomes of `embedding` for each gallery size that `samples` can fill."""
    rows = []
    for person_count, image_count in tqdm(
        list(product(PERSON_COUNTS, IMAGE_COUNTS)), title, disable=None
    ):
        trial_count = max(10, 300 // person_count)
        if trials := list(
            generate_trials(samples, condition, person_count, image_count, trial_count)
        ):
            outcomes = _evaluate_method(trials, matcher, EMBEDDING_METHOD)
            baseline = _evaluate_dlib(trials, dlib) if dlib else [None] * len(OUTCOME_COLUMNS)
            rows.append([f"{person_count} × {image_count}", *outcomes, *baseline])
    dlib_columns = [f"dlib: {column}" for column in OUTCOME_COLUMNS]
    return Table([f"{title}: people × photos", *OUTCOME_COLUMNS, *dlib_columns], rows)


def evaluate_methods(samples: Sequence[Sample], matcher: RecognizerMatcher) -> Table:
    """Return the outcomes of every method at the largest possible of 10 × 3, 3 × 3 and 3 × 1."""
    for size in ((10, 3), (3, 3), (3, 1)):
        if trials := list(generate_trials(samples, UNOCCLUDED, *size, count=min(size[0], 6))):
            break
    rows = [
        [f"`{method}`", *_evaluate_method(trials, matcher, method)]
        for method in tqdm(METHOD_NAMES if trials else (), "Methods", disable=None)
    ]
    return Table([f"{UNOCCLUDED}, {size[0]} × {size[1]}: method", *OUTCOME_COLUMNS], rows)


def _evaluate_method(trials: list[Trial], matcher: RecognizerMatcher, method: str) -> list[Value]:
    matches = [
        match for trial in trials for match in matcher.match(trial.enrolled, trial.queries, method)
    ]
    return summarize_outcomes(_get_targets(trials), [match.person for match in matches])


def _evaluate_dlib(trials: list[Trial], dlib: DlibMatcher) -> list[Value]:
    """The threshold is fitted to these trials' own impostors, which favors dlib."""
    results = [dlib.find_nearest(trial.enrolled, trial.queries) for trial in trials]
    people, distances = (np.concatenate(parts) for parts in zip(*results, strict=True))
    targets = _get_targets(trials)
    impostor_distances = distances[[target is None for target in targets]]
    threshold = np.quantile(impostor_distances, MAX_FALSE_ACCEPT_RATE, method="lower")
    return summarize_outcomes(targets, np.where(distances < threshold, people, np.array(None)))


def _get_targets(trials: list[Trial]) -> list[str | None]:
    return [target for trial in trials for target in trial.targets]
