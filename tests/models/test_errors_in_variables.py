import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import semimodels as sem
from semimodels import arrays
from semimodels.exceptions import (
    DataError,
    IdentificationError,
    IdentificationWarning,
    SemimodelsWarning,
    SpecificationError,
)
from semimodels.formula.api import errors_in_variables, partially_nonlinear
from tests import literal
from tests.data import frame, model
from tests.studies.mismeasured import CURVED, draw


def split(design, n, rows, seed=0):
    data, formula, _ = draw(np.random.default_rng(seed), design, n + rows)
    return formula, data.iloc[n:].drop(columns="x"), data.iloc[:n]


def build(formula, primary, checked, **options):
    return errors_in_variables(
        formula, primary, validation=checked, **{"surrogates": {"x": "w"}, **options}
    )


@pytest.mark.parametrize("use_response", [False, True])
def test_kernel_first_stage_equals_the_published_formulas(use_response):
    _, primary, checked = split("A", 80, 200)
    h, floor, x = 0.45, 0.1, checked["x"].to_numpy()

    def averaging(rows):
        gaps = (rows[["w", "t"]].to_numpy()[:, None] - checked[["w", "t"]].to_numpy()) / h
        heights = (15 / 16 * literal.KERNELS["biweight"](gaps)).prod(axis=2) / (80 * h**2)
        return heights / np.maximum(heights.sum(axis=1, keepdims=True), floor)

    t, weights = primary["t"].to_numpy(), averaging(primary)
    rest = np.eye(200) - literal.smoother_matrix(t, 0.2, "biweight")
    other = (
        np.eye(80) - literal.smoother_matrix(checked["t"].to_numpy(), h, "biweight")
    ) * use_response

    def parts(b):
        g = 2 * np.exp(-b * x)
        return (
            rest @ (primary["y"] - weights @ g),
            rest @ weights @ (-x * g),
            other @ (checked["y"] - g),
            other @ (-x * g),
        )

    b = optimize.brentq(lambda b: (p := parts(b))[0] @ p[1] + p[2] @ p[3], 0.5, 1.5, xtol=1e-14)
    resid, slopes, own_resid, own_slopes = parts(b)
    g, near = 2 * np.exp(-b * x), averaging(checked)
    at = np.clip(checked["t"], t.min(), t.max())
    smooth = np.array([literal.local_weights(t, point, 0.2, "biweight")[0] for point in at])
    first = 200 / 80 * (near @ g - g) * ((near - smooth @ weights) @ (-x * g))
    meat = sum(np.square(part).sum() for part in (resid * slopes, own_resid * own_slopes, first))

    model = build(
        CURVED,
        primary,
        checked,
        first_stage="kernel",
        kernel="biweight",
        bw=0.2,
        first_stage_bw=h,
        density_floor=floor,
    )
    with pytest.warns(
        IdentificationWarning, match=f"{np.mean(weights.sum(axis=1) == 0):.1%} of the primary"
    ):
        res = model.fit(cov_type="HC0", use_validation_response=use_response)
    assert_allclose(res.params["b"], b, rtol=1e-8)
    assert_allclose(
        res.bse["b"], np.sqrt(meat) / (slopes @ slopes + own_slopes @ own_slopes), rtol=1e-8
    )
    curve = literal.local_weights(t, 0.5, 0.2, "biweight") @ (primary["y"] - weights @ g)
    assert_allclose(res.smooth_frame(at=[0.5])["estimate"], curve, atol=1e-8)


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_an_exact_surrogate_gives_the_error_free_fit(noise):
    data = draw(np.random.default_rng(1), "A", 500)[0]
    data["w"] = 3 + 2 * data["x"] + noise * data["v"]
    res = build(CURVED, data.iloc[100:], data.iloc[:100]).fit(use_validation_response=False)
    gold = partially_nonlinear(CURVED, data.iloc[100:]).fit()
    assert abs(res.params["b"] - gold.params["b"]) < 0.05 * gold.bse["b"]
    assert_allclose(res.bse, gold.bse, rtol=0.02)


@pytest.mark.parametrize(
    "design", ["B", "C", "binary", "exact covariate", "log-normal", "contaminated"]
)
def test_a_large_sample_finds_the_truth(design):
    res = build(*split(design, 4000, 12_000)).fit(use_validation_response=False)
    assert abs(res.params.iloc[0] - 1) < 3 * res.bse.iloc[0] < 0.12


def test_several_mismeasured_covariates_of_several_kinds():
    rng, data = np.random.default_rng(2), frame(9000)
    data["said"] = np.where(
        rng.random(9000) < 0.25, rng.choice(["a", "b", "c"], 9000), data["kind"]
    )
    data["v1"], data["v2"] = (data["v"] + data["x"] / 3).to_numpy() + rng.normal(size=(2, 9000))
    data["y"] += data["x"] * data["v"] / 2
    surrogates = {"x": "w", "kind": "said", "v": ["v1", "v2"]}
    data.loc[1500:, list(surrogates)] = np.nan
    res = errors_in_variables("y ~ kind + x * v + s(z)", data, surrogates=surrogates).fit(
        use_validation_response=False
    )
    truth = np.array([1, 0, 1, 0.5, 0.5])
    assert (np.abs(res.params - truth) < 3.5 * res.bse).all() and res.bse.max() < 0.08
    assert (np.abs(res.params_naive - truth) > 3.5 * res.bse).sum() >= 3


def test_internal_separate_and_array_samples_agree():
    formula, primary, checked = split("exact covariate", 90, 300)
    separate = build(formula, primary, checked).fit()
    internal = build(
        formula, pd.concat([checked, primary]).sample(frac=1, random_state=0), None
    ).fit()
    known = {
        "true": checked["x"],
        "exog": checked["w"],
        "exog_smooth": checked["t"],
        "exog_exact": checked["v"],
        "endog": checked["y"],
    }
    arrays = sem.ErrorsInVariables(
        primary["y"], primary["w"], primary["t"], exog_exact=primary["v"], validation=known
    ).fit()
    for res in (internal, arrays):
        assert (res.nobs, res.nobs_validation) == (300, 90)
        assert_allclose(res.conf_int(), separate.conf_int(), rtol=1e-6)
    assert_allclose(
        arrays.predict(primary["w"], primary["t"], exog_exact=primary["v"]), separate.fittedvalues
    )
    without = build(formula, primary, checked.drop(columns="y"))
    assert_allclose(
        without.fit().params,
        build(formula, primary, checked).fit(use_validation_response=False).params,
    )
    with pytest.raises(DataError, match="have no y"):
        without.fit(use_validation_response=True)


def test_prediction_uses_the_true_value_when_it_is_there():
    formula, primary, checked = split("C", 150, 400)
    res, new = build(formula, primary, checked).fit(), checked.query("0.1 < t < 0.9")
    curve = res.smooth_frame(at=new["t"])["estimate"].to_numpy()
    assert_allclose(res.predict(new), 2 * np.exp(-res.params["b"] * new["x"]) + curve)
    assert_allclose(res.predict(primary), res.fittedvalues, atol=1e-9)


def test_validation_rows_influence_agrees_with_refits():
    influence = build(*split("exact covariate", 100, 400)).fit().get_influence(sample="validation")
    assert influence.summary_frame().notna().all(axis=None)
    exact = influence.exact_deletion(range(40))
    assert np.corrcoef(influence.dfbeta["x"][:40], exact["x"])[0, 1] > 0.95
    assert_allclose(influence.dfbeta["x"][:40].std(), exact["x"].std(), rtol=0.2)


def test_too_little_information_is_refused():
    formula, primary, checked = split("A", 100, 300)
    with pytest.raises(DataError, match="needs at least"):
        build(formula, primary, checked.head(8)).fit()
    with pytest.raises(IdentificationError, match="says anything about x"):
        build(formula, primary, checked, surrogates={"x": "v"}).fit()


def test_rows_beyond_the_validation_range_are_counted():
    formula, primary, checked = split("A", 200, 300)
    checked = checked[checked["w"].abs() < 1]
    with pytest.warns(IdentificationWarning, match="beyond the validation"):
        res = build(formula, primary, checked).fit()
    inside = [primary[c].between(checked[c].min(), checked[c].max()) for c in "wt"]
    assert res.n_outside == (~(inside[0] & inside[1])).sum()
    text = str(res.summary())
    assert all(
        part in text
        for part in (str(res.n_outside), str(len(checked)), f"{res.params_naive['b']:.4f}")
    )


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ v + s(x)", "outside s"),
        ("y ~ x + w + s(t)", "is a surrogate"),
        ("y ~ v + s(t)", "in the formula"),
    ],
)
def test_misplaced_variables(formula, message):
    with pytest.raises(SpecificationError, match=message):
        build(formula, *split("A", 50, 100)[1:])


def test_el_limits_stay_near_walds_when_a_validation_row_has_high_leverage():
    lengths = []
    for seed in range(40):
        data, formula, _ = draw(np.random.default_rng(seed), "A", 330)
        options = {"validation": data[:30], "surrogates": {"x": "w"}}
        with warnings.catch_warnings(action="ignore", category=SemimodelsWarning):
            res = sem.ErrorsInVariables.from_formula(formula, data[30:], **options).fit()
        lengths.append(np.ptp(res.conf_int_el("b")) / np.ptp(res.conf_int().loc["b"]))
    assert 0.9 < np.median(lengths) < 1.25 and np.quantile(lengths, 0.9) < 2


@pytest.mark.parametrize("name", ["mismeasured", "mismeasured nl"])
def test_the_el_equations_have_the_walds_covariance_and_their_own_slopes(name, monkeypatch):
    monkeypatch.setattr(arrays, "_CHUNK_ELEMENTS", 1)
    res = model(name, frame(900), weights="weight").fit()
    part = res._fit.moments(0)
    implied = part.basis @ part.peak.covariance @ part.basis.T
    assert_allclose(np.sqrt(implied.diagonal()), res.bse, rtol=0.02)
    equations, rng = part.equations, np.random.default_rng(0)
    point = np.append(rng.normal(size=equations.size) / 20, rng.normal(size=equations.size))
    steps = 1e-5 * np.eye(len(point))
    above, below = (equations.system(point + sign * steps) for sign in (1, -1))
    _, (gradient,), (hessian,) = equations.system(point[None])
    assert_allclose((above[0] - below[0]) / 2e-5, gradient, atol=1e-6)
    assert_allclose((above[1] - below[1]) / 2e-5, hessian, atol=1e-6)
