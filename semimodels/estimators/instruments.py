"""First-stage strength, and inference that does not rely on it."""

import warnings
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import optimize

from semimodels.arrays import Array, scale_rows, times
from semimodels.emplike import Calibration, ELTest, LinearEquations
from semimodels.emplike.likelihood import EmpiricalLikelihood
from semimodels.estimators.profile import LinearFit
from semimodels.estimators.regression import per_copy, root_weights
from semimodels.exceptions import ConvergenceWarning
from semimodels.inference.covariance import Covariance
from semimodels.inference.moments import Moments, likelihood
from semimodels.inference.scores import Linearisation, Sample, Scores
from semimodels.linalg import quadratic_form


class ReducedForm:
    """Regressions on the excluded instruments, with everything exogenous partialled out."""

    def __init__(self, fit: LinearFit, covariance: Covariance) -> None:
        design, solution, weights = fit.design, fit.solution, fit.family.weights
        assert solution.instruments is not None
        self.fit, self.covariance, self.at = fit, covariance, list(design.endogenous)
        included = len(design.names) - len(self.at)
        exogenous, self.excluded = np.split(solution.instruments, [included], axis=1)
        raw = times(solution.slopes, np.linalg.inv(solution.basis)[:, self.at])
        both = np.column_stack([solution.resid, raw])
        # Column 0 is the residual at the estimate; the rest are the endogenous regressors.
        self.columns = both - times(exogenous, scale_rows(exogenous, weights).T @ both)
        own = scale_rows(np.square(solution.instruments).sum(axis=1), weights)
        self.leverage = np.minimum(per_copy(own + fit.smoother.diagonal, design.counts), 1)
        self.size = self.excluded.shape[1]
        self.rank = fit.rank + self.size - len(self.at)
        self.df = covariance.df(design.nobs - self.rank)

    def _regress(self, mix: Array) -> tuple[Array, Array, Array]:
        """Coefficients, covariance and residuals for a combination of the columns."""
        design, weights = self.fit.design, self.fit.family.weights
        response = self.columns @ mix
        slopes = scale_rows(response, weights) @ self.excluded
        resid = response - self.excluded @ slopes
        scale = scale_rows(resid, weights) @ resid / (design.nobs - self.rank)
        variance = scale * (1 if design.weights is None else design.weights)
        sample = Sample(
            self.excluded, scale_rows(resid, design.weights), self.leverage, design.counts, variance
        )
        scores = Scores((sample,), design.nobs, self.rank, design.absorb)
        return slopes, self.covariance.of(Linearisation(slopes, np.eye(self.size), scores)), resid

    def strength(self) -> Array:
        """For each endogenous column: partial R-squared, Shea's partial R-squared, and F."""
        weights, out = self.fit.family.weights, []
        x = self.columns[:, 1:]
        total, fitted = x.T @ scale_rows(x, weights), self.excluded.T @ scale_rows(x, weights)
        shea = np.linalg.inv(total).diagonal() / np.linalg.inv(fitted.T @ fitted).diagonal()
        for j, mix in enumerate(np.eye(len(self.at) + 1)[1:]):
            slopes, matrix, _ = self._regress(mix)
            statistic = quadratic_form(slopes, matrix) / self.size
            out.append([slopes @ slopes / total[j, j], shea[j], statistic])
        return np.array(out)

    def _likelihood(self, mix: Array) -> EmpiricalLikelihood:
        slopes, matrix, resid = self._regress(mix)
        root, design = root_weights(self.fit.design), self.fit.design
        equations = LinearEquations(
            scale_rows(self.excluded, root), scale_rows(resid, root), None, design.counts
        )
        part = Moments(
            equations, 0 * slopes, slopes, np.eye(self.size), slice(None), lambda: self.leverage
        )
        return likelihood([part], [self.size], slopes, matrix, self.covariance, self.df)

    def test(self, values: Array, calibration: Calibration | str | None) -> ELTest:
        """The EL Anderson-Rubin test that the endogenous coefficients equal `values`."""
        found = self._likelihood(np.append(1, self.fit.params[self.at] - values))
        test = found.test(np.zeros(self.size), calibration=calibration)
        return replace(test, _params=values.copy)

    def confidence_set(
        self, alpha: float, calibration: Calibration | str | None, se: float
    ) -> list[tuple[float, float]]:
        """The values of a lone endogenous coefficient that `test` does not reject.

        They are searched as estimate + se tan(angle), so that infinity is an ordinary point.
        """

        @cache
        def margin(angle: float) -> float:
            mix = np.array([np.cos(angle), -se * np.sin(angle)])
            slopes, matrix, _ = self._regress(mix)
            if quadratic_form(slopes, matrix) > 200 + 20 * self.size:
                return -alpha  # so far out that the likelihood need not be asked
            return self._likelihood(mix).test(0 * slopes, calibration=calibration).pvalue - alpha

        steps = np.concatenate([np.arange(0, 4, 0.4), np.geomspace(4, 400, 14)])
        angles = np.unique(
            np.concatenate([np.arctan(steps), -np.arctan(steps), [-np.pi / 2, np.pi / 2]])
        )
        margins = np.array([margin(angle) for angle in angles])
        if np.isnan(margins).any():
            warnings.warn(
                "the robust EL test failed at some values; the set is NaN", ConvergenceWarning, 3
            )
            return [(np.nan, np.nan)]
        inside = margins > 0
        ends = [-np.inf] * bool(inside[0])
        for j in np.flatnonzero(inside[1:] != inside[:-1]):
            angle = optimize.brentq(margin, angles[j], angles[j + 1], xtol=1e-11)
            ends.append(float(self.fit.params[self.at[0]] + se * np.tan(angle)))
        ends += [np.inf] * bool(inside[-1])
        return list(zip(ends[::2], ends[1::2]))

    def dependence_ratio(self) -> float:
        """The ratio of Hansen's statistic under the covariance to that under independence."""
        fit, solution = self.fit, self.fit.solution
        assert solution.instruments is not None
        design, z = fit.design, solution.instruments
        sample = Sample(z, scale_rows(solution.resid, design.weights), None, design.counts)
        scores = Scores((sample,), design.nobs, self.rank, design.absorb)
        spare = np.linalg.svd(scale_rows(z, fit.family.weights).T @ solution.slopes)[0][
            :, len(fit.params) :
        ]
        total = scale_rows(solution.resid, fit.family.weights) @ z @ spare
        linear = Linearisation(total, spare.T, scores)
        robust, plain = (
            quadratic_form(total, c.of(linear)) for c in (self.covariance, Covariance("HC0"))
        )
        return robust / plain
