"""The deterministic global search for bandwidths."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from semimodels.arrays import Array, or_ones
from semimodels.exceptions import DataError, check_choice
from semimodels.smoothing.additive import KnotSystem
from semimodels.smoothing.criterion import Criterion, Dependence, Scorer
from semimodels.smoothing.family import Bandwidths, Family
from semimodels.smoothing.term import CRITERIA, SmoothTerm, as_columns, as_term

WIDEST = 4.0  # the largest bandwidth tried, in lengths of the index
_TICK = 2 ** (1 / 10)  # every bandwidth tried is the widest one over a power of this
_STRIDE = 5  # ticks between the points of the first scan
_TIE = 1e-10


@dataclass(frozen=True)
class Selection:
    """Bandwidths, and how they were chosen."""

    bws: Bandwidths
    criterion: str | None = None  # None if all were given
    path: Array | None = None  # (tried, variables + 1): the bandwidths, then the criterion


def fixed_bandwidths(terms: Sequence[SmoothTerm]) -> Selection | None:
    """The terms' own bandwidths, if none is left to a search."""
    if any(term.bw is None for term in terms):
        return None
    return Selection(tuple(np.array(term.bw) for term in terms))


class Search:
    """Scans a log grid and refines it, for one term or axis after another.

    The scan is sparser over the first `ruled_out` ticks.
    """

    def __init__(self, terms: Sequence[SmoothTerm], system: KnotSystem, ruled_out: int = 0) -> None:
        self.terms, self.ruled_out = terms, ruled_out
        self.free = [j for j, term in enumerate(terms) if term.bw is None]
        self.widest, self.deepest = [], []
        for term, basis in zip(terms, system.span.bases):
            lengths = np.array([at[-1] - at[0] for at in basis.knots])
            spacing = np.array([np.quantile(np.diff(at), 0.4) for at in basis.knots])
            ticks = np.log(WIDEST * lengths / (1.3 * spacing)) / np.log(_TICK)
            self.widest.append(WIDEST * lengths / term.kernel.width)
            self.deepest.append(np.floor(ticks + 0.0123456789).astype(int))
        self.ticks = [2 * deepest // 3 for deepest in self.deepest]
        self.path: list[Array] = []

    @property
    def bws(self) -> Bandwidths:
        each = zip(self.terms, self.widest, self.ticks)
        return tuple(w * _TICK**-t if s.bw is None else np.array(s.bw) for s, w, t in each)

    @property
    def at_floor(self) -> bool:
        """Whether some bandwidth is so small that finer knots might change it."""
        return any(
            (self.ticks[j] > self.deepest[j] - 12 // len(self.ticks[j]) ** 2).any()
            for j in self.free
        )

    def _best(self, term: int, scorer: Scorer, ticks: Array, known: dict[bytes, float]) -> Array:
        """Score any new candidates, move to the best, and return the scores."""
        ticks = np.clip(ticks, 0, self.deepest[term])
        new = {row.tobytes(): row for row in ticks if row.tobytes() not in known}
        if new:
            candidates = self.widest[term] * _TICK ** -np.array(list(new.values()))
            scores = scorer(candidates)
            known.update(zip(new, scores))
            held = [np.tile(bw, (len(new), 1)) for bw in self.bws]
            self.path.append(np.column_stack([*held[:term], candidates, *held[term + 1 :], scores]))
        scores = np.array([known[row.tobytes()] for row in ticks])
        self.ticks[term] = ticks[np.argmax(scores <= scores.min() + _TIE)]  # the widest of equals
        return scores

    def _line(
        self, term: int, scorer: Scorer, axes: Array, known: dict[bytes, float], scan: bool
    ) -> None:
        """Minimise along the given axes together."""
        centres = [self.ticks[term]]
        if scan:
            deepest = self.deepest[term][axes > 0].max()
            stride = max(_STRIDE + 2 * (len(axes) > 1), deepest // 24)
            steps = np.array([0, 15, *range(20, deepest, stride), deepest])
            steps = steps[(steps >= self.ruled_out) | (np.arange(len(steps)) % 4 == 0), None]
            coarse = np.where(axes > 0, steps, self.ticks[term])
            scores = self._best(term, scorer, coarse, known)
            padded = np.concatenate([[np.inf], scores, [np.inf]])
            dips = np.flatnonzero((scores < padded[:-2]) & (scores <= padded[2:]))
            rivals = dips[np.argsort(scores[dips])][1 : 2 if len(axes) == 1 else 1]
            centres = [self.ticks[term], *coarse[rivals]]
        near = np.arange(-4, 5, 1 if len(axes) == 1 else 2)[:, None] * axes
        candidates = np.concatenate([centre + near for centre in centres])
        self._best(term, scorer, candidates[np.argsort(candidates.sum(axis=1))], known)

    def steady(self, scorer: Callable[[int, Bandwidths], Scorer], nobs: float) -> None:
        """Draw a lone bandwidth towards the Akaike-weighted mean of its logarithm.

        The exact minimum of so flat a criterion is noisy. The pull is added to the path, and is
        never worth more than two degrees of freedom.
        """
        if len(self.terms) > 1 or len(self.ticks[0]) > 1:
            return
        path = np.concatenate(self.path)
        ticks = np.round(np.log(self.widest[0] / path[:, 0]) / np.log(_TICK)).astype(int)
        known = {tick.tobytes(): score for tick, score in zip(ticks, path[:, 1])}
        order, every = np.argsort(ticks), np.arange(self.deepest[0][0] + 1)
        if not np.isfinite(best := path[:, 1].min()):
            return
        excess = np.interp(every, ticks[order], np.minimum(nobs * (path[order, 1] - best), 1e3))
        # Bandwidths beyond half the range all give nearly one straight line, so count for little.
        weights = np.exp(-excess / 5) * np.where(every < 28, 0.15, 1)
        centre = weights @ every / weights.sum()
        self._best(0, scorer(0, self.bws), np.array([[round(centre)]]), known)
        path = np.concatenate(self.path)
        ticks = np.log(self.widest[0] / path[:, 0]) / np.log(_TICK)
        path[:, 1] += np.minimum(0.5 * np.square(ticks - centre), 4) / nobs
        self.path, self.ticks[0] = [path], np.round(ticks[[path[:, 1].argmin()]]).astype(int)

    def run(self, scorer: Callable[[int, Bandwidths], Scorer]) -> None:
        self.path = []
        for sweep in range(4):
            before = np.concatenate(self.ticks)
            for term in self.free:
                score, size = scorer(term, self.bws), len(self.ticks[term])
                known: dict[bytes, float] = {}
                if size > 1 and not sweep:
                    self._line(term, score, np.ones(size, dtype=int), known, True)
                for axes in np.eye(size, dtype=int):
                    self._line(term, score, axes, known, not sweep)
            moved = np.abs(np.concatenate(self.ticks) - before).max()
            if sum(len(self.ticks[term]) for term in self.free) == 1 or sweep and moved < 4:
                break

    def selection(self, criterion: str) -> Selection:
        path = np.concatenate(self.path)
        _, last = np.unique(path[::-1, :-1], axis=0, return_index=True)
        return Selection(self.bws, criterion, path[::-1][last])


def _cross_validation(family: Family, columns: Array) -> Callable[[int, Bandwidths], Scorer]:
    """Leave-one-out error, which needs every row's leverage and so a whole fit each time."""
    weights = or_ones(family.weights, len(columns))

    def error(bws: Bandwidths) -> float:
        smoother = family.smoother(bws, len(columns))
        left = smoother.residuals(columns) * np.sqrt(weights)[:, None]
        basis = np.linalg.qr(left[:, :-1])[0]
        leverage = smoother.diagonal + np.square(basis).sum(axis=1)
        slack = np.maximum(1 - leverage / (1 if family.counts is None else family.counts), 1e-3)
        resid = left[:, -1] - basis @ (left[:, -1] @ basis)
        return float(np.log(np.square(resid / slack).sum() / family.nobs + 1e-300))

    return lambda term, bws: (
        lambda candidates: np.array(
            [error((*bws[:term], bw, *bws[term + 1 :])) for bw in candidates]
        )
    )


def select(
    family: Family,
    columns: Array,
    dependence: Dependence | None = None,
    working: bool = False,
) -> Selection:
    """Choose bandwidths for the regression of the last of `columns` on the others.

    A search centres the columns in place. A `working` response, from one step of local scoring,
    has the weights as its precisions.
    """
    if fixed := fixed_bandwidths(family.terms):
        return fixed
    name = next(term.criterion for term in family.terms if term.bw is None)
    system = family.search_system()
    columns -= columns.mean(axis=0)
    if name == "cv" and dependence is None:
        search = Search(family.terms, system)
        search.run(_cross_validation(family, columns))
        return search.selection(name)

    name = "gcv" if name == "cv" else name  # leaving out one row ignores dependence
    uneven = family.weights is not family.counts or any(
        term.by is not None for term in family.terms
    )
    ruled_out = 0
    for zoom in (3, 9, 0):
        search = Search(family.terms, system, ruled_out)
        criterion = Criterion(
            family, system, columns, "unit" if working and name == "aicc" else name
        )
        search.run(criterion.scorer)
        if dependence is not None or (uneven and not working):
            for _ in range(3):
                before = np.concatenate(search.bws)
                # A generous pilot, since a tight one fits the very dependence that is sought.
                criterion.learn_noise(tuple(2 * bw for bw in search.bws), dependence)
                search.run(criterion.scorer)
                if dependence is None or (np.concatenate(search.bws) < 1.3 * before).all():
                    break
        if not zoom or not search.at_floor or (finer := family.search_system(zoom)) is system:
            break
        system = finer
        if family.lone and dependence is None:
            ruled_out = search.ticks[0][0] - 15
    if name == "aicc":
        search.steady(criterion.scorer, criterion.nobs)
    return search.selection(name)


def select_bandwidth(
    z: ArrayLike,
    y: ArrayLike,
    criterion: str = "aicc",
    kernel: str = "epanechnikov",
    degree: int = 1,
    weights: ArrayLike | None = None,
) -> float:
    """Choose the bandwidth for a local-polynomial regression of `y` on one variable.

    Examples
    --------
    >>> z, e = np.random.default_rng(0).random((2, 1000))
    >>> 0.03 < select_bandwidth(z, np.sin(6 * z) + e) < 0.15
    True
    """
    check_choice("criterion", criterion, CRITERIA)
    term, checked = as_term(z, criterion, kernel, degree, weights, None)
    if len(term.variables) > 1:
        raise DataError("z must be one variable")
    rows = len(term.index)
    return float(select(Family([term], checked, None), as_columns(y, "y", rows).copy()).bws[0][0])
