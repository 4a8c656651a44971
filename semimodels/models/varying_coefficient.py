"""y = x'b + a(w) + v'c(w) + e."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from semimodels.design.arrays import ArrayTable
from semimodels.estimators.local import MAX_POINTS, Points, quantiles
from semimodels.estimators.record import Fit
from semimodels.estimators.varying import fit_varying
from semimodels.exceptions import DataError, SpecificationError
from semimodels.models.base import SemiparametricModel
from semimodels.results.core import SemiparametricResultsWrapper
from semimodels.results.curves import read_points
from semimodels.smoothing.criterion import Dependence


class LocalModel(SemiparametricModel):
    """A model that reports varying coefficients at chosen values of their index."""

    _TERMS = ("by",)

    def __init__(
        self,
        endog: Any,
        exog: Any,
        exog_smooth: Any = None,
        *,
        exog_constant: Any = None,
        **options: Any,
    ) -> None:
        arrays = ArrayTable()
        self._from_arrays(
            arrays, arrays.varying_formula(endog, exog, exog_smooth, exog_constant), options
        )

    def _points(self, term: int, at: Any) -> Points:
        design, (axis, *others) = self._data.design, self._data.encoder.axes[term]
        if others:
            raise SpecificationError(f"{type(self).__name__} needs a smooth of one variable")
        z = design.smooths[term].index[:, 0]
        given = (
            quantiles(z, design.counts, [0.25, 0.5, 0.75])
            if at is None
            else read_points(at, [axis], MAX_POINTS)[:, 0]
        )
        values = np.array(list(dict.fromkeys(given)))
        if values.min() < z.min() or values.max() > z.max():
            low, high = axis.texts(np.array([z.min(), z.max()]))
            raise DataError(f"at must lie within the range of {axis.name}, {low} to {high}")
        return Points(values, tuple(f"{axis.name}={text}" for text in axis.texts(values)))

    def _estimate_at(self, at: Any, corrected: bool | None, dependence: Dependence | None) -> Fit:
        raise NotImplementedError

    def fit(
        self,
        method: str = "profile",
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool = True,
        *,
        at: Any = None,
        bias_correction: bool | None = None,
        **unknown: Any,
    ) -> SemiparametricResultsWrapper:
        """Fit the model.

        Parameters
        ----------
        method, cov_type, cov_kwds, use_t
            As for `PartiallyLinear.fit`.
        at : array_like, optional
            The index values at which `params` holds each varying coefficient. The default is the
            quartiles.
        bias_correction : bool, optional
            Whether tests and intervals at those values come from a fit of higher degree. By
            default they do when the bandwidth is chosen automatically, since that bandwidth
            leaves a bias too large to ignore. Bands always do.
        """
        return self._fit(
            lambda model, covariance: model._estimate_at(at, bias_correction, covariance.hook),
            method,
            cov_type,
            cov_kwds,
            use_t,
            unknown,
        )


class VaryingCoefficient(LocalModel):
    """Regression in which some coefficients are unknown smooth functions of an index.

    Parameters
    ----------
    endog : array_like, shape (n,)
    exog : array_like, shape (n, q)
        The columns whose coefficients vary. A varying intercept is always included.
    exog_smooth : array_like, shape (n,)
    exog_constant : array_like, optional
        Columns with constant coefficients.
    **options
        As in `from_formula`, which also takes `absorb`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x, e, w = *rng.normal(size=(2, 2000)), rng.random(2000)
    >>> data = {"y": x * (1 + 2 * w) + e / 5, "x": x, "w": w}
    >>> res = VaryingCoefficient.from_formula("y ~ x * s(w)", data).fit(at=[0.5])
    >>> print(res.params["x[w=0.5]"].round(1))
    2.0
    """

    _TITLE = "Varying-Coefficient Regression Results"
    _OPTIONS = ("absorb",)

    def _set_up(self, *args: Any, **kwargs: Any) -> None:
        super()._set_up(*args, **kwargs)
        smooths = self._data.design.smooths
        if not smooths:
            raise SpecificationError("the formula has no s() term; use PartiallyLinear")
        if sum(term.by is not None for term in smooths) > 1:
            raise SpecificationError("all varying coefficients must share one index")

    def _estimate_at(self, at: Any, corrected: bool | None, dependence: Dependence | None) -> Fit:
        design = self._data.design
        term = int(np.argmax([spec.columns for spec in design.smooths]))
        corrected = design.smooths[term].bw is None if corrected is None else corrected
        return fit_varying(design, term, self._points(term, at), corrected, dependence)
