"""From `cov_type` and `cov_kwds`, spelt as in statsmodels, to a covariance estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from semimodels.design.dataset import group_codes
from semimodels.design.record import Design
from semimodels.design.table import as_list
from semimodels.exceptions import (
    DataError,
    OptionError,
    SpecificationError,
    check_choice,
    check_count,
)
from semimodels.inference.covariance import COV_TYPES, Covariance

MAX_LAGS = 2_000
_KEYWORDS = {
    "cluster": ("groups", "use_correction", "df_correction"),
    "HAC": ("maxlags", "kernel", "use_correction"),
}


@dataclass(frozen=True)
class Request:
    """A covariance that has been asked for, before the rows are settled."""

    kind: str
    keywords: Mapping[str, Any]

    @classmethod
    def of(
        cls, cov_type: str | None, keywords: Mapping[str, Any] | None, design: Design
    ) -> "Request":
        # Each effect is estimated from a few rows, whose leverage HC3 would count twice.
        given = ("HC2" if design.absorb else "HC3") if cov_type is None else cov_type
        kind = {name.lower(): name for name in COV_TYPES}.get(str(given).lower(), given)
        check_choice("cov_type", kind, COV_TYPES)
        allowed, keywords = _KEYWORDS.get(kind, ()), dict(keywords or {})
        if unknown := [name for name in keywords if name not in allowed]:
            raise OptionError(
                f"cov_type={kind!r} takes {', '.join(allowed) or 'no cov_kwds'}; got {unknown[0]!r}"
            )
        if kind == "cluster" and len(as_list(keywords.get("groups"), "groups")) not in (1, 2):
            raise SpecificationError(
                "cov_type='cluster' needs cov_kwds={'groups': ...}, one or two"
            )
        if kind == "HAC" and design.counts is not None:
            raise SpecificationError("cov_type='HAC' needs rows in time order, so no freq_weights")
        return cls(kind, keywords)

    @property
    def groups(self) -> list[Any]:
        return as_list(self.keywords.get("groups"), "groups")

    def build(self, groups: Sequence[pd.Series], nobs: float) -> tuple[Covariance, list[pd.Index]]:
        """The estimator, and the labels of any clusters."""
        coded = [group_codes(column, "groups") for column in groups]
        if any(len(labels) < 2 for _, labels in coded):
            raise DataError("groups has only one cluster")
        lags, df = None, None
        if self.kind == "HAC":
            count = self.keywords.get("maxlags")
            if count is None:  # many lags leave little bias, and the df allow for their noise
                count = int(min(2 * nobs ** (1 / 3), nobs / 4, 40))
                df = 1.5 * nobs / (count + 1)
            check_count("maxlags", count, 0, min(MAX_LAGS, int(nobs) - 1))
            check_choice(
                "kernel", kernel := self.keywords.get("kernel", "bartlett"), ("bartlett", "uniform")
            )
            lags = 1 - (kernel == "bartlett") * np.arange(1, count + 1) / (count + 1)
        correct = bool(self.keywords.get("use_correction", self.kind != "HAC"))
        if coded and self.keywords.get("df_correction") is not False:
            df = min(len(labels) for _, labels in coded) - 1.0
        estimator = Covariance(self.kind, tuple(codes for codes, _ in coded), lags, correct, df)
        return estimator, [labels for _, labels in coded]
