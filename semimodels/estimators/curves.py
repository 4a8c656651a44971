"""Inference for curves that are linear in the response."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from semimodels.arrays import Array
from semimodels.estimators.predictor import KnotCurve, interpolation
from semimodels.inference.scores import Linearisation, Scores
from semimodels.smoothing.additive import Backfit
from semimodels.smoothing.family import Bandwidths, Family
from semimodels.smoothing.local import LocalCurve, LocalPolynomial
from semimodels.smoothing.span import Span
from semimodels.smoothing.term import SmoothTerm

_FLAT = 50  # lengths of the index; a bandwidth this wide asks for a polynomial, which has no bias


def unbiased_degree(term: SmoothTerm, bw: Array, lengths: Array, deriv: int = 0) -> int:
    """The least degree whose smoothing bias is of smaller order than the term's own."""
    degree = max(term.degree, deriv)
    if (bw > _FLAT * lengths).all():
        return degree
    return min(degree + (1 if (degree - deriv) % 2 else 2), 3)


def spread(weights: Array, values: Array) -> Array:
    """Apply weights (m, K) over knots to each curve of values (K q, ...), giving (m q, ...)."""
    return (weights @ values.reshape(weights.shape[1], -1)).reshape(-1, *values.shape[1:])


class LinearCurves:
    """The smooths of `rest`, a response less `slopes` times estimated coefficients.

    `scores` gives the scores of a span's sums and then of the coefficients, which `bread` maps
    to the coefficients' errors.
    """

    def __init__(
        self,
        family: Family,
        bws: Bandwidths,
        rest: Array,
        slopes: Callable[[], Array],
        bread: Array,
        scores: Callable[[Span], Scores],
    ) -> None:
        self.family, self.bws, self.rest, self.bread = family, bws, rest, bread
        self._slopes, self._scores = slopes, scores
        self._fits: dict[tuple[int, ...], Backfit] = {}

    @cached_property
    def plain(self) -> Backfit:
        return self.family.binned(self.bws)

    @cached_property
    def scores(self) -> Scores:
        return self._scores(self.plain.span)

    @cached_property
    def _level(self) -> float:
        return float(self.rest.mean())

    @cached_property
    def _sums(self) -> Array:
        return self.plain.sums((self.rest - self._level)[:, None])[:, 0]

    @cached_property
    def _pull(self) -> Array:
        """How the coefficients' scores move the sums."""
        return self.plain.sums(self._slopes()) @ self.bread

    def knots(self, term: int) -> Sequence[Array]:
        return self.plain.span.bases[term].knots

    def _map(self, term: int, deriv: int, corrected: bool) -> Array:
        degrees = [spec.degree for spec in self.family.terms]
        degrees[term] = max(degrees[term], deriv)
        if corrected:
            lengths = [lattice.lengths for lattice in self.plain.lattices]
            each = enumerate(zip(self.family.terms, self.bws, lengths))
            degrees = [unbiased_degree(*parts, deriv * (j == term)) for j, parts in each]
        if degrees == [spec.degree for spec in self.family.terms]:
            return self.plain.curve_map(term, deriv)
        if (key := tuple(degrees)) not in self._fits:
            system = self.plain.system
            self._fits[key] = Backfit(system, self.family.lattices(system, degrees), self.bws)
        return self._fits[key].curve_map(term, deriv)

    def _values(self, term: int, deriv: int) -> Array:
        values = self._map(term, deriv, False) @ self._sums
        if not (term or deriv or self.family.absorb):
            values[:: self.family.terms[0].columns] += self._level
        return values

    @cached_property
    def fitted(self) -> tuple[KnotCurve | LocalCurve, ...]:
        family = self.family
        if family.exact:
            smoother = LocalPolynomial.from_sorted(family.terms[0], family.rows, self.bws[0][0])
            return (smoother.curve(self.rest),)
        each = enumerate(family.terms)
        return tuple(KnotCurve(tuple(self.knots(j)), self._values(j, 0).reshape(-1, t.columns)) for j, t in each)

    @cached_property
    def effects(self) -> tuple[Array, ...]:
        return self.plain.effect_values(self.rest) if self.family.absorb else ()

    def _linearise(self, estimate: Array, plain: Array, maps: Array) -> Linearisation:
        centre = estimate + (maps - plain) @ self._sums
        return Linearisation(centre, np.hstack([maps, -maps @ self._pull]), self.scores)

    def linearise(self, term: int, points: Array, estimate: Array, deriv: int, corrected: bool) -> Linearisation:
        weights = interpolation(self.knots(term), points).matrix
        plain, maps = (spread(weights, self._map(term, deriv, c)) for c in (False, corrected))
        return self._linearise(estimate.ravel(), plain, maps)

    def at(self, term: int, points: Array, deriv: int) -> tuple[Array, Linearisation]:
        if deriv:
            values = self._values(term, deriv).reshape(-1, self.family.terms[term].columns)
            estimate = KnotCurve(tuple(self.knots(term)), values)(points)
        else:
            estimate = self.fitted[term](points)
        return estimate, self.linearise(term, points, estimate, deriv, True)

    def average(self, term: int, loads: Array, deriv: int) -> tuple[Array, Linearisation]:
        estimate = loads @ self._values(term, deriv)
        plain, maps = (loads @ self._map(term, deriv, corrected) for corrected in (False, True))
        return estimate, self._linearise(estimate, plain, maps)

    def joint(self, loads: Sequence[Array]) -> Linearisation:
        plain, maps = (
            np.concatenate([self._map(j, 0, corrected)[rows] for j, rows in enumerate(loads)])
            for corrected in (False, True)
        )
        return self.with_coefficients(self._linearise(np.zeros(len(maps)), plain, maps), 0, False)

    def with_coefficients(self, linear: Linearisation, values: Array | float, first: bool) -> Linearisation:
        """Join the constant coefficients, centred on `values`, to a linearisation of curves."""
        own = np.hstack([np.zeros((len(self.bread), self.plain.span.size)), self.bread])
        order = slice(None, None, 1 if first else -1)
        centre = np.concatenate([values + np.zeros(len(own)), linear.centre][order])
        return Linearisation(centre, np.concatenate([own, linear.bread][order]), self.scores)
