"""What users bring, and what they get, for all five models."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from semimodels.exceptions import (
    DataError,
    IdentificationError,
    SemimodelsError,
    SizeError,
    SpecificationError,
)
from tests.data import MODELS, frame, model

DATA = frame(300)
RESPONSES = ["y", "curved", "case"]
pytestmark = pytest.mark.parametrize("name", MODELS)


def assert_same(first, second, rtol=1e-6):
    assert_allclose(first.params, second.params, rtol=rtol, atol=1e-8)
    assert_allclose(first.bse, second.bse, rtol=rtol)


def test_missing_values_give_the_fit_of_dropna(name):
    data = DATA.copy()
    for row, columns in zip(
        (1, 4, 7, 10, 13, 16), (RESPONSES, ["v"], ["z"], ["weight"], ["firm"], ["kind"])
    ):
        data[columns] = data[columns].mask(np.repeat((data.index == row)[:, None], len(columns), 1))
    fit = {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}
    res = model(name, data, (" v ", " center(v) "), weights="weight").fit(**fit)
    assert_same(
        res,
        model(name, DATA.drop([1, 4, 7, 10, 13, 16]), (" v ", " center(v) "), weights="weight").fit(
            **fit
        ),
    )
    assert ["Rows dropped:", "6"] in [row[:2] for row in res.summary().tables[0].data]
    with pytest.raises(DataError, match="^v has 1 missing"):
        model(name, DATA.assign(v=data["v"]), missing="raise")


@pytest.mark.parametrize(
    ("change", "edit", "message"),
    [
        ({"v": np.where(DATA.index == 4, np.inf, DATA["v"])}, None, "v is infinite"),
        ({}, (" v ", " np.log(year) "), r"np.log\(year\) is infinite"),
        ({}, (" v ", " np.sqrt(v) "), r"np.sqrt\(v\) is undefined"),
        ({"weight": DATA["v"]}, None, "weight.* negative"),
        ({"v": np.nan}, None, "no rows are left.* v missing"),
        ({"z": 1.0}, None, "z is constant"),
        (
            {"v": DATA["v"].round(1).astype(str).str.replace(".", ",")},
            None,
            r"v holds numbers stored as text.*','|C\(v\)",
        ),
        ({"v": DATA["year"].astype(str) + "%"}, None, "v holds numbers stored as text.*%"),
        ({"v": DATA["v"].astype(str).mask(DATA.index == 3, "n/a")}, None, "v holds numbers.*'n/a'"),
        ({"v": pd.date_range("2020", periods=300)}, None, "v holds dates"),
        ({"kind": DATA["kind"].mask(DATA.index == 3, "a ")}, None, "kind has both"),
        ({"z": DATA["kind"]}, None, "z must be numeric"),
        ({"z": DATA["year"].astype("category")}, None, "z is categorical"),
        ({}, (" v ", " vv "), "'vv' is not among.*did you mean 'v'"),
    ],
)
def test_bad_data_is_named(name, change, edit, message):
    with pytest.raises(DataError, match=message):
        model(name, DATA.assign(**change), edit, weights="weight").fit()


def test_too_few_rows(name):
    with pytest.raises(DataError, match="too few"):
        model(name, DATA.iloc[:4].assign(case=[0, 1, 0, 1], kind=list("abba"))).fit()


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype(object),
        lambda d: d.astype({"kind": pd.CategoricalDtype(["a", "unused", "b", "c"])}),
        lambda d: pl.from_pandas(d),
        lambda d: {name: column.to_numpy() for name, column in d.items()},
        lambda d: d.set_axis([0] * len(d)),
        lambda d: d.sample(frac=1, random_state=0),
        lambda d: d.astype({"v": "float32", "year": "int8"}),
    ],
)
def test_any_container_gives_the_clean_fit_and_is_not_changed(name, convert):
    data = DATA.assign(
        flag=DATA["z2"] > 0.5, v=DATA["v"].astype("float32").astype(float).mask(DATA.index == 8)
    )
    edit, given, before = (" v ", " v + flag + I(year**3) "), convert(data), convert(data.copy())
    assert_same(
        model(name, given, edit).fit(), model(name, data.dropna(subset="v"), edit).fit(), 1e-5
    )
    assert pd.DataFrame(given).equals(pd.DataFrame(before))


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_dates_are_smoothed_in_days(name, zone):
    days = (DATA["z"] * 1000).round()
    start = pd.Timestamp("2020-01-01", tz=zone)
    dated = DATA.assign(z=start + pd.to_timedelta(days, unit="D"))
    res, plain = (
        model(name, dated, bw=pd.Timedelta(days=250)).fit(),
        model(name, DATA.assign(z=days), bw=250).fit(),
    )
    assert_same(res, plain)
    curve = res.smooth_frame(0, [start + pd.Timedelta(days=400)])
    assert curve.index[0] == start + pd.Timedelta(days=400)
    assert_allclose(curve, plain.smooth_frame(0, [400]), rtol=1e-6)
    assert_allclose(
        res.predict(dated.iloc[1:3]), plain.predict(DATA.assign(z=days).iloc[1:3]), rtol=1e-6
    )
    res.plot_smooth().canvas.draw()


def test_series_are_aligned_on_the_index(name):
    other = DATA.iloc[::-1]
    res = model(name, DATA, weights=other["weight"]).fit(
        cov_type="cluster", cov_kwds={"groups": other["firm"]}
    )
    assert_same(
        res,
        model(name, DATA, weights="weight").fit(cov_type="cluster", cov_kwds={"groups": "firm"}),
    )
    with pytest.raises(DataError, match="aligned"):
        model(name, DATA, weights=DATA["weight"].iloc[1:])


def test_subset_and_zero_weights(name):
    keep = DATA["year"] > 1
    expected = model(name, DATA[keep]).fit()
    for options in ({"subset": keep}, {"subset": DATA.index[keep]}, {"freq_weights": 1 * keep}):
        assert_same(model(name, DATA, **options).fit(), expected)


@pytest.mark.parametrize("degree", [0, 1])
@pytest.mark.parametrize("term", ["z", "I(z**2)", "copy", "wavy", "step", "twin"])
def test_an_unidentified_term_is_named(name, term, degree):
    data = DATA.assign(
        copy=DATA["z"] * 3,
        wavy=np.sin(9 * DATA["z"]),
        step=1.0 * (DATA["z"] > 0.4),
        twin=1.0 * (DATA["kind"] != "a"),
    )
    with pytest.raises(IdentificationError, match=f"^{term[0]}.* is not identified"):
        model(name, data, (" v ", f" v + {term} "), degree=degree).fit()


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_units_shifts_and_the_order_of_levels(name, unit):
    data = DATA.assign(z=(DATA["z"] * 2**20).round() / 2**20)  # so that adding 1e9 loses nothing
    moved = data.assign(
        v=data["v"] * unit, z=data["z"] + 1e9, kind=pd.Categorical(data["kind"], ["a", "c", "b"])
    )
    res, other = (model(name, each).fit() for each in (data, moved))
    assert_allclose(other.bw, res.bw)
    assert_allclose(other.conf_int().loc["v"] * unit, res.conf_int().loc["v"], rtol=1e-5)
    assert_allclose(np.multiply(other.conf_int_el("v"), unit), res.conf_int_el("v"), rtol=1e-5)
    assert_allclose(*(r.el_test("kind[T.c] = 0").pvalue for r in (other, res)), rtol=1e-4)


@pytest.mark.parametrize(
    "z",
    [
        (DATA["z"] * 3) // 1,
        (DATA["z"] * 30) // 1,
        np.exp(DATA["z"].rank() / 60),
        DATA["z"].mask(DATA.index == 1, 500),
    ],
    ids=["3 values", "30 values", "skewed", "one far point"],
)
def test_awkward_indexes_give_a_sensible_fit(name, z):
    res = model(name, DATA.assign(z=z)).fit()
    assert abs(res.params["v"] - 0.5) < 3.5 * res.bse["v"] < 0.6
    assert np.isfinite(res.smooth_frame()).all(axis=None) and np.isfinite(res.fittedvalues).all()
    assert np.isfinite(res.get_influence().curvature).all()


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        (None, {"bw": 0}, "positive number, one of 'aicc'"),
        (None, {"bw": "typo"}, "'aicc', 'cv', 'gcv'"),
        (None, {"bandwith": 1}, "does not take bandwith=.*It takes bw"),
        (None, {"kernel": "box"}, "epanechnikov"),
        (None, {"bw": {"q": 1}}, "bw names 'q'"),
        (("s(z)", "s(z, bw=1) + s(z, bw=2)"), {}, "two values of bw"),
        (("s(z)", "s(z, k=5)"), {}, "takes bw, kernel"),
    ],
)
def test_bad_options_are_refused_at_once(name, edit, options, message):
    with pytest.raises(SpecificationError, match=message):
        model(name, DATA, edit, **options)


def test_other_models_features_are_refused_by_name(name):
    if name != "linear":
        with pytest.raises(SpecificationError, match="belongs to PartiallyLinear"):
            model(name, DATA, instruments={"v": ["iv1"]})
    edit, owner = (
        ((" v ", " nl(q * v, q=1) "), "PartiallyNonlinear")
        if name in ("varying", "ratio")
        else (("s(z)", "z2:s(z)"), "VaryingCoefficient")
    )
    with pytest.raises(SpecificationError, match=owner):
        model(name, DATA, edit)
    with pytest.raises(SemimodelsError, match="cov_type"):
        model(name, DATA).fit(covtype="HC0")


def test_copies_clustered_on_their_id_change_little(name):
    once = model(name, DATA, bw=0.3).fit(cov_type="HC1")
    copies = DATA.loc[DATA.index.repeat(5)].reset_index()
    res = model(name, copies, bw=0.3).fit(cov_type="cluster", cov_kwds={"groups": "index"})
    assert_allclose(res.bse["v"], once.bse["v"], rtol=0.12)
    assert_allclose(res.conf_int_el("v"), once.conf_int_el("v"), atol=0.5 * once.bse["v"])


def test_frequency_weights_equal_repeated_rows(name):
    res, peer = (
        model(name, DATA, freq_weights="count").fit(),
        model(name, DATA.loc[DATA.index.repeat(DATA["count"])]).fit(),
    )
    assert (res.nobs, res.bw) == (peer.nobs, peer.bw)
    assert_same(res, peer, 1e-5)
    assert_allclose(res.conf_int_el("v"), peer.conf_int_el("v"), rtol=1e-5)
    assert_allclose(res.smooth_frame(0, [0.5]), peer.smooth_frame(0, [0.5]), rtol=1e-5)
    assert_allclose(
        res.get_influence().curvature,
        peer.get_influence().curvature.groupby(level=0).first(),
        rtol=1e-3,
    )


def test_the_scale_of_the_weights_does_not_matter(name):
    assert_same(
        *(model(name, DATA, weights=DATA["weight"] * unit).fit() for unit in (1, 1e4)), 1e-4
    )


def test_oversized_requests_are_refused_with_the_limit(name):
    large = frame(30_000).assign(id=np.arange(30_000))
    with pytest.raises(SizeError, match="limit of 2,000 levels.*absorb"):
        model(name, large, (" v ", " C(id) "))
    with pytest.raises(SizeError, match="limit is 3.*additive"):
        model(name, DATA, (" v ", " s(z2, iv1, iv2, weight) "))
    with pytest.raises(SizeError, match="limit is 100,000 points"):
        model(name, DATA).fit().smooth_frame(at=np.broadcast_to(0.5, 10**9))


@pytest.mark.parametrize("hypothesis", ["", "v = 1e999", "v / 0 = 1", {"v": np.nan}, {99: 0}])
def test_a_hypothesis_that_patsy_lets_through_is_refused(name, hypothesis):
    res = model(name, frame(200)).fit()
    for test in (res.t_test, res.wald_test):
        with pytest.raises(SpecificationError, match="hypothesis"):
            test(hypothesis)


def test_lists_are_no_labels(name):
    with pytest.raises(DataError, match="kind cannot serve as labels"):
        model(name, frame(100).assign(kind=[[j % 3] for j in range(100)]))
