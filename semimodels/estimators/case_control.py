"""The empirical likelihood of a density ratio on one set of weighted rows, and its solution.

With psi_i the ratio and d_i = 1 for a case, the log likelihood is the saddle point of
l = sum of k_i [d_i log psi_i - log(1 + lam (psi_i - 1))]. The solvers see F = -l.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from semimodels.arrays import Array, chunks, or_ones, scale_rows
from semimodels.emplike.dual import Dual, Status, solve_dual
from semimodels.emplike.equations import Equations
from semimodels.estimators.links import Link
from semimodels.exceptions import ConvergenceError
from semimodels.linalg import gram, sound_whitener

BARRIER = 1e-6
PRECISE = 1e-9  # the error in the index at which a logistic solve may stop


class Terms(NamedTuple):
    """One row's l and its derivatives in the index eta and in lam, before weighting."""

    value: Array
    chance: Array  # that the row is a case, given its covariates
    eta: Array
    information: Array  # the expectation of `curvature`
    curvature: Array  # minus the second derivative in eta
    lam: Any = None
    eta_lam: Any = None


def terms(link: Link, eta: Array, status: Array | float, lam: Array | float, both: bool) -> Terms:
    """The derivatives in lam are left out unless `both`."""
    log, slope, bend = link.expand(eta)
    log = np.minimum(log, 500) if log.max(initial=0) > 500 else log
    odds = np.exp(log)
    odds *= lam
    divisor = odds + (1 - lam)
    chance = np.divide(odds, divisor, out=odds)
    resid, variance, value = status - chance, 1 - chance, status * log
    variance *= chance
    value -= np.log(divisor, out=divisor)
    if link.exponential:
        found = Terms(value, chance, resid, variance, variance)
    else:
        information = variance * slope**2
        found = Terms(value, chance, resid * slope, information, information - resid * bend)
    if not both:
        return found
    spread = lam * (1 - lam)
    return found._replace(lam=(lam - chance) / spread, eta_lam=-slope * variance / spread)


@dataclass(eq=False)
class CaseControl(Equations):
    """The index is offset + theta'x. With `size` 0, lam is held at `share` (the dual EL)."""

    x: Array  # (m, rows)
    status: Array
    kernel: Array  # times any sampling weights
    link: Link
    share: Array | float
    offset: Array | float = 0.0
    counts: Array | None = None
    size: int = 0
    barrier: float = 0.0  # the weight of a logarithmic barrier at the edge of the link's domain

    calibrations = ("scaled", "chi2", "bootstrap")
    pivotal = False

    def __post_init__(self) -> None:
        self.rows, self.mass = len(self.status), scale_rows(self.kernel, self.counts)

    def _part(self, values: Array | float, rows: Array | slice) -> Array | float:
        return values[rows] if isinstance(values, np.ndarray) else values

    def _lam(self, lam: Array, rows: slice = slice(None)) -> Array | float:
        """The multiplier is a shift from `share`."""
        return self._part(self.share, rows) + sum(lam.tolist())

    def index(self, theta: Array, rows: slice = slice(None)) -> Array:
        out = theta @ self.x[:, rows]
        out += self._part(self.offset, rows)
        return out

    def terms(self, theta: Array, lam: Array, rows: slice = slice(None)) -> Terms:
        return terms(
            self.link,
            self.index(theta, rows),
            self.status[rows],
            self._lam(lam, rows),
            self.size > 0,
        )

    def _edge(self, theta: Array) -> tuple[float, Array, Array]:
        slack, slope = self.link.slack(self.index(theta))
        mass, rows = (
            scale_rows(self.barrier * np.ones(self.rows), self.counts),
            self.x * (slope / slack),
        )
        return -mass @ np.log(slack), -rows @ mass, rows * mass @ rows.T

    def derivatives(self, theta: Array, lam: Array) -> tuple[float, Array, Array]:
        r, value = self.size, 0.0
        gradient, hessian = np.zeros(r + len(theta)), np.zeros((r + len(theta),) * 2)
        for part in chunks(self.rows, len(theta)):
            x, mass, found = self.x[:, part], self.mass[part], self.terms(theta, lam, part)
            value -= mass @ found.value
            gradient[r:] -= x @ (mass * found.eta)
            hessian[r:, r:] += gram(x.T, mass * found.curvature)
            if r:
                gradient[0] -= mass @ found.lam
                hessian[0, 0] -= mass @ found.lam**2
                hessian[0, 1:] -= x @ (mass * found.eta_lam)
        if self.barrier:
            edge = self._edge(theta)
            value, gradient[r:], hessian[r:, r:] = (
                value + edge[0],
                gradient[r:] + edge[1],
                hessian[r:, r:] + edge[2],
            )
        hessian[r:, :r] = hessian[:r, r:].T
        return value, gradient, hessian

    def project_scores(self, theta: Array, lam: Array, matrix: Array) -> Array:
        out, r = np.empty((matrix.shape[1], self.rows)), self.size
        for part in chunks(self.rows, len(theta)):
            found, own = self.terms(theta, lam, part), out[:, part]
            np.multiply(matrix[r:].T @ self.x[:, part], found.eta * -self.kernel[part], out=own)
            if r:
                own -= np.outer(matrix[0], found.lam * self.kernel[part])
        return out.T

    @np.errstate(all="ignore")
    def dual(self, theta: Array, start: Array | None = None) -> Dual:
        log = self.link.expand(self.index(theta))[0]
        edge = 2 * self._edge(theta)[0] if self.barrier else 0.0
        if np.isnan(log + edge).any():
            return Dual.failure(self.size, Status.OUTSIDE_HULL)
        if not self.size:
            value = -2 * self.mass @ self.terms(theta, np.zeros(0)).value
            return Dual(value + edge, np.zeros(0), Status.CONVERGED)
        found = solve_dual(np.expm1(log), self.mass, np.atleast_1d(self.share))
        statistic = edge + found.statistic - 2 * (self.mass * self.status) @ log
        return Dual(statistic, found.multiplier - self.share, found.status)

    def probabilities(self, theta: Array, lam: Array) -> Array:
        """The controls' distribution."""
        out = self.mass * (1 - self.terms(theta, lam).chance) / (1 - self._lam(lam))
        return out / out.sum()

    def resampling_mass(self, theta: Array, lam: Array) -> Array:
        return or_ones(self.counts, self.rows)

    def resample(self, rows: Array, counts: Array) -> "CaseControl":
        share, offset = (self._part(values, rows) for values in (self.share, self.offset))
        return CaseControl(
            self.x[:, rows],
            self.status[rows],
            self.kernel[rows],
            self.link,
            share,
            offset,
            counts,
            self.size,
            self.barrier,
        )

    def softened(self, amount: float) -> "CaseControl":
        """Pull each status a little towards the share, which keeps the solution finite."""
        status = self.status + amount * (self.share - self.status)
        return replace(self, status=status, barrier=amount * self.link.bounded)

    def information(self, theta: Array, lam: Array) -> Array:
        """The expected Hessian of F in theta."""
        return gram(self.x.T, self.mass * self.terms(theta, lam).information)

    def leverage(self, theta: Array, lam: Array) -> Array:
        inverse = np.linalg.inv(self.information(theta, lam))
        weights = self.kernel * self.terms(theta, lam).information
        return weights * np.einsum("ji,ji->i", inverse @ self.x, self.x)


def _newton_step(gradient: Array, hessian: Array, negative: int) -> Array | None:
    """None unless the Hessian has so many `negative` eigenvalues, and the rest are positive."""
    if not negative and (white := sound_whitener(hessian)) is not None:
        return -white @ (gradient @ white)
    values, axes = np.linalg.eigh(hessian)
    proper = (values[:negative] < 0).all() and (values[negative:] > 1e-15 * values[-1]).all()
    return axes @ (gradient @ axes / -values) if proper else None


@np.errstate(all="ignore")
def ascend(
    problem: CaseControl, start: Array, iterations: int = 40, error: float = PRECISE
) -> Array | None:
    """Newton's method for the point (any shift in lam, theta); None if it finds none.

    The columns are orthonormal under the weights, so a step's length measures the change in the
    index. Under separation that never shrinks, however flat the likelihood becomes.
    """
    r, point, unit, last = problem.size, start, np.sqrt(problem.mass.sum()), 0.0
    value, gradient, hessian = problem.derivatives(point[r:], point[:r])
    for _ in range(iterations):
        if not np.isfinite(value + hessian.sum()):
            return None
        step = _newton_step(gradient, hessian, r)
        proper = step is not None
        if not proper and (r or problem.link.exponential):
            return None
        if step is None:
            edge = problem._edge(point)[2] if problem.barrier else 0
            matrix = problem.information(point, point[:0]) + edge
            step = -np.linalg.lstsq(matrix, gradient, 1e-15)[0]
        size = np.sqrt(step[r:] @ step[r:]) / unit
        # A logistic likelihood converges quadratically, so the size of the next step is known,
        # unless a few rows are still on the move.
        negligible = (
            problem.link.exponential
            and size**3 < error * min(last, 1) ** 2
            and np.abs(step[r:] @ problem.x).max() ** 2 < 1e3 * error
        )
        if proper and (negligible or size < 1e-6 and abs(gradient @ step) < 1e-7):
            found = point + step
            if not problem.link.bounded or np.isfinite(problem.dual(found[r:]).statistic):
                return found
        for length in (0.5**halvings for halvings in range(30)):
            moved = point + length * step
            trial = problem.derivatives(moved[r:], moved[:r])
            inside = not r or 0 < problem.share + moved[0] < 1
            # A step that lands almost on the bound would take very many more to leave it.
            inside = inside and np.abs(trial[2]).max() < 200 * np.abs(hessian).max()
            if inside and np.isfinite(trial[0]) and (r or trial[0] <= value + 1e-12 * unit**2):
                break
        else:
            return None
        point, (value, gradient, hessian), last = moved, trial, size * (length == 1)
    return None


class Saddle(NamedTuple):
    theta: Array
    lam: float
    free: bool  # whether lam solves its own equation; if not, it is the share of cases
    boundary: bool  # whether some row's ratio is held at zero


def solve(problem: CaseControl, start: Array, error: float) -> Saddle | None:
    """Solve a problem whose lam is held at the share of cases, then free lam where that matters."""
    theta, boundary = ascend(problem, start, 15 if problem.link.bounded else 40, error), False
    share = float(problem.share)
    if theta is None and not problem.link.bounded:
        return None
    if theta is not None and problem.link.exponential:
        return Saddle(theta, share, True, False)
    if theta is None:  # the maximum may lie where a control's ratio is zero: approach from inside
        theta, boundary = start, True
        for amount in np.geomspace(0.01, BARRIER, 5):
            if theta is not None:
                theta, before = ascend(replace(problem, barrier=amount), theta, 80), theta
        if theta is None or np.linalg.norm(theta - before) > 0.3 * np.sqrt(problem.mass.sum()):
            return None  # still moving, so it is running off to infinity
    saddle = replace(problem, barrier=BARRIER * boundary, size=1)
    point = ascend(saddle, np.append(0, theta))
    if point is not None:
        # Where psi is nearly 1 everywhere, the data say nothing about lam, and it stays held.
        response = np.linalg.inv(saddle.derivatives(point[1:], point[:1])[2])[:, :1]
        rows = saddle.project_scores(point[1:], point[:1], response)[:, 0]
        rows += problem.kernel * (problem.status - share) / problem.mass.sum()
        if scale_rows(rows, problem.counts) @ rows < (0.5 * min(share, 1 - share)) ** 2:
            return Saddle(point[1:], share + point[0], True, boundary)
    return Saddle(theta, share, False, boundary)


def softened_fit(
    x: Array, status: Array, weights: Array, counts: Array | None, link: Link, share: Array | float
) -> tuple[CaseControl, Array]:
    """A rough fit that always exists, for pilots and null models. `x` must be orthonormal."""
    problem = CaseControl(x, status, weights, link, share, counts=counts)
    theta = ascend(problem.softened(0.1 * len(x) / problem.nobs), np.zeros(len(x)), 100)
    if theta is None:
        raise ConvergenceError("the pilot fit of the density ratio did not converge")
    return problem, theta
