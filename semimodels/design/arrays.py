"""The array interface, expressed as a table and a formula."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from semimodels.design.encoder import Callback
from semimodels.design.expression import UserFunction
from semimodels.design.formula import Formula, SmoothSpec, Term, Variable
from semimodels.design.table import Table
from semimodels.design.values import numbers
from semimodels.exceptions import DataError, SpecificationError
from semimodels.smoothing.term import check_dimensions


class ArrayTable:
    """Collects arrays as named columns. pandas objects are aligned on the first one's index."""

    def __init__(self) -> None:
        self.columns: dict[str, pd.Series] = {}
        self.index: pd.Index | None = None
        self.labelled = False
        self.arguments: dict[str, Term] = {}  # the columns of each array that prediction needs

    @property
    def table(self) -> Table:
        assert self.index is not None
        return Table({name: c.set_axis(self.index) for name, c in self.columns.items()}, self.index)

    def add(self, values: Any, argument: str, prefix: str, names: Any = None) -> Term:
        """Add the columns of one argument, named after `prefix` if they have no names."""
        if values is None:
            return ()
        if hasattr(values, "get_columns"):
            values = Table.of(values).columns
        labelled = isinstance(values, pd.DataFrame | pd.Series)
        frame = values.to_frame(values.name or 0) if isinstance(values, pd.Series) else values
        if not labelled:
            if np.ndim(values) not in (1, 2):
                raise DataError(f"{argument} must be a vector or a matrix")
            masked = np.ma.isMaskedArray(values)
            frame = pd.DataFrame(values if masked else np.asarray(values), copy=False)
        if (
            self.index is not None
            and len(frame) != len(self.index)
            and not (labelled and self.labelled)
        ):
            raise DataError(f"{argument} has {len(frame):,} rows, not {len(self.index):,}")
        if self.index is None or (labelled and not self.labelled):
            self.index = frame.index
        self.labelled |= labelled
        if names is not None and len(names) != frame.shape[1]:
            raise DataError(f"{argument} must have {len(names)} columns; it has {frame.shape[1]}")
        if names is not None and set(names) == set(frame.columns):
            frame = frame[list(names)]
        added = []
        for j, (own, column) in enumerate(frame.items()):
            default = prefix if frame.shape[1] == 1 and prefix in "yz" else f"{prefix}{j + 1}"
            name = names[j] if names is not None else own if isinstance(own, str) else default
            column = Table({}, self.index).per_row(column, argument) if labelled else column
            if name in self.columns and not np.array_equal(self.columns[name], column):
                raise DataError(f"two different columns are named {name!r}")
            self.columns[name] = column
            added.append(Variable.named(name))
        if len(set(added)) < len(added):
            raise DataError(f"{argument} has columns with the same name")
        self.arguments[argument] = tuple(added)
        return tuple(added)

    def _response(self, endog: Any) -> Variable:
        found = self.add(endog, "endog", "y")
        if len(found) != 1:
            raise DataError("endog must be one column")
        return self.arguments.pop("endog")[0]

    def formula(
        self,
        endog: Any,
        exog: Any,
        exog_smooth: Any,
        additive: bool = False,
        linear: tuple[str, str] = ("exog", "x"),
    ) -> Formula:
        """Linear terms without an intercept, and one smooth term or one for each column."""
        response, terms = self._response(endog), tuple(zip(self.add(exog, *linear)))
        index = self.add(exog_smooth, "exog_smooth", "z")
        specs = tuple(map(SmoothSpec, zip(index) if additive or not index else [index]))
        for spec in specs:
            check_dimensions("exog_smooth", len(spec.variables))
        return Formula(response, False, terms, specs)

    def varying_formula(
        self, endog: Any, exog: Any, exog_smooth: Any, exog_constant: Any
    ) -> Formula:
        """Coefficients that vary with the index if there is one, and always an intercept."""
        found = self.formula(endog, exog, exog_smooth)
        constant = tuple(zip(self.add(exog_constant, "exog_constant", "u")))
        if not found.smooths:
            return replace(found, intercept=True, terms=found.terms + constant)
        if len(found.smooths[0].variables) > 1:
            raise DataError("exog_smooth must be one column")
        return replace(
            found, terms=constant, smooths=(replace(found.smooths[0], by=list(found.terms)),)
        )


def callback_for(func: Any, jac: Any, start: Any, columns: Term, exog: Any) -> Callback:
    """A user's mean function, with the names and starts of its parameters."""
    if start is None or not columns:
        raise SpecificationError("func needs exog, and start values")
    named = isinstance(start, Mapping | pd.Series)
    values = numbers(list(dict(start).values()) if named else np.ravel(start), "start")
    names = list(map(str, dict(start))) if named else [f"b{j + 1}" for j in range(len(values))]
    function = UserFunction(func, jac, values, np.ndim(exog) == 1)
    return function, [variable.label for variable in columns], names, values
