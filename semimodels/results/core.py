"""What every result holds: the estimates, their covariance, and the means to save them."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.base.wrapper import ResultsWrapper
from statsmodels.iolib.smpickle import load_pickle

from semimodels.arrays import Array
from semimodels.design.dataset import Dataset
from semimodels.estimators.predictor import Predictor
from semimodels.estimators.record import Fit
from semimodels.exceptions import SpecificationError, check_level
from semimodels.inference.covariance import Covariance
from semimodels.storage import FormatMarker


class Absent:
    """Hides an inherited member that has no meaning here."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type) -> NoReturn:
        raise AttributeError(f"{owner.__name__} has no {self.name}")


@dataclass(frozen=True)
class Settings:
    """The options of `fit` that outlive it."""

    method: str
    covariance: Covariance
    clusters: list[pd.Index]  # the labels of each set of clusters
    use_t: bool


class SemiparametricResultsWrapper(ResultsWrapper):
    """The results already carry their labels, so this only passes attributes through."""

    def __getstate__(self) -> dict[str, Any]:
        return {"_format": FormatMarker(), "_results": self._results}

    def __repr__(self) -> str:
        results = self._results
        return f"<{type(results.model).__name__} results: {results.nobs:g} rows; see summary()>"


class CoreResults(LikelihoodModelResults):
    initialize = normalized_cov_params = llf = Absent()  # type: Any

    # Cached members that `remove_data` keeps. The first two are all that depend on the estimator.
    _KEPT: tuple[str, ...] = ("_predictor", "_centre", "_matrix", "pvalues", "bw", "bw_path")

    def __init__(self, model: Any, data: Dataset, fit: Fit, settings: Settings) -> None:
        self.model, self._data, self._held, self._settings = model, data, fit, settings
        self._names, self.cov_type = fit.names, settings.covariance.kind
        self.method, self._use_t = settings.method, settings.use_t
        self.params = self._vector(fit.params.copy())
        self.nobs, self.df_resid, self.df_smooth = fit.design.nobs, fit.df_resid, fit.df_smooth
        self.k_constant = int(fit.has_constant)
        self.df_model = fit.rank - self.k_constant
        self.df_resid_inference = settings.covariance.df(fit.df_inference)
        self.converged = True  # a fit that does not converge raises
        self._fields = (*self.__dict__, "_fields")

    def __getstate__(self) -> dict[str, Any]:
        if self._held is None:
            return self.__dict__
        return {name: self.__dict__[name] for name in self._fields}

    @property
    def _fit(self) -> Any:
        if self._held is None:
            raise SpecificationError("this needs the data, which remove_data() has removed")
        return self._held

    @property
    def _df(self) -> float:
        return self.df_resid_inference if self.use_t else np.inf

    def _vector(self, values: Array, index: Any = None) -> Any:
        """Values for each parameter, or for each label of `index`."""
        if not self._data.labelled:
            return values
        return pd.Series(values, self._labels if index is None else index, copy=False)

    @cached_property
    def _labels(self) -> pd.Index:
        return pd.Index(self._names)

    def _rows(self, values: Array) -> Any:
        return self._vector(values, self._data.index)

    def _table(self, values: Array, index: Any, columns: Any = None) -> Any:
        return pd.DataFrame(values, index, columns) if self._data.labelled else values

    @cached_property
    def _predictor(self) -> Predictor:
        return self._fit.predictor

    @cached_property
    def _centre(self) -> Array:
        """The estimates on which tests and intervals are centred."""
        return self._fit.linearisation.centre

    @cached_property
    def _matrix(self) -> Array:
        return self._settings.covariance.of(self._fit.linearisation)

    @property
    def _errors(self) -> Array:
        return np.sqrt(np.maximum(self._matrix.diagonal(), 0))

    def _critical(self, alpha: float) -> float:
        check_level("alpha", alpha)
        return float(-special.stdtrit(self._df, alpha / 2))

    def _two_sided(self, statistic: Array) -> Array:
        return 2 * special.stdtr(self._df, -np.abs(statistic))

    @property
    def bse(self) -> Any:
        """The standard errors of `params`."""
        return self._vector(self._errors)

    @property
    def _statistics(self) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._centre / self._errors

    @property
    def tvalues(self) -> Any:
        """The Wald statistics for a zero coefficient."""
        return self._vector(self._statistics)

    @cached_property
    def bw(self) -> Any:
        """The bandwidth: a number, one for each variable if there are several, or None."""
        design, bws = self._fit.design, self._fit.selection.bws
        names = [name for term in design.smooths for name in term.variables]
        values = [float(bw) for each in bws for bw in each]
        columns = (self._data.endog_name, *design.names, *design.instrument_names)
        for name, bw in zip(columns, design.column_bw or ()):
            names, values = (names, values) if bw is None else ([*names, name], [*values, bw])
        if len(values) < 2:
            return values[0] if values else None
        return self._vector(np.array(values), names)

    @cached_property
    def bw_path(self) -> pd.Series | None:
        """The criterion at each bandwidth tried, or None if there was no search."""
        selection = self._fit.selection
        if selection.path is None:
            return None
        names = [name for term in self._fit.design.smooths for name in term.variables]
        *bws, values = selection.path.T
        index = (
            pd.MultiIndex.from_arrays(bws, names=names) if bws[1:] else pd.Index(bws[0], name="bw")
        )
        return pd.Series(values, index, name=selection.criterion)

    def save(self, fname: Any, remove_data: bool = False) -> None:
        """Pickle the result to a path or an open binary file."""
        SemiparametricResultsWrapper(self).save(fname, remove_data)

    @classmethod
    def load(cls, fname: Any) -> Any:
        """Read a saved result. It is a pickle, so load only files that you trust."""
        return load_pickle(fname)

    def remove_data(self) -> None:
        """Drop the rows, to make the result small. Wald inference, the summary and `predict` stay.

        An exact curve is then interpolated between some 4,000 points.
        """
        if self._held is None:
            return
        kept = {name: getattr(self, name) for name in (*self._fields, *self._KEPT)}
        data, none = self._data, np.arange(0)
        bare = replace(
            data,
            design=data.design.take(none),
            index=data.index[:0].copy(deep=True),
            kept=none,
            table=None,
            rebuild=None,
        )
        covariance = replace(self._settings.covariance, groups=())
        self.__dict__.clear()
        self.__dict__.update(
            kept,
            _held=None,
            _data=bare,
            _predictor=kept["_predictor"].compact(),
            _settings=replace(kept["_settings"], covariance=covariance, clusters=[]),
            model=copy.copy(kept["model"]),
        )
        self.model._forget(bare)
