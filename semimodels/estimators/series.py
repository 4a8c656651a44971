"""The null and the alternatives of a specification test, as columns of a regression."""

from collections.abc import Collection
from functools import reduce
from itertools import product

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from semimodels.arrays import Array, scale_rows, side_by_side
from semimodels.design.record import Design
from semimodels.smoothing.family import Bandwidths

_ORDERS = {1: (2, 4, 8, 16), 2: (2, 3, 5), 3: (2, 3)}  # of the cosines, by the term's dimensions
_MOST_OTHER = {1: 24, 2: 8, 3: 5}


def ranks(z: Array, counts: Array | None) -> Array:
    """Mid-ranks, scaled to lie in (0, 1)."""
    codes = np.unique(z, return_inverse=True)[1]
    mass = np.bincount(codes, counts)
    return ((mass.cumsum() - mass / 2) / mass.sum())[codes]


def rank_cosines(z: Array, counts: Array | None, order: int) -> Array:
    """cos(k pi rank) for k = 0 to `order`, one in each row."""
    return chebvander(np.cos(np.pi * ranks(z, counts)), order).T


def _products(tables: list[Array], low: int, high: int) -> list[Array]:
    """Products of one function from each axis's table, with total order from `low` to `high`."""
    orders = (o for o in product(range(high + 1), repeat=len(tables)) if low <= sum(o) <= high)
    return [reduce(np.multiply, (t[j] for t, j in zip(tables, o))) for o in sorted(orders, key=sum)]


def rough_series(design: Design) -> Array:
    """A few columns that stand in for the smooth terms while start values are sought."""
    out = [np.empty((len(design.endog), 0))]
    for term in design.smooths:
        order = int(np.clip(design.nobs ** (1 / 3) / len(term.variables), 1, 10))
        cosines = [rank_cosines(z, design.counts, order) for z in term.index.T]
        out += [term.index - term.index[0], *_products(cosines, 0, order)]
    return side_by_side(out)


def series_columns(
    design: Design, bws: Bandwidths, tested: Collection[tuple[int, int]], degree: int, units: float
) -> tuple[Array, Array, list[int]]:
    """Columns for the null, columns that extend it, and the sizes of the nested extensions.

    The `tested` (term, curve) pairs are polynomials of `degree` under the null, or zero if that
    is -1. Every other curve gets a series at least as flexible as its fit. The extensions are
    the next power, then ever more cosines of the index's rank.
    """
    rows, null = len(design.endog), []
    extra: list[list[Array]] = [[] for _ in range(5)]
    for j, (term, bw) in enumerate(zip(design.smooths, bws)):
        size, lengths = len(term.variables), np.ptp(term.index, axis=0)
        scaled = 2 * (term.index - term.index.min(axis=0)) / lengths - 1
        powers = [chebvander(z, max(degree + 1, 2)).T for z in scaled.T]
        bulk = np.ptp(np.quantile(term.index, [0.01, 0.99], axis=0), axis=0)
        flexible = int(
            min(np.ceil((1.2 * bulk / bw / term.kernel.width).max()) + 1, _MOST_OTHER[size])
        )
        flexible = min(flexible, int((design.nobs / 8 / term.columns) ** (1 / size)))
        most = max(flexible, _ORDERS[size][-1])
        cosines = [rank_cosines(z, design.counts, most) for z in term.index.T]
        for curve in range(term.columns):
            factor = None if term.by is None or not curve else term.by[:, curve - 1]
            if (j, curve) not in tested:
                columns = _products(powers, 0, 2) + _products(cosines, 1, flexible)
                null += [scale_rows(column, factor) for column in columns]
                continue
            shared = not curve and len(design.smooths) > 1  # the level belongs to no one term
            own = max(degree, 0) if shared or (not curve and design.absorb) else degree
            null += [scale_rows(column, factor) for column in _products(powers, 0, own)]
            steps = zip((0, *_ORDERS[size]), _ORDERS[size])
            groups = [
                _products(powers, own + 1, own + 1),
                *(_products(cosines, a + 1, b) for a, b in steps),
            ]
            for target, group in zip(extra, groups):
                target += [scale_rows(column, factor) for column in group]
    ends = np.cumsum([len(group) for group in extra if group])
    sizes = [int(end) for end in ends if end == ends[0] or end <= units / 5]
    flat = [column for group in extra for column in group][: sizes[-1]]
    return side_by_side([np.empty((rows, 0)), *null]), side_by_side(flat), sizes
