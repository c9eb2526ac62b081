"""Rank-1 accuracy under glasses and face masks, with and without glasses removal."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tqdm import tqdm

from rgdm.evaluation.matchers import DlibMatcher, RecognizerMatcher
from rgdm.evaluation.people import Sample
from rgdm.evaluation.records import Rate, Table, Value
from rgdm.registry import Registry

MAX_ENROLLED_IMAGES = 5  # per person
MAX_QUERIES = 150  # per row
COLUMNS = (
    "queries",
    "people",
    "`embedding`",
    "`embedding`, glasses removed",
    "`lts`, all pixels",
    "`lts`, occlusions ignored",
    "`lts`, glasses removed",
    "dlib",
)


def evaluate_occlusions(
    experiments: Mapping[str, tuple[Sequence[Sample], str]],
    matcher: RecognizerMatcher,
    dlib: DlibMatcher | None,
    registry: Registry,
) -> Table:
    """Return a row for each title in `experiments`, whose values are (samples, query condition)."""
    all_pixels = RecognizerMatcher(registry, ignore_occlusions=False)
    with_removal = RecognizerMatcher(registry, ignore_occlusions=False, remove_glasses_first=True)
    configurations = (
        (matcher, "embedding"),
        (with_removal, "embedding"),
        (all_pixels, "lts"),
        (matcher, "lts"),
        (with_removal, "lts"),
    )
    rows: list[list[Value]] = []
    for title, (samples, condition) in tqdm(experiments.items(), "Occlusions", disable=None):
        enrolled, queries = split_samples(samples, condition)
        if not queries:
            continue
        predictions = [
            [
                match.ranking[0][0] if match.ranking else None
                for match in configured_matcher.match(enrolled, queries, method)
            ]
            for configured_matcher, method in configurations
        ]
        rates = [_compute_accuracy(people, queries) for people in predictions]
        baseline = (
            _compute_accuracy(dlib.find_nearest(enrolled, queries)[0], queries) if dlib else None
        )
        rows.append([title, len({sample.person for sample in enrolled}), *rates, baseline])
    return Table(COLUMNS, rows)


def split_samples(samples: Sequence[Sample], condition: str) -> tuple[list[Sample], list[Sample]]:
    """Return each person's first unoccluded samples, and their other samples in `condition`."""
    originals = {sample.original for sample in samples if sample.condition == condition}
    counts: Counter[str] = Counter()
    enrolled, queries = [], []
    for sample in samples:
        is_available = sample.is_enrollable and sample not in originals
        if is_available and counts[sample.person] < MAX_ENROLLED_IMAGES:
            counts[sample.person] += 1
            enrolled.append(sample)
        elif sample.condition == condition:
            queries.append(sample)
    queries = [sample for sample in queries if counts[sample.person]]
    return enrolled, queries[:: len(queries) // MAX_QUERIES + 1]


def _compute_accuracy(predictions: Sequence[str | None], queries: Sequence[Sample]) -> Rate:
    return Rate.from_outcomes(
        [person == sample.person for person, sample in zip(predictions, queries, strict=True)]
    )
