"""Wald tests, returned in statsmodels' own classes."""

from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.stats.contrast import (
    ContrastResults,
    MultiCompResult,
    WaldTestResults,
    t_test_multi,
)

from semimodels.arrays import Array
from semimodels.design.restrictions import positions, restrictions
from semimodels.exceptions import SpecificationError
from semimodels.linalg import sound_whitener, spectrum
from semimodels.results.core import CoreResults


def _chi_squared(effect: Array, values: Array | float, matrix: Array) -> tuple[float, int]:
    """The Wald statistic, and the number of distinct restrictions."""
    if (white := sound_whitener(matrix)) is not None:
        return float(np.square((effect - values) @ white).sum()), len(effect)
    scale, spread, axes = spectrum(matrix)
    gap = (effect - values) / scale
    if np.linalg.norm(gap - axes @ (gap @ axes)) > 1e-5 * (1 + np.linalg.norm(gap)):
        raise SpecificationError(
            "the restrictions contradict each other, or are more than the clusters can test"
        )
    return float(np.square(gap @ axes) @ (1 / spread)), len(spread)


class TermTests(WaldTestResults):
    """Builds its `table` only when that is asked for, since pandas takes longer than the tests."""

    def __init__(self, names: list[str], chi_squared: Array, rank: Array, df: float | None) -> None:
        self._names, self.df_constraints = names, rank.astype(int)
        self.dframe = self.dist_args = None
        self.distribution, self.statistic = "chi2", chi_squared
        self.pvalues = special.chdtrc(rank, chi_squared)
        if df is not None:
            self.distribution, self.statistic = "F", chi_squared / rank
            self.pvalues = special.fdtrc(rank, df, self.statistic)
            self.df_denom = np.full(len(rank), df)

    @cached_property
    def table(self) -> pd.DataFrame:
        columns = {
            "statistic": self.statistic,
            "pvalue": self.pvalues,
            "df_constraint": self.df_constraints,
        }
        if self.distribution == "F":
            columns["df_denom"] = self.df_denom
        return pd.DataFrame(columns, self._names)


class WaldResults(CoreResults):
    def cov_params(self, r_matrix: Any = None, column: Any = None) -> Any:
        """The covariance of `params`, of some `column`s, or of `r_matrix` times `params`."""
        if r_matrix is not None:
            rows = restrictions(r_matrix, self._names)[0]
            return rows @ self._matrix @ rows.T
        at = positions(range(len(self._names)) if column is None else column, self._names)
        if column is not None and np.ndim(column) == 0:
            return self._matrix[at[0], at[0]]
        return self._table(self._matrix[np.ix_(at, at)], self._labels[at], self._labels[at])

    def _contrast(self, hypothesis: Any, cov_p: Any) -> tuple[Array, Array, Array]:
        rows, values = restrictions(hypothesis, self._names)
        if not rows.any(axis=1).all():
            raise SpecificationError("a restriction involves no parameter")
        return (
            rows @ self._centre,
            values,
            rows @ np.asarray(self._matrix if cov_p is None else cov_p) @ rows.T,
        )

    def t_test(
        self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None
    ) -> ContrastResults:
        """Test each of some linear restrictions, given as text or as a matrix."""
        effect, values, matrix = self._contrast(r_matrix, cov_p)
        sd = np.sqrt(matrix.diagonal())
        common = {"effect": effect, "sd": sd, "df_denom": self.df_resid_inference}
        if self.use_t if use_t is None else use_t:
            return ContrastResults(t=(effect - values) / sd, **common)
        return ContrastResults(statistic=(effect - values) / sd, distribution="norm", **common)

    def wald_test(
        self, r_matrix: Any, cov_p: Any = None, *, use_f: bool | None = None, scalar: bool = True
    ) -> ContrastResults:
        """Test some linear restrictions jointly."""
        statistic, rank = _chi_squared(*self._contrast(r_matrix, cov_p))
        if self.use_t if use_f is None else use_f:
            return ContrastResults(
                F=statistic / rank, df_denom=self.df_resid_inference, df_num=rank
            )
        return ContrastResults(
            statistic=statistic, df_denom=rank, distribution="chi2", dist_args=(rank,)
        )

    def f_test(self, r_matrix: Any, cov_p: Any = None) -> ContrastResults:
        """`wald_test`, referred to the F distribution."""
        return self.wald_test(r_matrix, cov_p, use_f=True)

    def _terms(self) -> dict[str, list[int]]:
        """The positions of each term's parameters."""
        encoder, names = self._data.encoder, self._names
        out = {
            name: [names.index(name)]
            for name in (encoder.nonlinear.names if encoder.nonlinear else ())
        }
        out |= {term.name: list(map(names.index, term.names)) for term in encoder.linear}
        for spec, terms in zip(encoder.formula.smooths, encoder.varying):
            for label, columns in [
                (spec.name, ("Intercept",)),
                *((f"{t.name}:{spec.name}", t.names) for t in terms),
            ]:
                starts = tuple(f"{column}[{spec.variables[0].label}=" for column in columns)
                out[label] = [j for j, name in enumerate(names) if name.startswith(starts)]
        return {name: at for name, at in out.items() if at}

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Any = None,
        combine_terms: Any = None,
        scalar: bool = True,
    ) -> WaldTestResults:
        """Test each term's parameters jointly. The arguments are statsmodels'."""
        terms = self._terms()
        tests = {name: at for name, at in terms.items() if len(at) > 1 or not skip_single}
        for part in combine_terms or ():
            tests[part] = [j for name, at in terms.items() if part in name for j in at]
            if not tests[part]:
                raise SpecificationError(f"no term's name holds {part!r}")
        contrasts = {k: (self._centre[at], 0.0, self._matrix[at][:, at]) for k, at in tests.items()}
        contrasts |= {k: self._contrast(v, None) for k, v in dict(extra_constraints or ()).items()}
        statistic, rank = np.reshape(
            [_chi_squared(*each) for each in contrasts.values()], (-1, 2)
        ).T
        df = self.df_resid_inference if self.use_t else None
        return TermTests(list(contrasts), statistic, rank, df)

    def t_test_pairwise(
        self, term_name: str, method: Any = "hs", alpha: float = 0.05, factor_labels: Any = None
    ) -> MultiCompResult:
        """Compare each pair of a factor's levels, with p-values corrected by `method`."""
        levels, matrix, columns = self._data.encoder.contrast(term_name)
        labels = list(levels if factor_labels is None else factor_labels)
        if len(labels) != len(levels):
            raise SpecificationError(f"factor_labels needs {len(levels)} labels")
        pairs = list(combinations(range(len(levels)), 2))
        rows = np.zeros((len(pairs), len(self._names)))
        rows[:, positions(columns, self._names)] = [matrix[b] - matrix[a] for a, b in pairs]
        names = [f"{labels[b]}-{labels[a]}" for a, b in pairs]
        frame = t_test_multi(self, rows, method=method, alpha=alpha, contrast_names=names)
        return MultiCompResult(
            result_frame=frame,
            contrasts=rows,
            term=term_name,
            contrast_labels=names,
            term_encoding_matrix=matrix,
        )
