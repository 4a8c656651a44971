"""Slow, literal versions of the formulas, written without any of the package's code."""

import numpy as np
from scipy import optimize

KERNELS = {
    "epanechnikov": lambda u: np.maximum(1 - u**2, 0),
    "biweight": lambda u: np.maximum(1 - u**2, 0) ** 2,
    "triweight": lambda u: np.maximum(1 - u**2, 0) ** 3,
    "triangular": lambda u: np.maximum(1 - np.abs(u), 0),
    "uniform": lambda u: 1.0 * (np.abs(u) <= 1),
    "gaussian": lambda u: np.exp(-(u**2) / 2),
}
SPAN = {"gaussian": 3.0, "uniform": 1.0}


def local_weights(z, point, bw, kernel="epanechnikov", degree=1, weights=None, by=None, deriv=0):
    """Rows of weights that give each curve at `point`, with thin windows widened."""
    distances = np.sort(np.abs(np.unique(z) - point))
    while distances[: degree + 2][-1] > bw * SPAN.get(kernel, 0.99):
        bw *= np.sqrt(2)
    u = (z - point) / bw
    root = np.sqrt(KERNELS[kernel](u) * (1 if weights is None else weights))
    columns = np.ones((len(z), 1)) if by is None else np.column_stack([np.ones(len(z)), by])
    design = np.hstack([columns * u[:, None] ** r for r in range(degree + 1)]) * root[:, None]
    norms = np.linalg.norm(design, axis=0)
    solution = np.linalg.pinv(design / norms) / norms[:, None] * root
    q = columns.shape[1]
    return solution[deriv * q : (deriv + 1) * q] / bw**deriv


def smoother_matrix(z, bw, kernel="epanechnikov", degree=1, weights=None, by=None):
    own = np.ones((len(z), 1)) if by is None else np.column_stack([np.ones(len(z)), by])
    return np.array(
        [v @ local_weights(z, point, bw, kernel, degree, weights, by) for point, v in zip(z, own)]
    )


def speckman(y, x, smoother):
    """Coefficients, partialled regressors and residuals."""
    xt, yt = x - smoother @ x, y - smoother @ y
    beta = np.linalg.lstsq(xt, yt, rcond=None)[0]
    return beta, xt, yt - xt @ beta


def el_statistic(m):
    """-2 log R by a general-purpose optimiser on Owen's pseudo-logarithm."""
    n = len(m)
    m = m @ np.linalg.inv(np.linalg.cholesky(m.T @ m)).T

    def loss(lam):
        d = 1 + m @ lam
        safe = np.maximum(d, 1 / n)
        value = np.where(d < 1 / n, -np.log(n) - 1.5 + 2 * n * d - (n * d) ** 2 / 2, np.log(safe))
        slope = np.where(d < 1 / n, 2 * n - n * n * d, 1 / safe)
        return -value.sum(), -slope @ m

    return -2 * optimize.minimize(loss, np.zeros(m.shape[1]), jac=True, tol=1e-12).fun
