"""The sandwich, for every model and every kind of dependence."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from semimodels.arrays import Array, Matrix, dense, scale_rows
from semimodels.inference.scores import Columns, Linearisation, Sample, Scores
from semimodels.linalg import cross, gram, group_sums, root

COV_TYPES = ("HC3", "HC2", "HC1", "HC0", "nonrobust", "cluster", "HAC")


def variances(sample: Sample, kind: str) -> Array:
    """Each row's estimate of the variance of its residual, times its frequency."""
    out = np.square(sample.resid)
    if kind == "nonrobust" and sample.variance is not None:
        out[:] = sample.variance
    elif kind in ("HC2", "HC3") and sample.leverage is not None:
        slack = 1 - sample.leverage
        lone = np.flatnonzero(slack < 1e-8)  # fitted exactly, so silent about their own variance
        slack[lone] = 1
        out /= slack if kind == "HC2" else np.square(slack, out=slack)
        if len(lone) and sample.variance is not None:
            out[lone] = np.broadcast_to(sample.variance, len(out))[lone]
    return scale_rows(out, sample.counts)


def _independent(sample: Sample, kind: str) -> Array:
    weights = variances(sample, kind)
    inner = gram(sample.design, weights)
    if sample.span is None:
        return inner
    mixed = sample.span.cross(sample.design, weights)
    return np.block([[sample.span.gram(weights), mixed], [mixed.T, inner]])


def unit_scores(sample: Sample, groups: Array | None) -> Matrix:
    """The scores of each row, or of each of the groups coded 0, 1, ... in `groups`."""
    factor = scale_rows(sample.resid, sample.counts)
    own = None if groups is None else groups[sample.first : sample.first + len(factor)]
    out = (
        scale_rows(sample.design, factor) if own is None else group_sums(sample.design, own, factor)
    )
    if sample.span is not None:
        out = sparse.hstack(
            [sample.span.aggregate(factor, own), sparse.csr_array(out)], format="csr"
        )
        out = dense(out) if out.nnz > 0.15 * np.prod(out.shape) else out
    if groups is not None and (short := int(groups.max()) + 1 - out.shape[0]):
        out = sparse.vstack([sparse.csr_array(out), sparse.csr_array((short, out.shape[1]))])
    return out


def _is_nested(codes: Array, groups: Array) -> bool:
    """Whether each level of `codes` lies within one group."""
    owner = np.empty(int(codes.max()) + 1, dtype=groups.dtype)
    owner[codes] = groups
    return bool((owner.take(codes) == groups).all())


@dataclass(frozen=True, eq=False)
class Covariance:
    """A covariance estimator, with statsmodels' names and corrections."""

    kind: str = "HC3"
    groups: tuple[Array, ...] = ()  # one or two sets of cluster codes
    lags: Array | None = None  # HAC weights of lags 1, 2, ...
    use_correction: bool = True
    own_df: float | None = None  # for t and F, in place of the residual degrees of freedom

    @property
    def dependent(self) -> bool:
        return self.kind in ("cluster", "HAC")

    @cached_property
    def clusters(self) -> tuple[int, ...]:
        return tuple(int(codes.max()) + 1 for codes in self.groups)

    def df(self, df_resid: float) -> float:
        return df_resid if self.own_df is None else self.own_df

    def _partitions(self) -> Iterator[tuple[int, Array]]:
        """Signed sets of clusters: two-way is one way, plus the other, minus their overlap."""
        yield from ((1, codes) for codes in self.groups)
        if len(self.groups) == 2:
            pairs = self.groups[0] * self.clusters[1] + self.groups[1]
            yield -1, np.unique(pairs, return_inverse=True)[1]

    def _sum(self, samples: Sequence[Sample], correct: bool) -> Array:
        out: Array | float = 0.0
        for sign, codes in self._partitions():
            first, *rest = (unit_scores(sample, codes) for sample in samples)
            sums = sum(rest, start=first)
            count = sums.shape[0]
            out = out + sign * cross(sums, sums) * (count / max(count - 1, 1) if correct else 1)
        for sample in () if self.groups else samples:
            out = out + _independent(sample, self.kind)
            if self.lags is not None:
                rows = unit_scores(sample, None)
                for lag, weight in enumerate(self.lags[: rows.shape[0] - 1], 1):
                    product = weight * cross(rows[lag:], rows[:-lag])
                    out = out + product + product.T
        return np.asarray(out)

    def meat(self, scores: Scores) -> Array:
        """The covariance of the sum of the scores."""
        if self not in scores.meats:
            n, rank, factor = scores.nobs, scores.rank, 1.0
            if self.groups and self.use_correction:
                # Effects nested in clusters cost nothing that G / (G - 1) does not allow for.
                nested = (c for c in scores.absorb if any(_is_nested(c, g) for g in self.groups))
                factor = (n - 1) / (n - rank + max((int(c.max()) for c in nested), default=0))
            elif self.kind == "HC1" or (self.kind == "HAC" and self.use_correction):
                factor = n / (n - rank)
            samples = (
                scores.expected()
                if self.kind == "nonrobust" and scores.expected
                else scores.samples
            )
            scores.meats[self] = factor * self._sum(samples, self.use_correction)
        return scores.meats[self]

    def of(self, linear: Linearisation) -> Array:
        """The covariance of the estimates."""
        out = linear.bread @ self.meat(linear.scores) @ linear.bread.T
        out = (out + out.T) / 2
        # Two-way clusters and uniform lag weights can give a negative variance.
        if self.dependent and (out.diagonal() < 0).any():
            scale = np.sqrt(Covariance("HC0").of(linear).diagonal()) + 1e-300
            values, vectors = np.linalg.eigh(out / scale / scale[:, None])
            out = (vectors * np.maximum(values, 0)) @ vectors.T * scale * scale[:, None]
        return out

    def errors(self, linear: Linearisation) -> Array:
        """The standard errors alone, for more estimates than a whole matrix could hold."""
        out = np.einsum("ij,ij->i", linear.bread @ self.meat(linear.scores), linear.bread)
        return np.sqrt(out if (out >= 0).all() else np.maximum(self.of(linear).diagonal(), 0))

    @property
    def hook(self) -> Callable[[Columns, Array, Array | None], Array] | None:
        """What the bandwidth search needs to know."""
        return self.excess if self.dependent else None

    def excess(self, span: Columns, resid: Array, counts: Array | None) -> Array:
        """What dependence adds to the covariance of sums over a span."""
        if self.lags is not None and (stride := len(resid) // 50_000) > 1:  # some stretches will do
            resid = resid * (np.arange(len(resid)) // 2_000 % stride == 0) * np.sqrt(stride)
        sample = Sample(np.empty((len(resid), 0)), resid, counts=counts, span=span)
        own = replace(self, groups=tuple(codes[: len(resid)] for codes in self.groups))
        return own._sum([sample], False) - _independent(sample, "HC0")


def ratio_df(strength: float, ample: float) -> float:
    """Degrees of freedom for an estimate that divides by a first stage whose F is `strength`.

    With F / 4, t's 5% point is near that of Lee, McCrary, Moreira and Porter (2022). The
    allowance fades out at an `ample` strength.
    """
    return max(strength / 4 / (1 - strength / ample), 1.0) if strength < ample else np.inf


def simultaneous_level(covariance: Array, alpha: float) -> float:
    """The 1 - alpha quantile of the largest |z| among normals with this covariance."""
    sd = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    factor = root(covariance / sd / sd[:, None])
    factor = factor[:, np.square(factor).sum(axis=0) > 1e-6 * len(sd)]
    draws = np.random.default_rng(0).standard_normal((factor.shape[1], 4000))
    return float(np.quantile(np.abs(factor @ draws).max(axis=0), 1 - alpha))
