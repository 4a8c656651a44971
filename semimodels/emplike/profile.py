"""The guarded search over nuisance parameters, for cases that defeat plain Newton steps."""

from dataclasses import dataclass

import numpy as np

from semimodels.arrays import Array
from semimodels.emplike import newton
from semimodels.emplike.dual import Dual, Status
from semimodels.emplike.equations import Equations
from semimodels.emplike.newton import Peak
from semimodels.exceptions import ConvergenceError
from semimodels.linalg import whitener


@dataclass(frozen=True)
class Solution:
    """The best parameters that meet some restrictions."""

    theta: Array
    dual: Dual

    @property
    def converged(self) -> bool:
        return self.dual.status is Status.CONVERGED


@np.errstate(all="ignore")
def descend(equations: Equations, theta: Array, free: Array, budget: int = 120) -> Solution:
    """Lower the statistic along the columns of `free`, solving the dual at every step."""
    r, dual = equations.size, equations.dual(theta, np.zeros(equations.size))
    if dual.status is not Status.CONVERGED or not free.shape[1]:
        return Solution(theta, dual)
    while budget > 0:
        _, gradients, hessians = equations.system(np.concatenate([dual.multiplier, theta])[None])
        assert hessians is not None
        if not np.isfinite(hessians).all():
            break
        white = whitener(-hessians[0, :r, :r], 1e-13)
        coupling = white.T @ hessians[0, :r, r:] @ free
        spread, axes = np.linalg.eigh(coupling.T @ coupling + free.T @ hessians[0, r:, r:] @ free)
        # Far from the peak the profile is not convex; absolute values keep the step downhill.
        spread = np.maximum(np.abs(spread), 1e-12 * np.abs(spread).max() + 1e-300)
        slope = gradients[0, r:] @ free
        step = -axes @ (slope @ axes / spread)
        decrement = -slope @ step
        if decrement < 1e-11 * (1 + abs(dual.statistic)):
            return Solution(theta, dual)
        for length in 0.4 ** np.arange(14):
            moved, budget = theta + length * free @ step, budget - 1
            trial = equations.dual(moved, dual.multiplier + length * white @ coupling @ step)
            if trial.statistic < dual.statistic - 1e-4 * length * decrement:
                theta, dual = moved, trial
                break
        else:
            if decrement < 1e-7 * (1 + abs(dual.statistic)):  # rounding hides any further gain
                return Solution(theta, dual)
            break
    return Solution(theta, Dual.failure(r, Status.NOT_CONVERGED))


@np.errstate(all="ignore")
def find_peak(equations: Equations, start: Array) -> Peak:
    """Maximise the empirical likelihood from a consistent estimate."""
    try:
        peak, distance = Peak.at(equations, np.concatenate([np.zeros(equations.size), start]))
        if distance < 1e-6:
            return peak
        found = descend(equations, start, np.diag(peak.scale[equations.size :]))
        if found.dual.status is Status.OUTSIDE_HULL:  # a rough start: follow the linearisation
            for _ in range(30):
                gradient = equations.system(peak.point[None], False)[1][0]
                start = peak.theta - gradient @ peak.response
                peak, _ = Peak.at(equations, np.concatenate([np.zeros(equations.size), start]))
            found = descend(equations, start, np.diag(peak.scale[equations.size :]))
        if found.converged:
            return Peak.at(equations, np.concatenate([found.dual.multiplier, found.theta]))[0]
    except np.linalg.LinAlgError:
        pass
    raise ConvergenceError(
        "the empirical likelihood has no maximum near the estimate: the equations contradict "
        "each other, or there are too few rows or clusters for them"
    )


def _follow(equations: Equations, peak: Peak, move: Array, free: Array) -> Solution:
    """Walk from the peak to peak + `move`, staying inside the hull."""
    theta, done, stride, found = peak.theta, 0.0, 0.5, None
    direction, failures = move, 0
    for _ in range(40):
        stride = min(stride, 1 - done)
        found = descend(equations, theta + stride * direction, free, 40)
        if found.converged:
            direction = (found.theta - theta) / stride
            theta, done, stride = found.theta, done + stride, 1.5 * stride
            if done > 1 - 1e-12:
                return found
        else:
            stride, failures = stride / 3, failures + (found.dual.status is Status.NOT_CONVERGED)
            if stride < 1e-3 * done or stride < 1e-9 or failures > 2:
                return found
    return Solution(theta, Dual.failure(equations.size, Status.NOT_CONVERGED))


def is_remote(equations: Equations, statistic: Array | float) -> Array:
    """Whether a statistic is large enough, for the sample, that the profile may have rivals."""
    return ~(np.asarray(statistic) < equations.nobs / 10)


def restrict(
    equations: Equations, peak: Peak, rows: Array, goals: Array, thorough: bool = True
) -> Solution:
    """Minimise the statistic subject to `rows` (q, p) times theta = `goals`.

    Unless `thorough`, the first local minimum will do.
    """
    r, (q, p) = equations.size, rows.shape
    scale = peak.scale[r:]
    if q == p:
        theta = scale * np.linalg.solve(rows * scale, goals)
        return Solution(theta, equations.dual(theta))
    points, statistics = newton.solve(equations, peak, rows[None], goals[None])
    found = []
    if np.isfinite(statistics[0]):
        dual = Dual(statistics[0] + peak.statistic, points[0, :r], Status.CONVERGED)
        found.append(Solution(points[0, r:], dual))
        if not thorough or not is_remote(equations, statistics[0]):
            return found[0]

    free = scale[:, None] * np.linalg.svd(rows * scale)[2][q:].T
    gap = goals - rows @ peak.theta
    moves = [
        metric @ rows.T @ np.linalg.lstsq(rows @ metric @ rows.T, gap)[0]
        for metric in (peak.covariance, np.eye(p))
    ]
    moves = [move for move in moves if np.allclose(rows @ move, gap, rtol=1e-7, atol=0)] or moves[
        1:
    ]
    small = (
        thorough and equations.rows < 2000
    )  # rival minima matter little in a large sample, and cost much
    for move in moves:
        if small or not any(solution.converged for solution in found):
            found.append(descend(equations, peak.theta + move, free))
    if (small and equations.rows < 100) or not any(solution.converged for solution in found):
        found.append(_follow(equations, peak, moves[0], free))
    solved = [solution for solution in found if solution.converged]
    return min(solved, key=lambda solution: solution.dual.statistic) if solved else found[-1]
