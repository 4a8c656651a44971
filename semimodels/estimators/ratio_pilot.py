"""A quick logistic fit, whose working response stands in for the data in the bandwidth search."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy import special

from semimodels.arrays import Array, chunks, or_ones, scale_rows, side_by_side, take
from semimodels.design.record import Design
from semimodels.estimators.case_control import softened_fit
from semimodels.estimators.links import EXP
from semimodels.estimators.local import quantiles, whitened
from semimodels.smoothing.criterion import Dependence
from semimodels.smoothing.family import Family
from semimodels.smoothing.search import Selection, select

_ROWS = 6_000


@dataclass(frozen=True)
class Pilot:
    logit: Array  # (n,) each row's log odds of being a case
    family: Family  # weighted by the information in each row
    selection: Selection


def _series_logit(design: Design, weights: Array) -> Array:
    """Logistic regression whose varying coefficients are polynomials in the index's rank."""
    term, cases = design.smooths[0], design.endog == 1
    stride = [max(int(group.sum()) // (_ROWS // 2), 1) for group in (cases, ~cases)]
    rows = np.concatenate([np.flatnonzero(g)[::step] for g, step in zip((cases, ~cases), stride)])
    z, counts = term.index[:, 0], take(design.counts, rows)
    weights = weights[rows] * np.where(cases[rows], *stride) / min(stride)
    fewer = min(scale_rows(1.0 * group, design.counts).sum() for group in (cases, ~cases))
    degree = int(np.clip(fewer / 30 / term.columns, 1, 5))
    edges, first = np.unique(quantiles(z[rows], counts, np.linspace(0, 1, 5)), return_index=True)

    def columns(at: Array | slice) -> Array:
        powers = chebvander(np.interp(z[at], edges, first / 2 - 1), degree).T
        by = (
            np.empty((0, powers.shape[1]))
            if term.by is None
            else term.by[at].T - term.by[0, :, None]
        )
        varying = (powers[:, None] * by).reshape(-1, powers.shape[1])
        return np.concatenate([powers, varying, design.exog[at].T])

    mass = scale_rows(weights, counts)
    x, basis = whitened(columns(rows), mass, 0)
    share = float(mass @ cases[rows] / mass.sum())
    coefficients = basis @ softened_fit(x, design.endog[rows], weights, counts, EXP, share)[1]
    parts = [coefficients @ columns(part) for part in chunks(len(z), len(coefficients) // 2)]
    return np.concatenate(parts) + special.logit(share)


def pilot(design: Design, dependence: Dependence | None) -> Pilot:
    weights = or_ones(design.relative_weights, len(design.endog))
    logit = _series_logit(design, weights)
    chance = special.expit(logit)
    variance = np.maximum(chance * (1 - chance), 1e-6)
    information = scale_rows(variance * weights, design.counts)
    # Unequal weights cost information, which the criterion should know.
    information /= np.average(weights**2, weights=design.counts)
    family = Family(design.smooths, information, design.counts)
    columns = side_by_side([design.exog, logit + (design.endog - chance) / variance])
    return Pilot(logit, family, select(family, columns, dependence, working=True))
