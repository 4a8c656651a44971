"""Profile least squares with mismeasured covariates and a validation sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from semimodels.arrays import Array, Matrix, or_ones, scale_rows, take
from semimodels.design.validation import TwoSamples
from semimodels.emplike.equations import Equations
from semimodels.estimators.correction import Corrected, Discrepancy, Weighting, misfits
from semimodels.estimators.drifting_equations import DriftingEquations
from semimodels.estimators.first_stage import Adaptive, Published, strengths, with_clusters
from semimodels.estimators.nonlinear import (
    check_interior,
    fit_nonlinear,
)
from semimodels.estimators.profile import fit_linear
from semimodels.estimators.record import Deletion
from semimodels.estimators.regression import RegressionFit, per_copy, root_weights
from semimodels.estimators.residual_equations import ResidualEquations
from semimodels.estimators.stacking import join_optional
from semimodels.estimators.two_samples import solve_adaptive, solve_published
from semimodels.exceptions import SemimodelsError
from semimodels.inference.covariance import Covariance, ratio_df
from semimodels.inference.moments import Moments
from semimodels.inference.scores import Sample, Scores
from semimodels.linalg import cross, gram
from semimodels.smoothing.kernels import Kernel
from semimodels.smoothing.span import Span


@dataclass(frozen=True)
class Recipe:
    """The options of an errors-in-variables fit."""

    first_stage: str
    kernel: Kernel
    bw: float | None
    floor: float | None
    use_response: bool


@dataclass(frozen=True, kw_only=True)
class MismeasuredFit(RegressionFit):
    """The inherited fields are the primary rows'; `joint` adds any validation responses."""

    samples: TwoSamples
    recipe: Recipe
    stage: Adaptive | Published
    weighting: Weighting | None
    corrected: Corrected
    outside: int  # primary rows beyond the validation rows' range

    @property
    def joint(self) -> RegressionFit:
        return self.corrected.joint

    @property
    def rows(self) -> int:
        return len(self.design.endog) + len(self.samples.truth)

    @property
    def row_counts(self) -> Array | None:
        known = self.samples.validation.design
        return join_optional(
            self.design.counts, known.counts, (len(self.design.endog), len(known.endog))
        )

    @cached_property
    def strengths(self) -> dict[str, float]:
        return strengths(self.samples)

    @property
    def df_inference(self) -> float:
        """The estimate divides by the surrogate's slope, so a weak one gives t heavier tails."""
        weak = ratio_df(min(self.strengths.values()), 100)
        return min(self.df_resid, self.samples.validation.design.nobs - self.stage.size, weak)

    @property
    def bread(self) -> Array:
        return self.corrected.bread

    @cached_property
    def ssr(self) -> float:
        """Under the user's weights, and not the estimator's own."""
        return float(
            scale_rows(self.solution.resid, self.samples.primary.design.total_weights)
            @ self.solution.resid
        )

    def _sample(self, columns: Array, resid: Array, leverage: Array | None) -> Sample:
        sample, found = super()._sample(columns, resid, leverage), self.weighting
        if found is None or self.design.weights is None:
            return sample
        return replace(
            sample, variance=(found.noise + found.spread) * found.primary * self.design.weights
        )

    def _effects(self, loads: Matrix, at: tuple[Array, Array] | None = None) -> Array:
        """Each validation row's effect, through the first stage, on loads' times the residuals.

        `at` has other coefficients than the estimates, and the misfit there.
        """
        coefficients, misfit = at or (self.params, self.corrected.misfit)
        loads = scale_rows(loads, self.family.weights)
        out = -self.stage.effects(self.samples.primary, coefficients, loads)
        return out if self.weighting is None else out - misfit @ cross(self.solution.columns, loads)

    @cached_property
    def _first(self) -> Array:
        """`_effects` on the coefficients' own equations."""
        return (
            -self.corrected.misfit
            if isinstance(self.stage, Published)
            else self._effects(self.solution.columns)
        )

    @property
    def _first_leverage(self) -> Array:
        """The two regressions' leverages overlap, and their sum can pass one; this stays below."""
        total = per_copy(self.corrected.leverage, self.samples.validation.design.counts)
        return 1 - 1 / (1 + 1.3 * total)

    def _first_sample(self, effects: Array) -> Sample:
        counts, first = self.samples.validation.design.counts, len(self.design.endog)
        ones = np.ones(len(effects))
        return Sample(per_copy(effects, counts), ones, self._first_leverage, counts, first=first)

    def scores(self, span: Span | None = None) -> Scores:
        base, first = super().scores(span), len(self.design.endog)
        sums = (
            np.empty((len(self._first), 0))
            if span is None
            else self._effects(span.aggregate(np.ones(first), None))
        )
        samples = [*base.samples, self._first_sample(np.hstack([sums, self._first]))]
        if self.recipe.use_response:
            joint, known = self.joint, self.samples.validation.design
            resid, leverage = (
                scale_rows(joint.solution.resid[first:], known.weights),
                joint.leverage[first:],
            )
            columns = np.hstack([0 * sums, joint.solution.columns[first:]])
            samples.append(Sample(columns, resid, leverage, known.counts, first=first))
        return replace(base, samples=tuple(samples))

    def null_scores(self, null: Array, extra: Array) -> Scores:
        base = super().null_scores(null, extra)
        return replace(
            base, samples=(*base.samples, self._first_sample(self._effects(base.samples[0].design)))
        )

    def _first_steps(self) -> Array:
        return scale_rows(self._first_sample(self._first).design, 1 / (1 - self._first_leverage))

    @cached_property
    def deletion(self) -> Deletion:
        """Of the primary rows, then the validation rows."""
        joint, first = self.joint.deletion, len(self.design.endog)
        hat = np.append(joint.hat[:first], self._first_leverage)
        # A validation row's residual is the first stage's, put on the primary rows' scale.
        errors, scale = self.corrected.errors, self.joint.scale
        own = errors * np.sqrt(scale / (np.mean(errors**2 / (1 - hat[first:])) + 1e-300))
        return Deletion(hat, np.append(joint.resid[:first], own), scale)

    def dfbeta(self) -> Array:
        joint, out = self.joint.dfbeta(), np.zeros((self.rows, len(self.params)))
        out[: len(joint)] = joint
        out[len(self.design.endog) :] += self._first_steps() @ self.solution.basis.T
        return out

    def _drift(self) -> tuple[Array, Array]:
        """The slopes (a, n, p) of the first stage's rows in some coefficients, and which ones."""
        samples, basis = self.samples, self.solution.basis
        if not isinstance(self.stage, Adaptive) or self.weighting is None:
            return np.empty((0, *self._first.shape)), np.arange(0)
        curved = len(basis) - len(self.design.names)
        at = np.append(np.arange(curved), np.arange(curved, len(basis))[samples.affected])
        steps = 1e-3 * np.linalg.norm(basis[at], axis=1) * np.sqrt(self.joint.scale)
        steps += 1e-9 * np.abs(self.params[at])
        trials = self.params + np.eye(len(basis))[at] * steps[:, None]
        known, averaged = samples.validation.design, self.stage.average(samples.validation)
        discrepancy = Discrepancy(known, averaged, self.family, self.selection.bws, False)
        each = misfits(
            self.joint, samples, self.stage, discrepancy, self.weighting.validation, trials
        )
        moved = (self._effects(self.solution.columns, pair) for pair in zip(trials, each))
        slopes = [per_copy(rows - self._first, known.counts) / h for rows, h in zip(moved, steps)]
        return np.array(slopes), at

    def _equation_rows(self, stretch: Array | None) -> tuple[Array, Array | None]:
        """The regression's rows and the first stage's, stretched and summing to 0, and counts."""
        joint, sample = self.joint, self._first_sample(self._first)
        check_interior(getattr(joint, "bound", ()))
        design, solution, size = joint.design, joint.solution, len(joint.design.endog)
        counts = join_optional(design.counts, sample.counts, (size, len(self._first)))
        own = scale_rows(solution.columns, scale_rows(solution.resid, design.weights))
        rows = scale_rows(np.concatenate([own.T, sample.design.T], axis=1).T, stretch)
        rows[size:] -= or_ones(counts, len(rows)) @ rows / self.samples.validation.design.nobs
        return rows, counts

    def moments(self, block: int) -> Moments:
        """Each row's equation starts from its jackknife value.

        A few validation rows can have most of the leverage. Allowing for that through the cut-off
        alone would put the limits far out on the flat part of the profile.
        """
        slack = 1 - np.append(self.joint.leverage, self._first_leverage)
        stretch = 1 / np.where(slack > 1e-8, slack, 1)
        rows, counts = self._equation_rows(stretch)
        columns = scale_rows(self.joint.solution.columns, root_weights(self.joint.design))
        (drift, at), known = self._drift(), self.samples.validation.design
        mean = np.average(drift, axis=1, weights=known.counts)
        drift = drift * stretch[len(columns) :, None]
        drift -= np.average(drift, axis=1, weights=known.counts)[:, None]
        errors = np.sqrt((self.bread @ gram(rows, counts) @ self.bread.T).diagonal()[at]) + 1e-100
        reach = errors * np.where(at < len(self.params) - len(self.design.names), 2.5, 1e30)
        affected = self.solution.basis[at]
        return self._moments(DriftingEquations(rows, columns, drift, mean, affected, reach, counts))

    def perturbed(self, points: Array | None) -> list[Moments]:
        rows, counts = self._equation_rows(None)
        offset = rows[len(self.joint.design.endog) :]
        return [self._moments(ResidualEquations(self.joint, counts, offset))]

    def _moments(self, equations: Equations) -> Moments:
        joint, first, size = self.joint, len(self.design.endog), len(self.joint.design.endog)
        return Moments(
            equations,
            np.zeros(len(self.params)),
            self.params,
            self.solution.basis,
            np.concatenate([np.arange(size), np.arange(first, self.rows)]),
            lambda: np.append(joint.deletion.hat, self._first_leverage),
            lambda: np.concatenate([joint.deletion_steps(), self._first_steps()]),
        )

    @cached_property
    def naive(self) -> Array:
        """The estimates that take the surrogates at face value; NaN if they cannot be."""
        rows, truth = self.samples.primary, self.samples.naive
        try:
            if truth is not None:
                exog, data = rows.mean(np.arange(len(truth)), truth)
                term = rows.design.nonlinear and replace(rows.design.nonlinear, data=data)
                design = replace(rows.design, exog=exog, nonlinear=term)
                return (fit_nonlinear if term else fit_linear)(design).params
        except SemimodelsError:
            pass
        return np.full(len(self.params), np.nan)

    def _with(self, bws: Sequence[Array]) -> TwoSamples:
        primary = self.samples.primary
        return replace(
            self.samples, primary=replace(primary, design=primary.design.with_bandwidths(bws))
        )

    def at_bandwidths(self, bws: Sequence[Array]) -> "MismeasuredFit":
        return fit_mismeasured(self._with(bws), self.recipe)

    def without(self, rows: Array) -> "MismeasuredFit":
        samples, first = self._with(self.selection.bws), len(self.design.endog)
        primary, kept = samples.primary.without(rows[rows < first])
        validation, known = samples.validation.without(rows[rows >= first] - first)
        samples = replace(
            samples,
            primary=primary,
            validation=validation,
            truth=samples.truth[known],
            naive=take(samples.naive, kept),
        )
        return fit_mismeasured(samples, self.recipe)


def fit_mismeasured(
    samples: TwoSamples, recipe: Recipe, covariance: Covariance | None = None
) -> MismeasuredFit:
    dependence = None if covariance is None else covariance.hook
    if covariance is not None and covariance.groups:
        samples = with_clusters(samples, covariance.groups[0][len(samples.primary.features) :])
    found = strengths(samples)
    remarks = tuple(
        f"The surrogate for {name} is weak, so all tests and intervals are widened; validate more "
        "rows if you can."
        for name, strength in found.items()
        if strength < 25
    )
    if recipe.first_stage == "adaptive":
        fields = solve_adaptive(samples, recipe.use_response, dependence, remarks)
    else:
        stage = Published(samples, recipe.kernel, recipe.bw, recipe.floor)
        fields = solve_published(samples, stage, recipe.use_response, dependence, remarks)
    fit = MismeasuredFit(**fields, samples=samples, recipe=recipe)
    fit.__dict__["strengths"] = found
    return fit
