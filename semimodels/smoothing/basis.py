"""Linear binning: the matrix that interpolates from a lattice of knots to the rows."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse

from semimodels.arrays import Array, Matrix
from semimodels.smoothing.knots import locate


class Basis:
    """The (n, K q) matrix whose row i interpolates q curves at index_i and weights them by by_i.

    Columns run over the lattice in C order, and within a knot over the curves. Rows are held
    cell by cell, so that every product is one small dense product for each cell. An `order`
    that sorts a lone index saves that sorting.
    """

    def __init__(
        self, knots: Sequence[Array], index: Array, by: Array | None, order: Array | None = None
    ) -> None:
        self.knots, self.shape = tuple(knots), tuple(map(len, knots))
        self.rows, self.curves = len(index), 1 if by is None else 1 + by.shape[1]
        self.size = int(np.prod(self.shape)) * self.curves
        if order is None:
            cell = np.ravel_multi_index(list(map(locate, knots, index.T)), self.shape)
            order = np.argsort(cell.astype(np.uint16), kind="stable")
            filled = np.bincount(cell)
            z = index.T.take(order, axis=1)
        else:
            z = index.T.take(order, axis=1)
            filled = np.diff(z[0].searchsorted(knots[0][1:-1]), prepend=0, append=self.rows)
        cells = np.flatnonzero(filled)
        self.order, self.filled = order, filled[cells]
        self.local = np.empty((2 ** len(knots), self.curves, self.rows))
        hats = self.local[:, 0]
        for axis, (at, low) in enumerate(zip(knots, np.unravel_index(cells, self.shape))):
            share = z[axis] - np.repeat(at[low], self.filled)
            share /= np.repeat(at[low + 1] - at[low], self.filled)
            made = 2**axis
            np.multiply(hats[:made] if axis else 1, share, out=hats[made : 2 * made])
            np.subtract(hats[:made] if axis else 1, hats[made : 2 * made], out=hats[:made])
        if by is not None:
            np.multiply(hats[:, None], by.T.take(order, axis=1), out=self.local[:, 1:])
        self.local = self.local.reshape(-1, self.rows)
        steps = np.array(list(product((0, 1), repeat=len(knots))))[:, ::-1]
        corners = cells[:, None] + np.ravel_multi_index(tuple(steps.T), self.shape)
        self.columns = (corners[..., None] * self.curves + np.arange(self.curves)).reshape(len(cells), -1)

    def _cells(self) -> Iterator[tuple[int, Array, Array]]:
        """Yield each cell's number, its rows, and their entries; a large cell comes in pieces."""
        start, step = 0, 1 << 13
        for cell, stop in enumerate(self.filled.cumsum().tolist()):
            for low in range(start, stop, step):
                part = slice(low, min(low + step, stop))
                yield cell, self.order[part], self.local[:, part]
            start = stop

    def gram(self, weights: Array | None) -> Matrix:
        """B' W B, as a sparse matrix."""
        width = len(self.local)
        blocks = np.zeros((len(self.filled), width, width))
        for cell, rows, local in self._cells():
            blocks[cell] += (local.copy() if weights is None else local * weights.take(rows)) @ local.T
        at = np.repeat(self.columns, width), np.tile(self.columns, width).ravel()
        return sparse.csr_array((blocks.ravel(), at), shape=(self.size, self.size))

    def cross(self, values: Array) -> Array:
        """B' values, for (n, k) values."""
        out = np.empty((self.size, values.shape[1]))
        starts = self.filled.cumsum() - self.filled
        for column, target in zip(values.T, out.T):
            ordered = column.take(self.order)
            sums = [np.add.reduceat(ordered * local, starts) for local in self.local]
            target[:] = np.bincount(self.columns.T.ravel(), np.concatenate(sums), self.size)
        return out

    def quadratic(self, matrix: Array) -> Array:
        """The diagonal of B matrix B'."""
        blocks, out = matrix[self.columns[..., None], self.columns[:, None]], np.empty(self.rows)
        for cell, rows, local in self._cells():
            out[rows] = np.einsum("ji,ji->i", blocks[cell] @ local, local)
        return out

    def combine(self, values: Array) -> Array:
        """B values, for (K q, k) values."""
        blocks, out = values[self.columns], np.empty((values.shape[1], self.rows))
        for cell, rows, local in self._cells():
            out[:, rows] = blocks[cell].T @ local
        return out.T

    @cached_property
    def matrix(self) -> Matrix:
        """B itself, with the same number of entries in each row."""
        place = np.empty(self.rows, dtype=np.intp)
        place[self.order] = np.arange(self.rows)
        cell = np.repeat(np.arange(len(self.filled), dtype=np.int32), self.filled).take(place)
        data = np.ascontiguousarray(self.local.T).take(place, axis=0).ravel()
        columns = self.columns.astype(np.int32).take(cell, axis=0).ravel()
        starts = np.arange(0, len(data) + 1, len(self.local), dtype=np.int32)
        return sparse.csr_array((data, columns, starts), shape=(self.rows, self.size))
