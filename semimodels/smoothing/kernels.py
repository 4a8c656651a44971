"""Kernels, as functions and as the polynomials that running sums need."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from semimodels.arrays import Array
from semimodels.exceptions import check_choice

# name: (height of the density at 0, exponent of 1 - u^2 where the kernel has that form)
_SHAPES = {
    "epanechnikov": (3 / 4, 1),
    "biweight": (15 / 16, 2),
    "triweight": (35 / 32, 3),
    "triangular": (1.0, 0),
    "uniform": (1 / 2, 0),
    "gaussian": ((2 * np.pi) ** -0.5, 0),
}
KERNELS = tuple(_SHAPES)
_GAUSSIAN_TERMS = 26


@dataclass(frozen=True)
class Kernel:
    """A kernel scaled so that K(0) = 1.

    Parameters
    ----------
    name : str
        "epanechnikov", "biweight", "triweight", "triangular", "uniform" or "gaussian". The
        bandwidth is the half-width of a compact kernel and the Gaussian's standard deviation.

    Examples
    --------
    >>> Kernel("epanechnikov")(np.array([0.0, 0.5, 2.0]))
    array([1.  , 0.75, 0.  ])
    """

    name: str = "epanechnikov"

    def __post_init__(self) -> None:
        check_choice("kernel", self.name, KERNELS)

    def __call__(self, u: Array) -> Array:
        if self.name == "gaussian":
            return np.exp(-0.5 * np.minimum(u * u, 200))  # the cap avoids slow subnormals
        if self.name == "uniform":
            return (np.abs(u) <= self.reach).astype(float)
        base = np.asarray(np.abs(u) if self.name == "triangular" else np.square(u), dtype=float)
        np.subtract(1, base, out=base).clip(0, 1, out=base)
        out = base
        for _ in range(_SHAPES[self.name][1] - 1):
            out = out * base
        return out

    @property
    def height(self) -> float:
        """The factor that makes the kernel integrate to one."""
        return _SHAPES[self.name][0]

    @property
    def reach(self) -> float:
        """The distance, in bandwidths, beyond which weights are zero or below 1e-13."""
        # Points that sit on the edge of a uniform window count, however the division rounds.
        return {"gaussian": 8.0, "uniform": 1 + 1e-9}.get(self.name, 1 - 1e-13)

    @property
    def span(self) -> float:
        """The distance, in bandwidths, within which a point carries useful weight."""
        return {"gaussian": 3.0, "uniform": self.reach}.get(self.name, 0.99)

    @property
    def width(self) -> float:
        """The half-width of the Epanechnikov kernel that smooths about as much."""
        return {"gaussian": 2.2, "uniform": 1.25}.get(self.name, 1.0)

    @property
    def terms(self) -> int:
        """The number of coefficients that `polynomial` returns."""
        special = {"gaussian": _GAUSSIAN_TERMS, "triangular": 2}
        return special.get(self.name, 2 * _SHAPES[self.name][1] + 1)

    def envelope(self, u: Array) -> Array | None:
        """The factor of K(u - t) that depends on u alone, if there is one."""
        return self(u) if self.name == "gaussian" else None

    def polynomial(self, t: Array) -> Array:
        """Coefficients in u of K(u - t) / envelope(u), for t near 0 and u in the window.

        For the triangular kernel this is the right half; the left half adds 2 (u - t).
        """
        out = np.zeros((self.terms, len(t)))
        if self.name == "gaussian":
            out[0] = self(t)
            for m in range(1, self.terms):
                np.multiply(out[m - 1], t, out=out[m])
            out *= 1 / special.factorial(np.arange(self.terms))[:, None]
            return out
        if self.name == "triangular":
            out[0], out[1] = 1 + t, -1
            return out
        if self.name == "uniform":
            return out + 1
        out[0], out[1], out[2] = 1 - t * t, 2 * t, -1
        constant, linear = out[:2].copy()
        for used in range(3, self.terms, 2):
            factor = out[:used].copy()
            out[:used] *= constant
            out[1 : used + 1] += linear * factor
            out[2 : used + 2] -= factor
        return out
