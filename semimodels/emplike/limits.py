"""Where the profile empirical likelihood crosses a cut-off, along rays from its peak."""

from functools import cache

import numpy as np
from scipy import optimize

from semimodels.arrays import Array
from semimodels.emplike import newton
from semimodels.emplike.equations import Equations
from semimodels.emplike.newton import Peak
from semimodels.emplike.profile import is_remote, restrict
from semimodels.exceptions import ConvergenceError
from semimodels.parallel import progress

_MOST_FAILURES = 2
_LONG = 100_000  # rows, from which the work may need a progress bar
_FARTHEST = 2.0**14  # Wald half-widths; a limit beyond this is infinite


def _bracket(equations: Equations, peak: Peak, rows: Array, guess: float, cutoff: float) -> float:
    centre = rows @ peak.theta

    ceiling, failures = 1e3 * cutoff, 0.0

    @cache
    def excess(distance: float, thorough: bool) -> float:
        nonlocal failures
        if failures > _MOST_FAILURES:
            raise ConvergenceError
        goals = centre.copy()
        goals[0] += distance
        statistic = restrict(equations, peak, rows, goals, thorough).dual.statistic - peak.statistic
        # A failed solve counts as too far; the check at the end catches it if that was wrong.
        failures += np.isnan(statistic) + 0.4 * (statistic > ceiling)
        return float(np.fmin(max(statistic, 0), ceiling)) - cutoff

    def cross(outer: float, thorough: bool) -> float:
        inner = 0.0
        while excess(outer, thorough) < -1e-6 * cutoff:
            inner, outer = outer, outer * (1.3 if outer < 2 * guess else 3)
            if outer > _FARTHEST * guess:
                return np.inf
        if excess(outer, thorough) < 1e-6 * cutoff:
            return outer
        return optimize.brentq(
            lambda t: np.log1p(excess(t, thorough) / (1 + cutoff)) if t else -np.log1p(cutoff),
            inner,
            outer,
            xtol=1e-8 * guess,
            maxiter=12 if thorough else 18,
            disp=False,
        )

    try:
        found = guess
        for thorough in (False, True):  # the second round is for when a rival minimum turns up
            found = cross(found, thorough)
            if np.isinf(found) or abs(excess(found, True)) < 1e-4 * cutoff:
                return found
            if excess(found, True) > 0:
                break
        return np.nan
    except ConvergenceError:
        return np.nan


def _distances(equations: Equations, peak: Peak, rows: Array, cutoffs: Array) -> Array:
    centres = rows @ peak.theta
    covariances = rows @ peak.covariance @ rows.transpose(0, 2, 1)
    out = np.where(np.isposinf(cutoffs), np.inf, np.nan)
    usable = np.flatnonzero(np.isfinite(cutoffs) & (np.linalg.det(covariances) > 0))
    if not len(usable):
        return out
    rows, centres, cutoffs = rows[usable], centres[usable], cutoffs[usable]
    guesses = np.sqrt(cutoffs / np.linalg.inv(covariances[usable])[:, 0, 0])
    goals = centres.copy()
    goals[:, 0] += guesses
    points, statistics = newton.solve(equations, peak, rows, goals, cutoffs)
    found = (rows[:, 0] * (points[:, equations.size :] - peak.theta)).sum(axis=1)
    for j in np.flatnonzero(is_remote(equations, statistics)):
        guess = guesses[j] if np.isnan(statistics[j]) else found[j]
        found[j] = _bracket(equations, peak, rows[j], guess, cutoffs[j])
    out[usable] = found
    return out


def distances(equations: Equations, peak: Peak, rows: Array, cutoffs: Array) -> Array:
    """How far rows[:, 0] theta can rise, with the other rows held, before meeting each cut-off.

    `rows` is (B, q, p). A distance is inf if the cut-off is never met and NaN if it was not found.
    """
    if equations.rows < _LONG:
        return _distances(equations, peak, rows, cutoffs)
    out, step = np.empty(len(rows)), equations.together
    with progress("EL limits", len(rows)) as bar:
        for part in (slice(start, start + step) for start in range(0, len(rows), step)):
            out[part] = _distances(equations, peak, rows[part], cutoffs[part])
            bar.update(len(out[part]))
    return out
