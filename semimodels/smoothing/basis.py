"""Linear binning: the matrix that interpolates from a lattice of knots to the rows."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse

from semimodels.arrays import Array, Matrix, inverse_order, scale_rows, take
from semimodels.linalg import row_products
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
        self.columns = (corners[..., None] * self.curves + np.arange(self.curves)).reshape(
            len(cells), -1
        )

    @cached_property
    def _pieces(self) -> list[tuple[int, slice]]:
        """Each cell's number and its run of sorted rows; a large cell comes in several."""
        ends, step = self.filled.cumsum().tolist(), 1 << 13
        runs = enumerate(zip([0, *ends], ends))
        return [
            (cell, slice(low, min(low + step, stop)))
            for cell, (start, stop) in runs
            for low in range(start, stop, step)
        ]

    def _thin(self, products: int) -> bool:
        """Whether so many products a row cost less on all rows at once than cell by cell."""
        return products * self.rows < 1_000 * len(self.filled)

    def _by_cell(self, values: Array) -> Array:
        """Sums over each cell's rows, along the last axis."""
        return np.add.reduceat(values, self.filled.cumsum() - self.filled, axis=-1)

    def _by_row(self, blocks: Array) -> Array:
        """Each row's product of its own weights with its cell's block (width, k), as (k, n)."""
        if self._thin(2 * blocks[0].size):
            return np.einsum("kji,ji->ki", np.repeat(blocks.T, self.filled, axis=2), self.local)
        out = np.empty((blocks.shape[2], self.rows))
        for cell, run in self._pieces:
            np.matmul(blocks[cell].T, self.local[:, run], out=out[:, run])
        return out

    def gram(self, weights: Array | None) -> Matrix:
        """B' W B, as a sparse matrix."""
        width, ordered = len(self.local), take(weights, self.order)
        if self._thin(width**2):
            blocks = self._by_cell(scale_rows(self.local.T, ordered).T[:, None] * self.local).T
        else:
            blocks = np.zeros((len(self.filled), width, width))
            for cell, run in self._pieces:
                local = self.local[:, run]
                blocks[cell] += row_products(scale_rows(local.T, take(ordered, run)).T, local)
        at = np.repeat(self.columns, width), np.tile(self.columns, width).ravel()
        return sparse.csr_array((blocks.ravel(), at), shape=(self.size, self.size))

    def _in_order(self, values: Array) -> Iterable[Array]:
        """The columns of (n, k) values with their rows cell by cell, in blocks (some, n)."""
        if not (self.order[1:] < self.order[:-1]).any():
            return [values.T]
        # The copy brings a column into cache.
        return (column.copy().take(self.order, mode="clip")[None] for column in values.T)

    def cross(self, values: Array, weights: Array | None = None) -> Array:
        """B' W values, for (n, k) values."""
        local = self.local
        if weights is not None and values.size:
            local = local * weights.take(self.order)
        sums, start = np.zeros((len(self.filled), len(local), values.shape[1])), 0
        for block in self._in_order(values):
            own, start = sums[..., start : start + len(block)], start + len(block)
            if self._thin(len(local) * len(block)):
                own[:] = self._by_cell(block[:, None] * local).T
            else:
                for cell, run in self._pieces:
                    own[cell] += row_products(local[:, run], block[:, run])
        out = np.zeros((self.size, values.shape[1]))
        for columns, corner in zip(self.columns.T, sums.swapaxes(0, 1)):
            out[columns] += corner
        return out

    def group_sums(self, factor: Array, groups: Array) -> Array:
        """The rows of B times `factor`, summed within groups coded 0, 1, ..."""
        out = np.zeros((self.size, int(groups.max()) + 1))
        factor, groups = factor.take(self.order), groups.take(self.order)
        for cell, run in self._pieces:
            for column, local in zip(self.columns[cell], self.local[:, run] * factor[run]):
                out[column] += np.bincount(groups[run], local, out.shape[1])
        return out.T

    def quadratic(self, matrix: Array) -> Array:
        """The diagonal of B matrix B'."""
        blocks, out = matrix[self.columns[..., None], self.columns[:, None]], np.empty(self.rows)
        out[self.order] = np.einsum("ji,ji->i", self._by_row(blocks), self.local)
        return out

    def combine(self, values: Array) -> Array:
        """B values, for (K q, k) values."""
        out = self._by_row(values[self.columns])
        for row in out:
            row[self.order] = row.copy()
        return out.T

    @cached_property
    def matrix(self) -> Matrix:
        """B itself, with the same number of entries in each row."""
        place = inverse_order(self.order)
        cell = np.repeat(np.arange(len(self.filled), dtype=np.int32), self.filled).take(place)
        data = np.ascontiguousarray(self.local.T).take(place, axis=0).ravel()
        columns = self.columns.astype(np.int32).take(cell, axis=0).ravel()
        starts = np.arange(0, len(data) + 1, len(self.local), dtype=np.int32)
        return sparse.csr_array((data, columns, starts), shape=(self.rows, self.size))
