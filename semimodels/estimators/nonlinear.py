"""Profile least squares for a mean that is nonlinear in some parameters."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import optimize

from semimodels.arrays import Array, product, scale_rows, side_by_side, times
from semimodels.design.record import Design, NonlinearTerm
from semimodels.emplike.equations import Equations, Expansion
from semimodels.estimators.predictor import mean_and_slopes
from semimodels.estimators.regression import RegressionFit, regression_fields, root_weights
from semimodels.estimators.series import rough_series
from semimodels.estimators.solve import Solution, least_squares, noise_floors, whiten
from semimodels.exceptions import ConvergenceError, IdentificationError, SpecificationError
from semimodels.inference.moments import Moments
from semimodels.linalg import gram, triangle, whitener
from semimodels.smoothing.criterion import Dependence
from semimodels.smoothing.family import Family, Smoother
from semimodels.smoothing.search import Selection, fixed_bandwidths, select

# nl()'s parameters -> the partialled derivatives in them, then the partialled residual: (n, k + 1)
Residuals = Callable[[Array], Array]
_PILOT_ROWS = 5_000
_RESTARTS = 12


def _descend(residuals: Residuals, weights: Array | None, start: Array, bounds: Array | None, tolerance: float, effort: int = 400) -> tuple[Array, float, bool]:
    """SciPy's trust-region search. Returns the parameters, the sum of squares and success.

    SciPy is given the triangular factor of the n rows, which has the same sum of squares,
    gradient and Gauss-Newton matrix.
    """
    size = len(start)

    @lru_cache(maxsize=2)
    def factor(key: bytes) -> Array:
        columns = residuals(np.frombuffer(key))
        if not np.abs(columns[:, -1]).max() < 1e100 or not np.abs(columns.sum()) < 1e120:
            return np.full((size + 1, size + 1), np.inf)
        found = triangle(columns, weights)
        # Within `tolerance` standard errors of the optimum, report a zero gradient to stop.
        if np.linalg.norm(found[:-1, -1]) < tolerance * abs(found[-1, -1]) / np.sqrt(len(columns)):
            found[:-1, -1] = 0
        return found

    if not np.isfinite(first := factor(start.tobytes())).all():
        return start, np.inf, False
    unit = np.linalg.norm(first[:, -1]) or 1.0
    found = optimize.least_squares(
        lambda at: factor(at.tobytes())[:, -1] / unit,
        start,
        lambda at: factor(at.tobytes())[:, :-1] / -unit,
        bounds=(-np.inf, np.inf) if bounds is None else bounds,
        x_scale="jac",
        ftol=1e-15,
        xtol=1e-14,
        gtol=1e-60,
        max_nfev=effort * size,
    )
    return found.x, 2 * found.cost * unit**2, found.status > 0


def _promise(columns: Array, weights: Array | None) -> float:
    finite = np.abs(columns).max() < 1e100
    return float(abs(triangle(columns, weights)[-1, -1])) if finite else np.inf


def _restarts(term: NonlinearTerm) -> list[Array]:
    """Other starts, spread over the signs and sizes that the given one may have got wrong."""
    rng = np.random.default_rng(0)
    shape = (_RESTARTS, len(term.start))
    base = np.where(term.start == 0, 1.0, term.start)
    spread = base * rng.choice([-1, 1, 1], shape) * 10 ** rng.uniform(-2.5, 1.5, shape)
    starts = [*(np.sign(base) * size for size in (1.0, 0.1, 1e-3)), *spread]
    return starts if term.bounds is None else [np.clip(start, *term.bounds) for start in starts]


@np.errstate(all="ignore")
def minimise(residuals: Residuals, weights: Array | None, term: NonlinearTerm, start: Array, explore: bool, tolerance: float) -> Array:
    """The least-squares parameters. With `explore`, other starts may overrule the given one."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Setting `gtol`")
        best = _descend(residuals, weights, start, term.bounds, tolerance, 20 if explore else 400)
        if explore or not best[2]:
            # A start is judged by where its own Gauss-Newton step promises to lead.
            others = sorted(_restarts(term), key=lambda at: _promise(residuals(at), weights))
            for other in others[: 2 if best[2] else len(others)]:
                found = _descend(residuals, weights, other, term.bounds, tolerance, 5 if best[2] else 20)
                best = found if found[1] < best[1] * (1 - 1e-6 - tolerance / 100) else best
        if not best[2]:
            best = _descend(residuals, weights, best[0], term.bounds, tolerance)
    if not np.isfinite(best[1]):
        raise ConvergenceError(
            "nl() or its derivatives overflow, or are undefined, at the start values and at every "
            "other start tried; check its domain, give better starts, or rescale the data"
        )
    if not best[2] and not explore:
        raise ConvergenceError(
            f"the search for {', '.join(term.names)} did not converge; they may run off to "
            "infinity. Give better starts or bounds, or simplify nl()"
        )
    return _polish(residuals, weights, term, best[0]) if tolerance <= 1e-6 else best[0]


def _polish(residuals: Residuals, weights: Array | None, term: NonlinearTerm, found: Array) -> Array:
    """Gauss-Newton steps, which go on gaining digits after the sum of squares has ceased to."""
    best, last = found, np.inf
    for _ in range(12):
        factor = triangle(columns := residuals(found), weights)
        size = np.linalg.norm(factor[:-1, -1])
        if not size < last:
            break
        best, last = found, size
        if size < 1e-10 * abs(factor[-1, -1]) or size > 1e-4 * abs(factor[-1, -1]) or len(columns) > 2 * _PILOT_ROWS:
            break
        found = found + np.linalg.lstsq(factor[:-1, :-1], factor[:-1, -1])[0]
        if term.bounds is not None and (found != np.clip(found, *term.bounds)).any():
            break
    return best


def finish(
    term: NonlinearTerm, found: Array, columns: Array, floors: Array, weights: Array | None, names: tuple[str, ...]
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
        step = least_squares(columns.T[order].T, linear.resid, weights, [names[j] for j in order], floors[order])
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
    message = f"The estimate of {', '.join(bound)} lies on its bound, where tests and intervals do not hold."
    return (message,) if bound else ()


class ResidualEquations(Equations):
    """The equations q_i(theta) e_i(theta) + offset_i, where q is the slope of the fitted mean.

    `offset` holds further rows, which do not depend on theta.
    """

    def __init__(self, fit: RegressionFit, counts: Array | None, offset: Array | None = None) -> None:
        self.fit, self.counts, self.offset = fit, counts, offset
        self.origin, self.basis = fit.solution.coefficients, fit.solution.basis
        self.curved = len(fit.design.nonlinear.names) if fit.design.nonlinear else 0
        self.size = len(self.origin)
        self.rows = len(fit.leverage) + (0 if offset is None else len(offset))
        self.steps = 1e-6 * np.linalg.norm(self.basis, axis=1) * np.sqrt(fit.ssr)
        self._known: dict[bytes, tuple[Array, Array]] = {}

    @np.errstate(all="ignore")
    def _parts(self, coefficients: Array) -> tuple[Array, Array]:
        """The whitened slopes and the residuals. Linear coefficients need no new smoothing."""
        design, solution, own = self.fit.design, self.fit.solution, coefficients[: self.curved]
        base = np.concatenate([own, self.origin[self.curved :]])
        if (key := own.tobytes()) not in self._known:
            q, resid = solution.columns, solution.resid
            if (base != self.origin).any():
                mean, slopes = mean_and_slopes(design, base)
                left = self.fit.smoother.residuals(side_by_side([slopes, design.endog - mean]))
                q, resid = times(left[:, :-1], self.basis), left[:, -1]
            root = root_weights(design)
            self._known = {key: (scale_rows(q, root), scale_rows(resid, root))}
        q, resid = self._known[key]
        return q, resid - q @ np.linalg.solve(self.basis, coefficients - base)

    def _stack(self, rows: Array, extra: Array | None) -> Array:
        return rows if extra is None else np.concatenate([rows, extra])

    def values(self, theta: Array) -> Array:
        return self._stack(scale_rows(*self._parts(self.origin + self.basis @ theta)), self.offset)

    def expand(self, theta: Array) -> Expansion:
        at = self.origin + self.basis @ theta
        q, resid = self._parts(at)
        moves = np.eye(self.size)[: self.curved] * self.steps[: self.curved, None]
        turns = [(self._parts(at + move)[0] - q) / move.sum() for move in moves]
        bends = [scale_rows(turn, resid) for turn in turns]
        still, own = None if self.offset is None else 0 * self.offset, len(q)

        def gradients(lam: Array) -> Array:
            out = scale_rows(q, -(q @ lam))
            for bend, row in zip(bends, self.basis):
                out += np.outer(row, bend @ lam).T
            return self._stack(out, still)

        def jacobian(w: Array) -> Array:
            bent = (np.outer(w[:own] @ bend, row) for bend, row in zip(bends, self.basis))
            return sum(bent, start=-scale_rows(q, w[:own]).T @ q)

        def curvature(lam: Array, w: Array) -> Array:
            """All but the term with the residual as a factor, whose mean is zero."""
            out = np.zeros((self.size, self.size))
            for turn, row in zip(turns, self.basis):
                mixed = np.outer(row, (w[:own] * (turn @ lam)) @ q)
                out -= mixed + mixed.T + np.outer((w[:own] * (q @ lam)) @ turn, row)
            return (out + out.T) / 2

        return Expansion(self._stack(scale_rows(q, resid), self.offset), gradients, jacobian, curvature)


def check_interior(bound: tuple[str, ...]) -> None:
    if bound:
        raise SpecificationError(
            f"{', '.join(bound)} lies on its bound, so there is no empirical likelihood around "
            "it; fix it at that value in nl(), or move the bound"
        )


def _linearised(design: Design, own: Array) -> Array:
    """nl()'s derivatives, then the response less nl()."""
    assert design.nonlinear is not None
    value, slopes = design.nonlinear.function.linearise(own, design.nonlinear.data)
    return side_by_side([slopes, design.endog - value])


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


def _solve(design: Design, weights: Array | None, smoother: Smoother, onto: Array, start: Array, explore: bool = False, tolerance: float = 1e-6) -> tuple[Array, Array]:
    """nl()'s parameters, and its partialled slopes and residual there. `onto` spans the linear terms."""
    assert design.nonlinear is not None

    @lru_cache(maxsize=2)
    def partialled(key: bytes) -> Array:
        return smoother.residuals(_linearised(design, np.frombuffer(key)))

    def residuals(own: Array) -> Array:
        columns = partialled(own.tobytes())
        return columns - times(onto, scale_rows(onto, weights).T @ columns) if onto.size else columns

    found = minimise(residuals, weights, design.nonlinear, start, explore, tolerance)
    return found, partialled(found.tobytes())


class RoughFit:
    """Quick fits on a few thousand `rows` at most, with a series in place of the smooths."""

    def __init__(self, design: Design) -> None:
        self.rows, self.sample = np.arange(len(design.endog)), design
        if (stride := len(self.rows) // _PILOT_ROWS) > 1:
            self.rows = np.flatnonzero((design.absorb[0] if design.absorb else self.rows) % stride == 0)
            self.sample = design.take(self.rows)
        self.columns = side_by_side([self.sample.exog, rough_series(self.sample)])

    def __call__(self, factor: Array | None = None, start: Array | None = None) -> tuple[Array, Array]:
        """Coefficients and residuals, with weights times `factor`. Without `start`, it searches widely."""
        sample, term = self.sample, self.sample.nonlinear
        weights, found, response = product(sample.total_weights, factor), np.empty(0), sample.endog[:, None]
        effects = Family((), weights, sample.counts, sample.absorb).smoother((), len(self.rows))
        onto = effects.residuals(self.columns)
        white = whitener(gram(onto, weights), 1e-10)
        onto = times(onto, white)
        if term is not None:
            first = term.start if start is None else start[: len(term.names)]
            found, response = _solve(sample, weights, effects, onto, first, start is None, 1e-2)
        theta = scale_rows(response[:, -1], weights) @ onto
        return np.append(found, (white @ theta)[: len(sample.names)]), response[:, -1] - onto @ theta


def choose_bandwidths(design: Design, family: Family, start: Array, dependence: Dependence | None) -> Selection:
    """The criterion refits the linearised mean at each bandwidth, so a rough `start` is enough."""
    if fixed := fixed_bandwidths(design.smooths):
        return fixed
    last = design.endog if design.nonlinear is None else _linearised(design, start)
    return select(family, side_by_side([design.exog, last]), dependence)


def solve_nonlinear(design: Design, family: Family, selection: Selection, found: Array, rough: bool = False) -> NonlinearFit:
    assert design.nonlinear is not None
    smoother = family.smoother(selection.bws, len(design.endog))
    exog = smoother.residuals(design.exog) if design.names else design.exog
    onto = exog.copy(order="F")
    whiten(onto, family.weights, design.names, noise_floors(design.exog, family.weights))
    found, own = _solve(design, family.weights, smoother, onto, found, False, 1e-3 if rough else max(1e-6, 1e-9 * len(exog)))
    columns = side_by_side([own[:, :-1], exog, own[:, -1]])
    sample = design.take(np.arange(0, len(columns), max(len(columns) // 500, 1)))
    raw = side_by_side([_linearised(sample, found)[:, :-1], sample.exog])
    floors = noise_floors(raw, np.ones(len(columns)) if family.weights is None else family.weights)
    solution, bound = finish(design.nonlinear, found, columns, floors, family.weights, design.coefficient_names)
    fields = regression_fields(design, family, selection, smoother, solution)
    fit = NonlinearFit(**fields | {"warnings": fields["warnings"] + bound_warnings(bound)}, bound=bound)
    fit.__dict__["smoother"] = smoother
    return fit


def fit_nonlinear(design: Design, dependence: Dependence | None = None, start: Array | None = None) -> NonlinearFit:
    family = design.family()
    assert design.nonlinear is not None
    start = RoughFit(design)()[0][: len(design.nonlinear.names)] if start is None else start
    return solve_nonlinear(design, family, choose_bandwidths(design, family, start, dependence), start)
