"""Profile least squares for a mean that is nonlinear in some parameters."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from semimodels.arrays import Array, or_ones, product, scale_rows, side_by_side, times
from semimodels.design.record import Design, NonlinearTerm
from semimodels.estimators.optimiser import minimise
from semimodels.estimators.predictor import linearised
from semimodels.estimators.regression import RegressionFit, regression_fields
from semimodels.estimators.residual_equations import ResidualEquations
from semimodels.estimators.series import rough_series
from semimodels.estimators.solve import Solution, least_squares, noise_floors, whiten
from semimodels.exceptions import ConvergenceError, IdentificationError, SpecificationError
from semimodels.inference.moments import Moments
from semimodels.linalg import gram, whitener
from semimodels.smoothing.criterion import Dependence
from semimodels.smoothing.family import Family, Smoother
from semimodels.smoothing.search import Selection, fixed_bandwidths, select

_PILOT_ROWS = 5_000


def finish(
    term: NonlinearTerm,
    found: Array,
    columns: Array,
    floors: Array,
    weights: Array | None,
    names: tuple[str, ...],
) -> tuple[Solution, tuple[str, ...]]:
    """Check the optimum, given the partialled derivatives in all parameters and the residual.

    Returns the solution, and the parameters that lie on a bound.
    """
    size = len(found)
    start, resid = columns[:, size:-1].copy(order="F"), columns[:, -1]
    linear = least_squares(start, resid, weights, names[size:], floors[size:])
    # nl()'s parameters go last here, so that one of them takes the blame for any collinearity.
    order = np.roll(np.arange(len(names)), -size)
    try:
        step = least_squares(
            columns.T[order].T, linear.resid, weights, [names[j] for j in order], floors[order]
        )
    except IdentificationError as error:
        hint = " (write 0 + nl(...) for no intercept)" * ("Intercept" in names)
        raise IdentificationError(f"at the best fit found, {error}{hint}") from None
    basis, move = step.basis[np.argsort(order)], step.coefficients[np.argsort(order)]
    coefficients = np.concatenate([found, linear.coefficients])
    rms = np.sqrt(scale_rows(linear.resid, weights) @ linear.resid / len(resid))
    spread = np.linalg.norm(basis, axis=1) * rms + 1e-9 * np.abs(coefficients)
    near = np.zeros(size, dtype=bool)
    if term.bounds is not None:
        near = (np.abs(found - term.bounds) < 1e-4 * spread[:size]).any(axis=0)
    if not near.any() and (np.abs(move) > 0.05 * spread).any():
        raise ConvergenceError(
            f"the search for {', '.join(term.names)} stopped short of a minimum, at a kink or at "
            "the edge of nl()'s domain; give better starts or bounds, or make nl() smooth"
        )
    bound = tuple(name for name, on in zip(term.names, near) if on)
    return Solution(coefficients, basis, step.columns, linear.resid), bound


def bound_warnings(bound: tuple[str, ...]) -> tuple[str, ...]:
    message = (
        f"The estimate of {', '.join(bound)} lies on its bound, where tests and intervals do not "
        "hold."
    )
    return (message,) if bound else ()


def check_interior(bound: tuple[str, ...]) -> None:
    if bound:
        raise SpecificationError(
            f"{', '.join(bound)} lies on its bound, so there is no empirical likelihood around "
            "it; fix it at that value in nl(), or move the bound"
        )


@dataclass(frozen=True, kw_only=True)
class NonlinearFit(RegressionFit):
    bound: tuple[str, ...]

    def refit(self, design: Design) -> "NonlinearFit":
        assert design.nonlinear is not None
        return fit_nonlinear(design, start=self.params[: len(design.nonlinear.names)])

    def moments(self, block: int) -> Moments:
        check_interior(self.bound)
        linear = super().moments(block)
        if len(linear.estimate) < len(self.params):  # a row is fitted exactly
            return linear
        return replace(linear, equations=ResidualEquations(self, self.design.counts))


def _solve(
    design: Design,
    weights: Array | None,
    smoother: Smoother,
    onto: Array,
    start: Array,
    explore: bool = False,
    tolerance: float = 1e-6,
) -> tuple[Array, Array]:
    """nl()'s parameters, and its partialled slopes and residual; `onto` spans the linear terms."""
    assert design.nonlinear is not None

    @lru_cache(maxsize=2)
    def partialled(key: bytes) -> Array:
        return smoother.residuals(linearised(design, np.frombuffer(key)))

    def residuals(own: Array) -> Array:
        columns = partialled(own.tobytes())
        return (
            columns - times(onto, scale_rows(onto, weights).T @ columns) if onto.size else columns
        )

    found = minimise(residuals, weights, design.nonlinear, start, explore, tolerance)
    return found, partialled(found.tobytes())


class RoughFit:
    """Quick fits on a few thousand `rows` at most, with a series in place of the smooths."""

    def __init__(self, design: Design) -> None:
        self.rows, self.sample = np.arange(len(design.endog)), design
        if (stride := len(self.rows) // _PILOT_ROWS) > 1:
            self.rows = np.flatnonzero(
                (design.absorb[0] if design.absorb else self.rows) % stride == 0
            )
            self.sample = design.take(self.rows)
        self.columns = side_by_side([self.sample.exog, rough_series(self.sample)])

    def __call__(
        self, factor: Array | None = None, start: Array | None = None
    ) -> tuple[Array, Array]:
        """Coefficients and residuals with weights times `factor`; no `start` searches widely."""
        sample, term = self.sample, self.sample.nonlinear
        weights, found, response = (
            product(sample.total_weights, factor),
            np.empty(0),
            sample.endog[:, None],
        )
        effects = Family((), weights, sample.counts, sample.absorb).smoother((), len(self.rows))
        onto = effects.residuals(self.columns)
        white = whitener(gram(onto, weights), 1e-10)
        onto = times(onto, white)
        if term is not None:
            first = term.start if start is None else start[: len(term.names)]
            found, response = _solve(sample, weights, effects, onto, first, start is None, 1e-2)
        theta = scale_rows(response[:, -1], weights) @ onto
        return np.append(found, (white @ theta)[: len(sample.names)]), response[
            :, -1
        ] - onto @ theta


def choose_bandwidths(
    design: Design, family: Family, start: Array, dependence: Dependence | None
) -> Selection:
    """The criterion refits the linearised mean at each bandwidth, so a rough `start` is enough."""
    if fixed := fixed_bandwidths(design.smooths):
        return fixed
    last = design.endog if design.nonlinear is None else linearised(design, start)
    return select(family, side_by_side([design.exog, last]), dependence)


def solve_nonlinear(
    design: Design, family: Family, selection: Selection, found: Array, rough: bool = False
) -> NonlinearFit:
    assert design.nonlinear is not None
    smoother = family.smoother(selection.bws, len(design.endog))
    exog = smoother.residuals(design.exog) if design.names else design.exog
    onto = exog.copy(order="F")
    whiten(onto, family.weights, design.names, noise_floors(design.exog, family.weights))
    found, own = _solve(
        design,
        family.weights,
        smoother,
        onto,
        found,
        False,
        1e-3 if rough else max(1e-6, 1e-9 * len(exog)),
    )
    columns = side_by_side([own[:, :-1], exog, own[:, -1]])
    sample = design.take(np.arange(0, len(columns), max(len(columns) // 500, 1)))
    raw = side_by_side([linearised(sample, found)[:, :-1], sample.exog])
    floors = noise_floors(raw, or_ones(family.weights, len(columns)))
    solution, bound = finish(
        design.nonlinear, found, columns, floors, family.weights, design.coefficient_names
    )
    fields = regression_fields(design, family, selection, smoother, solution)
    fit = NonlinearFit(
        **fields | {"warnings": fields["warnings"] + bound_warnings(bound)}, bound=bound
    )
    fit.__dict__["smoother"] = smoother
    return fit


def fit_nonlinear(
    design: Design, dependence: Dependence | None = None, start: Array | None = None
) -> NonlinearFit:
    family = design.family()
    assert design.nonlinear is not None
    start = RoughFit(design)()[0][: len(design.nonlinear.names)] if start is None else start
    return solve_nonlinear(
        design, family, choose_bandwidths(design, family, start, dependence), start
    )
