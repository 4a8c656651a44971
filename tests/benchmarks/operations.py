"""Every public operation on every model, beside the same one on mgcv's fit."""

import io
from functools import partial

import matplotlib.pyplot as plt
import numpy as np

import semimodels as sem
from tests import peers
from tests.benchmarks import cases
from tests.benchmarks.timing import against, best, peak, seconds


def _draw(figure):
    figure.canvas.draw()
    plt.close(figure)


def _save_and_load(res):
    file = io.BytesIO()
    res.save(file)
    file.seek(0)
    return sem.load(file)


# name: (our work on a fresh result `r` and the frame `d`, the same on bam's fit `b`)
OPERATIONS = {
    "summary": (lambda r, d: str(r.summary()), "capture.output(summary(b))"),
    "Wald tests": (lambda r, d: r.wald_test_terms(), "anova(b)"),
    "EL test": (lambda r, d: r.el_test(r.params.iloc[-1] + r.bse.iloc[-1], -1), None),
    "EL intervals": (lambda r, d: r.conf_int(method="el"), None),
    "EL region": (lambda r, d: r.el_region(-1, -2, points=24), None),
    "EL influence": (lambda r, d: r.get_influence().curvature, None),
    "influence table": (lambda r, d: r.get_influence().summary_frame(), None),
    "predict": (lambda r, d: r.predict(d), "predict(b, d)"),
    "predict with errors": (
        lambda r, d: r.get_prediction(d).summary_frame(),
        "predict(b, d, se.fit = TRUE)",
    ),
    "curve and band": (lambda r, d: r.smooth_frame(simultaneous=True), None),
    "test_smooth": (lambda r, d: r.test_smooth(), None),
    "bw_sensitivity": (lambda r, d: r.bw_sensitivity(), None),
    "plot_smooth": (
        lambda r, d: _draw(r.plot_smooth()),
        "png(tempfile()); plot(b, pages = 1); dev.off()",
    ),
    "plot_index": (lambda r, d: _draw(r.get_influence().plot_index()), None),
    "save and load": (lambda r, d: _save_and_load(r), "unserialize(serialize(b, NULL))"),
}


def _from_arrays(_, d):
    return sem.PartiallyLinear(d["y"].values, d.values[:, 2:7], d["z"].values).fit()


def _used(case, own, frame):
    res = case.fit(frame)
    own(res, frame)
    return res


def _row(own, frames, theirs, prepare):
    """Times, and the worst growth between sizes that lie tenfold apart."""
    row, costs = {}, {}
    for frame, peer in zip(frames, theirs):
        fresh = partial(prepare, frame)

        def job(given, frame=frame):
            return own(given, frame)

        costs[len(frame)] = np.array([best(job, fresh, 1.5), peak(job, fresh())])
        row[f"{len(frame):,}"] = against(costs[len(frame)][0], peer)
    steps = [costs[10 * n] / cost for n, cost in costs.items() if 10 * n in costs]
    growth = np.max(steps, axis=0) if steps else (np.nan, np.nan)
    return row | {
        "peak MB": f"{costs[max(costs)][1]:.0f}",
        "time growth": f"{growth[0]:.1f}",
        "memory growth": f"{growth[1]:.1f}",
    }


def operations(sizes, wanted):
    """Each operation's first call on a fresh result."""
    frames = [cases.data(n) for n in sizes]
    for model, case in cases.MODELS.items():
        work = {
            "from_formula": (lambda _, d, case=case: case.build(d), None),
            "fit": (lambda _, d, case=case: case.fit(d), None),
        }
        if model == "partially linear":
            work["array fit"] = _from_arrays, None
        for name in ("predict with errors", "plot_smooth") if case.peer else ():
            own, code = OPERATIONS[name]  # bam's fit does the work that ours leaves until asked
            work[f"fit, then {name}"] = (
                lambda _, d, case=case, own=own: own(case.fit(d), d),
                f"b <- {case.bam()}; {code}",
            )
        work, prepare = work | OPERATIONS, dict.fromkeys(OPERATIONS, case.fit)
        if case.peer:
            work[again := "predict with errors, again"] = OPERATIONS["predict with errors"]
            prepare[again] = partial(_used, case, work[again][0])
        work = {k: v for k, v in work.items() if wanted(f"{model}: {k}")}
        code = {name: code for name, (_, code) in work.items() if code and case.peer}
        theirs = {}
        if code and peers.RSCRIPT:
            setup = f"b <- {case.bam()}"
            each = [peers.times_in_r(case.used(d), list(code.values()), setup) for d in frames]
            theirs = dict(zip(code, np.transpose(each)))
        for name, (own, _) in work.items():
            peer = theirs.get(name, [np.nan] * len(frames))
            yield f"{model}: {name}", _row(own, frames, peer, prepare.get(name, lambda _: None))
    if wanted(name := "matplotlib: drawing empty axes"):
        yield name, {f"{sizes[0]:,}": seconds(best(lambda _: _draw(plt.subplots()[0])))}
