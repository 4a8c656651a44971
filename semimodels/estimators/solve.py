"""Weighted least squares and two-stage least squares on columns that are already partialled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from semimodels.arrays import Array, scale_rows, times, transform
from semimodels.design.identify import explain
from semimodels.exceptions import IdentificationError
from semimodels.linalg import first_dependent, triangle


@dataclass(frozen=True)
class Solution:
    """A fit in whitened coordinates: the coefficients' errors are `basis` times sum w q e."""

    coefficients: Array  # (p,)
    basis: Array  # (p, p)
    columns: Array  # (n, p) q
    resid: Array  # (n,)
    regressors: Array | None = None  # (n, p) the partialled regressors times `basis`, if not q
    instruments: Array | None = None  # (n, r) whitened, the exogenous columns first

    @property
    def slopes(self) -> Array:
        return self.columns if self.regressors is None else self.regressors


def whiten(
    columns: Array, weights: Array | None, names: Sequence[str], floors: Array | None = None
) -> Array:
    """Overwrite `columns` with columns @ T, which are orthonormal, and return T.

    A column is unidentified if the others leave less of it than its entry in `floors`.
    """
    size = columns.shape[1]
    basis = np.eye(size)
    if not size:
        return basis
    if "Intercept" in names:  # centring keeps the digits of a column that lies far from zero
        one = names.index("Intercept")
        if columns[0, one] == 1 and (columns[:, one] == 1).all():
            means = columns.mean(axis=0) * (np.arange(size) != one)
            columns -= means
            basis[one] -= means
    for _ in range(2):
        factor = triangle(columns, weights)
        if found := first_dependent(factor, floors):
            if floors is not None and not len(found[1]):
                raise IdentificationError(
                    f"{names[found[0]]} is not identified: it is constant, or the smooth terms "
                    "or fixed effects absorb it"
                )
            raise IdentificationError(explain(names, *found))
        inverse = np.linalg.inv(factor)
        transform(columns, inverse)
        basis, floors = basis @ inverse, None
        if (np.abs(factor.diagonal()) > 1e-3 * np.linalg.norm(factor, axis=0)).all():
            break  # otherwise once more, to make them orthogonal to the last digit
    return basis


def least_squares(
    columns: Array,
    response: Array,
    weights: Array | None,
    names: Sequence[str],
    floors: Array | None = None,
) -> Solution:
    """Regress `response` on `columns`, which are overwritten."""
    basis = whiten(columns, weights, names, floors)
    theta = scale_rows(response, weights) @ columns
    return Solution(basis @ theta, basis, columns, response - columns @ theta)


def two_stage(
    columns: Array, instruments: Array, response: Array, weights: Array | None, names: Sequence[str]
) -> Solution:
    """Regress `response` on `columns` with whitened `instruments`."""
    loadings = scale_rows(instruments, weights).T @ columns
    reach = np.linalg.norm(columns, axis=0) * (1 if weights is None else np.sqrt(weights.mean()))
    axes, factor = np.linalg.qr(loadings)
    if found := first_dependent(factor, 1e-10 * reach):
        raise IdentificationError(f"the instruments say nothing about {names[found[0]]}")
    basis = np.linalg.inv(factor)
    fitted, regressors = times(instruments, axes), times(columns, basis)
    theta = scale_rows(response, weights) @ fitted
    resid = response - regressors @ theta
    return Solution(basis @ theta, basis, fitted, resid, regressors, instruments)


def noise_floors(columns: Array, weights: Array | None) -> Array:
    """For each column, the norm below which what partialling leaves of it is rounding error."""
    sample = columns[:: max(len(columns) // 500, 1)]
    total = len(columns) if weights is None else weights.sum()
    return np.sqrt(total) * (1e-8 * sample.std(axis=0) + 1e-14 * np.abs(sample).mean(axis=0))
