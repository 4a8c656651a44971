"""Models for the distribution of one true covariate, given what every row has."""

from dataclasses import dataclass

import numpy as np
from scipy import interpolate, special

from semimodels.arrays import Array, Matrix, scale_rows
from semimodels.estimators.sieve import Bases, Regression, Scoring, Sieve
from semimodels.linalg import cross

_PENALTY = 7.5  # the score statistic that admits a term; the correction mops up what is missed
_REACH = 1.5  # scales


def quadrature(values: Array, mass: Array, count: int) -> tuple[Array, Array]:
    """Gauss nodes and weights for a weighted sample: they match its first 2 count - 1 moments."""
    vectors = [np.sqrt(mass / mass.sum())]
    while len(vectors) < count:
        step, known = values * vectors[-1], np.array(vectors)
        for _ in range(2):
            step -= (known @ step) @ known
        if np.linalg.norm(step) < 1e-6:
            break
        vectors.append(step / np.linalg.norm(step))
    nodes, axes = np.linalg.eigh(np.array(vectors) * values @ np.array(vectors).T)
    return nodes, axes[0] ** 2


def _gaussian(response: Array, precision: Array) -> Scoring:
    return lambda index: (precision * (response - index), precision)


def _gamma(squares: Array) -> Scoring:
    """For the log of a variance."""
    return lambda index: ((squares * np.exp(-index) - 1) / 2, np.full(len(index), 0.5))


def _logistic(status: Array) -> Scoring:
    def scoring(index: Array) -> tuple[Array, Array]:
        chance = special.expit(index)
        return status - chance, np.maximum(chance * (1 - chance), 1e-12)

    return scoring


@dataclass(frozen=True)
class Continuous:
    """x, or log x, is a mean plus a scale times an error of any one shape."""

    bases: Bases
    logged: bool
    mean: Regression
    variance: Regression  # its log
    inflation: float  # makes up for the degrees of freedom that the mean used
    errors: Array  # (n,) standardised
    shares: Array  # (n,) the rows' weights, summing to one
    nodes: Array
    weights: Array
    domain: tuple[float, float]
    seen: tuple[float, float]  # the range of the fitted values of x, or of log x

    @classmethod
    def fit(cls, sieve: Sieve, x: Array, count: int) -> "Continuous":
        mass, ones, linear = sieve.mass, np.ones(len(x)), sieve.bases.linear
        nobs = mass.sum()

        def first(y: Array) -> tuple[Regression, float]:
            found = sieve.grow(linear, _gaussian(y, ones), 0 * y, 1, _PENALTY)
            return found, nobs * np.log(
                mass @ (y - found.index) ** 2 + 1e-20 * y.var()
            ) + _PENALTY * len(found.terms)

        (mean, deviance), y, logged = first(x), x, False
        if x.min() > 0 and x.max() > 3 * x.min():
            other, rival = first(np.log(x))
            if logged := bool(rival + 2 * mass @ np.log(x) < deviance - 10):
                mean, y = other, np.log(x)
        for final in (False, True):
            squares = (y - mean.index) ** 2 / np.maximum(
                1 - mean.leverage / np.maximum(mass, 1), 0.05
            )
            squares += 1e-3 * (mass @ squares / nobs) + 1e-20 * y.var()
            level = np.full(len(y), np.log(mass @ squares / nobs))
            variance = sieve.grow([()], _gamma(squares), level, 12, _PENALTY, 3)
            if final or len(variance.terms) == 1:
                break
            mean = sieve.grow(linear, _gaussian(y, np.exp(-variance.index)), 0 * y, 1, _PENALTY)
        errors = (y - mean.index) * np.exp(-variance.index / 2)
        if (spread := np.sqrt(mass @ errors**2 / nobs)) < 1e-2:  # an exact surrogate
            errors, spread = np.resize([-1.0, 1.0], len(y)), 1.0
        errors = (errors - mass @ errors / nobs) / spread
        low = x.min() / 2 if x.min() >= 0 else -np.inf  # so that log(x) and the like stay defined
        high = (1 + x.max()) / 2 if x.min() >= 0 and x.max() <= 1 else np.inf
        inflation = spread * np.sqrt(nobs / (nobs - len(mean.terms)))
        return cls(
            sieve.bases,
            logged,
            mean,
            variance,
            inflation,
            errors,
            mass / nobs,
            *quadrature(errors, mass, count),
            (low, high),
            (y.min(), y.max()),
        )

    @property
    def leverage(self) -> Array:
        return self.mean.leverage

    @property
    def size(self) -> int:
        return len(self.mean.terms) + len(self.variance.terms)

    def _at(self, inputs: Array) -> tuple[Array, Array, Array]:
        columns = self.bases(inputs)
        scaling = columns(self.variance.terms)
        index = np.clip(
            self.variance.coefficients @ scaling,
            self.variance.index.min(),
            self.variance.index.max(),
        )
        return columns(self.mean.terms), scaling, self.inflation * np.exp(index / 2)

    def draw(self, inputs: Array) -> tuple[Array, Array]:
        """The values (rows, nodes) that x takes, and their probabilities."""
        location, _, scale = self._at(inputs)
        mean, scale = (self.mean.coefficients @ location)[:, None], scale[:, None]
        # A long tail seen where the scale is small must not carry rows where it is large far
        # beyond anything observed. The mean is kept.
        reach = _REACH * np.minimum(
            scale, self.inflation * np.exp(self.shares @ self.variance.index / 2)
        )
        low, high = np.minimum(self.seen[0] - mean, -reach), np.maximum(self.seen[1] - mean, reach)
        errors = scale * self.nodes
        for _ in range(3):
            errors = np.clip(errors, low, high)
            errors -= (errors @ self.weights)[:, None]
        values = mean + errors
        values = np.clip(np.exp(values) if self.logged else values, *self.domain)
        return values, np.broadcast_to(self.weights, values.shape)

    def effects(self, inputs: Array, values: Array, loads: Matrix) -> Array:
        """Each fitted row's effect on loads' E[values], where `values` is (rows, nodes)."""
        location, scaling, scale = self._at(inputs)
        spline = interpolate.CubicSpline(self.nodes, np.eye(len(self.nodes)))
        shift, stretch = np.array([self.weights, self.weights * self.nodes]) @ spline(self.nodes, 1)
        # The shape's effect is what is left of a row's once the mean and scale have had theirs.
        shape = spline(self.errors) - self.weights - np.outer(self.errors, shift)
        shape = scale_rows(shape - np.outer((self.errors**2 - 1) / 2, stretch), self.shares)
        slopes = [location * (values @ shift / scale), scaling * (values @ stretch / 2), values.T]
        return np.hstack([self.mean.effects, self.variance.effects, shape]) @ cross(
            np.concatenate(slopes).T, loads
        )


@dataclass(frozen=True)
class Discrete:
    """x takes the codes 0, 1, ...; each has a logistic model, given that x is no lower."""

    bases: Bases
    steps: list[Regression]
    reached: list[Array]  # the rows that each model was fitted on

    @classmethod
    def fit(cls, sieve: Sieve, x: Array, levels: int) -> "Discrete":
        steps, reached = [], [np.flatnonzero(x >= level) for level in range(levels - 1)]
        for level, rows in enumerate(reached):
            mass, status = sieve.mass[rows], 1.0 * (x[rows] == level)
            share, linear = mass @ status / mass.sum(), sieve.bases.linear
            # A trace of the other outcome in each row keeps the fit finite under separation.
            status += min(0.05 * len(linear) / mass.sum(), 0.1) * (share - status)
            start = np.full(len(rows), special.logit(share))
            steps.append(
                sieve.take(rows).grow(linear, _logistic(status), start, 30, _PENALTY, 3, 1.0)
            )
        return cls(sieve.bases, steps, reached)

    @property
    def leverage(self) -> Array:
        return self.steps[0].leverage

    @property
    def size(self) -> int:
        return len(self.steps[0].terms)

    def _at(self, inputs: Array) -> tuple[list[Array], Array, Array]:
        columns = list(map(self.bases(inputs), (step.terms for step in self.steps)))
        stops = [special.expit(step.coefficients @ own) for step, own in zip(self.steps, columns)]
        stop = np.array([*stops, np.ones(len(inputs))])
        return columns, stop, np.cumprod(np.vstack([stop[-1], 1 - stop[:-1]]), axis=0)

    def draw(self, inputs: Array) -> tuple[Array, Array]:
        _, stop, reach = self._at(inputs)
        return np.broadcast_to(np.arange(len(stop), dtype=float), stop.T.shape), (stop * reach).T

    def effects(self, inputs: Array, values: Array, loads: Matrix) -> Array:
        columns, stop, reach = self._at(inputs)
        out, beyond = np.zeros((len(self.reached[0]), loads.shape[1])), values[:, -1]
        for j in reversed(range(len(self.steps))):
            slope = reach[j] * stop[j] * (1 - stop[j]) * (values[:, j] - beyond)
            out[self.reached[j]] += self.steps[j].effects @ cross((columns[j] * slope).T, loads)
            beyond = stop[j] * values[:, j] + (1 - stop[j]) * beyond
        return out
