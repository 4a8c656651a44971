"""Local influence and case deletion under empirical likelihood, for every model."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from semimodels.arrays import Array, chunks, inverse_order, or_ones, scale_rows, times
from semimodels.emplike.profile import find_peak
from semimodels.inference.moments import Moments
from semimodels.inference.scores import Pieces
from semimodels.linalg import group_sums, whitener

_REFINED = 50  # the most displacements that are taken from the likelihood itself
_NEGLIGIBLE = 0.02  # below this, the quadratic approximation is good to a few per cent


def _squares(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows)


def weight_derivatives(part: Moments, matrix: Array | None = None) -> Array:
    """The derivative of theta in each row's weight, (n, k), times any `matrix`."""
    peak, r = part.peak, part.equations.size
    response = -peak.response if matrix is None else -peak.response @ matrix
    return part.equations.project_scores(peak.theta, peak.point[:r], response)


def displacement(part: Moments, theta: Array) -> float:
    """Twice the log likelihood that is lost by moving from the estimate to theta."""
    return float(np.maximum(part.equations.dual(theta).statistic - part.peak.statistic, 0))


def solve_without(part: Moments, rows: Array, total: int) -> Array:
    """theta without one copy of a lone row, or all copies of several, among `total` labelled."""
    equations, gone = part.equations, np.isin(np.arange(total)[part.rows], rows)
    if not gone.any():
        return part.peak.theta
    counts = or_ones(equations.counts, len(gone))
    counts = counts - gone * (1 if len(rows) == 1 else counts)
    kept = np.flatnonzero(counts)
    return find_peak(equations.resample(kept, counts[kept]), part.peak.theta).theta


def group_steps(part: Moments, codes: Array) -> Array:
    """How far theta falls when each group of rows is deleted, (groups, k)."""
    counts = part.equations.counts
    if part.deletion is None:
        sums = group_sums(weight_derivatives(part), codes, counts)
    else:
        sums = group_sums(scale_rows(part.deletion(), 1 - part.leverage()), codes, counts)
    if part.root is None:
        return sums
    size, root = sums.shape[1], part.root
    lost = np.stack([group_sums(scale_rows(root, c), codes, counts) for c in root.T], axis=1)
    for block in chunks(len(sums), size * size):
        left = np.linalg.pinv(np.eye(size) - lost[block], 1e-10, hermitian=True)
        sums[block] = (left @ sums[block, :, None])[..., 0]
    return sums


class LocalInfluence:
    """Cook's curvature matrix F = U U', averaged over `parts`, with U held in blocks.

    `units` maps the labelled rows to the units that are perturbed: themselves, or clusters.
    """

    def __init__(self, parts: Sequence[Moments], rows: int, units: Array | None = None) -> None:
        self.parts, self.units = parts, units
        self.count = rows if units is None else int(units.max()) + 1

    def _own(self, part: Moments) -> tuple[Array | slice, Array | None]:
        """The units that a part touches, and each of its rows' place among them if they merge."""
        if self.units is not None:
            return np.unique(self.units[part.rows], return_inverse=True)
        if part.equations.rows > self.count:  # a row that stands in two sets of equations
            return np.unique(np.arange(self.count)[part.rows], return_inverse=True)
        return part.rows, None

    def _factor(self, part: Moments) -> tuple[Array | slice, Array]:
        units, codes = self._own(part)
        white = whitener(part.peak.covariance) * np.sqrt(2 / len(self.parts))
        rows = weight_derivatives(part, white)
        if codes is not None:
            rows = group_sums(rows, codes, None if self.units is None else part.equations.counts)
        return units, rows

    @cached_property
    def _diagonals(self) -> tuple[Array, Array]:
        curvature, moved = np.zeros(self.count), np.zeros(self.count)
        for part in self.parts:
            units, factor = self._factor(part)
            own = _squares(factor)
            curvature[units] += own
            if len(self.parts) > 1 and self.units is None:
                moved[units] += own / np.square(np.maximum(1 - part.leverage(), 1e-8)) / 2
        return curvature, moved

    @property
    def curvature(self) -> Array:
        return self._diagonals[0]

    def steps(self, part: Moments) -> tuple[Array | slice, Array]:
        """The units that a part touches, and how far its theta falls when each is deleted."""
        units, codes = self._own(part)
        if self.units is not None:
            return units, group_steps(part, codes)  # type: ignore[arg-type]
        if part.deletion is not None:
            rows = part.deletion()
        else:
            rows = scale_rows(weight_derivatives(part), 1 / np.maximum(1 - part.leverage(), 1e-8))
        return units, rows if codes is None else group_sums(rows, codes)

    @cached_property
    def displacement(self) -> Array:
        """The displacement when each unit is deleted, from the one-step estimate."""
        if len(self.parts) > 1 and self.units is None:
            return self._diagonals[1]
        out = np.zeros(self.count)
        for part in self.parts:
            units, steps = self.steps(part)
            white, pieces = whitener(part.peak.covariance), chunks(*steps.shape)
            found = np.concatenate([_squares(times(steps[piece], white)) for piece in pieces])
            large = np.flatnonzero(
                (found > _NEGLIGIBLE * (self.units is None)) & (len(self.parts) == 1)
            )
            for row in sorted(large, key=found.__getitem__)[-_REFINED:]:
                found[row] = displacement(part, part.peak.theta - steps[row])
            out[units] += found / len(self.parts)
        return out

    @cached_property
    def eigen(self) -> tuple[Array, Array]:
        """F's non-zero eigenvalues, largest first, and the unit vector of the largest."""
        factors = [self._factor(part) for part in self.parts]
        # Windows are runs in the order of the index, so first appearances recover that order.
        seen, order = np.zeros(self.count, dtype=bool), []
        for units, _ in factors:
            own = np.arange(self.count)[units] if isinstance(units, slice) else units
            order.append(own[~seen[own]])
            seen[own] = True
        ranked = np.concatenate([*order, np.flatnonzero(~seen)])
        place, blocks = inverse_order(ranked), []
        for units, factor in factors:
            at = place[units]
            block = np.zeros((factor.shape[1], at.max() + 1 - at.min()))
            block[:, at - at.min()] = factor.T
            blocks.append((int(at.min()), block.T))
        pieces = Pieces(ranked, blocks)
        values, vectors = np.linalg.eigh(pieces.gram(None))
        direction = pieces.combine(vectors[:, -1:])[:, 0]
        direction /= np.linalg.norm(direction) * np.sign(direction[np.abs(direction).argmax()])
        return values[values > 1e-12 * values[-1]][::-1], direction
