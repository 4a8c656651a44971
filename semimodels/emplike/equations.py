"""Estimating equations, and the derivatives of their empirical likelihood.

The solvers see F(lam, theta) = sum of log(1 + lam'm_i(theta)). Half of -2 log R is its maximum
over lam. A point is lam and theta side by side.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from semimodels.arrays import Array, chunks, or_ones, scale_rows, side_by_side, take, times
from semimodels.emplike.dual import Dual, probabilities, solve_dual
from semimodels.linalg import gram, row_products, weighted_grams

System: TypeAlias = tuple[Array, Array, Array | None]  # F (B,), gradient (B, k), Hessian (B, k, k)


class Expansion(NamedTuple):
    """Estimating functions at one parameter value, with contractions of their derivatives."""

    values: Array  # (n, r)
    gradients: Callable[[Array], Array]  # lam (r,) -> the slopes of lam'm_i, (n, p)
    jacobian: Callable[[Array], Array]  # w (n,) -> the slopes of the sum of w_i m_i, (r, p)
    # lam, w -> the second derivatives of the sum of w_i lam'm_i; leaving them out only slows Newton
    curvature: Callable[[Array, Array], Array | float] = lambda lam, w: 0.0

    def scores(self, lam: Array) -> tuple[Array, Array]:
        """The gradient (n, r + p) of the log of each row's 1 + lam'm, and that divisor."""
        divisor, out = 1 + self.values @ lam, side_by_side([self.values, self.gradients(lam)])
        out *= 1 / divisor[:, None]
        return out, divisor

    def mapped(
        self, forward: Callable[[Array], Array], back: Callable[[Array], Array]
    ) -> "Expansion":
        """The expansion of a linear map of the rows, given the map and its transpose."""
        return Expansion(
            forward(self.values),
            lambda lam: forward(self.gradients(lam)),
            lambda w: self.jacobian(back(w)),
            lambda lam, w: self.curvature(lam, back(w)),
        )


class Equations:
    """Base class: `size` estimating functions on each of `rows` independent rows.

    A subclass gives `expand`, and overrides other methods where it has a quicker way.
    """

    size: int
    rows: int
    counts: Array | None = None
    calibrations: tuple[str, ...] = ("scaled", "chi2", "bootstrap", "adjusted")
    together = 1  # how many points `system` gains from taking at once
    pivotal = True  # whether the statistic scales itself, as Owen's does

    @property
    def nobs(self) -> float:
        return float(self.rows if self.counts is None else self.counts.sum())

    def expand(self, theta: Array) -> Expansion:
        raise NotImplementedError

    def expansions(self, theta: Array) -> Iterator[tuple[slice, Expansion]]:
        """`expand` on runs of rows, which a subclass can make small enough for the cache."""
        yield slice(None), self.expand(theta)

    def values(self, theta: Array) -> Array:
        return self.expand(theta).values

    def dual(self, theta: Array, start: Array | None = None) -> Dual:
        """Maximise over the multiplier."""
        return solve_dual(self.values(theta), self.counts, start)

    def probabilities(self, theta: Array, lam: Array) -> Array:
        return probabilities(self.values(theta), lam, self.counts)

    def resampling_mass(self, theta: Array, lam: Array) -> Array:
        """Weights on the rows under which the equations hold at theta."""
        return self.probabilities(theta, lam)

    def resample(self, rows: Array, counts: Array) -> "Equations":
        """The equations of some rows, with new frequencies."""
        return _Resampled(self, rows, counts)

    def project_scores(self, theta: Array, lam: Array, matrix: Array) -> Array:
        """The gradient of one copy of each row's term in F, (n, r + p), times a matrix."""
        out = np.empty((matrix.shape[1], self.rows)).T
        for rows, expansion in self.expansions(theta):
            out[rows] = times(expansion.scores(lam)[0], matrix)
        return out

    def derivatives(self, theta: Array, lam: Array) -> tuple[float, Array, Array]:
        """F, its gradient and its Hessian."""
        r, value = self.size, 0.0
        gradient, hessian = np.zeros(r + len(theta)), np.zeros((r + len(theta),) * 2)
        for rows, expansion in self.expansions(theta):
            (scores, divisor), counts = expansion.scores(lam), take(self.counts, rows)
            mass = or_ones(counts, len(divisor))
            value += np.log(divisor) @ mass
            gradient += mass @ scores
            hessian -= gram(scores, counts)
            hessian[r:, r:] += expansion.curvature(lam, mass / divisor)
            hessian[:r, r:] += expansion.jacobian(mass / divisor)
        hessian[r:, :r] = hessian[:r, r:].T
        return value, gradient, hessian

    def system(self, points: Array, hessian: bool = True) -> System:
        """`derivatives` at many points. F is not finite where a weight is not positive."""
        each = [self.derivatives(point[self.size :], point[: self.size]) for point in points]
        values, gradients, hessians = map(np.array, zip(*each))
        return values, gradients, hessians


class _Resampled(Equations):
    def __init__(self, source: Equations, chosen: Array, counts: Array) -> None:
        self.source, self.chosen, self.counts = source, chosen, counts
        self.size, self.rows = source.size, len(chosen)

    def values(self, theta: Array) -> Array:
        return self.source.values(theta)[self.chosen]

    def expand(self, theta: Array) -> Expansion:
        total = self.source.rows
        return self.source.expand(theta).mapped(
            lambda rows: rows[self.chosen], lambda w: np.bincount(self.chosen, w, total)
        )


def tensor_expansion(values: Array, slopes: Array) -> Expansion:
    """The expansion whose slopes are given in full, as (n, r, p)."""
    return Expansion(
        values,
        lambda lam: np.einsum("irp,r->ip", slopes, lam),
        lambda w: np.tensordot(w, slopes, 1),
    )


class FunctionEquations(Equations):
    """Estimating equations given by a Python function.

    Parameters
    ----------
    function : callable
        Maps the parameters (p,) to the estimating functions, (n,) or (n, r) with r >= p.
    start : array_like, shape (p,)
        Any valid parameter value. It sets the shapes, and the scale of numerical derivatives.
    jacobian : callable, optional
        Maps the parameters to the derivatives (n, r, p). The default is central differences.
    counts : ndarray, shape (n,), optional
        Positive frequency weights.
    """

    def __init__(
        self,
        function: Callable[[Array], Array],
        start: Array,
        jacobian: Callable[[Array], Array] | None = None,
        counts: Array | None = None,
    ) -> None:
        self.function, self.slopes, self.counts = function, jacobian, counts
        self.start = np.atleast_1d(np.asarray(start, dtype=float))
        self.rows, self.size = self.values(self.start).shape

    def values(self, theta: Array) -> Array:
        values = np.asarray(self.function(theta), dtype=float)
        return values.reshape(len(values), -1)

    def expand(self, theta: Array) -> Expansion:
        if self.slopes is None:
            slopes = differentiate(self.values, theta, self.start)
        else:
            slopes = np.reshape(self.slopes(theta), (self.rows, self.size, -1))
        return tensor_expansion(self.values(theta), slopes)


def differentiate(function: Callable[[Array], Array], theta: Array, typical: Array) -> Array:
    """Central differences along a new last axis, with steps that suit the function's scale."""
    slopes = []
    for unit, size in zip(np.eye(len(theta)), np.maximum(np.abs(theta), np.abs(typical))):
        step = 6e-6 * (size or 1.0)
        for _ in range(8):  # a parameter that happens to lie near zero needs a longer step
            above, below = function(theta + step * unit), function(theta - step * unit)
            if not np.abs(above - below).max() < 1e-8 * np.abs(above).max():
                break
            step *= 100
        else:
            step /= 100
        slopes.append((above - below) / (2 * step))
    return np.stack(slopes, axis=-1)


@dataclass(eq=False)
class LinearEquations(Equations):
    """The equations z_i (y_i - x_i'theta) of least squares or instrumental variables.

    Parameters
    ----------
    exog : ndarray, shape (n, p)
    endog : ndarray, shape (n,)
    instruments : ndarray, shape (n, r), optional
        The default is `exog`.
    counts : ndarray, shape (n,), optional
        Positive frequency weights.
    """

    exog: Array
    endog: Array
    instruments: Array | None = None
    counts: Array | None = None

    together = 24

    def __post_init__(self) -> None:
        self.x = np.ascontiguousarray(self.exog.T, dtype=float)
        self.z = self.x
        if self.instruments is not None:
            self.z = np.ascontiguousarray(self.instruments.T, dtype=float)
        self.size, self.rows = self.z.shape

    def values(self, theta: Array) -> Array:
        return (self.z * (self.endog - theta @ self.x)).T

    def expand(self, theta: Array) -> Expansion:
        x, z = self.x, self.z
        return Expansion(self.values(theta), lambda lam: (x * -(lam @ z)).T, lambda w: -z * w @ x.T)

    def expansions(self, theta: Array) -> Iterator[tuple[slice, Expansion]]:
        for part in chunks(self.rows, self.size):
            own = LinearEquations(self.exog[part], self.endog[part], take(self.instruments, part))
            yield part, own.expand(theta)

    def resample(self, rows: Array, counts: Array) -> "LinearEquations":
        return LinearEquations(
            self.exog[rows], self.endog[rows], take(self.instruments, rows), counts
        )

    def _uniform(self, theta: Array) -> System:
        """`system` at lam = 0, where most of its terms vanish."""
        r = self.size
        gradient, hessian = np.zeros(r + len(theta)), np.zeros((r + len(theta),) * 2)
        for part in chunks(self.rows, 2 * r):
            x, z, mass = self.x[:, part], self.z[:, part], take(self.counts, part)
            resid = self.endog[part] - theta @ x
            weighted = scale_rows(resid, mass)
            gradient[:r] += z @ weighted
            hessian[:r, :r] -= row_products(z * (weighted * resid), z)
            hessian[:r, r:] -= row_products(z if mass is None else z * mass, x)
        hessian[r:, :r] = hessian[:r, r:].T
        return np.zeros(1), gradient[None], hessian[None]

    def system(self, points: Array, hessian: bool = True) -> System:
        r, count = self.size, len(points)
        if count == 1 and not points[0, :r].any():
            return self._uniform(points[0, r:])
        lam, theta = points[:, :r], points[:, r:]
        value, gradient = np.zeros(count), np.zeros(points.shape)
        second = np.zeros((count, points.shape[1], points.shape[1])) if hessian else None
        for part in chunks(self.rows, 4 * max(count, r)):
            x, z, mass = self.x[:, part], self.z[:, part], take(self.counts, part)
            terms = np.empty((3, count, x.shape[1]))
            resid, index, inverse = terms
            np.subtract(self.endog[part], theta @ x, out=resid)
            np.matmul(lam, z, out=index)
            np.multiply(resid, index, out=inverse)
            inverse += 1
            value += np.log(inverse).sum(axis=1) if mass is None else np.log(inverse) @ mass
            terms[:2] *= np.reciprocal(inverse, out=inverse)
            weighted = terms if mass is None else terms * mass
            gradient[:, :r] += row_products(weighted[0], z)
            gradient[:, r:] -= row_products(weighted[1], x)
            if second is not None:
                terms *= weighted
                if self.z is self.x:
                    flat = terms.reshape(3 * count, -1)
                    blocks = list(weighted_grams(x, x, flat).reshape(3, count, r, r))
                else:
                    blocks = list(map(weighted_grams, (z, x, z), (z, x, x), terms))
                second[:, :r, :r] -= blocks[0]
                second[:, r:, r:] -= blocks[1]
                second[:, :r, r:] -= blocks[2]
        if second is not None:
            second[:, r:, :r] = second[:, :r, r:].transpose(0, 2, 1)
        return value, gradient, second
