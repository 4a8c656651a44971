"""Two samples as one regression, each keeping its own smoother."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from semimodels.arrays import Array, or_ones
from semimodels.design.record import Design
from semimodels.estimators.first_stage import Averaged
from semimodels.smoothing.family import Bandwidths, Family, Smoother


def _join(first: Array, second: Array) -> Array:
    return np.concatenate([first.T, second.T], axis=-1).T


def join_optional(
    first: Array | None, second: Array | None, sizes: tuple[int, int]
) -> Array | None:
    """Join two optional weight vectors; None stands for ones."""
    if first is None and second is None:
        return None
    return np.concatenate([or_ones(w, n) for w, n in zip((first, second), sizes)])


def stack(primary: Design, validation: Design) -> Design:
    """The averaged primary rows, then the validation rows with their true values."""
    sizes, term = (len(primary.endog), len(validation.endog)), primary.nonlinear
    if term is not None and validation.nonlinear is not None:
        assert isinstance(old := term.function, Averaged)
        own = np.arange(sizes[1]) + len(old.trials)
        weights = sparse.csr_array(
            (
                np.append(old.weights.data, np.ones(sizes[1])),
                np.append(old.weights.indices, own.astype(old.weights.indices.dtype)),
                np.append(
                    old.weights.indptr,
                    (old.weights.nnz + 1 + np.arange(sizes[1])).astype(old.weights.indptr.dtype),
                ),
            )
        )
        function = Averaged(old.function, _join(old.trials, validation.nonlinear.data), weights)
        term = replace(term, function=function, data=np.arange(sum(sizes), dtype=float)[:, None])
    return replace(
        primary,
        endog=_join(primary.endog, validation.endog),
        exog=_join(primary.exog, validation.exog),
        smooths=tuple(
            replace(a, index=_join(a.index, b.index))
            for a, b in zip(primary.smooths, validation.smooths)
        ),
        nonlinear=term,
        weights=join_optional(primary.weights, validation.weights, sizes),
        counts=join_optional(primary.counts, validation.counts, sizes),
    )


class BlockSmoother:
    def __init__(self, first: Smoother, second: Smoother, split: int) -> None:
        self.first, self.second, self.split = first, second, split

    @cached_property
    def diagonal(self) -> Array:
        return _join(self.first.diagonal, self.second.diagonal)

    @property
    def trace(self) -> float:
        return self.first.trace + self.second.trace

    def residuals(self, values: Array) -> Array:
        return _join(
            self.first.residuals(values[: self.split]), self.second.residuals(values[self.split :])
        )

    def transpose(self, values: Array) -> Array:
        return _join(
            self.first.transpose(values[: self.split]), self.second.transpose(values[self.split :])
        )


class BlockFamily(Family):
    """The first sample takes the bandwidths asked for, and the second takes `widths`."""

    def __init__(self, joined: Design, first: Family, second: Design, widths: Bandwidths) -> None:
        super().__init__((), joined.total_weights, joined.counts)
        self.arguments = joined, first, second, widths

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockFamily, self.arguments

    def smoother(self, bws: Bandwidths, rows: int) -> Smoother:
        _, first, second, widths = self.arguments
        split = rows - len(second.endog)
        return BlockSmoother(
            first.smoother(bws, split), second.family().smoother(widths, rows - split), split
        )
