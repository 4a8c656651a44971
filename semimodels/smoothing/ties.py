"""The exact smoother on an index with many ties, where each value is one weighted point."""

import numpy as np

from semimodels.arrays import Array, scale_rows, side_by_side
from semimodels.smoothing.local import LocalPolynomial, SortedRows
from semimodels.smoothing.term import SmoothTerm


class Tied:
    """Smooths the mean at each of the distinct `values` of the index. No column is sorted."""

    def __init__(
        self, term: SmoothTerm, rows: SortedRows, values: Array, bw: float, weights: Array | None
    ) -> None:
        self.weights, self.codes = weights, np.empty_like(rows.order)
        sizes = np.diff(rows.z.searchsorted(values), append=len(rows.z))
        self.codes[rows.order] = np.repeat(np.arange(len(values)), sizes)
        self.mass = 1.0 * sizes if weights is None else np.bincount(self.codes, weights)
        points = SortedRows(np.arange(len(values)), values, None, self.mass)
        self.points = LocalPolynomial.from_sorted(term, points, bw)

    @property
    def diagonal(self) -> Array:
        return scale_rows((self.points.diagonal / self.mass).take(self.codes), self.weights)

    @property
    def trace(self) -> float:
        return self.points.trace

    def _sums(self, values: Array, weights: Array | None) -> Array:
        each = [np.bincount(self.codes, scale_rows(column, weights)) for column in values.T]
        return side_by_side(each)

    def residuals(self, values: Array) -> Array:
        out = np.subtract(values, values.mean(axis=0), order="F")
        means = self._sums(out, self.weights) / self.mass[:, None]
        for column, fitted in zip(out.T, (means - self.points.residuals(means)).T):
            column -= fitted.take(self.codes, mode="clip")
        return out

    def transpose(self, values: Array) -> Array:
        found = self.points.transpose(self._sums(values, None)) / self.mass[:, None]
        return scale_rows(found.T.take(self.codes, axis=1, mode="clip").T, self.weights)
