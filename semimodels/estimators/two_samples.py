"""The steps of an errors-in-variables fit, under either first stage."""

from dataclasses import replace
from typing import Any

import numpy as np

from semimodels.arrays import Array, or_ones, product, scale_rows
from semimodels.design.record import Design
from semimodels.design.validation import TwoSamples
from semimodels.estimators.correction import Corrected, Discrepancy, correct, weigh
from semimodels.estimators.first_stage import Adaptive, Published
from semimodels.estimators.nonlinear import RoughFit, choose_bandwidths, solve_nonlinear
from semimodels.estimators.predictor import mean_and_slopes
from semimodels.estimators.profile import solve_given
from semimodels.estimators.regression import RegressionFit, regression_fields
from semimodels.estimators.stacking import BlockFamily, stack
from semimodels.smoothing.criterion import Dependence
from semimodels.smoothing.family import Family


def _least_squares(
    design: Design,
    known: Design | None,
    width: float | None,
    rough: Array,
    dependence: Dependence | None,
) -> tuple[Family, RegressionFit]:
    """The primary rows' smoothers, and the fit of those rows with any `known` ones."""
    start = rough[: len(rough) - len(design.names)]
    family = own = design.family()
    selection = choose_bandwidths(design, family, start, dependence)
    if known is not None:
        ratio = design.nobs / known.nobs
        widths = tuple(
            bw * ratio ** (1 / (4 + len(bw))) if width is None else np.full(len(bw), width)
            for bw in selection.bws
        )
        design = stack(design, known)
        own = BlockFamily(design, family, known, widths)
    if design.nonlinear is not None:
        return family, solve_nonlinear(design, own, selection, start, rough=width is None)
    return family, solve_given(design, own, selection)


def _outside(samples: TwoSamples) -> tuple[int, tuple[str, ...]]:
    """How many primary rows lie beyond the validation rows, with a warning if too many."""
    primary, known = samples.primary, samples.validation.features
    beyond = ((primary.features < known.min(axis=0)) | (primary.features > known.max(axis=0))).any(
        axis=1
    )
    count = int(scale_rows(1.0 * beyond, primary.design.counts).sum())
    share = count / primary.design.nobs
    message = (
        f"{share:.0%} of the primary rows lie beyond the validation sample's range, where the "
        "first stage is extrapolated."
    )
    return count, (message,) * (share > 0.1 + 6 * known.shape[1] / samples.validation.design.nobs)


def _fields(
    samples: TwoSamples, design: Design, family: Family, found: Corrected, remarks: tuple[str, ...]
) -> dict[str, Any]:
    """The primary rows' part of a joint fit."""
    joint, first = found.joint, len(design.endog)
    if design.nonlinear is not None and joint.design.nonlinear is not None:  # share one table
        term = replace(joint.design.nonlinear, data=design.nonlinear.data)
        design = replace(design, nonlinear=term)
    solution = joint.solution
    solution = replace(solution, columns=solution.columns[:first], resid=solution.resid[:first])
    smoother = getattr(joint.smoother, "first", joint.smoother)
    outside, beyond = _outside(samples)
    return regression_fields(design, family, joint.selection, smoother, solution) | {
        "warnings": joint.warnings + remarks + beyond,
        "corrected": found,
        "outside": outside,
    }


def solve_adaptive(
    samples: TwoSamples, use_response: bool, dependence: Dependence | None, remarks: tuple[str, ...]
) -> dict[str, Any]:
    """Weighted least squares on the averaged mean, corrected for the first stage's error."""
    stage, known = Adaptive(samples), samples.validation.design
    design = stage.average(samples.primary)
    weighting, rough = weigh(samples, stage, design)
    design = replace(design, weights=product(design.weights, weighting.primary))
    family, joint = _least_squares(design, known if use_response else None, None, rough, dependence)
    averaged = stage.average(samples.validation)
    discrepancy = Discrepancy(known, averaged, family, joint.selection.bws, False)
    found = correct(joint, samples, stage, discrepancy, weighting.validation)
    fields = _fields(samples, design, family, found, remarks)
    return fields | {"stage": stage, "weighting": weighting}


def solve_published(
    samples: TwoSamples,
    stage: Published,
    use_response: bool,
    dependence: Dependence | None,
    remarks: tuple[str, ...],
) -> dict[str, Any]:
    """Plain least squares on the kernel average."""
    known, weights = samples.validation.design, stage.weights(samples.primary)
    design = stage.average(samples.primary, weights)
    family, joint = _least_squares(
        design, known if use_response else None, stage.bw, RoughFit(design)()[0], dependence
    )
    averaged, basis = stage.average(samples.validation), joint.solution.basis
    discrepancy = Discrepancy(known, averaged, family, joint.selection.bws, True)
    own, errors, _ = discrepancy(joint.params, mean_and_slopes(design, joint.params)[1])
    mass = [or_ones(d.total_weights, len(d.endog)).sum() for d in (design, known)]
    misfit = scale_rows(own @ basis, scale_rows(errors, known.total_weights)) * mass[0] / mass[1]
    if empty := np.mean(weights.sum(axis=1) == 0):
        remarks += (
            f"The kernel first stage reaches no validation row from {empty:.1%} of the "
            "primary rows, which biases it.",
        )
    found = Corrected(joint, misfit, basis, 0 * errors, errors)
    return _fields(samples, design, family, found, remarks) | {"stage": stage, "weighting": None}
