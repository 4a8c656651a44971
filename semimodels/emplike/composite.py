"""Estimating equations made from others."""

from collections.abc import Sequence

import numpy as np

from semimodels.arrays import Array, or_ones, scale_rows
from semimodels.emplike.dual import Dual, Status
from semimodels.emplike.equations import (
    Equations,
    Expansion,
    LinearEquations,
    System,
    tensor_expansion,
)
from semimodels.linalg import group_sums


class Clustered(Equations):
    """Equations summed within clusters, which are coded 0, 1, ... in `groups`."""

    def __init__(self, source: Equations, groups: Array) -> None:
        self.source, self.groups = source, groups
        self.size, self.rows = source.size, int(groups.max()) + 1
        self._affine: tuple[Array, Array] | None = None
        if isinstance(source, LinearEquations) and self.rows * self.size <= 2 * source.rows:
            # Linear equations stay linear, so each cluster can be summed once and for all.
            slopes = np.stack([-self._sum((source.z * x).T) for x in source.x], axis=-1)
            self._affine = self._sum((source.z * source.endog).T), slopes

    def _sum(self, values: Array) -> Array:
        return group_sums(values, self.groups, self.source.counts)

    def values(self, theta: Array) -> Array:
        if self._affine is None:
            return self._sum(self.source.values(theta))
        return self._affine[0] + np.tensordot(self._affine[1], theta, 1)

    def expand(self, theta: Array) -> Expansion:
        if self._affine is not None:
            return tensor_expansion(self.values(theta), self._affine[1])
        return self.source.expand(theta).mapped(
            self._sum, lambda w: scale_rows(w[self.groups], self.source.counts)
        )


class Adjusted(Equations):
    """Equations with the extra row of Chen, Variyath and Abraham (2008), -a times their mean."""

    def __init__(self, source: Equations) -> None:
        self.source, self.size, self.rows = source, source.size, source.rows + 1
        mass = or_ones(source.counts, source.rows)
        self.counts = np.append(mass, 1)
        self.extra = mass * -max(1, np.log(source.nobs) / 2) / source.nobs

    def _append(self, rows: Array) -> Array:
        return np.vstack([rows, self.extra @ rows])

    def values(self, theta: Array) -> Array:
        return self._append(self.source.values(theta))

    def expand(self, theta: Array) -> Expansion:
        return self.source.expand(theta).mapped(self._append, lambda w: w[:-1] + w[-1] * self.extra)


class Separate(Equations):
    """The sum of several log likelihoods, each with `widths` parameters of its own."""

    calibrations = ("scaled", "chi2")

    def __init__(self, parts: Sequence[Equations], widths: Sequence[int]) -> None:
        self.parts = parts
        self.size, self.rows = sum(part.size for part in parts), min(part.rows for part in parts)
        self._lam = np.split(np.arange(self.size), np.cumsum([part.size for part in parts])[:-1])
        self._theta = np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])

    def dual(self, theta: Array, start: Array | None = None) -> Dual:
        duals = []
        for part, own, lam in zip(self.parts, self._theta, self._lam):
            duals.append(part.dual(theta[own], None if start is None else start[lam]))
            if duals[-1].status is not Status.CONVERGED:
                return Dual.failure(self.size, duals[-1].status)
        multiplier = np.concatenate([dual.multiplier for dual in duals])
        return Dual(sum(dual.statistic for dual in duals), multiplier, Status.CONVERGED)

    def probabilities(self, theta: Array, lam: Array) -> Array:
        """Each part's weights, one part after another."""
        each = zip(self.parts, self._theta, self._lam)
        return np.concatenate([part.probabilities(theta[own], lam[at]) for part, own, at in each])

    def system(self, points: Array, hessian: bool = True) -> System:
        value, gradient = np.zeros(len(points)), np.zeros(points.shape)
        second = np.zeros((*points.shape, points.shape[1]))
        for part, own, lam in zip(self.parts, self._theta, self._lam):
            at = np.concatenate([lam, self.size + own])
            found = part.system(points[:, at])
            value += found[0]
            gradient[:, at], second[:, at[:, None], at] = found[1:]
        return value, gradient, second
