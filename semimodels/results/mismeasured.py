"""Results with a validation sample."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from semimodels.design.dataset import NewRows
from semimodels.design.dependence import Request
from semimodels.exceptions import check_choice
from semimodels.results.base import Facts
from semimodels.results.core import Absent
from semimodels.results.influence import Influence
from semimodels.results.regression import RegressionResults


class MismeasuredResults(RegressionResults):
    """`nobs`, `resid` and `fittedvalues` are the primary rows'.

    `predict` uses the true variables where the new rows have them all, and otherwise averages
    over them given the surrogates.
    """

    llf = aic = bic = Absent()  # type: Any
    _KEPT = (
        *(name for name in RegressionResults._KEPT if name != "llf"),
        *("_stage", "params_naive", "nobs_validation", "n_outside"),
    )

    @cached_property
    def _stage(self) -> Any:
        return self._fit.stage

    @cached_property
    def params_naive(self) -> Any:
        """The uncorrected estimates, with each first surrogate in place of its true variable."""
        return self._vector(self._fit.naive.copy())

    @cached_property
    def nobs_validation(self) -> float:
        return self._fit.samples.validation.design.nobs

    @cached_property
    def n_outside(self) -> int:
        """The number of primary rows beyond the validation rows' range in some variable."""
        return self._fit.outside

    def _groups(self, request: Request) -> list[pd.Series]:
        return self.model._pairing.groups(request.groups, False)[1]

    def _all_labels(self) -> pd.Index:
        pairing = self.model._pairing
        both = pairing.primary.index, pairing.validation.index
        if pairing.internal:
            return both[0].append(both[1])
        kinds = np.repeat(["primary", "validation"], list(map(len, both)))
        return pd.MultiIndex.from_arrays(
            [kinds, both[0].to_flat_index().append(both[1].to_flat_index())]
        )

    def _new_rows(self, data: Any) -> NewRows:
        rows, observed = self.model._pairing.new_rows(data, self._data)
        return rows if observed is None else replace(rows, design=self._stage.average(observed))

    def get_influence(self, at: Any = None, *, sample: str = "primary") -> Influence:
        """Influence measures for the rows of the "primary" or of the "validation" sample.

        A validation row acts through the first stage, and through its response if that is used.
        Its leverage and residual are the first stage's.
        """
        check_choice("sample", sample, ("primary", "validation"))
        if sample == "primary":
            return super().get_influence(at)
        return Influence(
            self, self._point(at), self.model._pairing.validation.index, len(self._data.index)
        )

    def _extra_columns(self) -> dict[str, Any]:
        return {"naive": self.params_naive}

    def _facts(self) -> Facts:
        recipe, dropped = self._fit.recipe, self.model._pairing.validation.dropped
        return [
            (
                "Validation rows:",
                f"{self.nobs_validation:.0f}" + f" ({dropped} dropped)" * bool(dropped),
            ),
            ("Validation response:", "used" if recipe.use_response else "not used"),
            ("First stage:", recipe.first_stage),
            ("Rows outside its range:", f"{self.n_outside}"),
        ]

    def _notes(self) -> list[str]:
        pairs = (
            f"{name} by {', '.join(given)}"
            for name, given in self.model._pairing.surrogates.items()
        )
        return [
            f"Measured with error: {'; '.join(pairs)}. The naive column is the uncorrected "
            "estimate."
        ]
