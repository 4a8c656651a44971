"""The description of one smooth term, and the checks on its settings."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from semimodels.arrays import Array, take
from semimodels.exceptions import DataError, SizeError, SpecificationError, check_choice
from semimodels.smoothing.kernels import Kernel

CRITERIA = ("aicc", "cv", "gcv")
MAX_DIMENSIONS = 3
MAX_VARYING = 20


@dataclass(frozen=True)
class SmoothTerm:
    """An unknown function of an index, with any coefficients that vary along it."""

    name: str  # "s(z)"
    variables: tuple[str, ...]  # the d index variables
    index: Array  # (n, d)
    bw: tuple[float, ...] | None = None  # one for each variable; None asks for a search
    criterion: str = "aicc"
    kernel: Kernel = Kernel()
    degree: int = 1
    by: Array | None = None  # (n, q - 1) columns whose coefficients vary
    by_names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_choice("degree", self.degree, (0, 1, 2))
        check_varying(self.name, self.columns - 1)

    @property
    def columns(self) -> int:
        """q: the number of curves, the intercept's included."""
        return 1 if self.by is None else 1 + self.by.shape[1]

    @property
    def curve_names(self) -> list[str]:
        return [self.name, *(f"{name}:{self.name}" for name in self.by_names)]

    def take(self, rows: Array) -> "SmoothTerm":
        return replace(self, index=self.index[rows], by=take(self.by, rows))


def check_dimensions(name: str, dimensions: int) -> None:
    """Refuse a surface in more variables than the grid can hold."""
    if dimensions > MAX_DIMENSIONS:
        raise SizeError(
            f"{name} has {dimensions} variables and the limit is {MAX_DIMENSIONS}; "
            "use additive terms, s(z1) + s(z2) + ..."
        )


def check_varying(name: str, count: int) -> None:
    """Refuse more varying coefficients than a local fit can hold."""
    if count > MAX_VARYING:
        raise SizeError(
            f"{name} has {count} varying coefficients and the limit is {MAX_VARYING}; "
            "keep some constant, or merge factor levels"
        )


def parse_bandwidth(bw: Any, dimensions: int) -> tuple[tuple[float, ...] | None, str]:
    """Split a user's `bw` into fixed bandwidths (or None) and the criterion for a search."""
    if bw is None or (isinstance(bw, str) and bw in CRITERIA):
        return None, bw or CRITERIA[0]
    values = list(bw) if isinstance(bw, list | tuple) or np.ndim(bw) == 1 else [bw] * dimensions
    numeric = all(isinstance(v, Real) and not isinstance(v, bool) and float(v) > 0 for v in values)
    if not numeric or len(values) != dimensions:
        count = "a positive number" if dimensions == 1 else f"1 or {dimensions} positive numbers"
        raise SpecificationError(
            f"bw must be {count}, one of {', '.join(map(repr, CRITERIA))}, or None; got {bw!r}"
        )
    return tuple(min(float(v), 1e100) for v in values), CRITERIA[0]


def as_columns(values: ArrayLike, name: str, rows: int | None = None) -> Array:
    """A finite float matrix with `rows` rows; a vector becomes one column."""
    array = np.asarray(values, dtype=float)
    if array.ndim not in (1, 2) or not len(array) or rows not in (None, len(array)):
        raise DataError(f"{name} must have {rows or 'some'} rows; its shape is {array.shape}")
    if not np.isfinite(array).all():
        raise DataError(f"{name} has missing or infinite values")
    return array.reshape(len(array), -1)


def as_term(
    z: ArrayLike, bw: Any, kernel: str, degree: int, weights: ArrayLike | None, by: ArrayLike | None
) -> tuple[SmoothTerm, Array | None]:
    """Check the arrays given to the public smoothing functions."""
    index = as_columns(z, "z")
    rows, dimensions = index.shape
    check_dimensions("z", dimensions)
    if (np.ptp(index, axis=0) == 0).any():
        raise DataError("z is constant")
    checked = None if weights is None else as_columns(weights, "weights", rows)[:, 0]
    if checked is not None and checked.min() <= 0:
        raise DataError("weights must be positive")
    variables = tuple(f"z{j + 1}" for j in range(dimensions))
    varying = None if by is None else as_columns(by, "by", rows)
    fixed, criterion = parse_bandwidth(bw, dimensions)
    term = SmoothTerm("s(z)", variables, index, fixed, criterion, Kernel(kernel), degree, varying)
    return term, checked
