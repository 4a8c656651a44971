import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import semimodels as sem
from semimodels.exceptions import IdentificationWarning
from semimodels.formula.api import partially_linear
from tests import literal
from tests.data import frame

WAGE = "lwage ~ female + married + educ + tenure + s(exper, bw=8)"


def printed(actual, expected, digits):
    assert_allclose(actual, expected, rtol=0, atol=0.51 * 10.0**-digits)


def test_wage_reference_values(wage1):
    """Confirmed by R's np and emplik, by statsmodels and by direct formulas."""
    model = partially_linear(WAGE, wage1)
    res = model.fit()
    printed(res.params, [-0.29194265, 0.03035195, 0.07940112, 0.01651559], 8)
    printed(model.fit(cov_type="HC0").bse, [0.03586725, 0.04256320, 0.00758158, 0.00349448], 8)
    printed(res.bse, [0.03660286, 0.04361716, 0.00783666, 0.00363238], 8)
    printed(res.df_resid, 515.738676, 6)
    printed(res.el_test([-0.25, 0, 0.07, 0.02]).statistic, 4.17792738, 8)
    printed(tuple(res.el_test("educ = 0.07")), [1.569075, 0.226123], 6)
    printed(res.conf_int_el("educ", calibration="chi2"), [0.0647740, 0.0946215], 7)
    printed(res.conf_int(method="el").loc["educ"], [0.0642555, 0.0951885], 7)


@pytest.mark.parametrize(
    ("formula", "name", "limits"),
    [
        ("lwage ~ educ + exper + expersq + tenure", "educ", [0.0707530, 0.1006717]),
        ("wage ~ educ + exper + tenure", "tenure", [0.1144345, 0.2296757]),
    ],
)
def test_parametric_reference_intervals(wage1, formula, name, limits):
    printed(partially_linear(formula, wage1).fit().conf_int_el(name, calibration="chi2"), limits, 7)


def test_racine_table(wage1):
    """Racine (2008), Nonparametric Econometrics: A Primer, table 5.1."""
    bw = {
        "lwage": 2.050966,
        "female": 4.1943673,
        "married": 1.3531783,
        "educ": 3.1605552,
        "tenure": 0.7646561,
    }
    res = partially_linear(
        WAGE.replace(", bw=8", ""), wage1, bw=bw, kernel="gaussian", degree=0
    ).fit()
    assert_allclose(res.params, [-0.2902499, 0.0372283, 0.0787951, 0.0166294], rtol=0, atol=1e-6)
    assert_allclose(res.bw[list(bw)], list(bw.values()))


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_equals_the_literal_estimator(degree):
    data = frame(150)
    y, x, z = (data[c].to_numpy() for c in ("y", ["x", "v"], "z"))
    smoother = literal.smoother_matrix(z, 0.2, degree=degree)
    beta, partialled, resid = literal.speckman(y, x, smoother)
    res = sem.PartiallyLinear(y, x, z, bw=0.2, degree=degree).fit()
    assert isinstance(res.params, np.ndarray)
    assert_allclose(res.params, beta, atol=1e-10)
    assert_allclose(res.resid, resid, atol=1e-10)
    assert_allclose(res.predict(x[:3], z[:3]), (y - resid)[:3], atol=1e-10)
    curve = literal.local_weights(z, 0.4, 0.2, degree=degree) @ (y - x @ beta)
    assert_allclose(res.smooth_frame(at=[0.4])["estimate"], curve, atol=1e-10)
    hat = smoother + partialled @ np.linalg.pinv(partialled) @ (np.eye(150) - smoother)
    assert_allclose(res.get_influence().hat_matrix_diag, hat.diagonal(), atol=1e-10)


def test_band_is_the_sandwich_of_the_next_degree():
    data = frame(300)
    y, x, z = (data[c].to_numpy() for c in ("y", ["x", "v"], "z"))
    res = sem.PartiallyLinear(y, x, z, bw=0.15).fit(cov_type="HC0")
    _, partialled, resid = literal.speckman(y, x, literal.smoother_matrix(z, 0.15))
    for deriv, degree in ((0, 2), (1, 3)):
        weights = literal.local_weights(z, 0.4, 0.15, degree=degree, deriv=deriv)[0]
        total = weights - weights @ x @ np.linalg.pinv(partialled)
        row = res.smooth_frame(at=[0.4], deriv=deriv).iloc[0]
        assert_allclose(row["se"], np.linalg.norm(total * resid), rtol=0.06)
        centre = (row["ci_lower"] + row["ci_upper"]) / 2
        assert abs(centre - weights @ (y - x @ res.params)) < 0.15 * row["se"]


@pytest.mark.parametrize("smooth", ["s(z, bw=1e9)", "z"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "HC1", "HC2", "HC3"])
def test_a_straight_line_gives_ols(smooth, cov_type):
    data = frame(120)
    res = partially_linear(f"y ~ x * kind + np.abs(v) + {smooth}", data).fit(cov_type=cov_type)
    ols = smf.ols("y ~ x * kind + np.abs(v) + z", data).fit(cov_type=cov_type, use_t=True)
    names = res.params.index
    for member in ("params", "bse", "tvalues", "pvalues"):
        assert_allclose(getattr(res, member), getattr(ols, member)[names], rtol=1e-8, atol=1e-12)
    for member in (
        "df_model",
        "df_resid",
        "scale",
        "rsquared",
        "rsquared_adj",
        "aic",
        "bic",
        "fittedvalues",
    ):
        assert_allclose(getattr(res, member), getattr(ols, member), rtol=1e-8)
    assert_allclose(res.conf_int(0.1), ols.conf_int(0.1).loc[names], rtol=1e-8)
    new = data.head(9)
    assert_allclose(
        res.get_prediction(new).summary_frame(), ols.get_prediction(new).summary_frame(), rtol=1e-7
    )
    assert_allclose(*(r.f_test("x = 1, kind[T.b] = 0.9").pvalue for r in (res, ols)), rtol=1e-7)
    assert_allclose(*(r.t_test_pairwise("kind").result_frame["t"] for r in (res, ols)), rtol=1e-7)
    ours, theirs = (r.wald_test_terms(scalar=True).table for r in (res, ols))
    terms = ours.index.drop("Intercept", errors="ignore")  # formulaic has another name for it
    assert_allclose(ours.loc[terms], theirs.loc[terms].astype(float), rtol=1e-6, atol=1e-12)
    ours, theirs = (r.get_influence().summary_frame() for r in (res, ols))
    shared = ours.columns[:-2]
    assert_allclose(ours[shared], theirs[shared], rtol=1e-6, atol=1e-10)


def test_other_influence_members_are_ols():
    data = frame(60)
    ours, theirs = (f("y ~ x + v", data).fit().get_influence() for f in (partially_linear, smf.ols))
    for name in (
        "cov_ratio",
        "dfbeta",
        "ess_press",
        "influence",
        "resid_press",
        "resid_std",
        "hat_diag_factor",
    ):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-8)
    assert_allclose(ours.cooks_distance[0], theirs.cooks_distance[0])
    assert_allclose(ours.dffits[1], theirs.dffits[1])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_call_written_for_statsmodels_runs():
    data = frame(80)
    res, ols = (f("y ~ x + v", data).fit() for f in (partially_linear, smf.ols))
    call = (np.array([0.9]), np.array([1]), 1, 1)
    ours, theirs = res.el_test(*call, method="nm", calibration="chi2"), ols.el_test(*call)
    assert len(ours) == len(theirs) == 4
    for own, other in zip(ours, theirs):
        assert_allclose(own, np.squeeze(other), rtol=2e-3)


def test_curvature_equals_differences_of_the_displacement():
    data = frame(100)
    y, x, z = (data[c].to_numpy() for c in ("y", ["x", "v"], "z"))
    influence = sem.PartiallyLinear(y, x, z, bw=0.2).fit().get_influence()
    beta, x, resid = literal.speckman(y, x, literal.smoother_matrix(z, 0.2))

    def second_difference(direction, step=0.02):
        total = 0
        for root in (np.sqrt(1 + sign * step * direction) for sign in (1, -1)):
            moved = np.linalg.lstsq(x * root[:, None], resid * root)[0]
            total += literal.el_statistic(x * (resid - x @ moved)[:, None])
        return total / step**2

    row = influence.curvature.argmax()
    assert_allclose(second_difference(np.eye(100)[row]), influence.curvature[row], rtol=1e-3)
    assert_allclose(second_difference(influence.max_direction), influence.eigenvalues[0], rtol=1e-3)


def test_only_a_smooth():
    data = frame()
    res = partially_linear("y ~ s(z)", data).fit(method="el")
    assert res.params.empty and res.conf_int().shape == (0, 2)
    assert_allclose(
        res.fittedvalues, sem.smoothing.LocalPolynomial(data["z"], res.bw).apply(data["y"])
    )
    assert "s(z)" in str(res.summary())
    assert res.get_influence().summary_frame().notna().all(axis=None)
    assert (res.get_prediction(data.head()).se_mean > 0).all()


@pytest.mark.parametrize("smooth", ["s(z)", "z"])
def test_a_coefficient_that_rests_on_one_row_is_named(smooth):
    data = frame(80).assign(rare=np.arange(80) == 7)
    with pytest.warns(IdentificationWarning, match=r"rare\[T.True\] rests on one row"):
        res = partially_linear(f"y ~ x + rare + {smooth}", data).fit()
    assert res.bse["rare[T.True]"] > 0.8 * np.sqrt(res.scale)
    for limit in res.conf_int_el("x"):
        assert_allclose(res.el_test([limit], ["x"]).pvalue, 0.05, atol=1e-5)


def test_the_callers_names_and_awkward_columns():
    data = frame().rename(columns={"x": "odd name", "v": "s", "z2": "C"})
    width, outside = 0.2, data["w"].to_numpy()

    def double(values):
        return 2 * values

    res = partially_linear(
        'y ~ Q("odd name") + s + C + double(outside) + C(year) + s(z, bw=width)', data
    ).fit()
    plain = partially_linear("y ~ x + v + z2 + I(2 * w) + C(year) + s(z)", frame(), bw=width).fit()
    assert_allclose(res.params, plain.params)
    assert_allclose(double(outside), 2 * data["w"])


@pytest.mark.parametrize(
    "terms",
    [
        "C(kind, Sum) * x",
        "0 + kind + kind:x",
        "bs(x, df=4) + center(v)",
        "C(kind, Treatment('b')):C(count)",
        "I(x > 0) * cr(v, df=3, constraints='center')",
        "C(kind, levels=['c', 'b', 'a'])",
    ],
)
def test_columns_are_patsys(terms):
    import patsy

    data = frame()
    model, expected = partially_linear(f"y ~ {terms}", data), patsy.dmatrix(terms, data)
    assert model.exog_names == expected.design_info.column_names
    assert_allclose(model.exog, expected)
    res = model.fit()
    assert_allclose(res.predict(data.iloc[[5]]), res.fittedvalues[5])


def test_pandas_arrays_are_aligned_and_labelled():
    data = frame()
    res = sem.PartiallyLinear(
        data["y"], data[["x", "v"]].iloc[::-1], data["z"].sample(frac=1, random_state=0)
    ).fit()
    pd.testing.assert_series_equal(
        res.params, partially_linear("y ~ x + v + s(z)", data).fit().params
    )
    pd.testing.assert_series_equal(res.predict(data[["v", "x"]], data["z"]), res.fittedvalues)


def test_average_derivative_recovers_a_slope():
    data = frame(3000)
    row = (
        partially_linear("I(y + 2 * z) ~ x + v + kind + s(z)", data)
        .fit()
        .average_derivative()
        .iloc[0]
    )
    truth = 2 + (2 * np.pi * np.cos(2 * np.pi * data["z"])).mean()
    assert abs(row["estimate"] - truth) < 3 * row["se"] < 0.6


@pytest.mark.parametrize("terms", ["0 + kind + x", "0 + x"])
def test_r_squared_is_centred_only_if_a_constant_can_be_fitted(terms):
    ours, theirs = (f(f"y ~ {terms}", frame()).fit() for f in (partially_linear, smf.ols))
    assert_allclose([ours.rsquared, ours.df_model], [theirs.rsquared, theirs.df_model])


def test_an_exact_fit_is_flagged():
    with pytest.warns(IdentificationWarning, match="exact"):
        partially_linear("I(2 * x + z) ~ x + s(z, bw=np.inf)", frame()).fit()


@pytest.mark.parametrize("options", [{}, {"weights": "weight"}, {"freq_weights": "count"}])
@pytest.mark.parametrize("criterion", ["aicc", "cv"])
def test_a_search_ends_in_the_fit_at_its_bandwidth(criterion, options):
    data = frame(300).assign(x=lambda d: d["x"] + 1e6)
    res = partially_linear(f"y ~ x + v + s(z, bw='{criterion}')", data, **options).fit()
    for rows in (data, data.sort_values("z")):
        peer = partially_linear(f"y ~ x + v + s(z, bw={res.bw!r})", rows, **options).fit()
        assert_allclose(res.cov_params(), peer.cov_params(), rtol=1e-7)
        assert_allclose(res.resid, peer.resid.sort_index(), atol=1e-8)
