import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import semimodels as sem
from semimodels import arrays
from semimodels.design.expression import _FUNCTIONS, Expression
from semimodels.exceptions import (
    ConvergenceError,
    IdentificationError,
    IdentificationWarning,
    SpecificationError,
)
from semimodels.formula.api import partially_linear, partially_nonlinear
from tests import literal
from tests.data import frame

DATA = frame(250)
DECAY = "curved ~ nl(a * exp(-b * x), a={}, b={}) + v + s(z, bw=0.2)"


def test_a_linear_expression_gives_the_linear_fit():
    res = partially_nonlinear("y ~ nl(b * x, b=0) + v + s(z)", DATA).fit()
    peer = partially_linear("y ~ x + v + s(z)", DATA).fit()
    assert res.bw == peer.bw
    for value in (
        lambda r: r.cov_params(),
        lambda r: r.conf_int(method="el"),
        lambda r: r.get_prediction(DATA.head()).summary_frame(),
        lambda r: r.get_influence().summary_frame(),
    ):
        assert_allclose(value(res), value(peer), rtol=1e-5, atol=1e-9)


def test_equals_literal_profile_least_squares_and_el():
    y, x, v, z = (DATA[c].to_numpy() for c in ("curved", "x", "v", "z"))
    rest = np.eye(250) - literal.smoother_matrix(z, 0.2)

    def resid(p):
        return rest @ (y - p[0] * np.exp(-p[1] * x) - p[2] * v)

    def statistic(p):
        slopes = rest @ np.column_stack([np.exp(-p[1] * x), -p[0] * x * np.exp(-p[1] * x), v])
        return literal.el_statistic(slopes * resid(p)[:, None])

    res = partially_nonlinear(DECAY.format(1, 1), DATA).fit()
    assert_allclose(
        res.params,
        optimize.least_squares(resid, [2, 0.5, 0.5], xtol=1e-14, ftol=1e-14).x,
        rtol=1e-6,
    )
    best = optimize.minimize(
        lambda p: statistic([p[0], 0.42, p[1]]), [2.3, 0.5], method="Nelder-Mead", tol=1e-8
    )
    assert_allclose(res.el_test("b = 0.42").statistic, best.fun, rtol=1e-5)


@pytest.mark.parametrize("start", [(500, 1e-4), (250, 5e-4)])
def test_nist_misra1a(start):
    """Certified values and data from NIST's Statistical Reference Datasets."""
    data = {
        "x": [
            77.6,
            114.9,
            141.1,
            190.8,
            239.9,
            289,
            332.8,
            378.4,
            434.8,
            477.3,
            536.8,
            593.1,
            689.1,
            760,
        ],
        "y": [
            10.07,
            14.73,
            17.94,
            23.93,
            29.61,
            35.18,
            40.02,
            44.82,
            50.76,
            55.05,
            61.01,
            66.4,
            75.47,
            81.78,
        ],
    }
    formula = "y ~ 0 + nl(b1 * (1 - exp(-b2 * x)), b1={}, b2={})".format(*start)
    res = partially_nonlinear(formula, data).fit(cov_type="nonrobust")
    assert_allclose(res.params, [2.3894212918e02, 5.5015643181e-04], rtol=1e-7)
    assert_allclose(res.bse, [2.7070075241e00, 7.2668688436e-06], rtol=1e-6)


@pytest.mark.parametrize("start", [(0, 0), (1, 800), (-5, -3), (1e6, 1e-6), (1, 20), (100, -40)])
def test_poor_starts_end_in_the_right_answer(start):
    good, poor = (
        partially_nonlinear(DECAY.format(*s), DATA).fit().params for s in ((2, 0.5), start)
    )
    assert_allclose(poor, good, rtol=1e-5)


@pytest.mark.parametrize(
    ("terms", "error", "message"),
    [
        ("nl(c + exp(b * x), c=1, b=0) + s(z)", IdentificationError, "c is not identified"),
        ("nl(c + exp(b * x), c=1, b=0)", IdentificationError, "no intercept"),
        ("nl(a * b * x, a=1, b=1) + s(z)", IdentificationError, "b is not identified"),
        ("nl(a * z, a=1) + s(z)", IdentificationError, "a is not identified"),
        ("nl(exp(a * z), a=1) + s(z)", IdentificationError, "not identified"),
        ("nl(a * log(x), a=1) + s(z)", ConvergenceError, "undefined"),
        ("nl(a * x ^ 2, a=1)", SpecificationError, r"\*\*"),
        ("nl(a * exp(b * x), a=1)", SpecificationError, "give it a start"),
        ("nl(a * x, a=1, b=2)", SpecificationError, "does not use"),
        ("nl(a * open(x), a=1)", SpecificationError, "cannot use"),
    ],
)
def test_clear_errors(terms, error, message):
    with pytest.raises(error, match=message):
        partially_nonlinear(f"curved ~ {terms}", DATA).fit()


@pytest.mark.parametrize("name", _FUNCTIONS)
def test_derivatives_are_exact(name):
    arguments = {2: "beta * x", 3: "beta * x, gamma", 4: "x > 0.5, beta * x, gamma"}[
        len(_FUNCTIONS[name])
    ]
    function = Expression(f"-np.{name}({arguments}) / gamma ** beta", ["beta", "gamma"], ["x"], {})
    x, at = np.linspace(0.1, 0.9, 7)[:, None], np.array([0.7, 0.4])
    numerical = optimize.approx_fprime(at, lambda p: function(p, x), 1e-7)
    assert_allclose(function.linearise(at, x)[1], numerical, rtol=1e-4, atol=1e-6)


def test_a_power_of_zero_has_a_derivative():
    slopes = Expression("a * x ** b", ["a", "b"], ["x"], {}).linearise(
        np.array([1, 0.5]), np.zeros((1, 1))
    )[1]
    assert (slopes == 0).all()


def test_a_callable_with_and_without_a_jacobian():
    def func(p, x):
        return p[0] * np.exp(-p[1] * x)

    def jac(p, x):
        return np.column_stack([func(p, x) / p[0], -x * func(p, x)])

    expected = partially_nonlinear(DECAY.format(1, 1), DATA).fit()
    arrays, options = (DATA["curved"], DATA["x"], DATA["z"]), {"exog_linear": DATA["v"], "bw": 0.2}
    for given in (None, jac):
        res = sem.PartiallyNonlinear(*arrays, func, {"a": 1, "b": 1}, given, **options).fit()
        assert_allclose(res.conf_int(method="el"), expected.conf_int(method="el"), rtol=1e-5)
        assert_allclose(
            res.predict(*arrays[1:], exog_linear=DATA["v"]), expected.fittedvalues, atol=1e-6
        )
    with pytest.raises(SpecificationError, match="not the derivative"):
        sem.PartiallyNonlinear(*arrays, func, [1, 1], lambda p, x: 2 * jac(p, x))


def test_bounds():
    free = partially_nonlinear(DECAY.format(1, 0.1), DATA, bounds={"b": (0, None)}).fit()
    assert_allclose(
        free.params, partially_nonlinear(DECAY.format(1, 1), DATA).fit().params, rtol=1e-5
    )
    with pytest.warns(IdentificationWarning, match="b lies on its bound"):
        held = partially_nonlinear(DECAY.format(1, 0.1), DATA, bounds={"b": (0, 0.3)}).fit()
    peer = partially_linear("curved ~ np.exp(-0.3 * x) + v + s(z, bw=0.2)", DATA).fit()
    assert_allclose(held.params[["a", "v"]], peer.params, rtol=1e-5)
    with pytest.raises(SpecificationError, match="bound"):
        held.conf_int_el("a")


def test_el_derivatives_over_many_chunks_equal_numerical_ones(monkeypatch):
    monkeypatch.setattr(arrays, "_CHUNK_ELEMENTS", 1)
    # The Hessian leaves out the third derivatives of nl(), so this one has none.
    formula = "y ~ nl(a * a * x + a * b * v + b * b * z2, a=1, b=1) + w + s(z, bw=0.2)"
    res = partially_nonlinear(formula, frame(700), weights="weight").fit()
    equations, rng = res._fit.moments(0).equations, np.random.default_rng(0)
    point = np.append(rng.normal(size=3) / 5, rng.normal(size=3) / 2)
    above, below = (equations.system(point + sign * 1e-4 * np.eye(6)) for sign in (1, -1))
    (value,), (gradient,), (hessian,) = equations.system(point[None])
    assert_allclose(value, np.log1p(equations.values(point[3:]) @ point[:3]).sum())
    assert_allclose((above[0] - below[0]) / 2e-4, gradient, atol=1e-6)
    assert_allclose((above[1] - below[1]) / 2e-4, hessian, atol=1e-5)
