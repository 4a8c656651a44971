"""Five planted outliers in 1,000 trivariate normal rows, found by their curvature."""

import numpy as np
import pandas as pd

import semimodels as sem

case = np.arange(1000) < 500
covariance = [[1, 0.3, 0.2], [0.3, 1, 0.2], [0.2, 0.2, 1]]
rows = np.random.default_rng(0).multivariate_normal(np.zeros(3), covariance, 1000)
data = pd.DataFrame(rows + np.outer(case, [0.3, 1.0, 0.6]), range(1, 1001), ["w", "x1", "x2"])
data["case"] = case
for row in (1, 125, 374, 789, 999):  # about 5 SD to the wrong side of the midpoint
    data.loc[row, ["x1", "x2"]] = (-3.8, -2.3) if data.loc[row, "case"] else (4.8, 2.8)

influence = sem.DensityRatio.from_formula("case ~ (x1 + x2) * s(w)", data).fit().get_influence()
print(influence.curvature.nlargest(8))
influence.plot_index().savefig("outliers.png", dpi=110)
