"""The records that evaluation suites return. `rgdm.evaluation.markdown` renders them.

A metric keeps its unrounded value; `digits` and `unit` only say how to display it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Number:
    """A scalar, displayed with `digits` decimals and followed by `unit`. NaN means undefined."""

    value: float
    digits: int = 3
    unit: str = ""


@dataclass(frozen=True)
class Percentage:
    """A fraction (1 is 100 %), displayed in per cent. NaN means undefined."""

    value: float
    digits: int = 1


@dataclass(frozen=True)
class Rate:
    """`count` positive outcomes among `total`."""

    count: int
    total: int

    @classmethod
    def from_outcomes(cls, outcomes: ArrayLike) -> Self:
        """Count the true elements of a boolean array, which may be empty."""
        return cls(int(np.count_nonzero(outcomes)), int(np.size(outcomes)))

    @property
    def value(self) -> float:
        return self.count / self.total if self.total else math.nan


@dataclass(frozen=True)
class Estimate:
    """A mean fraction and its uncertainty, displayed in per cent as `value ± error`."""

    value: float
    error: float
    digits: int = 1

    @classmethod
    def with_standard_deviation(cls, samples: ArrayLike) -> Self:
        """Summarize `samples` by mean and standard deviation. NaN for fewer than 2 samples."""
        values = np.asarray(samples, float)
        if values.size < 2:
            return cls(math.nan, math.nan)
        return cls(float(values.mean()), float(values.std(ddof=1)))

    @classmethod
    def with_confidence_interval(cls, samples: ArrayLike) -> Self:
        """Summarize `samples` by the mean and the half-width of its 95 % confidence interval."""
        estimate = cls.with_standard_deviation(samples)
        return cls(estimate.value, 1.96 * estimate.error / math.sqrt(max(np.size(samples), 1)))


@dataclass(frozen=True)
class Series:
    """Several values in one cell."""

    values: Sequence["Value"]
    separator: str = ", "


# A string is a label, an int is a count, and None is an empty cell.
type Value = Number | Percentage | Rate | Estimate | Series | int | str | None


@dataclass(frozen=True)
class Table:
    """Rows of values under `columns`. The first value of each row is its label."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Value]]

    def get_cell(self, row_label: Value, column: str) -> Value:
        """Return the value under `column` in the first row whose label is `row_label`."""
        for row in self.rows:
            if row[0] == row_label:
                return row[self.columns.index(column)]
        raise KeyError(row_label)


@dataclass(frozen=True)
class Paragraph:
    """Text whose `{name}` fields are filled from `values`."""

    template: str
    values: Mapping[str, Value] = field(default_factory=dict)


@dataclass(frozen=True)
class Plot:
    """A figure, saved beside the report as `<report name>-<name>.png`."""

    name: str
    figure: Figure


type Block = Table | Paragraph | Plot


@dataclass(frozen=True)
class Section:
    """Blocks under a heading. With an empty `title` they follow the previous heading."""

    title: str
    blocks: Sequence[Block]

    @property
    def tables(self) -> list[Table]:
        return [block for block in self.blocks if isinstance(block, Table)]


@dataclass(frozen=True)
class Report:
    """The result of one suite. `name` is the stem of its output files."""

    name: str
    title: str
    sections: Sequence[Section]

    def get_section(self, title: str) -> Section:
        """Return the section with this `title`, or raise `KeyError`."""
        return {section.title: section for section in self.sections}[title]
