"""y = g(x, b) + m(t) + e."""

from collections.abc import Callable, Mapping
from typing import Any

from semimodels.design.arrays import ArrayTable, callback_for
from semimodels.design.dataset import Dataset
from semimodels.design.encoder import Callback
from semimodels.design.formula import Formula
from semimodels.design.table import Table
from semimodels.estimators.nonlinear import NonlinearFit, fit_nonlinear
from semimodels.exceptions import SpecificationError
from semimodels.models.base import SemiparametricModel
from semimodels.smoothing.criterion import Dependence


class PartiallyNonlinear(SemiparametricModel):
    """A known nonlinear function beside linear terms and unknown smooth functions.

    Parameters
    ----------
    endog : array_like, shape (n,)
    exog : array_like, shape (n,) or (n, m)
        What `func` receives, in the same shape.
    exog_smooth : array_like, optional
    func : callable
        ``func(params, exog)`` gives one value for each row.
    start : array_like or mapping
        Start values; a mapping also names the parameters.
    jac : callable, optional
        ``jac(params, exog)`` gives the derivatives, (n, k). The default is central differences.
    exog_linear : array_like, optional
        Linear terms. No intercept is added.
    **options
        As in `from_formula`, which also takes the two below.

    Other Parameters
    ----------------
    bounds : mapping
        ``{name: (low, high)}``, with None for no bound.
    absorb : str, array_like, or a list of them
        Fixed effects.

    Examples
    --------
    >>> import numpy as np
    >>> x, t, e = np.random.default_rng(0).random((3, 500))
    >>> data = {"y": 2 * np.exp(-3 * x) + np.sin(6 * t) + e / 10, "x": x, "t": t}
    >>> formula = "y ~ nl(a * exp(-b * x), a=1, b=1) + s(t)"
    >>> PartiallyNonlinear.from_formula(formula, data).fit().params.round(1).to_dict()
    {'a': 2.0, 'b': 3.0}
    """

    _TITLE = "Partially Nonlinear Regression Results"
    _OPTIONS = ("bounds", "absorb")
    _TERMS = ("nl",)

    def __init__(
        self,
        endog: Any,
        exog: Any,
        exog_smooth: Any = None,
        func: Callable[..., Any] | None = None,
        start: Any = None,
        jac: Callable[..., Any] | None = None,
        *,
        exog_linear: Any = None,
        **options: Any,
    ) -> None:
        arrays = ArrayTable()
        formula = arrays.formula(endog, exog_linear, exog_smooth, linear=("exog_linear", "w"))
        columns = arrays.add(exog, "exog", "x")
        self._from_arrays(arrays, formula, options, callback_for(func, jac, start, columns, exog))

    def _build(
        self,
        formula: Formula,
        table: Table,
        namespace: Mapping[str, Any],
        options: dict[str, Any],
        callback: Callback | None,
    ) -> Dataset:
        if not (formula.expression or callback):
            raise SpecificationError("the formula has no nl() term; use PartiallyLinear")
        return super()._build(formula, table, namespace, options, callback)

    def _estimate(self, dependence: Dependence | None) -> NonlinearFit:
        return fit_nonlinear(self._data.design, dependence)
