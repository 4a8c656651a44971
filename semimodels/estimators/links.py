"""Links: the density ratio as a function of the linear index."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from semimodels.arrays import Array
from semimodels.exceptions import SpecificationError
from semimodels.storage import Portable

_MARGIN = 1e-4  # a likelihood can have a cusp at the very edge
Function = Callable[[Array], Array]


class Link:
    """Your own link for `DensityRatio`.

    Parameters
    ----------
    ratio : callable
        psi(eta), increasing, with psi(0) = 1. Wherever it is not positive, the search stays away.
    derivative : callable, optional
        Its derivative. The default is central differences.
    name : str
        For the summary.

    Examples
    --------
    >>> Link(lambda eta: (1 + eta / 2) ** 2)(np.array([0.0, 2.0]))
    array([1., 4.])
    """

    exponential = False
    bounded = True  # whether some values of the index may give no positive ratio

    def __init__(
        self, ratio: Function, derivative: Function | None = None, name: str = "custom"
    ) -> None:
        self.functions, self.name = Portable((ratio, derivative)), name
        log, slope, _ = self.expand(np.zeros(1))
        if not (abs(log[0]) < 1e-9 and slope[0] > 0):
            raise SpecificationError("a link must be increasing at 0, and equal 1 there")
        if abs(np.diff(ratio(np.array([-1e-5, 1e-5])))[0] / 2e-5 / slope[0] - 1) > 1e-4:
            raise SpecificationError("the link's derivative is not the derivative of its ratio")

    def expand(self, eta: Array) -> tuple[Array, Any, Any]:
        """log psi and its first two derivatives. The first is NaN where psi is not positive."""
        ratio, derivative = self.functions.value
        with np.errstate(all="ignore"):
            below, value, above = ratio(eta - 1e-4), ratio(eta), ratio(eta + 1e-4)
            slope = ((above - below) / 2e-4 if derivative is None else derivative(eta)) / value
            bend = (above - 2 * value + below) / 1e-8 / value - slope**2
            return np.where((value > 0) & (slope >= 0), np.log(value), np.nan), slope, bend

    def slack(self, eta: Array) -> tuple[Array, Any]:
        """A distance from the edge of the link's domain, and its derivative."""
        log, slope, _ = self.expand(eta)
        return np.exp(log) - _MARGIN, np.exp(log) * slope

    def __call__(self, eta: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(self.expand(eta)[0])


class MixtureLink(Link):
    """Thomas's link, exp(eta)^gamma (1 + eta)^(1 - gamma), from additive (0) to exponential (1).

    Examples
    --------
    >>> MixtureLink(0.0)(np.array([0.5]))
    array([1.5])
    """

    gamma: float

    def __init__(self, gamma: float) -> None:
        if not isinstance(gamma, Real) or not 0 <= gamma <= 1:
            raise SpecificationError(f"gamma must lie between 0 and 1; got {gamma!r}")
        self.gamma, self.exponential = float(gamma), gamma == 1
        self.name = {0.0: "additive", 1.0: "exp"}.get(self.gamma, f"mixture({gamma:g})")

    def expand(self, eta: Array) -> tuple[Array, Any, Any]:
        if self.exponential:
            return eta, 1.0, 0.0
        rest, inverse = 1 - self.gamma, 1 / np.where(eta > -1, 1 + eta, np.nan)
        return (
            self.gamma * eta - rest * np.log(inverse),
            self.gamma + rest * inverse,
            -rest * inverse**2,
        )

    @property
    def bounded(self) -> bool:  # type: ignore[override]
        return not self.exponential

    def slack(self, eta: Array) -> tuple[Array, Any]:
        return 1 + eta - _MARGIN, 1.0


class Eased(Link):
    """A link whose log goes on in a straight line once it is `steepest` times as steep as at 0.

    Near a ratio of zero, one row would carry all the information and pin the fit to the bound.
    """

    bounded = False

    def __init__(self, link: Link, steepest: float) -> None:
        self.link, self.name, unit = link, link.name, float(np.max(link.expand(np.zeros(1))[1]))
        low, high = -50 / unit, 0.0
        for _ in range(3):
            grid = np.linspace(high, low, 200)
            log, slope, _ = link.expand(grid)
            gentle = np.isfinite(log) & (slope < steepest * unit)
            last = int(np.append(gentle, False).argmin()) - 1
            high, low = grid[last], grid[min(last + 1, len(grid) - 1)]
        self.knee = high

    def expand(self, eta: Array) -> tuple[Array, Any, Any]:
        log, slope, bend = self.link.expand(np.maximum(eta, self.knee))
        return log + slope * np.minimum(eta - self.knee, 0), slope, bend * (eta > self.knee)


def as_link(link: Any) -> Link:
    if isinstance(link, Link):
        return link
    if callable(link):
        return Link(link)
    if link not in ("exp", "additive"):
        raise SpecificationError(
            f"link must be 'exp', 'additive', a MixtureLink or a Link; got {link!r}"
        )
    return MixtureLink(float(link == "exp"))


EXP = MixtureLink(1.0)
