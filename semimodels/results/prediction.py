"""Predictions for new rows, with the uncertainty of the curves and the coefficients together."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from semimodels.arrays import Array, chunks, times
from semimodels.design.dataset import NewRows
from semimodels.design.record import Design
from semimodels.estimators.predictor import interpolation, mean_and_slopes
from semimodels.exceptions import ExtrapolationWarning, SpecificationError
from semimodels.results.curves import warn_outside
from semimodels.results.specification import SpecificationResults
from semimodels.smoothing.span import Span


@dataclass(frozen=True)
class Prediction:
    """Predicted means and their uncertainty.

    Attributes
    ----------
    predicted_mean, se_mean : ndarray
        NaN for rows with a missing value.
    row_labels : Index
    """

    predicted_mean: Array
    se_mean: Array
    row_labels: pd.Index
    _centre: Array  # the bias-corrected index, and its standard error
    _error: Array
    _noise: Array | float | None  # the variance of a new response about its mean
    _critical: Callable[[float], float]
    _link: Callable[[Array], Array] | None

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        """Limits (rows, 2) for the mean, or with `obs` for a new response of constant variance."""
        if obs and self._noise is None:
            raise SpecificationError("this model predicts no new response")
        error = np.sqrt(self._error**2 + self._noise) if obs else self._error  # type: ignore[operator]
        limits = self._centre[:, None] + np.outer(error, [-1, 1]) * self._critical(alpha)
        if self._link is None:
            return limits
        return np.where(
            np.isnan(self.predicted_mean)[:, None],
            np.nan,
            np.nan_to_num(self._link(limits), posinf=np.inf),
        )

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The columns of statsmodels' frame of the same name."""
        columns = {"mean": self.predicted_mean, "mean_se": self.se_mean}
        for kind in ("mean", "obs")[: 1 + (self._noise is not None)]:
            columns[f"{kind}_ci_lower"], columns[f"{kind}_ci_upper"] = self.conf_int(
                kind == "obs", alpha
            ).T
        return pd.DataFrame(columns, self.row_labels)


def _expand(values: Array, complete: Array) -> Array:
    out = np.full(len(complete), np.nan)
    out[complete] = values
    return out


class PredictionResults(SpecificationResults):
    def _new_rows(self, data: Any) -> NewRows:
        return self._data.new_rows(data)

    def _read(self, exog: Any, exog_smooth: Any, arrays: dict[str, Any]) -> tuple[NewRows, bool]:
        """The rows to predict, and whether their output should carry labels."""
        if exog is None and exog_smooth is None and not arrays:
            index = self._data.index
            return NewRows(
                self._fit.design, np.ones(len(index), dtype=bool), index
            ), self._data.labelled
        table, labelled = self.model._new_table(
            {"exog": exog, "exog_smooth": exog_smooth, **arrays}
        )
        rows = self._new_rows(table)
        for term, limits in zip(rows.design.smooths, self._predictor.ranges):
            warn_outside(term.index, limits, term.name)
        return rows, labelled

    def _index(self, rows: NewRows) -> Array:
        return _expand(
            self._predictor.index(rows.design) if rows.complete.any() else np.empty(0),
            rows.complete,
        )

    def _mean(self, rows: NewRows, index: Array) -> Array:
        link = self._predictor.link
        mean = index if link is None else link(index)
        if count := np.count_nonzero(np.isnan(mean) & rows.complete):
            warnings.warn(
                f"the model is undefined at {count:,} rows; they are NaN", ExtrapolationWarning, 4
            )
        return mean

    def predict(self, exog: Any = None, exog_smooth: Any = None, **arrays: Any) -> Any:
        """The fitted mean at new rows.

        Parameters
        ----------
        exog : DataFrame, mapping or array_like, optional
            For a formula, a table with its variables. The default is the rows that were fitted.
        exog_smooth, **arrays : array_like, optional
            For a model made from arrays, the constructor's other arrays, by the same names.

        Returns
        -------
        Series or ndarray
            NaN where a row has a missing value. Beyond the range of its index a curve keeps its
            value at the edge, with a warning.
        """
        rows, labelled = self._read(exog, exog_smooth, arrays)
        mean = self._mean(rows, self._index(rows))
        return pd.Series(mean, rows.index) if labelled else mean

    def _uncertainty(self, design: Design) -> tuple[Array, Array]:
        """Each row's correction for smoothing bias, and its variance."""
        slopes = mean_and_slopes(design, self._predictor.coefficients)[1]
        if not design.smooths:
            return np.zeros(len(slopes)), np.einsum("ij,ij->i", times(slopes, self._matrix), slopes)
        curves = self._fit.curves
        span = Span(
            [interpolation(curves.knots(j), t.index, t.by) for j, t in enumerate(design.smooths)],
            None,
        )
        used = [np.unique(basis.columns) for basis in span.bases]
        linear = curves.joint(used)
        at = np.concatenate(
            [
                *(part.start + own for part, own in zip(span.parts, used)),
                span.size + np.arange(slopes.shape[1]),
            ]
        )
        matrix, shift = (
            np.zeros((span.size + slopes.shape[1],) * 2),
            np.zeros(span.size + slopes.shape[1]),
        )
        matrix[np.ix_(at, at)], shift[at] = self._settings.covariance.of(linear), linear.centre
        own, rest = slice(span.size), slice(span.size, None)
        moved = span.combine(np.column_stack([shift[own], 2 * matrix[own, rest]]))
        variance = np.asarray(span.quadratic(matrix[own, own]))
        for part in chunks(*moved.shape):
            loads = moved[part, 1:] + times(slopes[part], matrix[rest, rest])
            variance[part] += np.einsum("ij,ij->i", loads, slopes[part])
        return moved[:, 0], variance

    def get_prediction(
        self, exog: Any = None, exog_smooth: Any = None, *, weights: Any = 1.0, **arrays: Any
    ) -> Prediction:
        """`predict`, with standard errors and intervals that allow for smoothing bias.

        `weights` are those of the new rows, for the intervals of new responses.
        """
        if self._data.absorbed:
            raise SpecificationError(
                "absorbed effects have no standard errors; use predict, or smooth_frame"
            )
        rows, link = self._read(exog, exog_smooth, arrays)[0], self._predictor.link
        index = self._index(rows)
        found = self._uncertainty(rows.design) if rows.complete.any() else np.empty((2, 0))
        shift, variance = (_expand(values, rows.complete) for values in found)
        mean, error = self._mean(rows, index), np.sqrt(np.maximum(variance, 0))
        spread = error if link is None else error * mean * link.expand(index)[1]
        noise = self.scale / np.asarray(weights, dtype=float) if link is None else None
        return Prediction(
            mean, spread, rows.index, index + shift, error, noise, self._critical, link
        )
