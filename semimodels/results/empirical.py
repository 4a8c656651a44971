"""Empirical-likelihood tests, intervals and regions, with labels."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from semimodels.arrays import Array
from semimodels.design.restrictions import fixed_values, positions
from semimodels.emplike import Calibration, Clustered, ELTest, EmpiricalLikelihood
from semimodels.exceptions import OptionError, SpecificationError, check_choice, check_level
from semimodels.inference.covariance import Covariance
from semimodels.inference.moments import Moments, likelihood
from semimodels.results import graphics
from semimodels.results.wald import WaldResults

# statsmodels' solver options. Ours needs neither an optimiser's name nor brackets.
_IGNORED = ("method", "stochastic_exog", "upper_bound", "lower_bound")


def calibrated(calibration: Calibration | str | None, options: dict[str, Any]) -> Calibration:
    """A calibration, with any `reps`, `rng` and `n_jobs` among `options`."""
    own = {name: value for name, value in options.items() if name not in _IGNORED}
    if unknown := own.keys() - {"reps", "rng", "n_jobs"}:
        raise OptionError(
            f"unknown argument {unknown.pop()!r}; the bootstrap takes reps, rng and n_jobs"
        )
    chosen = Calibration.of(calibration)
    return replace(chosen, **own) if own else chosen


class EmpiricalResults(WaldResults):
    @cached_property
    def _likelihoods(
        self,
    ) -> dict[tuple[int, ...], tuple[EmpiricalLikelihood, Array, list[Moments]]]:
        return {}

    def _likelihood(self, rows: Array) -> tuple[EmpiricalLikelihood, Array, list[Moments]]:
        """The likelihood for some restrictions, its parameters' positions, and its parts."""
        fit, covariance = self._fit, self._settings.covariance
        blocks = fit.blocks
        key = tuple(j for j, block in enumerate(blocks) if rows[:, block].any())
        if not key:
            raise SpecificationError("the hypothesis involves no parameter")
        if key not in self._likelihoods:
            at, matrix = np.concatenate([blocks[j] for j in key]), self._matrix
            if covariance.kind == "nonrobust":  # EL is robust, whatever the Wald tests assume
                matrix = Covariance("HC2" if fit.design.absorb else "HC3").of(fit.linearisation)
            parts, sizes = [fit.moments(j) for j in key], [len(blocks[j]) for j in key]
            found = likelihood(
                parts, sizes, self._centre[at], matrix[at][:, at], covariance, self._df
            )
            self._adjust(found)
            self._likelihoods[key] = found, at, parts
        return self._likelihoods[key]

    def _adjust(self, likelihood: EmpiricalLikelihood) -> None:
        """Change the covariance to which a new likelihood is scaled, if the fit's will not do."""

    def _all_labels(self) -> pd.Index:
        """The labels of all the rows behind the fit."""
        return self._data.index

    def _weights(self, test: ELTest, found: EmpiricalLikelihood, parts: list[Moments]) -> Any:
        weights = test.weights
        if len(parts) > 1:
            raise SpecificationError(
                "this hypothesis spans several local likelihoods, each with its own weights"
            )
        labels, rows = self._all_labels(), parts[0].rows
        if isinstance(found.equations, Clustered):
            labels, rows = (
                self._settings.clusters[0],
                np.unique(self._settings.covariance.groups[0][rows]),
            )
        if not isinstance(rows, slice):
            weights = np.bincount(rows, weights, len(labels))
        return self._vector(weights, labels)

    def _best(self, test: ELTest, at: Array) -> Any:
        out = self._centre.copy()
        out[at] = test.nuisance_params
        return self._vector(out)

    def el_test(
        self,
        b0_vals: Any,
        param_nums: Any = None,
        return_weights: bool = False,
        ret_params: bool = False,
        *,
        calibration: Calibration | str | None = None,
        result_object: bool | None = None,
        **options: Any,
    ) -> ELTest:
        """Test a hypothesis by empirical likelihood, profiling out the other parameters.

        Parameters
        ----------
        b0_vals : array_like, str or mapping
            The hypothesised values, or linear restrictions such as ``"a = b, c = 1"``.
        param_nums : sequence of int or str, optional
            The positions or names that `b0_vals` refer to. The default is all of them.
        return_weights, ret_params, result_object : bool
            As in statsmodels, these lengthen the tuple that the result unpacks to.
        calibration : {"scaled", "chi2", "bootstrap", "adjusted"}, optional
            The default, "scaled", matches the fit's covariance and uses the F distribution.
        **options
            `reps`, `rng` and `n_jobs` for the bootstrap. statsmodels' `method` and
            `stochastic_exog` are accepted, and change nothing.

        Returns
        -------
        ELTest
        """
        rows, values = fixed_values(b0_vals, param_nums, self._names)
        found, at, parts = self._likelihood(rows)
        test = found.test(values, rows[:, at], calibration=calibrated(calibration, options))
        length = 4 if ret_params or result_object else 3 if return_weights else 2
        return replace(
            test,
            _params=partial(self._best, test, at),
            _weights=partial(self._weights, test, found, parts),
            _unpacked=("statistic", "pvalue", "weights", "nuisance_params")[:length],
        )

    def _el_limits(self, chosen: list[int], alpha: float, calibration: Calibration) -> Array:
        out, unit = np.empty((len(self._names), 2)), np.eye(len(self._names))
        for block in self._fit.blocks:
            if own := [j for j in block if j in chosen]:
                found, at, _ = self._likelihood(unit[own])
                out[own] = found.intervals(unit[own][:, at], alpha, calibration=calibration)
        if (term := self._fit.design.nonlinear) is not None and term.bounds is not None:
            out[: len(term.names)] = np.clip(out[: len(term.names)], *term.bounds[..., None])
        return out[chosen]

    @cached_property
    def _el_default(self) -> tuple[Array, Array] | None:
        """For a fit by EL, each coefficient's (statistic, p-value) and its 95% limits."""
        if self.method != "el":
            return None
        tests = np.array([tuple(self.el_test([0], [j])) for j in range(len(self._names))])
        return tests.reshape(-1, 2), self._el_limits(
            list(range(len(self._names))), 0.05, Calibration()
        )

    @property
    def _pvalues(self) -> Array:
        tests = self._el_default
        return self._two_sided(self._statistics) if tests is None else tests[0][:, 1].copy()

    @cached_property
    def pvalues(self) -> Any:
        """Two-sided p-values for a zero coefficient: Wald's, or EL's after `fit(method="el")`."""
        return self._vector(self._pvalues)

    def _limits(self, at: list[int], alpha: float, calibration: Calibration | None) -> Array:
        """EL limits under a `calibration`, or else Wald's."""
        if calibration is None:
            half = self._errors[at] * self._critical(alpha)
            return self._centre[at, None] + np.outer(half, [-1, 1])
        known = self.__dict__.get("_el_default")
        if known and (alpha, calibration.name) == (0.05, "scaled"):
            return known[1][at]
        return self._el_limits(at, alpha, calibration)

    def conf_int(
        self,
        alpha: float = 0.05,
        cols: Any = None,
        *,
        method: str | None = None,
        calibration: Calibration | str | None = None,
        **options: Any,
    ) -> Any:
        """Confidence intervals for the parameters.

        Parameters
        ----------
        alpha : float
        cols : sequence of int or str, optional
            The parameters wanted. The default is all.
        method : {"wald", "el"}, optional
            The default is "el" after ``fit(method="el")`` or with a `calibration`, else "wald".
        calibration, **options
            As for `el_test`.

        Returns
        -------
        DataFrame or ndarray
            The lower limits in column 0, and the upper in column 1. An EL limit is infinite if
            the statistic never meets the cut-off, and NaN, with a warning, if it was not found.
        """
        check_choice("method", method, (None, "wald", "el"))
        check_level("alpha", alpha)
        chosen = calibrated(calibration, options)
        at = positions(range(len(self._names)) if cols is None else cols, self._names)
        if method == "wald" and calibration is not None:
            raise SpecificationError("calibration applies to method='el'")
        wald = method == "wald" or (method is None and self.method != "el" and calibration is None)
        limits = self._limits(at, alpha, None if wald else chosen)
        return self._table(limits, self._labels if cols is None else self._labels[at])

    def conf_int_el(
        self,
        param_num: int | str,
        sig: float = 0.05,
        *,
        calibration: Calibration | str | None = None,
        **options: Any,
    ) -> tuple[float, float]:
        """The EL interval for one parameter, given by position or name."""
        low, high = self._el_limits(
            positions([param_num], self._names), sig, calibrated(calibration, options)
        )[0]
        return float(low), float(high)

    def el_region(
        self,
        first: Any,
        second: Any = None,
        alpha: float = 0.05,
        *,
        points: int = 64,
        calibration: Calibration | str | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Points around the joint EL confidence region for two parameters, one in each row."""
        chosen = positions(first if second is None else [first, second], self._names)
        rows = np.eye(len(self._names))[chosen]
        found, at, _ = self._likelihood(rows)
        boundary = found.region(
            rows[:, at], alpha, points, calibration=calibrated(calibration, options)
        )
        return pd.DataFrame(boundary, columns=self._labels[chosen])

    def plot_el_profile(
        self,
        param: int | str = 0,
        alpha: float = 0.05,
        *,
        calibration: Calibration | str | None = None,
        ax: Any = None,
        **options: Any,
    ) -> Any:
        """Plot one parameter's profile -2 log R with its cut-off, and return the figure."""
        (j,), chosen = positions([param], self._names), calibrated(calibration, options)
        row = np.eye(len(self._names))[[j]]
        found, at, _ = self._likelihood(row)
        centre, limits = (row[:, at] @ found.params)[0], self._el_limits([j], alpha, chosen)[0]
        reach = np.where(np.isfinite(limits), limits - centre, np.array([-4, 4]) * self._errors[j])
        values = centre + np.concatenate(
            [reach[0] * np.linspace(1.4, 0, 15), reach[1] * np.linspace(0.1, 1.4, 14)]
        )
        statistics = found.profile(row[:, at], values, calibration=chosen)
        cutoff = found.cutoffs(row[:, at], alpha, calibration=chosen)[0]
        return graphics.el_profile(self._names[j], values, statistics, cutoff, limits, alpha, ax)

    def plot_el_region(
        self,
        first: Any = 0,
        second: Any = None,
        alpha: float = 0.05,
        *,
        calibration: Calibration | str | None = None,
        ax: Any = None,
        **options: Any,
    ) -> Any:
        """Plot the joint EL region for two parameters beside Wald's ellipse; return the figure."""
        second = 1 if second is None and np.ndim(first) == 0 else second
        boundary = self.el_region(first, second, alpha, calibration=calibration, **options)
        at = positions(boundary.columns, self._names)
        shape = self._matrix[np.ix_(at, at)] * Calibration().critical(alpha, 2, self._df, None)
        return graphics.el_region(boundary, self._centre[at], shape, alpha, ax)
