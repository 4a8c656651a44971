import numpy as np
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import semimodels as sem
from semimodels.formula.api import varying_coefficient
from tests import literal
from tests.data import frame

DATA = frame(300)


def test_equals_the_literal_estimator():
    y, x, v, z = (DATA[c].to_numpy() for c in ("y", "x", ["v"], "z"))
    beta, _, resid = literal.speckman(y, v, literal.smoother_matrix(z, 0.25, by=x))
    local = np.array(
        [literal.local_weights(z, at, 0.25, by=x) @ (y - v @ beta) for at in (0.3, 0.6)]
    )
    res = varying_coefficient("y ~ v + x * s(z)", DATA, bw=0.25).fit(at=[0.3, 0.6])
    assert list(res.params.index) == [
        "v",
        "Intercept[z=0.3]",
        "Intercept[z=0.6]",
        "x[z=0.3]",
        "x[z=0.6]",
    ]
    assert_allclose(res.params, np.append(beta, local.T), atol=1e-9)
    assert_allclose(res.resid, resid, atol=1e-9)
    assert_allclose(
        sem.VaryingCoefficient(y, x, z, exog_constant=v, bw=0.25).fit(at=[0.3, 0.6]).bse, res.bse
    )


def test_three_spellings_are_one_model():
    first, *others = (
        varying_coefficient(f"y ~ {terms}", DATA).fit()
        for terms in ("x:s(z)", "x * s(z)", "s(z, by=x)")
    )
    for other in others:
        assert other.params.equals(first.params)
    assert first.smooth_frame("x:s(z)").equals(first.smooth_frame("x"))


def test_a_huge_bandwidth_gives_interactions():
    res = varying_coefficient("y ~ v + x * s(z)", DATA, bw=1e9).fit(
        at=[0.4], cov_type="cluster", cov_kwds={"groups": "firm"}
    )
    ols = smf.ols("y ~ v + x * I(z - 0.4)", DATA).fit(
        cov_type="cluster", cov_kwds={"groups": DATA["firm"]}
    )
    assert_allclose(res.params, ols.params[["v", "Intercept", "x"]], rtol=1e-8)
    assert_allclose(res.bse, ols.bse[["v", "Intercept", "x"]], rtol=1e-8)


def test_a_large_sample_is_binned_far_within_its_errors():
    data = frame(20_000)
    y, x, v, z = (data[c].to_numpy() for c in ("y", "x", "v", "z"))
    res = varying_coefficient("y ~ v + x * s(z)", data).fit(at=[0.5])
    left = np.column_stack([v, y]) - sem.smoothing.LocalPolynomial(z, res.bw, by=x).apply(
        np.column_stack([v, y])
    )
    beta = left[:, 0] @ left[:, 1] / (left[:, 0] @ left[:, 0])
    assert abs(res.params["v"] - beta) < 0.01 * res.bse["v"]
    assert_allclose(
        res.params[1:], literal.local_weights(z, 0.5, res.bw, by=x) @ (y - v * res.params["v"])
    )
    assert np.std(res.resid - left @ [-beta, 1]) < 0.05 * res.get_prediction().se_mean.mean()


def test_el_is_that_of_the_kernel_weighted_equations():
    res = varying_coefficient("y ~ x * s(z)", DATA, bw=0.3, degree=0).fit(at=[0.5])
    null, x = res.params + [0.05, -0.04], np.column_stack([np.ones(300), DATA["x"]])
    weights = literal.KERNELS["epanechnikov"]((DATA["z"] - 0.5) / 0.3) * (DATA["y"] - x @ null)
    assert_allclose(
        res.el_test(null).statistic,
        literal.el_statistic(x * weights.to_numpy()[:, None]),
        rtol=1e-6,
    )


def test_default_intervals_are_the_bands():
    res = varying_coefficient("y ~ x * s(z)", DATA).fit(at=[0.25])
    row = res.smooth_frame("x", [0.25]).iloc[0]
    assert_allclose([res.params["x[z=0.25]"], *res.conf_int().loc["x[z=0.25]"]], row.drop("se"))
