"""First stages: each turns rows that lack the true covariates into averages over trial values."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from scipy import sparse, spatial, special

from semimodels.arrays import Array, Matrix, chunks, dense, or_ones, scale_rows, side_by_side
from semimodels.design.record import Design, MeanFunction
from semimodels.design.validation import Observed, TwoSamples
from semimodels.estimators.conditional import Continuous, Discrete
from semimodels.estimators.predictor import mean_and_slopes
from semimodels.estimators.sieve import Bases, Sieve
from semimodels.exceptions import DataError, IdentificationError, SizeError
from semimodels.linalg import gram, group_sums, whitener
from semimodels.smoothing.kernels import Kernel

MAX_TRIALS = 60_000_000  # rows times the values that each is averaged over
MIN_VALIDATION = 15
_NODES = (9, 5, 4, 3)  # for each continuous variable, by their number


@dataclass(frozen=True)
class Averaged:
    """nl() averaged over trial rows. Its `data` holds the numbers of rows of `weights`."""

    function: MeanFunction
    trials: Array
    weights: Matrix

    def linearise(self, params: Array, data: Array) -> tuple[Array, Array]:
        weights, trials = self.weights, self.trials
        if len(data) < weights.shape[0]:
            weights = weights[data[:, 0].astype(np.intp)]
            if weights.nnz < len(trials) / 2:
                trials = trials[weights.indices]
                weights = sparse.csr_array(
                    (weights.data, np.arange(weights.nnz), weights.indptr),
                    shape=(len(data), weights.nnz),
                )
        value, slopes = self.function.linearise(params, trials)
        return weights @ value, side_by_side([weights @ column for column in slopes.T])

    def __call__(self, params: Array, data: Array) -> Array:
        return self.linearise(params, data)[0]


def averaged(design: Design, exog: Array, trials: Array, weights: Matrix) -> Design:
    """The design with its mean replaced by an average over trial rows."""
    if (term := design.nonlinear) is not None:
        function = Averaged(term.function, trials, weights)
        term = replace(term, function=function, data=np.arange(len(exog), dtype=float)[:, None])
    return replace(design, exog=exog, nonlinear=term)


def _true_mean(design: Design, coefficients: Array, exog: Array, data: Array) -> Array:
    size = len(coefficients) - exog.shape[1]
    out = exog @ coefficients[size:]
    return (
        out
        if design.nonlinear is None
        else out + design.nonlinear.function(coefficients[:size], data)
    )


def _check_size(count: float, remedy: str) -> None:
    if count > MAX_TRIALS:
        raise SizeError(
            f"the first stage needs {count:,.0f} trial rows and the limit is {MAX_TRIALS:,}; "
            f"{remedy}"
        )


def _masses(design: Design) -> Array:
    """Row weights that sum to the number of rows."""
    mass = or_ones(design.total_weights, len(design.endog))
    return mass * (design.nobs / mass.sum())


def _as_inputs(values: Array, levels: int) -> Array:
    return np.eye(levels)[values.astype(int), 1:] if levels else values[:, None]


def _sieve(samples: TwoSamples, inputs: Array, seeds: tuple[int, ...]) -> Sieve:
    designs = samples.primary.design, samples.validation.design
    stride = max(len(samples.primary.features) // 200_000, 1)
    shared = np.concatenate([samples.primary.features[::stride], samples.validation.features])
    counts = None
    if any(design.counts is not None for design in designs):
        each = [or_ones(d.counts, len(d.endog)) for d in designs]
        counts = np.concatenate([each[0][::stride], each[1]])
    bases = Bases(inputs, designs[1].counts, shared, counts, seeds)
    return Sieve(bases, bases(inputs), _masses(designs[1]) / samples.design_effect, seeds)


def with_clusters(samples: TwoSamples, groups: Array) -> TwoSamples:
    """Count the validation rows for less if their measurement errors are alike within clusters."""
    sieve, counts = (
        _sieve(samples, samples.validation.features, ()),
        samples.validation.design.counts,
    )
    root = np.sqrt(sieve.mass)
    columns, truth = (sieve.columns(sieve.bases.linear) * root).T, scale_rows(samples.truth, root)
    scores = scale_rows(truth - columns @ np.linalg.lstsq(columns, truth)[0], root)
    apart = np.square(scores).T @ (1 / or_ones(counts, len(root)))
    ratio = np.square(group_sums(scores, groups)).sum(axis=0) / (apart + 1e-300)
    return replace(samples, design_effect=max(float(ratio.max()), 1.0))


def strengths(samples: TwoSamples) -> dict[str, float]:
    """For each true variable, the chi-squared of its surrogates less its degrees of freedom.

    Refuses a validation sample that is too small, or a surrogate that says too little.
    """
    features, out = samples.validation.features, {}
    nobs = samples.validation.design.nobs / samples.design_effect
    if nobs < (least := max(MIN_VALIDATION, 3 * features.shape[1] + 6)):
        raise DataError(
            f"the validation sample has {nobs:.0f} complete, independent rows; this model "
            f"needs at least {least}"
        )
    sieve = _sieve(samples, features, ())
    for (name, levels), x, own in zip(
        samples.primary.levels.items(), samples.truth.T, samples.surrogates
    ):
        terms = [
            *sieve.bases.linear,
            *(
                t
                for t in sieve.bases.powers(1 + (nobs > 40) + 2 * (nobs > 100))
                if sieve.bases.owner[t[0]] not in own or t[0] >= features.shape[1] and len(t) < 3
            ),
        ]
        others = [term for term in terms if not term or sieve.bases.owner[term[0]] not in own]
        y = _as_inputs(x - (0 if levels else x.mean()), len(levels))
        fits = []
        for chosen in (others, terms):
            columns = sieve.columns(chosen)
            basis = whitener(gram(columns.T, sieve.mass), 1e-10).T @ columns
            fits.append(
                (len(basis), sieve.mass @ (y - basis.T @ (basis @ scale_rows(y, sieve.mass))) ** 2)
            )
        (fewer, before), (size, after) = fits
        gain = ((before - after) / (after + 1e-14 * before + 1e-300)).min() * (nobs - size)
        if (
            size == fewer
            or not special.fdtrc(size - fewer, nobs - size, max(gain, 0) / (size - fewer)) < 1e-3
        ):
            raise IdentificationError(
                f"the validation rows do not show that the surrogate says anything about {name}, "
                "given the other covariates; validate more rows, or fit those rows alone"
            )
        out[name] = float(gain - (size - fewer))
    return out


class Adaptive:
    """Each true variable in turn gets a model, given the shared features and those before it."""

    def __init__(self, samples: TwoSamples) -> None:
        self.levels = [len(levels) for levels in samples.primary.levels.values()]
        count = _NODES[min(self.levels.count(0), len(_NODES)) - 1]
        _check_size(
            len(samples.primary.features) * prod(n or count for n in self.levels),
            "use fewer mismeasured variables or rows",
        )
        self.models: list[Continuous | Discrete] = []
        inputs = samples.validation.features
        for x, levels, own in zip(samples.truth.T, self.levels, samples.surrogates):
            sieve = _sieve(samples, inputs, own)
            self.models.append(
                Discrete.fit(sieve, x, levels) if levels else Continuous.fit(sieve, x, count)
            )
            inputs = np.hstack([inputs, _as_inputs(x, levels)])
        self.leverage = np.max([model.leverage for model in self.models], axis=0)
        self.size = max(model.size for model in self.models)

    def _trees(
        self, rows: Observed
    ) -> Iterator[tuple[slice, list[tuple[Array, Array, Array]], Array, Array, Array]]:
        """For each chunk: every model's (inputs, reach, probabilities), then the leaves' too."""
        for part in chunks(len(rows.features), 4 ** len(self.models)):
            inputs, truth, stages = rows.features[part], np.empty((part.stop - part.start, 0)), []
            reach = np.ones(len(inputs))
            for model, levels in zip(self.models, self.levels):
                values, chances = model.draw(inputs)
                stages.append((inputs, reach, chances))
                reach, count = (chances * reach[:, None]).ravel(), values.shape[1]
                truth = np.column_stack([np.repeat(truth, count, axis=0), values.ravel()])
                if model is not self.models[-1]:
                    inputs = np.hstack(
                        [np.repeat(inputs, count, axis=0), _as_inputs(truth[:, -1], levels)]
                    )
            owners = np.repeat(
                np.arange(part.start, part.stop), len(reach) // (part.stop - part.start)
            )
            yield part, stages, reach, *rows.mean(owners, truth)

    def average(self, rows: Observed) -> Design:
        exog, trials, chances = np.empty_like(rows.design.exog), [], []
        for part, _, reach, columns, data in self._trees(rows):
            leaves = len(reach) // (part.stop - part.start)
            shape = part.stop - part.start, leaves
            exog[part] = np.einsum(
                "kim,im->ik", columns.T.reshape(-1, *shape), reach.reshape(shape)
            )
            if rows.design.nonlinear is not None:
                trials.append(data.T)
                chances.append(reach)
        if not trials:
            return replace(rows.design, exog=exog)
        flat = np.concatenate(chances)
        positions = np.arange(len(flat) + 1, dtype=np.int32)
        weights = sparse.csr_array((flat, positions[:-1], positions[::leaves].copy()))
        return averaged(rows.design, exog, np.concatenate(trials, axis=1).T, weights)

    def variance(self, rows: Observed, coefficients: Array) -> Array:
        """The variance of the true mean, given what each row has."""
        out = np.empty(len(rows.features))
        for part, _, reach, columns, data in self._trees(rows):
            values = _true_mean(rows.design, coefficients, columns, data).reshape(
                part.stop - part.start, -1
            )
            chances = reach.reshape(values.shape)
            values = values - np.einsum("im,im->i", values, chances)[:, None]
            out[part] = np.einsum("im,im,im->i", values, values, chances)
        return out

    def effects(self, rows: Observed, coefficients: Array, loads: Matrix) -> Array:
        """Each validation row's first-order effect on loads' G, where G is the averaged mean."""
        out = np.zeros((len(self.leverage), loads.shape[1]))
        for part, stages, _, columns, data in self._trees(rows):
            values = _true_mean(rows.design, coefficients, columns, data)
            for model, (inputs, reach, chances) in zip(self.models[::-1], stages[::-1]):
                values, own = values.reshape(chances.shape), loads[part]
                if len(inputs) > own.shape[0]:
                    own = own[np.repeat(np.arange(own.shape[0]), len(inputs) // own.shape[0])]
                out += model.effects(inputs, values * reach[:, None], own)
                values = np.einsum("im,im->i", values, chances)
        return out


class Published:
    """The product-kernel average of Xiao, Tian and Sun (2015), with a floor under the density."""

    def __init__(
        self, samples: TwoSamples, kernel: Kernel, bw: float | None, floor: float | None
    ) -> None:
        self.known, self.kernel, self.affected = samples.validation, kernel, samples.affected
        nobs = self.known.design.nobs
        self.bw = 0.2 * nobs**-0.2 if bw is None else bw
        self.floor = 0.1 * nobs ** (-1 / 42) if floor is None else floor
        self.size = 1

    def weights(self, rows: Observed) -> Matrix:
        known, points = self.known.features / self.bw, rows.features / self.bw
        tree, stride = spatial.KDTree(known), max(len(points) // 1000, 1)
        found = tree.query_ball_point(
            points[::stride], self.kernel.reach, np.inf, return_length=True
        )
        _check_size(
            found.mean() * len(points), "use a smaller first_stage_bw, or the adaptive first stage"
        )
        mass, parts = _masses(self.known.design) / self.known.design.nobs, []
        for part in chunks(len(points), int(found.mean()) // 16):
            pairs = spatial.KDTree(points[part]).sparse_distance_matrix(
                tree, self.kernel.reach, np.inf, "ndarray"
            )
            i, j = pairs["i"], pairs["j"]
            heights = self.kernel(points[part][i] - known[j]) * (self.kernel.height / self.bw)
            parts.append(
                sparse.csr_array(
                    (heights.prod(axis=1) * mass[j], (i, j)),
                    shape=(part.stop - part.start, len(known)),
                )
            )
        weights = sparse.vstack(parts, format="csr")
        return scale_rows(weights, 1 / np.maximum(weights.sum(axis=1), max(self.floor, 1e-300)))

    def average(self, rows: Observed, weights: Matrix = None) -> Design:
        weights = self.weights(rows) if weights is None else weights
        known, exog = self.known.design, rows.design.exog.copy(order="F")
        exog[:, self.affected] = weights @ known.exog[:, self.affected]
        return averaged(
            rows.design, exog, known.nonlinear.data if known.nonlinear else exog, weights
        )

    def effects(self, rows: Observed, coefficients: Array, loads: Matrix) -> Array:
        true, fitted = (
            mean_and_slopes(d, coefficients)[0]
            for d in (self.known.design, self.average(self.known))
        )
        return scale_rows(dense(self.weights(rows).T @ loads), true - fitted)
