"""Least trimmed squares (LTS), batched over labels and over candidate fits.

All arrays are `float32`. `bases` is labels x columns x pixels, `query` is a vector of pixels, and
`coefficients` is labels x candidates x columns.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from rgdm.preprocessing.types import Array

RIDGE = 1e-5  # relative regularization, for duplicate images and minimal subsets
NORMAL_MAD = 0.6745  # median absolute deviation of the standard normal distribution


def solve_least_squares(bases: Array, query: Array, weights: Array | None = None) -> Array:
    """Return the coefficients for `weights`, labels x candidates x pixels; uniform by default."""
    weighted_bases = (
        bases[:, None]
        if weights is None
        else bases[:, None] * weights[:, :, None].astype(np.float32)
    )
    return _solve_normal_equations(weighted_bases @ bases[:, None].mT, weighted_bases @ query)


def _solve_normal_equations(gram: Array, moments: Array) -> Array:
    ridge = RIDGE * (np.trace(gram, axis1=-2, axis2=-1) / gram.shape[-1] + 1e-3)
    regularized = gram.astype(np.float64) + ridge[..., None, None] * np.eye(gram.shape[-1])
    return np.linalg.solve(regularized, moments[..., None])[..., 0].astype(np.float32)


def compute_squared_residuals(bases: Array, query: Array, coefficients: Array) -> Array:
    """Return labels x candidates x pixels."""
    residuals = coefficients @ bases
    residuals -= query
    return np.asarray(np.square(residuals, out=residuals))


def select_smallest_half(squared_residuals: Array) -> Array:
    """Return the h = n/2 smallest values along the last axis, with the largest of them last."""
    half = max(squared_residuals.shape[-1] // 2, 1)
    return np.partition(squared_residuals, half - 1, axis=-1)[..., :half]


def compute_criterion(bases: Array, query: Array, coefficients: Array) -> Array:
    """Return the LTS objective, labels x candidates: the mean of the h smallest squares."""
    squared_residuals = compute_squared_residuals(bases, query, coefficients)
    return np.asarray(select_smallest_half(squared_residuals).mean(axis=-1))


def run_c_steps(bases: Array, query: Array, coefficients: Array, step_count: int) -> Array:
    """Refit on the h pixels with the smallest residuals. No step increases the criterion."""
    for _ in range(step_count):
        squared_residuals = compute_squared_residuals(bases, query, coefficients)
        is_inlier = squared_residuals <= select_smallest_half(squared_residuals)[..., -1:]
        coefficients = solve_least_squares(bases, query, is_inlier)
    return coefficients


def minimize_cauchy_loss(bases: Array, query: Array, coefficients: Array, scale: float) -> Array:
    """Run two steps of iteratively reweighted least squares on the Cauchy loss of `scale`.

    At 50 % contamination, any hard threshold admits some outliers.
    """
    for _ in range(2):
        squared_residuals = compute_squared_residuals(bases, query, coefficients)
        weights = 1 / (1 + squared_residuals * np.float32(scale**-2))
        coefficients = solve_least_squares(bases, query, weights)
    return coefficients


def find_inliers(squared_residuals: Array) -> Array:
    """Apply the reweighting rule |r| ≤ 2σ, where σ is the median |r| divided by `NORMAL_MAD`."""
    median = select_smallest_half(squared_residuals)[..., -1:]
    return np.asarray(squared_residuals <= median * (2 / NORMAL_MAD) ** 2)


@dataclass(frozen=True)
class GeneticSearch:
    """Evolves initial pixel subsets. A subset's fitness is the criterion after C-steps."""

    population_size: int = 8
    generation_count: int = 4
    mutation_rate: float = 0.15
    c_step_count: int = 2

    def run(self, bases: Array, query: Array, rng: Generator) -> tuple[Array, Array]:
        """Return each label's best coefficients, and the best criterion, generations x labels.

        All labels share the random numbers, so a score is independent of the other labels.
        """
        label_count, column_count, pixel_count = bases.shape
        shape, rows = (self.population_size, 2 * column_count), np.arange(label_count)[:, None]
        genes = np.broadcast_to(rng.integers(pixel_count, size=shape), (label_count, *shape))
        fitness, coefficients = self._evaluate_subsets(bases, query, genes)
        history = [fitness.min(axis=1)]
        for _ in range(self.generation_count):
            tournaments = rng.integers(self.population_size, size=(2, 2, self.population_size))
            parents = [
                genes[rows, np.where(fitness[:, first] < fitness[:, second], first, second)]
                for first, second in tournaments
            ]
            children = np.where(rng.random(shape) < 0.5, *parents)
            is_mutated = rng.random(shape) < self.mutation_rate
            children = np.where(is_mutated, rng.integers(pixel_count, size=shape), children)
            offspring = (children, *self._evaluate_subsets(bases, query, children))
            genes, fitness, coefficients = (
                np.concatenate(pair, axis=1)
                for pair in zip((genes, fitness, coefficients), offspring, strict=True)
            )
            survivors = fitness.argsort(axis=1)[:, : self.population_size]
            genes, fitness, coefficients = (
                array[rows, survivors] for array in (genes, fitness, coefficients)
            )
            history.append(fitness.min(axis=1))
        return coefficients[rows, fitness.argmin(axis=1)[:, None]], np.array(history)

    def _evaluate_subsets(self, bases: Array, query: Array, genes: Array) -> tuple[Array, Array]:
        subsets = bases[np.arange(len(bases))[:, None, None], :, genes]  # ... x genes x columns
        moments = (subsets * query[genes][..., None]).sum(axis=-2)
        initial = _solve_normal_equations(subsets.mT @ subsets, moments)
        coefficients = run_c_steps(bases, query, initial, self.c_step_count)
        return compute_criterion(bases, query, coefficients), coefficients
