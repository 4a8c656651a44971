"""y = g(x, b) + m(t) + e, where most rows have only a surrogate for x."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import pandas as pd

from semimodels.design.arrays import ArrayTable, callback_for
from semimodels.design.dataset import Dataset
from semimodels.design.dependence import Request
from semimodels.design.encoder import Callback
from semimodels.design.formula import Formula
from semimodels.design.settings import Options
from semimodels.design.table import Table
from semimodels.design.validation import Pairing, parse_surrogates
from semimodels.estimators.mismeasured import Recipe, fit_mismeasured
from semimodels.exceptions import DataError, SpecificationError, check_choice
from semimodels.models.base import SemiparametricModel, check_keywords
from semimodels.results.core import SemiparametricResultsWrapper
from semimodels.results.mismeasured import MismeasuredResults
from semimodels.smoothing.kernels import Kernel


class ErrorsInVariables(SemiparametricModel):
    """A partially linear or nonlinear model with mismeasured covariates and a validation sample.

    Nothing is assumed about how a surrogate relates to the true value. It must only say nothing
    about the response once the true value and the other covariates are known.

    Parameters
    ----------
    endog : array_like, shape (N,)
    exog : array_like, shape (N,) or (N, d)
        The surrogates, one for each true variable.
    exog_smooth : array_like, optional
    validation : mapping of arrays
        The validation rows: "true" (n, d), and the arrays above by the same names. "endog" may
        be left out.
    func, start, jac : optional
        The mean as a function of the true variables, as in `PartiallyNonlinear`. The default is
        linear.
    exog_exact : array_like, optional
        Linear terms that are measured exactly. No intercept is added.
    **options
        As in `from_formula`, which also takes those below.

    Other Parameters
    ----------------
    surrogates : mapping
        With a formula: each true variable's surrogate, or a list of them.
    validation : DataFrame
        With a formula. By default, the rows of `data` in which the true variables are present.
    first_stage : {"adaptive", "kernel"}
        "kernel" is the published estimator of Xiao, Tian and Sun (2015).
    first_stage_bw, density_floor : float
        For "kernel". The defaults are the paper's, 0.2 n^(-1/5) and 0.1 n^(-1/42).
    bounds : mapping
        For the parameters of ``nl()``.

    Examples
    --------
    >>> import numpy as np
    >>> x, u, e, t = np.random.default_rng(0).normal(size=(4, 5000))
    >>> data = pd.DataFrame({"y": x + np.sin(t) + e / 5, "x": x, "w": x + u / 2, "t": t})
    >>> data.loc[1000:, "x"] = np.nan
    >>> res = ErrorsInVariables.from_formula("y ~ x + s(t)", data, surrogates={"x": "w"}).fit()
    >>> print(res.params["x"].round(1), res.params_naive["x"].round(1))
    1.0 0.8
    """

    _TITLE = "Errors-in-Variables Regression Results"
    _OPTIONS = (
        "surrogates",
        "validation",
        "first_stage",
        "first_stage_bw",
        "density_floor",
        "bounds",
    )
    _TERMS = ("nl",)
    _results = MismeasuredResults

    def __init__(
        self,
        endog: Any,
        exog: Any,
        exog_smooth: Any = None,
        *,
        validation: Mapping[str, Any],
        func: Callable[..., Any] | None = None,
        start: Any = None,
        jac: Callable[..., Any] | None = None,
        exog_exact: Any = None,
        **options: Any,
    ) -> None:
        arrays, checked = ArrayTable(), ArrayTable()
        formula = arrays.formula(endog, exog_exact, exog_smooth, linear=("exog_exact", "v"))
        given = [variable.label for variable in arrays.add(exog, "exog", "w")]
        names = {name: [v.label for v in term] for name, term in arrays.arguments.items()}
        check_keywords("validation", validation, ["true", "endog", *names])
        if lacking := [name for name in ("true", *names) if name not in validation]:
            raise DataError(f"validation needs {lacking[0]!r}")
        true = checked.add(validation["true"], "true", "x")
        for name, columns in (names | {"endog": [formula.response.label]}).items():
            checked.add(validation.get(name), f"validation's {name}", "", columns)
        if len(true) != len(given):
            raise DataError("validation's true must have one column for each column of exog")
        callback = None if func is None else callback_for(func, jac, start, true, exog)
        formula = formula if callback else replace(formula, terms=(*zip(true), *formula.terms))
        options |= {
            "validation": checked.table,
            "surrogates": {v.label: w for v, w in zip(true, given)},
        }
        self._from_arrays(arrays, formula, options, callback)

    def _build(
        self,
        formula: Formula,
        table: Table,
        namespace: Mapping[str, Any],
        options: dict[str, Any],
        callback: Callback | None,
    ) -> Dataset:
        surrogates, checked = (
            parse_surrogates(options.pop("surrogates", None)),
            options.pop("validation", None),
        )
        check_choice(
            "first_stage", kind := options.pop("first_stage", "adaptive"), ("adaptive", "kernel")
        )
        bw, floor = (options.pop(name, None) for name in ("first_stage_bw", "density_floor"))
        if kind != "kernel" and (bw, floor) != (None, None):
            raise SpecificationError(
                "first_stage_bw and density_floor apply to first_stage='kernel'"
            )
        if (
            not all(v is None or (isinstance(v, Real) and float(v) >= 0) for v in (bw, floor))
            or bw == 0
        ):
            raise SpecificationError(
                "first_stage_bw must be a positive number, and density_floor not negative"
            )
        checked = None if checked is None else Table.of(checked, "validation")
        settings = Options(**options)
        self._pairing = Pairing(formula, table, checked, surrogates, namespace, settings, callback)
        self._recipe = Recipe(kind, Kernel(settings.kernel), bw, floor, self._pairing.has_response)
        return self._pairing.primary

    def _with_groups(self, request: Request) -> tuple[Self, list[pd.Series]]:
        pairing, groups = self._pairing.groups(request.groups, True)
        if pairing is self._pairing:
            return self, groups
        other = self._using(replace(pairing.primary, labelled=self._data.labelled))
        other._pairing = pairing
        return other, groups

    def _forget(self, bare: Dataset) -> None:
        super()._forget(bare)
        self._pairing = copy.copy(self._pairing)
        self._pairing.forget(bare)

    def fit(
        self,
        method: str = "profile",
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool = True,
        *,
        use_validation_response: bool | None = None,
        **unknown: Any,
    ) -> SemiparametricResultsWrapper:
        """Fit the model.

        Parameters
        ----------
        method, cov_type, cov_kwds, use_t
            As for `PartiallyLinear.fit`. Every covariance includes the first stage's error.
        use_validation_response : bool, optional
            Whether the validation rows also enter the regression. By default they do if they
            have the response.
        """
        recipe = self._recipe
        if use_validation_response and not recipe.use_response:
            raise DataError(f"the validation rows have no {self.endog_names}")
        if use_validation_response is not None:
            recipe = replace(recipe, use_response=bool(use_validation_response))
        return self._fit(
            lambda model, covariance: fit_mismeasured(model._pairing.samples, recipe, covariance),
            method,
            cov_type,
            cov_kwds,
            use_t,
            unknown,
        )
