"""A design together with the labels of its rows: the one place where rows are dropped."""

import builtins
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from semimodels.arrays import Array
from semimodels.design.encoder import Callback, Encoder, expression_names
from semimodels.design.evaluation import BUILTINS, Columns, unique_names
from semimodels.design.formula import Formula
from semimodels.design.identify import check_design
from semimodels.design.record import Design
from semimodels.design.settings import Options
from semimodels.design.table import Table, as_list, complete_rows, label_codes, plain
from semimodels.design.values import check_variants, is_factor, match_levels, numbers
from semimodels.exceptions import DataError, SpecificationError


@dataclass(frozen=True)
class NewRows:
    """Rows to be predicted."""

    design: Design  # of the complete rows
    complete: Array  # (rows,) mask
    index: pd.Index


@dataclass(frozen=True)
class Dataset:
    """The rows that a model uses."""

    design: Design
    encoder: Encoder
    index: pd.Index  # the labels of the rows used
    kept: Array  # a mask over the user's rows
    dropped: int  # rows left out for a missing value
    predictors: tuple[str, ...]  # the columns that new rows must have
    absorbed: tuple[pd.Index, ...] = ()  # the named levels of each fixed effect
    labelled: bool = True  # whether output should be pandas
    # The user's table, and a way to build again from fewer rows. Neither is saved.
    table: Table | None = None
    rebuild: Callable[..., "Dataset"] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"table": None, "rebuild": None}

    @property
    def endog_name(self) -> str:
        return self.encoder.formula.response.label

    def per_row(self, value: Any, name: str) -> pd.Series:
        """An argument given at fit time, with one value for each of the user's rows."""
        if self.table is not None:
            return self.table.per_row(value, name, self.kept)
        if isinstance(value, str):
            raise DataError(f"a saved result keeps no other columns; pass {name} as a Series")
        if not isinstance(value, pd.Series) and len(value) == len(self.kept):
            value = np.asarray(value)[self.kept]
        known = Table({}, self.index).per_row(value, name)
        return known.set_axis(np.flatnonzero(self.kept)).reindex(range(len(self.kept)))

    def groups(self, values: Sequence[Any], refit: bool) -> tuple["Dataset", list[pd.Series]]:
        """The dataset without rows that lack a cluster, and the labels of the rows that remain."""
        columns = [self.per_row(value, "groups") for value in values]
        found, named = self, [(str(column.name or "groups"), column) for column in columns]
        if (complete_rows(named, self.kept, "ignore") != self.kept).any():
            if not refit or self.rebuild is None:
                raise DataError("groups has missing values; fit the model again with it")
            found = replace(self.rebuild(required=named), labelled=self.labelled)
        return found, [plain(column, found.kept) for column in columns]

    def new_rows(self, data: Any, usable: Array | None = None) -> NewRows:
        table = Table.of(data, "the new data")
        names = [*self.predictors, *(levels.name for levels in self.absorbed)]
        if None in names:
            raise SpecificationError("to predict with fixed effects, give absorb= as column names")
        complete = complete_rows([(n, table[n]) for n in names], table.select(usable), "ignore")
        if not complete.any():
            return NewRows(self.design.take(np.arange(0)), complete, table.index)
        columns = {name: plain(table[name], complete) for name in names}
        codes = tuple(match_levels(columns[x.name], x, x.name) for x in self.absorbed)
        design = replace(self.encoder.encode(columns, int(complete.sum())), absorb=codes)
        return NewRows(design, complete, table.index)


def group_codes(column: pd.Series, name: str) -> tuple[Array, pd.Index]:
    codes, levels = label_codes(column)
    check_variants(levels, name if column.name is None else str(column.name))
    return codes, levels


def _gather(
    names: Sequence[str], optional: Sequence[str], table: Table, namespace: Mapping[str, Any]
) -> tuple[dict[str, pd.Series], dict[str, Any]]:
    """Sort names into columns, which may live in the caller's variables, and other objects."""
    columns, objects = {}, {}
    for name in dict.fromkeys([*names, *optional]):
        value = None if name in table else namespace.get(name)
        if (
            isinstance(value, np.ndarray | pd.Series | list)
            and len(value) == len(table)
            and np.ndim(value) == 1
        ):
            columns[name] = table.per_row(value, name)
        elif value is not None:
            objects[name] = value
        elif name in table or not (name in optional or name in BUILTINS or hasattr(builtins, name)):
            columns[name] = table[name]
    return columns, objects


def _case_status(value: Any, name: str, case: Any) -> Array:
    column = plain(pd.Series(value, copy=False)) if np.ndim(value) == 1 else None
    if column is None:
        raise DataError(f"{name} must be one column of case status")
    codes, labels = label_codes(column)
    shown = ", ".join(map(repr, labels[:5].tolist())) + (", ..." if len(labels) > 5 else "")
    if len(labels) != 2:
        raise DataError(f"{name} must take two values, for cases and controls; it takes {shown}")
    if case is None and labels.tolist() != [0, 1]:
        raise DataError(f"{name} takes the values {shown}; say which marks a case, with case=")
    if case is not None and case not in labels.tolist():
        raise DataError(f"case={case!r} is not among the values of {name}: {shown}")
    return 1.0 * (codes == (1 if case is None else labels.tolist().index(case)))


def _response(encoder: Encoder, columns: Columns, rows: int, options: Options) -> Array:
    variable = encoder.formula.response
    value = encoder.evaluator(variable, columns, rows)
    if options.binary:
        return _case_status(
            value if is_factor(value) else numbers(value, variable.label),
            variable.label,
            options.case,
        )
    endog = numbers(value, variable.label)
    if endog.size != rows:
        raise DataError(f"{variable.label} must be one column")
    if endog.flat[0] == endog.flat[-1] and endog.min() == endog.max() and rows > 2:
        raise DataError(f"the response {variable.label} is constant")
    return endog.flatten()


def _weights(columns: Mapping[str, pd.Series], kept: Array) -> dict[str, Array]:
    """Check the weights, and take rows of zero weight out of the mask `kept`."""
    out = {}
    for name, column in columns.items():
        label = name if column.name in (None, name) else f"{name} ({column.name})"
        values = np.zeros(len(kept))
        values[kept] = numbers(plain(column, kept), label)
        if values.min() < 0:
            raise DataError(f"{label} has negative values")
        if name == "freq_weights" and (values != np.round(values)).any():
            raise DataError(f"{label} must be whole numbers; use weights= for other weights")
        kept &= values > 0
        if not kept.any():
            raise DataError(f"{label} is zero in every row")
        out[name] = values
    return {name: values if kept.all() else values[kept] for name, values in out.items()}


def build(
    formula: Formula,
    table: Table,
    namespace: Mapping[str, Any],
    options: Options,
    callback: Callback | None = None,
    required: Sequence[tuple[str, pd.Series]] = (),
    encoder: Encoder | None = None,
) -> Dataset:
    """Drop incomplete rows, and only then code the rest, by `encoder` if one is given."""
    variables = [v for term in formula.terms for v in term]
    variables += [v for s in formula.smooths for term in (s.variables, *s.by) for v in term]
    others = [formula.response, *(v for ts in options.instruments.values() for t in ts for v in t)]
    settings = [v for s in formula.smooths for v in s.settings.values()] + [
        v for _, v in formula.starts
    ]
    read = expression_names(formula) + list(callback[1] if callback else ())
    found, objects = _gather(unique_names(others + variables), read, table, namespace)
    objects |= {name: namespace[name] for name in unique_names(settings) if name in namespace}
    for variable in variables + others:
        if variable.column is not None and variable.column not in found:
            table[variable.column]  # raises, since a function of that name is no column

    given = {"weights": options.weights, "freq_weights": options.freq_weights}
    weights = {
        name: table.per_row(value, name) for name, value in given.items() if value is not None
    }
    absorb = [table.per_row(value, "absorb") for value in as_list(options.absorb, "absorb")]
    chosen = table.select(options.subset)
    if not chosen.any():
        raise DataError("there are no rows to fit")
    checked = [*found.items(), *weights.items(), *(("absorb", c) for c in absorb), *required]
    kept = complete_rows(checked, chosen, "drop" if options.missing == "drop" else "raise")
    dropped = int(np.count_nonzero(chosen) - np.count_nonzero(kept))
    masses = _weights(weights, kept)
    rows = int(np.count_nonzero(kept))
    if encoder is None and rows <= (least := len(formula.terms) + len(formula.smooths)):
        raise DataError(f"there are {rows} complete rows, too few for {least} terms")
    columns = {name: plain(column, kept) for name, column in found.items()}

    trained = encoder is not None
    encoder = encoder or Encoder(formula, objects)
    endog = _response(encoder, columns, rows, options)
    effects = [group_codes(plain(column, kept), "absorb") for column in absorb]
    design = replace(
        encoder.encode(columns, rows)
        if trained
        else encoder.train(columns, rows, options, callback),
        endog=endog,
        weights=masses.get("weights"),
        counts=masses.get("freq_weights"),
        absorb=tuple(codes for codes, _ in effects),
    )
    if not trained:
        check_design(design)
    return Dataset(
        design,
        encoder,
        table.index if rows == len(table) else table.index[kept],
        kept,
        dropped,
        tuple(name for name in dict.fromkeys(unique_names(variables) + read) if name in found),
        tuple(levels for _, levels in effects),
        table=table,
        rebuild=partial(build, formula, table, {**objects, **found}, options, callback),
    )
