"""Exact kernel-weighted sums in time linear in the rows, whatever the bandwidth.

In the coordinate u = (z - anchor) / bandwidth the kernel is a polynomial, so every sum is a
combination of the sums of u^m v over the window. Each window holds its anchor, and its sums are
accumulated outwards from there. Nothing is ever subtracted, so a sparse window beside a dense clump
keeps its digits, which differences of global running sums would lose.

The points that all windows of a piece share cost one matrix product; only the points near the
windows' edges need running sums.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from math import prod

import numpy as np
from scipy import sparse

from semimodels.arrays import Array
from semimodels.smoothing.layout import Edge, Layout

_LANES = 32  # at most


def _batches(sizes: Array, budget: int) -> list[slice]:
    """Runs of consecutive items that fit `budget` when padded, and waste little on the padding."""
    out, start, largest, total = [], 0, 0, 0
    for position, size in enumerate(sizes.tolist()):
        largest, total = size if size > largest else largest, total + size
        padded = largest * (position + 1 - start)
        if position > start and (padded > budget or padded > 1.3 * total + 4_000):
            out.append(slice(start, position))
            start, largest, total = position, size, size
    return [*out, slice(start, len(sizes))] if len(sizes) else []


def _shaped(buffer: Array, *shape: int) -> Array:
    return buffer[: prod(shape)].reshape(shape)


@dataclass(frozen=True)
class _Table:
    """Sums of u^m v. Those of target i are in row `where[i] + m * stride`."""

    sums: Array  # (rows, columns)
    where: Array  # (targets,), or (1,) if the targets share their sums
    stride: int
    order: int

    def read(self) -> Array:
        """(order, columns, targets)"""
        where = self.where.astype(np.intp)
        out = np.empty((self.order, len(where), self.sums.shape[1]))
        for m, part in enumerate(out):
            self.sums[m * self.stride :].take(where, axis=0, mode="clip", out=part)
        return np.ascontiguousarray(out.swapaxes(1, 2))

    def dot(self, weights: Array) -> Array:
        """Combine by `weights` (order, q, targets), where the columns are q blocks of k."""
        _, q, count = weights.shape
        sums = self.sums.reshape(q * len(self.sums), -1)
        starts = np.add.outer(np.arange(self.order) * q * self.stride, np.arange(q)).ravel()
        if len(self.where) == 1:
            return weights.reshape(-1, count).T @ sums[q * self.where + starts]
        # A sparse product picks, weights and adds in one pass.
        at = np.empty((2, len(starts), count), dtype=np.int32)
        at[0] = np.arange(count, dtype=np.int32)
        np.add(q * self.where, starts[:, None].astype(np.int32), out=at[1])
        return sparse.coo_array((weights.ravel(), at.reshape(2, -1)), (count, len(sums))) @ sums


class KernelSums(Layout):
    """Sums of K(u_j - t_i) u_j^r v_j over sources j, for each target i.

    u and t are the source and the target, measured in bandwidths from the target's anchor.
    """

    def _coordinate(self, z: Array, pieces: Array | slice) -> Array:
        u = z - self.anchor[pieces, None]
        u *= 1 / self.width[pieces, None]
        return u

    def _shared(self, edge: Edge, values: Array, order: int) -> Array:
        """Sums from the anchor to each piece's innermost position: (pieces, order, columns)."""
        tails = np.append(self.heads[1:], len(self.first)) - 1
        outset = edge.inner.take(np.arange(len(edge.inner)) - edge.step, mode="clip")
        outset[self.heads if edge.step > 0 else tails] = self.z.searchsorted(
            self.anchor[self.heads]
        )
        start, length = np.minimum(outset, edge.inner), np.abs(edge.inner - outset)

        cuts = -(-length // self.piece)
        piece = np.repeat(np.arange(len(cuts)), cuts)
        done = (np.arange(len(piece)) - np.repeat(cuts.cumsum() - cuts, cuts)) * self.piece
        start, length = start[piece] + done, np.minimum(length[piece] - done, self.piece)
        parts = np.empty((len(piece), order, values.shape[1]))
        for batch in _batches(length, self.piece // 16):
            count, longest = batch.stop - batch.start, length[batch].max()
            powers = np.empty((order, count, longest))
            if count == 1:
                rows = slice(start[batch.start], start[batch.start] + longest)
                z, v = self.z[None, rows], values[None, rows]
                powers[0] = 1
            else:
                index = start[batch, None] + np.minimum(np.arange(longest), length[batch, None] - 1)
                z, v = self.z.take(index), values.take(index, axis=0)
                powers[0] = np.arange(longest) < length[batch, None]
            u = self._coordinate(z, piece[batch])
            if (envelope := self.kernel.envelope(u)) is not None:
                powers[0] *= envelope
            for m in range(1, order):
                np.multiply(powers[m - 1], u, out=powers[m])
            np.matmul(powers.swapaxes(0, 1), v, out=parts[batch])

        sums = np.zeros((len(cuts), order, values.shape[1]))
        if len(piece):
            sums[cuts > 0] = np.add.reduceat(parts, (cuts.cumsum() - cuts)[cuts > 0])
        several = tails > self.heads
        for head, tail in zip(self.heads[several], tails[several]):
            outwards = sums[head : tail + 1][:: edge.step]
            np.cumsum(outwards, axis=0, out=outwards)
        return sums

    @np.errstate(over="ignore", invalid="ignore")  # padding can lie far away, but is never read
    def _to_edge(
        self, edge: Edge, values: Array, shared: Array, batch: slice, rows: slice, work: Array
    ) -> _Table:
        """Sums from the anchor to each target's end of the window."""
        base, sizes, inner = shared[batch], self.sizes[batch], edge.inner[batch]
        count, order, width = base.shape
        extent, pieces = int(edge.extent[batch].max()), np.arange(count, dtype=np.int32)

        def each_target(of_piece: Array) -> Array:
            return of_piece if count == 1 else np.repeat(of_piece, sizes)

        if not extent:
            return _Table(base.reshape(-1, width), each_target(order * pieces), 1, order)
        # Slot s of a piece holds its s-th source outwards, and slot 0 the shared sum. Slots are
        # dealt across lanes so that most of the running sum is whole-array additions, which are
        # many times faster than np.cumsum.
        bits = 3 + (extent > 200) + (extent > 3_000)
        lanes, blocks = 1 << bits, (extent >> bits) + 1
        index = np.arange(0, edge.step * lanes * blocks, edge.step)
        index = index + (inner - (edge.step > 0))[:, None]
        u = self._coordinate(self.z.take(index, mode="clip"), batch)
        u = u.reshape(-1, lanes).T.copy()
        terms = _shaped(work, lanes, order, count * blocks, width)
        spare = _shaped(work[terms.size :], count * blocks, lanes, width)
        values.take(index.reshape(-1, lanes), axis=0, mode="clip", out=spare)
        row = np.dtype((np.void, 8 * width))  # NumPy moves such a row as one item
        terms[:, 0].view(row)[:] = spare.view(row).swapaxes(0, 1)
        u = u[..., None] if width == 1 else np.repeat(u, width).reshape(lanes, -1, width)
        for m in range(1, order):
            np.multiply(terms[:, m - 1], u, out=terms[:, m])
        terms = terms.reshape(lanes, order, count, blocks, width)
        terms[0, :, :, 0] = base.transpose(1, 0, 2)
        totals = (np.ones(lanes) @ terms.reshape(lanes, -1)).reshape(terms.shape[1:])
        terms[0, :, :, 1:] += totals[:, :, :-1].cumsum(axis=2)
        for before, lane in pairwise(terms.reshape(lanes, -1)):
            lane += before

        slot = np.abs(edge.position[rows] - each_target(inner))
        where = (slot & (lanes - 1)) * (order * count * blocks)
        where += slot >> bits
        where += each_target(pieces * blocks)
        return _Table(terms.reshape(-1, width), where, count * blocks, order)

    def _tables(
        self, values: Array, powers: int
    ) -> Iterator[tuple[slice, Array, Iterator[_Table]]]:
        """Yield (targets, t, a table for each edge). Each table overwrites the one before."""
        order = powers + self.kernel.terms - 1
        shared = [self._shared(edge, values, order) for edge in self.edges]
        # Without running sums, a piece by itself is one matrix product, so join only small ones.
        moving = any(edge.extent.any() for edge in self.edges)
        if not moving and len(shared) == 2:
            shared = [shared[0] + shared[1]]
        loads = self.load + _LANES
        batches = _batches(loads, self.piece if moving else self.piece // 16)
        # Reused, since fresh memory for each batch costs as much as the sums themselves.
        most = max(loads[batch].max() * (batch.stop - batch.start) for batch in batches)
        work = np.empty((order + 1) * values.shape[1] * most * moving)
        for batch in batches:
            sizes = self.sizes[batch]
            rows = slice(self.first[batch.start], self.first[batch.start] + sizes.sum())
            anchor, width = self.anchor[batch], self.width[batch]
            if len(sizes) > 1:
                anchor, width = np.repeat(anchor, sizes), np.repeat(width, sizes)
            tables = (
                self._to_edge(edge, values, base, batch, rows, work)
                for edge, base in zip(self.edges, shared)
            )
            yield rows, (self.targets[rows] - anchor) * (1 / width), tables

    def __call__(self, values: Array, powers: int) -> Iterator[tuple[slice, Array, Array]]:
        """Yield (targets, t, sums) for `values` of shape (columns, sources).

        `sums[r, k, i]` is the sum with power r < `powers` of column k at target i.
        """
        for rows, t, tables in self._tables(np.ascontiguousarray(values.T), powers):
            sides = list(map(_Table.read, tables))
            whole, polynomial = reduce(np.add, sides[:2]), self.kernel.polynomial(t)
            sums = np.empty((powers, len(values), len(t)))
            for r, out in enumerate(sums):
                if whole.shape[-1] == 1:
                    np.matmul(whole[r : r + len(polynomial), :, 0].T, polynomial, out=out)
                else:
                    np.einsum("mi,mki->ki", polynomial, whole[r : r + len(polynomial)], out=out)
            if len(sides) == 3:
                left = sides[0] + sides[2]
                sums += 2 * (left[1:] - t * left[:-1])
            yield rows, t, sums

    def subtract(self, values: Array, weights: Array, powers: int, out: Array) -> None:
        """Take from `out` (k, targets) the sums, combined by each target's own `weights`.

        `values` is (q blocks of k columns, sources) and `weights` is (powers * q, targets).
        Folding the weights into the kernel first saves a pass over the columns.
        """
        for rows, t, tables in self._tables(values.T.copy(), powers):
            own = weights[:, rows].reshape(powers, -1, len(t))
            folded = [_fold(self.kernel.polynomial(t), own)] * 2
            if len(self.edges) == 3:
                kink = _fold(np.array([-2 * t, np.full(len(t), 2.0)]), own)
                folded = [folded[0] + kink, folded[1], kink]
            out[:, rows] -= reduce(operator.iadd, map(_Table.dot, tables, folded)).T


def _fold(polynomial: Array, own: Array) -> Array:
    """Each target's product of a polynomial (terms, targets) with q others (powers, q, targets)."""
    out = np.empty((len(polynomial) + len(own) - 1, *own.shape[1:]))
    np.multiply(polynomial[:, None], own[0], out=out[: len(polynomial)])
    out[len(polynomial) :] = 0
    for r in range(1, len(own)):
        out[r : r + len(polynomial)] += polynomial[:, None] * own[r]
    return out
