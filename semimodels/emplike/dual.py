"""The empirical likelihood of a zero mean, through its convex dual."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import ArrayLike

from semimodels.arrays import Array, chunks, or_ones, scale_rows, take
from semimodels.linalg import row_products, sound_whitener, spectrum

# The last step is still taken, leaving an error of about decrement^1.5 / sqrt(n).
_DECREMENT = 1e-8
_ITERATIONS = 200


class Status(StrEnum):
    """How a solve ended. Each member equals its string."""

    CONVERGED = "converged"
    OUTSIDE_HULL = "outside_hull"
    NOT_CONVERGED = "not_converged"


@dataclass(frozen=True)
class Dual:
    """-2 log R and its Lagrange multiplier: inf outside the hull, NaN if the solve failed."""

    statistic: float
    multiplier: Array  # (r,)
    status: Status

    @classmethod
    def failure(cls, size: int, status: Status) -> "Dual":
        statistic = np.inf if status is Status.OUTSIDE_HULL else np.nan
        return cls(statistic, np.full(size, np.nan), status)


def _evaluate(columns: Array, counts: Array | None, lam: Array) -> tuple[float, Array, Array]:
    """The dual's value (NaN if a weight is negative), gradient and negative Hessian."""
    size, moved = len(columns), lam.any()
    value, gradient, curvature = 0.0, np.zeros(size), np.zeros((size, size))
    for part in chunks(columns.shape[1], 2 * size):
        block = columns[:, part]
        mass = or_ones(take(counts, part), block.shape[1])
        if moved:
            divisor = lam @ block
            divisor += 1
            if not divisor.min() > 0:
                return np.nan, gradient, curvature
            value += np.log(divisor) @ mass
            block = block * np.reciprocal(divisor, out=divisor)
        gradient += block @ mass
        curvature += row_products(block if counts is None else block * mass, block)
    return value, gradient, curvature


def _ascend(columns: Array, counts: Array | None, lam: Array, tolerance: float) -> Dual:
    size = len(columns)
    total = columns.shape[1] if counts is None else counts.sum()
    back = np.eye(size)  # from the working coordinates to the caller's
    value, gradient, curvature = _evaluate(columns, counts, lam)
    for _ in range(_ITERATIONS):
        if not (value >= 0 and np.isfinite(curvature).all()):
            break
        if (white := sound_whitener(curvature)) is None:
            scale, spread, axes = spectrum(curvature, 1e-14)
            white = axes / np.sqrt(spread) / scale[:, None]
            if len(spread) and spread[0] < 1e-6:
                # Near the hull's edge the Hessian degenerates. Whitening as we go keeps its digits.
                lam = np.sqrt(spread) * ((lam * scale) @ axes)
                columns, back = white.T @ columns, back @ white
                value, gradient, curvature = _evaluate(columns, counts, lam)
                continue
        step = white @ (gradient @ white)
        decrement = float(gradient @ step)
        if decrement < tolerance:
            # The weights sum to 1 - lam'gradient / n, which a lost direction would upset.
            if abs(lam @ (gradient - curvature @ step)) > 1e-8 * total:
                break
            return Dual(float(2 * value + decrement), back @ (lam + step), Status.CONVERGED)
        length = 1.0
        trial = _evaluate(columns, counts, lam + step)
        if decrement > 0.5 and not trial[0] < value + 0.6 * decrement or not trial[0] > value:
            change = (step @ columns) / (1 + lam @ columns)
            if change.min() > -1e-11 * change.max():  # a direction of unbounded ascent
                return Dual.failure(size, Status.OUTSIDE_HULL)
            if change.min() < -0.9:
                length = -0.9 / change.min()
                trial = _evaluate(columns, counts, lam + length * step)
        while not trial[0] >= value - 1e-13 * (total + value) and length > 1e-12:
            length /= 2
            trial = _evaluate(columns, counts, lam + length * step)
        lam = lam + length * step
        value, gradient, curvature = max(trial[0], 0), *trial[1:]
    return Dual.failure(size, Status.NOT_CONVERGED)


def solve_dual(values: ArrayLike, counts: Array | None = None, start: Array | None = None) -> Dual:
    """Find -2 log R for the hypothesis that the rows of `values` have mean zero.

    Parameters
    ----------
    values : array_like, shape (n,) or (n, r)
        The estimating functions at the hypothesised parameter.
    counts : ndarray, shape (n,), optional
        Positive frequency weights.
    start : ndarray, shape (r,), optional
        A guess at the multiplier.

    Examples
    --------
    >>> x = np.arange(1.0, 6.0)
    >>> round(solve_dual(x - 2.5).statistic, 4)
    0.6375
    >>> print(solve_dual(x - 5).status)
    outside_hull
    """
    columns = np.ascontiguousarray(np.atleast_2d(np.asarray(values, dtype=float).T))
    with np.errstate(all="ignore"):
        if start is not None:
            warm = _ascend(columns, counts, start, _DECREMENT)
            if warm.status is not Status.NOT_CONVERGED:
                return warm
        # A search, which gives a start, compares values and needs every digit. A lone solve in a
        # large sample can stop a pass sooner.
        tolerance = 1e-3 if start is None and columns.shape[1] >= 50_000 else _DECREMENT
        return _ascend(columns, counts, np.zeros(len(columns)), tolerance)


def probabilities(values: Array, multiplier: Array, counts: Array | None) -> Array:
    """The mass that the solution puts on each row, its repeats included."""
    total = len(values) if counts is None else counts.sum()
    return scale_rows(1 / (total * (1 + values @ multiplier)), counts)
