"""Profile least squares for a linear mean, with instruments or without."""

from dataclasses import dataclass, replace

import numpy as np

from semimodels.arrays import Array, scale_rows, side_by_side, times
from semimodels.design.record import Design
from semimodels.emplike.newton import Peak
from semimodels.estimators.regression import RegressionFit, regression_fields
from semimodels.estimators.solve import Solution, least_squares, noise_floors, two_stage, whiten
from semimodels.smoothing.criterion import Dependence
from semimodels.smoothing.family import Family, Smoother
from semimodels.smoothing.search import Selection, select


def _partial(design: Design, family: Family, smoother: Smoother, columns: Array) -> Array:
    """(I - S) times the regressors, any instruments and the response."""
    if design.column_bw is None:
        return smoother.residuals(columns)
    out, bws = np.empty_like(columns), [*design.column_bw[1:], design.column_bw[0]]
    for bw in set(bws):
        own = smoother if bw is None else family.smoother((np.array([bw]),), len(columns))
        chosen = [j for j, each in enumerate(bws) if each == bw]
        out[:, chosen] = own.residuals(columns[:, chosen])
    return out


def _solve(design: Design, family: Family, smoother: Smoother, columns: Array) -> Solution:
    floors = noise_floors(columns, family.weights) if design.smooths or design.absorb else None
    left, size = _partial(design, family, smoother, columns), len(design.names)
    if design.instruments is None:
        floors = None if floors is None else floors[:-1]
        return least_squares(left[:, :-1], left[:, -1], family.weights, design.names, floors)
    names = (*design.names, *design.instrument_names)
    own, exogenous = np.arange(size), np.delete(np.arange(len(names)), design.endogenous)
    regressors, instruments = (left.T[chosen].T for chosen in (own, exogenous))
    basis, _ = (
        whiten(
            block, family.weights, [names[j] for j in at], None if floors is None else floors[at]
        )
        for block, at in ((regressors, own), (instruments, exogenous))
    )
    found = two_stage(regressors, instruments, left[:, -1], family.weights, design.names)
    return replace(found, coefficients=basis @ found.coefficients, basis=basis @ found.basis)


def _select(
    design: Design, family: Family, columns: Array, dependence: Dependence | None
) -> Selection:
    if design.column_bw and design.column_bw[0] is not None and design.smooths[0].bw is None:
        return Selection((np.array(design.column_bw[:1]),))
    if design.instruments is None:
        return select(family, columns, dependence)
    # Least squares would let the endogenous terms fit the errors. So take a pilot from the
    # reduced form, and search on the response less those terms.
    endogenous = list(design.endogenous)
    pilot = select(family, np.delete(columns.T, endogenous, 0).T)
    if pilot.criterion is None:
        return pilot
    found = _solve(design, family, family.smoother(pilot.bws, len(columns)), columns)
    response = design.endog - design.exog[:, endogenous] @ found.coefficients[endogenous]
    columns = side_by_side([np.delete(design.exog, endogenous, 1), response])
    return select(family, columns, dependence)


@dataclass(frozen=True, kw_only=True)
class LinearFit(RegressionFit):
    def refit(self, design: Design) -> "LinearFit":
        return fit_linear(design)

    def at_peak(self, peak: Peak) -> "LinearFit":
        """The fit at the maximum of an over-identified empirical likelihood."""
        old = self.solution
        assert old.instruments is not None
        size = old.instruments.shape[1]
        # The efficient mix of instruments, scaled so that the estimate's error is sum w q e.
        efficient = times(old.instruments, peak.response[:size])
        loadings = scale_rows(old.slopes, self.family.weights).T @ efficient
        solution = replace(
            old,
            coefficients=old.coefficients + old.basis @ peak.theta,
            columns=times(efficient, np.linalg.inv(loadings)),
            resid=old.resid - old.slopes @ peak.theta,
        )
        return replace(self, params=solution.coefficients, solution=solution)


def _search_and_solve_sorted(
    design: Design, family: Family
) -> tuple[Selection, Smoother, Solution]:
    """Sort the columns once, where the search and the smoother would each sort them."""
    ordered = family.rows.sort(design.exog, design.endog)
    selection = select(family.in_order(), ordered.T)
    local, floors = family.local(selection.bws), noise_floors(ordered[:-1].T, family.weights)
    left = local.partial_out(ordered)
    found = least_squares(left[:, :-1], left[:, -1], family.weights, design.names, floors)
    return selection, local, found


def solve_linear(
    design: Design, dependence: Dependence | None
) -> tuple[Family, Selection, Smoother, Solution]:
    family = design.family()
    plain = design.instruments is None and design.column_bw is None and dependence is None
    if plain and family.sorts and design.smooths[0].bw is None:
        return family, *_search_and_solve_sorted(design, family)
    excluded = [] if design.instruments is None else [design.instruments]
    columns = side_by_side([design.exog, *excluded, design.endog])
    selection = _select(design, family, columns, dependence)
    smoother = family.smoother(selection.bws, len(columns))
    return family, selection, smoother, _solve(design, family, smoother, columns)


def fit_linear(design: Design, dependence: Dependence | None = None) -> LinearFit:
    return LinearFit(**regression_fields(design, *solve_linear(design, dependence)))


def solve_given(design: Design, family: Family, selection: Selection) -> LinearFit:
    """The fit at bandwidths that are already chosen."""
    smoother = family.smoother(selection.bws, len(design.endog))
    solution = _solve(design, family, smoother, side_by_side([design.exog, design.endog]))
    return LinearFit(**regression_fields(design, family, selection, smoother, solution))
