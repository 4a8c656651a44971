"""Estimates as sums over rows, which is all that a covariance needs to know of a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from semimodels.arrays import Array, Matrix, inverse_order, scale_rows
from semimodels.linalg import indicator, row_products


class Columns(Protocol):
    """A tall matrix P that is too large to form."""

    size: int

    def gram(self, weights: Array | None) -> Array:
        """P' diag(weights) P."""

    def cross(self, values: Array, weights: Array | None = None) -> Array:
        """P' diag(weights) values."""

    def combine(self, values: Array) -> Array:
        """P values."""

    def aggregate(self, factor: Array, groups: Array | None) -> Matrix:
        """The rows of P times `factor`, summed within any `groups`, as a sparse matrix."""


@dataclass(frozen=True)
class Sample:
    """Rows whose scores are `resid` times the columns of `span` and then of `design`."""

    design: Array  # (n, m)
    resid: Array  # (n,) times any sampling weight
    leverage: Array | None = None  # (n,) of one copy of the row
    counts: Array | None = None  # (n,)
    variance: Array | float | None = None  # of `resid` under the model, if the model says
    span: Columns | None = None
    first: int = 0  # where these rows start among all the rows that have cluster labels


@dataclass(frozen=True, eq=False)
class Scores:
    """The samples behind some estimates, and the counts that small-sample corrections use."""

    samples: tuple[Sample, ...]
    nobs: float
    rank: float  # the degrees of freedom used by the fit
    absorb: tuple[Array, ...] = ()
    expected: Callable[[], tuple[Sample, ...]] | None = None  # samples that give the model's meat
    meats: dict[Any, Array] = field(default_factory=dict)  # by estimator, once computed


@dataclass(frozen=True)
class Linearisation:
    """centre - truth is about `bread` times the sum of the scores."""

    centre: Array  # (k,)
    bread: Array  # (k, columns of the scores)
    scores: Scores

    def take(self, rows: Array | slice) -> "Linearisation":
        return Linearisation(self.centre[rows], self.bread[rows], self.scores)


class Pieces:
    """Blocks of columns, each non-zero on one run of rows once those are put in `order`."""

    def __init__(self, order: Array, blocks: Sequence[tuple[int, Array]]) -> None:
        self.order, self.blocks = order, [block for _, block in blocks]
        self.runs = [slice(start, start + len(block)) for start, block in blocks]
        ends = np.cumsum([0, *(block.shape[1] for block in self.blocks)])
        self.parts, self.size = [slice(*pair) for pair in zip(ends, ends[1:])], int(ends[-1])

    def gram(self, weights: Array | None) -> Array:
        out, each = np.zeros((self.size, self.size)), list(zip(self.runs, self.parts, self.blocks))
        ordered = None if weights is None else weights.take(self.order)
        for j, (run, part, block) in enumerate(each):
            left = block if ordered is None else scale_rows(block, ordered[run])
            for other, columns, right in each[j:]:
                low, high = max(run.start, other.start), min(run.stop, other.stop)
                if low < high:
                    out[part, columns] = row_products(
                        left[low - run.start : high - run.start].T,
                        right[low - other.start : high - other.start].T,
                    )
                    out[columns, part] = out[part, columns].T
        return out

    def cross(self, values: Array, weights: Array | None = None) -> Array:
        ordered = scale_rows(values, weights).T.take(self.order, axis=1).T
        return np.concatenate([b.T @ ordered[run] for run, b in zip(self.runs, self.blocks)])

    def combine(self, values: Array) -> Array:
        ordered = np.zeros((values.shape[1], len(self.order)))
        for run, part, block in zip(self.runs, self.parts, self.blocks):
            ordered[:, run] += values[part].T @ block.T
        return ordered.take(inverse_order(self.order), axis=1).T

    def aggregate(self, factor: Array, groups: Array | None) -> Matrix:
        codes = np.arange(len(factor)) if groups is None else groups
        levels, parts = int(codes.max()) + 1, []
        for run, block in zip(self.runs, self.blocks):
            rows = self.order[run]
            parts.append(indicator(codes[rows], levels, factor[rows]).T @ sparse.csr_array(block))
        return sparse.hstack(parts, format="csr")
