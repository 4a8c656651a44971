"""Newton's method in the multiplier and the parameters at once, for many problems together.

This is the quick path. It reports which problems it solved, and `profile` takes the rest.
"""

from dataclasses import dataclass

import numpy as np

from semimodels.arrays import Array
from semimodels.emplike.equations import Equations

_TOLERANCE = 1e-8  # in standard errors
_ITERATIONS = 24


@dataclass(frozen=True)
class Peak:
    """The maximum of the empirical likelihood, and its shape there."""

    point: Array  # (r + p,) the multiplier, then the parameters
    statistic: float  # -2 log R; zero unless there are more equations than parameters
    response: Array  # (r + p, p) the columns of the inverse Hessian that belong to parameters
    scale: Array  # (r + p,) a typical change in each coordinate

    @classmethod
    def at(cls, equations: Equations, point: Array) -> tuple["Peak", float]:
        """Describe a point, and say how many standard errors it lies from being stationary."""
        r = equations.size
        value, gradient, hessians = equations.system(point[None])
        assert hessians is not None
        inverse = np.linalg.inv(hessians[0])
        spread = np.concatenate([-hessians[0].diagonal()[:r], inverse.diagonal()[r:]])
        scale = np.sqrt(np.where(spread > 0, spread, 1))
        scale[:r] = 1 / scale[:r]
        distance = np.abs(inverse @ gradient[0] / scale).max()
        return cls(point, 2 * float(value[0]), inverse[:, r:], scale), float(distance)

    @property
    def theta(self) -> Array:
        return self.point[-self.response.shape[1] :]

    @property
    def covariance(self) -> Array:
        """The covariance that the curvature implies: HC0, for least squares."""
        return self.response[-self.response.shape[1] :]


@np.errstate(all="ignore")
def solve(
    equations: Equations, peak: Peak, rows: Array, goals: Array, cutoffs: Array | None = None
) -> tuple[Array, Array]:
    """Minimise the statistic subject to `rows` (B, q, p) times theta = `goals` (B, q).

    With `cutoffs` (B,), the first goal is only a guess, and moves until the statistic exceeds
    the peak's by the cut-off. Returns the points (B, r + p) and the statistics above the peak's,
    which are NaN for problems that were not solved.
    """
    r, k, scale = equations.size, len(peak.point), peak.scale
    count, q = goals.shape
    points, statistics = np.zeros((count, k)), np.full(count, np.nan)
    lengths = np.sqrt(np.square(rows * scale[r:]).sum(axis=2))
    rows, goals = rows / lengths[..., None], goals / lengths
    bordered = np.zeros((count, k + q, k + q))
    bordered[:, k:, r:k] = rows * scale[r:]
    bordered[:, r:k, k:] = bordered[:, k:, r:k].transpose(0, 2, 1)
    squares, active = scale * scale[:, None], np.arange(count)
    try:
        moves = peak.response @ rows.transpose(0, 2, 1)
        gaps = goals - rows @ peak.theta
        step = (moves @ np.linalg.solve(rows @ moves[:, r:], gaps[..., None]))[..., 0]
        point, side, refresh = peak.point + step, np.sign(gaps[:, 0]), True
        last = np.abs(step / scale).max(axis=1) + 1e-300
        for _ in range(_ITERATIONS):
            value, gradient, hessian = equations.system(point, refresh)
            if not (feasible := np.isfinite(value)).all():
                step[~feasible] /= 2
                point[~feasible] -= step[~feasible]
                refresh = True
                continue
            if hessian is not None:
                bordered[:, :k, :k] = hessian * squares
            rhs = np.empty((len(point), k + q, 1))
            rhs[:, :k, 0] = -gradient * scale
            rhs[:, k:, 0] = goals - (rows @ point[:, r:, None])[..., 0]
            matrix = bordered
            if cutoffs is not None:
                matrix = bordered.copy()
                matrix[:, k, :k] = -rhs[:, :k, 0]
                rhs[:, k, 0] = (cutoffs + peak.statistic) / 2 - value
            change = np.linalg.solve(matrix, rhs)[:, :k]
            size = np.abs(change[..., 0]).max(axis=1)
            step = change[..., 0] * scale
            point = point + step
            ratio = np.minimum(size / last, 1)
            done = (size * ratio ** (1 + refresh) < _TOLERANCE) & (size < 1e-3)
            # The Hessian is most of the work, so keep it for as long as it serves.
            refresh, last = bool(ratio.max() > 0.05) or equations.rows < 1000, size + 1e-300
            if done.any():
                gain = (change * (bordered[:, :k, :k] @ change - 2 * rhs[:, :k])).sum(axis=(1, 2))
                # A constrained minimum has r + q negative eigenvalues; a saddle has more.
                good = done & ((np.linalg.eigvalsh(bordered) < 0).sum(axis=1) == r + q)
                if cutoffs is not None:
                    good &= side * ((point[:, r:] - peak.theta) * rows[:, 0]).sum(axis=1) > 0
                points[active[good]] = point[good]
                statistics[active[good]] = (2 * value + gain - peak.statistic)[good]
            keep = ~done & (size < 1e4)
            if not keep.any():
                break
            if not keep.all():
                state = (active, point, step, last, side, rows, goals, bordered)
                active, point, step, last, side, rows, goals, bordered = (a[keep] for a in state)
                cutoffs = None if cutoffs is None else cutoffs[keep]
    except np.linalg.LinAlgError:
        pass
    return points, statistics
