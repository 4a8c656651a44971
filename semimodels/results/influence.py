"""Influence measures, labelled by the data's index."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from semimodels.arrays import Array, scale_rows
from semimodels.design.dependence import Request
from semimodels.estimators.record import Deletion, Fit
from semimodels.exceptions import DataError, SemimodelsError, SizeError, SpecificationError
from semimodels.inference.covariance import Covariance
from semimodels.inference.influence import LocalInfluence, displacement, solve_without
from semimodels.inference.moments import Moments
from semimodels.linalg import group_sums
from semimodels.parallel import run_each
from semimodels.results import graphics

MAX_REFITS = 10_000
_COLUMNS = ("cooks_d", "standard_resid", "hat_diag", "dffits_internal", "student_resid", "dffits")


def _refit(fit: Fit, parts: list[Moments], rows: Array) -> Array:
    """The change in the parameters without some rows, and then the displacement."""
    try:
        other = fit.without(rows)
        if fit.influence_points(0.0) is None:
            moved = [
                np.linalg.lstsq(
                    parts[0].basis, other.perturbed(None)[0].coefficients - parts[0].origin
                )[0]
            ]
        else:  # each window's likelihood holds the constant coefficients, so its refit does too
            moved = [solve_without(part, rows, fit.rows) for part in parts]
    except SemimodelsError:
        return np.full(len(fit.params) + 1, np.nan)
    return np.append(fit.params - other.params, np.mean(list(map(displacement, parts, moved))))


class Influence:
    """How much each row matters. No measure refits the model unless it says so.

    The names shared with statsmodels' `OLSInfluence` mean the same, with the smooth's effective
    degrees of freedom counted among the parameters. For a density ratio the residuals are
    Pearson's. With frequency weights, each measure is for one copy of a row.
    """

    def __init__(self, results: Any, at: float | None, labels: pd.Index, first: int = 0) -> None:
        self._results, self._fit, self._at = results, results._fit, at
        self._index, self._own = labels, slice(first, first + len(labels))

    def _label(self, values: Array) -> Any:
        own = values[self._own].copy()
        if own.ndim > 1:
            return self._results._table(own, self._index, self._results._labels)
        return self._results._vector(own, self._index)

    @cached_property
    def _parts(self) -> list[Moments]:
        if not len(self._fit.params):
            raise SpecificationError("EL influence is about coefficients, and the model has none")
        return self._fit.perturbed(self._fit.influence_points(self._at))

    @cached_property
    def _local(self) -> LocalInfluence:
        return LocalInfluence(self._parts, self._fit.rows)

    @property
    def _deletion(self) -> Deletion:
        return self._fit.deletion

    def _measure(self, name: str) -> Array:
        """One of `_COLUMNS`, or "slack" or "sigma2". None is kept, since each is quick."""
        found, df, scale = self._deletion, self._fit.df_resid, self._deletion.scale or 1.0
        if name == "hat_diag":
            return found.hat.copy()
        slack = np.where(found.hat < 1 - 1e-9, 1 - found.hat, np.nan)
        if name == "slack":
            return slack
        variance = np.full(len(slack), scale)
        if name in ("sigma2", "student_resid", "dffits") and found.scale is not None and df > 1:
            variance = np.maximum(scale * df - found.resid**2 / slack, 1e-12 * scale) / (df - 1)
        if name == "sigma2":
            return variance
        out = found.resid / np.sqrt(variance * slack)
        if not name.endswith("resid"):
            out *= np.sqrt(np.maximum(found.hat, 0) / slack)
        return out**2 / self._fit.rank if name == "cooks_d" else out

    @property
    def hat_matrix_diag(self) -> Any:
        """The diagonal of the whole model's hat matrix."""
        return self._label(self._deletion.hat)

    @property
    def hat_diag_factor(self) -> Any:
        return self._label(self._deletion.hat / self._measure("slack"))

    @property
    def resid_press(self) -> Any:
        return self._label(self._deletion.resid / self._measure("slack"))

    @property
    def ess_press(self) -> float:
        squares = np.square(np.asarray(self.resid_press))
        return float(scale_rows(squares, self._fit.design.counts).sum())

    @property
    def influence(self) -> Any:
        return self.resid_press * self.hat_matrix_diag

    @property
    def resid_var(self) -> Any:
        return self._label((self._deletion.scale or 1.0) * self._measure("slack"))

    @property
    def resid_std(self) -> Any:
        return np.sqrt(self.resid_var)

    @property
    def resid_studentized_internal(self) -> Any:
        return self._label(self._measure("standard_resid"))

    resid_studentized = resid_studentized_internal

    @property
    def resid_studentized_external(self) -> Any:
        return self._label(self._measure("student_resid"))

    @property
    def sigma2_not_obsi(self) -> Any:
        return self._label(self._measure("sigma2"))

    @property
    def cov_ratio(self) -> Any:
        ratio = self._measure("sigma2") / (self._deletion.scale or 1.0)
        return self._label(ratio**self._fit.rank / self._measure("slack"))

    @property
    def cooks_distance(self) -> tuple[Any, Any]:
        """Cook's distances, and their upper tail probabilities under F."""
        values = self._measure("cooks_d")
        return self._label(values), self._label(
            special.fdtrc(self._fit.rank, self._fit.df_resid, values)
        )

    def _with_threshold(self, name: str) -> tuple[Any, float]:
        return self._label(self._measure(name)), 2 * np.sqrt(self._fit.rank / self._fit.design.nobs)

    @property
    def dffits(self) -> tuple[Any, float]:
        """The values, and the usual threshold."""
        return self._with_threshold("dffits")

    @property
    def dffits_internal(self) -> tuple[Any, float]:
        return self._with_threshold("dffits_internal")

    @property
    def dfbeta(self) -> Any:
        """The parameters, less what they would be without each row."""
        return self._label(self._fit.dfbeta())

    def _dfbetas(self) -> Array:
        errors = Covariance("nonrobust").errors(self._fit.linearisation)
        ratio = np.sqrt((self._deletion.scale or 1.0) / self._measure("sigma2"))
        out = self._fit.dfbeta()
        out /= errors
        return np.multiply(out, ratio[:, None], out=out)

    @property
    def dfbetas(self) -> Any:
        """`dfbeta` in classical standard errors."""
        return self._label(self._dfbetas())

    @property
    def el_displacement(self) -> Any:
        """-2 log R at the one-step estimate without each row."""
        return self._label(self._local.displacement)

    @property
    def curvature(self) -> Any:
        """The second derivative of the EL displacement in each row's weight."""
        return self._label(self._local.curvature)

    @property
    def max_direction(self) -> Any:
        """The unit change in the rows' weights along which the displacement curves most."""
        return self._label(self._local.eigen[1])

    @property
    def eigenvalues(self) -> Array:
        """The non-zero eigenvalues of the curvature matrix, largest first."""
        return self._local.eigen[0].copy()

    def summary_frame(self) -> pd.DataFrame:
        """`OLSInfluence`'s columns, then `el_displacement` and `curvature`."""
        names, local = self._fit.names, {}
        if names:
            local = {
                "el_displacement": self._local.displacement,
                "curvature": self._local.curvature,
            }
        columns = {f"dfb_{name}": values for name, values in zip(names, self._dfbetas().T)}
        self._fit.release()
        columns |= {name: self._measure(name) for name in _COLUMNS}
        columns |= {name: values.copy() for name, values in local.items()}
        return pd.DataFrame({k: v[self._own] for k, v in columns.items()}, self._index, copy=False)

    def _exact(self, sets: Any, index: pd.Index, n_jobs: int | None) -> pd.DataFrame:
        if len(sets) > MAX_REFITS:
            raise SizeError(
                f"{len(sets):,} refits are over the limit of {MAX_REFITS:,}; choose some rows"
            )
        found = run_each(partial(_refit, self._fit, self._parts), sets, n_jobs, "deletions")
        return pd.DataFrame(found, index, [*self._fit.names, "el_displacement"])

    def exact_deletion(self, rows: Any = None, *, n_jobs: int | None = None) -> pd.DataFrame:
        """Refit without each of some rows, given by label, at the same bandwidths.

        The columns are the exact `dfbeta` and `el_displacement`. A row is NaN if the model cannot
        be fitted without it.
        """
        at = np.arange(len(self._index))
        if rows is not None:
            at = self._index.get_indexer_for(rows if pd.api.types.is_list_like(rows) else [rows])
            if (at < 0).any():
                raise DataError("rows must be labels of rows that were fitted")
        return self._exact(at[:, None] + self._own.start, self._index[at], n_jobs)

    def by_cluster(
        self, groups: Any = None, *, exact: bool = False, n_jobs: int | None = None
    ) -> pd.DataFrame:
        """The influence of whole clusters: by default, the fit's first set.

        The columns are `dfbeta` under the parameters' names, `el_displacement`, `curvature`,
        `hat_sum` and `size`. With `exact`, the first two come from refits.
        """
        settings, fit = self._results._settings, self._fit
        covariance, labels = settings.covariance, settings.clusters
        if groups is not None or not labels:
            request = Request.of("cluster", {"groups": groups}, fit.design)
            covariance, labels = request.build(self._results._groups(request), fit.design.nobs)
        codes, counts = covariance.groups[0], fit.row_counts
        local, found = LocalInfluence(self._parts, fit.rows, codes), self._deletion
        if exact:
            order = np.argsort(codes, kind="stable")
            out = self._exact(np.split(order, np.bincount(codes).cumsum()[:-1]), labels[0], n_jobs)
        else:
            if fit.influence_points(self._at) is None:
                dfbeta = local.steps(self._parts[0])[1] @ self._parts[0].basis.T
            else:
                dfbeta = group_sums(fit.dfbeta(), codes, counts)
            out = pd.DataFrame(dfbeta, labels[0], fit.names).assign(
                el_displacement=local.displacement
            )
        hat = np.bincount(codes, scale_rows(found.hat, counts))
        return out.assign(curvature=local.curvature, hat_sum=hat, size=np.bincount(codes, counts))

    def plot_index(
        self,
        y_var: str = "curvature",
        threshold: float | None = None,
        *,
        labels: int = 8,
        ax: Any = None,
    ) -> Any:
        """Plot a measure against row position, label the flagged rows, and return the figure.

        `y_var` is "max_direction" or a column of `summary_frame`. Rows are flagged beyond
        `threshold`, by default the mean size plus three standard deviations, and the largest
        `labels` of those are labelled.
        """
        if y_var in ("curvature", "el_displacement", "max_direction"):
            values = np.asarray(getattr(self, y_var))
        else:
            frame = self.summary_frame().rename(
                columns={"cooks_d": y_var} if y_var.startswith("cook") else {}
            )
            if y_var not in frame:
                raise SpecificationError(
                    f"y_var must be max_direction or one of {', '.join(frame)}"
                )
            values = frame[y_var].to_numpy()
        return graphics.index_plot(values, self._index, y_var, threshold, labels, ax)

    def plot_influence(self, *, labels: int = 5, ax: Any = None) -> Any:
        """Plot residuals against leverage, sized by Cook's distance, and return the figure."""
        hat, resid, distance = (
            self._measure(name)[self._own] for name in ("hat_diag", "student_resid", "cooks_d")
        )
        return graphics.leverage_plot(hat, resid, distance, self._index, labels, ax)
