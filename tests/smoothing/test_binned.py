import numpy as np
import pytest
from numpy.testing import assert_allclose

import semimodels as sem
from semimodels.smoothing import KERNELS, LocalPolynomial, select_bandwidth
from semimodels.smoothing.knots import locate
from tests import literal
from tests.data import frame


def fit(formula, data, **options):
    return sem.PartiallyLinear.from_formula(formula, data, **options).fit()


def test_locate_equals_a_binary_search():
    rng = np.random.default_rng(0)
    knots = np.sort(rng.lognormal(size=90))
    z = np.concatenate([rng.lognormal(size=30_000), knots])
    assert (locate(knots, z) == knots[1:-1].searchsorted(z, "right")).all()


@pytest.mark.parametrize("size", [2, 3])
def test_a_surface_is_within_a_small_part_of_an_error_of_the_literal_one(size):
    data = frame(600).assign(z3=np.random.default_rng(1).random(600))
    names, bw = ["z", "z2", "z3"][:size], 0.15 * size
    z, smoother = data[names].to_numpy(), np.empty((600, 600))
    for i, point in enumerate(z):
        x = np.column_stack([np.ones(600), z - point])
        weighted = x.T * literal.KERNELS["epanechnikov"]((z - point) / bw).prod(axis=1)
        smoother[i] = np.linalg.solve(weighted @ x, weighted)[0]
    beta, _, resid = literal.speckman(data["y"].to_numpy(), data[["x", "v"]].to_numpy(), smoother)
    res = fit(f"y ~ x + v + s({', '.join(names)})", data, bw=bw)
    assert (np.abs(res.params - beta) < 0.05 * res.bse).all()
    assert np.std(res.resid - resid) < 0.12 * res.get_prediction().se_mean.mean()


def test_additive_terms_equal_literal_backfitting():
    data = frame(400)
    first, second = (
        literal.smoother_matrix(data[z].to_numpy(), h) for z, h in (("z", 0.15), ("z2", 0.4))
    )
    second -= second.mean(axis=0)
    unit = np.eye(400)
    own = np.linalg.solve(unit - first @ second, first @ (unit - second))
    smoother = own + second @ (unit - own)
    beta, _, resid = literal.speckman(data["y"].to_numpy(), data[["x"]].to_numpy(), smoother)
    res = fit("y ~ x + s(z, bw=0.15) + s(z2, bw=0.4)", data)
    assert (np.abs(res.params - beta) < 0.02 * res.bse).all()
    assert np.std(res.resid - resid) < 0.05 * res.get_prediction().se_mean.mean()
    assert_allclose(res.df_smooth, np.trace(smoother), rtol=0.01)


@pytest.mark.parametrize("criterion", ["aicc", "gcv", "cv"])
@pytest.mark.parametrize("index", ["z", "np.exp(3 * z)", "np.round(z, 1)"])
def test_the_search_finds_the_exact_criterions_minimum(criterion, index):
    data = frame(300)

    def value(res):
        df = res.nobs - res.df_resid
        if criterion == "cv":
            return np.log(np.mean((res.resid / (1 - res.get_influence().hat_matrix_diag)) ** 2))
        penalty = (
            2 * (df + 1) / (res.df_resid - 2)
            if criterion == "aicc"
            else -2 * np.log(res.df_resid / res.nobs)
        )
        return np.log(res.ssr) + penalty

    formula = f"y ~ x + v + s({index})"
    res = fit(formula, data, bw=criterion)
    best = min(value(fit(formula, data, bw=h)) for h in res.bw * np.geomspace(0.3, 30, 25))
    assert value(res) < best + 1 / 300  # half a degree of freedom
    assert res.bw_path[res.bw] <= res.bw_path.min() + 1e-9


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_narrow_peak_is_resolved(kernel):
    rng = np.random.default_rng(2)
    z = rng.random(3000)
    curve = np.exp(-(((z - 0.3) / 0.005) ** 2))
    y = curve + 0.02 * rng.normal(size=3000)
    fitted = LocalPolynomial(z, select_bandwidth(z, y, kernel=kernel), kernel).apply(y)
    assert np.std(fitted - curve) < 0.012


def test_a_regressor_cannot_stand_in_for_the_curve():
    rng = np.random.default_rng(3)
    z, u, e = rng.random(2000), *rng.normal(size=(2, 2000))
    x = np.sin(2 * np.pi * z) + 0.1 * u
    res = fit("y ~ x + s(z)", {"y": x + np.sin(2 * np.pi * z) + e, "x": x, "z": z})
    assert abs(res.params["x"] - 1) < 3 * res.bse["x"]
