"""Cells for the errors-in-variables model."""

import numpy as np
import pandas as pd
from scipy import special

import semimodels as sem
from tests.studies.cells import add, band, coefficient
from tests.studies.regression import wave

CURVED = "y ~ nl(2 * exp(-b * x), b=0.5) + s(t)"
SURROGATES = {
    "A": lambda x, t, u, rng: 1.25 * x + 0.2 * u,
    "B": lambda x, t, u, rng: np.exp(x / 2 + (0.05 + 0.25 * t) * u) + 0.5 * t,
    "C": lambda x, t, u, rng: x + (0.2 + 0.8 * t) * u,
    "contaminated": lambda x, t, u, rng: x + 1.2 * u * (rng.random(len(x)) < 0.1 + 0.4 * t),
    "rounded": lambda x, t, u, rng: np.clip(np.round(x + 0.3 * u), -2, 2),
    "drifting": lambda x, t, u, rng: np.tanh(x / 2) + 0.4 * np.cos(6 * t) + 0.15 * u,
}


def truncated(rng, size):
    return special.ndtri(rng.uniform(special.ndtr(-3), special.ndtr(3), size))


def draw(rng, design, rows):
    """The data, the formula, and the name of the coefficient that equals one."""
    t, (x, e, u, v) = rng.random(rows), truncated(rng, (4, rows))
    if design == "binary":
        x = 1.0 * (x + v / 2 + t > 0.7)
        w = np.where(rng.random(rows) < 0.1 + 0.1 * x, 1 - x, x)
        y, formula, name = x + v / 2, "y ~ x + v + s(t)", "x"
    elif design == "exact covariate":
        x = 0.7 * x + 0.6 * v + np.sin(3 * t)
        w, y, formula, name = x + 0.3 * v + 0.6 * u, x - v, "y ~ x + v + s(t)", "x"
    elif design == "log-normal":
        x = np.exp(0.6 * x)
        w, y, formula, name = x * np.exp(0.3 * u), np.log(x), "y ~ np.log(x) + s(t)", "np.log(x)"
    else:
        w, y, formula, name = SURROGATES[design](x, t, u, rng), 2 * np.exp(-x), CURVED, "b"
    return pd.DataFrame({"y": y + wave(t) + e, "x": x, "w": w, "t": t, "v": v}), formula, name


def estimators(rng, design, n, rows, rivals=True):
    data, formula, name = draw(rng, design, n + rows)
    checked, primary = data.iloc[:n], data.iloc[n:].drop(columns="x")
    common = {"validation": checked, "surrogates": {"x": "w"}}
    model = sem.ErrorsInVariables.from_formula(formula, primary, **common)
    first, second = (model.fit(use_validation_response=used) for used in (False, True))
    out = {}
    if rivals:
        gold = (sem.PartiallyNonlinear if name == "b" else sem.PartiallyLinear).from_formula(
            formula, data.iloc[n:]
        )
        out = {
            "error, naive": first.params_naive[name] - 1,
            "error, gold": gold.fit().params[name] - 1,
        }
        if design in "ABC":
            recipe = {"first_stage": "kernel", "kernel": "biweight", "bw": 0.2 * rows**-0.2}
            try:
                published = sem.ErrorsInVariables.from_formula(formula, primary, **common, **recipe)
                out["error, published"] = (
                    published.fit(use_validation_response=False).params[name] - 1
                )
            except sem.exceptions.ConvergenceError:
                pass
    out |= coefficient(first, name, 1, ", 1st") | coefficient(second, name, 1, ", 2nd")
    return out | {"cover curve": band(second, None, [0.1, 0.3, 0.5, 0.7, 0.9], wave)["cover curve"]}


for n, rows in ((60, 150), (120, 300), (30, 150), (60, 300), (30, 300), (60, 600)):
    add("mismeasured", f"A ({n}, {rows})", estimators, design="A", n=n, rows=rows)
for design in "BC":
    add("mismeasured", f"{design} (200, 600)", estimators, design=design, n=200, rows=600)
    add("mismeasured", f"{design} (2000, 6000)", estimators, 200, design=design, n=2000, rows=6000)
for design in ("binary", "exact covariate", "log-normal", "contaminated", "rounded", "drifting"):
    add("mismeasured", f"{design} (200, 600)", estimators, 500, design=design, n=200, rows=600)


def weak_surrogate(rng, n, noise):
    """A refusal claims nothing, so it counts as covering."""
    t, (x, e, u) = rng.random(n + 600), rng.normal(size=(3, n + 600))
    data = pd.DataFrame({"y": x + wave(t) + e / 2, "x": x, "w": x + noise * u, "t": t})
    data.loc[n:, "x"], out = np.nan, {}
    model = sem.ErrorsInVariables.from_formula("y ~ x + s(t)", data, surrogates={"x": "w"})
    for tag, used in ((", 1st", False), (", 2nd", True)):
        try:
            found = coefficient(model.fit(use_validation_response=used), "x", 1, tag)
        except sem.exceptions.IdentificationError:
            found = {f"cover Wald{tag}": True, f"cover EL{tag}": True}
        out |= {name: value for name, value in found.items() if name.startswith("cover")}
    return out | {"called too weak": len(found) == 2}


for n, noise in ((60, 1), (60, 1.5), (60, 2), (200, 3), (200, 4)):
    name = f"x + {noise} u, {n} validated"
    add("surrogates", name, weak_surrogate, 500, n=n, noise=noise)
