"""Tests, intervals and regions from estimating equations."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from semimodels.arrays import Array
from semimodels.emplike.calibration import Calibration, bootstrap_statistics
from semimodels.emplike.composite import Adjusted
from semimodels.emplike.dual import Status
from semimodels.emplike.equations import Equations
from semimodels.emplike.limits import distances
from semimodels.emplike.newton import Peak
from semimodels.emplike.profile import find_peak, restrict
from semimodels.exceptions import ConvergenceWarning, SpecificationError, check_count, check_level
from semimodels.linalg import quadratic_form, root, whitener


@dataclass(frozen=True)
class ELTest:
    """The outcome of an empirical-likelihood test. It unpacks as `statistic, pvalue`.

    Attributes
    ----------
    statistic : float
        -2 log R, whatever the calibration: inf outside the convex hull, NaN if the solve failed.
    pvalue : float
    df : int
        The number of restrictions.
    status : {"converged", "outside_hull", "not_converged"}
    calibration : str
    nuisance_params : array_like
        All the parameters, at their best values under the hypothesis, as in statsmodels.
    weights : array_like
        The probability that the solution gives to each row, or to each cluster.
    """

    statistic: float
    pvalue: float
    df: int
    status: Status
    calibration: str
    # Thunks, since most tests are never asked for these, and labelling them takes time.
    _params: Callable[[], Any] = field(repr=False)
    _weights: Callable[[], Any] = field(repr=False)
    _unpacked: tuple[str, ...] = field(default=("statistic", "pvalue"), repr=False)

    @cached_property
    def nuisance_params(self) -> Any:
        return self._params()

    @cached_property
    def weights(self) -> Any:
        return self._weights()

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._unpacked)

    def __len__(self) -> int:
        return len(self._unpacked)

    def __getitem__(self, position: int | slice) -> Any:
        return tuple(self)[position]

    def __str__(self) -> str:
        return (
            f"EL test: -2 log R = {self.statistic:.4f}, df = {self.df}, p = {self.pvalue:.4g} "
            f"({self.calibration} calibration, {self.status})"
        )


class EmpiricalLikelihood:
    """Empirical-likelihood inference for the parameters of some estimating equations.

    Parameters
    ----------
    equations : Equations
    start : array_like, shape (p,)
        The estimate, or a value near it.
    covariance : ndarray, optional
        The covariance that the scaled calibration matches. The default is the sandwich
        times n / (n - p).
    df : float, optional
        The denominator degrees of freedom of the scaled calibration. The default is n - p.
    dependent : bool or array of bool
        Whether the rows are dependent, in which case `covariance` scales every calibration.
        An array says so for each parameter.
    origin, basis : ndarray, optional
        Report on ``origin + basis @ theta``, and not on the equations' own theta.

    Examples
    --------
    >>> from semimodels.emplike import FunctionEquations
    >>> x = np.array([0.2, 0.5, 0.6, 1.1, 1.4, 2.3, 2.9, 4.8])
    >>> mean = EmpiricalLikelihood(FunctionEquations(lambda mu: x - mu, [1.0]), [1.0])
    >>> mean.intervals(calibration="chi2").round(3)
    array([[0.933, 2.913]])
    """

    def __init__(
        self,
        equations: Equations,
        start: ArrayLike,
        *,
        covariance: Array | None = None,
        df: float | None = None,
        dependent: bool | Array = False,
        origin: Array | None = None,
        basis: Array | None = None,
    ) -> None:
        self.equations, self.dependent = equations, dependent
        self.peak = find_peak(equations, np.atleast_1d(np.asarray(start, dtype=float)))
        size = len(self.peak.theta)
        self.basis = np.eye(size) if basis is None else basis
        self.origin = np.zeros(len(self.basis)) if origin is None else origin
        self.df = equations.nobs - size if df is None else df
        self.implied = self.basis @ self.peak.covariance @ self.basis.T
        self.covariance = (
            covariance
            if covariance is not None
            else (self.implied * equations.nobs / max(equations.nobs - size, 1))
        )
        self.params = self._report(self.peak.theta)

    def _report(self, theta: Array) -> Array:
        return self.origin + self.basis @ theta

    def overidentification(self) -> tuple[float, int, float]:
        """The statistic, degrees of freedom and chi-squared p-value of the surplus equations."""
        surplus = self.equations.size - len(self.peak.theta)
        return self.peak.statistic, surplus, float(special.chdtrc(surplus, self.peak.statistic))

    @cached_property
    def _adjusted(self) -> tuple[Equations, Peak]:
        equations = Adjusted(self.equations)
        return equations, find_peak(equations, self.peak.theta)

    def _problem(self, calibration: Calibration) -> tuple[Equations, Peak]:
        return self._adjusted if calibration.name == "adjusted" else (self.equations, self.peak)

    def _calibration(self, calibration: Calibration | str | None) -> Calibration:
        chosen = Calibration.of(calibration)
        if chosen.name not in self.equations.calibrations:
            raise SpecificationError(
                f"calibration={chosen.name!r} does not apply to this model and hypothesis; "
                f"use one of {', '.join(map(repr, self.equations.calibrations))}"
            )
        return chosen

    def _factor(self, calibration: Calibration, rows: Array, gap: Array) -> float:
        """The multiplier that gives the statistic the spread of `covariance` along `gap`."""
        if calibration.name == "bootstrap" and not self.equations.pivotal or not gap.any():
            return 1.0
        if calibration.name != "scaled" and not (rows * self.dependent).any():
            return 1.0
        forms = [quadratic_form(gap, rows @ v @ rows.T) for v in (self.covariance, self.implied)]
        return forms[0] / forms[1] if forms[1] > 0 else np.nan

    def _draws(self, calibration: Calibration, rows: list[Array]) -> list[Array | None]:
        if calibration.name != "bootstrap":
            return [None] * len(rows)
        own = [each @ self.basis for each in rows]
        return list(bootstrap_statistics(self.equations, self.peak, own, calibration).T)

    def _rows(self, rows: ArrayLike | None) -> Array:
        if rows is None:
            return np.eye(len(self.params))
        matrix = np.atleast_2d(np.asarray(rows, dtype=float))
        if matrix.shape[1:] != self.params.shape or not np.isfinite(matrix).all():
            raise SpecificationError(f"each restriction needs {len(self.params)} finite numbers")
        return matrix

    def test(
        self,
        values: ArrayLike,
        rows: ArrayLike | None = None,
        *,
        calibration: Calibration | str | None = None,
    ) -> ELTest:
        """Test that `rows` (q, p) times the parameters equals `values`; by default, all of them."""
        chosen, rows = self._calibration(calibration), self._rows(rows)
        values = np.atleast_1d(np.asarray(values, dtype=float))
        if values.shape != rows.shape[:1] or not np.isfinite(values).all():
            raise SpecificationError(f"the hypothesis needs {len(rows)} finite values")
        own, goals = rows @ self.basis, values - rows @ self.origin
        scaled = own * self.peak.scale[self.equations.size :]
        if not own.any() or len(own) > 1 and len(whitener(scaled @ scaled.T, 1e-15).T) < len(own):
            raise SpecificationError("the restrictions are empty, repeated or contradictory")
        found = restrict(self.equations, self.peak, own, goals)
        statistic = referred = float(np.maximum(found.dual.statistic - self.peak.statistic, 0))
        if chosen.name == "adjusted":
            equations, peak = self._adjusted
            referred = restrict(equations, peak, own, goals).dual.statistic - peak.statistic
        if np.isnan(statistic + referred):
            warnings.warn("the EL test did not converge; it is NaN", ConvergenceWarning, 2)
        if np.isfinite(referred):
            referred = max(referred, 0) * self._factor(chosen, rows, rows @ self.params - values)
        pvalue = chosen.pvalue(referred, len(rows), self.df, self._draws(chosen, [rows])[0])
        theta = found.theta if found.converged else np.full(len(found.theta), np.nan)
        return ELTest(
            statistic,
            pvalue,
            len(rows),
            found.dual.status,
            chosen.name,
            partial(self._report, theta),
            partial(self.equations.probabilities, theta, found.dual.multiplier),
        )

    def _reach(self, calibration: Calibration, rays: Array, cutoffs: Array) -> tuple[Array, Array]:
        """The distance along each ray, and the parameters from which it is measured."""
        equations, peak = self._problem(calibration)
        found = distances(equations, peak, rays @ self.basis, cutoffs)
        if missed := np.isnan(found).sum():
            message = f"{missed} EL limits could not be brought to the cut-off; they are NaN"
            warnings.warn(message, ConvergenceWarning, 3)
        return found, self._report(peak.theta)

    def cutoffs(
        self,
        rows: ArrayLike | None = None,
        alpha: float = 0.05,
        *,
        calibration: Calibration | str | None = None,
    ) -> Array:
        """The value of the statistic at the ends of each row's interval."""
        check_level("alpha", alpha)
        chosen, rows = self._calibration(calibration), self._rows(rows)
        each = list(rows[:, None])
        return np.array(
            [
                chosen.critical(alpha, 1, self.df, draws) / self._factor(chosen, row, np.ones(1))
                for row, draws in zip(each, self._draws(chosen, each))
            ]
        )

    def intervals(
        self,
        rows: ArrayLike | None = None,
        alpha: float = 0.05,
        *,
        calibration: Calibration | str | None = None,
    ) -> Array:
        """The limits (k, 2) for each of `rows` (k, p) times the parameters, or for each one."""
        chosen, rows = self._calibration(calibration), self._rows(rows)
        cutoffs = np.tile(self.cutoffs(rows, alpha, calibration=chosen), 2)
        found, centre = self._reach(chosen, np.concatenate([-rows, rows])[:, None], cutoffs)
        return (rows @ centre)[:, None] + found.reshape(2, -1).T * [-1, 1]

    def region(
        self,
        rows: ArrayLike,
        alpha: float = 0.05,
        points: int = 64,
        *,
        calibration: Calibration | str | None = None,
    ) -> Array:
        """`points` points (points, 2) around the joint region for two `rows`."""
        check_level("alpha", alpha)
        check_count("points", points, 3, 2000)
        chosen, rows = self._calibration(calibration), self._rows(rows)
        shape = root(rows @ self.implied @ rows.T)
        if shape.shape != (2, 2):
            raise SpecificationError("a region needs two distinct parameters")
        angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
        turns = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]])
        directions = turns[0].T @ shape.T
        critical = chosen.critical(alpha, 2, self.df, self._draws(chosen, [rows])[0])
        cutoffs = np.array([critical / self._factor(chosen, rows, gap) for gap in directions])
        rays = turns.transpose(2, 0, 1) @ np.linalg.solve(shape, rows)
        found, centre = self._reach(chosen, rays, cutoffs)
        return rows @ centre + found[:, None] * directions

    def profile(
        self, row: ArrayLike, values: ArrayLike, *, calibration: Calibration | str | None = None
    ) -> Array:
        """The statistic that `cutoffs` refers to, where one row takes each of `values`."""
        equations, peak = self._problem(self._calibration(calibration))
        rows = self._rows(row)
        goals = np.reshape(values, (-1, 1)) - rows @ self.origin
        found = [restrict(equations, peak, rows @ self.basis, goal) for goal in goals]
        return np.maximum([solution.dual.statistic - peak.statistic for solution in found], 0)
