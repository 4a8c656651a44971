"""What every estimator returns, and all that the results layer knows of it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from semimodels.arrays import Array
from semimodels.design.record import Design
from semimodels.estimators.predictor import Predictor
from semimodels.inference.covariance import Covariance
from semimodels.inference.moments import Moments
from semimodels.inference.scores import Linearisation, Scores
from semimodels.smoothing.search import Selection


class Curves(Protocol):
    """Inference for the smooth terms. Values run over points, and within a point over curves."""

    def knots(self, term: int) -> Sequence[Array]:
        """The lattice from which values between knots are interpolated."""

    def at(self, term: int, points: Array, deriv: int) -> tuple[Array, Linearisation]:
        """The estimates (m, q) at `points` (m, d), and their bias-corrected linearisation."""

    def average(self, term: int, loads: Array, deriv: int) -> tuple[Array, Linearisation]:
        """The same for `loads` (k, K q) times the values at the knots."""

    def overlap(self, term: int, covariance: Covariance) -> float:
        """The degrees of freedom that a term takes, on top of its own, from dependent rows."""

    def joint(self, loads: Sequence[Array]) -> Linearisation:
        """The chosen values at each term's knots, then the constant coefficients, all together.

        The centre is only the correction that is to be added for smoothing bias.
        """


@dataclass(frozen=True)
class Deletion:
    """What the deletion measures need, for one copy of each row."""

    hat: Array  # (n,) the diagonal of the whole hat matrix
    resid: Array  # (n,) residuals of equal variance under the model
    scale: float | None  # their variance; None if it is known to be one


@dataclass(frozen=True, kw_only=True)
class Fit:
    """A fitted model. Fields are saved; whatever is cached is rebuilt on demand."""

    design: Design
    selection: Selection
    names: tuple[str, ...]  # the P parameters
    params: Array  # (P,)
    df_smooth: float
    rank: float  # all the degrees of freedom used: coefficients, smooths and fixed effects
    warnings: tuple[str, ...] = ()  # things that the user must be told
    notes: tuple[str, ...] = ()  # things that only the summary says

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def df_resid(self) -> float:
        return self.design.nobs - self.rank

    @property
    def df_inference(self) -> float:
        """The degrees of freedom of t and F statistics, for independent rows."""
        return self.df_resid

    @property
    def has_constant(self) -> bool:
        """Whether the model can fit a constant, by any of its terms."""
        return True

    @property
    def informative(self) -> float:
        """How many rows the variance of a curve is in effect estimated from."""
        return self.design.nobs

    @cached_property
    def kurtosis(self) -> float:
        """Of the errors. The higher it is, the noisier an estimated variance."""
        return 3.0

    @property
    def rows(self) -> int:
        """The number of rows that have labels: the design's, then any second sample's."""
        return len(self.design.endog)

    @property
    def row_counts(self) -> Array | None:
        """The frequencies of those rows."""
        return self.design.counts

    @cached_property
    def linearisation(self) -> Linearisation:
        """Of `params`, or of their bias-corrected values."""
        raise NotImplementedError

    @cached_property
    def curves(self) -> Curves:
        raise NotImplementedError

    @cached_property
    def predictor(self) -> Predictor:
        raise NotImplementedError

    @cached_property
    def deletion(self) -> Deletion:
        raise NotImplementedError

    def dfbeta(self) -> Array:
        """params less params without one copy of each row, as a new (rows, P) array."""
        raise NotImplementedError

    def release(self) -> None:
        """Forget what `dfbeta` was computed from, which is as large as the data."""

    @property
    def blocks(self) -> list[Array]:
        """The positions of the parameters that each empirical likelihood covers."""
        return [np.arange(len(self.params))]

    def moments(self, block: int) -> Moments:
        """The estimating equations of one of `blocks`."""
        raise NotImplementedError

    def influence_points(self, at: float | None) -> Array | None:
        """The index values over which influence is averaged; None if no coefficient varies."""
        return None

    def perturbed(self, points: Array | None) -> list[Moments]:
        """The likelihood at each of `influence_points`, or the only one."""
        return [self.moments(0)]

    def null_scores(self, null: Array, extra: Array) -> Scores:
        """Fit the columns `null` in place of the smooths, and give the scores of `extra`.

        Both may be overwritten.
        """
        raise NotImplementedError

    def refit(self, design: Design) -> "Fit":
        """The same estimator on another design."""
        raise NotImplementedError

    def at_bandwidths(self, bws: Sequence[Array]) -> "Fit":
        design = self.design.with_bandwidths(bws)
        if design.column_bw is not None:  # these move in step with the term's own
            factor = bws[0][0] / self.selection.bws[0][0]
            design = replace(design, column_bw=tuple(bw and bw * factor for bw in design.column_bw))
        return self.refit(design)

    def without(self, rows: Array) -> "Fit":
        """The fit at the same bandwidths, less one copy of a lone row or all copies of several."""
        return self.refit(self.design.with_bandwidths(self.selection.bws).without(rows))
