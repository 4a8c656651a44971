"""The distributions to which the statistic is referred."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from semimodels.arrays import Array
from semimodels.emplike.equations import Equations
from semimodels.emplike.newton import Peak
from semimodels.emplike.profile import find_peak, restrict
from semimodels.exceptions import ConvergenceError, check_choice, check_count
from semimodels.parallel import MAX_REPLICATES, Seed, replicate

CALIBRATIONS = Equations.calibrations


@dataclass(frozen=True)
class Calibration:
    """A calibration with its settings. Wherever one is wanted, its name will do.

    Parameters
    ----------
    name : {"scaled", "chi2", "bootstrap", "adjusted"}
    reps : int
        The number of bootstrap samples.
    rng : int, numpy.random.Generator or None
        The bootstrap's seed.
    n_jobs : int, optional
        The number of joblib workers. It does not change the result.
    """

    name: str = "scaled"
    reps: int = 999
    rng: Seed = 0
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        check_choice("calibration", self.name, CALIBRATIONS)
        check_count("reps", self.reps, 19, MAX_REPLICATES)

    @classmethod
    def of(cls, given: "Calibration | str | None") -> "Calibration":
        return (
            given if isinstance(given, Calibration) else cls("scaled" if given is None else given)
        )

    def pvalue(self, statistic: float, q: int, df: float, draws: Array | None) -> float:
        if not np.isfinite(statistic):
            return 0.0 if statistic > 0 else np.nan
        if draws is not None:
            return float((1 + (draws >= statistic).sum()) / (1 + len(draws)))
        if self.name == "scaled" and np.isfinite(df):
            return float(special.fdtrc(q, df, statistic / q))
        return float(special.chdtrc(q, statistic))

    def critical(self, alpha: float, q: int, df: float, draws: Array | None) -> float:
        if draws is not None:
            rank = int(np.ceil((1 - alpha) * (len(draws) + 1) - 1e-9))
            return float(np.sort(draws)[rank - 1]) if rank <= len(draws) else np.inf
        if self.name == "scaled" and np.isfinite(df):
            return float(q * special.fdtri(q, df, 1 - alpha))
        return float(special.chdtri(q, alpha))


def _draw(
    equations: Equations, theta: Array, mass: Array, rows: list[Array], rng: np.random.Generator
) -> list[float]:
    counts = rng.multinomial(round(equations.nobs), mass)
    chosen = np.flatnonzero(counts)
    sample = equations.resample(chosen, counts[chosen].astype(float))
    try:
        peak = find_peak(sample, theta)
    except ConvergenceError:
        return [np.inf] * len(rows)
    return [restrict(sample, peak, a, a @ theta).dual.statistic - peak.statistic for a in rows]


def bootstrap_statistics(
    equations: Equations, peak: Peak, rows: list[Array], calibration: Calibration
) -> Array:
    """The statistic (reps, hypotheses) for true restrictions, in samples from the fitted weights.

    A sample that cannot be solved counts as extreme, which can only widen an interval.
    """
    mass = equations.resampling_mass(peak.theta, peak.point[: equations.size])
    task = partial(_draw, equations, peak.theta, mass / mass.sum(), rows)
    draws = np.array(replicate(task, calibration.reps, calibration.rng, calibration.n_jobs))
    return np.where(np.isnan(draws), np.inf, draws)
