"""Checks on a model's form: tests of its curves, and sensitivity to the bandwidth."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from semimodels.arrays import Array
from semimodels.design.restrictions import positions
from semimodels.estimators.record import Fit
from semimodels.estimators.series import series_columns
from semimodels.exceptions import (
    ConvergenceWarning,
    SemimodelsError,
    SpecificationError,
    check_choice,
    check_count,
)
from semimodels.inference.covariance import Covariance
from semimodels.inference.specification import SmoothTest, score_test
from semimodels.parallel import MAX_REPLICATES, Seed, run_each
from semimodels.results import graphics
from semimodels.results.curves import COLUMNS, CurveResults

_NULLS = {"zero": -1, "constant": 0, "linear": 1, "quadratic": 2, "cubic": 3}


def _at_factor(fit: Fit, covariance: Covariance, factor: float) -> Array:
    try:
        found = fit.at_bandwidths([factor * bw for bw in fit.selection.bws])
        linear = found.linearisation
        return np.array([found.params, covariance.errors(linear), linear.centre])
    except SemimodelsError:
        return np.full((3, len(fit.params)), np.nan)


class SpecificationResults(CurveResults):
    def _testable(self, term: str | int | None) -> list[str]:
        names = self._choose(term)
        return [name for name in names if self._curves[name][1]] or names if term is None else names

    def test_smooth(
        self,
        term: str | int | None = None,
        null: str | int | None = None,
        *,
        reps: int = 999,
        rng: Seed = 0,
        n_jobs: int | None = None,
    ) -> SmoothTest:
        """Test whether a curve is zero, constant, linear or a polynomial.

        The test adapts to smooth and to wiggly departures by itself, so its size does not depend
        on the tested curve's bandwidth. It respects the fit's clusters or serial correlation.

        Parameters
        ----------
        term : str or int, optional
            The default tests together all varying coefficients, or else all smooth terms.
        null : {"zero", "constant", "linear", "quadratic", "cubic"} or int, optional
            An integer is a degree. The default is "constant" for a varying coefficient, and
            otherwise "linear".
        reps, rng, n_jobs
            The wild bootstrap's size, seed and number of workers.

        Returns
        -------
        SmoothTest
        """
        names, fit, covariance = self._testable(term), self._fit, self._settings.covariance
        tested = [self._curves[name] for name in names]
        null = ("constant" if tested[0][1] else "linear") if null is None else null
        if isinstance(null, str):
            check_choice("null", null, _NULLS)
        else:
            check_count("null", null, 0, 10)
        check_count("reps", reps, 19, MAX_REPLICATES)
        degree = _NULLS[null] if isinstance(null, str) else null
        units = min(covariance.clusters, default=self.df_resid)
        base, extra, sizes = series_columns(fit.design, fit.selection.bws, tested, degree, units)
        found = score_test(fit.null_scores(base, extra), covariance, sizes, reps, rng, n_jobs)
        if not np.isfinite(found[0]):
            raise SpecificationError(
                "the index has too few distinct values to depart from this null"
            )
        return SmoothTest(
            *found, ", ".join(names), null if isinstance(null, str) else f"of degree {null}", reps
        )

    def bw_sensitivity(
        self, bws: Any = None, alpha: float = 0.05, *, n_jobs: int | None = None
    ) -> pd.DataFrame:
        """Refit over a range of bandwidths.

        Parameters
        ----------
        bws : array_like, optional
            Bandwidths for the first index variable; any others move in proportion. The default
            runs from well under the fit's own bandwidth to twice the length of the index.
        alpha : float
        n_jobs : int, optional

        Returns
        -------
        DataFrame
            `estimate`, `se`, `ci_lower` and `ci_upper`, indexed by `bw` and `parameter`.
        """
        fit, (j, _) = self._fit, self._curves[self._choose(0)[0]]
        own, term = fit.selection.bws[j][0], fit.design.smooths[j]
        if bws is None:
            length = np.ptp(term.index[:, 0]) / term.kernel.width
            grid = np.geomspace(min(own / 3, length / 12), 2 * length, 10)
            bws = np.unique(np.append(grid[np.abs(np.log(grid / own)) > 0.1], own))
        bws = np.atleast_1d(np.asarray(bws, dtype=float))
        check_count("len(bws)", len(bws), 1, 1_000)
        if not (bws > 0).all():
            raise SpecificationError("bandwidths must be positive")
        task = partial(_at_factor, fit, self._settings.covariance)
        params, errors, centre = np.concatenate(
            run_each(task, list(bws / own), n_jobs, "bandwidths"), axis=1
        )
        if np.isnan(params).any():
            warnings.warn(
                "the model cannot be fitted at some of the bandwidths; those rows are NaN",
                ConvergenceWarning,
                3,
            )
        half = self._critical(alpha) * errors
        index = pd.MultiIndex.from_product([bws, self._names], names=["bw", "parameter"])
        return pd.DataFrame(
            np.column_stack([params, errors, centre - half, centre + half]), index, COLUMNS
        )

    def plot_bw_sensitivity(
        self, params: Any = None, bws: Any = None, alpha: float = 0.05, *, ax: Any = None
    ) -> Any:
        """Plot `bw_sensitivity` for some parameters (or the first 12); return the figure."""
        at = positions(range(min(len(self._names), 12)) if params is None else params, self._names)
        frame = self.bw_sensitivity(bws, alpha)
        frames = {self._names[j]: frame.iloc[j :: len(self._names)].droplevel(1) for j in at}
        return graphics.sensitivity(frames, self._fit.selection.bws[0][0], ax)
