"""Seeded searches for inputs that break a promise."""

import os
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import semimodels as sem
from semimodels.exceptions import SemimodelsError, SemimodelsWarning
from tests.data import MODELS, frame, model

DATA = frame(150)
AWKWARD = int(os.environ.get("AWKWARD_SAMPLES", 150))


def works_or_explains(work):
    """`work` gives numbers, or flags any NaN with our warning, or raises our error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            values = np.concatenate([np.ravel(np.asarray(each, dtype=float)) for each in work()])
        except SemimodelsError:
            values = np.zeros(1)
    stray = [f"{w.filename}:{w.lineno} {w.message}" for w in caught if w.category is RuntimeWarning]
    assert not stray, stray[0]
    assert not np.isnan(values).any() or any(
        issubclass(w.category, SemimodelsWarning) for w in caught
    )


@pytest.mark.filterwarnings("ignore::semimodels.exceptions.IdentificationWarning")
@settings(max_examples=25)
@given(st.sampled_from(list(MODELS)), st.integers(0, 999), *[st.floats(-6, 6)] * 3)
def test_units_shifts_and_row_order_change_nothing(name, seed, unit, stretch, shift):
    data = frame(250, seed)
    moved = data.assign(
        v=(data["v"] + 100 * shift) * 10**unit, z=(data["z"] + 100 * shift) * 10**stretch
    )
    res, other = (
        model(name, each).fit() for each in (data, moved.sample(frac=1, random_state=seed))
    )
    assert_allclose(other.bw, res.bw * 10**stretch, rtol=1e-9)
    assert_allclose(other.tvalues["v"], res.tvalues["v"], rtol=2e-3 if name == "ratio" else 1e-5)
    assert_allclose(
        np.divide(other.conf_int_el("v"), 10**-unit),
        res.conf_int_el("v"),
        atol=0.005 * res.bse["v"],
    )


LEAVES = st.sampled_from(["a", "b", "x", "z", "v", "2", "0", "0.5", "kind", "nope"])
EXPRESSIONS = st.recursive(
    LEAVES,
    lambda inner: (
        st.builds(
            "({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "/", "**", ">", "%"]), inner
        )
        | st.builds(
            "{}({})".format,
            st.sampled_from(["exp", "log", "sqrt", "abs", "np.tanh", "-", "len"]),
            inner,
        )
    ),
    max_leaves=5,
)
FACTORS = st.sampled_from(
    [
        "x",
        "v",
        "z",
        "kind",
        "C(year)",
        "np.log(weight)",
        "I(x > 0)",
        "bs(v, df=3)",
        "1",
        "0",
        "s(z)",
        "s(z2)",
        "s(z, z2)",
        "s(kind)",
        "s(year, degree=2)",
        "s(z, by=v)",
        "s()",
        "s(z, bw=1e-4)",
        "nl(a * w, a=1)",
        "np",
        "y",
        "(",
        "log(x)",
        "C(x)",
        "I(3)",
    ]
)
FORMULAS = st.recursive(
    FACTORS,
    lambda inner: st.builds("{} {} {}".format, inner, st.sampled_from("+++*:-"), inner),
    max_leaves=4,
)


def main_numbers(res):
    return (
        res.params,
        res.bse,
        res.fittedvalues,
        res.predict(DATA.loc[res.fittedvalues.index]),
        len(str(res.summary())),
    )


@settings(max_examples=150)
@given(st.sampled_from(list(MODELS)), FORMULAS)
def test_any_formula_fits_or_is_refused(name, terms):
    cls, formula, options = MODELS[name]
    formula = f"{formula.split()[0]} ~ {'true + ' * (name == 'mismeasured')}{terms}"
    works_or_explains(lambda: main_numbers(cls.from_formula(formula, DATA, **options).fit()))


@settings(max_examples=100)
@given(EXPRESSIONS, EXPRESSIONS)
def test_any_expression_fits_or_is_refused(first, second):
    formula = f"curved ~ nl(a * {first} + exp(b * {second}), a=1, b=0.1) + s(z)"
    works_or_explains(
        lambda: main_numbers(sem.PartiallyNonlinear.from_formula(formula, DATA).fit())
    )


def awkward(seed):
    """8 to 60 rows with ties, near-collinearity and outliers."""
    rng = np.random.default_rng([7, seed])
    n = rng.integers(8, 61)
    x, v, e, u = rng.standard_t(rng.choice([1, 3, 30]), (4, n))
    z = [
        rng.random(n),
        rng.lognormal(0, 2, n),
        rng.integers(0, rng.integers(2, 8), n),
        np.append(rng.random(n - 1), 1e3),
    ][rng.integers(4)]
    v = [v, x + v * 10 ** rng.uniform(-9, -1), 1.0 * (v > 1), v.round()][rng.integers(4)]
    y = x + v + np.sin(z) + e * 10 ** rng.uniform(-3, 1)
    return pd.DataFrame(
        {
            "y": y.round(rng.integers(0, 9)),
            "curved": 2 * np.exp(-np.clip(x, -5, 5) / 2) + y - x,
            "case": 1 * (x / 2 + u > 0),
            "x": x,
            "v": v,
            "z": z,
            "w": x + u / 4,
            "true": np.where(np.arange(n) % 2, x, np.nan),
        }
    )


@pytest.mark.parametrize("seed", sorted({*range(AWKWARD), 707, 3311, 9095}))
def test_small_awkward_data(seed):
    # EL for a barely identified nonlinear model takes seconds, so that model has a smaller share.
    name = ("linear", "mismeasured", "varying", "ratio")[seed % 4] if seed % 99 else "nonlinear"

    def work():
        options = {"link": "additive"} if name == "ratio" and seed % 5 == 1 else {}
        res = model(name, awkward(seed), (" + kind", ""), **options).fit()
        test, curve = res.el_test("v = 0"), res.smooth_frame()
        assert len(str(res.summary())) and (test.status == "converged") == np.isfinite(
            test.statistic
        )
        return (
            res.params,
            res.bse,
            res.fittedvalues,
            tuple(test),
            res.conf_int_el("v"),
            curve,
            res.get_influence().curvature,
        )

    works_or_explains(work)
