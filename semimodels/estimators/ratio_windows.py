"""Local fits of a density ratio, in windows that are widened until they can bear one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import factorial

import numpy as np

from semimodels.arrays import Array, scale_rows, side_by_side, take
from semimodels.design.record import Design
from semimodels.estimators.case_control import BARRIER, PRECISE, CaseControl, solve, terms
from semimodels.estimators.links import Eased, Link
from semimodels.estimators.local import distance_unit, whitened, window
from semimodels.exceptions import IdentificationError
from semimodels.inference.moments import Moments
from semimodels.smoothing.kernels import Kernel
from semimodels.smoothing.local import SortedRows
from semimodels.smoothing.windows import Windows, repeated, widen


@dataclass(frozen=True)
class Local:
    """The solution in one window."""

    point: float
    width: float
    degree: int
    coefficients: Array  # each curve's value, then its scaled slopes
    lam: float
    free: bool
    boundary: bool
    eased: bool = False  # whether it was fitted under the `Eased` link


def _is_held(problem: CaseControl, theta: Array) -> bool:
    """Whether the rows hold an estimate in place, which all but separated ones do not."""
    middle = slice(problem.rows // 2, problem.rows // 2 + 200)  # these nearly always suffice
    for rows in (middle, slice(None)):
        chance = problem.terms(theta, np.zeros(0), rows).chance
        if problem.mass[rows] @ (chance * (1 - chance)) > 0.1 * len(problem.x):
            return True
    return False


class RatioWindows:
    """A design's rows in the order of its index. A constant model is one infinite window."""

    def __init__(
        self, design: Design, link: Link, bw: float, rows: SortedRows | None = None
    ) -> None:
        self.design, self.link, self.bw = design, link, bw
        if design.smooths:
            self.rows = rows or SortedRows.of(design.smooths[0], None)
            self.kernel, self.names = (
                design.smooths[0].kernel,
                ("Intercept", *design.smooths[0].by_names),
            )
            self.constant = self.rows.sort(design.exog)
        else:
            count = len(design.endog)
            self.rows = SortedRows(np.arange(count), np.arange(count) / count, design.exog.T, None)
            self.kernel, self.names, self.constant = (
                Kernel("uniform"),
                design.names,
                np.empty((0, count)),
            )
        order = self.rows.order
        self.status, self.counts = design.endog.take(order), take(design.counts, order)
        self.weights = take(design.relative_weights, order)
        self.offset: Array | float = 0.0  # the constant terms' part of the index
        self.guess: Array | None = None  # each row's log odds of being a case, roughly

    def ease(self, least: float = 0.0) -> Link:
        """The link for inference. It follows the true one further in a larger sample."""
        steepest = max(self.design.nobs**0.25, least)
        return Eased(self.link, steepest) if self.link.bounded else self.link

    @cached_property
    def eased(self) -> Link:
        return self.ease()

    @cached_property
    def _groups(self) -> list[tuple[Array, bool]]:
        """The index values of the cases, of the controls, and of each on each side of a dummy."""
        cases, z = self.status == 1, self.rows.z
        sets = [(cases, True), (~cases, True)]
        for column in () if self.rows.regressors is None else self.rows.regressors[1:]:
            if (
                len(np.unique(column[:50])) <= 2
                and np.isin(column, (column.min(), column.max())).all()
            ):
                sets += [
                    (group & ((column == column[0]) == side), False)
                    for group in (cases, ~cases)
                    for side in (0, 1)
                ]
        each = ((repeated(z[rows], take(self.counts, rows)), whole) for rows, whole in sets)
        return [(values, whole) for values, whole in each if len(values)]

    def widths(self, points: Array, degree: int, bw: float) -> Array:
        """Bandwidths that give each window enough cases and controls."""
        size = len(self.names) * (degree + 1)
        demands = [(z, max(10, 2 * size) if whole else degree + 3) for z, whole in self._groups]
        demands += Windows.for_polynomial(self.rows.z, degree).demands
        return widen(bw, Windows(demands).needed(points), self.kernel)

    def problem(
        self, point: float, width: float, degree: int, eased: bool
    ) -> tuple[slice, CaseControl, Array]:
        """A window's rows, its dual likelihood in orthonormal columns, and their `basis`."""
        # A bounded link must be positive at every row, so rows of no real weight are left out.
        link = self.eased if eased else self.link
        reach = min(self.kernel.reach, 4) if link.bounded else self.kernel.reach
        run, kernel, x = window(self.rows, point, width, self.kernel, degree, reach)
        kernel, counts = scale_rows(kernel, take(self.weights, run)), take(self.counts, run)
        mass, status = scale_rows(kernel, counts), self.status[run]
        columns, basis = whitened(x, mass, degree, self.names[0] == "Intercept")
        offset = self.offset[run] if isinstance(self.offset, np.ndarray) else 0.0
        share = float(mass @ status / mass.sum())
        return run, CaseControl(columns, status, kernel, link, share, offset, counts), basis

    def _start(self, run: slice, problem: CaseControl) -> Array:
        if self.link.exponential and self.guess is not None:
            guess = self.guess[run] - np.log(problem.share / (1 - problem.share)) - problem.offset
            return problem.x @ (problem.mass * guess)
        return problem.x @ problem.mass * max(0, -np.min(problem.offset))

    def fit(
        self, point: float, width: float, degree: int, eased: bool, error: float = PRECISE
    ) -> Local:
        length, distinct = self.rows.z[-1] - self.rows.z[0], min(len(self._values), degree + 1)
        while True:
            run, problem, basis = self.problem(point, width, degree, eased)
            last, found = width > 4 * length, None
            if 0 < problem.share < 1 and len(problem.x) >= len(self.names) * distinct:
                found = solve(problem, self._start(run, problem), error)
            if found is not None and (last or _is_held(problem, found.theta)):
                return Local(point, width, degree, basis @ found.theta, *found[1:], eased)
            if last and degree:
                return self._lower(self.fit(point, width, degree - 1, eased), degree)
            if last:
                raise IdentificationError(self._separation(problem, basis))
            width *= np.sqrt(2)

    def _lower(self, local: Local, degree: int) -> Local:
        """Settle for a lower degree only where the extra one was for bias correction."""
        if degree <= self.design.smooths[0].degree:
            raise IdentificationError(
                f"the cases and controls are separated by the terms that vary with "
                f"{self.design.smooths[0].variables[0]}, even in the widest window; keep some "
                "constant"
            )
        return local

    def _separation(self, problem: CaseControl, basis: Array) -> str:
        x, cases = np.linalg.lstsq(basis.T, problem.x)[0], problem.status == 1
        apart = [
            name
            for name, column in zip(self.names, x.round(9))
            if np.ptp(column)
            and (
                column[cases].min() >= column[~cases].max()
                or column[cases].max() <= column[~cases].min()
            )
        ]
        culprit = ", ".join(apart) or f"a combination of {', '.join(self.names[1:])}"
        return (
            f"separation: {culprit} tells cases from controls perfectly, so the ratio has no "
            "finite estimate"
        )

    @cached_property
    def _values(self) -> Array:
        return np.unique(self.rows.z[np.linspace(0, len(self.status) - 1, 5000).astype(int)])

    def fit_all(
        self,
        points: Array,
        degree: int,
        bw: float | None = None,
        eased: bool = False,
        error: float = PRECISE,
    ) -> list[Local]:
        if not self.design.smooths:
            return [self.fit(0.5, np.inf, 0, eased)]
        widths = self.widths(points, degree, bw or self.bw)
        return [
            self.fit(point, width, degree, eased, error) for point, width in zip(points, widths)
        ]

    def released(self, fits: Sequence[Local]) -> list[Local]:
        """The fits again, with any that the link's bound holds made under the eased link."""
        return [self.fit(f.point, f.width, f.degree, True) if f.boundary else f for f in fits]

    def restore(self, local: Local) -> tuple[slice, CaseControl, Array, Array]:
        """A solved window's rows, its problem with lam held at the estimate, `basis` and theta."""
        run, problem, basis = self.problem(local.point, local.width, local.degree, local.eased)
        theta = np.linalg.lstsq(basis, local.coefficients)[0]
        return run, replace(problem, share=local.lam), basis, theta

    def pick(self, local: Local, deriv: int) -> Array:
        """The matrix that takes a derivative of each curve from a window's coefficients."""
        size = len(self.names)
        unit = factorial(deriv) / distance_unit(self.rows, local.width) ** deriv
        return np.eye(size, len(local.coefficients), size * deriv) * unit

    def linearise(
        self, local: Local, deriv: int = 0, status: float | None = None
    ) -> tuple[int, Array, Array]:
        """Each row's effect on the curves, and the slopes of the curves and lam in the constants.

        With `status`, every row is given it, weighted by the root of its probability.
        """
        run, problem, basis, theta = self.restore(local)
        x, mass, lam = problem.x, problem.mass, local.lam
        found = terms(problem.link, problem.index(theta), problem.status, lam, True)
        slopes = x * -(mass * (found.information if local.boundary else found.curvature))
        jacobian = np.zeros((len(x) + 1,) * 2)
        jacobian[1:, 1:], jacobian[1:, 0] = slopes @ x.T, x @ (mass * found.eta_lam)
        pull = np.zeros((len(x) + 1, len(self.constant)))
        pull[1:] = slopes @ self.constant[:, run].T
        seen, factor = problem.status, problem.kernel
        if status is not None:
            seen, factor = (
                np.full(len(mass), status),
                factor * np.sqrt(np.abs(1 - status - found.chance)),
            )
            found = found._replace(
                eta=terms(problem.link, problem.index(theta), status, lam, False).eta
            )
        if local.free and not self.link.exponential:
            own, jacobian[0] = found.lam, np.append(mass @ found.lam**2, jacobian[1:, 0])
            pull[0] = self.constant[:, run] @ (mass * found.eta_lam)
        else:  # lam is the share of cases, which for the exponential link is the same thing
            own, jacobian[0, 0] = seen - lam, -mass.sum()
        inverse = -np.linalg.inv(jacobian)
        report = self.pick(local, deriv) @ basis @ inverse[1:]
        if local.eased and self.link.bounded and status is None:
            # A case with a low ratio has far more leverage than the pilot's logistic fit shows.
            loads = np.linalg.solve(problem.information(theta, theta[:0]), x)
            hat = problem.kernel * np.square(found.eta) * np.einsum("ji,ji->i", loads, x)
            factor = factor / (1 - np.minimum(hat, 0.5))
        effects = (report[:, 1:] @ x) * (factor * found.eta) + np.outer(report[:, 0], factor * own)
        return run.start, effects.T, np.vstack([report @ pull, inverse[:1] @ pull])

    def moments(self, local: Local, profiled: bool) -> Moments:
        """A window's likelihood, with lam profiled out or held at its estimate."""
        run, problem, basis, theta = self.restore(local)
        held, rows = problem, self.rows.order[run]
        if local.boundary and profiled:
            problem = replace(problem, barrier=BARRIER)
        elif problem.link.bounded and not profiled:  # under a hypothesis, the bound may be met
            slopes = self.link.expand(np.append(0, problem.index(theta)))[1]
            problem = replace(problem, link=self.ease(2 * slopes.max() / slopes[0]))
        if profiled and local.free:
            problem = replace(problem, size=1)
        # Holding lam changes nothing for the slopes of a constant exponential model.
        exact = self.link.exponential and not self.design.smooths and self.weights is None
        return Moments(
            problem,
            theta,
            np.zeros(len(basis)),
            basis,
            rows,
            lambda: held.leverage(theta, np.zeros(0)),
            summable=False,
            exact=exact & (np.arange(len(basis)) > 0),
        )

    def along_rows(self, fits: Sequence[Local], values: Array) -> Array:
        """Interpolate values (fits, k) to the sorted rows, as (k, n)."""
        points = [local.point for local in fits]
        return side_by_side([np.interp(self.rows.z, points, column) for column in values.T]).T

    def combine(self, curves: Array) -> Array:
        """The varying part of the index, from curves (q, n) along the sorted rows."""
        return (
            curves[0]
            if self.rows.regressors is None
            else np.einsum("ji,ji->i", curves, self.rows.regressors)
        )
