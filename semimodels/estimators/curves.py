"""Inference for curves that are linear in the response."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from semimodels.arrays import Array, or_ones
from semimodels.design.record import Design
from semimodels.estimators.predictor import KnotCurve, interpolation
from semimodels.inference.covariance import Covariance
from semimodels.inference.scores import Linearisation, Scores
from semimodels.smoothing.additive import Backfit
from semimodels.smoothing.family import Bandwidths, Family
from semimodels.smoothing.local import LocalCurve
from semimodels.smoothing.span import Span

_CAP = 0.7
_FLAT = 50  # lengths of the index; a bandwidth this wide asks for a polynomial, which has no bias


def is_flat(index: Array, bw: Array) -> bool:
    return bool((bw > _FLAT * np.ptp(index, axis=0)).all())


def unbiased(design: Design, term: int, bw: Array, deriv: int = 0) -> tuple[int, Array]:
    """The degree and bandwidth of a fit whose smoothing bias is small beside its noise.

    The degree is the least whose bias is of smaller order than the term's own. The bandwidth is
    capped, since a criterion picks a very wide one whenever a bend is too slight to detect.
    """
    spec = design.smooths[term]
    degree, lengths = max(spec.degree, deriv), np.ptp(spec.index, axis=0)
    if is_flat(spec.index, bw):
        return degree, bw
    spread = np.sqrt([np.cov(z, fweights=design.counts, ddof=0) for z in spec.index.T])
    cap = (
        _CAP
        * np.minimum(lengths, 4 * spread)
        * design.nobs ** (-1 / (4 + len(bw)))
        / spec.kernel.width
    )
    return min(degree + (1 if (degree - deriv) % 2 else 2), 3), np.minimum(bw, cap)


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
        design: Design,
        family: Family,
        bws: Bandwidths,
        rest: Array,
        slopes: Callable[[], Array],
        bread: Array,
        scores: Callable[[Span], Scores],
    ) -> None:
        self.family, self.bws, self.rest, self.bread = family, bws, rest, bread
        self.design, self._slopes, self._scores = design, slopes, scores
        self._overlaps: dict[tuple[int, Covariance], float] = {}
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
        if not corrected and deriv <= self.family.terms[term].degree:
            return self.plain.curve_map(term, deriv)
        if (key := (term * bool(deriv), deriv, corrected)) not in self._fits:
            derivs, system = [deriv * (j == term) for j in range(len(self.bws))], self.plain.system
            degrees, bws = zip(
                *(
                    unbiased(self.design, j, bw, order)
                    if corrected
                    else (max(spec.degree, order), bw)
                    for j, (spec, bw, order) in enumerate(zip(self.family.terms, self.bws, derivs))
                )
            )
            self._fits[key] = Backfit(system, self.family.lattices(system, degrees), bws)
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
            return (family.local(self.bws).curve(self.rest),)
        each = enumerate(family.terms)
        return tuple(
            KnotCurve(tuple(self.knots(j)), self._values(j, 0).reshape(-1, t.columns))
            for j, t in each
        )

    @cached_property
    def effects(self) -> tuple[Array, ...]:
        return self.plain.effect_values(self.rest) if self.family.absorb else ()

    def _linearise(self, estimate: Array, plain: Array, maps: Array) -> Linearisation:
        centre = estimate + (maps - plain) @ self._sums
        return Linearisation(centre, np.hstack([maps, -maps @ self._pull]), self.scores)

    def linearise(
        self, term: int, points: Array, estimate: Array, deriv: int, corrected: bool
    ) -> Linearisation:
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

    def overlap(self, term: int, covariance: Covariance) -> float:
        spec, design, span = self.family.terms[term], self.design, self.plain.span
        if not covariance.dependent or is_flat(spec.index, self.bws[term]):
            return 0.0
        if (term, covariance) not in self._overlaps:
            # The sum of the smoother's weights between rows that the covariance links.
            ones = np.sqrt(or_ones(design.weights, len(self.rest)))
            links = covariance.excess(span, ones, design.counts)[span.parts[term]]
            self._overlaps[term, covariance] = max(
                float(np.vdot(self._map(term, 0, False), links)), 0
            )
        return self._overlaps[term, covariance]

    def joint(self, loads: Sequence[Array]) -> Linearisation:
        plain, maps = (
            np.concatenate([self._map(j, 0, corrected)[rows] for j, rows in enumerate(loads)])
            for corrected in (False, True)
        )
        return self.with_coefficients(self._linearise(np.zeros(len(maps)), plain, maps), 0, False)

    def with_coefficients(
        self, linear: Linearisation, values: Array | float, first: bool
    ) -> Linearisation:
        """Join the constant coefficients, centred on `values`, to a linearisation of curves."""
        own = np.hstack([np.zeros((len(self.bread), self.plain.span.size)), self.bread])
        order = slice(None, None, 1 if first else -1)
        centre = np.concatenate([values + np.zeros(len(own)), linear.centre][order])
        return Linearisation(centre, np.concatenate([own, linear.bread][order]), self.scores)
