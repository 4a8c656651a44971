"""The errors-in-variables estimator: least squares, corrected for the first stage's error.

With G the mean averaged by the first stage, U its partialled slope and D = g - G on the
validation rows, the estimate solves

    sum over primary rows of w U (y - G)  -  R sum over validation rows of w U D  =  0,

where R is the ratio of the two samples' sums of w U U'. G cancels in expectation, so the
estimate is consistent whatever the first stage. The weights w are the efficient ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from semimodels.arrays import Array, product, scale_rows, side_by_side, take, times
from semimodels.design.record import Design
from semimodels.design.validation import TwoSamples
from semimodels.estimators.first_stage import Adaptive
from semimodels.estimators.nonlinear import RoughFit
from semimodels.estimators.predictor import interpolation, mean_and_slopes
from semimodels.estimators.regression import RegressionFit
from semimodels.estimators.solve import Solution, least_squares
from semimodels.exceptions import ConvergenceError
from semimodels.linalg import gram, whitener
from semimodels.smoothing.family import Bandwidths, Family


@dataclass(frozen=True)
class Weighting:
    """Each row's precision, as a share of a validation response's."""

    noise: float  # the variance of the model's own errors
    spread: Array  # (N,) the variance of the true mean, given what a primary row has
    primary: Array  # (N,)
    validation: Array  # (n,) for the validation rows in the role of primary ones


def _noise(squares: Array, spread: Array, counts: Array | None) -> float:
    """The residual variance beyond `spread`, judged mostly where that is small."""
    noise = float(np.average(squares, weights=counts)) + 1e-300
    for _ in range(6):
        weights = scale_rows(np.square(noise / (noise + spread)), counts)
        total = weights @ squares
        noise = max(total - weights @ spread, 0.1 * total) / weights.sum() + 1e-300
    return noise


def weigh(samples: TwoSamples, stage: Adaptive, design: Design) -> tuple[Weighting, Array]:
    """The weights, and the rough coefficients that they rest on. Each is refined by the other."""
    rough = RoughFit(design)
    rows, weights, start = samples.primary.take(rough.rows), np.ones(len(rough.rows)), None
    # The spread counts once in a primary row's own error, and N / n times in the correction.
    factor = 1 + design.nobs / samples.validation.design.nobs
    if design.nonlinear is not None:  # unweighted, a few rows of huge spread can decide the fit
        with np.errstate(all="ignore"):
            spread = stage.variance(
                rows, np.append(design.nonlinear.start, np.zeros(len(design.names)))
            )
            weights = np.fmax(
                1
                / (1 + factor * spread / np.cov(rough.sample.endog, fweights=rough.sample.counts)),
                1e-6,
            )
    for _ in range(6):
        found, resid = rough(weights, start)
        start, spread = found, stage.variance(rows, found)
        noise = _noise(resid**2, spread, rough.sample.counts)
        weights, before = 1 / (1 + factor * spread / noise), weights
        if np.abs(np.log(weights / before)).max() < 0.4:
            break
    if len(spread) < len(design.endog):
        spread = stage.variance(samples.primary, found)
    each = (spread, stage.variance(samples.validation, found))
    return Weighting(noise, spread, *(1 / (1 + factor * v / noise) for v in each)), found


class Discrepancy:
    """The true mean less the averaged one on the validation rows, and the slopes U there."""

    def __init__(
        self, known: Design, averaged: Design, family: Family, bws: Bandwidths, exact: bool
    ) -> None:
        self.known, self.averaged = known, averaged
        self.exact = family.local(bws) if exact and family.exact else None
        self.binned = family.binned(bws) if bws and self.exact is None else None

    def _smooth(self, slopes: Array) -> Array | float:
        """The primary rows' smooths of `slopes`, at the validation rows."""
        if self.exact is not None:
            return side_by_side(
                [self.exact.curve(column)(self.known.smooths[0].index) for column in slopes.T]
            )
        if self.binned is None:
            return 0.0
        found, span = self.binned.coefficients(slopes), self.binned.span
        each = zip(span.bases, span.parts, self.known.smooths)
        return sum(
            interpolation(basis.knots, term.index).combine(found[part])
            for basis, part, term in each
        )

    def errors(self, coefficients: Array) -> Array:
        """D alone."""
        true, fitted = (mean_and_slopes(d, coefficients)[0] for d in (self.known, self.averaged))
        return true - fitted

    def __call__(self, coefficients: Array, primary_slopes: Array) -> tuple[Array, Array, Array]:
        """U, D, and D's slopes."""
        (true, own), (fitted, slopes) = (
            mean_and_slopes(d, coefficients) for d in (self.known, self.averaged)
        )
        return slopes - self._smooth(primary_slopes), true - fitted, own - slopes


@dataclass(frozen=True)
class Corrected:
    joint: RegressionFit  # at the corrected estimate
    misfit: Array  # (n, p) each validation row's effect on the regression of D on whitened U
    bread: Array  # (p, p)
    leverage: Array  # (n,) in the first stage and that regression together
    errors: Array  # (n,) D, weighted to have one variance


def _solution_at(joint: RegressionFit, coefficients: Array) -> tuple[Array, Solution]:
    """A nonlinear mean's slopes at `coefficients`, and the least-squares record there."""
    mean, slopes = mean_and_slopes(joint.design, coefficients)
    left = joint.smoother.residuals(side_by_side([slopes, joint.design.endog - mean]))
    if not np.isfinite(left).all():
        raise ConvergenceError("the correction for the first stage's error left nl()'s domain")
    found = least_squares(left[:, :-1], left[:, -1], joint.family.weights, joint.names)
    return slopes, replace(found, coefficients=coefficients, resid=left[:, -1])


def _misfit(
    samples: TwoSamples, stage: Adaptive, coefficients: Array, loads: Array, errors: Array
) -> Array:
    """Each validation row's effect on loads' D: directly, and through the first stage."""
    return scale_rows(loads, errors) - stage.effects(samples.validation, coefficients, loads)


def misfits(
    joint: RegressionFit,
    samples: TwoSamples,
    stage: Adaptive,
    discrepancy: Discrepancy,
    weights: Array,
    trials: Array,
) -> Iterator[Array]:
    """`Corrected.misfit` at each row of trial coefficients, with U held at the estimate."""
    mass = product(weights, samples.validation.design.total_weights)
    slopes = mean_and_slopes(joint.design, joint.params)[1][: len(samples.primary.features)]
    own = times(discrepancy(joint.params, slopes)[0], joint.solution.basis)
    white, loads = whitener(gram(own, mass), 1e-10), scale_rows(own, mass)
    for trial in trials:
        yield _misfit(samples, stage, trial, loads, discrepancy.errors(trial)) @ white @ white.T


def correct(
    joint: RegressionFit,
    samples: TwoSamples,
    stage: Adaptive,
    discrepancy: Discrepancy,
    weights: Array,
) -> Corrected:
    """Newton's method from the least-squares fit; `weights` are the validation rows'."""
    design, solution, first = joint.design, joint.solution, len(samples.primary.features)
    mass = product(weights, samples.validation.design.total_weights)
    slopes, gap = mean_and_slopes(design, solution.coefficients)[1], np.zeros(len(joint.params))
    scale, last = np.sqrt(joint.scale), np.inf
    for _ in range(40):
        own, errors, drift = discrepancy(solution.coefficients, slopes[:first])
        own = times(own, solution.basis)
        white, loads = whitener(gram(own, mass), 1e-10), scale_rows(own, mass)
        ratio = (
            gram(solution.columns[:first], take(joint.family.weights, slice(first)))
            @ white
            @ white.T
        )
        gap = gap - ratio @ (errors @ loads)
        jacobian = np.eye(len(gap)) + ratio @ loads.T @ drift @ solution.basis
        if not np.linalg.svd(jacobian)[1].min() > 0.05:  # too noisy to follow
            jacobian = np.eye(len(gap))
        step, size = np.linalg.solve(jacobian, gap), float(np.linalg.norm(gap))
        if size <= 3e-3 * scale + 1e-10 * np.abs(design.endog).max() or getattr(joint, "bound", ()):
            break
        # Where the Jacobian is small a full step would be many standard errors long.
        limit = 4 * scale + 0.5 * size
        damping, last = min(1 if size < last else 0.5, limit / np.linalg.norm(step)), size
        coefficients = solution.coefficients + damping * solution.basis @ step
        if design.nonlinear is None:
            resid = solution.resid - solution.columns @ (damping * step)
            solution = replace(solution, coefficients=coefficients, resid=resid)
        else:
            slopes, solution = _solution_at(joint, coefficients)
        gap = scale_rows(solution.resid, joint.family.weights) @ solution.columns
    else:
        raise ConvergenceError(
            "the correction for the first stage's error did not settle; the surrogate may be "
            "too weak"
        )
    misfit = _misfit(samples, stage, solution.coefficients, loads, errors)
    leverage = stage.leverage + np.einsum("ij,ij->i", own @ white, loads @ white)
    moved = replace(joint, params=solution.coefficients, solution=solution)
    moved.__dict__["smoother"] = joint.smoother
    return Corrected(
        moved,
        misfit @ white @ white.T,
        solution.basis @ np.linalg.inv(jacobian),
        leverage,
        errors * np.sqrt(weights),
    )
