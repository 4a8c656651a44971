"""An adaptive score test, calibrated by the wild bootstrap as one matrix product."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from semimodels.arrays import Array, dense, scale_rows
from semimodels.inference.covariance import Covariance, unit_scores, variances
from semimodels.inference.scores import Scores
from semimodels.linalg import root, whitener
from semimodels.parallel import Seed, replicate

_BATCH = 500
_MOST_SIGNS = 1_000  # with more independent units than this, sums of signs are normal


@dataclass(frozen=True)
class SmoothTest:
    """The outcome of `test_smooth`. It unpacks as `statistic, pvalue`.

    Attributes
    ----------
    statistic : float
        The largest standardised score statistic over nested sets of alternatives.
    pvalue : float
        Its wild-bootstrap p-value, which is at least 1 / (reps + 1).
    term, null : str
    reps : int
    """

    statistic: float
    pvalue: float
    term: str
    null: str
    reps: int

    def __iter__(self) -> Iterator[float]:
        return iter((self.statistic, self.pvalue))

    def __str__(self) -> str:
        return (
            f"Test that {self.term} is {self.null}: statistic = {self.statistic:.3f}, "
            f"p = {self.pvalue:.4g} (wild bootstrap, {self.reps} samples)"
        )


def _units(scores: Scores, covariance: Covariance) -> tuple[Array, bool]:
    """Rows whose outer products sum to the scores' covariance, and whether they are real units."""
    samples = scores.samples
    if len(covariance.groups) == 1 and covariance.clusters[0] <= _MOST_SIGNS:
        return np.sum([dense(unit_scores(s, covariance.groups[0])) for s in samples], axis=0), True
    if covariance.dependent:
        return root(covariance.meat(scores)).T, False
    if scores.nobs > _MOST_SIGNS or any(sample.counts is not None for sample in samples):
        return root(Covariance("HC2").meat(scores)).T, False
    sized = (replace(s, resid=np.sqrt(variances(s, "HC2"))) for s in samples)
    return np.concatenate([unit_scores(sample, None) for sample in sized]), True


def _draw(units: Array, real: bool, count: int, rng: np.random.Generator) -> Array:
    shape = (count, len(units))
    return (rng.integers(2, size=shape) * 2.0 - 1 if real else rng.normal(size=shape)) @ units


def score_test(
    scores: Scores,
    covariance: Covariance,
    sizes: Sequence[int],
    reps: int,
    rng: Seed,
    n_jobs: int | None,
) -> tuple[float, float]:
    """Test that the scores have mean zero, trying the first `sizes` of them in turn."""
    total = sum(scale_rows(s.resid, s.counts) @ s.design for s in scores.samples)
    units, real = _units(scores, covariance)
    size = min(reps, _BATCH)
    sums = replicate(partial(_draw, units, real, size), -(-reps // size), rng, n_jobs)
    draws, best = np.vstack([total, *sums])[: reps + 1], np.full(reps + 1, -np.inf)
    for size in sizes:
        white = whitener(units[:, :size].T @ units[:, :size], 1e-9)
        if rank := white.shape[1]:
            statistic = np.square(draws[:, :size] @ white).sum(axis=1)
            best = np.maximum(best, (statistic - rank) / np.sqrt(2 * rank))
    return float(best[0]), float(np.mean(best >= best[0] - 1e-9))
