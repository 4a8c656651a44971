"""The estimating equations of a nonlinear mean."""

from functools import cached_property

import numpy as np

from semimodels.arrays import Array, scale_rows, times
from semimodels.emplike.equations import Equations, Expansion
from semimodels.estimators.predictor import linearised
from semimodels.estimators.regression import RegressionFit, root_weights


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
        self._known: dict[bytes, tuple[Array, Array]] = {}

    @cached_property
    def _start(self) -> Array:
        return linearised(self.fit.design, self.origin[: self.curved])

    @np.errstate(all="ignore")
    def _parts(self, coefficients: Array) -> tuple[Array, Array]:
        """The whitened slopes and the residuals. Linear coefficients need no new smoothing."""
        design, solution, own = self.fit.design, self.fit.solution, coefficients[: self.curved]
        base = np.concatenate([own, self.origin[self.curved :]])
        if (key := own.tobytes()) not in self._known:
            q, resid = solution.columns, solution.resid
            if (base != self.origin).any():  # only nl() and its slopes have changed
                left = self.fit.smoother.residuals(linearised(design, own) - self._start)
                q, resid = q + times(left[:, :-1], self.basis[: self.curved]), resid + left[:, -1]
            root = root_weights(design)
            self._known = {key: (scale_rows(q, root), scale_rows(resid, root))}
        q, resid = self._known[key]
        return q, resid - q @ np.linalg.solve(self.basis, coefficients - base)

    def _stack(self, rows: Array, extra: Array | None) -> Array:
        return rows if extra is None else np.concatenate([rows, extra])

    def values(self, theta: Array) -> Array:
        return self._stack(scale_rows(*self._parts(self.origin + self.basis @ theta)), self.offset)

    def expand(self, theta: Array) -> Expansion:
        at = self.origin + self.basis @ theta
        q, resid = self._parts(at)
        moves = np.eye(self.size)[: self.curved] * self.steps[: self.curved, None]
        turns = [(self._parts(at + move)[0] - q) / move.sum() for move in moves]
        bends = [scale_rows(turn, resid) for turn in turns]
        still, own = None if self.offset is None else 0 * self.offset, len(q)

        def gradients(lam: Array) -> Array:
            out = scale_rows(q, -(q @ lam))
            for bend, row in zip(bends, self.basis):
                out += np.outer(row, bend @ lam).T
            return self._stack(out, still)

        def jacobian(w: Array) -> Array:
            bent = (np.outer(w[:own] @ bend, row) for bend, row in zip(bends, self.basis))
            return sum(bent, start=-scale_rows(q, w[:own]).T @ q)

        def curvature(lam: Array, w: Array) -> Array:
            """All but the term with the residual as a factor, whose mean is zero."""
            out = np.zeros((self.size, self.size))
            for turn, row in zip(turns, self.basis):
                mixed = np.outer(row, (w[:own] * (turn @ lam)) @ q)
                out -= mixed + mixed.T + np.outer((w[:own] * (q @ lam)) @ turn, row)
            return (out + out.T) / 2

        return Expansion(
            self._stack(scale_rows(q, resid), self.offset), gradients, jacobian, curvature
        )
