"""One empirical-likelihood problem of a fit."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from semimodels.arrays import Array
from semimodels.emplike.composite import Clustered, Separate
from semimodels.emplike.equations import Equations
from semimodels.emplike.likelihood import EmpiricalLikelihood
from semimodels.emplike.newton import Peak
from semimodels.emplike.profile import find_peak
from semimodels.inference.covariance import Covariance
from semimodels.linalg import block_diagonal


@dataclass(frozen=True)
class Moments:
    """Estimating equations in well-scaled coordinates theta.

    The coefficients that they stand for are origin + basis @ theta. A model's parameters come
    first among them; a local fit's slopes follow.
    """

    equations: Equations
    estimate: Array  # (k,) theta at the fit
    origin: Array
    basis: Array
    rows: Array | slice  # the equations' rows, among all the rows that have labels
    leverage: Callable[[], Array]  # of one copy of each row
    deletion: Callable[[], Array] | None = None  # theta's fall without a row, if better known
    root: Array | None = None  # (n, k) rows whose outer products sum to the identity information
    summable: bool = True  # whether the terms are estimating functions, which clusters can sum
    exact: bool | Array = True  # for each coefficient, whether -2 log R is chi-squared unaided

    @cached_property
    def peak(self) -> Peak:
        return find_peak(self.equations, self.estimate)

    @property
    def coefficients(self) -> Array:
        return self.origin + self.basis @ self.peak.theta

    def clustered(self, covariance: Covariance) -> Equations | None:
        """The equations of whole clusters, if there is one set of clusters and enough of them."""
        if len(covariance.groups) != 1 or not self.summable:
            return None
        codes = covariance.groups[0][self.rows]
        present = np.bincount(codes) > 0
        if present.sum() < 4 * self.equations.size:
            return None  # so few points leave the hull too small to hold an interval
        return Clustered(self.equations, codes if present.all() else (present.cumsum() - 1)[codes])


def likelihood(
    parts: list[Moments],
    sizes: list[int],
    centre: Array,
    matrix: Array,
    covariance: Covariance,
    df: float,
) -> EmpiricalLikelihood:
    """The likelihood of the first `sizes` coefficients of each part, which estimate `centre`."""
    clustered = [part.clustered(covariance) for part in parts]
    each = [part.equations if found is None else found for part, found in zip(parts, clustered)]
    estimate = np.concatenate([part.estimate for part in parts])
    basis = block_diagonal([part.basis[:size] for part, size in zip(parts, sizes)])
    joint = Separate(each, [len(part.estimate) for part in parts]) if parts[1:] else each[0]
    loose = ~np.broadcast_to(parts[0].exact, len(parts[0].basis))[: sizes[0]]
    if len(parts) > 1 or (covariance.dependent and clustered[0] is None):
        loose = np.ones(len(basis), dtype=bool)
        if not joint.pivotal:  # its bootstrap would treat the rows as independent
            joint = copy.copy(joint)
            joint.calibrations = ("scaled", "chi2")
    origin = centre - basis @ estimate
    return EmpiricalLikelihood(
        joint, estimate, covariance=matrix, df=df, dependent=loose, origin=origin, basis=basis
    )
