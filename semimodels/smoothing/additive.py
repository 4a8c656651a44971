"""Smoothers with several terms or fixed effects: backfitting, solved directly at the knots."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from semimodels.arrays import Array, scale_rows
from semimodels.exceptions import IdentificationError
from semimodels.linalg import whitener
from semimodels.smoothing.binned import BinnedSmoother, Lattice
from semimodels.smoothing.span import Span


class KnotSystem:
    """The backfitting equations f = A (b - coupling f), for everything but the bandwidths.

    A is block-diagonal with each term's smoother, and b holds binned sums with the fixed
    effects projected out. The first term carries the level unless fixed effects do; the other
    terms average zero.
    """

    def __init__(self, span: Span, weights: Array | None) -> None:
        self.span, self.weights = span, weights
        self.own = [basis.gram(weights) for basis in span.bases]
        self.parts = span.parts[: len(span.bases)]
        self.coupled = len(span.bases) != 1 or span.effects is not None

    @cached_property
    def _full(self) -> Array:
        return self.span.gram(self.weights, self.own)

    @cached_property
    def _minor(self) -> Array:
        """A root of the generalised inverse of the minor fixed effects' Gram matrix."""
        start, dummies = self.span.smooth, self.span.dummies
        block = self._full[start:, start:].copy()
        if dummies:  # a level that the major factor explains is left with rounding error only
            mass = np.concatenate([np.bincount(d.indices, self.weights) for d in dummies])
            block *= np.outer(*[block.diagonal() > 1e-10 * mass] * 2)
        return whitener(block, 1e-10)

    @cached_property
    def _shift(self) -> Array:
        """The regression of the basis columns on the minor fixed effects."""
        start = self.span.smooth
        return self._minor @ (self._minor.T @ self._full[start:, :start])

    @property
    def absorbed(self) -> int:
        """The rank of the fixed effects."""
        return self.span.effects.rank + self._minor.shape[1] if self.span.effects else 0

    def reduce(self, sums: Array) -> Array:
        """Take the minor fixed effects out of sums over the span's columns."""
        start = self.span.smooth
        return sums[:start] - self._shift.T @ sums[start:] if self.span.dummies else sums

    def extend(self, curves: Array) -> Array:
        """The transpose of `reduce`."""
        return np.concatenate([curves, -self._shift @ curves]) if self.span.dummies else curves

    def minor_effects(self, sums: Array) -> Array:
        """The minor fixed effects of a fit without curves, as coefficients of the span."""
        out = np.zeros(sums.shape)
        if self.span.dummies:
            out[self.span.smooth :] = self._minor @ (self._minor.T @ sums[self.span.smooth :])
        return out

    @cached_property
    def gram(self) -> Array:
        return self.reduce(self._full)[:, : self.span.smooth]

    @cached_property
    def coupling(self) -> Array:
        out = self.gram.copy()
        for part, own in zip(self.parts, self.own):
            out[part, part] -= own.toarray()
        return out

    def confounded(self) -> int | None:
        """A term whose straight-line part the other terms or the fixed effects reproduce."""
        lines, owners, floors = [], [], []
        for term, (basis, part, own) in enumerate(zip(self.span.bases, self.parts, self.own)):
            grid = np.meshgrid(*((at - at[0]) / np.ptp(at) for at in basis.knots), indexing="ij")
            shapes = np.array([np.ones(grid[0].size), *(axis.ravel() for axis in grid)])
            for line in np.kron(shapes, np.eye(basis.curves))[bool(term or self.span.effects) :]:
                lines.append(np.zeros(self.span.smooth))
                lines[-1][part] = line
                owners.append(term)
                floors.append(1e-11 * (line @ (own @ line)))
        left = np.array(lines) @ self.gram @ np.array(lines).T
        for j, (term, floor) in enumerate(zip(owners, floors)):
            if left[j, j] <= floor:
                return term
            left = left - np.outer(left[j], left[j]) / left[j, j]
        return None

    def centre(self, term: int, maps: Array) -> Array:
        """Make a term's first curve average zero, if it should, in maps (..., K q, k)."""
        if not term and not self.span.effects:
            return maps
        level = np.arange(maps.shape[-2]) % self.span.bases[term].curves == 0
        mass = (self.own[term] @ level) * level
        return maps - level[:, None] * (mass @ maps / mass.sum())[..., None, :]

    def solve(self, maps: Array, coupling: Array) -> Array:
        """(I + maps coupling)^-1 maps."""
        try:
            return np.linalg.solve(np.eye(len(coupling)) + maps @ coupling, maps)
        except np.linalg.LinAlgError:
            raise IdentificationError("the smooth terms cannot be told apart") from None

    def inverse(self, maps: dict[int, Array]) -> Array:
        """The map T from b to f when only the terms in `maps` are fitted."""
        if not self.coupled:
            return maps[0]
        out = np.zeros(self.gram.shape)
        for term, block in maps.items():
            out[self.parts[term], self.parts[term]] = self.centre(term, block)
        used = np.ix_(*[np.flatnonzero(out.any(axis=1))] * 2)
        out[used] = self.solve(out[used], self.coupling[used])
        return out


class Backfit:
    """The smoother matrix S of binned terms and fixed effects together."""

    def __init__(self, system: KnotSystem, lattices: Sequence[Lattice], bws: Sequence[Array]):
        self.system, self.lattices, self.bws = system, lattices, bws
        self.span, self.weights, self.effects = system.span, system.weights, system.span.effects

    def _map(self, term: int, deriv: int = 0) -> Array:
        return BinnedSmoother(self.lattices[term], self.bws[term][None], deriv).matrices[0]

    @cached_property
    def _inverse(self) -> Array:
        return self.system.inverse({term: self._map(term) for term in range(len(self.bws))})

    def curve_map(self, term: int, deriv: int = 0) -> Array:
        """The map from sums over the span's columns to a term's curves at its knots."""
        system, part = self.system, self.system.parts[term]
        out = self._inverse[part]
        if deriv and system.coupled:
            partial = np.eye(len(self._inverse))[part] - system.coupling[part] @ self._inverse
            out = self._map(term, deriv) @ partial
        elif deriv:
            out = self._map(term, deriv)
        return system.extend(out.T).T

    @cached_property
    def _matrix(self) -> Array:
        """The map from sums over the span's columns to their coefficients."""
        if not self.span.dummies:
            return self._inverse
        minor = self.system.minor_effects(np.eye(self.span.size))
        return self.system.extend(self.system.extend(self._inverse.T).T) + minor

    def sums(self, values: Array) -> Array:
        return self.span.cross(values, self.weights)

    def coefficients(self, values: Array) -> Array:
        return self._matrix @ self.sums(values)

    def residuals(self, values: Array) -> Array:
        """(I - S) values."""
        centred = self.effects.demean(values) if self.effects else values - values.mean(axis=0)
        centred -= self.span.combine(self.coefficients(centred))
        return centred

    def effect_values(self, response: Array) -> tuple[Array, ...]:
        """The fitted value of each level of each fixed effect, in the caller's order of factors."""
        assert self.effects
        found = self.coefficients(response[:, None])
        out = [found[part, 0] for part in self.span.parts[len(self.bws) :]]
        major = self.effects.means(response[:, None]) - self.span.means @ found
        out.insert(self.effects.major, major[:, 0])
        return tuple(out)

    def transpose(self, values: Array) -> Array:
        """S' values."""
        out = self.span.combine(self._matrix.T @ self.span.cross(values))
        if self.effects:
            unweighted = scale_rows(values, None if self.weights is None else 1 / self.weights)
            out += unweighted - self.effects.demean(unweighted)
        return scale_rows(out, self.weights)

    @cached_property
    def diagonal(self) -> Array:
        out = self.span.quadratic(self._matrix) * (1 if self.weights is None else self.weights)
        return np.asarray(out + self.effects.diagonal if self.effects else out)

    @property
    def trace(self) -> float:
        return float(self.diagonal.sum())
