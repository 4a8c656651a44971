"""The estimating equations of a nonlinear mean."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from semimodels.arrays import Array, chunks, scale_rows, side_by_side, take, times
from semimodels.emplike.equations import Equations, Expansion
from semimodels.estimators.predictor import linearised
from semimodels.estimators.regression import RegressionFit, root_weights
from semimodels.linalg import row_products


class ResidualEquations(Equations):
    """The equations q_i(theta) e_i(theta) + offset_i, where q is the slope of the fitted mean.

    `offset` holds further rows, which do not depend on theta.
    """

    def __init__(
        self, fit: RegressionFit, counts: Array | None, offset: Array | None = None
    ) -> None:
        self.fit, self.counts, self.offset = fit, counts, offset
        self.origin, self.basis = fit.solution.coefficients, fit.solution.basis
        self.curved = len(fit.design.nonlinear.names) if fit.design.nonlinear else 0
        self.size = len(self.origin)
        self.rows = len(fit.leverage) + (0 if offset is None else len(offset))
        self.steps = 1e-6 * np.linalg.norm(self.basis, axis=1) * np.sqrt(fit.ssr)
        self._root = root_weights(fit.design)
        self._known: dict[bytes, Array] = {}
        first, second = np.triu_indices(self.curved)
        halves = self.basis[first, :, None] * self.basis[second, None]
        self._shapes = (halves + halves.swapaxes(1, 2)) / (1 + (first == second))[:, None, None]

    @cached_property
    def _start(self) -> Array:
        return linearised(self.fit.design, self.origin[: self.curved])

    @np.errstate(all="ignore")
    def _smoothed(self, own: Array, second: bool) -> Array:
        """What is new at nl()'s parameters `own`, partialled; linear ones need no new smoothing.

        The columns are the changes in the slopes and in the residual, and then any `second`
        derivatives, in the order of `np.triu_indices`.
        """
        design, size = self.fit.design, self.curved
        known = self._known.get(own.tobytes())
        if not size or not second and (own == self.origin[:size]).all():
            return np.broadcast_to(0.0, (len(design.endog), size + 1))
        if known is None or second and known.shape[1] == size + 1:
            here = linearised(design, own)
            columns = [here - self._start]
            for j, step in enumerate(self.steps[: size * second]):
                moved = linearised(design, own + step * np.eye(size)[j])
                columns.append((moved[:, j:size] - here[:, j:size]) / step)
            known = self.fit.smoother.residuals(side_by_side(columns))
            self._known = {own.tobytes(): known}
        return known

    def _parts(self, theta: Array, smoothed: Array, rows: slice) -> tuple[Array, Array]:
        """The whitened slopes and the residuals, on some rows."""
        solution, size, root = self.fit.solution, self.curved, take(self._root, rows)
        q, resid = solution.columns[rows], solution.resid[rows] + smoothed[rows, size]
        q = q + times(smoothed[rows, :size], self.basis[:size]) if size else q
        linear = self.basis @ theta * (np.arange(self.size) >= size)
        resid -= q @ np.linalg.solve(self.basis, linear)
        return scale_rows(q, root), scale_rows(resid, root)

    def _own(self, theta: Array) -> Array:
        return (self.origin + self.basis @ theta)[: self.curved]

    def _stack(self, rows: Array, extra: Array | None) -> Array:
        return rows if extra is None else np.concatenate([rows.T, extra.T], axis=1).T

    def values(self, theta: Array) -> Array:
        parts = self._parts(theta, self._smoothed(self._own(theta), False), slice(None))
        return self._stack(scale_rows(*parts), self.offset)

    def expansions(self, theta: Array) -> Iterator[tuple[slice, Expansion]]:
        for part in chunks(own := len(self.fit.leverage), 2 * self.size):
            rows = slice(part.start, None) if part.stop == own else part
            yield rows, self.expand(theta, rows)

    def expand(self, theta: Array, rows: slice = slice(None)) -> Expansion:
        """A run of `rows` with no end includes the offset."""
        smoothed, size = self._smoothed(self._own(theta), True), self.curved
        q, resid = self._parts(theta, smoothed, rows)
        offset, own = self.offset if rows.stop is None else None, len(q)
        # The slopes of row i's q in theta are the sum over m of turns[i, m] * shapes[m].
        turns = scale_rows(smoothed[rows, size + 1 :], take(self._root, rows))

        def gradients(lam: Array) -> Array:
            out = times(scale_rows(turns, resid), self._shapes @ lam) - scale_rows(q, q @ lam)
            return self._stack(out, None if offset is None else 0 * offset)

        def jacobian(w: Array) -> Array:
            bent = np.tensordot((w[:own] * resid) @ turns, self._shapes, 1)
            return bent - row_products(q.T * w[:own], q.T)

        def curvature(lam: Array, w: Array) -> Array:
            """All but the term with the residual as a factor, whose mean is zero."""
            mixed = (self._shapes @ lam).T @ row_products(turns.T * w[:own], q.T)
            return -mixed - mixed.T - np.tensordot((w[:own] * (q @ lam)) @ turns, self._shapes, 1)

        return Expansion(self._stack(scale_rows(q, resid), offset), gradients, jacobian, curvature)
