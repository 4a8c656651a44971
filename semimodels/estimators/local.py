"""What the two varying-coefficient estimators share: their points, windows and names."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from semimodels.arrays import Array, chunks
from semimodels.design.record import Design
from semimodels.linalg import gram, whitener
from semimodels.smoothing.kernels import Kernel
from semimodels.smoothing.local import SortedRows
from semimodels.smoothing.term import SmoothTerm

MAX_POINTS = 200
_INFLUENCE_POINTS = 9, 40  # the fewest and the most


@dataclass(frozen=True)
class Points:
    """The values of an index at which varying coefficients are reported."""

    values: Array
    labels: tuple[str, ...]  # like "age=30"

    def names(self, term: SmoothTerm) -> tuple[str, ...]:
        """Each curve's name at each point, a curve at a time."""
        return tuple(
            f"{name}[{at}]" for name in ("Intercept", *term.by_names) for at in self.labels
        )

    def blocks(self, term: SmoothTerm, constants: int) -> list[Array]:
        """The positions of the parameters at each point, and then of the constant ones."""
        count = len(self.values)
        local = [constants + j + count * np.arange(term.columns) for j in range(count)]
        return local + [np.arange(constants)] * bool(constants)

    def order(self, term: SmoothTerm, constants: int) -> Array:
        """From the constants followed by one point after another, to the order of `names`."""
        size = len(self.values) * term.columns
        by_curve = np.arange(size).reshape(-1, term.columns).T.ravel()
        return np.concatenate([np.arange(constants), constants + by_curve])


def quantiles(z: Array, counts: Array | None, levels: Sequence[float] | Array) -> Array:
    """`np.quantile` of the rows repeated by their counts."""
    if counts is None:
        return np.quantile(z, levels)
    order = np.argsort(z)
    ends = counts[order].cumsum()
    position = np.multiply(levels, ends[-1] - 1)
    low, high = (z[order[ends.searchsorted(f(position), "right")]] for f in (np.floor, np.ceil))
    return low + (high - low) * (position % 1)


def influence_grid(design: Design, term: int, bw: float, at: float | None) -> Array:
    """`at`, or quantiles of the index so close that every row counts about equally."""
    if at is not None:
        return np.array([at])
    z, counts, kernel = design.smooths[term].index[:, 0], design.counts, design.smooths[term].kernel
    low, high = quantiles(z, counts, [0.02, 0.98])
    count = int(np.clip(np.ceil(2 * (high - low) / (bw * kernel.width)), *_INFLUENCE_POINTS))
    return np.unique(quantiles(z, counts, np.linspace(0, 1, count)))


def window(
    rows: SortedRows,
    point: float,
    bw: float,
    kernel: Kernel,
    degree: int,
    reach: float | None = None,
) -> tuple[slice, Array, Array]:
    """The sorted rows near a point, their kernel weights, and their local regressors (m, rows).

    The regressors are each curve's column, then those times each power of the scaled distance.
    """
    reach = bw * (reach or kernel.reach)
    run = slice(
        int(rows.z.searchsorted(point - reach)), int(rows.z.searchsorted(point + reach, "right"))
    )
    distance = rows.z[run] - point
    weights = kernel(distance / bw)
    distance /= distance_unit(rows, bw)
    out = np.empty((degree + 1, rows.curves, len(distance)))
    out[0] = 1 if rows.regressors is None else rows.regressors[:, run]
    for power in range(degree):
        np.multiply(out[power], distance, out=out[power + 1])
    return run, weights, out.reshape(-1, len(distance))


def distance_unit(rows: SortedRows, bw: float) -> float:
    return float(min(bw, rows.z[-1] - rows.z[0]))


def whitened(x: Array, mass: Array, degree: int, intercept: bool = True) -> tuple[Array, Array]:
    """A window's regressors made orthonormal under `mass`, in place, and the basis that does it."""
    blocks = x.reshape(degree + 1, -1, x.shape[1])
    centring = np.eye(blocks.shape[1])
    if intercept:  # centring keeps the digits of a column that lies far from zero
        sample = blocks[0, :, :: x.shape[1] // 200 + 1]
        low, high = sample.min(axis=1), sample.max(axis=1)
        for j in np.flatnonzero(low[1:] * high[1:] > 0) + 1:
            centring[0, j] = -sample[j].mean()
            blocks[:, j] += centring[0, j] * blocks[:, 0]
    white = whitener(gram(x.T, mass), 1e-13)
    for part in chunks(x.shape[1], len(x)):
        x[: white.shape[1], part] = white.T @ x[:, part]
    basis = centring @ white.reshape(degree + 1, len(centring), -1)
    return x[: white.shape[1]], basis.reshape(white.shape)
