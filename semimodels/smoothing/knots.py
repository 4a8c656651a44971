"""The knots between which the binned smoother interpolates."""

import numpy as np

from semimodels.arrays import Array, distinct

_PILOT = 1500


def choose_knots(values: Array, count: int) -> Array:
    """About `count` of the sorted distinct `values`, or all of them if they are few.

    Knots are spaced by the root of the density, a compromise between quantiles, which starve a
    long tail, and equal steps, which starve the bulk. Both sides of a wide gap are knots.
    """
    if len(values) <= 1.3 * count:
        return values
    last = len(values) - 1
    if last > 2 * _PILOT:
        tail = np.geomspace(1, last / 50, 100).astype(int)
        even = np.linspace(0, last, _PILOT).astype(int)
        ranks = distinct(np.sort(np.concatenate([even, tail, last - tail])))
    else:
        ranks = np.arange(len(values))
    measure = np.sqrt(np.diff(values[ranks]) * np.diff(ranks))
    for _ in range(3):
        measure = np.minimum(measure, measure.sum() / count)
    wide = np.flatnonzero(measure >= measure.sum() / count)
    # The odd offset keeps evenly spaced values off the cuts, where rounding would decide.
    steps = np.floor(np.cumsum(measure) * ((count - 1) / measure.sum()) + 0.0123456789)
    cuts = 1 + np.flatnonzero(np.diff(steps, prepend=0))
    return values[ranks[np.unique(np.concatenate([[0], cuts, wide, wide + 1]))]]


def subdivide(knots: Array, step: float, gap: float, most: int) -> Array:
    """Cut cells into pieces about `step` long, except for those wider than `gap`."""
    widths = np.diff(knots)
    pieces = np.where(widths > gap, 1, np.maximum(np.floor(widths / step + 0.0123456789), 1))
    if pieces.sum() >= most:
        return knots
    position = np.concatenate([[0], pieces.cumsum()])
    return np.interp(np.arange(position[-1] + 1), position, knots)


def locate(knots: Array, z: Array) -> Array:
    """The cell of each value, with values beyond the knots in the end cells."""
    inner = knots[1:-1]
    if len(z) < 5_000:
        return inner.searchsorted(z, "right")
    # A binary search mispredicts its branches. A table settles all but the slots with a knot.
    slots = min(len(z) // 2, 1 << 14)
    factor = slots / (knots[-1] - knots[0])

    def slot(values: Array) -> Array:
        return np.clip((values - knots[0]) * factor, 0, slots).astype(np.intp)

    held = np.bincount(slot(inner), minlength=slots + 1)
    cells = np.where(held > 0, -1, held.cumsum()).take(slot(z))
    unsure = np.flatnonzero(cells < 0)
    cells[unsure] = inner.searchsorted(z[unsure], "right")
    return cells
