"""The record of a fit by profile least squares, which four of the models share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import null_space

from semimodels.arrays import Array, scale_rows, side_by_side, take, times, transform
from semimodels.design.record import Design
from semimodels.emplike.equations import LinearEquations
from semimodels.estimators.curves import LinearCurves
from semimodels.estimators.predictor import Predictor, index_ranges, mean_and_slopes
from semimodels.estimators.record import Deletion, Fit
from semimodels.estimators.solve import Solution
from semimodels.exceptions import DataError
from semimodels.inference.moments import Moments
from semimodels.inference.scores import Linearisation, Sample, Scores
from semimodels.linalg import gram, project_out, whitener
from semimodels.smoothing.family import Family, Smoother
from semimodels.smoothing.search import Selection
from semimodels.smoothing.span import Span


def per_copy(values: Array, counts: Array | None) -> Array:
    return values if counts is None else scale_rows(values, 1 / counts)


def root_weights(design: Design) -> Array | None:
    return None if design.weights is None else np.sqrt(design.weights)


def _lone_rows(
    names: tuple[str, ...], solution: Solution, design: Design, leverage: Array
) -> list[str]:
    """Warnings about coefficients that a single row decides."""
    rows = np.flatnonzero(leverage > 0.3)
    if design.nobs < 8 or not len(rows):
        return []
    pull = scale_rows(
        np.square(solution.columns[rows] @ solution.basis.T), take(design.weights, rows)
    )
    share = pull.max(axis=0, initial=0) / np.square(solution.basis).sum(axis=1)
    lone = [name for name, value in zip(names, share) if value > 0.8]
    if not lone:
        return []
    return [
        f"The coefficient of {', '.join(lone)} rests on one row, so its tests and intervals "
        "are unreliable."
    ]


def _exact_fit(design: Design, solution: Solution) -> list[str]:
    exact = np.linalg.norm(solution.resid) < 1e-13 * np.linalg.norm(design.endog)
    return ["The fit is exact, so its errors and tests reflect only rounding."] * bool(exact)


def regression_fields(
    design: Design, family: Family, selection: Selection, smoother: Smoother, solution: Solution
) -> dict[str, Any]:
    """The fields of a `RegressionFit`, given its solution."""
    names = design.coefficient_names
    rank = smoother.trace + len(names)
    if design.nobs - rank < 0.5:
        raise DataError(
            f"the fit uses {rank:.1f} degrees of freedom and there are {design.nobs:g} rows; "
            "use a wider bandwidth, or fewer terms"
        )
    own = scale_rows(np.einsum("ij,ij->i", solution.columns, solution.columns), design.weights)
    leverage = own + per_copy(smoother.diagonal, design.counts)
    # Beside a smoother the two parts overlap a little, so near one their sum means only "one".
    leverage[leverage > (0.99 if design.smooths else 1 - 1e-9)] = 1
    absorbed = smoother.system.absorbed if design.absorb else 0  # type: ignore[attr-defined]
    return {
        "design": design,
        "family": family,
        "selection": selection,
        "names": names,
        "params": solution.coefficients,
        "df_smooth": smoother.trace - absorbed if design.smooths else 0.0,
        "rank": rank,
        "solution": solution,
        "leverage": leverage,
        "warnings": (*_lone_rows(names, solution, design, own), *_exact_fit(design, solution)),
    }


@dataclass(frozen=True, kw_only=True)
class RegressionFit(Fit):
    family: Family
    solution: Solution
    leverage: Array  # (n,) S_ii + w q'q, for one copy of the row

    @cached_property
    def smoother(self) -> Smoother:
        return self.family.smoother(self.selection.bws, len(self.design.endog))

    @cached_property
    def ssr(self) -> float:
        resid = self.solution.resid
        return float(scale_rows(resid, self.family.weights) @ resid)

    @property
    def scale(self) -> float:
        return self.ssr / self.df_resid

    @property
    def has_constant(self) -> bool:
        design, weights = self.design, self.family.weights
        if design.smooths or design.absorb or "Intercept" in design.names:
            return True
        slopes, ones = self.solution.slopes, np.ones(len(design.endog))
        sums = scale_rows(ones, weights) @ slopes
        return bool(np.allclose(slopes @ np.linalg.solve(gram(slopes, weights), sums), 1, 0, 1e-7))

    @cached_property
    def kurtosis(self) -> float:
        squares = np.square(scale_rows(self.solution.resid, self.design.weights))
        first, second = (np.average(s, weights=self.design.counts) for s in (squares, squares**2))
        return max(float(second / (first**2 + 1e-300)), 3.0)

    @property
    def bread(self) -> Array:
        """The map from the sum of the scores to the coefficients' errors."""
        return self.solution.basis

    def _mean_and_slopes(self) -> tuple[Array, Array]:
        return mean_and_slopes(self.design, self.solution.coefficients)

    def _sample(self, columns: Array, resid: Array, leverage: Array | None) -> Sample:
        weights = self.design.weights
        variance = self.scale * (1 if weights is None else weights)
        return Sample(columns, scale_rows(resid, weights), leverage, self.design.counts, variance)

    def scores(self, span: Span | None = None) -> Scores:
        sample = self._sample(self.solution.columns, self.solution.resid, self.leverage)
        return Scores(
            (replace(sample, span=span),), self.design.nobs, self.rank, self.design.absorb
        )

    @cached_property
    def linearisation(self) -> Linearisation:
        return Linearisation(self.params, self.bread, self.scores())

    @cached_property
    def curves(self) -> LinearCurves:
        mean, slopes = self._mean_and_slopes()
        rest, bws = self.design.endog - mean, self.selection.bws
        return LinearCurves(
            self.design, self.family, bws, rest, lambda: slopes, self.bread, self.scores
        )

    @cached_property
    def predictor(self) -> Predictor:
        curves, ranges = self.curves, index_ranges(self.design)
        return Predictor(self.solution.coefficients, curves.fitted, ranges, curves.effects)

    @cached_property
    def _changes(self) -> tuple[Array, Array]:
        """The hat diagonal, and theta's derivative in the weight of one copy of each row."""
        solution, counts, weights = self.solution, self.design.counts, self.family.weights
        # A smoother of its own and a few columns at a time, to keep the memory down.
        smoother = self.family.smoother(self.selection.bws, len(self.leverage))
        loads = scale_rows(side_by_side([solution.columns, solution.resid]), weights)
        step = max(4_000_000 // len(loads), 1)
        for start in range(0, loads.shape[1], step):
            loads[:, start : start + step] -= smoother.transpose(loads[:, start : start + step])
        loads, smoothed = loads[:, :-1], scale_rows(solution.resid, weights) - loads[:, -1]
        hat = smoother.diagonal + np.einsum("ij,ij->i", loads, solution.slopes)
        # A row acts directly, and through the smooths of the response and of the regressors.
        for load, column in zip(loads.T, solution.columns.T):
            load[:] = load * solution.resid - column * smoothed
        return per_copy(hat, counts), per_copy(loads, counts)

    def deletion_steps(self) -> Array:
        hat, loads = self._changes
        return scale_rows(loads, 1 / np.where(hat < 1 - 1e-9, 1 - hat, np.nan))

    @cached_property
    def deletion(self) -> Deletion:
        resid = scale_rows(self.solution.resid, root_weights(self.design))
        return Deletion(self._changes[0], resid, self.scale)

    def dfbeta(self) -> Array:
        return transform(self.deletion_steps(), self.solution.basis.T)

    def release(self) -> None:
        self.__dict__.pop("_changes", None)

    def moments(self, block: int) -> Moments:
        solution, root = self.solution, root_weights(self.design)
        x, q = scale_rows(solution.slopes, root), scale_rows(solution.columns, root)
        z = None if solution.instruments is None else scale_rows(solution.instruments, root)
        basis, resid = solution.basis, scale_rows(solution.resid, root)
        # A row that its own coefficient fits exactly stays so under any weights. Its equation
        # has no variance, so it is solved here and taken out.
        free, rows = None, np.flatnonzero(self.leverage == 1)
        if len(rows := rows[np.square(q[rows]).sum(axis=1) > 1 - 1e-9]) and z is None:
            free = null_space(q[rows])
            x = q = times(x * (self.leverage < 1)[:, None], free)
        return Moments(
            LinearEquations(x, resid, z, self.design.counts),
            np.zeros(x.shape[1]),
            solution.coefficients,
            basis if free is None else basis @ free,
            slice(None),
            lambda: self.deletion.hat,
            self.deletion_steps if free is None else lambda: self.deletion_steps() @ free,
            q,
        )

    def _null_columns(self, null: Array, extra: Array) -> tuple[Array, Array, Array]:
        """The scores' columns, the residuals and the leverage, under the null."""
        design, weights = self.design, self.family.weights
        mean, slopes = self._mean_and_slopes()
        x, response = side_by_side([slopes, null]), design.endog - mean
        excluded = design.instruments
        own: Array | float = 0.0
        if design.absorb:
            effects = Family((), weights, design.counts, design.absorb).smoother((), len(mean))
            sizes, own = [np.abs(block).max(axis=0) for block in (x, extra)], effects.diagonal
            x, extra, response = map(effects.residuals, (x, extra, response[:, None]))
            for block, size in zip((x, extra), sizes):  # a constant has become rounding error
                block[:, np.abs(block).max(axis=0) < 1e-10 * size] = 0
            response = response[:, 0]
            excluded = None if excluded is None else effects.residuals(excluded)
        z = None
        if excluded is not None:
            z = side_by_side([np.delete(x, design.endogenous, 1), excluded])
        x = fitted = times(x, whitener(gram(x, weights), 1e-11))
        if z is not None:
            z = times(z, whitener(gram(z, weights), 1e-11))
            loadings = scale_rows(z, weights).T @ x
            white = whitener(loadings.T @ loadings)
            x, fitted = times(x, white), times(z, loadings @ white)
        resid = response - x @ (scale_rows(response, weights) @ fitted)
        columns = project_out(extra, fitted, x, weights)
        leverage = scale_rows(np.einsum("ij,ij->i", fitted, fitted), weights) + own
        return columns, resid, per_copy(leverage, design.counts)

    def null_scores(self, null: Array, extra: Array) -> Scores:
        sample = self._sample(*self._null_columns(null, extra))
        return Scores((sample,), self.design.nobs, self.rank, self.design.absorb)
