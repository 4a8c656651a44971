"""Regressions whose terms are chosen from the data, for the adaptive first stage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np
from scipy import special

from semimodels.arrays import Array, or_ones, scale_rows
from semimodels.estimators.local import quantiles
from semimodels.linalg import gram, triangle, whitener

Term = tuple[int, ...]  # a product of base columns; () is the constant
_LEVELS = special.ndtr(np.linspace(-3, 3, 13))
_MOST_ORDER = 6


def _products(raw: Array, clipped: Array, terms: Sequence[Term]) -> Array:
    ones = np.ones(raw.shape[1])
    return np.array(
        [raw[t[0]] if len(t) == 1 else prod((clipped[j] for j in t), start=ones) for t in terms]
    )


def _scores(values: Array, counts: Array | None) -> tuple[Array, Array]:
    """Some quantiles and their normal scores."""
    edges, inverse = np.unique(quantiles(values, counts, _LEVELS), return_inverse=True)
    return edges, np.bincount(inverse, special.ndtri(_LEVELS)) / np.bincount(inverse)


def _trend(columns: Array, response: Array, mass: Array) -> tuple[Array, Array]:
    """Regress on the columns that add clearly to those before them; give them and their slopes."""
    factor = triangle(np.vstack([columns, response]).T, mass)
    clear = np.square(factor[:-1, -1]) * mass.sum() > 6 * factor[-1, -1] ** 2
    kept = np.flatnonzero(clear | (np.arange(len(clear)) == 0))
    return kept, np.linalg.lstsq(factor[:, kept], factor[:, -1])[0]


class Bases:
    """Each variable standardised, and for those with many values also its normal score.

    Scores come from `pooled` rows, so they reach as far as the rows that will be predicted.
    Products use columns clipped to the `fitted` rows' range, since polynomials run wild beyond.
    """

    def __init__(
        self,
        fitted: Array,
        counts: Array | None,
        pooled: Array,
        pooled_counts: Array | None,
        seeds: Sequence[int],
    ) -> None:
        self.centre = np.average(fitted, axis=0, weights=counts)
        self.scale = (
            np.sqrt(np.average((fitted - self.centre) ** 2, axis=0, weights=counts)) + 1e-300
        )
        self.owner = list(range(fitted.shape[1]))
        self.tables: list[tuple[Array, Array]] = []
        self.trends: list[tuple[list[Term], Array, tuple[Array, Array]]] = []
        for j, column in enumerate(fitted.T):
            if len(np.unique(column)) > 4:
                self.tables.append(
                    _scores(pooled[:, j], pooled_counts)
                    if j < pooled.shape[1]
                    else _scores(column, counts)
                )
                self.owner.append(j)
        # A surrogate often drifts with the other variables. Without the drift, its rank says more.
        columns = self._columns(np.pad(pooled, ((0, 0), (0, fitted.shape[1] - pooled.shape[1]))))
        others = [j for j in range(pooled.shape[1]) if j not in seeds]
        terms = [
            (),
            *((j,) * k for j in others for k in range(1, 2 + 4 * (self.owner.count(j) > 1))),
        ]
        mass = or_ones(pooled_counts, len(pooled))
        for j in [j for j in seeds if self.owner.count(j) > 1 and others]:
            kept, slopes = _trend(_products(columns, columns, terms), columns[j], mass)
            own = [terms[k] for k in kept]
            self.trends.append(
                (
                    own,
                    slopes,
                    _scores(columns[j] - slopes @ _products(columns, columns, own), pooled_counts),
                )
            )
            self.owner.append(j)
        columns = self._columns(fitted)
        self.low, self.high = columns.min(axis=1, keepdims=True), columns.max(axis=1, keepdims=True)

    def _columns(self, inputs: Array) -> Array:
        raw, owners = ((inputs - self.centre) / self.scale).T, iter(self.owner[len(self.centre) :])
        scores = [np.interp(inputs[:, j], *table) for table, j in zip(self.tables, owners)]
        for (terms, slopes, table), j in zip(self.trends, owners):
            scores.append(np.interp(raw[j] - slopes @ _products(raw, raw, terms), *table))
        return np.vstack([raw, *scores])

    def __call__(self, inputs: Array) -> Callable[[Sequence[Term]], Array]:
        """A function that gives the columns (terms, rows) of any terms at `inputs`."""
        raw = self._columns(inputs)
        return partial(_products, raw, np.clip(raw, self.low, self.high))

    @property
    def linear(self) -> list[Term]:
        return [(), *((j,) for j in range(len(self.centre)))]

    def powers(self, most: int) -> list[Term]:
        curved = [j for j, owner in enumerate(self.owner) if self.owner.count(owner) > 1]
        return [(j,) * power for j in curved for power in range(1, most + 1)]

    def candidates(self, terms: Sequence[Term], seeds: Sequence[int], most: int) -> list[Term]:
        """Powers, and products of any column with a chosen term or with a `seeds` variable."""
        parents = [
            t
            for t in terms
            if 1 < len(t) < most or t and t[0] >= len(self.centre) and len(t) < most
        ]
        parents += [(j,) for j, owner in enumerate(self.owner) if owner in seeds and most > 1]
        grown = (tuple(sorted((*t, j))) for t in parents for j in range(len(self.owner)))
        every = dict.fromkeys([*self.linear, *self.powers(min(most, 4)), *grown])
        return [term for term in every if term not in terms]


@dataclass(frozen=True)
class Regression:
    """A fitted index, and each fitted row's first-order effect on its coefficients."""

    terms: list[Term]
    coefficients: Array  # (k,)
    effects: Array  # (n, k) for all copies of the row
    leverage: Array  # (n,) likewise
    index: Array  # (n,)


# index -> (score, information) of each row, per unit of weight
Scoring = Callable[[Array], tuple[Array, Array]]


def _score(
    columns: Array, terms: list[Term], mass: Array, scoring: Scoring, index: Array, steps: int
) -> tuple[Regression, Array, Array]:
    """Fisher scoring. Also returns the columns made orthonormal, and the rows' information."""
    for _ in range(steps):
        score, information = scoring(index)
        information = mass * information
        white = whitener(gram(columns.T, information), 1e-10)
        basis = white.T @ columns
        theta = basis @ (information * index + mass * score)
        change, index = theta @ basis - index, theta @ basis
        largest = np.abs(change).max()
        if steps > 1 and largest > 2:
            index = index - change * (1 - 2 / largest)
        if largest < 1e-5:
            break
    index = theta @ basis
    effects = scale_rows(basis.T @ white.T, mass * scoring(index)[0])
    found = Regression(
        terms, white @ theta, effects, information * np.square(basis).sum(axis=0), index
    )
    return found, basis, information


@dataclass(frozen=True)
class Sieve:
    """Forward selection on one sample. `mass` sums to the number of rows."""

    bases: Bases
    columns: Callable[[Sequence[Term]], Array]
    mass: Array
    seeds: Sequence[int]

    def take(self, rows: Array) -> "Sieve":
        return Sieve(self.bases, lambda t: self.columns(t)[:, rows], self.mass[rows], self.seeds)

    def grow(
        self,
        terms: list[Term],
        scoring: Scoring,
        index: Array,
        steps: int,
        penalty: float,
        most: int = _MOST_ORDER,
        dispersion: float | None = None,
    ) -> Regression:
        """Add the term with the largest score statistic, for as long as that exceeds `penalty`."""
        nobs = self.mass.sum()
        known: dict[Term, Array] = {}
        while True:
            found, basis, information = _score(
                self.columns(terms), terms, self.mass, scoring, index, steps
            )
            index, spare = found.index, nobs - len(terms)
            if len(terms) > 2 + nobs / 6 or len(terms) > len(self.bases.linear) + 40:
                return found
            candidates = self.bases.candidates(terms, self.seeds, most)
            if new := [term for term in candidates if term not in known]:
                known.update(zip(new, self.columns(new)))
            if not candidates:
                return found
            columns, score = (
                np.array([known[term] for term in candidates]),
                self.mass * scoring(index)[0],
            )
            total = np.square(columns) @ information
            columns -= (columns @ (basis * information).T) @ basis
            left = np.square(columns) @ information
            # A term that one or two rows decide would fit them and nothing else.
            steady = (np.square(columns) * information / np.maximum(self.mass, 1)).max(
                axis=1
            ) < 0.7 * left
            noise = dispersion or max(score @ (score / information) / spare, 1e-300)
            gains = np.where(
                (left > 1e-8 * total) & steady, np.square(columns @ score) / (left + 1e-300), 0
            )
            best = int(np.argmax(gains * (1 - 1e-9 * np.arange(len(gains)))))
            if gains[best] < penalty * noise:
                return found
            terms = [*terms, candidates[best]]
