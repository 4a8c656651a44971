"""Synthetic data, and one small fit of every kind of model."""

import numpy as np
import pandas as pd

import semimodels as sem


def frame(n=400, seed=0):
    """Columns that suit all five models. `x` is known where `checked`; `w` is its surrogate."""
    rng = np.random.default_rng(seed)
    z, z2 = rng.random((2, n))
    x, v, u, e, shock = rng.normal(size=(5, n))
    x = x + np.sin(3 * z)
    kind = rng.choice(["a", "b", "c"], n)
    y = x + 0.5 * v + (kind == "b") + np.sin(2 * np.pi * z) + 0.5 * e
    return pd.DataFrame(
        {
            "y": y,
            "curved": y - x + 2 * np.exp(-0.5 * x),
            "case": 1 * (rng.random(n) < 1 / (1 + np.exp(0.7 - x * (0.3 + z) - 0.5 * v))),
            "x": x,
            "v": v,
            "z": z,
            "z2": z2,
            "kind": kind,
            "w": x + 0.4 * u,
            "true": np.where(np.arange(n) % 3 == 0, x, np.nan),
            "iv1": x + shock,
            "iv2": x + rng.normal(size=n),
            "firm": rng.integers(0, 40, n),
            "year": rng.integers(0, 12, n),
            "weight": rng.uniform(0.5, 2, n),
            "count": rng.integers(1, 4, n),
        }
    )


# name: (class, formula, options). Each has a constant coefficient named v.
MODELS = {
    "linear": (sem.PartiallyLinear, "y ~ v + x + kind + s(z)", {}),
    "nonlinear": (
        sem.PartiallyNonlinear,
        "curved ~ nl(a * exp(-b * x), a=1, b=1) + v + kind + s(z)",
        {},
    ),
    "mismeasured": (
        sem.ErrorsInVariables,
        "y ~ v + true + kind + s(z)",
        {"surrogates": {"true": "w"}},
    ),
    "varying": (sem.VaryingCoefficient, "y ~ v + kind + x * s(z)", {}),
    "ratio": (sem.DensityRatio, "case ~ v + kind + x * s(z)", {}),
}
VARIANTS = {
    "parametric": (sem.PartiallyLinear, "y ~ v + x + kind", {}),
    "additive": (sem.PartiallyLinear, "y ~ v + x + kind + s(z) + s(z2)", {}),
    "surface": (sem.PartiallyLinear, "y ~ v + x + kind + s(z, z2)", {}),
    "absorbed": (sem.PartiallyLinear, "y ~ v + x + kind + s(z)", {"absorb": ["firm", "year"]}),
    "instrumented": (
        sem.PartiallyLinear,
        "y ~ v + x + kind + s(z)",
        {"instruments": {"x": ["iv1", "iv2"]}},
    ),
    "mismeasured nl": (
        sem.ErrorsInVariables,
        "curved ~ nl(2 * exp(-b * true), b=1) + v + kind + s(z)",
        {"surrogates": {"true": "w"}},
    ),
    "varying additive": (sem.VaryingCoefficient, "y ~ v + kind + s(z2) + x * s(z)", {}),
    "constant ratio": (sem.DensityRatio, "case ~ v + x + kind", {}),
    "custom ratio": (
        sem.DensityRatio,
        "case ~ v + kind + x * s(z)",
        {"link": sem.Link(lambda eta: np.exp(eta) * (1 + np.tanh(eta) / 4))},
    ),
}
EVERY = MODELS | VARIANTS


def model(name, data, edit=None, **options):
    """The named model; `edit` is a pair of texts to swap in its formula."""
    cls, formula, own = EVERY[name]
    return cls.from_formula(formula.replace(*edit) if edit else formula, data, **own | options)
