"""Results for case-control data."""

from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from semimodels.arrays import scale_rows
from semimodels.exceptions import SpecificationError, check_level
from semimodels.results import graphics
from semimodels.results.base import Facts, SemiparametricResults


class RatioResults(SemiparametricResults):
    """`fittedvalues` and `predict` give the ratio of the cases' density to the controls'."""

    @cached_property
    def fittedvalues(self) -> Any:
        return self._rows(self._fit.ratio.copy())

    @property
    def resid_pearson(self) -> Any:
        """Case status less its fitted probability in this sample, in standard deviations."""
        return self._rows(self._fit.deletion.resid.copy())

    def predict_risk(
        self, exog: Any = None, exog_smooth: Any = None, *, prevalence: Any, **arrays: Any
    ) -> Any:
        """The risk of being a case, given the `prevalence` at each row's index value."""
        for value in (
            [prevalence]
            if isinstance(prevalence, Real)
            else (np.min(prevalence), np.max(prevalence))
        ):
            check_level("prevalence", value)
        odds = self.predict(exog, exog_smooth, **arrays) * prevalence / (1 - np.asarray(prevalence))
        return odds / (1 + odds)

    def _slopes(self, term: Any) -> list[str]:
        """The chosen curves, which by default leave out the intercept's."""
        names = [name for name in self._choose(term) if self._curves[name][1]]
        if not names:
            raise SpecificationError(
                "the intercept only normalises the ratio; name a varying coefficient"
            )
        return names

    def _testable(self, term: Any) -> list[str]:
        return self._slopes(term)

    def _check_exponential(self) -> None:
        if not self._predictor.link.exponential:  # type: ignore[union-attr]
            raise SpecificationError(
                "under this link an odds ratio depends on the other covariates; divide two "
                "values of predict()"
            )

    def odds_ratios(
        self, at: Any = None, alpha: float = 0.05, *, method: str | None = None
    ) -> pd.DataFrame:
        """The odds ratio for one unit more of each covariate, with its interval.

        By default there is a row for each parameter but the intercept, and `method` is as for
        `conf_int`. With `at`, the rows are the varying terms at those values of the index.
        """
        self._check_exponential()
        columns = ["odds_ratio", "ci_lower", "ci_upper"]
        if at is not None:
            frames = self._frames(None, at, alpha, False, 0)
            table = pd.concat({name: frames[name] for name in self._slopes(None)}, names=["term"])
            return np.exp(table.drop(columns="se")).set_axis(columns, axis=1)
        chosen = [j for j, name in enumerate(self._names) if name.split("[")[0] != "Intercept"]
        values = np.column_stack(
            [np.asarray(self.params)[chosen], self.conf_int(alpha, chosen, method=method)]
        )
        return pd.DataFrame(np.exp(values), self._labels[chosen], columns)

    def plot_odds_ratios(
        self, term: Any = None, alpha: float = 0.05, *, simultaneous: bool = False, ax: Any = None
    ) -> Any:
        """Plot each varying odds ratio against the index, on a log scale; return the figure."""
        self._check_exponential()
        names, frames = self._slopes(term), self._frames(term, None, alpha, simultaneous, 0)
        spec, (axis,) = self._fit.design.smooths[0], self._data.encoder.axes[0]
        data = [axis.decode(spec.index[:: -(-len(spec.index) // 2_000), 0])]
        panels = [
            graphics.Panel(
                f"odds ratio, {spec.by_names[self._curves[name][1] - 1]}",
                np.exp(frames[name].clip(upper=600)),
                data,
                None,
                1.0,
                True,
            )
            for name in names
        ]
        return graphics.curves(panels, ax)

    def el_weights(self, at: Any = None) -> pd.DataFrame:
        """The mass that the fitted distributions of `controls` and of `cases` put on each row.

        A varying model needs the index value `at`. Each column sums to one.
        """
        if at is None and self._curves:
            raise SpecificationError(
                "give at=, the value of the index at which the weights are wanted"
            )
        return pd.DataFrame(
            self._fit.distributions(self._point(at)), self._data.index, ["controls", "cases"]
        )

    def fitted_cdf(self, column: str, at: Any = None) -> pd.DataFrame:
        """One covariate's fitted distribution functions among `controls` and `cases`."""
        design = self._fit.design
        known = dict(zip(design.names, design.exog.T))
        for term in design.smooths:
            known |= dict(zip(term.by_names, () if term.by is None else term.by.T))
        if column not in known:
            raise SpecificationError(f"{column!r} is not a covariate; they are {', '.join(known)}")
        masses = self.el_weights(at).set_axis(pd.Index(known[column], name=column))
        return masses[masses["controls"] + masses["cases"] > 0].groupby(level=0).sum().cumsum()

    def _facts(self) -> Facts:
        cases = scale_rows(self._fit.design.endog, self._fit.design.counts).sum()
        return [
            ("Link:", self._fit.link.name),
            ("Cases:", f"{cases:.0f}"),
            ("Controls:", f"{self.nobs - cases:.0f}"),
        ]
