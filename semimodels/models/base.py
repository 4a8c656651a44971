"""What the five models share: building from a formula or from arrays, and fitting."""

import copy
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from statsmodels.base.model import Model

from semimodels.design.arrays import ArrayTable
from semimodels.design.dataset import Dataset, build
from semimodels.design.dependence import Request
from semimodels.design.encoder import Callback
from semimodels.design.evaluation import capture
from semimodels.design.formula import Formula, parse
from semimodels.design.settings import Options
from semimodels.design.table import Table
from semimodels.estimators.record import Fit
from semimodels.exceptions import (
    IdentificationWarning,
    OptionError,
    SpecificationError,
    check_choice,
)
from semimodels.inference.covariance import Covariance
from semimodels.results.base import SemiparametricResults
from semimodels.results.core import Absent, SemiparametricResultsWrapper, Settings
from semimodels.results.regression import RegressionResults
from semimodels.smoothing.criterion import Dependence

SHARED = ("bw", "kernel", "degree", "missing", "weights", "freq_weights")
_OWNERS = {
    "instruments": "PartiallyLinear",
    "absorb": "PartiallyLinear, PartiallyNonlinear and VaryingCoefficient",
    "bounds": "PartiallyNonlinear and ErrorsInVariables",
    "surrogates": "ErrorsInVariables",
    "validation": "ErrorsInVariables",
    "link": "DensityRatio",
    "at": "VaryingCoefficient and DensityRatio",
}


def check_keywords(owner: str, given: Mapping[str, Any], allowed: Sequence[str]) -> None:
    if unknown := [name for name in given if name not in allowed]:
        hint = f"; that belongs to {_OWNERS[unknown[0]]}" if unknown[0] in _OWNERS else ""
        raise OptionError(
            f"{owner} does not take {unknown[0]}={hint}. It takes {', '.join(allowed)}"
        )


class SemiparametricModel(Model):
    """A model names its options and terms, and gives `_estimate`."""

    _TITLE: str
    _arguments: dict[str, list[str]] | None  # the columns of each array, if made from arrays
    _METHOD = "Profile least squares"
    _OPTIONS: tuple[str, ...] = ()  # besides SHARED
    _TERMS: tuple[str, ...] = ()  # of "nl" and "by"
    _results: type[SemiparametricResults] = RegressionResults
    predict = Absent()  # type: Any

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        subset: Any = None,
        *,
        bw: Any = None,
        kernel: str = "epanechnikov",
        degree: int = 1,
        missing: str = "drop",
        weights: Any = None,
        freq_weights: Any = None,
        eval_env: Any = 0,
        **options: Any,
    ) -> Self:
        """Make the model from a formula and a table.

        Parameters
        ----------
        formula : str
            patsy's language, with ``s(z)``, ``x * s(z)`` and ``nl(...)``. It is run as Python.
        data : DataFrame or mapping
            A pandas or polars frame, or a mapping of columns. It is never changed.
        subset : array_like, optional
            Booleans, or labels of the index.
        bw : float, {"aicc", "cv", "gcv"}, sequence or mapping, optional
            The bandwidth, or the criterion that chooses it; the default is "aicc". A mapping
            gives one for each index variable, or for each variable of a partially linear model.
        kernel : {"epanechnikov", "biweight", "triweight", "triangular", "uniform", "gaussian"}
        degree : {0, 1, 2}
            Of the local polynomial. Settings inside ``s()`` come before these three.
        missing : {"drop", "raise"}
        weights, freq_weights : str or array_like, optional
            Weights as in WLS, which may be sampling weights; and whole numbers of repeats.
            Rows of zero weight are left out.
        eval_env : int or mapping
            Where the formula's other names are found, as in statsmodels.
        **options
            The model's own options, which its class lists.
        """
        if not isinstance(formula, str):
            raise SpecificationError("formula must be a string, such as 'y ~ x + s(z)'")
        options |= dict(zip(SHARED, (bw, kernel, degree, missing, weights, freq_weights)))
        self = cls.__new__(cls)
        self._set_up(parse(formula), Table.of(data), capture(eval_env), options, subset=subset)
        self._arguments, self.formula = None, formula
        return self

    def _from_arrays(
        self,
        arrays: ArrayTable,
        formula: Formula,
        options: dict[str, Any],
        callback: Callback | None = None,
    ) -> None:
        self._set_up(
            formula, arrays.table, {}, options, callback=callback, labelled=arrays.labelled
        )
        self._arguments = {name: [v.label for v in term] for name, term in arrays.arguments.items()}

    def _set_up(
        self,
        formula: Formula,
        table: Table,
        namespace: Mapping[str, Any],
        options: dict[str, Any],
        subset: Any = None,
        callback: Callback | None = None,
        labelled: bool = True,
    ) -> None:
        name = type(self).__name__
        check_keywords(name, options, (*SHARED, *self._OPTIONS))
        if formula.expression and "nl" not in self._TERMS:
            raise SpecificationError(f"{name} takes no nl() term; use PartiallyNonlinear")
        if any(spec.by for spec in formula.smooths) and "by" not in self._TERMS:
            raise SpecificationError(f"{name} has no varying coefficients; use VaryingCoefficient")
        data = self._build(formula, table, namespace, {**options, "subset": subset}, callback)
        if not (data.design.coefficient_names or formula.smooths):
            raise SpecificationError("the model has no terms to estimate")
        self._attach(replace(data, labelled=labelled))

    def _build(
        self,
        formula: Formula,
        table: Table,
        namespace: Mapping[str, Any],
        options: dict[str, Any],
        callback: Callback | None,
    ) -> Dataset:
        return build(formula, table, namespace, Options(**options), callback)

    def _attach(self, data: Dataset, names: Sequence[str] | None = None) -> None:
        design, self._data = data.design, data
        Model.__init__(self, design.endog, design.exog, hasconst=False)
        self.k_constant, self.nobs = int("Intercept" in design.names), design.nobs
        self.data.ynames = data.endog_name
        self.data.xnames = list(design.coefficient_names if names is None else names)

    def _forget(self, bare: Dataset) -> None:
        """Keep only what `predict` needs."""
        nobs = self.nobs
        self._attach(bare, self.exog_names)
        self.nobs = nobs

    def _new_table(self, arrays: dict[str, Any]) -> tuple[Any, bool]:
        """The table of new rows, and whether they came with labels."""
        given = {name: value for name, value in arrays.items() if value is not None}
        whole = isinstance(given.get("exog"), pd.DataFrame | Mapping) and len(given) == 1
        if self._arguments is None or whole:
            check_keywords("predict", given, ["exog"])
            return given["exog"], True
        check_keywords("predict", given, list(self._arguments))
        table = ArrayTable()
        for name, columns in self._arguments.items():
            if name not in given:
                raise SpecificationError(f"predict needs {name} too")
            one_row = np.ndim(given[name]) == 0 or (np.ndim(given[name]) == 1 and len(columns) > 1)
            table.add(np.atleast_2d(given[name]) if one_row else given[name], name, "", columns)
        return table.table, table.labelled

    def _with_groups(self, request: Request) -> tuple[Self, list[pd.Series]]:
        """The model without any rows that lack a cluster, and the clusters of the rest."""
        data, groups = self._data.groups(request.groups, True)
        return self._using(data), groups

    def _using(self, data: Dataset, names: Sequence[str] | None = None) -> Self:
        if data is self._data and (names is None or list(names) == self.exog_names):
            return self
        other = copy.copy(self)
        other._attach(data, names)
        return other

    def _fit(
        self,
        estimate: Callable[[Self, Covariance], Fit],
        method: str,
        cov_type: str | None,
        cov_kwds: Any,
        use_t: bool | None,
        unknown: Mapping[str, Any],
    ) -> SemiparametricResultsWrapper:
        if unknown:
            check_keywords("fit", unknown, list(inspect.signature(self.fit).parameters)[:-1])
        check_choice("method", method, ("profile", "el"))
        request = Request.of(cov_type, cov_kwds, self._data.design)
        model, groups = self._with_groups(request)
        covariance, clusters = request.build(groups, model.nobs)
        fit = estimate(model, covariance)
        settings = Settings(method, covariance, clusters, use_t is not False)
        results = model._wrap(fit, settings)
        results.bse  # noqa: B018  (a failure belongs to the fit, not to the first table)
        for message in results._warnings():
            warnings.warn(message, IdentificationWarning, 3)
        return SemiparametricResultsWrapper(results)

    def _wrap(self, fit: Fit, settings: Settings) -> SemiparametricResults:
        return self._results(self._using(self._data, fit.names), self._data, fit, settings)

    def _estimate(self, dependence: Dependence | None) -> Fit:
        raise NotImplementedError

    def fit(
        self,
        method: str = "profile",
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool = True,
        **unknown: Any,
    ) -> SemiparametricResultsWrapper:
        """Fit the model.

        Parameters
        ----------
        method : {"profile", "el"}
            With "el", `pvalues`, `conf_int` and the summary use empirical likelihood. The
            estimates differ only when there are surplus instruments.
        cov_type : {"HC3", "HC2", "HC1", "HC0", "nonrobust", "cluster", "HAC"}, optional
            The default is "HC3", or "HC2" with absorbed effects. Clusters and serial correlation
            also enter the bandwidth search, the bands and the EL inference.
        cov_kwds : mapping, optional
            For "cluster": `groups` (one or two column names or arrays), `use_correction` and
            `df_correction`. For "HAC": `maxlags`, `kernel` and `use_correction`.
        use_t : bool
            Whether to use t and F, or else the normal and chi-squared distributions.
        """
        return self._fit(
            lambda model, covariance: model._estimate(covariance.hook),
            method,
            cov_type,
            cov_kwds,
            use_t,
            unknown,
        )
