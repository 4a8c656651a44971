"""The varying-coefficient density ratio (Liu, Jiang and Zhou 2014), and the constant one."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from semimodels.arrays import Array, chunks, or_ones, scale_rows, side_by_side, times
from semimodels.design.record import Design
from semimodels.estimators.case_control import CaseControl, ascend, softened_fit
from semimodels.estimators.links import EXP, Link
from semimodels.estimators.local import Points, influence_grid, whitened
from semimodels.estimators.predictor import KnotCurve, Predictor, index_ranges
from semimodels.estimators.ratio_constants import solve_constants
from semimodels.estimators.ratio_curves import RatioCurves
from semimodels.estimators.ratio_pilot import pilot
from semimodels.estimators.ratio_windows import Local, RatioWindows
from semimodels.estimators.record import Deletion, Fit
from semimodels.estimators.regression import per_copy
from semimodels.estimators.series import rank_cosines
from semimodels.exceptions import ConvergenceError
from semimodels.inference.moments import Moments
from semimodels.inference.scores import Linearisation, Sample, Scores
from semimodels.linalg import gram, project_out
from semimodels.smoothing.criterion import Dependence
from semimodels.smoothing.search import Selection


@dataclass(frozen=True)
class Constants:
    """The constant coefficients beside varying ones, with rows in the order of the index."""

    values: Array  # (p,)
    effects: Array  # (p, n) each row's effect on them
    problem: CaseControl  # their profile likelihood, linear in the index around `values`
    basis: Array


@dataclass(frozen=True, kw_only=True)
class RatioFit(Fit):
    link: Link
    points: Points | None  # None for the constant model
    corrected: bool
    fits: list[Local]  # at the points
    constants: Constants | None
    leverage: Array  # (n,)

    @property
    def df_inference(self) -> float:
        """A bias-corrected value's variance rests on the rarer group's rows in one window."""
        local = max(0.7 * self.informative * self.design.nobs**-0.2, 5)
        return min(self.df_resid, local) if self.corrected else self.df_resid

    @property
    def informative(self) -> float:
        cases = scale_rows(self.design.endog, self.design.counts).sum()
        return float(2 * min(cases, self.design.nobs - cases))

    @cached_property
    def windows(self) -> RatioWindows:
        windows = RatioWindows(
            self.design, self.link, self.selection.bws[0][0] if self.points else np.inf
        )
        if self.constants is not None:
            windows.offset = self.constants.values @ windows.constant
        return windows

    @cached_property
    def curves(self) -> RatioCurves:
        effects = np.empty((len(self.leverage), 0))
        if self.constants is not None:
            effects = self.windows.rows.unsort(self.constants.effects.copy())
            if self.link.bounded:  # where the link is steep, a row has more leverage
                slopes = self.windows.eased.expand(np.append(0, self.constants.problem.offset))[1]
                steepness = self.windows.rows.unsort(np.square(slopes[None, 1:] / slopes[0]))
                effects /= 1 - np.minimum(self.leverage[:, None] * steepness, 0.5)
        return RatioCurves(self.windows, effects, self.leverage, self.rank)

    @cached_property
    def _tested(self) -> list[Local]:
        """The fits on which tests and intervals are centred."""
        if self.points is None or not self.corrected:
            return self.windows.released(self.fits)
        return self.curves.corrected(self.points.values, self.fits, 0)

    def _linearise(self, fits: list[Local]) -> Linearisation:
        linear = self.curves.linearise(fits)
        if self.points is None:
            return linear
        size = len(self.design.names)
        order = np.roll(np.arange(len(self.params)), size)[
            self.points.order(self.design.smooths[0], size)
        ]
        centre = linear.centre[order]
        centre[:size] = self.params[:size]
        return replace(linear, centre=centre, bread=linear.bread[order])

    @cached_property
    def linearisation(self) -> Linearisation:
        return self._linearise(self._tested)

    @cached_property
    def _lattice(self) -> list[Local]:
        return list(
            {
                f.point: f for f in sorted(self.curves.fitted + self.fits, key=lambda f: f.point)
            }.values()
        )

    @cached_property
    def predictor(self) -> Predictor:
        if self.points is None:
            return Predictor(self.params, (), (), link=self.link)
        knots = np.array([local.point for local in self._lattice])
        curve = KnotCurve((knots,), self.curves.values(self._lattice))
        return Predictor(
            self.params[: len(self.design.names)],
            (curve,),
            index_ranges(self.design),
            link=self.link,
        )

    @cached_property
    def ratio(self) -> Array:
        """Each row's fitted ratio; zero where a bounded link holds it there."""
        return np.nan_to_num(self.link(self.predictor.index(self.design)))

    @cached_property
    def chance(self) -> Array:
        """Each row's fitted probability of being a case in this sample."""
        lam: Array | float = self.fits[0].lam
        if self.points is not None:
            known = np.array([(local.point, local.lam) for local in self._lattice])
            lam = np.interp(self.design.smooths[0].index[:, 0], *known.T)
        return lam * self.ratio / (1 + lam * (self.ratio - 1))

    @cached_property
    def deletion(self) -> Deletion:
        chance = np.clip(self.chance, 1e-12, 1 - 1e-12)
        resid = (self.design.endog - chance) / np.sqrt(chance * (1 - chance))
        return Deletion(self.leverage, resid, None)

    def dfbeta(self) -> Array:
        linear = self._linearise(self.fits)
        sample = linear.scores.samples[0]
        assert sample.span is not None
        own, rest = np.split(linear.bread.T, [sample.span.size])
        effects = sample.span.combine(own) + times(sample.design, rest)
        return scale_rows(effects, 1 / (1 - self.leverage))

    @property
    def blocks(self) -> list[Array]:
        if self.points is None:
            return super().blocks
        return self.points.blocks(self.design.smooths[0], len(self.design.names))

    def moments(self, block: int) -> Moments:
        if block < len(self.fits):
            return self.windows.moments(self._tested[block], False)
        assert self.constants is not None
        problem = replace(self.constants.problem, link=self.windows.eased, barrier=0.0)
        basis = self.constants.basis
        theta = ascend(problem, np.zeros(len(basis)))
        if theta is None:
            raise ConvergenceError("the likelihood of the constant coefficients has no maximum")
        origin, order = self.constants.values - basis @ theta, self.windows.rows.order
        return Moments(
            problem,
            theta,
            origin,
            basis,
            order,
            lambda: self.leverage[order],
            summable=False,
            exact=False,
        )

    def local(self, at: float | None) -> Local:
        return (
            self.fits[0]
            if at is None
            else self.windows.fit_all(np.array([at]), self.fits[0].degree)[0]
        )

    def influence_points(self, at: float | None) -> Array | None:
        return None if self.points is None else influence_grid(self.design, 0, self.windows.bw, at)

    def perturbed(self, points: Array | None) -> list[Moments]:
        fits = self.fits if points is None else self.windows.fit_all(points, self.fits[0].degree)
        return [self.windows.moments(local, True) for local in fits]

    def distributions(self, at: float | None) -> Array:
        """The mass (n, 2) that the fit puts on each row, among controls and among cases."""
        run, problem, _, theta = self.windows.restore(self.local(at))
        chance = problem.terms(theta, np.zeros(0)).chance
        out = np.zeros((len(self.leverage), 2))
        out[self.windows.rows.order[run]] = scale_rows(
            np.column_stack([1 - chance, chance]), problem.mass
        )
        return out / out.sum(axis=0)

    def null_scores(self, null: Array, extra: Array) -> Scores:
        design, counts = self.design, self.design.counts
        weights = or_ones(design.relative_weights, len(null))
        mass = scale_rows(weights, counts)
        share: Array | float = float(mass @ design.endog / mass.sum())
        others = np.empty((0, len(mass)))
        if not self.link.exponential:  # its intercept cannot absorb a share that varies
            cosines = rank_cosines(design.smooths[0].index[:, 0], counts, 6)
            others = whitened(cosines, mass, 0, False)[0]
            problem, theta = softened_fit(others, design.endog, weights, counts, EXP, share)
            share = problem.terms(theta, np.zeros(0)).chance
        x = whitened((side_by_side([null, design.exog]) if design.names else null).T, mass, 0)[0]
        problem, theta = softened_fit(x, design.endog, weights, counts, self.link, share)
        chance = problem.terms(theta, np.zeros(0)).chance
        information = mass * chance * (1 - chance)
        if not self.link.exponential:
            slope = np.minimum(self.link.expand(problem.index(theta))[1], 10)
            x *= slope
            extra *= slope[:, None]
        nuisance = whitened(x, information, 0, False)[0].T
        columns = project_out(extra, nuisance, nuisance, information)
        leverage = per_copy(information * np.einsum("ij,ij->i", nuisance, nuisance), counts)
        pull = np.zeros((len(others), columns.shape[1]))
        if len(others):  # the error in the estimated share moves the scores too
            spread = gram(others.T, mass * share * (1 - share))
            pull = np.linalg.solve(spread, others * information @ columns)
        resid, drift = design.endog - chance, scale_rows(others.T, design.endog - share)
        for part in chunks(*columns.shape):
            columns[part] *= resid[part, None]
            if len(others):
                columns[part] -= times(drift[part], pull)
        return Scores((Sample(columns, weights, leverage, counts),), design.nobs, self.rank)

    def refit(self, design: Design) -> "RatioFit":
        return fit_ratio(design, self.link, self.points, self.corrected)


def _remarks(
    windows: RatioWindows, fits: list[Local], labels: tuple[str, ...]
) -> dict[str, tuple[str, ...]]:
    def where(flags: list[bool]) -> str:
        return (
            " at " + ", ".join(name for name, flag in zip(labels, flags) if flag) if labels else ""
        )

    z, cases = windows.rows.z, windows.status == 1
    low, high = max(z[cases][0], z[~cases][0]), min(z[cases][-1], z[~cases][-1])
    findings = {
        "warnings": [
            (
                [f.boundary for f in fits],
                "The ratio would turn negative{}; the estimate holds it at zero there.",
            ),
            (
                [bool(labels) and not low <= f.point <= high for f in fits],
                "There are no cases, or no controls, as far out as the point{}; the estimate "
                "is an extrapolation.",
            ),
        ],
        "notes": [
            (
                [f.width > windows.bw for f in fits],
                "The window was widened{}, to hold enough cases and controls.",
            ),
            (
                [not f.free for f in fits],
                "The ratio is near 1{}, so lambda is held at the share of cases.",
            ),
        ],
    }
    return {
        kind: tuple(text.format(where(flags)) for flags, text in found if any(flags))
        for kind, found in findings.items()
    }


def fit_ratio(
    design: Design,
    link: Link,
    points: Points | None,
    corrected: bool,
    dependence: Dependence | None = None,
) -> RatioFit:
    constants, names, selection = None, design.names, Selection(())
    if points is None:
        windows = RatioWindows(design, link, np.inf)
        fits = windows.fit_all(np.zeros(1), 0)
        params, leverage, df_smooth = (
            fits[0].coefficients,
            windows.moments(fits[0], False).leverage(),
            0.0,
        )
    else:
        rough, term = pilot(design, dependence), design.smooths[0]
        selection, rows = rough.selection, rough.family.rows
        windows = RatioWindows(design, link, selection.bws[0][0], rows)
        windows.guess = rough.logit.take(rows.order)
        constants = Constants(*solve_constants(windows)) if names else None
        fits = windows.fit_all(points.values, term.degree)
        local = np.array([fit.coefficients[: term.columns] for fit in fits]).T
        params = np.append(constants.values if constants else [], local)
        diagonal = rough.family.binned(selection.bws).diagonal
        names, df_smooth = names + points.names(term), float(diagonal.sum())
        leverage = per_copy(diagonal, design.counts)
    fit = RatioFit(
        design=design,
        selection=selection,
        names=names,
        params=params,
        df_smooth=df_smooth,
        rank=min(df_smooth + len(design.names), design.nobs - 1),
        link=link,
        points=points,
        corrected=corrected,
        fits=fits,
        constants=constants,
        leverage=np.clip(leverage, 0, 0.9),
        **_remarks(windows, fits, points.labels if points else ()),
    )
    fit.__dict__["windows"] = windows  # already sorted, and holding good start values
    return fit
