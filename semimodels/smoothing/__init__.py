"""Kernels, the exact local-polynomial smoother and the bandwidth search, on arrays."""

from semimodels.smoothing.kernels import KERNELS, Kernel
from semimodels.smoothing.local import LocalPolynomial
from semimodels.smoothing.search import select_bandwidth

__all__ = ["KERNELS", "Kernel", "LocalPolynomial", "select_bandwidth"]
