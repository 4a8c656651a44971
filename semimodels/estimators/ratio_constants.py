"""The constant coefficients of a density ratio, profiled beside the varying ones."""

import numpy as np

from semimodels.arrays import Array, or_ones, scale_rows
from semimodels.estimators.case_control import CaseControl, terms
from semimodels.estimators.local import whitened
from semimodels.estimators.ratio_curves import lattice
from semimodels.estimators.ratio_windows import RatioWindows
from semimodels.exceptions import ConvergenceError, IdentificationError
from semimodels.linalg import gram, whitener


def _profile(windows: RatioWindows, values: Array) -> tuple[Array, CaseControl, Array]:
    """At `values`: each row's effect on them, their profile likelihood, and its basis."""
    windows.offset = values @ windows.constant
    size, link = len(windows.names), windows.eased
    fits = windows.fit_all(lattice(windows), windows.design.smooths[0].degree, eased=True)
    curves = windows.along_rows(fits, np.array([[*f.coefficients[:size], f.lam] for f in fits]))
    index, lam = windows.offset + windows.combine(curves[:-1]), curves[-1]
    windows.guess = index + np.log(lam / (1 - lam))
    x, drift = windows.constant.copy(), np.empty(windows.constant.shape)
    for j, slopes in enumerate(np.array([windows.linearise(local)[2] for local in fits]).T):
        along = windows.along_rows(fits, slopes.T)
        x[j] += windows.combine(along[:-1])
        drift[j] = along[-1]

    weights = or_ones(windows.weights, len(index))
    found, mass = terms(link, index, windows.status, lam, True), scale_rows(weights, windows.counts)
    scores = (x * found.eta + drift * found.lam) * weights
    mixed = (x * (mass * found.eta_lam)) @ drift.T
    information = (
        gram(x.T, mass * found.information) - mixed - mixed.T - gram(drift.T, mass * found.lam**2)
    )
    white = whitener(information)
    if white.shape[1] < len(values):  # the curvature is lost far from the optimum; use its bound
        white = whitener(gram(x.T, mass * found.information))
    effects = white @ white.T @ scores
    columns, basis = whitened(x, mass, 0, False)
    problem = CaseControl(
        columns, windows.status, weights, windows.link, lam, index, windows.counts
    )
    return effects, problem, basis


def solve_constants(windows: RatioWindows) -> tuple[Array, Array, CaseControl, Array]:
    """The values at the maximum, followed by their `_profile`."""
    values, last, damping = np.zeros(len(windows.constant)), np.zeros(len(windows.constant)), 1.0
    for iteration in range(30):
        effects, problem, basis = _profile(windows, values)
        step = scale_rows(effects.T, windows.counts).sum(axis=0)
        change = np.abs(step @ windows.constant - step @ windows.constant.mean(axis=1)).max()
        errors = np.sqrt(gram(effects.T, windows.counts).diagonal())
        if not (errors > 0).all():  # every row is fitted with certainty
            change = np.inf
            break
        size = np.abs(step / errors).max()
        # A window that widens or not as the values move makes the step jump. Close in on the jump.
        if (
            size * damping < (1e-6 if iteration < 8 else 0.02)
            and size < 0.5
            and change * damping < 0.1
        ):
            return values, effects, problem, basis
        if step / errors @ last < -0.25 * last @ last < 0:
            damping /= 2
        values, last = values + step * min(damping, 4 / change), step / errors
    names = ", ".join(windows.design.names)
    error = IdentificationError if change > 0.1 else ConvergenceError
    raise error(f"the coefficients of {names} have no finite estimate; look for separation")
