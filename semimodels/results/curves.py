"""The smooth terms: their values, bands, derivatives and tests."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from semimodels.arrays import Array, or_ones
from semimodels.design.table import Table
from semimodels.design.values import Axis
from semimodels.estimators.curves import is_flat
from semimodels.estimators.predictor import interpolation
from semimodels.exceptions import (
    DataError,
    ExtrapolationWarning,
    SizeError,
    SpecificationError,
    check_choice,
    check_level,
)
from semimodels.inference.covariance import simultaneous_level
from semimodels.results import graphics
from semimodels.results.empirical import EmpiricalResults

MAX_POINTS = 100_000
MAX_BAND_POINTS = 2_000
COLUMNS = ["estimate", "se", "ci_lower", "ci_upper"]
_GRID = {1: 100, 2: 25, 3: 9}  # points on each axis


def warn_outside(points: Array, limits: Array, name: str) -> None:
    slack = 1e-9 * (limits[1] - limits[0])
    if count := np.count_nonzero(
        ((points < limits[0] - slack) | (points > limits[1] + slack)).any(axis=1)
    ):
        message = (
            f"{count:,} points lie outside the range of {name}; there the curve keeps its value "
            "at the edge"
        )
        warnings.warn(message, ExtrapolationWarning, 4)


def read_points(at: Any, axes: Sequence[Axis], most: int) -> Array:
    """Values of an index, as (m, d) numbers."""
    if np.size(at) > most * len(axes):
        raise SizeError(
            f"at has {np.size(at):,} values and the limit is {most:,} points; use a coarser grid"
        )
    if isinstance(at, pd.DataFrame | dict):
        columns: Any = [Table.of(at)[axis.name] for axis in axes]
    elif len(axes) == 1:
        columns = [
            pd.Series(at if np.ndim(at) == 1 else [at] if np.ndim(at) == 0 else np.ravel(at))
        ]
    else:
        columns = [
            column for _, column in pd.DataFrame([at] if np.ndim(at[0]) == 0 else list(at)).items()
        ]
    if len(columns) != len(axes) or not len(columns[0]):
        raise DataError(f"at must hold at least one point, with {len(axes)} coordinates")
    return np.column_stack([axis.encode(column) for axis, column in zip(axes, columns)])


class CurveResults(EmpiricalResults):
    @cached_property
    def _curves(self) -> dict[str, tuple[int, int]]:
        """Each curve's term, and its place among that term's curves."""
        terms = enumerate(self._data.design.smooths)
        return {name: (j, k) for j, term in terms for k, name in enumerate(term.curve_names)}

    def _choose(self, term: str | int | None) -> list[str]:
        """The curves that a name or position stands for."""
        names, design = list(self._curves), self._data.design
        if not names:
            raise SpecificationError("the model has no smooth term")
        if term is None:
            return names
        if isinstance(term, Integral) and 0 <= term < len(names):
            return [names[int(term)]]
        wanted, found = str(term).replace(" ", ""), []
        for name, (j, k) in self._curves.items():
            spec = design.smooths[j]
            aliases = [name, ",".join(spec.variables)] + ["Intercept"] * (spec.by is not None)
            if k:
                whole = next(
                    t.name for t in self._data.encoder.varying[j] if spec.by_names[k - 1] in t.names
                )
                aliases = [name, spec.by_names[k - 1], whole, f"{whole}:{spec.name}"]
            found += [name] * (wanted in (alias.replace(" ", "") for alias in aliases))
        if not found:
            raise SpecificationError(f"{term!r} is not a smooth term; they are {', '.join(names)}")
        return found

    def _grid(self, term: int) -> Array:
        index = self._fit.design.smooths[term].index
        axes = [np.linspace(z.min(), z.max(), _GRID[index.shape[1]]) for z in index.T]
        return np.column_stack([axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")])

    def _bands(
        self, term: int, points: Array, alpha: float, simultaneous: bool, deriv: int
    ) -> Array:
        """`COLUMNS` for each point and each of a term's curves: (m, q, 4)."""
        covariance, spec = self._settings.covariance, self._fit.design.smooths[term]
        check_choice("deriv", deriv, (0, 1, 2) if len(spec.variables) == 1 else (0,))
        check_level("alpha", alpha)
        # Each variance rests on one window's rows, and on fewer still if those are dependent. A
        # curve also absorbs the slow part of dependent errors, which the residuals then lack.
        overlap = self._fit.curves.overlap(term, covariance) / self.nobs
        window = spec.columns / (max(self.df_smooth, 1) / self._fit.informative + overlap)
        inflation = 1 / np.sqrt(max(1 - 1.25 * overlap, 0.3))
        # A varying coefficient's scores are products of two variables, with heavier tails.
        tails = 3 + 2 * window / (self._fit.kurtosis - 1) / (1 if spec.by is None else 3.5)
        plain = spec.by is not None or is_flat(spec.index, self._fit.selection.bws[term])
        df = self._df if plain and not overlap else min(self._df, (1.5 if overlap else 3) * tails)
        pointwise = -special.stdtrit(df, alpha / 2)
        out, critical = [], np.full(spec.columns, pointwise)
        for part in np.array_split(points, -(-len(points) // MAX_BAND_POINTS)):
            estimate, linear = self._fit.curves.at(term, part, deriv)
            errors, centre = (
                v.reshape(estimate.shape)
                for v in (inflation * covariance.errors(linear), linear.centre)
            )
            for k in range(spec.columns if simultaneous else 0):
                own = covariance.of(linear.take(slice(k, None, spec.columns)))
                tail = special.ndtr(-simultaneous_level(own, alpha))
                critical[k] = max(critical[k], -special.stdtrit(min(self._df, tails), tail))
            out.append(
                np.stack(
                    [estimate, errors, centre - critical * errors, centre + critical * errors], 2
                )
            )
        return np.concatenate(out)

    def _frames(
        self, term: Any, at: Any, alpha: float, simultaneous: bool, deriv: int
    ) -> dict[str, pd.DataFrame]:
        out, known = {}, {}
        for name in self._choose(term):
            j, k = self._curves[name]
            if j not in known:
                spec, axes = self._fit.design.smooths[j], self._data.encoder.axes[j]
                points = self._grid(j)
                if at is not None:
                    limits, points = (
                        points[[0, -1]],
                        read_points(at, axes, MAX_BAND_POINTS if simultaneous else MAX_POINTS),
                    )
                    warn_outside(points, limits, spec.name)
                labels = [axis.decode(z) for axis, z in zip(axes, points.T)]
                index = pd.MultiIndex.from_arrays(labels) if labels[1:] else labels[0]
                known[j] = index, self._bands(j, points, alpha, simultaneous, deriv)
            out[name] = pd.DataFrame(known[j][1][:, k], known[j][0], COLUMNS)
        return out

    def smooth_frame(
        self,
        term: str | int | None = None,
        at: Any = None,
        alpha: float = 0.05,
        *,
        simultaneous: bool = False,
        deriv: int = 0,
    ) -> pd.DataFrame:
        """A curve, or its derivative, with a confidence band.

        Parameters
        ----------
        term : str or int, optional
            Such as ``"s(z)"``, ``"x:s(z)"`` or just ``"x"``. If this leaves several curves,
            they are stacked, with their names as the first level of the index.
        at : array_like, optional
            The points. The default is an even grid over the data's range.
        alpha : float
        simultaneous : bool
            Whether the band should hold at all the points at once.
        deriv : {0, 1, 2}

        Returns
        -------
        DataFrame
            `estimate`, `se`, `ci_lower` and `ci_upper`. The last three come from a fit of higher
            degree, which allows for smoothing bias, so the band need not centre on the estimate.
        """
        frames = self._frames(term, at, alpha, simultaneous, deriv)
        if len(frames) == 1:
            return next(iter(frames.values()))
        if len({frame.index.nlevels for frame in frames.values()}) > 1:
            raise SpecificationError(f"name one term: {', '.join(frames)}")
        return pd.concat(frames, names=["term"])

    def average_derivative(
        self, term: str | int | None = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Each curve's slope averaged over the sample's rows, with an interval and a p-value."""
        fit, rows = self._fit, {}
        weights = or_ones(fit.design.total_weights, len(fit.design.endog))
        for name in self._choose(term):
            j, k = self._curves[name]
            spec = fit.design.smooths[j]
            if len(spec.variables) > 1:
                raise SpecificationError(f"derivatives are for curves, and {name} is a surface")
            (knots,) = fit.curves.knots(j)
            shares = interpolation([knots], spec.index).cross(weights[:, None] / weights.sum())
            # Differences of the curve are steadier at the edges than local slopes are.
            loads = shares.T @ np.gradient(np.eye(len(knots)), knots, axis=0)
            estimate, linear = fit.curves.average(j, np.kron(loads, np.eye(spec.columns)[k]), 0)
            error, centre = self._settings.covariance.errors(linear)[0], linear.centre[0]
            half = self._critical(alpha) * error
            rows[name] = [
                estimate[0],
                error,
                centre - half,
                centre + half,
                self._two_sided(centre / error),
            ]
        return pd.DataFrame.from_dict(rows, "index", columns=[*COLUMNS, "pvalue"])

    def _partial_residuals(self, term: int, rows: slice) -> Array | None:
        return None

    def plot_smooth(
        self,
        term: str | int | None = None,
        alpha: float = 0.05,
        *,
        simultaneous: bool = False,
        deriv: int = 0,
        residuals: bool = True,
        ax: Any = None,
    ) -> Any:
        """Plot curves with their bands, and surfaces as contours; return the figure.

        A plain curve is drawn over at most 2,000 partial residuals, unless `residuals` is False.
        A surface in three variables is cut at the median of the third. `ax` is one Axes for
        each curve.
        """
        panels = []
        smooths = self._fit.design.smooths
        curves = [
            name for name in self._choose(term) if len(smooths[self._curves[name][0]].variables) < 3
        ]
        frames = self._frames(term, None, alpha, simultaneous, deriv) if curves else {}
        for name in self._choose(term):
            j, k = self._curves[name]
            spec, axes = smooths[j], self._data.encoder.axes[j]
            rows = slice(None, None, -(-len(spec.index) // 2_000))
            data = [axis.decode(z) for axis, z in zip(axes, spec.index[rows].T)]
            if len(axes) == 3:
                cut = np.median(spec.index[:, 2])
                grid = [np.linspace(z.min(), z.max(), _GRID[2]) for z in spec.index.T[:2]]
                at = pd.MultiIndex.from_product(
                    [a.decode(z) for a, z in zip(axes, [*grid, np.array([cut])])]
                )
                frame = self.smooth_frame(name, at.to_frame(), alpha).droplevel(2)
                panels.append(
                    graphics.Panel(
                        f"{name} at {axes[2].name} = {axes[2].texts(np.array([cut]))[0]}",
                        frame,
                        data,
                    )
                )
                continue
            plain = residuals and not deriv and spec.by is None and len(axes) == 1
            points = self._partial_residuals(j, rows) if plain else None
            panels.append(
                graphics.Panel(
                    name + "'" * deriv, frames[name], data, points, 0.0 if k or deriv else None
                )
            )
        return graphics.curves(panels, ax)
