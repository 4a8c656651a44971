"""The exact local-polynomial smoother in one variable."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import comb
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from semimodels.arrays import (
    Array,
    distinct,
    distinct_codes,
    scale_rows,
    side_by_side,
    sort_with_order,
    take,
)
from semimodels.exceptions import DataError
from semimodels.linalg import solve_many
from semimodels.smoothing.kernels import Kernel
from semimodels.smoothing.knots import choose_knots, subdivide
from semimodels.smoothing.sums import KernelSums
from semimodels.smoothing.term import SmoothTerm, as_columns, as_term
from semimodels.smoothing.windows import Windows


@dataclass(frozen=True)
class SortedRows:
    """Rows in the order of their index variable."""

    order: Array  # (n,) the caller's position of each sorted row
    z: Array  # (n,)
    regressors: Array | None  # (q, n): ones, then the columns whose coefficients vary
    weights: Array | None  # (n,)
    counts: Array | None = None  # (n,) the frequencies among the weights

    @classmethod
    def of(
        cls, term: SmoothTerm, weights: Array | None, counts: Array | None = None
    ) -> "SortedRows":
        z, order = sort_with_order(term.index[:, 0])
        regressors = None
        if term.by is not None:
            regressors = side_by_side([np.ones(len(z)), term.by]).T.take(order, axis=1)
        return cls(order, z, regressors, take(weights, order), take(counts, order))

    @property
    def curves(self) -> int:
        return 1 if self.regressors is None else len(self.regressors)

    def sort(self, *blocks: Array) -> Array:
        """Vectors and (n, k) matrices in the caller's order, as the sorted rows of one matrix."""
        columns = [column for block in blocks for column in np.atleast_2d(block.T)]
        out = np.empty((len(columns), len(self.z)))
        for column, row in zip(columns, out):  # the copy brings the column into cache
            column.copy().take(self.order, out=row, mode="clip")
        return out

    def unsort(self, values: Array) -> Array:
        """(k, n) in sorted order to (n, k) in the caller's order, in place."""
        for row in values:
            row[self.order] = row.copy()
        return values.T

    def expand(self, values: Array) -> Array:
        """Weighted products of each regressor with each row of `values`: (q * k, n)."""
        if self.weights is not None:
            values = values * self.weights
        if self.regressors is None:
            return values
        return (self.regressors[:, None] * values).reshape(-1, len(self.z))

    def windows(self, degree: int) -> Windows:
        by = None if self.regressors is None else self.regressors[1:].T
        return Windows.for_polynomial(self.z, degree, by, self.counts)


def _monomials(t: Array, degree: int) -> Array:
    out = np.ones((degree + 1, len(t)))
    for r in range(1, degree + 1):
        np.multiply(out[r - 1], t, out=out[r])
    return out


def _normal_equations(q: int, degree: int) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """The distinct pairs of regressors, and where each matrix entry finds its (power, pair)."""
    first, second = np.triu_indices(q)
    pair = np.empty((q, q), dtype=int)
    pair[first, second] = pair[second, first] = np.arange(len(first))
    power, column = np.divmod(np.arange(q * (degree + 1)), q)
    return (first, second), (power[:, None] + power, pair[column[:, None], column])


def _local_systems(
    rows: SortedRows, sums: KernelSums, degree: int, values: Array | None = None
) -> Iterator[tuple[slice, Array, Array, Array]]:
    """Yield (targets, t, matrix, rhs): the normal equations, and any right side for `values`.

    Unknowns are ordered by power and then by column.
    """
    q = rows.curves
    pairs, entries = _normal_equations(q, degree)
    size = len(pairs[0])
    products = np.ones((size + q * (values is not None), len(rows.z)))
    if rows.regressors is not None:
        for a, b, out in zip(*pairs, products):
            np.multiply(rows.regressors[a], rows.regressors[b], out=out)
    if rows.weights is not None:
        products[:size] *= rows.weights
    if values is not None:
        products[size:] = rows.expand(values[None])
    for targets, t, moments in sums(products, 2 * degree + 1):
        yield targets, t, moments[entries], moments[: degree + 1, size:].reshape(-1, 1, len(t))


@dataclass(frozen=True)
class LocalCurve:
    """The local-polynomial fit of one column, which can be evaluated anywhere in its range."""

    rows: SortedRows
    values: Array  # (n,) sorted and centred
    level: float
    bw: float
    kernel: Kernel
    degree: int

    @cached_property
    def _observed(self) -> Array:
        return distinct(self.rows.z)

    @cached_property
    def _windows(self) -> Windows:
        return self.rows.windows(self.degree)

    def outline(self, count: int) -> Array:
        """About `count` points between which the curve is all but straight."""
        knots = choose_knots(self._observed, count // 2)
        return subdivide(knots, np.ptp(knots) / (count // 2), self.bw * self.kernel.span, 2 * count)

    def _solve(self, points: Array) -> Array:
        widths = self._windows.widths(points, self.bw, self.kernel)
        sums = KernelSums(self.rows.z, points, widths, self.kernel)
        out = np.empty((self.rows.curves, len(points)))
        for targets, t, matrix, rhs in _local_systems(self.rows, sums, self.degree, self.values):
            solution = solve_many(matrix, rhs)
            solution = solution.reshape(self.degree + 1, -1, len(t))
            out[:, targets] = np.einsum("ri,rqi->qi", _monomials(t, self.degree), solution)
        out[0] += self.level
        return out

    def __call__(self, points: Array) -> Array:
        """The curves at `points` (m, 1), as (m, q).

        Across a gap in the data wider than the bandwidth the curve is a straight line between
        the fits at the gap's ends; a local polynomial would extrapolate from one side.
        """
        observed = self._observed
        wanted, inverse = distinct_codes(np.clip(points[:, 0], observed[0], observed[-1]))
        gaps = np.flatnonzero(np.diff(observed) > self.bw * self.kernel.span)
        if not len(gaps):
            return self._solve(wanted).take(inverse, axis=1).T
        ends = np.column_stack([observed[gaps], observed[gaps + 1]]).ravel()
        place = ends.searchsorted(wanted)
        within = place % 2 == 1
        solved = np.union1d(wanted[~within], ends[np.append(place[within] - 1, place[within])])
        curves = np.array([np.interp(wanted, solved, curve) for curve in self._solve(solved)])
        return curves.take(inverse, axis=1).T


class LocalPolynomial:
    """The smoother matrix S of a local polynomial, applied exactly in O(n) time and memory.

    Parameters
    ----------
    z : array_like, shape (n,)
        The index variable, in any order. Ties are allowed.
    bw : float
        The bandwidth. A window that holds fewer than ``degree + 2`` distinct values of `z` is
        widened by factors of sqrt(2) until it holds that many.
    kernel : str
        The name of a `Kernel`.
    degree : {0, 1, 2}
    weights : array_like, shape (n,), optional
        Positive weights.
    by : array_like, shape (n, q), optional
        Regressors whose coefficients vary with `z`, beside the varying intercept.

    Attributes
    ----------
    diagonal : ndarray, shape (n,)
        Each row's weight in its own fitted value.
    trace : float
        The effective degrees of freedom.

    Examples
    --------
    >>> z = np.linspace(0, 1, 6)
    >>> LocalPolynomial(z, bw=0.5).apply(1 + 2 * z).round(10)
    array([1. , 1.4, 1.8, 2.2, 2.6, 3. ])
    """

    def __init__(
        self,
        z: ArrayLike,
        bw: float,
        kernel: str = "epanechnikov",
        degree: int = 1,
        weights: ArrayLike | None = None,
        by: ArrayLike | None = None,
    ) -> None:
        term, checked = as_term(z, bw, kernel, degree, weights, by)
        if term.index.shape[1] != 1 or term.bw is None:
            raise DataError("LocalPolynomial takes one index variable and a numeric bandwidth")
        self._prepare(term, SortedRows.of(term, checked), term.bw[0])

    @classmethod
    def from_sorted(cls, term: SmoothTerm, rows: SortedRows, bw: float) -> "LocalPolynomial":
        """Build the smoother from rows that are already sorted and checked."""
        self = cls.__new__(cls)
        self._prepare(term, rows, bw)
        return self

    def _prepare(self, term: SmoothTerm, rows: SortedRows, bw: float) -> None:
        self.rows, self.bw, self.kernel, self.degree = rows, bw, term.kernel, term.degree

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("rows", "bw", "kernel", "degree")}

    @cached_property
    def _widths(self) -> Array:
        return self.rows.windows(self.degree).widths(self.rows.z, self.bw, self.kernel)

    @cached_property
    def _sums(self) -> KernelSums:
        return KernelSums(self.rows.z, self.rows.z, self._widths, self.kernel)

    @cached_property
    def _solution(self) -> tuple[Array, Array]:
        """Each row's equivalent kernel as coefficients of its local sums, and its own weight."""
        rows = self.rows
        q = rows.curves
        coefficients = np.empty(((self.degree + 1) * q, len(rows.z)))
        own = np.empty(len(rows.z))
        for targets, t, matrix, _ in _local_systems(rows, self._sums, self.degree):
            basis = _monomials(t, self.degree)
            if rows.regressors is not None:
                basis = (basis[:, None] * rows.regressors[:, targets]).reshape(-1, len(t))
            solution = solve_many(matrix, basis[:, None].copy())[:, 0]
            coefficients[:, targets] = solution
            np.einsum("ri,ri->i", solution, basis, out=own[targets])
        return coefficients, scale_rows(own, rows.weights)

    @cached_property
    def diagonal(self) -> Array:
        return self.rows.unsort(self._solution[1][None].copy())[:, 0]

    @property
    def trace(self) -> float:
        return float(self._solution[1].sum())

    def partial_out(self, ordered: Array) -> Array:
        """`residuals` of centred values from `rows.sort`, which are overwritten."""
        coefficients = self._solution[0]
        # As many columns at a time as stay in cache.
        step = max(16 // len(coefficients), 1) * (1 + 7 * (self.kernel.name == "gaussian"))
        for some in np.array_split(ordered, -(-len(ordered) // step)):
            self._sums.subtract(self.rows.expand(some), coefficients, self.degree + 1, some)
        return self.rows.unsort(ordered)

    def residuals(self, values: Array) -> Array:
        """(I - S) values, for a matrix with one row for each row of z."""
        ordered = self.rows.sort(values)
        ordered -= ordered.mean(axis=1, keepdims=True)
        return self.partial_out(ordered)

    def apply(self, values: ArrayLike) -> Array:
        """S values: the fitted values of a vector, or of each column of a matrix."""
        columns = as_columns(values, "values", len(self.rows.z))
        return (columns - self.residuals(columns)).reshape(np.shape(values))

    def transpose(self, values: Array) -> Array:
        """S' values, for a matrix with one row for each row of z."""
        rows, size = self.rows, self.degree + 1
        ordered, n = rows.sort(values), len(rows.z)
        # Written in powers of the distance between two rows, the weights are symmetric in the
        # two, so the rows that share a bandwidth can act as sources for the same sums.
        sums = self._sums
        t = (rows.z - np.repeat(sums.anchor, sums.sizes)) / self._widths
        recentred = _shift(self._solution[0].reshape(size, -1, n), t)
        del t
        total = np.zeros((recentred.shape[1], len(ordered), n))
        widths = np.unique(sums.width)
        for width in widths:
            source: Any = np.flatnonzero(self._widths == width) if len(widths) > 1 else slice(None)
            z, reached = rows.z[source], source
            if len(widths) > 1:
                reached = _within(rows.z, z, width * self.kernel.reach)
                points = rows.z[reached]
                sums = KernelSums(z, points, np.full(len(points), width), self.kernel)
            for column, out in zip(ordered[:, source], total.transpose(1, 0, 2)):
                part = out[:, reached]
                loads = (recentred[..., source] * column).reshape(-1, len(z))
                for targets, at, moments in sums(loads, size):
                    moments = moments.reshape(size, size, -1, len(at))
                    for r, m in zip(*np.tril_indices(size)):  # expand (at - u)^r
                        part[:, targets] += comb(r, m) * (-1) ** m * at ** (r - m) * moments[m, r]
                out[:, reached] = part
        if rows.regressors is not None:
            total = np.einsum("qki,qi->ki", total, rows.regressors)[None]
        return rows.unsort(scale_rows(total[0].T, rows.weights).T)

    def curve(self, values: ArrayLike) -> LocalCurve:
        """The fit of one vector, as a function of new points."""
        ordered = self.rows.sort(as_columns(values, "values", len(self.rows.z)))[0]
        level = float(ordered.mean())
        return LocalCurve(self.rows, ordered - level, level, self.bw, self.kernel, self.degree)


def _shift(coefficients: Array, t: Array) -> Array:
    """Coefficients of p(t + d) in d, given those of p(u) in u along the first axis."""
    out = coefficients.copy()
    for done in range(len(out) - 1):
        for r in range(len(out) - 2, done - 1, -1):
            out[r] += t * out[r + 1]
    return out


def _within(z: Array, centres: Array, reach: float) -> Array:
    """Positions in sorted `z` that lie within `reach` of any of the sorted `centres`."""
    start, stop = z.searchsorted(centres - reach), z.searchsorted(centres + reach, "right")
    start[1:] = np.maximum(start[1:], stop[:-1])
    length = stop - start
    return np.arange(length.sum()) + np.repeat(start - length.cumsum() + length, length)
