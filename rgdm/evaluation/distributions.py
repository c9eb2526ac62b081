"""Distances between two samples of feature vectors, each n x d. NaN if either n is below 2."""

import math

import numpy as np

from rgdm.preprocessing.types import Array


def compute_kid(first: Array, second: Array) -> float:
    """Return the unbiased squared maximum mean discrepancy under KID's cubic kernel."""
    if min(len(first), len(second)) < 2:
        return math.nan

    def compute_kernel(a: Array, b: Array) -> Array:
        return np.asarray((a.astype(np.float64) @ b.T / a.shape[1] + 1) ** 3)

    def average_off_diagonal(features: Array) -> float:
        return float(compute_kernel(features, features)[~np.eye(len(features), dtype=bool)].mean())

    cross_term = float(compute_kernel(first, second).mean())
    return average_off_diagonal(first) + average_off_diagonal(second) - 2 * cross_term


def compute_fid(first: Array, second: Array) -> float:
    """Return the Fréchet distance. It decomposes an n x n matrix, as n is usually below d."""
    if min(len(first), len(second)) < 2:
        return math.nan
    first, second = first.astype(np.float64), second.astype(np.float64)
    a, b = ((sample - sample.mean(axis=0)) / np.sqrt(len(sample) - 1) for sample in (first, second))
    mean_term = np.sum((first.mean(axis=0) - second.mean(axis=0)) ** 2)
    return float(mean_term + np.sum(a**2) + np.sum(b**2) - 2 * np.linalg.norm(a @ b.T, "nuc"))
