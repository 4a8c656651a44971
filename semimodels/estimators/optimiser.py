"""The search for the parameters of nl(), which survives poor starts."""

import warnings
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import optimize

from semimodels.arrays import Array
from semimodels.design.record import NonlinearTerm
from semimodels.exceptions import ConvergenceError
from semimodels.linalg import triangle

# nl()'s parameters -> the partialled derivatives in them, then the partialled residual: (n, k + 1)
Residuals = Callable[[Array], Array]
_POLISHED_ROWS = 10_000
_RESTARTS = 12


def _descend(
    residuals: Residuals,
    weights: Array | None,
    start: Array,
    bounds: Array | None,
    tolerance: float,
    effort: int = 400,
) -> tuple[Array, float, bool]:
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
def minimise(
    residuals: Residuals,
    weights: Array | None,
    term: NonlinearTerm,
    start: Array,
    explore: bool,
    tolerance: float,
) -> Array:
    """The least-squares parameters. With `explore`, other starts may overrule the given one."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Setting `gtol`")
        best = _descend(residuals, weights, start, term.bounds, tolerance, 20 if explore else 400)
        if explore or not best[2]:
            # A start is judged by where its own Gauss-Newton step promises to lead.
            others = sorted(_restarts(term), key=lambda at: _promise(residuals(at), weights))
            for other in others[: 2 if best[2] else len(others)]:
                found = _descend(
                    residuals, weights, other, term.bounds, tolerance, 5 if best[2] else 20
                )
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


def _polish(
    residuals: Residuals, weights: Array | None, term: NonlinearTerm, found: Array
) -> Array:
    """Gauss-Newton steps, which go on gaining digits after the sum of squares has ceased to."""
    best, last = found, np.inf
    for _ in range(12):
        factor = triangle(columns := residuals(found), weights)
        size = np.linalg.norm(factor[:-1, -1])
        if not size < last:
            break
        best, last = found, float(size)
        if (
            size < 1e-10 * abs(factor[-1, -1])
            or size > 1e-4 * abs(factor[-1, -1])
            or len(columns) > _POLISHED_ROWS
        ):
            break
        found = found + np.linalg.lstsq(factor[:-1, :-1], factor[:-1, -1])[0]
        if term.bounds is not None and (found != np.clip(found, *term.bounds)).any():
            break
    return best
