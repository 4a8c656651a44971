"""Results for a continuous response."""

from functools import cached_property
from typing import Any

import numpy as np

from semimodels.arrays import Array, scale_rows
from semimodels.inference.covariance import Covariance
from semimodels.results.base import Facts, SemiparametricResults
from semimodels.results.summary import number


def _robust_errors(kind: str) -> property:
    def errors(self: "RegressionResults") -> Any:
        return self._vector(Covariance(kind).errors(self._fit.linearisation))

    return property(errors, doc=f"The {kind} standard errors, whatever the fit's covariance.")


class RegressionResults(SemiparametricResults):
    """Adds the least-squares members, whose degrees of freedom count the smooth terms."""

    _KEPT = (*SemiparametricResults._KEPT, "ssr", "scale", "rsquared", "llf")

    @cached_property
    def resid(self) -> Any:
        return self._rows(self._fit.solution.resid.copy())

    @cached_property
    def fittedvalues(self) -> Any:
        return self._rows(self._fit.design.endog - self._fit.solution.resid)

    @cached_property
    def ssr(self) -> float:
        """The weighted sum of squared residuals."""
        return self._fit.ssr

    @cached_property
    def scale(self) -> float:
        return self._fit.scale

    @cached_property
    def rsquared(self) -> float:
        """Centred, unless the model has no intercept, smooth term or fixed effect."""
        endog, weights = self._fit.design.endog, self._fit.design.total_weights
        centred = endog - self.k_constant * np.average(endog, weights=weights)
        return 1 - self.ssr / float(scale_rows(centred, weights) @ centred)

    @property
    def rsquared_adj(self) -> float:
        return 1 - (1 - self.rsquared) * (self.nobs - self.k_constant) / self.df_resid

    @cached_property
    def llf(self) -> float:
        """The Gaussian log likelihood, which serves only for `aic` and `bic`."""
        design = self._fit.design
        out = -self.nobs / 2 * (np.log(2 * np.pi * self.ssr / self.nobs + 1e-300) + 1)
        return float(
            out
            if design.weights is None
            else out + scale_rows(np.log(design.weights), design.counts).sum() / 2
        )

    @property
    def aic(self) -> float:
        return -2 * self.llf + 2 * (self.nobs - self.df_resid)

    @property
    def bic(self) -> float:
        return float(-2 * self.llf + np.log(self.nobs) * (self.nobs - self.df_resid))

    HC0_se, HC1_se, HC2_se, HC3_se = map(_robust_errors, ("HC0", "HC1", "HC2", "HC3"))

    def _partial_residuals(self, term: int, rows: slice) -> Array:
        index = self._fit.design.smooths[term].index[rows]
        return self._fit.solution.resid[rows] + self._predictor.curves[term](index)[:, 0]

    def _facts(self) -> Facts:
        return [
            ("R-squared:", f"{self.rsquared:.3f}"),
            ("Residual SD:", number(np.sqrt(self.scale))),
            ("AIC:", f"{self.aic:.1f}"),
            ("BIC:", f"{self.bic:.1f}"),
        ]
