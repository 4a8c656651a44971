"""The results contract that every model meets."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from semimodels.design.dependence import Request
from semimodels.emplike import Calibration
from semimodels.exceptions import SpecificationError
from semimodels.results.core import SemiparametricResultsWrapper
from semimodels.results.curves import read_points, warn_outside
from semimodels.results.influence import Influence
from semimodels.results.prediction import PredictionResults
from semimodels.results.summary import Report, Summary, Summary2

Facts = list[tuple[str, str]]
_SMOOTH_COLUMNS = pd.Index(["kernel", "degree", "bandwidth", "chosen by"], dtype=object)


class SemiparametricResults(PredictionResults):
    """The results of any model in semimodels.

    Attributes
    ----------
    params : Series or ndarray
    nobs : float
    df_smooth : float
        The effective degrees of freedom of the smooth terms.
    df_model, df_resid : float
        Both count the smooth terms and any fixed effects.
    df_resid_inference : float
        The degrees of freedom of t and F statistics: with clusters, their number less one.
    cov_type, method : str
    converged : bool
        Always True, since a fit that fails raises an error.
    """

    _KEPT = (*PredictionResults._KEPT, "_el_default", "_description")

    def _groups(self, request: Request) -> list[pd.Series]:
        return self._data.groups(request.groups, False)[1]

    def get_robustcov_results(
        self, cov_type: str = "HC1", use_t: bool | None = None, **kwargs: Any
    ) -> SemiparametricResultsWrapper:
        """The same fit, at the same bandwidths, with another covariance.

        The keywords are those of `cov_kwds`.
        """
        request = Request.of(cov_type, kwargs, self._fit.design)
        covariance, clusters = request.build(self._groups(request), self.nobs)
        use_t = self.use_t if use_t is None else use_t
        settings = replace(self._settings, covariance=covariance, clusters=clusters, use_t=use_t)
        return SemiparametricResultsWrapper(type(self)(self.model, self._data, self._fit, settings))

    def _point(self, at: Any) -> float | None:
        """One value of the index along which coefficients vary."""
        if at is None:
            return None
        if self._fit.influence_points(0.0) is None:
            raise SpecificationError("at= applies to models with varying coefficients")
        term = getattr(self._fit, "term", 0)
        point = read_points(at, self._data.encoder.axes[term], 1)
        limits = self._grid(term)[[0, -1]]
        warn_outside(point, limits, self._fit.design.smooths[term].name)
        return float(np.clip(point, *limits)[0, 0])

    def get_influence(self, at: Any = None) -> Influence:
        """Deletion and local-influence measures for every row.

        With varying coefficients, the EL measures are for the local likelihood at the index value
        `at`, and by default are averaged over a grid of the index's quantiles.
        """
        return Influence(self, self._point(at), self._data.index)

    def _facts(self) -> Facts:
        """What the summary says of this kind of model."""
        return []

    def _notes(self) -> list[str]:
        return []

    def _warnings(self) -> list[str]:
        """What the user is warned of at fit time, and again in the summary."""
        return list(self._fit.warnings)

    @property
    def params_corrected(self) -> Any:
        """The centre of tests and intervals: `params`, less any estimated smoothing bias."""
        return self._vector(self._centre.copy())

    def _extra_columns(self) -> dict[str, Any]:
        return {"corrected": self._centre} if (self._centre != self._fit.params).any() else {}

    @cached_property
    def _description(self) -> tuple[Facts, list[pd.DataFrame], list[str], dict[str, Any]]:
        fit, covariance, design = self._fit, self._settings.covariance, self._fit.design
        kind = covariance.kind
        if covariance.groups:
            kind += f" ({' and '.join(f'{count:,}' for count in covariance.clusters)})"
        elif covariance.lags is not None:
            kind += f" ({len(covariance.lags)} lags)"
        facts = [
            ("Model:", type(self.model).__name__),
            ("Method:", {"el": "Empirical likelihood"}.get(self.method, self.model._METHOD)),
            ("Covariance Type:", kind),
            ("No. Observations:", f"{self.nobs:.0f}"),
            ("Rows dropped:", f"{self._data.dropped}"),
            ("Df Model:", f"{self.df_model:.2f}"),
            ("Df Residuals:", f"{self.df_resid:.2f}"),
            *self._facts(),
        ]
        smooths = [
            (
                term.kernel.name,
                term.degree,
                ", ".join(f"{bw:.4g}" for bw in bws),
                "user" if term.bw or not fit.selection.criterion else fit.selection.criterion,
            )
            for term, bws in zip(design.smooths, fit.selection.bws)
        ]
        cells = np.array(smooths, dtype=object).reshape(-1, len(_SMOOTH_COLUMNS))
        names = pd.Index([term.name for term in design.smooths], dtype=object)
        table = pd.DataFrame(cells, names, _SMOOTH_COLUMNS, dtype=object)
        facts += [("Effective df (smooth):", f"{self.df_smooth:.2f}")] * bool(smooths)
        notes = [*fit.notes, *self._notes()]
        if self._data.absorbed:
            each = (
                f"{levels.name or 'effect'} ({len(levels):,} levels)"
                for levels in self._data.absorbed
            )
            notes.append(f"Absorbed: {', '.join(each)}.")
        if design.column_bw:
            notes.append(
                f"Bandwidths: {', '.join(f'{bw:.4g}' for bw in self.bw)}, for the index and "
                "then the variables given one."
            )
        if "corrected" in (extra := self._extra_columns()):
            notes.append(
                "Errors, tests and intervals are for the corrected estimate, params_corrected."
            )
        notes += [f"Warning: {text}" for text in self._warnings()]
        return facts, [table] * bool(smooths), notes, extra

    def _report(
        self, yname: str | None, xname: Any, title: str | None, alpha: float, names: tuple[str, str]
    ) -> Report:
        facts, frames, notes, extra = self._description
        letter, tests = "t" if self.use_t else "z", self._el_default
        limits = self._limits(
            list(range(len(self._names))), alpha, Calibration() if tests else None
        )
        columns = {names[0]: self.params, **extra, names[1]: self._errors}
        if tests is None:
            columns |= {letter: self._statistics, f"P>|{letter}|": self._pvalues}
        else:
            columns |= {"-2 log R": tests[0][:, 0], "P>EL": self._pvalues}
        columns |= {f"[{alpha / 2:g}": limits[:, 0], f"{1 - alpha / 2:g}]": limits[:, 1]}
        if xname is not None and len(xname) != len(self._names):
            raise SpecificationError(f"xname needs {len(self._names)} names")
        values = np.column_stack([np.asarray(column) for column in columns.values()])
        table = pd.DataFrame(
            values, self._labels if xname is None else xname, pd.Index(columns, dtype=object)
        )
        facts = [("Dep. Variable:", yname or self._data.endog_name), *facts]
        return Report(
            title or self.model._TITLE, facts, [table] * bool(self._names) + frames, notes
        )

    def summary(
        self,
        yname: str | None = None,
        xname: Any = None,
        title: str | None = None,
        alpha: float = 0.05,
    ) -> Summary:
        """The table of results. It prints as text, and has `as_html()` and `as_latex()`."""
        return Summary(self._report(yname, xname, title, alpha, ("coef", "std err")))

    def summary2(
        self,
        yname: str | None = None,
        xname: Any = None,
        title: str | None = None,
        alpha: float = 0.05,
        float_format: str = "%.4f",
    ) -> Summary2:
        """The same report, with its `tables` as data frames."""
        return Summary2(
            self._report(yname, xname, title, alpha, ("Coef.", "Std.Err.")), float_format
        )
