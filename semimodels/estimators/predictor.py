"""A fitted mean, as a function of new rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from semimodels.arrays import Array, side_by_side
from semimodels.design.record import Design
from semimodels.estimators.links import Link
from semimodels.smoothing.basis import Basis
from semimodels.smoothing.local import LocalCurve

_COMPACT_KNOTS = 4_000


def interpolation(knots: Sequence[Array], points: Array, by: Array | None = None) -> Basis:
    """The basis at `points` (m, d). Beyond the knots, a curve keeps its last value."""
    low, high = ([at[end] for at in knots] for end in (0, -1))
    return Basis(knots, np.clip(points, low, high), by)


@dataclass(frozen=True)
class KnotCurve:
    """Curves that are straight between knots."""

    knots: tuple[Array, ...]
    values: Array  # (K, q)

    def __call__(self, points: Array) -> Array:
        return interpolation(self.knots, points).combine(self.values)


def mean_and_slopes(design: Design, coefficients: Array) -> tuple[Array, Array]:
    """The parametric part of the mean, and its derivatives: nl()'s parameters come first."""
    if (term := design.nonlinear) is None:
        return design.exog @ coefficients, design.exog
    own, linear = np.split(coefficients, [len(term.names)])
    value, slopes = term.function.linearise(own, term.data)
    return value + design.exog @ linear, side_by_side([slopes, design.exog])


def linearised(design: Design, own: Array) -> Array:
    """nl()'s derivatives, then the response less nl()."""
    assert design.nonlinear is not None
    value, slopes = design.nonlinear.function.linearise(own, design.nonlinear.data)
    return side_by_side([slopes, design.endog - value])


@dataclass(frozen=True)
class Predictor:
    coefficients: Array
    curves: tuple[KnotCurve | LocalCurve, ...]
    ranges: tuple[Array, ...]  # (2, d) for each term
    effects: tuple[Array, ...] = ()  # each fixed effect's value at each level
    link: Link | None = None

    def index(self, design: Design) -> Array:
        """The mean before any link."""
        out = mean_and_slopes(design, self.coefficients)[0]
        for curve, term in zip(self.curves, design.smooths):
            values = curve(term.index)
            out += values[:, 0]
            if term.by is not None:
                out += np.einsum("ij,ij->i", values[:, 1:], term.by)
        for values, codes in zip(self.effects, design.absorb):
            out += values[codes]
        return out

    def compact(self) -> "Predictor":
        """A predictor that keeps no rows of data."""
        curves = []
        for curve in self.curves:
            if isinstance(curve, LocalCurve):
                knots = curve.outline(_COMPACT_KNOTS)
                curve = KnotCurve((knots,), curve(knots[:, None]))
            curves.append(curve)
        return replace(self, curves=tuple(curves))


def index_ranges(design: Design) -> tuple[Array, ...]:
    return tuple(np.array([t.index.min(axis=0), t.index.max(axis=0)]) for t in design.smooths)
