import numpy as np
import pytest
from numpy.testing import assert_allclose

from semimodels.linalg import gram, sound_whitener, whitener


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("weights", [None, "positive", "signed"])
@pytest.mark.parametrize("width", [0, 1, 6, 12, 30])
def test_gram_equals_the_plain_product(width, weights, order):
    rng = np.random.default_rng(0)
    x, w = np.asarray(rng.normal(size=(9_000, width)), order=order), rng.normal(size=9_000)
    w = {None: None, "positive": np.abs(w), "signed": w}[weights]
    assert_allclose(gram(x, w), x.T * (1 if w is None else w) @ x, atol=1e-8)


@pytest.mark.parametrize(("noise", "rank"), [(1, 4), (1e-4, 4), (0, 3)])
def test_whitening_ignores_units_and_finds_the_rank(noise, rank):
    x = np.random.default_rng(1).normal(size=(200, 4))
    x[:, 3] = x[:, 0] - x[:, 1] + noise * x[:, 3]
    x *= [1e-40, 1, 1e40, 1e5]
    white = x @ whitener(x.T @ x)
    assert_allclose(white.T @ white, np.eye(rank), atol=1e-6)
    assert (sound_whitener(x.T @ x) is None) == (noise < 1)
