"""Local polynomials at the knots of a lattice, from binned sums and for many bandwidths at once.

The kernel weights are interpolated between knots, but the regressors are the rows' own values.
So a linear function is reproduced exactly, and a huge bandwidth gives least squares exactly.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import product
from math import comb, factorial, prod

import numpy as np

from semimodels.arrays import Array, Matrix
from semimodels.linalg import solve_many
from semimodels.smoothing.kernels import Kernel
from semimodels.smoothing.windows import widen

Power = tuple[int, ...]


def _powers(dimensions: int, degree: int) -> list[Power]:
    every = product(range(degree + 1), repeat=dimensions)
    return sorted((power for power in every if sum(power) <= degree), key=sum)


class Lattice:
    """What the local fits of one term need to know about its rows, whatever the bandwidth.

    `gram` is B'WB for the term's basis B, and `needed` is the least half-width at each knot of
    each axis. A surface's kernel is raised by `floor`, so that an empty window borrows a plane
    from the rest of the data.
    """

    def __init__(
        self,
        knots: Sequence[Array],
        gram: Matrix,
        needed: Sequence[Array],
        kernel: Kernel,
        degree: int,
        floor: float = 0.0,
    ) -> None:
        self.gram, self.needed, self.kernel, self.floor = gram, needed, kernel, floor
        self.degree, self.shape = degree, tuple(map(len, knots))
        self.count = prod(self.shape)
        self.curves = q = gram.shape[0] // self.count
        self.lengths = np.array([at[-1] - at[0] for at in knots])
        self.offsets = [(at - at[:, None]) / length for at, length in zip(knots, self.lengths)]
        self.powers = _powers(len(knots), degree)
        # Each entry of the Gram matrix links a curve at one knot to a curve at a neighbour.
        row = np.repeat(np.arange(gram.shape[0]), np.diff(gram.indptr))
        (self.knot, self.curve), (other, self.other_curve) = divmod(row, q), divmod(gram.indices, q)
        self.pairs = list(zip(*(np.unravel_index(k, self.shape) for k in (self.knot, other))))
        steps = [offsets[pair] for offsets, pair in zip(self.offsets, self.pairs)]
        slot = row * q + self.other_curve
        terms = (prod((s**j for s, j in zip(steps, p) if j), start=gram.data) for p in self.powers)
        self.moments = np.stack([np.bincount(slot, t, self.count * q * q) for t in terms], axis=1)


class BinnedSmoother:
    """The maps A from binned sums B'Wv to curves at the knots, one for each row of `bws`."""

    def __init__(self, lattice: Lattice, bws: Array, deriv: int = 0) -> None:
        self.lattice, self.batch = lattice, len(bws)
        self.filters = []  # for each axis, (power, bandwidth, target, source)
        for offsets, length, needed, bw in zip(
            lattice.offsets, lattice.lengths, lattice.needed, bws.T
        ):
            widths = widen(bw[:, None], needed, lattice.kernel)
            filters = np.empty((2 * lattice.degree + 1, len(bws), *offsets.shape))
            np.add(
                lattice.kernel(offsets * (length / widths)[..., None]),
                lattice.floor,
                out=filters[0],
            )
            for power in range(1, len(filters)):
                np.multiply(filters[power - 1], offsets, out=filters[power])
            self.filters.append(filters)

        powers, q = lattice.powers, lattice.curves
        size, systems = len(powers) * q, len(bws) * lattice.count
        sums = self._convolve(lattice.moments, 2 * lattice.degree)
        sums = {key: value.reshape(systems, q, q, -1).T for key, value in sums.items()}
        transposed = np.zeros((len(powers), q, len(powers), q, systems))
        for (s, regressor), (j, part) in product(enumerate(powers), repeat=2):
            if factor := prod(map(comb, regressor, part)):
                for r, weight in enumerate(powers):
                    key = tuple(a + b - c for a, b, c in zip(weight, regressor, part))
                    transposed[s, :, r] += factor * sums[key][j]
        unit = np.zeros((size, q, systems))
        unit[deriv * q + np.arange(q), np.arange(q)] = (
            factorial(deriv) / lattice.lengths[0] ** deriv
        )
        solution = solve_many(transposed.reshape(size, size, systems), unit)
        # (power, bandwidth, knot, curve fitted, curve summed)
        self.weights = solution.reshape(len(powers), q, q, len(bws), -1).transpose(0, 3, 4, 2, 1)

    def _convolve(self, values: Array, degree: int) -> dict[Power, Array]:
        """Kernel sums of (K, ...) values times each power of the offset, one axis at a time."""
        found: dict[Power, Array] = {(): values[None]}
        for axis, filters in enumerate(self.filters):
            before, length = prod(self.lattice.shape[:axis]), self.lattice.shape[axis]
            found = {
                (*key, power): filters[power, :, None] @ part.reshape(len(part), before, length, -1)
                for key, part in found.items()
                for power in range(degree - sum(key) + 1)
            }
        return found

    def apply(self, sums: Array) -> Array:
        """A sums: (K q, k) to (bandwidths, K q, k)."""
        lattice = self.lattice
        found = self._convolve(sums, lattice.degree)
        shape = (self.batch, lattice.count, lattice.curves, -1)
        multiply = np.multiply if lattice.curves == 1 else np.matmul
        parts = (multiply(w, found[p].reshape(shape)) for w, p in zip(self.weights, lattice.powers))
        return np.reshape(sum(parts), (self.batch, *sums.shape))

    def trace(self) -> Array:
        """The trace of each smoother B A B'W."""
        lattice, out = self.lattice, np.zeros(self.batch)
        near = [f[: lattice.degree + 1, :, *pair] for f, pair in zip(self.filters, lattice.pairs)]
        for weights, power in zip(self.weights, lattice.powers):
            entries = weights[:, lattice.knot, lattice.curve, lattice.other_curve]
            out += prod((f[j] for f, j in zip(near, power)), start=entries) @ lattice.gram.data
        return out

    @cached_property
    def matrices(self) -> Array:
        """A in full: (bandwidths, K q, K q)."""
        lattice, q = self.lattice, self.lattice.curves
        position = np.unravel_index(np.arange(lattice.count), lattice.shape)
        # (bandwidth, target knot, source on this axis, power)
        factors = [
            filters[list(powers)][:, :, at].transpose(1, 2, 3, 0)
            for filters, powers, at in zip(self.filters, zip(*lattice.powers), position)
        ]
        left = np.ones((self.batch, lattice.count, 1, len(lattice.powers)))
        for factor in factors[:-1]:
            left = (left[:, :, :, None] * factor[:, :, None]).reshape(
                *left.shape[:2], -1, left.shape[3]
            )
        weights = self.weights.transpose(1, 2, 3, 0, 4)
        if len(factors) == 1:
            out = factors[0][:, :, None] @ weights
        else:  # a surface has one curve
            out = (left * weights[..., 0]) @ factors[-1].transpose(0, 1, 3, 2)
        return out.reshape(self.batch, lattice.count * q, -1)
