"""Exact kernel-weighted sums in time linear in the rows, whatever the bandwidth.

Targets are grouped into stretches shorter than a bandwidth, and the first target of a group is
its anchor. In the coordinate u = (z - anchor) / bandwidth the kernel is a polynomial, so every
sum is a combination of the sums of u^m v over the window. Each window holds its anchor, and its
sums are accumulated outwards from there. Nothing is ever subtracted, so a sparse window beside a
dense clump keeps its digits, which differences of global running sums would lose.

A group is cut into cache-sized pieces. The points that all windows of a piece share cost one
matrix product; only the points near the windows' edges need running sums.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from semimodels.arrays import Array, chunks, distinct
from semimodels.smoothing.kernels import Kernel

_GROUP_WIDTH = 0.8  # in bandwidths; below 1 so that the anchor has weight in every window
_SMOOTH_WIDTH = 2.4  # the Gaussian's anchor is in the middle of its group
_PIECE = 16_384
_LANES = 32  # at most


def _batches(sizes: Array, budget: int) -> list[slice]:
    """Runs of consecutive items that fit `budget` when padded, and waste little on the padding."""
    out, start, largest, total = [], 0, 0, 0
    for position, size in enumerate(sizes.tolist()):
        largest, total = size if size > largest else largest, total + size
        padded = largest * (position + 1 - start)
        if position > start and (padded > budget or padded > 1.3 * total + 2_000):
            out.append(slice(start, position))
            start, largest, total = position, size, size
    return [*out, slice(start, len(sizes))] if len(sizes) else []


def _shaped(buffer: Array, *shape: int) -> Array:
    return buffer[: prod(shape)].reshape(shape)


def _groups(targets: Array, widths: Array, width: float) -> Array:
    """The first target of each run that has one bandwidth and spans under `width` of them."""
    origin, runs = targets[len(targets) // 2], np.flatnonzero(widths[1:] != widths[:-1]) + 1
    step = width * widths[0]
    if not len(runs) and np.spacing(abs(origin)) * 1e3 < step > 64 * (
        targets[-1] - targets[0]
    ) / len(targets):
        edges = np.arange(
            np.ceil((targets[0] - origin) / step), (targets[-1] - origin) / step + 1e-9
        )
        return np.unique(np.append(targets.searchsorted(origin + step * edges), 0) % len(targets))
    cell = np.floor((targets - origin) / (width * widths))
    return np.unique(np.concatenate([[0], runs, np.flatnonzero(cell[1:] != cell[:-1]) + 1]))


def _search(z: Array, bounds: Array) -> Array:
    """`np.searchsorted` for nearly sorted bounds, over only the part of z that each chunk needs."""
    out = np.empty(len(bounds), dtype=np.int32)
    parts = list(chunks(len(bounds), 128))
    starts = [part.start for part in parts]
    ends = (
        z.searchsorted(end.reduceat(bounds, starts)).tolist() for end in (np.minimum, np.maximum)
    )
    for part, low, high in zip(parts, *ends):
        np.add(z[low:high].searchsorted(bounds[part]), low, out=out[part])
    return out


@dataclass(frozen=True)
class _Edge:
    """One end of the windows."""

    step: int  # +1 if it lies right of the anchor, -1 if left
    position: Array  # (targets,) index of the first source right of this end
    inner: Array  # (pieces,) the position nearest to the anchor
    extent: Array  # (pieces,) how far the position moves within the piece


class KernelSums:
    """Sums of K(u_j - t_i) u_j^r v_j over sources j, for each target i.

    `z` and `targets` are sorted, and `widths` has a bandwidth for each target. u and t are the
    source and the target, measured in bandwidths from an anchor near the target.
    """

    def __init__(self, z: Array, targets: Array, widths: Array, kernel: Kernel) -> None:
        self.z, self.targets, self.kernel = z, targets, kernel
        smooth = kernel.name == "gaussian"  # no sharp edge, so a whole group shares one window
        groups = _groups(targets, widths, _SMOOTH_WIDTH if smooth else _GROUP_WIDTH)
        anchors, even = targets[groups], (widths[groups] == widths[0]).all()
        if smooth:
            sizes = np.diff(groups, append=len(targets))
            lasts, reach = targets[groups + sizes - 1], kernel.reach * widths[groups]
            positions = [
                np.repeat(z.searchsorted(end), sizes) for end in (anchors - reach, lasts + reach)
            ]
            anchors = anchors + (lasts - anchors) / 2
        else:
            reach = kernel.reach * (widths[:1] if even else widths)
            right = _search(z, targets + reach)
            if reach.min() < np.spacing(max(-targets[0], targets[-1])):
                right = np.maximum(right, z.searchsorted(targets, "right"))
            # With one width, j is left of i's window exactly when i is right of j's.
            mirror = even and targets is z
            left = (
                np.bincount(right, minlength=len(z))[: len(z)].cumsum(dtype=np.int32)
                if mirror
                else _search(z, targets - reach)
            )
            positions = [left, right] + (
                [_search(z, targets)] if kernel.name == "triangular" else []
            )

        # Pieces are cut on a sample of the targets, which is near enough.
        stride = max(_PIECE // 128, 1) if even and len(targets) > 8 * _PIECE else 1
        sample = np.arange(0, len(targets), stride)
        cost = sum((at[::stride] for at in positions), sample) // (3 * _PIECE)
        cuts = sample[1:][cost[1:] != cost[:-1]]
        jumps = sample[1:][np.diff(cost) > 1] if stride > 1 else sample[:0]
        cuts = np.concatenate([groups, cuts, (jumps[:, None] - np.arange(stride)).ravel()])
        self.first = first = distinct(np.sort(cuts))
        self.sizes = np.append(first[1:], len(targets)) - first
        last = first + self.sizes - 1
        group = groups.searchsorted(first, "right") - 1
        self.anchor, self.width = anchors[group], widths[first]
        self.heads = first.searchsorted(groups)  # the first piece of each group
        self.edges = [
            _Edge(step, at, at[first if step > 0 else last], at[last] - at[first])
            for step, at in zip((-1, 1, 1), positions)
        ]
        self.load = np.max([self.sizes, *(edge.extent for edge in self.edges)], axis=0)

    def _coordinate(self, z: Array, pieces: Array | slice) -> Array:
        u = z - self.anchor[pieces, None]
        u /= self.width[pieces, None]
        return u.clip(-10, 10, out=u)  # padding can be far away; keep its powers finite

    def _shared(self, edge: _Edge, values: Array, order: int) -> Array:
        """Sums from the anchor to each piece's innermost position: (pieces, order, columns)."""
        tails = np.append(self.heads[1:], len(self.first)) - 1
        outset = edge.inner.take(np.arange(len(edge.inner)) - edge.step, mode="clip")
        outset[self.heads if edge.step > 0 else tails] = self.z.searchsorted(
            self.anchor[self.heads]
        )
        start, length = np.minimum(outset, edge.inner), np.abs(edge.inner - outset)

        cuts = -(-length // (2 * _PIECE))
        piece = np.repeat(np.arange(len(cuts)), cuts)
        done = (np.arange(len(piece)) - np.repeat(cuts.cumsum() - cuts, cuts)) * 2 * _PIECE
        start, length = start[piece] + done, np.minimum(length[piece] - done, 2 * _PIECE)
        parts = np.empty((len(piece), order, len(values)))
        for batch in _batches(length, _PIECE // 8):
            count, longest = batch.stop - batch.start, length[batch].max()
            powers = np.empty((order, count, longest))
            if count == 1:
                rows = slice(start[batch.start], start[batch.start] + longest)
                z, v = self.z[None, rows], values[:, None, rows]
                powers[0] = 1
            else:
                index = start[batch, None] + np.arange(longest)
                z, v = self.z.take(index, mode="clip"), values.take(index, axis=1, mode="clip")
                powers[0] = np.arange(longest) < length[batch, None]
            u = self._coordinate(z, piece[batch])
            if (envelope := self.kernel.envelope(u)) is not None:
                powers[0] *= envelope
            for m in range(1, order):
                np.multiply(powers[m - 1], u, out=powers[m])
            np.matmul(powers.transpose(1, 0, 2), v.transpose(1, 2, 0), out=parts[batch])

        sums = np.zeros((len(cuts), order, len(values)))
        if len(piece):
            sums[cuts > 0] = np.add.reduceat(parts, (cuts.cumsum() - cuts)[cuts > 0])
        several = tails > self.heads
        for head, tail in zip(self.heads[several], tails[several]):
            outwards = sums[head : tail + 1][:: edge.step]
            np.cumsum(outwards, axis=0, out=outwards)
        return sums

    def _to_edge(
        self,
        edge: _Edge,
        values: Array,
        shared: Array,
        batch: slice,
        rows: slice,
        work: Array,
        out: Array,
    ) -> Array:
        """Sums from the anchor to each target's end of the window: (order, columns, targets)."""
        base = shared[batch].transpose(1, 2, 0)
        sizes, inner = self.sizes[batch], edge.inner[batch]
        extent = int(edge.extent[batch].max())
        if not extent:
            return base if len(sizes) == 1 else np.repeat(base, sizes, axis=2)
        # Slot s of a piece holds its s-th source outwards, and slot 0 the shared sum. Slots are
        # dealt across lanes so that most of the running sum is whole-array additions, which are
        # many times faster than np.cumsum.
        count, bits = len(sizes), 3 + (extent > 200) + (extent > 3_000)
        lanes, blocks = 1 << bits, (extent >> bits) + 1
        slots = np.arange(blocks * lanes).reshape(blocks, 1, lanes).T
        index = (inner - (edge.step > 0))[:, None] + edge.step * slots
        u = self._coordinate(self.z.take(index, mode="clip"), batch)
        terms = _shaped(out, len(base), len(values), lanes, count, blocks)
        values.take(index, axis=1, mode="clip", out=terms[0])
        for m in range(1, len(base)):
            np.multiply(terms[m - 1], u, out=terms[m])
        terms[:, :, 0, :, 0] = base
        terms = terms.reshape(-1, lanes, count * blocks)
        totals = (np.ones(lanes) @ terms).reshape(-1, count, blocks)
        sums = _shaped(work, lanes, *totals.shape)
        sums[0, ..., 0] = 0
        np.cumsum(totals[..., :-1], axis=2, out=sums[0, ..., 1:])
        sums = sums.reshape(lanes, len(terms), -1)
        before = sums[0]
        for term, lane in zip(terms.transpose(1, 0, 2), sums):
            before = np.add(before, term, out=lane)

        slot = np.abs(edge.position[rows] - (inner if count == 1 else np.repeat(inner, sizes)))
        where = (slot & (lanes - 1)) * totals.size + (slot >> bits)
        if count > 1:
            where += np.repeat(np.arange(count) * blocks, sizes)
        found = _shaped(out, len(terms), len(where))
        for row, target in enumerate(found):
            work[row * count * blocks :].take(where, out=target, mode="clip")
        return found.reshape(len(base), len(values), -1)

    def _moments(
        self, values: Array, powers: int
    ) -> Iterator[tuple[slice, Array, Array, Array | None]]:
        """Yield (targets, t, the window's sums of u^m v, those of its left half if needed).

        The sums are (order, columns, targets), or (order, columns, 1) if the targets share them.
        """
        shared = [self._shared(edge, values, powers + self.kernel.terms - 1) for edge in self.edges]
        # Without running sums, a piece by itself is one matrix product, so join only small ones.
        moving = any(edge.extent.any() for edge in self.edges)
        batches = _batches(self.load + _LANES, _PIECE if moving else _PIECE // 8)
        # Reused, since fresh memory for each batch costs as much as the sums themselves.
        most = min(
            max(self.load.max() + _LANES, _PIECE), len(self.load) * (self.load.max() + _LANES)
        )
        work, *outputs = np.empty((1 + len(shared), shared[0][0].size * most))
        for batch in batches:
            sizes = self.sizes[batch]
            rows = slice(self.first[batch.start], self.first[batch.start] + sizes.sum())
            anchor, width = self.anchor[batch], self.width[batch]
            if len(sizes) > 1:
                anchor, width = np.repeat(anchor, sizes), np.repeat(width, sizes)
            left, right, *middle = (
                self._to_edge(edge, values, base, batch, rows, work, out)
                for edge, base, out in zip(self.edges, shared, outputs)
            )
            whole = np.add(left, right, out=right if self.edges[1].extent[batch].any() else None)
            yield (
                rows,
                (self.targets[rows] - anchor) / width,
                whole,
                left + middle[0] if middle else None,
            )

    def __call__(self, values: Array, powers: int) -> Iterator[tuple[slice, Array, Array]]:
        """Yield (targets, t, sums) for `values` of shape (columns, sources).

        `sums[r, k, i]` is the sum with power r < `powers` of column k at target i.
        """
        for rows, t, whole, left in self._moments(values, powers):
            polynomial = self.kernel.polynomial(t)
            sums = np.array(
                [_contract(polynomial, whole[r : r + len(polynomial)]) for r in range(powers)]
            )
            yield rows, t, sums if left is None else sums + 2 * (left[1:] - t * left[:-1])

    def combine(self, values: Array, weights: Array, powers: int) -> Iterator[tuple[slice, Array]]:
        """Yield (targets, the sums combined by each target's own `weights`).

        `values` has q blocks of k columns, `weights` is (powers * q, targets), and the result is
        (k, targets). Folding the weights into the kernel first saves a pass over the columns.
        """
        for rows, t, whole, left in self._moments(values, powers):
            own, polynomial = (
                weights[:, rows].reshape(powers, -1, len(t)),
                self.kernel.polynomial(t),
            )
            folded = np.zeros((len(whole), *own.shape[1:]))
            for r in range(powers):
                folded[r : r + len(polynomial)] += polynomial[:, None] * own[r]
            out = _contract(folded, whole)
            if left is not None:
                out += 2 * _contract(own, left[1:] - t * left[:-1])
            yield rows, out


def _contract(weights: Array, sums: Array) -> Array:
    """Sum over all but the last axis of `weights`, leaving (columns, targets)."""
    weights = weights.reshape(-1, weights.shape[-1])
    sums = sums.reshape(len(weights), -1, sums.shape[-1])
    return (
        sums[..., 0].T @ weights if sums.shape[-1] == 1 else np.einsum("mi,mki->ki", weights, sums)
    )
