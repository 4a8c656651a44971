"""The results contract, over every kind of model."""

import copy
import csv
import pickle
import subprocess
import sys
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.base.model import LikelihoodModelResults, Model
from statsmodels.base.wrapper import ResultsWrapper
from statsmodels.iolib.table import SimpleTable

import semimodels as sem
from semimodels import storage
from semimodels.exceptions import (
    ConvergenceWarning,
    ExtrapolationWarning,
    SemimodelsError,
    SpecificationError,
)
from tests.data import EVERY, MODELS, frame, model

DATA = frame().set_axis([f"row{j}" for j in range(400)])
every = pytest.mark.parametrize("name", EVERY)
five = pytest.mark.parametrize("name", MODELS)


@cache
def fitted(name, **options):
    return model(name, DATA, bw=0.3).fit(**options)


def used(res):
    return DATA.loc[res.fittedvalues.index]


@every
def test_members_are_labelled_and_consistent(name):
    res = fitted(name)
    assert isinstance(res, ResultsWrapper) and isinstance(res._results, LikelihoodModelResults)
    assert isinstance(res.model, Model) and res.converged
    assert res.model.exog_names == list(res.params.index) == list(res.cov_params().columns)
    assert_allclose(res.bse**2, np.diag(res.cov_params()))
    assert_allclose(res.tvalues, res.params / res.bse)
    assert_allclose(res.df_model + res.df_resid + 1, res.nobs)
    test = res.t_test("v = 0")
    assert_allclose(test.conf_int()[0], res.conf_int().loc["v"])
    assert_allclose([test.pvalue, res.f_test("v = 0").pvalue], res.pvalues["v"])
    assert res.wald_test_terms().table.loc["kind", "df_constraint"] == 2
    assert_allclose(
        res.t_test_pairwise("kind").result_frame.loc["b-a", "coef"], res.params["kind[T.b]"]
    )
    assert_allclose(res.get_robustcov_results("HC0").bse, fitted(name, cov_type="HC0").bse)


@every
def test_every_public_member_works_or_is_absent(name):
    res = fitted(name)
    absent = {
        member for member in dir(res) if not member.startswith("_") and not hasattr(res, member)
    }
    assert absent <= {"aic", "bic", "llf", "initialize", "normalized_cov_params"}


@every
@pytest.mark.parametrize("cov_type", [None, "cluster", "HAC"])
def test_el_limits_meet_the_cutoff_and_lie_near_walds(name, cov_type):
    res = fitted(name).get_robustcov_results(
        cov_type, **({"groups": "firm"} if cov_type == "cluster" else {})
    )
    chosen = ["v", res.params.index[-1]]
    limits = res.conf_int(cols=chosen, method="el")
    assert (np.abs(limits - res.conf_int(cols=chosen)).max(axis=1) < 0.7 * res.bse[chosen]).all()
    for key, row in limits.iterrows():
        assert_allclose([res.el_test([limit], [key]).pvalue for limit in row], 0.05, atol=1e-5)


@five
def test_el_tests_take_positions_names_and_text(name):
    res = fitted(name)
    j, value = list(res.params.index).index("v"), res.params["v"] + res.bse["v"]
    statistic, pvalue = first = res.el_test([value], [j])
    for other in (
        res.el_test(value, "v"),
        res.el_test(f"2 * v = {2 * value}"),
        res.el_test({"v": value}),
    ):
        assert_allclose(tuple(other), (statistic, pvalue), rtol=1e-6)
    assert (first.df, first.status) == (1, "converged")
    assert_allclose([first.weights.sum(), first.nuisance_params["v"]], [1, value], rtol=1e-6)
    assert res.el_test(res.params).statistic < 1e-6
    last = res.params.drop("v").index[-1]
    text = f"{last} - v = {res.params[last] - value}, kind[T.b] = {res.params['kind[T.b]']}"
    assert_allclose(res.el_test(text).pvalue, res.f_test(text).pvalue, atol=0.05)
    assert abs(res.el_test([value], [j], calibration="bootstrap", reps=99).pvalue - pvalue) < 0.2


@five
def test_a_fit_by_el_reports_el(name):
    res = fitted(name, method="el")
    if name == "nonlinear":  # with a = 0 the rate b runs off to infinity, so there is no p-value
        with pytest.warns(ConvergenceWarning):
            assert res.pvalues.isna().tolist() == [True, False, False, False, False]
    assert res.params.equals(fitted(name).params)
    assert_allclose(res.conf_int(), fitted(name).conf_int(method="el"))
    assert res.pvalues["kind[T.c]"] == res.el_test("kind[T.c] = 0").pvalue
    assert f"{res.conf_int().loc['v', 0]:.4f}" in str(res.summary())


@every
def test_prediction(name):
    res = fitted(name)
    new = used(res).drop(columns=["y", "curved", "case"]).iloc[:, ::-1]
    assert_allclose(res.predict(new), res.fittedvalues, atol=1e-8)
    assert_allclose(res.predict(new.iloc[[3]]), res.fittedvalues.iloc[3], atol=1e-8)
    holed = new.iloc[[5, 5, 2, 9]].assign(v=[new["v"].iloc[5], np.nan, np.nan, new["v"].iloc[9]])
    expected = res.fittedvalues.iloc[[5, 5, 2, 9]].mask(holed["v"].isna().to_numpy())
    pd.testing.assert_series_equal(res.predict(holed), expected, atol=1e-8)
    assert res.predict(holed.iloc[1:3]).isna().all()
    with pytest.raises(SemimodelsError, match="kind has the level 'd'"):
        res.predict(new.assign(kind="d"))
    if name != "absorbed":
        table = res.get_prediction(holed).summary_frame()
        assert_allclose(table["mean"], expected, atol=1e-8)
        assert (table["mean_ci_lower"] < table["mean_ci_upper"]).tolist() == [
            True,
            False,
            False,
            True,
        ]


@five
def test_beyond_the_range_the_curve_is_held(name):
    res = fitted(name)
    row = used(res).head(1)
    with pytest.warns(ExtrapolationWarning, match="outside the range"):
        beyond = res.predict(row.assign(z=1.2, true=0.5))
    assert_allclose(beyond, res.predict(row.assign(z=used(res)["z"].max(), true=0.5)))


@five
def test_curves_and_their_tests(name):
    res = fitted(name)
    term = "x" if name in ("varying", "ratio") else "s(z)"
    pointwise, joint = (
        res.smooth_frame(term, [0.2, 0.5, 0.8], simultaneous=s) for s in (False, True)
    )
    assert (
        list(pointwise) == ["estimate", "se", "ci_lower", "ci_upper"]
        and pointwise.index.name == "z"
    )
    assert (joint["ci_lower"] < pointwise["ci_lower"]).all() and joint["estimate"].equals(
        pointwise["estimate"]
    )
    slope, ends = (
        res.smooth_frame(term, [0.5], deriv=1).iloc[0],
        res.smooth_frame(term, [0.45, 0.55]),
    )
    assert abs(slope["estimate"] - np.diff(ends["estimate"])[0] / 0.1) < slope["se"]
    assert res.test_smooth(term, "zero").pvalue < 0.01
    assert res.test_smooth(rng=3).pvalue == res.test_smooth(rng=3).pvalue
    assert res.average_derivative(term).notna().all(axis=None)
    assert_allclose(res.bw_sensitivity([0.3])["estimate"], res.params, rtol=1e-5)


@every
def test_influence_agrees_with_real_deletions(name):
    res = fitted(name)
    influence = res.get_influence()
    table = influence.summary_frame()
    assert table.index.equals(res.fittedvalues.index) and table.notna().all(axis=None)
    assert list(table)[-8:] == [
        "cooks_d",
        "standard_resid",
        "hat_diag",
        "dffits_internal",
        "student_resid",
        "dffits",
        "el_displacement",
        "curvature",
    ]
    rows = table["curvature"].sort_values().index[-200::25]
    exact = influence.exact_deletion(rows)
    gap = (influence.dfbeta.loc[rows] - exact[res.params.index]) / res.bse
    binning = 0.02 * (name == "varying additive")  # the refit's parameters are interpolated
    assert gap.abs().max(axis=None) < 0.03 + binning
    assert_allclose(
        table.loc[rows, "el_displacement"].sum(), exact["el_displacement"].sum(), rtol=0.25
    )
    assert len(influence.by_cluster("firm")) == 40


@five
def test_plots_take_axes_and_return_the_figure(name):
    res = fitted(name)
    influence = res.get_influence()
    for plot in (
        lambda **k: res.plot_smooth(0, **k),
        lambda **k: res.plot_el_profile("v", **k),
        lambda **k: res.plot_el_region("v", "kind[T.b]", **k),
        lambda **k: res.plot_bw_sensitivity("v", [0.2, 0.4], **k),
        influence.plot_index,
        influence.plot_influence,
    ):
        figure, ax = plt.subplots()
        assert plot(ax=ax) is figure and ax.has_data() and ax.get_xlabel() and ax.get_ylabel()


@five
def test_names_stay_text(name):
    odd = "<b>R&D_%$#</b>"
    res = model(name, DATA.rename(columns={"v": odd}), (" v ", f' Q("{odd}") '), bw=0.3).fit()
    for summary in (res.summary(), res.summary2()):
        assert odd in summary.as_text() and "epanechnikov" in summary.as_text()
        assert "&lt;b&gt;R&amp;D_%$#" in summary.as_html() and odd not in summary._repr_html_()
        assert r"\textless{}b\textgreater{}R\&D\_\%\$\#" in summary.as_latex()
    assert_allclose(res.summary2().tables[1]["Coef."], res.params)
    res.plot_el_profile(f'Q("{odd}")').canvas.draw()


@every
def test_copies_keep_everything_and_remove_data_keeps_prediction(name):
    res = fitted(name)
    new = used(res).head()
    for other in (pickle.loads(pickle.dumps(res)), copy.deepcopy(res)):
        assert str(other.summary()) == str(res.summary())
        assert_allclose(other.conf_int_el("v"), res.conf_int_el("v"))
    other.remove_data()
    small = pickle.loads(pickle.dumps(other))
    assert len(pickle.dumps(other)) < 150_000
    assert_allclose(small.predict(new), res.predict(new), atol=1e-4)
    assert str(small.summary()) == str(res.summary())
    with pytest.raises(SpecificationError, match="remove_data"):
        small.get_influence()


def test_saved_results_predict_in_a_new_process(tmp_path):
    data, shift = DATA.copy(), 3

    def twice(values):
        return 2 * values

    fits = [model(name, data).fit() for name in MODELS]
    fits.append(
        sem.PartiallyLinear.from_formula(
            "y ~ bs(x, df=4) + twice(v) + s(np.log(z + shift))", data
        ).fit()
    )
    new = data.iloc[[1, 2]].copy()
    data.loc[:, "x"] = twice(shift)  # a later change to the frame reaches no result
    for j, res in enumerate(fits):
        res.save(tmp_path / f"{j}.pickle")
    pd.to_pickle((new, [res.predict(new) for res in fits]), tmp_path / "expected")
    script = (
        "import sys, numpy as np, pandas as pd, semimodels as sem\n"
        "new, expected = pd.read_pickle(sys.argv[1] + '/expected')\n"
        "for j, values in enumerate(expected):\n"
        "    np.testing.assert_allclose(sem.load(f'{sys.argv[1]}/{j}.pickle').predict(new), "
        "values, 1e-6)"
    )
    assert subprocess.run([sys.executable, "-c", script, str(tmp_path)]).returncode == 0


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", storage.FORMAT_VERSION + 1)
        saved = pickle.dumps(fitted("linear"))
    with pytest.raises(SemimodelsError, match="upgrade semimodels"):
        pickle.loads(saved)


def test_inherited_summary_methods_reach_the_output():
    data = frame(200).assign(two=lambda d: d["kind"] == "a")
    res = sem.PartiallyLinear.from_formula("y ~ C(two, Treatment(True)) + s(z, z2)", data).fit()
    first, second = res.summary(), res.summary2()
    first.add_extra_txt(["a remark"])
    first.tables.append(SimpleTable([["<b>", 7.25]]))
    rows = list(csv.reader(first.as_csv().splitlines()))
    assert [res.params.index[0], f"{res.params.iloc[0]:.4f}"] in [row[:2] for row in rows]
    assert ["a remark"] in rows and "7.25" in str(first) and "&lt;b&gt;" in first.as_html()
    second.add_dict({"Sample": "adults"})
    second.add_df(pd.DataFrame({"share": [0.125]}, ["women"]))
    second.add_text("a remark")
    assert all(text in str(second) for text in ("adults", "women", "0.1250", "a remark"))
    pairs = res.t_test_pairwise("C(two, Treatment(True))").result_frame
    assert_allclose(pairs["pvalue-hs"], res.pvalues)
