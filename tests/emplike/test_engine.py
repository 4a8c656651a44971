import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

from semimodels.emplike import (
    Calibration,
    Clustered,
    EmpiricalLikelihood,
    FunctionEquations,
    LinearEquations,
    solve_dual,
)
from semimodels.emplike import dual as dual_module
from semimodels.exceptions import ConvergenceWarning, SpecificationError
from tests import literal


def regression(seed, n, p=3):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    y = x.sum(axis=1) + (rng.exponential(size=n) - 1) * (1 + np.abs(x[:, -1]) / 2)
    return x, y, EmpiricalLikelihood(LinearEquations(x, y), np.linalg.lstsq(x, y)[0])


def literal_profile(x, y, j, value, start):
    def statistic(rest):
        return literal.el_statistic(x * (y - x @ np.insert(rest, j, value))[:, None])

    return optimize.minimize(statistic, np.delete(start, j), method="Nelder-Mead", tol=1e-8).fun


@pytest.mark.parametrize("mean", [5, 6, 100, 1, -3])
def test_outside_the_hull(mean):
    el = EmpiricalLikelihood(FunctionEquations(lambda mu: np.arange(1, 6) - mu, [3]), [3])
    test = el.test([mean])
    assert (test.statistic, test.pvalue, test.status) == (np.inf, 0, "outside_hull")


def test_a_face_of_the_hull_is_outside_and_just_inside_it_is_not():
    points = np.array([[-1, 0], [2, 0], [0, 1], [1, 2], [-1, 1.0]])
    assert solve_dual(points).status == "outside_hull"
    near = solve_dual(points - [0, 1e-7])
    assert near.status == "converged"
    assert 80 < near.statistic < 100  # three weights of order 1e-7


def test_a_failed_solve_is_nan_with_a_warning(monkeypatch):
    el = regression(0, 50)[2]
    monkeypatch.setattr(dual_module, "_ITERATIONS", 1)
    with pytest.warns(ConvergenceWarning):
        test = el.test([1.3, 1.2, 0.8])
    assert np.isnan([test.statistic, test.pvalue]).all()
    assert test.status == "not_converged"


@pytest.mark.parametrize(("n", "shift"), [(25, 0.3), (200, 0.1), (200, 0.8)])
def test_profile_equals_a_general_optimiser(n, shift):
    x, y, el = regression(1, n)
    value = el.params[1] + shift
    expected = literal_profile(x, y, 1, value, el.params)
    assert_allclose(el.test([value], [0, 1, 0]).statistic, expected, rtol=1e-5)


@given(st.integers(0, 10**6), st.integers(15, 120), st.floats(-0.4, 0.4))
def test_weights_meet_their_constraints(seed, n, shift):
    x, y, el = regression(seed, n)
    test = el.test([el.params[1] + shift], [0, 1, 0])
    if test.status == "outside_hull":
        assert test.statistic == np.inf
        return
    assert test.weights.min() > 0
    assert_allclose(test.weights.sum(), 1, atol=1e-7)
    assert_allclose(test.weights * (y - x @ test.nuisance_params) @ x, 0, atol=1e-7)
    assert_allclose(-2 * np.log(n * test.weights).sum(), test.statistic, atol=1e-5)


@given(st.integers(0, 10**6), st.integers(15, 150), st.sampled_from(["scaled", "chi2", "adjusted"]))
def test_limits_meet_the_cutoff(seed, n, calibration):
    el = regression(seed, n)[2]
    for limit in el.intervals([0, 0, 1], calibration=calibration)[0]:
        if np.isfinite(limit):
            assert_allclose(
                el.test([limit], [0, 0, 1], calibration=calibration).pvalue, 0.05, atol=1e-5
            )
        else:
            assert calibration == "adjusted" and np.isinf(limit)


def test_region_meets_the_cutoff():
    el = regression(2, 80)[2]
    for point in el.region(np.eye(3)[1:], points=7):
        assert_allclose(el.test(point, np.eye(3)[1:]).pvalue, 0.05, atol=1e-6)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_units_do_not_matter(unit):
    x, y, el = regression(3, 60)
    scale = np.array([1, unit, 1])
    other = EmpiricalLikelihood(LinearEquations(x * scale, y), el.params / scale)
    assert_allclose(other.intervals() * scale[:, None], el.intervals(), rtol=1e-6)


def test_a_function_counts_and_clusters_agree_with_linear_equations():
    x, y, el = regression(4, 60)
    function = FunctionEquations(lambda b: x * (y - x @ b)[:, None], np.ones(3))
    assert_allclose(
        EmpiricalLikelihood(function, np.zeros(3)).intervals(), el.intervals(), rtol=1e-6
    )
    rows = np.repeat(np.arange(60), 3)
    repeated = LinearEquations(x[rows], y[rows])
    counted = LinearEquations(x, y, counts=np.full(60, 3.0))
    assert_allclose(
        *(EmpiricalLikelihood(e, el.params).intervals() for e in (repeated, counted)), rtol=1e-7
    )
    for source in (repeated, FunctionEquations(repeated.values, np.ones(3))):
        assert_allclose(
            EmpiricalLikelihood(Clustered(source, rows), el.params).intervals(),
            el.intervals(),
            rtol=1e-6,
        )


def test_surplus_equations_move_the_estimate():
    x = np.random.default_rng(5).poisson(3, 200).astype(float)
    equations = FunctionEquations(lambda m: np.column_stack([x - m, (x - m) ** 2 - m]), [3])
    el = EmpiricalLikelihood(equations, [x.mean()])
    best = optimize.minimize_scalar(lambda m: literal.el_statistic(equations.values(m)), (2.8, 3.1))
    assert_allclose([el.params[0], el.overidentification()[0]], [best.x, best.fun], rtol=1e-5)


def test_adjusted_is_the_published_formula():
    x, y, el = regression(6, 30)
    m = x * (y - x @ [2.0, 1.5, 0.5])[:, None]
    expected = literal.el_statistic(np.vstack([m, -np.log(30) / 2 * m.mean(axis=0)]))
    test = el.test([2.0, 1.5, 0.5], calibration="adjusted")
    assert_allclose(test.pvalue, stats.chi2.sf(expected, 3), rtol=1e-5)


def test_bootstrap_is_near_chi2_in_a_large_sample():
    el = regression(7, 1500)[2]
    assert_allclose(
        el.cutoffs([0, 1, 0], calibration=Calibration("bootstrap", 1999)), 3.84, rtol=0.15
    )


@pytest.mark.parametrize("rows", [[[0, 1, 0], [0, 2, 0]], [[0, 0, 0], [0, 1, 0]]])
def test_dependent_restrictions_are_refused(rows):
    with pytest.raises(SpecificationError, match="repeated"):
        regression(8, 30)[2].test([1, 1], rows)


def test_a_large_sample_keeps_its_digits():
    x, y, el = regression(9, 60_000)
    null = el.params + 0.008
    assert_allclose(
        el.test(null).statistic, literal.el_statistic(x * (y - x @ null)[:, None]), atol=1e-5
    )
