"""The open-set decision: whether a method's best match is named or reported as unknown."""

from collections.abc import Sequence
from statistics import NormalDist

import cv2
import numpy as np

from rgdm.preprocessing.noise import find_impulse_noise
from rgdm.preprocessing.types import Array, GrayImage, Mask
from rgdm.recognition.regression import TrimmedSquares

# The documented bound is 5 %. The difference covers the sampling error of the calibration people.
TARGET_FALSE_ACCEPT_RATE = 0.03
# For `embedding`, by the number of people. Few calibration pairs lie as far in the tail as a larger
# gallery's threshold, so its error is larger.
SIMILARITY_FALSE_ACCEPT_RATES = {10: TARGET_FALSE_ACCEPT_RATE, 35: 0.013}
EXPECTED_IMPOSTOR_SIMILARITY = 0.05  # the mean in everyday photos, which calibration covers
MIN_ALIGNED_IMPOSTOR_SIMILARITY = 0.27  # ORL's, assumed for small sets of pre-aligned crops too
EXCESS_GAIN = 1.3  # covers the estimate's error; chosen on ORL
# A gallery of one person has no impostor pairs to adapt to, so it gets this size's threshold.
SINGLE_PERSON_EQUIVALENT = 10

CANDIDATE_COUNT = 16  # a pixel method's best labels, which trimmed regression verifies
IMPOSTOR_COUNT = 3
DEFAULT_IMPOSTOR_DISTANCE = 0.75  # pads galleries with fewer than `IMPOSTOR_COUNT` other people
MIN_DETAIL = 1.5  # mean band-pass amplitude in gray levels; evenly lit faces have 5 or more

# The lowest accepted margins, a row for each of `CALIBRATED_IMAGE_COUNTS` and a column for each of
# `CALIBRATED_PERSON_COUNTS`. `python -m rgdm.evaluation.margin_calibration` prints them.
CALIBRATED_IMAGE_COUNTS = (1, 3, 5, 10)
CALIBRATED_PERSON_COUNTS = (1, 2, 3, 4, 8, CANDIDATE_COUNT)
MARGIN_THRESHOLDS = {
    "detected": [
        [0.38, 0.37, 0.34, 0.32, 0.25, 0.21],
        [0.47, 0.43, 0.36, 0.29, 0.23, 0.19],
        [0.51, 0.45, 0.38, 0.29, 0.23, 0.2],
        [0.57, 0.51, 0.41, 0.29, 0.23, 0.19],
    ],
    "orl": [
        [0.2, 0.23, 0.25, 0.27, 0.23, 0.2],
        [0.26, 0.27, 0.28, 0.28, 0.24, 0.21],
        [0.29, 0.31, 0.31, 0.31, 0.27, 0.25],
        [0.33, 0.33, 0.32, 0.31, 0.27, 0.25],
    ],
    "yale-a": [
        [0.42, 0.44, 0.47, 0.51, 0.4, 0.34],
        [0.48, 0.46, 0.44, 0.47, 0.37, 0.35],
        [0.52, 0.5, 0.49, 0.48, 0.35, 0.29],
        [0.56, 0.52, 0.47, 0.46, 0.33, 0.25],
    ],
}
# Distances are relative to a constant image's, so high contrast, such as dark hair on a white
# background, inflates impostors' margins. Between these mean standard deviations of a pre-aligned
# gallery's gray levels, the thresholds move from ORL's to Yale A's.
CONTRAST_RANGE = 57, 75


def get_similarity_threshold(
    impostor_tails: Sequence[Sequence[float]], person_count: int, image_count: int
) -> float:
    """Return the cosine similarity that an impostor exceeds at `SIMILARITY_FALSE_ACCEPT_RATES`.

    Args:
        impostor_tails: rows of (image count, mean, standard deviation) in ascending order. Each
            is a Gaussian fitted to the upper tail of the similarity between an impostor and the
            centroid of that many images.
        person_count: the number of enrolled people. Each is an independent chance of a false
            accept.
        image_count: the number of images of the best match.
    """
    trial_count = person_count if person_count > 1 else SINGLE_PERSON_EQUIVALENT
    rate = _interpolate_log(trial_count, *zip(*SIMILARITY_FALSE_ACCEPT_RATES.items(), strict=True))
    z_score = NormalDist().inv_cdf((1 - rate) ** (1 / trial_count))
    image_counts, means, deviations = np.transpose(impostor_tails)
    return _interpolate_log(image_count, image_counts, means + z_score * deviations)


def adapt_similarity_threshold(threshold: float, impostor_similarity: float) -> float:
    """Raise `threshold` for a gallery whose people have a high mean `impostor_similarity`.

    One camera, background or demographic adds a common component to all embeddings. With squared
    length m, it maps each similarity s to m + (1 - m) s, an impostor's too.
    """
    excess = np.clip(EXCESS_GAIN * (impostor_similarity - EXPECTED_IMPOSTOR_SIMILARITY), 0, 0.9)
    return float(excess + (1 - excess) * threshold)


def fit_impostor_tail(similarities: Array) -> tuple[float, float]:
    """Return the mean and standard deviation of the Gaussian that fits the top 5 % to 0.1 %."""
    probabilities = 1 - np.geomspace(0.05, 0.001, 8)
    z_scores = [NormalDist().inv_cdf(probability) for probability in probabilities]
    deviation, mean = np.polyfit(z_scores, np.quantile(similarities, probabilities), 1)
    return float(mean), float(deviation)


def compute_verification_distances(
    faces: Array, labels: Array, query: GrayImage, candidates: Array, valid_mask: Mask | None = None
) -> Array:
    """Return the `lts` distance from `query` to each label in `candidates`, in that order.

    A classifier's probabilities always favor some label, so regression verifies every method.
    """
    is_candidate = np.isin(labels, candidates)
    sorted_candidates, indices = np.unique(labels[is_candidate], return_inverse=True)
    regression = TrimmedSquares().fit(faces[is_candidate], indices)
    distances = regression.compute_distances(query, exclude_impulse_noise(query, valid_mask))
    return np.asarray(distances[np.searchsorted(sorted_candidates, candidates)])


def exclude_impulse_noise(query: GrayImage, valid_mask: Mask | None) -> Mask:
    """Impulse noise adds the same distance to every label, which would reduce the margin."""
    is_clean = ~find_impulse_noise(query)
    return is_clean if valid_mask is None else is_clean & valid_mask


def compute_margin(distances: Array) -> Array:
    """Return 1 - the first distance / the mean of the smallest others, along the last axis."""
    padding = np.full((*distances.shape[:-1], IMPOSTOR_COUNT), DEFAULT_IMPOSTOR_DISTANCE)
    impostor_distances = np.concatenate([np.sort(distances[..., 1:]), padding], axis=-1)
    return np.asarray(
        1 - distances[..., 0] / (impostor_distances[..., :IMPOSTOR_COUNT].mean(axis=-1) + 1e-6)
    )


def get_margin_thresholds(faces: Array, aligned: bool) -> Array:
    """Return the table of thresholds for a gallery of n x height x width `uint8` `faces`."""
    if not aligned:
        return np.array(MARGIN_THRESHOLDS["detected"])
    weight = np.interp(np.mean([face.std() for face in faces]), CONTRAST_RANGE, (0, 1))
    tables = MARGIN_THRESHOLDS["orl"], MARGIN_THRESHOLDS["yale-a"]
    return np.asarray(np.average(tables, axis=0, weights=(1 - weight, weight)))


def get_margin_threshold(thresholds: Array, person_count: int, image_count: int) -> float:
    """Return the margin that an impostor exceeds at `TARGET_FALSE_ACCEPT_RATE` or less.

    `thresholds` is calibrated for the candidate with the smallest distance. No other candidate has
    a larger margin, so the rate is an upper bound for whichever one a method ranks first.
    """
    column = [_interpolate_log(person_count, CALIBRATED_PERSON_COUNTS, row) for row in thresholds]
    return _interpolate_log(image_count, CALIBRATED_IMAGE_COUNTS, column)


def is_featureless(query: GrayImage) -> bool:
    """Return whether `query` is blank or a smooth gradient, which no calibration covers."""
    denoised = cv2.medianBlur(query, 3).astype(np.float32)
    fine, coarse = (cv2.GaussianBlur(denoised, (0, 0), len(query) / size) for size in (50, 20))
    return bool(np.abs(fine - coarse).mean() < MIN_DETAIL)


def _interpolate_log(
    count: int, counts: Sequence[int] | Array, values: Sequence[float] | Array
) -> float:
    return float(np.interp(np.log(count), np.log(counts), values))
