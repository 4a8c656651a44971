"""Empirical likelihood for any estimating equations, on arrays."""

from semimodels.emplike.calibration import CALIBRATIONS, Calibration
from semimodels.emplike.composite import Clustered
from semimodels.emplike.dual import Dual, Status, solve_dual
from semimodels.emplike.equations import Equations, FunctionEquations, LinearEquations
from semimodels.emplike.likelihood import ELTest, EmpiricalLikelihood

__all__ = [
    "CALIBRATIONS",
    "Calibration",
    "Clustered",
    "Dual",
    "ELTest",
    "EmpiricalLikelihood",
    "Equations",
    "FunctionEquations",
    "LinearEquations",
    "Status",
    "solve_dual",
]
