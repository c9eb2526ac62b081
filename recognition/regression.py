"""Recognition by regression of the query on each label's images: `lrc`, `lts` and `lts-ga`."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rgdm.preprocessing.types import Array, GrayImage, Mask
from rgdm.recognition import trimmed
from rgdm.recognition.types import ProgressCallback

LABEL_BATCH_SIZE = 10  # keeps a batch of bases in the CPU cache
MIN_SAMPLED_PIXELS = 500
RESIDUAL_SCALE = 0.06  # of the Cauchy loss, for intensities in [0, 1]
EPSILON = 1e-6


@dataclass(frozen=True)
class RegressionFit:
    """The regression of a query on one label's images."""

    reconstruction: GrayImage
    outlier_mask: Mask  # includes the pixels outside `valid_mask`
    convergence: Array  # the best criterion of each generation; empty without a genetic search


class LeastSquares:
    """`lrc`: ordinary least squares on all pixels.

    Args:
        augment_basis: add flipped images, and columns for illumination and horizontal shift.
    """

    def __init__(self, augment_basis: bool = True) -> None:
        self._augment_basis = augment_basis

    def fit(self, faces: Array, labels: Array, progress: ProgressCallback | None = None) -> Self:
        self._bases = [
            _build_basis(faces[labels == label], self._augment_basis)
            for label in range(labels.max() + 1)
        ]
        self._batches = []
        column_counts = np.array([len(basis) for basis in self._bases])
        for column_count in np.unique(column_counts):
            group = np.flatnonzero(column_counts == column_count)
            for batch in np.split(group, range(LABEL_BATCH_SIZE, len(group), LABEL_BATCH_SIZE)):
                bases = np.stack([self._bases[label] for label in batch])
                self._batches.append((batch, bases))
                for label, basis in zip(batch, bases, strict=True):
                    self._bases[label] = basis  # a view, so that each basis is stored once
        return self

    def compute_scores(self, query: GrayImage, valid_mask: Mask | None = None) -> Array:
        """Return 1 for an exact fit, and 0.5 for one that is no better than a constant image's."""
        return 1 / (1 + self.compute_distances(query, valid_mask))

    def compute_distances(self, query: GrayImage, valid_mask: Mask | None = None) -> Array:
        """Return each label's loss, divided by the loss of the best constant image."""
        constant_basis = np.ones((1, 1, query.size), np.float32)
        [constant_loss] = self._compute_losses(*_select_valid(constant_basis, query, valid_mask))
        losses = np.empty(len(self._bases))
        for batch, bases in self._batches:
            losses[batch] = self._compute_losses(*_select_valid(bases, query, valid_mask))
        # Every basis fits a blank query exactly, which is no evidence for any label.
        return np.asarray(np.maximum(losses, EPSILON) / (constant_loss + EPSILON))

    def fit_query(
        self, query: GrayImage, label: int, valid_mask: Mask | None = None
    ) -> RegressionFit:
        """Return the details of the regression of `query` on one label."""
        bases = self._bases[label][None]
        coefficients, convergence = self._solve(*_select_valid(bases, query, valid_mask))
        squared_residuals = trimmed.compute_squared_residuals(bases, _flatten(query), coefficients)
        is_valid = np.ones(query.shape, bool) if valid_mask is None else valid_mask
        is_inlier = is_valid.copy()
        is_inlier[is_valid] = self._find_inliers(squared_residuals.reshape(query.shape)[is_valid])
        levels = np.clip((coefficients @ bases + 0.5) * 255, 0, 255).round().astype(np.uint8)
        return RegressionFit(levels.reshape(query.shape), ~is_inlier, convergence.ravel())

    def _solve(self, bases: Array, query: Array) -> tuple[Array, Array]:
        return trimmed.solve_least_squares(bases, query), np.empty(0)

    def _find_inliers(self, squared_residuals: Array) -> Array:
        return np.ones(squared_residuals.shape, bool)

    def _compute_losses(self, bases: Array, query: Array) -> Array:
        coefficients, _ = self._solve(bases, query)
        return self._reduce(trimmed.compute_squared_residuals(bases, query, coefficients)[:, 0])

    def _reduce(self, squared_residuals: Array) -> Array:
        return np.asarray(np.sqrt(squared_residuals.mean(axis=-1)))


class TrimmedSquares(LeastSquares):
    """`lts`: C-steps from the least-squares fit."""

    def _solve(self, bases: Array, query: Array) -> tuple[Array, Array]:
        sample = _subsample_pixels(bases, query)
        initial = trimmed.run_c_steps(*sample, trimmed.solve_least_squares(*sample), 5)
        return trimmed.minimize_cauchy_loss(bases, query, initial, RESIDUAL_SCALE), np.empty(0)

    def _find_inliers(self, squared_residuals: Array) -> Array:
        return np.asarray(squared_residuals <= trimmed.select_smallest_half(squared_residuals)[-1])

    def _reduce(self, squared_residuals: Array) -> Array:
        """Use the Cauchy loss, because the trimmed sum discards the discriminative pixels."""
        scaled = squared_residuals * np.float32(RESIDUAL_SCALE**-2)
        return np.asarray(np.log1p(scaled).mean(axis=-1))


class GeneticTrimmedSquares(TrimmedSquares):
    """`lts-ga`: a genetic search, then a C-step and reweighting."""

    def _solve(self, bases: Array, query: Array) -> tuple[Array, Array]:
        coefficients, history = trimmed.GeneticSearch().run(
            *_subsample_pixels(bases, query), np.random.default_rng(0)
        )
        coefficients = trimmed.run_c_steps(bases, query, coefficients, 1)
        squared_residuals = trimmed.compute_squared_residuals(bases, query, coefficients)
        reweighted = trimmed.solve_least_squares(
            bases, query, self._find_inliers(squared_residuals)
        )
        return trimmed.minimize_cauchy_loss(bases, query, reweighted, RESIDUAL_SCALE), history

    def _find_inliers(self, squared_residuals: Array) -> Array:
        return trimmed.find_inliers(squared_residuals)


def _subsample_pixels(bases: Array, query: Array) -> tuple[Array, Array]:
    """As in FAST-LTS, the search uses a subsample and only the last steps use all pixels."""
    count = min(max(MIN_SAMPLED_PIXELS, 40 * bases.shape[1]), len(query))
    indices = np.linspace(0, len(query) - 1, count).astype(int)
    return bases.take(indices, axis=2), query[indices]


def _flatten(image: Array) -> Array:
    """Return a `uint8` image as a `float32` vector in [-0.5, 0.5]."""
    return np.asarray(image.ravel() * np.float32(1 / 255) - np.float32(0.5))


def _build_basis(faces: Array, augment: bool) -> Array:
    """Return columns x pixels: one label's images, a constant, and optional augmentations."""
    columns = [*map(_flatten, faces), np.full(faces[0].size, 0.25)]
    if augment:
        columns += [*map(_flatten, faces[..., ::-1]), *_build_variations(faces.mean(axis=0) / 255)]
    return np.array(columns, np.float32)


def _build_variations(face: Array) -> list[Array]:
    """Return the first-order effects of one-sided light, two-sided light and a horizontal shift."""
    x = np.linspace(-1, 1, face.shape[1])
    gradient = np.gradient(face, axis=1) * face.shape[1] / 16
    return [variation.ravel() for variation in (face * np.tanh(4 * x), face * x**2, gradient)]


def _select_valid(bases: Array, query: GrayImage, valid_mask: Mask | None) -> tuple[Array, Array]:
    if valid_mask is None:
        return bases, _flatten(query)
    return bases.compress(valid_mask.ravel(), axis=2), _flatten(query)[valid_mask.ravel()]
