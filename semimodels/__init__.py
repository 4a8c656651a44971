"""Semiparametric regression with empirical-likelihood inference."""

from semimodels import emplike, exceptions, smoothing
from semimodels.estimators.links import Link, MixtureLink
from semimodels.models.density_ratio import DensityRatio
from semimodels.models.errors_in_variables import ErrorsInVariables
from semimodels.models.partially_linear import PartiallyLinear
from semimodels.models.partially_nonlinear import PartiallyNonlinear
from semimodels.models.varying_coefficient import VaryingCoefficient
from semimodels.results.core import CoreResults as _Results

__version__ = "0.2.1"
load = _Results.load

__all__ = [
    "DensityRatio",
    "ErrorsInVariables",
    "Link",
    "MixtureLink",
    "PartiallyLinear",
    "PartiallyNonlinear",
    "VaryingCoefficient",
    "emplike",
    "exceptions",
    "load",
    "smoothing",
]
