"""Inference for the curves of a density ratio, from exact local fits."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from semimodels.arrays import Array, distinct
from semimodels.estimators.case_control import PRECISE
from semimodels.estimators.curves import spread, unbiased
from semimodels.estimators.predictor import interpolation
from semimodels.estimators.ratio_windows import Local, RatioWindows
from semimodels.inference.covariance import Covariance
from semimodels.inference.scores import Linearisation, Pieces, Sample, Scores
from semimodels.smoothing.knots import choose_knots

# Rows, beyond which windows are slow enough to be worth saving.
_MEDIUM, _LARGE = 2_000, 20_000


def lattice(windows: RatioWindows) -> Array:
    """The points between which fitted curves are interpolated."""
    values, nobs = distinct(windows.rows.z), windows.design.nobs
    if nobs <= _LARGE and len(values) <= 60:
        return values
    low, high = values[[len(values) // 200, -1 - len(values) // 200]]
    per_bandwidth = 8 if nobs <= _MEDIUM else 4 if nobs <= _LARGE else 3
    count = per_bandwidth * (high - low) / (windows.bw * windows.kernel.width)
    return choose_knots(values, int(np.clip(count, 2 * nobs**0.2 + 16, 200)))


class RatioCurves:
    """`constants` (n, p) has each row's effect on the constant coefficients."""

    def __init__(
        self, windows: RatioWindows, constants: Array, leverage: Array, rank: float
    ) -> None:
        self.windows, self.constants, self.leverage, self.rank = windows, constants, leverage, rank
        self._tables: dict[int, tuple[Array, Linearisation]] = {}

    def _samples(
        self, fits: Sequence[Local], deriv: int, status: float | None
    ) -> tuple[Sample, Array]:
        each = [self.windows.linearise(local, deriv, status) for local in fits]
        pieces = Pieces(self.windows.rows.order, [(start, rows) for start, rows, _ in each])
        ones = np.ones(len(self.constants))
        constants = self.constants if status is None else self.constants * np.sqrt(0.5)
        sample = Sample(constants, ones, self.leverage, self.windows.design.counts, span=pieces)
        return sample, np.concatenate([slopes[:-1] for *_, slopes in each])

    def values(self, fits: Sequence[Local], deriv: int = 0) -> Array:
        return np.array([self.windows.pick(local, deriv) @ local.coefficients for local in fits])

    def linearise(self, fits: Sequence[Local], deriv: int = 0) -> Linearisation:
        """Of the curves in each window, then of the constants, whose centre is left at zero."""
        sample, slopes = self._samples(fits, deriv, None)
        size, constants = slopes.shape
        bread = np.eye(size + constants)
        bread[:size, size:] = slopes
        scores = Scores(
            (sample,),
            self.windows.design.nobs,
            self.rank,
            expected=lambda: tuple(self._samples(fits, deriv, status)[0] for status in (0.0, 1.0)),
        )
        return Linearisation(
            np.append(self.values(fits, deriv), np.zeros(constants)), bread, scores
        )

    def corrected(
        self, points: Array, plain: list[Local], deriv: int, error: float = PRECISE
    ) -> list[Local]:
        """The fits that allow for the smoothing bias of the `plain` ones."""
        degree, (bw,) = unbiased(self.windows.design, 0, np.array([self.windows.bw]), deriv)
        return (
            self.windows.released(plain)
            if (degree, bw) == (plain[0].degree, self.windows.bw)
            else self.windows.fit_all(points, degree, bw, True, error)
        )

    def _exact(self, points: Array, deriv: int) -> tuple[Array, Linearisation]:
        degree = max(self.windows.design.smooths[0].degree, deriv)
        fits = (
            self.fitted
            if points is self._knots and not deriv
            else self.windows.fit_all(points, degree)
        )
        better = self.corrected(
            points, fits, deriv, self._error if points is self._knots else PRECISE
        )
        return self.values(fits, deriv), self.linearise(better, deriv)

    @cached_property
    def _knots(self) -> Array:
        return lattice(self.windows)

    @property
    def _error(self) -> float:
        """Large windows stop a step early on the lattice, where interpolation errs far more."""
        return 1e-5 if self.windows.design.nobs > _LARGE else PRECISE

    @cached_property
    def fitted(self) -> list[Local]:
        return self.windows.fit_all(
            self._knots, self.windows.design.smooths[0].degree, error=self._error
        )

    def knots(self, term: int) -> Sequence[Array]:
        return (self._knots,)

    def _table(self, deriv: int) -> tuple[Array, Linearisation]:
        if deriv not in self._tables:
            self._tables[deriv] = self._exact(self._knots, deriv)
        return self._tables[deriv]

    def average(self, term: int, loads: Array, deriv: int) -> tuple[Array, Linearisation]:
        values, linear = self._table(deriv)
        centre, bread = loads @ linear.centre[: values.size], loads @ linear.bread[: values.size]
        return loads @ values.ravel(), replace(linear, centre=centre, bread=bread)

    def at(self, term: int, points: Array, deriv: int) -> tuple[Array, Linearisation]:
        if len(points) > len(self._knots):
            weights = interpolation((self._knots,), points).matrix
            size = len(self._knots) * len(self.windows.names)
            values, linear = self.average(term, spread(weights, np.eye(size)), deriv)
            return values.reshape(len(points), -1), linear
        values, linear = self._exact(np.clip(points[:, 0], *self._knots[[0, -1]]), deriv)
        return values, linear.take(slice(values.size))

    def overlap(self, term: int, covariance: Covariance) -> float:
        return 0.0

    def joint(self, loads: Sequence[Array]) -> Linearisation:
        values, linear = self._table(0)
        rows = np.concatenate([loads[0], np.arange(values.size, len(linear.centre))])
        shift = linear.centre - np.append(values, np.zeros(self.constants.shape[1]))
        return replace(linear, centre=shift[rows], bread=linear.bread[rows])
