"""Cells for the partially linear and nonlinear models."""

import numpy as np
import pandas as pd
from scipy import signal, special

import semimodels as sem
from tests.studies.cells import add, band, coefficient, inside

ERRORS = {
    "normal": lambda rng, x: rng.normal(size=len(x)),
    "skewed": lambda rng, x: rng.exponential(size=len(x)) - 1,
    "heteroskedastic": lambda rng, x: rng.normal(size=len(x)) * (0.5 + np.abs(x) / 2),
    "t(3)": lambda rng, x: rng.standard_t(3, len(x)),
}
INDEXES = {  # each maps a uniform rank to z
    "uniform": lambda u: u,
    "log-normal": lambda u: np.exp(special.ndtri(u)),
    "8 values": lambda u: np.ceil(8 * u) / 8,
}
FIVE = "y ~ x1 + x2 + x3 + x4 + x5 + s(z)"


def wave(z):
    return np.sin(2 * np.pi * z)


def peak(z):
    return 3 * np.exp(-(((z - 0.5) / 0.04) ** 2))


def standard(
    rng, n, errors="heteroskedastic", index="uniform", curve=wave, mean=None, noise=1.0, p=5
):
    """x_j = sin(pi j z) + noise, and y = the sum of the x_j + curve(z) + an error."""
    z = INDEXES[index](rng.random(n))
    x = np.sin(np.pi * np.arange(1, p + 1)[:, None] * z) + rng.normal(size=(p, n))
    if mean is not None:
        x[0] = mean(z) + noise * rng.normal(size=n)
    y = x.sum(axis=0) + curve(z) + ERRORS[errors](rng, x[0])
    return pd.DataFrame({"y": y, "z": z, **{f"x{j + 1}": column for j, column in enumerate(x)}})


def plain(rng, curve=wave, **settings):
    data = standard(rng, curve=curve, **settings)
    res = sem.PartiallyLinear.from_formula(FIVE, data).fit()
    grid = np.quantile(data["z"], np.linspace(0.1, 0.9, 33), method="nearest")
    return {
        **coefficient(res, "x1", 1),
        "cover region, 2": res.el_test([1, 1], [0, 1]).pvalue > 0.05,
        "cover region, 5": res.el_test(np.ones(5)).pvalue > 0.05,
        **band(res, None, grid[::8], curve, np.unique(grid)),
    }


for n in (100, 300):
    for errors in ("normal", "skewed", "heteroskedastic"):
        add("linear", f"n = {n}, {errors}", plain, 2000, n=n, errors=errors)
add("hard", "n = 50", plain, n=50)
add("hard", "t(3) errors", plain, n=200, errors="t(3)")
add("hard", "log-normal z", plain, n=300, index="log-normal", curve=np.log1p)
add("hard", "z with 8 values", plain, n=200, index="8 values")
add("hard", "sharp peak", plain, n=300, curve=peak)
add("hard", "rough E[x given z]", plain, n=300, mean=lambda z: 2 * np.sin(14 * np.pi * z))
add("hard", "x nearly the curve", plain, n=300, errors="normal", mean=wave, noise=0.1)
add("hard", "x nearly z squared", plain, n=300, errors="normal", mean=lambda z: 4 * z**2, noise=0.1)


def nonlinear(rng, n, errors):
    t, x = rng.random(n), rng.uniform(0, 3, n)
    x += t / 2
    data = {"y": 3 * np.exp(-x) + wave(t) + 0.3 * ERRORS[errors](rng, x), "x": x, "t": t}
    res = sem.PartiallyNonlinear.from_formula(
        "y ~ nl(a * exp(-b * x), a=1, b=0.5) + s(t)", data
    ).fit()
    return {**coefficient(res, "b", 1), **band(res, None, [0.1, 0.3, 0.5, 0.7, 0.9], wave)}


add("nonlinear", "n = 100, normal", nonlinear, 500, n=100, errors="normal")
add("nonlinear", "n = 300, heteroskedastic", nonlinear, 500, n=300, errors="heteroskedastic")


def autoregression(rng, n):
    return signal.lfilter([np.sqrt(0.75)], [1, -0.5], rng.normal(size=n + 20))[20:]


def workflow_data(rng, kind):
    """(data, formula, the model's options, the fit's options), with y still lacking its curve."""
    n, formula, model, fit = 500, "y ~ x + s(z)", {}, {}
    z, z2 = rng.random((2, n))
    x, e, w1, w2 = rng.normal(size=(4, n))
    g = np.arange(n) % 100
    if kind in ("50 unequal clusters", "two-way clusters"):
        g = np.repeat(np.arange(50), 1 + rng.multinomial(n - 50, rng.dirichlet(np.full(50, 2))))
        x, e = (x + rng.normal(size=50)[g]) / 2**0.5, (e + rng.normal(size=50)[g]) / 2**0.5
        z = special.ndtr((special.ndtri(z) + rng.normal(size=50)[g]) / 2**0.5)
        fit = {"cov_type": "cluster", "cov_kwds": {"groups": "g"}}
    h = rng.integers(0, 40, n)
    if kind == "two-way clusters":
        x, e = x + rng.normal(size=40)[h] / 2, e + rng.normal(size=40)[h] / 2
        fit["cov_kwds"] = {"groups": ["g", "h"]}
    if kind.startswith("AR(1)"):
        x, e, fit = autoregression(rng, n), autoregression(rng, n), {"cov_type": "HAC"}
        z = np.linspace(0, 1, n) if "time" in kind else special.ndtr(autoregression(rng, n))
    if kind == "fixed effects":
        effect, model = rng.normal(size=100)[g], {"absorb": "g"}
        z, x, e = special.ndtr((special.ndtri(z) + effect) / 2**0.5), x + effect, e + 2 * effect
    if kind == "instruments":
        x, model = x + 0.7 * e + 0.5 * (w1 + w2), {"instruments": {"x": ["w1", "w2"]}}
    if kind in ("additive", "surface"):
        z2 = (z + 2 * z2) / 3
        formula = "y ~ x + s(z) + s(z2)" if kind == "additive" else "y ~ x + s(z, z2)"
        x = x + z2**2
        e = e + (np.cos(5 * z2) if kind == "additive" else 0)
    if kind == "sampling weights":
        model = {"weights": np.exp(0.7 * w1)}
    if kind in ("heteroskedastic", "sampling weights"):
        e = e * (0.3 + z + np.abs(x) / 2)
    x = x + np.sin(3 * z)
    data = pd.DataFrame({"y": x + e, "x": x, "z": z, "z2": z2, "w1": w1, "w2": w2, "g": g, "h": h})
    return data, formula, model, fit


def workflow(rng, kind):
    data, formula, model, fit = workflow_data(rng, kind)
    curved = data.assign(y=data["y"] + wave(data["z"]))
    res = sem.PartiallyLinear.from_formula(formula, curved, **model).fit(**fit)
    out = coefficient(res, "x", 1)
    if kind == "instruments":
        out["reject overid."] = res.test_overid().pvalue < 0.05
    if kind not in ("fixed effects", "additive", "surface"):
        out |= band(res, None, [0.1, 0.3, 0.5, 0.7, 0.9], wave)
    straight = data.assign(y=data["y"] + data["z"])
    null = sem.PartiallyLinear.from_formula(formula, straight, **model).fit(**fit)
    return out | {"reject linear": null.test_smooth(0, "linear", reps=199, rng=rng).pvalue <= 0.05}


for kind in (
    "heteroskedastic",
    "50 unequal clusters",
    "two-way clusters",
    "AR(1)",
    "AR(1), z is time",
    "sampling weights",
    "fixed effects",
    "instruments",
    "additive",
    "surface",
):
    add("workflow", kind, workflow, kind=kind)


def weak(rng, slope):
    z = rng.random(300)
    x, e, w1, w2 = rng.normal(size=(4, 300))
    x = 0.4 * x + e + slope * (w1 + w2)
    data = {"y": x + wave(z) + e, "x": x, "z": z, "w1": w1, "w2": w2}
    res = sem.PartiallyLinear.from_formula(
        "y ~ x + s(z)", data, instruments={"x": ["w1", "w2"]}
    ).fit()
    return {
        "cover Wald": inside(res.conf_int().iloc[0], 1),
        "cover EL": inside(res.conf_int_el("x"), 1),
        "cover robust EL": res.weak_iv_test(1).pvalue > 0.05,
    }


for strength, slope in ((2, 0.05), (6, 0.14), (12, 0.21)):
    add("weak", f"first-stage F near {strength}", weak, slope=slope)
