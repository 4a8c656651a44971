"""Root mean squared errors beside mgcv's `gam(method = "REML")`, on the same samples."""

import warnings
from functools import partial

import numpy as np

import semimodels as sem
from semimodels.parallel import run_each
from tests import peers
from tests.studies import local, regression

GRID = np.linspace(0.02, 0.98, 25)
NEW = "g <- seq(0.02, 0.98, length = 25)"
LINEAR = f"""{{ b <- gam({regression.FIVE}, data = d, method = "REML"); {NEW}
    c(coef(b)[2:6], predict(b, data.frame(z = g, x1 = 0, x2 = 0, x3 = 0, x4 = 0, x5 = 0))) }}"""
VARYING = f"""{{ b <- gam(y ~ s(w) + s(w, by = x1) + s(w, by = x2), data = d, family = FAMILY,
    method = "REML"); {NEW}
    predict(b, data.frame(w = g, x1 = 1, x2 = 1), type = "terms")[, 2:3] }}"""


def _bent(w):
    return np.array([regression.wave(w), np.cos(5 * w)])


def _linear(data):
    res = sem.PartiallyLinear.from_formula(regression.FIVE, data).fit()
    return np.append(res.params, _curves(res))


def _curves(res):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sem.exceptions.ExtrapolationWarning)
        return res.smooth_frame(at=GRID)["estimate"].to_numpy()


def _varying(cls, data):
    return _curves(cls.from_formula("y ~ (x1 + x2) * s(w)", data).fit())[len(GRID) :]


def table(reps, n_jobs, rng):
    """Each cell is ours, then mgcv's, then their ratio."""
    rng, rows = np.random.default_rng(rng), {}
    curve = {"curves": (slice(None), local.slopes(GRID).ravel())}
    both = {"coefficients": (slice(5), 1), "curves": (slice(5, None), regression.wave(GRID))}
    designs = {
        f"n = {n}, {errors}": (
            partial(regression.standard, n=n, errors=errors),
            _linear,
            LINEAR,
            both,
        )
        for n in (100, 300)
        for errors in ("normal", "skewed", "heteroskedastic")
    }
    designs["varying, continuous"] = (
        local.continuous,
        partial(_varying, sem.VaryingCoefficient),
        VARYING.replace("FAMILY", "gaussian"),
        curve,
    )
    designs["varying, case-control"] = (
        local.case_control,
        partial(_varying, sem.DensityRatio),
        VARYING.replace("FAMILY", "binomial"),
        curve,
    )
    designs["varying, continuous, both curves bent"] = (
        partial(local.continuous, curves=_bent),
        *designs["varying, continuous"][1:3],
        {"curves": (slice(None), _bent(GRID).ravel())},
    )
    for name, (draw, estimate, code, parts) in designs.items():
        samples = [draw(rng) for _ in range(reps or 300)]
        found = np.array(run_each(estimate, samples, n_jobs, name)), peers.on_each(samples, code)
        rows[name] = {"samples": str(len(samples))}
        for part, (columns, truth) in parts.items():
            own, peer = (np.sqrt(np.mean((each[:, columns] - truth) ** 2)) for each in found)
            rows[name][part] = f"{own:.3f} / {peer:.3f} = {own / peer:.2f}"
    return rows
