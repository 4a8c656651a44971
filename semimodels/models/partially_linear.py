"""y = x'b + g(z) + e."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from semimodels.design.arrays import ArrayTable
from semimodels.design.dataset import Dataset
from semimodels.design.encoder import Callback
from semimodels.design.formula import Formula, Variable, parse_terms
from semimodels.design.table import Table
from semimodels.estimators.profile import LinearFit, fit_linear
from semimodels.estimators.record import Fit
from semimodels.exceptions import SpecificationError
from semimodels.models.base import SemiparametricModel
from semimodels.results.base import SemiparametricResults
from semimodels.results.core import Settings
from semimodels.results.instruments import InstrumentedResults
from semimodels.smoothing.criterion import Dependence


class PartiallyLinear(SemiparametricModel):
    """Linear terms beside unknown smooth functions, by Robinson's and Speckman's estimator.

    Parameters
    ----------
    endog : array_like, shape (n,)
    exog : array_like, shape (n, p), optional
        No intercept is added. Beside a smooth term there must be none.
    exog_smooth : array_like, shape (n,) or (n, d), optional
        Several columns make one surface, or with `additive` one curve each.
    additive : bool
    **options
        `bw`, `kernel`, `degree`, `missing`, `weights` and `freq_weights` as in `from_formula`,
        which also takes the two below.

    Other Parameters
    ----------------
    instruments : mapping
        Each endogenous term's excluded instruments, such as ``{"educ": ["nearc2", "nearc4"]}``.
        With arrays, a column's name or position, and a matrix.
    absorb : str, array_like, or a list of them
        Factors whose fixed effects are estimated without dummy columns.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x, z, e = rng.normal(size=(3, 500))
    >>> data = {"y": 2 * x + np.sin(2 * z) + e / 2, "x": x, "z": z}
    >>> PartiallyLinear.from_formula("y ~ x + s(z)", data).fit().params.round(1)
    x    2.0
    dtype: float64
    """

    _TITLE = "Partially Linear Regression Results"
    _OPTIONS = ("instruments", "absorb")

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        exog_smooth: Any = None,
        *,
        additive: bool = False,
        **options: Any,
    ) -> None:
        arrays = ArrayTable()
        formula = arrays.formula(endog, exog, exog_smooth, additive=additive)
        if isinstance(given := options.get("instruments"), Mapping):
            names = [term[0].label for term in formula.terms]
            options["instruments"] = {
                names[key] if isinstance(key, int) else key: arrays.add(
                    value, "instruments", f"w{j + 1}_"
                )
                for j, (key, value) in enumerate(given.items())
            }
            arrays.arguments.pop("instruments", None)
        self._from_arrays(arrays, formula, options)

    def _build(
        self,
        formula: Formula,
        table: Table,
        namespace: Mapping[str, Any],
        options: dict[str, Any],
        callback: Callback | None,
    ) -> Dataset:
        given = options.get("instruments") or {}
        if not isinstance(given, Mapping):
            raise SpecificationError(
                "instruments must map each endogenous term to a list, as in {'x': ['w1', 'w2']}"
            )
        options["instruments"] = {
            name: [
                term
                for each in ([codes] if isinstance(codes, str) else codes)
                for term in (
                    [(each,)]
                    if isinstance(each, Variable)
                    else [(Variable.named(each),)]
                    if each in table
                    else parse_terms(each)
                )
            ]
            for name, codes in given.items()
        }
        return super()._build(formula, table, namespace, options, callback)

    def _estimate(self, dependence: Dependence | None) -> LinearFit:
        return fit_linear(self._data.design, dependence)

    def _wrap(self, fit: Fit, settings: Settings) -> SemiparametricResults:
        if fit.design.instruments is None:
            return super()._wrap(fit, settings)
        results = InstrumentedResults(self, self._data, fit, settings)
        if settings.method == "el" and len(fit.design.instrument_names) > len(
            fit.design.endogenous
        ):
            assert isinstance(fit, LinearFit)
            peak = results._likelihood(np.eye(len(fit.names)))[0].peak
            results = InstrumentedResults(self, self._data, fit.at_peak(peak), settings)
        return results
