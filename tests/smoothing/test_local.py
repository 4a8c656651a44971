import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from semimodels.arrays import sort_with_order
from semimodels.exceptions import SemimodelsError
from semimodels.smoothing import KERNELS, Kernel, LocalPolynomial, layout
from semimodels.smoothing.family import Family
from semimodels.smoothing.term import as_term
from semimodels.smoothing.ties import Tied
from tests import literal

N = 240
INDEXES = {
    "uniform": lambda rng: rng.random(N),
    "tied": lambda rng: rng.integers(0, 30, N) / 32,
    "three": lambda rng: rng.integers(0, 3, N) / 2,
    "skewed": lambda rng: rng.lognormal(size=N),
    "shifted": lambda rng: 1e9 + rng.random(N),
    "clumped": lambda rng: rng.integers(0, 4, N) + 1e-4 * rng.normal(size=N),
    "outlier": lambda rng: np.append(rng.random(N - 1), 50),
}


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("index", INDEXES)
def test_equals_the_literal_smoother(index, kernel, degree):
    rng = np.random.default_rng(1)
    z, values = INDEXES[index](rng), rng.normal(size=(N, 2))
    bw = 0.07 if kernel == "gaussian" else 0.21
    smoother = LocalPolynomial(z, bw, kernel, degree)
    matrix = literal.smoother_matrix(z, bw, kernel, degree)
    # A quadratic through one far point and a clump squares an already large condition number.
    atol = 1e-6 if (index, degree) == ("outlier", 2) else 1e-9
    assert_allclose(smoother.apply(values), matrix @ values, rtol=0, atol=atol)
    assert_allclose(smoother.diagonal, matrix.diagonal(), rtol=0, atol=atol)
    assert_allclose(smoother.transpose(values), matrix.T @ values, rtol=0, atol=atol)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("bw", [1e-9, 0.01, 0.3, 1e12])
def test_any_bandwidth_across_many_pieces(kernel, bw, monkeypatch):
    monkeypatch.setattr(layout.Layout, "piece", 16)
    rng = np.random.default_rng(2)
    z, values, weights = rng.beta(2, 5, N), rng.normal(size=(N, 11)), rng.uniform(1, 5, N)
    smoother = LocalPolynomial(z, bw, kernel, weights=weights)
    matrix = literal.smoother_matrix(z, bw, kernel, weights=weights)
    assert_allclose(smoother.apply(values), matrix @ values, rtol=0, atol=1e-9)
    assert_allclose(smoother.transpose(values), matrix.T @ values, rtol=0, atol=1e-9)


@pytest.mark.parametrize("kernel", ["epanechnikov", "triangular", "gaussian"])
def test_varying_coefficients(kernel):
    rng = np.random.default_rng(3)
    z, by, y = rng.random(N), rng.normal(size=(N, 2)), rng.normal(size=(N, 1))
    smoother = LocalPolynomial(z, 0.3, kernel, by=by)
    matrix = literal.smoother_matrix(z, 0.3, kernel, by=by)
    assert_allclose(smoother.apply(y), matrix @ y, atol=1e-9)
    assert_allclose(smoother.transpose(y), matrix.T @ y, atol=1e-9)
    expected = literal.local_weights(z, 0.4, 0.3, kernel, by=by) @ y
    assert_allclose(smoother.curve(y)(np.array([[0.4]])), expected.T, atol=1e-9)


def test_a_sparse_tail_beside_a_large_clump_keeps_its_digits():
    rng = np.random.default_rng(4)
    z = np.append(rng.normal(size=200_000) / 100, rng.uniform(0, 10, 100))
    y = rng.normal(size=len(z))
    fitted = LocalPolynomial(z, 0.5).apply(y)
    for row in [0, 1, 2, *range(len(z) - 100, len(z), 5)]:
        assert abs(fitted[row] - literal.local_weights(z, z[row], 0.5)[0] @ y) < 1e-9


def test_curve_is_straight_across_a_gap():
    rng = np.random.default_rng(5)
    z = np.append(rng.random(50), 3 + rng.random(50))
    curve = LocalPolynomial(z, 0.3).curve(rng.normal(size=100))
    left, right = z[:50].max(), z[50:].min()
    values = curve(np.array([[left], [(left + right) / 2], [right]]))[:, 0]
    assert_allclose(values[1], (values[0] + values[2]) / 2)


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_integrate_to_one(name):
    u = np.linspace(-8, 8, 160_001)
    assert_allclose(Kernel(name).height * Kernel(name)(u).sum() * 1e-4, 1, rtol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bw": 0}, "positive"),
        ({"kernel": "box"}, "epanechnikov"),
        ({"degree": 3}, "degree"),
        ({"z": [1, 1, 1]}, "constant"),
        ({"z": [1, 2, np.nan]}, "missing"),
        ({"weights": [1, -1, 1]}, "positive"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(SemimodelsError, match=message):
        LocalPolynomial(**{"z": [1, 2, 3], "bw": 1, **arguments})


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("weighted", [False, True])
def test_collapsed_ties_equal_the_literal_smoother(weighted, degree):
    rng = np.random.default_rng(6)
    z, values = rng.geometric(0.1, N) / 32, rng.normal(size=(N, 2))
    term, weights = as_term(z, 0.2, "epanechnikov", degree, 1 + z if weighted else None, None)
    smoother = Family([term], weights, None).smoother((np.array([0.2]),), N)
    matrix = literal.smoother_matrix(z, 0.2, "epanechnikov", degree, weights=weights)
    assert isinstance(smoother, Tied)
    assert_allclose(smoother.residuals(values), values - matrix @ values, rtol=0, atol=1e-9)
    assert_allclose(smoother.transpose(values), matrix.T @ values, rtol=0, atol=1e-9)
    assert_allclose(smoother.diagonal, matrix.diagonal(), rtol=0, atol=1e-9)


@given(st.lists(st.floats(-1e100, 1e100), min_size=1, max_size=40))
def test_sorting_by_packed_keys_is_a_stable_sort(values):
    ordered, order = sort_with_order(np.array(values))
    assert ordered.tolist() == sorted(values)
    assert order.tolist() == np.argsort(values, kind="stable").tolist()


@given(
    st.lists(st.integers(0, 12), min_size=1, max_size=40),
    st.lists(st.integers(-2, 14), min_size=1, max_size=40),
    st.booleans(),
)
def test_merging_finds_the_same_places_as_searching(z, bounds, ordered):
    z, bounds = np.sort(z) / 4, (np.sort(bounds) if ordered else np.array(bounds)) / 4
    assert layout._search(z, bounds).tolist() == z.searchsorted(bounds).tolist()


@pytest.mark.parametrize("kernel", ["epanechnikov", "triangular", "uniform"])
def test_long_runs_equal_the_literal_weights(kernel):
    rng = np.random.default_rng(7)
    z, values = rng.beta(2, 3, 150_000), rng.normal(size=(150_000, 3))
    fitted = LocalPolynomial(z, 0.2, kernel).apply(values)
    for row in np.argsort(z)[np.linspace(0, len(z) - 1, 25).astype(int)]:
        expected = literal.local_weights(z, z[row], 0.2, kernel)[0] @ values
        assert_allclose(fitted[row], expected, rtol=0, atol=1e-12)


def test_a_far_outlier_overflows_nothing():
    rng = np.random.default_rng(8)
    z, y = np.append(rng.random(N), 1e60 * np.arange(1, 5)), rng.normal(size=N + 4)
    near = LocalPolynomial(z[:N], 0.1, "triweight").apply(y[:N])
    assert_allclose(LocalPolynomial(z, 0.1, "triweight").apply(y)[:N], near, atol=1e-10)


def test_curve_between_consecutive_gaps():
    rng = np.random.default_rng(9)
    z = np.concatenate([rng.random(50), [2.0], 3 + rng.random(50)])
    curve, left = LocalPolynomial(z, 0.3).curve(rng.normal(size=101)), z[:50].max()
    ends = np.array([left, 2, z[51:].min()])
    known = [curve(np.array([[end]]))[0, 0] for end in ends]
    points = np.array([1.2, 1.9, 2.0, 2.5])
    assert_allclose(curve(points[:, None])[:, 0], np.interp(points, ends, known))
