"""f(x | w, case) = psi(a(w) + b(w)'x) f(x | w, control)."""

from collections.abc import Mapping
from typing import Any

from semimodels.design.dataset import Dataset
from semimodels.design.encoder import Callback
from semimodels.design.formula import Formula
from semimodels.design.table import Table
from semimodels.estimators.density_ratio import fit_ratio
from semimodels.estimators.links import as_link
from semimodels.estimators.record import Fit
from semimodels.exceptions import SpecificationError
from semimodels.models.varying_coefficient import LocalModel
from semimodels.results.ratio import RatioResults
from semimodels.smoothing.criterion import Dependence


class DensityRatio(LocalModel):
    """The ratio of the cases' covariate density to the controls', by local empirical likelihood.

    The estimates are the same under either `method` of `fit`, which only chooses between Wald
    and EL tests and intervals.

    Parameters
    ----------
    endog : array_like, shape (n,)
        Case status: 1 or True for a case.
    exog : array_like, shape (n, q)
        The covariates whose coefficients vary. An intercept is always included.
    exog_smooth : array_like, shape (n,), optional
        The index. Without it every coefficient is constant.
    exog_constant : array_like, optional
    **options
        As in `from_formula`, which also takes the two below.

    Other Parameters
    ----------------
    link : {"exp", "additive"}, MixtureLink or Link
    case : label
        The value of the response that marks a case, if it is not 1 or True.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> case, age = np.arange(4000) % 2, rng.uniform(20, 60, 4000)
    >>> data = {"case": case, "age": age, "x": rng.normal(size=4000) + case * age / 40}
    >>> res = DensityRatio.from_formula("case ~ x * s(age)", data).fit(at=[40])
    >>> print(res.params["x[age=40]"].round(1))
    1.0
    """

    _TITLE = "Density Ratio Results"
    _METHOD = "Local EL, Wald tests"
    _OPTIONS = ("link", "case")
    _results = RatioResults

    def _build(
        self,
        formula: Formula,
        table: Table,
        namespace: Mapping[str, Any],
        options: dict[str, Any],
        callback: Callback | None,
    ) -> Dataset:
        self.link = as_link(options.pop("link", "exp"))
        if len(formula.smooths) > 1:
            raise SpecificationError(
                "DensityRatio takes one index; several s() terms need PartiallyLinear or "
                "VaryingCoefficient"
            )
        if not (formula.smooths or formula.intercept):
            raise SpecificationError(
                "a density ratio needs its intercept, which makes it integrate to one"
            )
        if not (formula.terms or any(spec.by for spec in formula.smooths)):
            raise SpecificationError("a density ratio needs a covariate, as in 'case ~ x * s(age)'")
        return super()._build(formula, table, namespace, {**options, "binary": True}, callback)

    def _estimate_at(self, at: Any, corrected: bool | None, dependence: Dependence | None) -> Fit:
        design = self._data.design
        if not design.smooths:
            if at is not None:
                raise SpecificationError("at= needs an s() term")
            return fit_ratio(design, self.link, None, False)
        corrected = design.smooths[0].bw is None if corrected is None else corrected
        return fit_ratio(design, self.link, self._points(0, at), corrected, dependence)
