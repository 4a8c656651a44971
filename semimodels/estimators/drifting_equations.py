"""The estimating equations of a regression and of its first stage, around the estimate."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from semimodels.arrays import Array, chunks, scale_rows
from semimodels.emplike.equations import Equations, Expansion


@dataclass(eq=False)
class DriftingEquations(Equations):
    """`start` at theta = 0. The regression's rows come first, and then the first stage's.

    The first stage's error grows with the coefficients that it affects. Letting its rows move
    with them judges each hypothesis by its own variance, as Fieller's interval for a ratio does.
    For nl()'s parameters the slopes hold only nearby, so that growth levels off at `reach`.
    """

    start: Array  # (N + n, p)
    columns: Array  # (N, p) the regression's weighted columns
    drift: Array  # (a, n, p) the slopes of the first stage's rows, less their mean
    mean: Array  # (a, p) that mean
    affected: Array  # (a, p) the map from theta to the coefficients that the slopes are in
    reach: Array  # (a,) in those coefficients' units
    counts: Array | None = None

    def __post_init__(self) -> None:
        self.rows, self.size = self.start.shape

    def _moves(self, along: Array, first: Array) -> Array:
        own = scale_rows(self.columns, self.columns @ -along)
        return np.concatenate([own.T, first.T], axis=1).T

    def values(self, theta: Array) -> Array:
        moved = self.affected @ theta
        first = np.tensordot(self.reach * np.tanh(moved / self.reach), self.drift, 1)
        return self.start + self._moves(theta, first + moved @ self.mean)

    def expansions(self, theta: Array) -> Iterator[tuple[slice, Expansion]]:
        own = len(self.columns)
        for part in chunks(own, 2 * self.size):
            last = part.stop == own  # the first stage's rows go with this run
            rows, drift = slice(part.start, None if last else part.stop), self.drift
            run = replace(
                self,
                start=self.start[rows],
                columns=self.columns[part],
                drift=drift if last else drift[:, :0],
            )
            yield rows, run.expand(theta)

    def expand(self, theta: Array) -> Expansion:
        q, own, affected = self.columns, len(self.columns), self.affected
        level = np.tanh(affected @ theta / self.reach)
        slopes = self.drift * (1 - level**2)[:, None, None] + self.mean[:, None]
        bends = -2 * level * (1 - level**2) / self.reach
        return Expansion(
            self.values(theta),
            lambda lam: self._moves(lam, (slopes @ lam).T @ affected),
            lambda w: (w[own:] @ slopes).T @ affected - scale_rows(q, w[:own]).T @ q,
            lambda lam, w: affected.T * (bends * (w[own:] @ self.drift @ lam)) @ affected,
        )
