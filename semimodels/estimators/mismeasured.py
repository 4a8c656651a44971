"""Profile least squares with mismeasured covariates and a validation sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from semimodels.arrays import Array, Matrix, scale_rows, side_by_side, take, times
from semimodels.design.record import Design
from semimodels.design.validation import TwoSamples
from semimodels.estimators.first_stage import Adaptive, Published, check_strength
from semimodels.estimators.nonlinear import (
    NonlinearFit,
    ResidualEquations,
    check_interior,
    fit_nonlinear,
    solve_nonlinear,
    start_and_bandwidths,
)
from semimodels.estimators.predictor import interpolation, mean_and_slopes
from semimodels.estimators.profile import LinearFit, fit_linear, solve_given
from semimodels.estimators.record import Deletion
from semimodels.estimators.regression import RegressionFit, per_copy, regression_fields
from semimodels.estimators.solve import Solution, least_squares
from semimodels.estimators.stacking import BlockFamily, join_optional, stack
from semimodels.exceptions import ConvergenceError, SemimodelsError
from semimodels.inference.moments import Moments
from semimodels.inference.scores import Sample, Scores
from semimodels.linalg import cross, gram, quadratic_form, whitener
from semimodels.smoothing.additive import Backfit
from semimodels.smoothing.criterion import Dependence
from semimodels.smoothing.family import Family
from semimodels.smoothing.kernels import Kernel
from semimodels.smoothing.search import Selection, select
from semimodels.smoothing.span import Span

TRUST = 1000.0


@dataclass(frozen=True)
class Recipe:
    """The options of an errors-in-variables fit."""

    first_stage: str
    kernel: Kernel
    bw: float | None
    floor: float | None
    use_response: bool


@dataclass(frozen=True)
class Check:
    """The first stage held against the validation rows, along the direction that moves the fit."""

    slopes: Array  # (n, p) the whitened, partialled slopes of the averaged mean, times weights
    errors: Array  # (n,) the true mean less the averaged one
    inverse: Array  # (p, p) of the slopes' Gram matrix


class Checker:
    def __init__(self, samples: TwoSamples, stage: Adaptive | Published, family: Family, selection: Selection) -> None:
        self.known, self.fitted = samples.validation.design, stage.average(samples.validation)
        self.family, self.bws, self.published = family, selection.bws, isinstance(stage, Published)

    def _smooth(self, slopes: Array) -> Array | float:
        """The primary rows' smooths of `slopes`, at the validation rows."""
        if self.published and self.family.exact:
            smoother, points = self.family.smoother(self.bws, len(slopes)), self.known.smooths[0].index
            return side_by_side([smoother.curve(column)(points) for column in slopes.T])  # type: ignore[attr-defined]
        if not self.bws:
            return 0.0
        found = self._binned.coefficients(slopes)
        each = zip(self._binned.span.bases, self._binned.span.parts, self.known.smooths)
        return sum(interpolation(basis.knots, term.index).combine(found[part]) for basis, part, term in each)

    @cached_property
    def _binned(self) -> Backfit:
        return self.family.binned(self.bws)

    def __call__(self, coefficients: Array, primary_slopes: Array, basis: Array) -> Check:
        fitted, slopes = mean_and_slopes(self.fitted, coefficients)
        own, weights = times(slopes - self._smooth(primary_slopes), basis), self.known.total_weights
        white = whitener(gram(own, weights), 1e-10)
        errors = mean_and_slopes(self.known, coefficients)[0] - fitted
        return Check(scale_rows(own, weights), errors, white @ white.T)


@dataclass(frozen=True, kw_only=True)
class MismeasuredFit(RegressionFit):
    """The inherited fields are the primary rows'; `joint` adds any validation responses."""

    samples: TwoSamples
    recipe: Recipe
    stage: Adaptive | Published
    joint: LinearFit | NonlinearFit
    correction: float  # the share of the first stage's observed error that was taken out
    misfit: Array  # (n, p) each validation row's effect on that error, as coefficients of q
    outside: int  # primary rows beyond the validation rows' range

    @property
    def rows(self) -> int:
        return len(self.design.endog) + len(self.samples.truth)

    @property
    def row_counts(self) -> Array | None:
        known = self.samples.validation.design
        return join_optional(self.design.counts, known.counts, (len(self.design.endog), len(known.endog)))

    @property
    def df_inference(self) -> float:
        return min(self.df_resid, self.samples.validation.design.nobs - self.stage.size)

    def _effects(self, loads: Matrix) -> Array:
        """Each validation row's effect, through the first stage, on loads' times the residuals."""
        loads = scale_rows(loads, self.family.weights)
        out = self.stage.effects(self.samples.primary, self.params, loads)
        return -out - self.correction * self.misfit @ cross(self.solution.columns, loads)

    @cached_property
    def _first(self) -> Array:
        """`_effects` on the coefficients' own equations."""
        return -self.misfit if isinstance(self.stage, Published) else self._effects(self.solution.columns)

    def _first_sample(self, effects: Array) -> Sample:
        counts, first = self.samples.validation.design.counts, len(self.design.endog)
        leverage = np.minimum(per_copy(self.stage.leverage, counts), 0.8)
        return Sample(per_copy(effects, counts), np.ones(len(effects)), leverage, counts, first=first)

    def scores(self, span: Span | None = None) -> Scores:
        base, first = super().scores(span), len(self.design.endog)
        sums = np.empty((len(self._first), 0)) if span is None else self._effects(span.aggregate(np.ones(first), None))
        samples = [*base.samples, self._first_sample(np.hstack([sums, self._first]))]
        if self.recipe.use_response:
            joint, known = self.joint, self.samples.validation.design
            resid, leverage = scale_rows(joint.solution.resid[first:], known.weights), joint.leverage[first:]
            columns = np.hstack([0 * sums, joint.solution.columns[first:]])
            samples.append(Sample(columns, resid, leverage, known.counts, first=first))
        return replace(base, samples=tuple(samples))

    def null_scores(self, null: Array, extra: Array) -> Scores:
        base = super().null_scores(null, extra)
        return replace(base, samples=(*base.samples, self._first_sample(self._effects(base.samples[0].design))))

    def _first_steps(self) -> Array:
        sample = self._first_sample(self._first)
        assert sample.leverage is not None
        return scale_rows(sample.design, 1 / (1 - sample.leverage))

    @cached_property
    def deletion(self) -> Deletion:
        """Of the primary rows, then the validation rows."""
        joint, first, extra = self.joint.deletion, len(self.design.endog), len(self._first)
        dfbeta = np.zeros((self.rows, len(self.params)))
        dfbeta[: len(joint.dfbeta)] = joint.dfbeta
        dfbeta[first:] += self._first_steps() @ self.solution.basis.T
        hat = np.append(joint.hat[:first], self._first_sample(self._first).leverage)  # type: ignore[arg-type]
        return Deletion(hat, np.append(joint.resid[:first], np.full(extra, np.nan)), dfbeta, self.scale)

    def moments(self, block: int) -> Moments:
        joint, first, size = self.joint, len(self.design.endog), len(self.joint.design.endog)
        check_interior(getattr(joint, "bound", ()))
        sample, design = self._first_sample(self._first), joint.design
        total = scale_rows(joint.solution.resid, design.total_weights) @ joint.solution.columns + self._first.sum(axis=0)
        counts = join_optional(design.counts, sample.counts, (size, len(self._first)))
        offset = sample.design - total / self.samples.validation.design.nobs
        equations = ResidualEquations(joint, counts, offset)
        return Moments(
            equations,
            np.zeros(len(self.params)),
            self.params,
            self.solution.basis,
            np.concatenate([np.arange(size), np.arange(first, self.rows)]),
            lambda: np.append(joint.deletion.hat, sample.leverage),  # type: ignore[arg-type]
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
        return replace(self.samples, primary=replace(primary, design=primary.design.with_bandwidths(bws)))

    def at_bandwidths(self, bws: Sequence[Array]) -> "MismeasuredFit":
        return fit_mismeasured(self._with(bws), self.recipe)

    def without(self, rows: Array) -> "MismeasuredFit":
        samples, first = self._with(self.selection.bws), len(self.design.endog)
        primary, kept = samples.primary.without(rows[rows < first])
        validation, known = samples.validation.without(rows[rows >= first] - first)
        samples = replace(samples, primary=primary, validation=validation, truth=samples.truth[known], naive=take(samples.naive, kept))
        return fit_mismeasured(samples, self.recipe)


def _least_squares(samples: TwoSamples, design: Design, stage: Adaptive | Published, use_response: bool, dependence: Dependence | None) -> tuple[Family, LinearFit | NonlinearFit]:
    family = own = design.family()
    if design.nonlinear is None:
        start, selection = np.empty(0), select(family, side_by_side([design.exog, design.endog]), design.counts, dependence)
    else:
        start, selection = start_and_bandwidths(design, family, dependence)
    if use_response:
        known = samples.validation.design
        widths = tuple(
            np.full(len(bw), stage.bw) if isinstance(stage, Published) else bw * (design.nobs / known.nobs) ** (1 / (4 + len(bw)))
            for bw in selection.bws
        )
        design = stack(design, known)
        own = BlockFamily(design, family, known, widths)
    if design.nonlinear is not None:
        return family, solve_nonlinear(design, own, selection, start)
    return family, solve_given(design, own, selection)


def _moved(joint: LinearFit | NonlinearFit, coefficients: Array) -> tuple[Solution, Array, Array]:
    """The fit's record at other coefficients, its least-squares step, and the raw slopes."""
    design = joint.design
    mean, slopes = mean_and_slopes(design, coefficients)
    left = joint.smoother.residuals(side_by_side([slopes, design.endog - mean]))
    found = least_squares(left[:, :-1], left[:, -1], joint.family.weights, joint.names)
    return replace(found, coefficients=coefficients, resid=left[:, -1]), found.coefficients, slopes


def _share(check: Check, misfit: Array, counts: Array | None, nobs: float) -> float:
    """How much of the first stage's observed error to take out.

    Taking it all out is consistent whatever the first stage, but noisy. So the share grows with
    the validation sample, and with the evidence that the error is real.
    """
    rows = per_copy(misfit, counts)
    statistic = quadratic_form(check.errors @ check.slopes, gram(rows, counts))
    evidence = 1 - (misfit.shape[1] + 2) / statistic if statistic > 0 else 0.0
    return max(nobs / (nobs + TRUST), evidence)


def fit_mismeasured(samples: TwoSamples, recipe: Recipe, dependence: Dependence | None = None) -> MismeasuredFit:
    remarks, known = check_strength(samples), samples.validation.design
    published = recipe.first_stage == "kernel"
    stage = Published(samples, recipe.kernel, recipe.bw, recipe.floor) if published else Adaptive(samples)
    design = stage.average(samples.primary)
    if isinstance(stage, Published):
        empty = np.mean(stage.weights(samples.primary).sum(axis=1) == 0)
        remarks += (f"The kernel first stage reaches no validation row from {empty:.1%} of the primary rows, which biases it.",) * bool(empty)
    family, joint = _least_squares(samples, design, stage, recipe.use_response, dependence)
    first, checker = len(design.endog), Checker(samples, stage, family, joint.selection)
    if design.nonlinear is not None and joint.design.nonlinear is not None:  # share one table
        design = replace(design, nonlinear=replace(joint.design.nonlinear, data=design.nonlinear.data))

    solution, step, slopes = joint.solution, 0 * joint.params, mean_and_slopes(joint.design, joint.params)[1]
    share = None
    for _ in range(25):
        check = checker(solution.coefficients, slopes[:first], solution.basis)
        misfit = scale_rows(check.slopes, check.errors)
        if published:
            mass = [d.nobs if d.total_weights is None else d.total_weights.sum() for d in (design, known)]
            share, misfit = 0.0, misfit * mass[0] / mass[1]
            break
        misfit = misfit - stage.effects(samples.validation, solution.coefficients, check.slopes)
        if share is None:
            share = 0.0 if getattr(joint, "bound", ()) else _share(check, misfit, known.counts, known.nobs)
        misfit, reach = misfit @ check.inverse, gram(solution.columns[:first], family.weights)
        step = step - share * solution.basis @ reach @ check.inverse @ (check.errors @ check.slopes)
        noise = np.sqrt(joint.scale + np.square(check.errors).mean() * first / known.nobs)
        if (np.abs(step) <= 2e-3 * noise * np.linalg.norm(solution.basis, axis=1)).all():
            break
        solution, step, slopes = _moved(joint, solution.coefficients + step)
    else:
        raise ConvergenceError("the correction for the first stage's error did not settle; the surrogate may be too weak")

    smoother = joint.smoother
    joint = replace(joint, params=solution.coefficients, solution=solution)
    joint.__dict__["smoother"] = smoother
    own = replace(solution, columns=solution.columns[:first], resid=solution.resid[:first])
    fields = regression_fields(design, family, joint.selection, getattr(smoother, "first", smoother), own)
    features = samples.validation.features
    beyond = (samples.primary.features < features.min(axis=0)) | (samples.primary.features > features.max(axis=0))
    outside = int(scale_rows(1.0 * beyond.any(axis=1), design.counts).sum())
    if outside > design.nobs * (0.1 + 6 * features.shape[1] / known.nobs):
        remarks += (f"{outside / design.nobs:.0%} of the primary rows lie beyond the validation sample's range, where the first stage is extrapolated.",)
    return MismeasuredFit(
        **fields | {"warnings": joint.warnings + remarks},
        samples=samples, recipe=recipe, stage=stage, joint=joint, correction=share, misfit=misfit, outside=outside,
    )
