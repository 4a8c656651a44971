from semimodels.smoothing.kernels import KERNELS, Kernel
from semimodels.smoothing.local import LocalPolynomial
