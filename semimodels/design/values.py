"""Turning evaluated columns into numbers or factor codes, or saying why that is unsafe."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from semimodels.arrays import Array
from semimodels.design.table import label_codes, plain
from semimodels.exceptions import DataError, SizeError

MAX_COLUMNS = 2_000
_NUMBER = re.compile(r"""[\s'"=(<>~+\-−–$€£¥]*[.,]?\d[\d\s.,'’_]*([eE][+-]?\d+)?[\s%$€£¥)"'*-]*""")
_DATE = re.compile(r"\s*\d{1,4}[-/.](\d{1,2}|[A-Za-z]{3})[-/.]\d{1,4}([ T].*)?")
# Markup, colour codes, invisible characters, quotes and a closing full stop.
_DECORATION = re.compile(r"""</?[a-z]+>|\x1b\[[\d;]*m|[\u200b\ufeff\xad]|\*\*|^["']|["'.,;]$""")
_BLANKS = {"", ".", "..", "-", "--", "?", "n/a", "n.a.", "#n/a", "nan", "null", "<na>"}
_DAY = pd.Timedelta(days=1)


@dataclass(frozen=True)
class Declared:
    """What `C(...)` returns. patsy's own `C` would make it visit each row in Python."""

    data: Any
    contrast: Any = None
    levels: Any = None


def _is_number(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False


def _example(column: pd.Series) -> str:
    """The value that most likely made a numeric column text."""
    values = pd.unique(column.astype(str))[:100_000]
    return repr(next((str(value) for value in values if not _is_number(value)), str(values[0])))


def _series(value: Any) -> pd.Series:
    return plain(value if isinstance(value, pd.Series) else pd.Series(value, copy=False))


def numbers(value: Any, label: str) -> Array:
    """Finite float64 values, (n,) or (n, k)."""
    if isinstance(value, Declared):
        raise DataError(f"{label} must be numeric, not a factor")
    if np.ndim(value) == 1:
        value = _series(value)
        if isinstance(value.dtype, pd.CategoricalDtype):
            raise DataError(f"{label} is categorical but must be numeric; convert it")
        if value.dtype.kind in "Mm":
            raise DataError(f"{label} holds dates or durations; convert it to a number of days")
        if value.dtype.kind not in "fib":
            raise DataError(
                f"{label} must be numeric but holds text, such as {_example(value)}; "
                "convert it, and mark missing values as NaN"
            )
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"{label} must be numeric: {error}") from error
    if array.size and not -1e100 < array.min() <= array.max() < 1e100:
        kind = "undefined (NaN)" if np.isnan(array).any() else "infinite or beyond 1e100"
        count = np.count_nonzero(~(np.abs(array) < 1e100))
        raise DataError(f"{label} is {kind} in {count:,} rows; drop or recode them first")
    return array


def is_factor(value: Any) -> bool:
    if isinstance(value, Declared):
        return True
    return np.ndim(value) == 1 and _series(value).dtype.kind not in "fiMmc"


def check_variants(levels: pd.Index, label: str) -> None:
    """Refuse labels that look like one value typed two ways, or like a missing value."""
    if types.is_numeric_dtype(levels.dtype) or levels.dtype.kind in "Mm":
        return
    seen: dict[str, Any] = {}
    for level in np.asarray(levels)[:MAX_COLUMNS]:
        key = unicodedata.normalize("NFKC", str(level)).strip()
        if len(bare := _DECORATION.sub("", key)) > 2 and key.casefold() not in _BLANKS:
            key = bare
        if len(key) > 2:  # "Aa" and "AA" are often meant to differ
            key = " ".join(key.casefold().split())
        if key in _BLANKS:
            raise DataError(f"{label} has the label {level!r}; mark missing values as NaN")
        if seen.setdefault(key, level) != level:
            raise DataError(f"{label} has both {seen[key]!a} and {level!a}; make them one label")


def _check_text(column: pd.Series, codes: Array, levels: pd.Index, label: str) -> None:
    sampled, counts = np.unique(codes[:: max(len(codes) // 200, 1)], return_counts=True)
    texts = list(map(str, np.asarray(levels)[sampled]))
    for pattern, kind in ((_DATE, "dates"), (_NUMBER, "numbers")):
        matched = [bool(pattern.fullmatch(text)) for text in texts]
        if 2 * sum(matched) >= len(texts) or 2 * (counts @ matched) >= counts.sum():
            raise DataError(
                f"{label} holds {kind} stored as text, such as {_example(column)}; "
                f"convert it, or write C({label}) if it is a factor"
            )
    check_variants(levels, label)


def factor_levels(value: Any, label: str) -> tuple[Array, tuple[Any, ...]]:
    """Codes and levels of a factor, without the levels that no row has."""
    declared = isinstance(value, Declared)
    column = _series(value.data if declared else value)
    if len(column) > 20 * MAX_COLUMNS and column.iloc[: 2 * MAX_COLUMNS].nunique() > MAX_COLUMNS:
        column = column.iloc[: 2 * MAX_COLUMNS]  # enough to refuse it, without sorting the rest
    codes, levels = label_codes(column)
    if codes.min() < 0:
        raise DataError(f"{label} is undefined in {np.sum(codes < 0):,} rows; recode them first")
    if (
        not declared
        and column.dtype.kind != "b"
        and not isinstance(column.dtype, pd.CategoricalDtype)
    ):
        _check_text(column, codes, levels, label)
    if len(levels) > MAX_COLUMNS or len(levels) == len(codes) > 2:
        raise SizeError(
            f"{label} has a level for each row, or more than the limit of {MAX_COLUMNS:,} levels; "
            "pass it as absorb=, merge levels, or make it numeric"
        )
    if declared and value.levels is not None:
        ordered = tuple(level for level in value.levels if level in levels)
        return match_levels(column, ordered, label), ordered
    return codes, tuple(levels.tolist())


def match_levels(value: Any, levels: Any, label: str) -> Array:
    """The codes of known levels."""
    codes, found = pd.factorize(pd.Series(value.data if isinstance(value, Declared) else value))
    known = {level: code for code, level in enumerate(levels)}
    if unseen := [level for level in found.tolist() if level not in known] + [None] * (-1 in codes):
        raise DataError(f"{label} has the level {unseen[0]!r}, which the fitted rows did not have")
    return np.array([known[level] for level in found.tolist()], dtype=np.intp).take(codes)


@dataclass(frozen=True)
class Axis:
    """An index variable, and how its values map to numbers. Time is counted in days."""

    name: str
    kind: str = "number"  # or "date" or "duration"
    timezone: Any = None

    @classmethod
    def of(cls, value: Any, name: str) -> "Axis":
        if np.ndim(value) != 1:
            raise DataError(f"{name} must be one numeric column to go in s()")
        dtype = pd.Series(value, copy=False).dtype
        kind = {"M": "date", "m": "duration"}.get(dtype.kind, "number")
        return cls(name, kind, getattr(dtype, "tz", None))

    def encode(self, value: Any) -> Array:
        column = pd.Series(value, copy=False)
        if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
            if not types.is_numeric_dtype(column.dtype.categories):
                raise DataError(f"{self.name} is a factor; use {self.name}.cat.codes in s()")
            column = column.astype(float)
        if self.kind != "number":
            if types.is_numeric_dtype(column.dtype):
                raise DataError(f"{self.name} must hold {self.kind}s, as it did in the fit")
            try:
                if self.kind == "date":
                    column = pd.to_datetime(plain(column))
                    if column.dt.tz is None:
                        column = column.dt.tz_localize(self.timezone or "UTC")
                    column = column - pd.Timestamp(0, unit="s", tz="UTC")
                column = pd.to_timedelta(column) / _DAY
            except (TypeError, ValueError) as error:
                raise DataError(f"{self.name} must hold {self.kind}s: {error}") from error
        return numbers(column, self.name)

    def decode(self, values: Array) -> pd.Index:
        if self.kind == "number":
            return pd.Index(values, name=self.name)
        micro = np.round(np.asarray(values) * 86_400_000).astype(np.int64) * 1000
        if self.kind == "duration":
            return pd.to_timedelta(micro, unit="us").rename(self.name)
        return (
            pd.to_datetime(micro, unit="us", utc=True).tz_convert(self.timezone).rename(self.name)
        )

    def texts(self, values: Array) -> list[str]:
        """Short labels that tell the values apart."""
        if self.kind != "number":
            return list(self.decode(values).astype(str))
        for digits in range(6, 18):
            texts = [f"{value:.{digits}g}" for value in values]
            if len(set(texts)) == len(values):
                break
        return texts
