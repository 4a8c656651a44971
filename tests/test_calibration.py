"""A quick slice of the simulation study."""

import numpy as np
import pytest

from tests.studies import local, mismeasured, regression  # noqa: F401  (they register cells)
from tests.studies.cells import CELLS


@pytest.mark.parametrize(
    ("cell", "reps"),
    [
        (("linear", "n = 100, heteroskedastic"), 200),
        (("hard", "x nearly the curve"), 100),
        (("workflow", "50 unequal clusters"), 150),
        (("workflow", "AR(1), z is time"), 100),
        (("mismeasured", "B (200, 600)"), 80),
        (("weak", "first-stage F near 2"), 100),
        (("surrogates", "x + 3 u, 200 validated"), 100),
        (("links", "additive, both varying, n = 400"), 150),
        (("varying", "case-control, index shifted"), 80),
    ],
    ids=str,
)
def test_coverage_and_size(cell, reps):
    found = CELLS[cell].run(reps).mean()
    slack = 3 * np.sqrt(0.05 * 0.95 / reps)  # three Monte Carlo errors
    assert found["refused"] == 0
    assert (found.filter(like="cover") > 0.94 - slack).all()
    assert (found.filter(like="reject") < 0.05 + slack).all()
