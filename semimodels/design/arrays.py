"""The array interface, expressed as a table and a formula."""

from typing import Any

import numpy as np
import pandas as pd

from semimodels.design.formula import Term, Variable
from semimodels.design.table import Table
from semimodels.exceptions import DataError


class ArrayTable:
    """Collects arrays as named columns. pandas objects are aligned on the first one's index."""

    def __init__(self) -> None:
        self.columns: dict[str, pd.Series] = {}
        self.index: pd.Index | None = None
        self.labelled = False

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
        if self.index is not None and len(frame) != len(self.index) and not (labelled and self.labelled):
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
        return tuple(added)
