"""Each suite yields (row, {column: text}). A ratio is the peer's time over ours."""

import cProfile
import multiprocessing
import pstats
import resource
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import statsmodels.formula.api as smf
from threadpoolctl import threadpool_limits

import semimodels as sem
from tests import peers
from tests.benchmarks import cases
from tests.benchmarks.operations import operations
from tests.benchmarks.refusals import refusals
from tests.benchmarks.timing import against, best, in_r, seconds


def _fit_row(case, sizes, threads=1):
    row = {}
    for n in sizes:
        frame = case.make(n)
        with threadpool_limits(threads):
            own = best(case.fit, lambda frame=frame: frame)
        peer = (
            in_r(case.used(frame), case.bam(threads), case.setup, threads) if case.peer else np.nan
        )
        row[f"{n:,}"] = against(own, peer)
    return row


def fits(sizes, wanted):
    """`from_formula(...).fit()`, with the search and standard errors, against mgcv's bam."""
    for name, case in (cases.MODELS | cases.FEATURES).items():
        if wanted(name):
            yield name, _fit_row(case, sizes)
    if wanted(name := "partially linear, two threads each"):
        yield name, _fit_row(cases.MODELS["partially linear"], sizes, 2)


def inputs(sizes, wanted):
    """The partially linear fit on other inputs, against bam."""
    for name, case in cases.INPUTS.items():
        if wanted(name):
            yield name, _fit_row(case, sizes)


def others(sizes, wanted):
    """The partially linear fit against slower peers, where they finish in seconds."""
    import pygam

    case, rows = cases.MODELS["partially linear"], {"pygam, grid search": {}, "np::npplreg": {}}
    for n in sizes:
        frame = case.used(case.make(n))
        own = best(case.fit, lambda frame=frame: frame)
        terms = sum(map(pygam.l, range(1, 6)), pygam.s(0))
        if n <= 100_000:
            x, y = frame.drop(columns="y").to_numpy(), frame["y"].to_numpy()
            peer = best(
                lambda _, terms=terms, x=x, y=y: pygam.LinearGAM(terms).gridsearch(
                    x, y, progress=False
                )
            )
            rows["pygam, grid search"][f"{n:,}"] = against(own, peer)
        if n <= 1_000 and peers.has_package("np"):
            code = f"npplreg(npplregbw(y ~ {cases.LINEAR} | z, data = d))"
            rows["np::npplreg"][f"{n:,}"] = against(
                own, in_r(frame, code, "library(np); options(np.messages = FALSE)")
            )
    yield from rows.items()


def el(sizes, wanted):
    """EL on a fresh fit without a smooth, against statsmodels with brackets given."""
    rows, formula = {}, f"y ~ {cases.LINEAR}"
    for n in sizes:
        frame = cases.data(n)
        model, ols = sem.PartiallyLinear.from_formula(formula, frame), smf.ols(formula, frame).fit()
        null, wide = (
            (ols.params + ols.HC0_se * [0.5, 1, -1, 0.5, -0.5, 0]).to_numpy(),
            4 * ols.HC0_se,
        )

        def intervals(_, ols=ols, wide=wide):
            low, high = (ols.params - wide).to_numpy(), (ols.params + wide).to_numpy()
            return [
                ols.conf_int_el(j, upper_bound=high[j], lower_bound=low[j]) for j in range(1, 6)
            ]

        def test(at, null=null):
            return lambda res: res.el_test(null[at], at)

        for name, own, peer, most in (
            (
                "five intervals",
                lambda res: res.conf_int(cols=range(1, 6), method="el"),
                intervals,
                10_000,
            ),
            ("test of one coefficient", *[test(np.arange(1, 2))] * 2, 100_000),
            ("test of the whole vector", *[test(np.arange(6))] * 2, np.inf),
        ):
            theirs = best(peer, lambda ols=ols: ols, 0.5) if n <= most else np.nan
            rows.setdefault(name, {})[f"{n:,}"] = against(best(own, model.fit), theirs)
    yield from rows.items()
    case = cases.INPUTS["50 regressors"]
    model = case.build(case.make(10_000))
    yield (
        "intervals for 50 coefficients",
        {"10,000": seconds(best(lambda r: r.conf_int(method="el"), model.fit))},
    )


def stages(sizes, wanted):
    """Where the time of the largest partially linear fit goes, under the profiler."""
    case = cases.MODELS["partially linear"]
    frame, profile = case.make(max(sizes)), cProfile.Profile()
    for _ in range(2):
        case.fit(frame)
    for _ in range(3):
        profile.runcall(case.fit, frame)
    spent = {
        (Path(file).stem, name): row[3] / 3
        for (file, _, name), row in pstats.Stats(profile).stats.items()
    }
    parts = {
        "formula and checks": spent["base", "from_formula"],
        "the bandwidth search": spent["search", "select"],
        "sorting z and six columns, and unsorting": sum(
            spent["local", name] for name in ("of", "sort", "unsort")
        ),
        "windows, and each row's local weights": spent["local", "_solution"],
        "running sums of six columns": spent["sums", "subtract"],
    }
    parts["least squares and the sandwich"] = spent["cases", "fit"] - sum(parts.values())
    for name, taken in parts.items():
        yield name, {"time": seconds(taken), "share": f"{taken / spent['cases', 'fit']:.0%}"}


def _whole_process(job, rows):
    threadpool_limits(1)
    if job == "validation":
        case, frame = cases.validation_design(max(rows // 200, 60), rows)
    else:
        case, frame = (
            cases.MODELS["partially linear"],
            cases.standard(np.random.default_rng(0), rows),
        )

    def work(_):
        res = case.fit(frame)
        if job == "everything":
            res.conf_int(method="el"), res.get_influence().summary_frame()

    def timed(_):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_utime
        work(_)
        own.append(resource.getrusage(resource.RUSAGE_SELF).ru_utime - before)

    own = []
    return best(timed), min(own), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def memory(sizes, wanted):
    """Time, and the peak memory of a whole process that also holds the data."""
    jobs = {
        "partially linear fit, 1,000,000 rows": ("fit", 10**6),
        "fit, EL intervals and the whole influence table, 1,000,000 rows": ("everything", 10**6),
        "fit, EL intervals and the whole influence table, 10,000,000 rows": ("everything", 10**7),
        "errors in variables, (60, 600)": ("validation", 600),
        "errors in variables, (5,000, 1,000,000)": ("validation", 10**6),
    }
    for name in filter(wanted, jobs):
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            taken, own, megabytes = pool.submit(_whole_process, *jobs[name]).result()
        yield (
            name,
            {"time": seconds(taken), "user time": seconds(own), "peak MB": f"{megabytes:.0f}"},
        )
    if peers.RSCRIPT and wanted("bam"):
        case = cases.MODELS["partially linear"]
        taken, megabytes = peers.time_in_r(case.used(case.make(10**6)), case.bam())
        yield "bam, 1,000,000 rows", {"time": seconds(taken), "peak MB": f"{megabytes:.0f}"}


SUITES = {
    suite.__name__: suite
    for suite in (fits, stages, inputs, others, el, operations, memory, refusals)
}
