"""The columns from which a binned fit is made."""

import operator
from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import combinations

import numpy as np
from scipy import sparse

from semimodels.arrays import Array, Matrix, chunks, dense, scale_rows
from semimodels.linalg import cross, group_sums, indicator, row_forms
from semimodels.smoothing.basis import Basis
from semimodels.smoothing.effects import FixedEffects


class Span:
    """P: every term's basis and the dummies of the minor fixed effects, demeaned by the major.

    P is dense once demeaned, so it is never formed.
    """

    def __init__(self, bases: Sequence[Basis], effects: FixedEffects | None) -> None:
        self.bases, self.effects = bases, effects
        self.dummies = effects.minor if effects else []
        ends = np.cumsum([0, *(b.size for b in bases), *(d.shape[1] for d in self.dummies)])
        self.parts = [slice(*pair) for pair in zip(ends, ends[1:])]
        self.size, self.smooth = int(ends[-1]), int(ends[len(bases)])

    @cached_property
    def _blocks(self) -> list[Matrix]:
        return [basis.matrix for basis in self.bases] + self.dummies

    @cached_property
    def _matrix(self) -> Matrix:
        if not self._blocks and self.effects:
            return sparse.csr_array((len(self.effects.codes), 0))
        return sparse.hstack(self._blocks, format="csr") if self.parts[1:] else self._blocks[0]

    @cached_property
    def means(self) -> Matrix:
        assert self.effects
        return self.effects.means(self._matrix)

    def gram(self, weights: Array | None, own: Sequence[Matrix] | None = None) -> Array:
        """P' diag(weights) P. `own` has each basis's own Gram matrix, if those are known."""
        out = np.zeros((self.size, self.size))
        for part, block in zip(self.parts, own or [basis.gram(weights) for basis in self.bases]):
            out[part, part] = block.toarray()
        for part, dummies in zip(self.parts[len(self.bases) :], self.dummies):
            out[part, part] = np.diag(np.bincount(dummies.indices, weights))
        for j, k in combinations(range(len(self.parts)), 2):
            block = cross(self._blocks[j], scale_rows(self._blocks[k], weights))
            out[self.parts[j], self.parts[k]], out[self.parts[k], self.parts[j]] = block, block.T
        if self.effects:
            codes, means = self.effects.codes, self.means
            left = scale_rows(means, np.bincount(codes, weights) / 2)
            if weights is not self.effects.weights:
                left = group_sums(self._matrix, codes, weights) - left
            half = cross(left, means)
            out -= half + half.T
        return out

    def cross(self, values: Array, weights: Array | None = None) -> Array:
        """P' diag(weights) values."""
        if self.effects:
            sums = group_sums(values, self.effects.codes, weights)
            return scale_rows(self._matrix, weights).T @ values - self.means.T @ sums
        return np.concatenate([basis.cross(values, weights) for basis in self.bases])

    def combine(self, values: Array) -> Array:
        """P values."""
        if self.effects:
            return self.effects.demean(np.asfortranarray(self._matrix @ values))
        each = [basis.combine(values[part]) for basis, part in zip(self.bases, self.parts)]
        return reduce(operator.iadd, each)

    def aggregate(self, factor: Array, groups: Array | None) -> Matrix:
        """The rows of P times `factor`, summed within `groups` if given. The result is sparse."""
        if groups is not None and not self.effects and groups.max() * self.size < 2 * len(groups):
            return sparse.csr_array(
                np.hstack([basis.group_sums(factor, groups) for basis in self.bases])
            )
        summing = indicator(np.arange(len(factor)) if groups is None else groups, None, factor)
        summing = summing.T.tocsr()
        out = summing @ self._matrix
        if self.effects:
            out = out - (summing @ indicator(self.effects.codes)) @ self.means
        return out

    def quadratic(self, matrix: Array) -> Array | float:
        """The diagonal of P matrix P'."""
        out: Array | float = 0.0
        for basis, part in zip(self.bases, self.parts):
            out = out + basis.quadratic(matrix[part, part])
        for dummies, part in zip(self.dummies, self.parts[len(self.bases) :]):
            out = out + dummies @ matrix[part, part].diagonal()
        for j, k in combinations(range(len(self.parts)), 2):
            both = matrix[self.parts[j], self.parts[k]] + matrix[self.parts[k], self.parts[j]].T
            out = out + row_forms(self._blocks[j], both, self._blocks[k])
        if self.effects and self.size:
            codes, both = self.effects.codes, matrix + matrix.T
            mixed, order = np.empty(len(codes)), np.argsort(codes)
            ordered = codes[order]
            for part in chunks(self.means.shape[0], self.size // 16):
                rows = order[slice(*ordered.searchsorted([part.start, part.stop]))]
                picked = indicator(codes[rows] - part.start, part.stop - part.start)
                mixed[rows] = row_forms(picked, dense(self.means[part] @ both), self._matrix[rows])
            out = out - mixed + self.effects.means(mixed[:, None])[codes, 0] / 2
        return out
