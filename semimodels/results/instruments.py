"""Results with instruments."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from semimodels.arrays import Array
from semimodels.emplike import Calibration, Clustered, ELTest, EmpiricalLikelihood, Status
from semimodels.estimators.instruments import ReducedForm
from semimodels.exceptions import SpecificationError, check_level
from semimodels.inference.covariance import Covariance, ratio_df
from semimodels.results.base import Facts
from semimodels.results.core import Absent
from semimodels.results.empirical import calibrated
from semimodels.results.regression import RegressionResults

_WEAK, _STRONG = 10, 30  # first-stage F


class InstrumentedResults(RegressionResults):
    """Adds first-stage strength, the over-identification test and weak-instrument inference."""

    llf = aic = bic = Absent()  # type: Any
    _KEPT = (*(name for name in RegressionResults._KEPT if name != "llf"), "first_stage")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.df_resid_inference = min(self.df_resid_inference, self._weak_df)

    @property
    def _weak_df(self) -> float:
        return ratio_df(float(self._strength().min()), _STRONG)

    def _strength(self) -> Array:
        """Each first-stage F, less what cannot tell several endogenous columns apart."""
        share, shea, fvalue, _ = self.first_stage.to_numpy().T
        return np.nan_to_num(fvalue * shea / np.maximum(share, 1e-300), nan=np.inf)

    @cached_property
    def _reduced(self) -> ReducedForm:
        return ReducedForm(self._fit, self._settings.covariance)

    @cached_property
    def first_stage(self) -> pd.DataFrame:
        """For each endogenous column, how much the excluded instruments explain.

        `fvalue` and `f_pvalue` use the fit's covariance type.
        """
        reduced, columns = self._reduced, ["partial_rsquared", "shea_rsquared", "fvalue"]
        out = pd.DataFrame(reduced.strength(), self._labels[reduced.at], columns)
        return out.assign(f_pvalue=special.fdtrc(reduced.size, reduced.df, out["fvalue"]))

    def _adjust(self, likelihood: EmpiricalLikelihood) -> None:
        """With weak surplus instruments the likelihood can peak far from the fit.

        The two curvatures are then unrelated, so only the fit's allowance over HC0 carries across.
        """
        if self._weak_df < np.inf and likelihood.equations.size > len(self._names):
            plain = Covariance("HC0").errors(self._fit.linearisation)
            allowance = np.mean(likelihood.covariance.diagonal() / plain**2)
            summed = isinstance(likelihood.equations, Clustered)
            likelihood.covariance = likelihood.implied * (1 if summed else allowance)

    def test_overid(self) -> ELTest:
        """Test that all the instruments agree, by -2 log R at the maximum EL estimate."""
        found, at, parts = self._likelihood(np.eye(len(self._names)))
        statistic, surplus, pvalue = found.overidentification()
        if not surplus:
            raise SpecificationError("the model is exactly identified, so there is nothing to test")
        if np.any(found.dependent):
            pvalue = float(special.chdtrc(surplus, statistic * self._reduced.dependence_ratio()))
        masses = partial(
            found.equations.probabilities,
            found.peak.theta,
            found.peak.point[: found.equations.size],
        )
        test = ELTest(
            statistic, pvalue, surplus, Status.CONVERGED, "chi2", found.params.copy, masses
        )
        return replace(
            test,
            _params=partial(self._best, test, at),
            _weights=partial(self._weights, test, found, parts),
        )

    def weak_iv_test(
        self, values: Any = 0.0, *, calibration: Calibration | str | None = None, **options: Any
    ) -> ELTest:
        """Test values of all the endogenous coefficients, however weak the instruments.

        This is Anderson and Rubin's test by empirical likelihood. It has one degree of freedom
        for each excluded instrument.
        """
        count, given = len(self._reduced.at), np.asarray(values, dtype=float).ravel()
        if len(given) not in (1, count) or not np.isfinite(given).all():
            raise SpecificationError(
                f"give a number for each of {', '.join(self._labels[self._reduced.at])}"
            )
        return self._reduced.test(given * np.ones(count), calibrated(calibration, options))

    def weak_iv_conf_set(
        self, alpha: float = 0.05, *, calibration: Calibration | str | None = None, **options: Any
    ) -> list[tuple[float, float]]:
        """The values that `weak_iv_test` does not reject, as a list of intervals.

        It is unbounded if the instruments are weak, and empty if they contradict each other.
        """
        check_level("alpha", alpha)
        if len(at := self._reduced.at) > 1:
            raise SpecificationError(
                "the set is for one endogenous column; with several, use weak_iv_test"
            )
        return self._reduced.confidence_set(
            alpha, calibrated(calibration, options), self._errors[at[0]]
        )

    def _facts(self) -> Facts:
        facts = [
            ("R-squared:", f"{self.rsquared:.3f}"),
            ("First-stage F:", f"{self.first_stage['fvalue'].min():.2f}"),
        ]
        if self.method == "el" and self._reduced.size > len(self._reduced.at):
            test = self.test_overid()
            facts += [
                ("Overid. -2 log R:", f"{test.statistic:.3f}"),
                ("Overid. p-value:", f"{test.pvalue:.3f}"),
            ]
        return facts

    def _notes(self) -> list[str]:
        instruments = ", ".join(self._fit.design.instrument_names)
        return [
            f"Instrumented: {', '.join(self.first_stage.index)}. Excluded instruments: "
            f"{instruments}."
        ] + [
            f"As the first-stage F is under {_STRONG}, t has {self._df:.1f} degrees of freedom."
        ] * bool(self._df == self._weak_df < np.inf)

    def _warnings(self) -> list[str]:
        weak = self.first_stage.index[self._strength() < _WEAK]
        message = (
            f"The instruments for {', '.join(weak)} are weak (F < {_WEAK}), so all tests and "
            "intervals are widened; weak_iv_test and weak_iv_conf_set are sharper."
        )
        return super()._warnings() + [message] * bool(len(weak))
