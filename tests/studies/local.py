"""Cells for the two varying-coefficient models."""

import numpy as np
import pandas as pd

import semimodels as sem
from tests.studies.cells import add, coefficient, inside
from tests.studies.regression import wave

PLANTED = np.array([1, 125, 374, 789, 999]) - 1


def slopes(w):
    return np.array([1 + 0.8 * wave(w), 1.5 * w - 0.5])


def case_control(rng, n=1000, share=0.5, shifted=False, curves=slopes):
    """Controls are N(0, I) and cases N(curves(w), I), so the log ratio has those slopes."""
    case = np.arange(n) < share * n
    w = np.where(case, rng.beta(2, 1.3, n), rng.beta(1.3, 1.6, n)) if shifted else rng.random(n)
    x = rng.normal(size=(2, n)) + case * curves(w)
    return pd.DataFrame({"y": 1 * case, "x1": x[0], "x2": x[1], "w": w})


def continuous(rng, n=1000, curves=slopes):
    w, x = rng.random(n), rng.normal(size=(2, n))
    y = np.cos(3 * w) + (x * curves(w)).sum(axis=0) + rng.normal(size=n) * (0.5 + np.abs(x[0]) / 2)
    return pd.DataFrame({"y": y, "x1": x[0], "x2": x[1], "w": w})


def varying(rng, cls, draw, **settings):
    data = draw(rng, **settings)
    res = cls.from_formula("y ~ (x1 + x2) * s(w)", data).fit()
    truth, grid = (
        slopes(np.quantile(data["w"], [0.25, 0.5, 0.75])).ravel(),
        np.linspace(*np.quantile(data["w"], [0.02, 0.98]), 30),
    )
    frame = res.smooth_frame("x1", grid, simultaneous=True)
    wald = inside(res.conf_int().iloc[3:], truth)
    out = {
        **{f"cover Wald, Q{j + 1}": wald[j::3].mean() for j in range(3)},
        "cover EL": inside(res.conf_int(cols=range(3, 9), method="el"), truth).mean(),
        "cover band": inside(frame[["ci_lower", "ci_upper"]], slopes(grid)[0]).all(),
    }
    flat = draw(rng, **settings, curves=lambda w: np.array([0.7 + 0 * w, 0 * w]))
    null = cls.from_formula("y ~ (x1 + x2) * s(w)", flat).fit()
    for term, name in (("x1", "constant"), ("x2", "zero")):
        out[f"reject {name}"] = null.test_smooth(term, name, reps=199, rng=rng).pvalue <= 0.05
    return out


add("varying", "continuous", varying, cls=sem.VaryingCoefficient, draw=continuous)
add(
    "varying",
    "continuous, n = 150",
    varying,
    500,
    cls=sem.VaryingCoefficient,
    draw=continuous,
    n=150,
)
add("varying", "case-control", varying, cls=sem.DensityRatio, draw=case_control)
add(
    "varying",
    "case-control, index shifted",
    varying,
    cls=sem.DensityRatio,
    draw=case_control,
    shifted=True,
)
add(
    "varying",
    "case-control, 60 cases",
    varying,
    500,
    cls=sem.DensityRatio,
    draw=case_control,
    share=0.06,
)


def with_link(rng, link, n, varying="x1", size=1.0):
    """Controls are uniform, and cases are thinned from more of them by the ratio."""
    w, x, case = rng.random(12 * n), rng.random((2, 12 * n)) - 0.5, np.arange(12 * n) >= n // 2
    index = size * (x[0] * (0.3 + 0.6 * w if varying else 0.6) + 0.8 * x[1])
    chance = np.exp(index - 0.85 * size) if link == "exp" else (1 + index) / 2
    rows = np.flatnonzero(~case | (rng.random(12 * n) < chance))[:n]
    data = {"y": case[rows], "x1": x[0, rows], "x2": x[1, rows], "w": w[rows]}
    formula = {"": "x1 + x2", "x1": "x2 + x1 * s(w)", "both": "(x1 + x2) * s(w)"}[varying]
    model = sem.DensityRatio.from_formula(f"y ~ {formula}", data, link=link)
    res, out = model.fit(at=[0.5]) if varying else model.fit(), {}
    for name, truth in (("x1", 0.6), ("x2", 0.8)):
        label = name if name in res.params else f"{name}[w=0.5]"
        out |= coefficient(res, label, size * truth, f", {name}")
    return out


add("links", "exp, x2 constant", with_link, 500, link="exp", n=1500, size=3)
for n in (400, 1500):
    additive = {"sample": with_link, "link": "additive", "n": n}
    add("links", f"additive, x2 constant, n = {n}", reps=500, **additive)
    add("links", f"additive, both varying, n = {n}", varying="both", **additive)
    add("links", f"additive, no s(), ratio down to 0.02, n = {n}", varying="", size=1.4, **additive)


def planted(rng, normal=False):
    """Five rows are moved 5 SD to the wrong side of the midpoint between the groups."""
    data = case_control(rng)
    if normal:  # w, x1 and x2 are trivariate normal in each group
        shift = np.outer(data["y"], [0.3, 1.0, 0.6])
        matrix = [[1, 0.3, 0.2], [0.3, 1, 0.2], [0.2, 0.2, 1]]
        data[["w", "x1", "x2"]] = rng.multivariate_normal(np.zeros(3), matrix, 1000) + shift
    w = data["w"].to_numpy()[PLANTED]
    gap = np.tile([[0.91], [0.54]], 5) if normal else slopes(w)
    moved = gap / 2 + 5 * gap / np.linalg.norm(gap, axis=0) * (
        1 - 2 * data["y"].to_numpy()[PLANTED]
    )
    data.loc[PLANTED, ["x1", "x2"]] = (moved + normal * np.outer([0.3, 0.2], w)).T
    return data.set_axis(data.index + 1)


def outliers(rng, normal, bw):
    res = sem.DensityRatio.from_formula("y ~ (x1 + x2) * s(w)", planted(rng, normal), bw=bw).fit()
    top = res.get_influence().curvature.nlargest(10).index
    return {"all five in the top ten": np.isin(PLANTED + 1, top).all()}


add("outliers", "bw = 0.25", outliers, 200, normal=False, bw=0.25)
add("outliers", "default bandwidth", outliers, 200, normal=False, bw=None)
add("outliers", "trivariate normal", outliers, 200, normal=True, bw=None)
