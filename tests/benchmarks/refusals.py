"""Requests that cannot fit, made in a process whose memory is capped."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

import semimodels as sem
from semimodels.exceptions import SizeError
from tests.benchmarks import cases
from tests.benchmarks.timing import seconds

CAP = 4 * 10**9
TEN = [f"u{j}" for j in range(10)]


def _fit(formula, model=sem.PartiallyLinear, **options):
    return lambda res, d: model.from_formula(formula, d, **options).fit()


def _grid(points):
    return np.linspace(0, 1, points)


# name: work on a partially linear result and its frame
REQUESTS = {
    "a text factor with a level for each row": _fit("y ~ label + s(z)"),
    "C() with a level for each row": _fit("y ~ C(z2) + s(z)"),
    "an interaction of two large factors": _fit("y ~ C(town):C(trade) + s(z)"),
    "two very large absorbed factors": _fit("y ~ x1 + s(z)", absorb=["firm", "worker"]),
    "a surface in ten variables": _fit(f"y ~ x1 + s({', '.join(TEN)})"),
    "five surfaces in three variables": _fit(
        "y ~ "
        + " + ".join(f"s({', '.join([*TEN, *cases.LINEAR.split(' + ')][j::5])})" for j in range(5))
    ),
    "a large factor whose effects vary": _fit("y ~ C(town) * s(z)", sem.VaryingCoefficient),
    "coefficients at a million points": lambda res, d: sem.VaryingCoefficient.from_formula(
        "y ~ x1 * s(z)", d
    ).fit(at=_grid(10**6)),
    "a curve at ten million points": lambda res, d: res.smooth_frame(at=_grid(10**7)),
    "a band at 100,000 points": lambda res, d: res.smooth_frame(at=_grid(10**5), simultaneous=True),
    "a region of a million points": lambda res, d: res.el_region(0, 1, points=10**6),
    "a billion bootstrap samples": lambda res, d: res.test_smooth(reps=10**9),
    "a million bandwidths": lambda res, d: res.bw_sensitivity(1 + _grid(10**6)),
    "refits without every row": lambda res, d: res.get_influence().exact_deletion(),
}


def _attempt(rows, names):
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    threadpool_limits(1)
    rng, out = np.random.default_rng(0), {}
    data = cases.data(rows).assign(
        **dict(zip(TEN, rng.random((10, rows)))),
        label=[f"id{j}" for j in range(rows)],
        worker=rng.integers(0, rows // 5, rows),
        town=rng.integers(0, 300, rows),
        trade=rng.integers(0, 300, rows),
    )
    res = cases.MODELS["partially linear"].fit(data)
    for name in names:
        start, message = time.perf_counter(), None
        try:
            REQUESTS[name](res, data)
        except SizeError as error:
            message = str(error)
        out[name] = time.perf_counter() - start, message
    return out


def attempt(rows, names=tuple(REQUESTS)):
    """For each request, the seconds that it took and the message of its `SizeError`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_attempt, rows, names).result()


def refusals(sizes, wanted):
    """Requests that cannot fit, at the largest size and under a 4 GB cap."""
    for name, (taken, message) in attempt(max(sizes), list(filter(wanted, REQUESTS))).items():
        yield name, {"refused after": seconds(taken) if message else "not refused"}
