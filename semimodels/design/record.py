"""The arrays that an estimator receives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from semimodels.arrays import Array, product, take
from semimodels.smoothing.family import Family
from semimodels.smoothing.term import SmoothTerm


class MeanFunction(Protocol):
    """A known function of data and parameters."""

    def __call__(self, params: Array, data: Array) -> Array:
        """The values (n,) at `params` (k,) for `data` (n, m)."""

    def linearise(self, params: Array, data: Array) -> tuple[Array, Array]:
        """The values (n,) and their derivatives in the parameters (n, k)."""


@dataclass(frozen=True)
class NonlinearTerm:
    """The `nl()` part of a mean."""

    function: MeanFunction
    variables: tuple[str, ...]  # the m columns of `data`
    data: Array  # (n, m)
    names: tuple[str, ...]  # the k parameters
    start: Array  # (k,)
    bounds: Array | None = None  # (2, k)

    def take(self, rows: Array) -> "NonlinearTerm":
        return replace(self, data=self.data[rows])


@dataclass(frozen=True)
class Design:
    """Complete, finite rows as float64. Matrices have contiguous columns."""

    endog: Array  # (n,); zeros for rows that are only to be predicted
    exog: Array  # (n, p) linear terms; no intercept beside a smooth or fixed effects
    names: tuple[str, ...]  # the p columns
    smooths: tuple[SmoothTerm, ...] = ()
    nonlinear: NonlinearTerm | None = None
    weights: Array | None = None  # (n,) positive
    counts: Array | None = None  # (n,) positive frequency weights
    instruments: Array | None = None  # (n, r) excluded instruments
    instrument_names: tuple[str, ...] = ()
    endogenous: tuple[int, ...] = ()  # the columns of `exog` that they stand in for
    absorb: tuple[Array, ...] = ()  # (n,) codes 0, 1, ... of each fixed effect
    # A bandwidth for each of endog, exog and instruments; None takes the smooth term's.
    column_bw: tuple[float | None, ...] | None = None

    @property
    def nobs(self) -> float:
        return float(len(self.endog) if self.counts is None else self.counts.sum())

    @property
    def total_weights(self) -> Array | None:
        """Each row's weight in a least-squares fit."""
        return product(self.weights, self.counts)

    @property
    def relative_weights(self) -> Array | None:
        """The sampling weights, scaled to average one."""
        if self.weights is None:
            return None
        return self.weights / np.average(self.weights, weights=self.counts)

    def take(self, rows: Array) -> "Design":
        """The design of some rows. Fixed-effect codes are kept, so levels may be empty."""
        return replace(
            self,
            endog=self.endog[rows],
            exog=self.exog.T.take(rows, axis=1).T,
            smooths=tuple(term.take(rows) for term in self.smooths),
            nonlinear=None if self.nonlinear is None else self.nonlinear.take(rows),
            weights=take(self.weights, rows),
            counts=take(self.counts, rows),
            instruments=take(self.instruments, rows),
            absorb=tuple(codes[rows] for codes in self.absorb),
        )

    def with_bandwidths(self, bws: Sequence[Array]) -> "Design":
        terms = (replace(term, bw=tuple(bw.tolist())) for term, bw in zip(self.smooths, bws))
        return replace(self, smooths=tuple(terms))

    def without(self, rows: Array) -> "Design":
        """The design less one copy of a lone row, or less all copies of several."""
        if self.counts is not None and len(rows) == 1 and self.counts[rows[0]] > 1:
            return replace(self, counts=self.counts - (np.arange(len(self.counts)) == rows[0]))
        return self.take(np.delete(np.arange(len(self.endog)), rows))

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        return (*(self.nonlinear.names if self.nonlinear else ()), *self.names)

    def family(self) -> Family:
        return Family(self.smooths, self.total_weights, self.counts, self.absorb)
