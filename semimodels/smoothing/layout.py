"""Where each kernel window begins and ends, for targets cut into cache-sized pieces.

Targets are grouped around anchors. An anchor is a target that has weight in every window of its
group, so a local fit is well conditioned in the distance from it. Large groups are cut into pieces.
"""

from dataclasses import dataclass

import numpy as np

from semimodels.arrays import Array, chunks, distinct
from semimodels.smoothing.kernels import Kernel

_GROUP_WIDTH = 0.8  # in bandwidths; below 1 so that the anchor has weight in every window
_SMOOTH_WIDTH = 2.4  # the Gaussian's anchor is in the middle of its group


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


def _pair_up(targets: Array, widths: Array, starts: Array) -> tuple[Array, Array]:
    """Join each even group to the next, whose anchor serves both, where that is near enough.

    Returns the first target of each group, and its anchor.
    """
    left, right = starts[:-1:2], starts[1::2]
    near = targets[right] - targets[left] < (_GROUP_WIDTH + 0.05) * widths[left]
    joined = 2 * np.flatnonzero(near & (widths[left] == widths[right]))
    return np.delete(starts, joined + 1), targets[np.delete(starts, joined)]


def _search(z: Array, bounds: Array) -> Array:
    """`np.searchsorted` for nearly sorted bounds, by merging each chunk with its part of z."""
    out = np.empty(len(bounds), dtype=np.int32)
    for part in chunks(len(bounds), 4):
        wanted = bounds[part]
        low, high = z.searchsorted([wanted.min(), wanted.max()])
        if high - low > 2 * len(wanted) or (wanted[1:] < wanted[:-1]).any():
            out[part] = low + z[low:high].searchsorted(wanted)
        else:
            order = np.concatenate([wanted, z[low:high]]).argsort(kind="stable")
            out[part] = np.flatnonzero(order < len(wanted)) - np.arange(-low, len(wanted) - low)
    return out


@dataclass(frozen=True)
class Edge:
    """One end of the windows."""

    step: int  # +1 if it lies right of the anchor, -1 if left
    position: Array  # (targets,) index of the first source right of this end
    inner: Array  # (pieces,) the position nearest to the anchor
    extent: Array  # (pieces,) how far the position moves within the piece


class Layout:
    """The pieces of sorted `targets`, which have bandwidths `widths`, among sorted sources `z`."""

    piece = 32_768  # about the most targets in a piece

    def __init__(self, z: Array, targets: Array, widths: Array, kernel: Kernel) -> None:
        self.z, self.targets, self.kernel = z, targets, kernel
        smooth = kernel.name == "gaussian"  # no sharp edge, so a whole group shares one window
        groups = _groups(targets, widths, _SMOOTH_WIDTH if smooth else _GROUP_WIDTH)
        anchors, even = targets[groups], (widths[groups] == widths[0]).all()
        if smooth:
            sizes = np.diff(groups, append=len(targets))
            lasts, reach = targets[groups + sizes - 1], kernel.reach * widths[groups]
            positions = [
                np.repeat(z.searchsorted(end).astype(np.int32), sizes)
                for end in (anchors - reach, lasts + reach)
            ]
            anchors = anchors + (lasts - anchors) / 2
        else:
            reach = kernel.reach * (widths[:1] if even else widths)
            if kernel.name != "triangular":  # its kink must lie right of the anchor
                groups, anchors = _pair_up(targets, widths, groups)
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
        stride = max(self.piece // 256, 1) if even and len(targets) > 2 * self.piece else 1
        sample = np.arange(0, len(targets), stride)
        cost = sum((at[::stride] for at in positions), sample) // (3 * self.piece)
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
            Edge(step, at, at[first if step > 0 else last], at[last] - at[first])
            for step, at in zip((-1, 1, 1), positions)
        ]
        self.load = np.max([self.sizes, *(edge.extent for edge in self.edges)], axis=0)
