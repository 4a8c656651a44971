import io
import sys
import time

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

from semimodels.emplike import calibration
from semimodels.parallel import run_each
from tests.data import frame, model

RES = model("linear", frame(120)).fit()


def resampled(n_jobs):
    return np.concatenate(
        [
            RES.conf_int_el("v", calibration="bootstrap", reps=59, rng=1, n_jobs=n_jobs),
            RES.test_smooth(null=4, rng=1, n_jobs=n_jobs).pvalue * np.ones(1),
            RES.get_influence().exact_deletion([3, 4, 5], n_jobs=n_jobs).to_numpy().ravel(),
            RES.bw_sensitivity([0.1, 0.3], n_jobs=n_jobs).to_numpy().ravel(),
        ]
    )


def test_workers_change_nothing_and_stay_silent(capsys):
    assert_allclose(resampled(2), resampled(None), rtol=1e-10)
    assert capsys.readouterr().err == ""


def test_a_dask_cluster_gives_the_same_results():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            found = resampled(-1)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert_allclose(found, resampled(None), rtol=1e-10)


def test_an_interrupt_leaves_the_result_usable(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    expected = RES.conf_int_el("v", calibration="bootstrap", reps=39)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(calibration, "restrict", interrupt)
        RES.conf_int_el("v", calibration="bootstrap", reps=39)
    assert RES.conf_int_el("v", calibration="bootstrap", reps=39) == expected


@pytest.mark.parametrize("terminal", [True, False])
def test_long_work_shows_a_bar_only_on_a_terminal(terminal, monkeypatch):
    screen = io.StringIO()
    monkeypatch.setattr(screen, "isatty", lambda: terminal)
    monkeypatch.setattr(sys, "stderr", screen)
    run_each(time.sleep, [2.1, 0.2], None, "waiting")
    assert ("waiting: 100%" in screen.getvalue()) == terminal
