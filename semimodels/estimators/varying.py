"""Varying coefficients for a continuous response (Fan and Huang 2005)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from semimodels.arrays import Array, scale_rows, take, times
from semimodels.design.record import Design
from semimodels.emplike.equations import LinearEquations
from semimodels.estimators.curves import unbiased
from semimodels.estimators.local import Points, influence_grid, whitened, window
from semimodels.estimators.profile import solve_linear
from semimodels.estimators.regression import RegressionFit, per_copy, regression_fields
from semimodels.inference.moments import Moments
from semimodels.inference.scores import Linearisation
from semimodels.smoothing.criterion import Dependence
from semimodels.smoothing.local import SortedRows
from semimodels.smoothing.windows import widen


@dataclass(frozen=True, kw_only=True)
class VaryingFit(RegressionFit):
    term: int  # the smooth whose values at `points` are parameters
    points: Points
    corrected: bool  # whether their tests and intervals allow for smoothing bias

    @cached_property
    def _rows(self) -> SortedRows:
        return (
            self.family.rows
            if self.family.lone
            else SortedRows.of(self.design.smooths[self.term], None, self.design.counts)
        )

    @cached_property
    def _response(self) -> Array:
        """The response less everything but this term."""
        if self.family.lone:
            return self.curves.rest
        term = self.design.smooths[self.term]
        values = self.curves.fitted[self.term](term.index)
        own = values[:, 0] + (0 if term.by is None else (values[:, 1:] * term.by).sum(axis=1))
        return self.solution.resid + own

    def _local(self, points: Array, corrected: bool = False) -> list[Moments]:
        """The weighted least-squares problem in the window at each point."""
        term, bw, rows = self.design.smooths[self.term], self.selection.bws[self.term], self._rows
        degree, bw = unbiased(self.design, self.term, bw) if corrected else (term.degree, bw)
        widths = widen(bw[0], rows.windows(degree).needed(points), term.kernel)
        return [self._window(point, width, degree) for point, width in zip(points, widths)]

    def _window(self, point: float, width: float, degree: int) -> Moments:
        design, term = self.design, self.design.smooths[self.term]
        run, kernel, x = window(self._rows, point, width, term.kernel, degree)
        rows = self._rows.order[run]
        counts, response = take(design.counts, rows), self._response.take(rows)
        kernel = scale_rows(kernel, take(design.weights, rows))
        x, basis = whitened(x, scale_rows(kernel, counts), degree)
        root = np.sqrt(kernel)
        x, response = np.multiply(x, root, out=x).T, response * root
        theta = scale_rows(response, counts) @ x
        return Moments(
            LinearEquations(x, response - x @ theta, None, counts),
            0 * theta,
            basis @ theta,
            basis,
            rows,
            lambda: np.einsum("ij,ij->i", x, x),
            root=x,
            exact=not design.names and self.family.lone,
        )

    def _values(self) -> Array:
        """The curves at the points, (m, q)."""
        if self.family.exact or not self.family.lone:
            return self.curves.fitted[self.term](self.points.values[:, None])
        size = self.design.smooths[self.term].columns
        return np.array([part.origin[:size] for part in self._local(self.points.values)])

    def _linearise(self, corrected: bool) -> Linearisation:
        size = len(self.design.names)
        order = self.points.order(self.design.smooths[self.term], size)
        values = self.params[np.argsort(order)]
        own = self.curves.linearise(
            self.term, self.points.values[:, None], values[size:], 0, corrected
        )
        joint = self.curves.with_coefficients(own, values[:size], True)
        return joint.take(order)

    @cached_property
    def linearisation(self) -> Linearisation:
        return self._linearise(self.corrected)

    @property
    def blocks(self) -> list[Array]:
        return self.points.blocks(self.design.smooths[self.term], len(self.design.names))

    def moments(self, block: int) -> Moments:
        if block == len(self.points.values):
            return super().moments(0)
        return self._local(self.points.values[block : block + 1], self.corrected)[0]

    def influence_points(self, at: float | None) -> Array:
        return influence_grid(self.design, self.term, self.selection.bws[self.term][0], at)

    def perturbed(self, points: Array | None) -> list[Moments]:
        assert points is not None
        return self._local(points)

    def _through_others(self, kernels: Array) -> Array:
        """Each row's effect, through the other terms, on the values that `kernels` (n, P) give."""
        design, plain, size = self.design, self.curves.plain, len(self.design.names)
        sums = plain.span.bases[self.term].cross(kernels)
        own = plain.span.combine(plain.curve_map(self.term).T @ sums)
        others = per_copy(plain.transpose(kernels) - scale_rows(own, plain.weights), design.counts)
        out = scale_rows(others, -self.solution.resid / np.maximum(1 - self.deletion.hat, 1e-9))
        # A term that averages zero over the rows also shifts when one of them goes.
        values = [curve(t.index)[:, 0] for curve, t in zip(self.curves.fitted, design.smooths)]
        moved = -values[self.term] if self.term or design.absorb else sum(values[1:])
        total = design.nobs if plain.weights is None else plain.weights.sum()
        out[:, size : size + len(self.points.values)] += (
            scale_rows(moved, design.weights)[:, None] / total
        )
        return out

    def dfbeta(self) -> Array:
        bread = self._linearise(False).bread[:, self.curves.plain.span.size :]
        dfbeta, parts = times(self.deletion_steps(), bread.T), self._local(self.points.values)
        kernels = None if self.family.lone else np.zeros(dfbeta.shape)
        for block, part in zip(self.blocks, parts):
            assert part.root is not None and isinstance(part.equations, LinearEquations)
            factor = part.equations.endog / np.maximum(1 - part.leverage(), 1e-9)
            for j, row in zip(block, part.basis):
                dfbeta[part.rows, j] += factor * (part.root @ row)
                if kernels is not None:
                    kernels[part.rows, j] = self._kernel(part) * (part.root @ row)
        return dfbeta if kernels is None else dfbeta + self._through_others(kernels)

    @staticmethod
    def _kernel(part: Moments) -> Array:
        """The root of each row's weight in a window, times its frequency."""
        assert part.root is not None
        return scale_rows(part.root @ np.linalg.pinv(part.basis)[:, 0], part.equations.counts)

    def refit(self, design: Design) -> "VaryingFit":
        return fit_varying(design, self.term, self.points, self.corrected)


def fit_varying(
    design: Design, term: int, points: Points, corrected: bool, dependence: Dependence | None = None
) -> VaryingFit:
    fields = regression_fields(design, *solve_linear(design, dependence))
    fit = VaryingFit(**fields, term=term, points=points, corrected=corrected)
    params = np.concatenate([fit.params, fit._values().T.ravel()])
    return replace(fit, names=fit.names + points.names(design.smooths[term]), params=params)
