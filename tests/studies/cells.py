"""The registry of simulation cells, and what a sample reports.

A cell maps a generator to {measure: value}. A measure's first word says how it is summarised:
`error` by bias and SD, `cover` and `reject` as percentages, `mse` by its root mean.
"""

import warnings
import zlib
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from semimodels.exceptions import SemimodelsError, SemimodelsWarning
from semimodels.parallel import replicate

CELLS = {}


@dataclass(frozen=True)
class Cell:
    group: str
    name: str
    sample: object
    reps: int

    def run(self, reps=None, n_jobs=None, rng=0):
        """One row for each sample. A refused fit is a row with `refused` set."""
        seed = np.random.default_rng([rng, zlib.crc32(self.name.encode())])
        rows = replicate(partial(_guarded, self.sample), reps or self.reps, seed, n_jobs, self.name)
        return pd.DataFrame(rows).astype(float)


def _guarded(sample, rng):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SemimodelsWarning)
        try:
            return {**sample(rng), "refused": 0}
        except SemimodelsError:
            return {"refused": 1}


def add(group, name, sample, reps=1000, **settings):
    CELLS[group, name] = Cell(group, name, partial(sample, **settings), reps)


def inside(limits, truth):
    """Whether limits (..., 2) hold the truth. A NaN limit is a miss."""
    limits = np.asarray(limits)
    return (limits[..., 0] <= truth) & (truth <= limits[..., 1])


def coefficient(res, name, truth, tag=""):
    return {
        f"error{tag}": res.params[name] - truth,
        f"cover Wald{tag}": inside(res.conf_int(cols=[name])[[0, 1]].iloc[0], truth),
        f"cover EL{tag}": inside(res.conf_int_el(name), truth),
    }


def band(res, term, points, curve, grid=None):
    """Pointwise coverage at `points`, and simultaneous coverage between the outer two."""
    frame = res.smooth_frame(term, points)
    grid = np.linspace(points[0], points[-1], 30) if grid is None else grid
    joint = res.smooth_frame(term, grid, simultaneous=True)
    return {
        "cover curve": inside(frame[["ci_lower", "ci_upper"]], curve(np.asarray(points))).mean(),
        "cover band": inside(joint[["ci_lower", "ci_upper"]], curve(grid)).all(),
    }


def summarise(samples):
    """Each measure with its Monte Carlo standard error, as text."""
    out = {}
    for name, values in samples.items():
        values = values.dropna()
        error = values.std() / np.sqrt(len(values))
        if name.startswith("error"):
            out[name.replace("error", "bias (SD)")] = f"{values.mean():+.3f} ({values.std():.3f})"
        elif name.startswith("mse"):
            out["r" + name] = f"{np.sqrt(values.mean()):.3f}"
        elif name != "refused" or values.any():
            out[name] = f"{100 * values.mean():.1f} ± {100 * error:.1f}"
    return out
