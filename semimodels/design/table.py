"""The user's data as named columns of plain types."""

import difflib
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from semimodels.arrays import Array
from semimodels.exceptions import DataError, SpecificationError

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")


@dataclass(frozen=True)
class Table:
    """Columns that share an index. Nothing here writes to them."""

    columns: Mapping[Any, Any]
    index: pd.Index

    @classmethod
    def of(cls, data: Any, name: str = "data") -> "Table":
        """Wrap a pandas or polars frame, a mapping of columns, a record array or one row."""
        if isinstance(data, Table):
            return data
        if isinstance(data, pd.Series):
            data = data.to_frame().T.infer_objects()
        elif not isinstance(data, pd.DataFrame):
            if hasattr(data, "get_columns"):  # polars, whose own to_pandas needs pyarrow
                data = {column.name: column.to_numpy() for column in data.get_columns()}
            elif hasattr(data, "to_pandas"):
                data = data.to_pandas()
            if isinstance(data, Mapping) and all(np.ndim(value) == 0 for value in data.values()):
                data = [data]
            try:
                data = pd.DataFrame(data)
            except (TypeError, ValueError) as error:
                raise DataError(f"{name} is not a table of named columns: {error}") from error
        return cls(data.copy(deep=False), data.index)

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: Hashable) -> bool:
        return name in self.columns

    def __getitem__(self, name: Hashable) -> pd.Series:
        if name not in self.columns:
            known = {str(column).lower(): column for column in self.columns}
            near = difflib.get_close_matches(str(name).lower(), known, 1, 0.5)
            shown = ", ".join(repr(column)[:60] for column in list(self.columns)[:8])
            hint = f"did you mean {known[near[0]]!r}?" if near else f"they start with {shown}"
            if any(str(name) in re.split("[;\t|]", str(column)) for column in self.columns):
                hint = "the file was probably read with the wrong separator (see sep=)"
            elif not near and "Unnamed: 1" in self.columns:
                hint += ", so the file's header may be further down (see skiprows=)"
            raise DataError(f"{name!r} is not among the data's columns; {hint}")
        column = self.columns[name]
        if column.ndim > 1:
            raise DataError(f"the data have several columns named {name!r}")
        return column

    def per_row(self, value: Any, name: str, kept: Array | None = None) -> pd.Series:
        """One value for each row, from a column name, a Series (aligned) or an array.

        With `kept`, a mask of rows, values for those rows alone will do.
        """
        if isinstance(value, str):
            return self[value]
        if isinstance(value, pd.DataFrame) and value.shape[1] == 1:
            value = value.iloc[:, 0]
        labelled = isinstance(value, pd.Series)
        if np.ndim(value) != 1:
            raise DataError(f"{name} must be a column name or hold one value for each row")
        series = value if labelled else pd.Series(getattr(value, "to_numpy", lambda: value)())
        for rows in [slice(None)] + ([] if kept is None else [kept]):
            wanted = self.index[rows]
            if series.index.equals(wanted) if labelled else len(series) == len(wanted):
                if len(wanted) < len(self):
                    series = series.set_axis(np.arange(len(self))[rows]).reindex(range(len(self)))
                return series.set_axis(self.index)
        if not labelled:
            raise DataError(f"{name} has {len(series):,} values for {len(self):,} rows")
        needed = self.index if kept is None else self.index[kept]
        if not series.index.is_unique or not needed.isin(series.index).all():
            raise DataError(
                f"{name} cannot be aligned with the data: its index has repeated labels or lacks "
                "some of the data's. Pass a column name, or an array in the data's order"
            )
        return series.reindex(self.index)

    def select(self, subset: Any) -> Array:
        """The mask of a `subset`: booleans, or index labels."""
        if subset is None:
            return np.ones(len(self), dtype=bool)
        if isinstance(subset, slice):
            subset = self.index[self.index.slice_indexer(subset.start, subset.stop, subset.step)]
        if isinstance(subset, str) or types.infer_dtype(subset, skipna=True) == "boolean":
            chosen = self.per_row(subset, "subset")
            if types.infer_dtype(chosen, skipna=True) != "boolean":
                raise DataError(f"subset names the column {subset!r}, which is not boolean")
            return chosen.to_numpy(dtype=bool, na_value=False, copy=True)
        if not pd.Index(subset).isin(self.index).all() or not pd.Index(subset).is_unique:
            raise DataError("subset must hold booleans, or distinct labels of the data's index")
        return self.index.isin(subset)


def is_missing(column: pd.Series) -> Array:
    if types.is_float_dtype(column.dtype) and not isinstance(column.dtype, np.dtype):
        return np.isnan(column.to_numpy(float, na_value=np.nan))  # these hold NaN beside NA
    return np.asarray(column.array.isna())


def complete_rows(columns: Iterable[tuple[str, pd.Series]], rows: Array, missing: str) -> Array:
    """Narrow the mask `rows` to those with every value."""
    out = rows.copy()
    for name, column in columns:
        absent = is_missing(column)
        if absent.any():
            if missing == "raise" and (absent & rows).any():
                count = (absent & rows).sum()
                raise DataError(f"{name} has {count:,} missing values, and missing='raise'")
            out &= ~absent
            if missing == "drop" and not out.any():
                raise DataError(f"no rows are left once those with {name} missing are dropped")
    return out


def plain(column: pd.Series, rows: Array | None = None) -> pd.Series:
    """Some complete rows of a column, as float64, int64, bool, dates, text or categories."""
    if rows is not None and not rows.all():
        column = pd.Series(column.array[rows], name=column.name, dtype=column.dtype, copy=False)
    elif (
        not isinstance(column.index, pd.RangeIndex) or column.index.start or column.index.step != 1
    ):
        column = pd.Series(column.array, name=column.name, dtype=column.dtype, copy=False)
    if column.dtype in (np.float64, np.int64) or isinstance(column.dtype, pd.CategoricalDtype):
        return column
    if len(column) and isinstance(column.array[0], str):
        return column
    kind = types.infer_dtype(column)
    if kind == "unknown-array":
        column = column.astype(object)
        kind = types.infer_dtype(column)
    if kind == "boolean":
        return column.astype(bool)
    if kind in _NUMBERS:
        whole = kind == "integer" and len(column) and column.max() < 2**63
        return column.astype(np.int64 if whole else np.float64)
    if kind in ("date", "datetime", "datetime64") and not isinstance(
        column.dtype, np.dtype | pd.DatetimeTZDtype
    ):
        return pd.to_datetime(column.astype(object))
    if kind in ("date", "datetime"):
        return pd.to_datetime(column)
    return column.dt.to_timestamp() if isinstance(column.dtype, pd.PeriodDtype) else column


def label_codes(column: pd.Series) -> tuple[Array, pd.Index]:
    """Codes 0, 1, ... of a complete column of group labels, and the labels in order."""
    values = column.to_numpy() if column.dtype == np.int64 else None
    if values is not None and int(values.max()) - int(values.min()) < 4 * len(values):
        shifted = values - values.min()  # counting is several times quicker than hashing
        present = np.bincount(shifted) > 0
        codes = shifted if present.all() else (present.cumsum() - 1).take(shifted)
        return codes, pd.Index(np.flatnonzero(present) + values.min(), name=column.name)
    try:
        codes, labels = pd.factorize(column, sort=True)
    except TypeError as error:
        raise DataError(f"the values of {column.name} cannot serve as labels: {error}") from error
    return codes, pd.Index(np.asarray(labels), name=column.name)


def as_list(value: Any, name: str) -> list[Any]:
    """Split an argument that gives one or several per-row variables."""
    if value is None:
        return []
    if isinstance(value, pd.DataFrame):
        return [column for _, column in value.items()]
    if isinstance(value, list | tuple):
        if not value:
            raise SpecificationError(f"{name} is empty")
        named = len(value) <= 8 and all(isinstance(each, str) for each in value)
        return list(value) if named or np.ndim(value[0]) == 1 else [value]
    return list(np.asarray(value).T) if np.ndim(value) == 2 else [value]
