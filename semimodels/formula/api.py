"""Lower-case shortcuts for `from_formula`, as in `statsmodels.formula.api`."""

from semimodels.models.density_ratio import DensityRatio
from semimodels.models.errors_in_variables import ErrorsInVariables
from semimodels.models.partially_linear import PartiallyLinear
from semimodels.models.partially_nonlinear import PartiallyNonlinear
from semimodels.models.varying_coefficient import VaryingCoefficient

density_ratio = DensityRatio.from_formula
errors_in_variables = ErrorsInVariables.from_formula
partially_linear = PartiallyLinear.from_formula
partially_nonlinear = PartiallyNonlinear.from_formula
varying_coefficient = VaryingCoefficient.from_formula
