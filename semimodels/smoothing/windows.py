"""The rule that widens windows holding too few points."""

from collections.abc import Sequence

import numpy as np

from semimodels.arrays import Array, distinct
from semimodels.smoothing.kernels import Kernel


def repeated(values: Array, counts: Array | None) -> Array:
    """Values repeated by their frequencies, as far as any window's demand could tell."""
    return values if counts is None else np.repeat(values, np.minimum(counts, 200).astype(int))


def neighbour_distance(values: Array, points: Array, count: int) -> Array:
    """The distance from each point to its `count`-th nearest among sorted `values`."""
    count = min(count, len(values))
    # The nearest `count` values are consecutive, and the best run changes where a point
    # passes the midpoint between the value that would leave and the one that would enter.
    first = np.searchsorted((values[:-count] + values[count:]) / 2, points)
    return np.maximum(points - values[first], values[first + count - 1] - points)


def widen(bw: Array | float, needed: Array, kernel: Kernel) -> Array:
    """Multiply `bw` by sqrt(2) until the window spans the distance `needed`.

    Steps, rather than the least width that would do, let neighbouring windows share a width
    and so share running sums.
    """
    steps = np.ceil(2 * np.log2(np.maximum(needed / (bw * kernel.span), 1)))
    return bw * np.exp2(steps / 2)


class Windows:
    """What each window must hold, as pairs of sorted values and a count."""

    def __init__(self, demands: Sequence[tuple[Array, int]]) -> None:
        self.demands = demands

    @classmethod
    def for_polynomial(
        cls, z: Array, degree: int, by: Array | None = None, counts: Array | None = None
    ) -> "Windows":
        """The demands of a local polynomial in sorted `z`, and in `by` (rows, columns) times it.

        A window needs degree + 2 distinct values of z. With varying coefficients it needs them
        on both sides of every dummy, and two rows for each local coefficient.
        """
        demands = [(distinct(z), degree + 2)]
        if by is not None:
            demands.append((repeated(z, counts), 2 * (degree + 1) * (by.shape[1] + 1)))
            if (
                len(demands[0][0]) < (len(z) if counts is None else counts.sum()) <= 50_000
            ):  # copies of a row support no more than it does
                pairs = np.unique(z + 1j * (by @ np.sqrt(np.arange(2, 2 + by.shape[1]))))
                demands.append((pairs.real, (degree + 2) * (by.shape[1] + 1)))
            # A column is often at one value if that value recurs early, so sample to find it.
            usual = []
            for column in by.T:
                values, seen = np.unique(column[:: max(len(z) // 500, 1)], return_counts=True)
                if seen.max() > max(int(seen.sum()) // 5, 4):
                    usual.append(column == values[seen.argmax()])
            dummies = [c == c.min() for c in by.T if usual and np.isin(c, (c.min(), c.max())).all()]
            sets = [~rows for rows in usual] + dummies
            sets += [np.logical_and.reduce(dummies)] if len(dummies) > 1 else []
            demands += [(distinct(z[rows]), degree + 2) for rows in sets if rows.any()]
        return cls(demands)

    def needed(self, points: Array) -> Array:
        """The half-width that the window at each point needs."""
        return np.max([neighbour_distance(v, points, count) for v, count in self.demands], axis=0)

    def widths(self, points: Array, bw: float, kernel: Kernel) -> Array:
        """The bandwidth at each of the sorted `points`."""
        reach = bw * kernel.span
        widths = np.broadcast_to(bw, len(points))
        for values, count in self.demands:
            # Only a point beyond the values, or within a sparse run of them, can lack any.
            count = min(count, len(values))
            sparse = np.flatnonzero(values[count - 1 :] - values[: len(values) - count + 1] > reach)
            if count > 1 and not len(sparse) and values[0] <= points[0] <= points[-1] <= values[-1]:
                continue
            starts = np.searchsorted(points, [-np.inf, values[-1], *values[sparse]], "left")
            ends = np.searchsorted(
                points, [values[0], np.inf, *values[sparse + count - 1]], "right"
            )
            depth = np.bincount(starts, minlength=len(points) + 1)
            depth -= np.bincount(ends, minlength=len(points) + 1)
            thin = np.flatnonzero((depth.cumsum()[:-1] > 0) | (count == 1))
            needed = neighbour_distance(values, points[thin], count)
            widths = widths.copy()
            widths[thin] = np.maximum(widths[thin], widen(bw, needed, kernel))
        return widths
