"""Random selection from, and validation of, collections of examples."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.random import Generator

from rgdm.preprocessing.errors import InputError


def choose_item[Item](rng: Generator, items: Sequence[Item]) -> Item:
    return items[int(rng.integers(len(items)))]


class WeightedSampler[Item]:
    """Samples the keys of `weights` in proportion to their values, in logarithmic time."""

    def __init__(self, weights: Mapping[Item, float]) -> None:
        self.items = list(weights)
        self._cumulative_weights = np.cumsum(list(weights.values()))

    def sample(self, rng: Generator) -> Item:
        threshold = rng.random() * self._cumulative_weights[-1]
        return self.items[int(self._cumulative_weights.searchsorted(threshold, side="right"))]


def require_nonempty[Item](items: list[Item], description: str) -> list[Item]:
    if not items:
        raise InputError(
            f"The data directory contains no {description}. docs/training.md describes its layout."
        )
    return items
