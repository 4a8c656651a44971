"""The null and the alternatives of a specification test, as columns of a regression."""

from collections.abc import Callable, Collection, Sequence
from functools import reduce
from itertools import chain, product

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from semimodels.arrays import Array, chunks, distinct_codes, scale_rows, side_by_side
from semimodels.design.record import Design
from semimodels.smoothing.family import Bandwidths
from semimodels.smoothing.term import SmoothTerm

_ORDERS = {1: (2, 4, 8, 16), 2: (2, 3, 5), 3: (2, 3)}  # of the cosines, by the term's dimensions
_GROUPS = 6  # the null, the next power, and the most sets of cosines
_MOST_OTHER = {1: 24, 2: 8, 3: 5}


def ranks(z: Array, counts: Array | None) -> Array:
    """Mid-ranks, scaled to lie in (0, 1)."""
    codes = distinct_codes(z)[1]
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


def _term_columns(
    term: SmoothTerm, bw: Array, design: Design, degrees: Sequence[int | None], degree: int
) -> Callable[[slice], list[list[Array]]]:
    """A term's columns on some rows: the null's, then each extension's.

    `degrees` has each curve's degree under the null, or None if the curve is not tested.
    """
    size, low, lengths = len(term.variables), term.index.min(axis=0), np.ptp(term.index, axis=0)
    flexible = 0
    if None in degrees:
        bulk = np.ptp(np.quantile(term.index, [0.01, 0.99], axis=0), axis=0)
        wanted = np.ceil((1.2 * bulk / bw / term.kernel.width).max()) + 1
        flexible = int(
            min(wanted, _MOST_OTHER[size], (design.nobs / 8 / term.columns) ** (1 / size))
        )
    first = [np.cos(np.pi * ranks(z, design.counts)) for z in term.index.T]
    steps = list(zip((0, *_ORDERS[size]), _ORDERS[size]))

    def columns(rows: slice) -> list[list[Array]]:
        scaled = 2 * (term.index[rows] - low) / lengths - 1
        powers = [chebvander(z, max(degree + 1, 2)).T for z in scaled.T]
        cosines = [chebvander(c[rows], max(flexible, _ORDERS[size][-1])).T for c in first]
        out: list[list[Array]] = [[] for _ in range(_GROUPS)]
        for curve, own in enumerate(degrees):
            if own is None:
                groups = [_products(powers, 0, 2) + _products(cosines, 1, flexible)]
            else:
                groups = [_products(powers, 0, own), _products(powers, own + 1, own + 1)]
                groups += [_products(cosines, a + 1, b) for a, b in steps]
            factor = None if term.by is None or not curve else term.by[rows, curve - 1]
            for target, group in zip(out, groups):
                target += [scale_rows(column, factor) for column in group]
        return out

    return columns


def series_columns(
    design: Design, bws: Bandwidths, tested: Collection[tuple[int, int]], degree: int, units: float
) -> tuple[Array, Array, list[int]]:
    """Columns for the null, columns that extend it, and the sizes of the nested extensions.

    The `tested` (term, curve) pairs are polynomials of `degree` under the null, or zero if that
    is -1. Every other curve gets a series at least as flexible as its fit. The extensions are
    the next power, then ever more cosines of the index's rank.
    """
    shared = len(design.smooths) > 1 or bool(design.absorb)  # the level belongs to no one term
    terms = []
    for j, (term, bw) in enumerate(zip(design.smooths, bws)):
        own = [max(degree, 0) if shared else degree] + [degree] * (term.columns - 1)
        degrees = [value if (j, k) in tested else None for k, value in enumerate(own)]
        terms.append(_term_columns(term, bw, design, degrees, degree))

    for part in chunks(len(design.endog), 4):
        null, *extra = (list(chain(*each)) for each in zip(*(columns(part) for columns in terms)))
        if not part.start:
            ends = np.cumsum([len(group) for group in extra if group])
            sizes = [int(end) for end in ends if end == ends[0] or end <= units / 5]
            out = np.empty((len(null) + sizes[-1], len(design.endog)))
        for target, column in zip(out, chain(null, *extra)):
            target[part] = column
    return out[: len(null)].T, out[len(null) :].T, sizes
