"""Bandwidth criteria of a whole model, from binned sums."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from semimodels.arrays import Array, scale_rows, side_by_side, times
from semimodels.linalg import gram, solve_many, whitener
from semimodels.smoothing.additive import KnotSystem
from semimodels.smoothing.binned import BinnedSmoother
from semimodels.smoothing.family import Bandwidths, Family
from semimodels.smoothing.span import Span

# Given a span, weighted residuals and counts, the covariance that dependence adds to the span's
# sums.
Dependence: TypeAlias = Callable[[Span, Array, Array | None], Array]
Scorer: TypeAlias = Callable[[Array], Array]  # one term's bandwidths (H, d) -> criteria (H,)


def _regress(grams: Array) -> tuple[Array, Array]:
    """Coefficients and residual sums of the last column on the rest, for each Gram matrix."""
    stacked = grams.transpose(1, 2, 0)
    slopes = solve_many(stacked[:-1, :-1].copy(), stacked[:-1, -1:].copy())[:, 0]
    return slopes, stacked[-1, -1] - (slopes * stacked[:-1, -1]).sum(axis=0)


class Criterion:
    """AICc or GCV of the regression of the last centred column on the rest and the smooths."""

    def __init__(self, family: Family, system: KnotSystem, columns: Array, name: str) -> None:
        self.family, self.system, self.name = family, system, name
        self.lattices = family.lattices(system)
        effects, weights = family.effects, family.weights
        self.columns = effects.demean(columns) if effects else columns
        self._raw = sums = system.span.cross(self.columns, weights)
        self.total = gram(self.columns, weights) - sums.T @ system.minor_effects(sums)
        self.sums = system.reduce(sums)
        self.nobs = family.nobs - system.absorbed
        # Unequal variances and dependence make each degree of freedom fit more of the noise.
        self.inflation = 1.0
        self.excess: Array | None = None
        self._least, self._most = (
            np.full(len(self.total) - 1, np.inf),
            np.zeros(len(self.total) - 1),
        )

    def learn_noise(self, bws: Bandwidths, dependence: Dependence | None) -> None:
        """Estimate what weights and dependence cost, from the residuals at `bws`."""
        system, weights, counts = self.system, self.family.weights, self.family.counts
        curves = system.inverse(self._maps(bws, None)) @ self.sums
        slopes = _regress(self._left(curves[None]))[0][:, 0]
        mix = np.append(-slopes, 1)[:, None]
        fitted = system.span.combine(
            (system.extend(curves) + system.minor_effects(self._raw)) @ mix
        )
        resid = self.columns @ mix[:, 0] - fitted[:, 0]
        scores = scale_rows(resid, weights)
        variance = scores @ resid / self.family.nobs
        if not variance > 0:
            return
        if counts is not None:
            scores = scores / counts
        if self.name == "unit":
            variance = 1.0
        else:  # the mean of weighted squared residuals where the leverage lies, over their mean
            leverage = scale_rows(self._spread(), weights)
            self.inflation = leverage @ (scores * resid) / leverage.sum() / variance
        if dependence is not None:
            self.excess = (
                system.reduce(system.reduce(dependence(system.span, scores, counts)).T) / variance
            )

    def _spread(self) -> Array:
        """Each row's leverage among the varying regressors, per unit of weight."""
        varying = [term.by for term in self.family.terms if term.by is not None]
        if not varying:
            return np.ones(len(self.columns))
        by, weights = side_by_side(varying), self.family.weights
        by -= np.average(by, axis=0, weights=weights)
        by = times(by, whitener(gram(by, weights)))
        return 1 + np.einsum("ij,ij->i", by, by) * (len(by) if weights is None else weights.sum())

    def _maps(self, bws: Bandwidths, skip: int | None) -> dict[int, Array]:
        each = enumerate(zip(self.lattices, bws))
        return {j: BinnedSmoother(at, bw[None]).matrices[0] for j, (at, bw) in each if j != skip}

    def _left(self, curves: Array) -> Array:
        """The Gram matrices of the columns' residuals, given their curves (H, K, k)."""
        if self.system.coupled:
            half = self.system.gram @ curves / 2
        else:
            flat = curves.transpose(1, 0, 2).reshape(len(self.sums), -1)
            half = (self.system.own[0] @ flat).reshape(len(flat), len(curves), -1)
            half = half.transpose(1, 0, 2) / 2
        explained = curves.transpose(0, 2, 1) @ (self.sums - half)
        return self.total - explained - explained.transpose(0, 2, 1)

    def _confounding(self, rows: Array) -> Array:
        """A penalty on bandwidths too wide for a regressor that is mostly a curve in the index.

        Such a regressor can stand in for the response's curve, so the criterion would not
        notice the bias that its coefficient takes on. `rows` holds the smoother's trace, and
        then what it and the other regressors leave of each regressor's sum of squares.
        """
        free, left = np.maximum(1 - rows[:, :1] / self.nobs, 1e-9), rows[:, 1:]
        variance = left / np.maximum(1.25 * free - 0.25, free**2)
        self._least = np.minimum(self._least, (left / free**2).min(axis=0))
        self._most = np.maximum(self._most, variance.max(axis=0))
        allowed = np.interp(1 - self._least / self._most, [0.45, 0.6, 0.9], [0.45, 0.15, 0.08])
        return 10 * np.maximum(1 - self._least / variance - allowed, 0).max(axis=1, initial=0)

    def _value(self, curves: Array, trace: Array, excess: Array | float) -> Array:
        """For each bandwidth: the criterion, then the `rows` of `_confounding`."""
        n, floor = self.nobs, 1e-13 * self.total[-1, -1] + 1e-300
        grams = self._left(curves)
        left = _regress(grams)[1]
        ridge = np.diag(1e-11 * self.total.diagonal()[:-1] + 1e-300)
        own = 1 / np.abs(np.linalg.inv(grams[:, :-1, :-1] + ridge).diagonal(0, 1, 2))
        fit = np.log(np.maximum(left, floor) / n)
        df = trace * self.inflation + np.maximum(excess, 0) + len(self.total) - 1
        with np.errstate(all="ignore"):
            if self.name == "unit":  # AICc of a working response, whose variance is known
                value = np.where(
                    df < n - 1, (left - self.total[-1, -1]) / n + 2 * df / (n - df - 1), np.inf
                )
            elif self.name == "gcv":
                value = fit - 2 * np.log1p(-df / n)
            else:
                value = np.where(df < n - 2, fit + 1 + 2 * (df + 1) / (n - df - 2), np.inf)
        return np.column_stack(
            [np.where(np.isfinite(value) & (trace > 0), value, np.inf), trace, own]
        )

    def scorer(self, term: int, bws: Bandwidths) -> Scorer:
        """The criterion as a function of one term's bandwidths, with the others held."""
        system, lattice = self.system, self.lattices[term]

        def alone(smoother: BinnedSmoother) -> Array:
            excess = 0.0 if self.excess is None else np.tensordot(smoother.matrices, self.excess)
            return self._value(smoother.apply(self.sums), smoother.trace(), excess)

        score = alone
        if system.coupled:
            # With the other terms' inverse `rest` known, the whole one is rest + right T left.
            part, rest = system.parts[term], system.inverse(self._maps(bws, term))
            pick = np.eye(len(rest))[part]
            left, right = pick - system.gram[part] @ rest, pick.T - rest @ system.gram[:, part]
            coupling = system.coupling[part] @ right
            noises = [system.gram] + ([] if self.excess is None else [self.excess])
            traces = [(np.vdot(rest, noise), (left @ noise @ right).T) for noise in noises]
            base, sums = rest @ self.sums, left @ self.sums

            def score(smoother: BinnedSmoother) -> Array:
                inverse = system.solve(system.centre(term, smoother.matrices), coupling)
                trace, *excess = (start + np.tensordot(inverse, own) for start, own in traces)
                return self._value(base + right @ (inverse @ sums), trace, sum(excess))

        dense = system.coupled or self.excess is not None
        cost = lattice.gram.shape[0] ** 2 if dense else 3 * sum(k * k for k in lattice.shape)

        def scorer(candidates: Array) -> Array:
            step = max(800_000 // cost, 1)
            batches = (candidates[j : j + step] for j in range(0, len(candidates), step))
            found = np.concatenate([score(BinnedSmoother(lattice, batch)) for batch in batches])
            return found[:, 0] + self._confounding(found[:, 1:])

        return scorer
