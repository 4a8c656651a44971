"""Fixed effects, removed without dummy columns."""

from collections.abc import Sequence

import numpy as np

from semimodels.arrays import Array, Matrix, scale_rows
from semimodels.exceptions import SizeError
from semimodels.linalg import group_sums, indicator

MAX_MINOR_LEVELS = 5_000


class FixedEffects:
    """Factors coded 0, 1, ...: the largest is demeaned, and the rest become sparse columns."""

    def __init__(self, factors: Sequence[Array], weights: Array | None) -> None:
        levels = [int(codes.max()) + 1 for codes in factors]
        self.major = int(np.argmax(levels))
        self.codes, self.weights = factors[self.major], weights
        self.minor_levels = [size for j, size in enumerate(levels) if j != self.major]
        if sum(self.minor_levels) > MAX_MINOR_LEVELS:
            raise SizeError(
                f"apart from the largest, the absorbed factors have {sum(self.minor_levels):,} "
                f"levels and the limit is {MAX_MINOR_LEVELS:,}; merge levels or absorb fewer"
            )
        self.minor = [indicator(codes) for j, codes in enumerate(factors) if j != self.major]
        mass = np.bincount(self.codes, weights)
        self.rank = int(np.count_nonzero(mass))
        self.share = 1 / np.where(mass > 0, mass, np.inf)

    def means(self, values: Matrix) -> Matrix:
        """Each level's weighted mean of a dense or sparse matrix."""
        return scale_rows(group_sums(values, self.codes, self.weights), self.share)

    def demean(self, values: Array) -> Array:
        return values - self.means(values).T.take(self.codes, axis=1).T

    @property
    def diagonal(self) -> Array:
        return scale_rows(self.share.take(self.codes), self.weights)
