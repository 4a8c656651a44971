"""A primary sample with surrogates, and a validation sample that also has the true values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from semimodels.arrays import Array, side_by_side
from semimodels.design.dataset import Dataset, NewRows, build
from semimodels.design.encoder import Callback, Encoder
from semimodels.design.formula import Formula, Variable
from semimodels.design.record import Design
from semimodels.design.settings import Options
from semimodels.design.table import Table, complete_rows, plain
from semimodels.design.values import Axis, factor_levels, is_factor, match_levels, numbers
from semimodels.exceptions import DataError, SpecificationError

Required = Sequence[tuple[str, pd.Series]]
_MOST_LEVELS = 10  # a number with more values than this is treated as continuous


@dataclass(frozen=True)
class Observed:
    """Rows without their true values, which can be given trial ones."""

    design: Design  # its mismeasured columns hold placeholders
    features: Array  # (n, f) the surrogates, the smooths' variables and the exact covariates
    columns: Mapping[str, pd.Series]
    encoder: Encoder
    levels: Mapping[str, tuple[Any, ...]]  # of each true variable; empty if it is continuous

    def mean(self, rows: Array, truth: Array) -> tuple[Array, Array]:
        """The linear columns and nl()'s data for some rows, given true values or level codes."""
        columns = {
            name: pd.Series(c.array.take(rows), copy=False) for name, c in self.columns.items()
        }
        for (name, levels), values in zip(self.levels.items(), truth.T):
            columns[name] = pd.Series(
                pd.Index(levels).take(values.astype(int)) if levels else values
            )
        return self.encoder.mean(columns, len(rows))

    def take(self, rows: Array) -> "Observed":
        columns = {name: column.iloc[rows] for name, column in self.columns.items()}
        return replace(
            self, design=self.design.take(rows), features=self.features[rows], columns=columns
        )

    def without(self, rows: Array) -> tuple["Observed", Array]:
        """What `Design.without` leaves, and the positions of those rows."""
        design, kept = self.design.without(rows), np.arange(len(self.features))
        kept = kept if len(design.endog) == len(kept) else np.delete(kept, rows)
        return replace(self.take(kept), design=design), kept


@dataclass(frozen=True)
class TwoSamples:
    """What the errors-in-variables estimator receives."""

    primary: Observed
    validation: Observed  # its design holds the true values
    truth: Array  # (n, d) values or level codes
    naive: Array | None  # (N, d) the surrogates in the truth's coding, if they can be put in it
    surrogates: tuple[tuple[int, ...], ...]  # the features that stand in for each true variable
    affected: Array  # (p,) whether each linear column involves a true variable
    has_response: bool
    design_effect: float = 1.0  # how many validation rows are worth one independent row


class Features:
    """Turns the columns that both samples have into numbers."""

    def __init__(self, columns: Mapping[str, pd.Series], declared: Sequence[str]) -> None:
        self.codings: dict[str, Axis | tuple[Any, ...]] = {}
        self.positions: dict[str, range] = {}
        end = 0
        for name, column in columns.items():
            if name in declared or is_factor(column):
                self.codings[name] = levels = (
                    factor_levels(column, name)[1]
                    if is_factor(column)
                    else tuple(np.unique(column).tolist())
                )
            else:
                self.codings[name], levels = Axis.of(column, name), (0, 1)
            self.positions[name], end = range(end, end + len(levels) - 1), end + len(levels) - 1

    def __call__(self, columns: Mapping[str, pd.Series]) -> Array:
        return side_by_side(
            [
                coding.encode(columns[name])
                if isinstance(coding, Axis)
                else np.eye(len(coding))[match_levels(columns[name], coding, name), 1:]
                for name, coding in self.codings.items()
            ]
        )


def parse_surrogates(surrogates: Any) -> dict[str, list[str]]:
    if not isinstance(surrogates, Mapping) or not surrogates:
        raise SpecificationError(
            "surrogates must map each true variable to its stand-in, as in {'x': 'x_reported'}"
        )
    out = {
        name: [given] if isinstance(given, str) else list(given)
        for name, given in surrogates.items()
    }
    if set(out) & {name for names in out.values() for name in names}:
        raise SpecificationError("a true variable and a surrogate must be different columns")
    return out


def _with(table: Table, filled: Mapping[str, Any]) -> Table:
    """The table with some columns set to given values."""
    columns = {name: table.columns[name] for name in table.columns if name not in filled}
    return Table(
        columns | {name: pd.Series(values, table.index) for name, values in filled.items()},
        table.index,
    )


def _split(
    data: Table, checked: Table | None, surrogates: Mapping[str, list[str]], options: Options
) -> tuple[Table, Options, Options]:
    """The table that holds the validation rows, their options, and the primary rows' options."""
    own = replace(options, subset=None)
    if checked is None:
        chosen = data.select(options.subset)
        known = complete_rows([(name, data[name]) for name in surrogates], chosen, "ignore")
        if not known.any() or (known == chosen).all():
            for name in surrogates if known.any() else ():
                if is_factor(column := plain(data[name], known)):
                    factor_levels(column, name)  # names any text that stands for missing
            raise DataError(
                f"{', '.join(surrogates)} must be present in some rows and missing in the "
                "others, unless the validation rows are passed as validation="
            )
        checked, own, options = (
            data,
            replace(options, subset=known),
            replace(options, subset=chosen & ~known),
        )
    elif any(not isinstance(w, str | None) for w in (options.weights, options.freq_weights)):
        raise SpecificationError("with a separate validation frame, give weights as a column name")
    else:
        weights, counts = (w if w in checked else None for w in (own.weights, own.freq_weights))
        own = replace(own, weights=weights, freq_weights=counts)
    return checked, own, options


class Pairing:
    """The two datasets, coded alike."""

    def __init__(
        self,
        formula: Formula,
        data: Table,
        checked: Table | None,
        surrogates: Mapping[str, list[str]],
        namespace: Mapping[str, Any],
        options: Options,
        callback: Callback | None = None,
        also: tuple[Required, Required] = ((), ()),
    ) -> None:
        self._again: Any = partial(
            Pairing, formula, data, checked, surrogates, namespace, options, callback
        )
        self.internal = checked is None
        self.surrogates = surrogates
        stand_ins = list(dict.fromkeys(n for ns in surrogates.values() for n in ns))
        checked, own, options = _split(data, checked, surrogates, options)
        response = [name for name in formula.response.names if name in data]
        self.has_response = all(
            name in checked and checked[name][checked.select(own.subset)].notna().any()
            for name in response
        )
        coded = formula
        if not self.has_response:  # any varying numbers will do in its place
            coded, checked = (
                replace(formula, response=Variable.named("")),
                _with(checked, {"": np.arange(len(checked)) % 7.0}),
            )
        required = [(name, checked[name]) for name in stand_ins]
        self.validation = build(coded, checked, namespace, own, callback, [*required, *also[1]])
        encoder = self.validation.encoder
        encoder.formula = formula
        self._check_roles(formula, stand_ins)

        true = {name: plain(checked[name], self.validation.kept) for name in surrogates}
        self.placeholders = {name: column.iloc[0] for name, column in true.items()}
        required = [(name, data[name]) for name in stand_ins]
        self.primary = build(
            formula,
            _with(data, self.placeholders),
            namespace,
            options,
            callback,
            [*required, *also[0]],
            encoder,
        )
        self.exact = [name for name in self.primary.predictors if name not in surrogates]
        self.shared = list(dict.fromkeys([*stand_ins, *self.exact]))
        declared = [
            name
            for v in encoder.coding.levels
            if v.label.startswith("C(") and len(v.names) == 1
            for name in v.names
        ]
        self.levels = {}
        for name, column in true.items():
            few = column.nunique() <= min(_MOST_LEVELS, max(len(column) // 8, 2))
            self.levels[name] = (
                factor_levels(column, name)[1]
                if is_factor(column)
                else tuple(np.unique(column).tolist())
                if few or name in declared
                else ()
            )
        columns = [
            {name: plain(table[name], d.kept) for name in self.shared}
            for table, d in ((data, self.primary), (checked, self.validation))
        ]
        self.features = Features(columns[1], declared)
        try:
            naive = self._code(
                {name: columns[0][given] for name, (given, *_) in surrogates.items()}
            )
        except DataError:
            naive = None
        self.samples = TwoSamples(
            self._observe(self.primary.design, columns[0]),
            self._observe(self.validation.design, columns[1]),
            self._code(true),
            naive,
            tuple(
                tuple(j for n in names for j in self.features.positions[n])
                for names in surrogates.values()
            ),
            np.array(
                [
                    any(set(v.names) & set(surrogates) for v in t.variables)
                    for t in encoder.linear
                    for _ in t.names
                ],
                dtype=bool,
            ),
            self.has_response,
        )

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_again": None}

    def forget(self, bare: Dataset) -> None:
        """Keep only what `new_rows` needs."""
        self.primary, self.validation, self._again = bare, bare, None
        del self.samples

    def groups(self, values: Sequence[Any], refit: bool) -> tuple["Pairing", list[pd.Series]]:
        """The pairing without rows that lack a cluster, and the labels of the rows that remain.

        Validation rows from a frame without the cluster's column are clusters of their own.
        """
        first = [self.primary.per_row(value, "groups") for value in values]
        table = self.validation.table
        alone = pd.Series([f"validation row {j}" for j in range(len(self.validation.kept))])
        if not self.internal:
            second = [
                table[v] if table and isinstance(v, str) and v in table else alone for v in values
            ]
        else:
            second = [self.validation.per_row(value, "groups") for value in values]
        found = self
        if any(
            c[d.kept].isna().any()
            for cs, d in ((first, self.primary), (second, self.validation))
            for c in cs
        ):
            if not refit or self._again is None:
                raise DataError("groups has missing values; fit the model again with it")
            found = self._again(tuple([("groups", c) for c in each] for each in (first, second)))
        kept = found.primary.kept, found.validation.kept
        return found, [
            pd.concat([plain(a, kept[0]), plain(b, kept[1])], ignore_index=True)
            for a, b in zip(first, second)
        ]

    def _check_roles(self, formula: Formula, stand_ins: list[str]) -> None:
        used = self.validation.predictors
        indexes = {name for spec in formula.smooths for v in spec.variables for name in v.names}
        for name in self.surrogates:
            if name not in used or name in indexes:
                raise SpecificationError(
                    f"{name} has a surrogate, so it must be in the formula, outside s()"
                )
        if clash := [name for name in stand_ins if name in used]:
            raise SpecificationError(
                f"{clash[0]} is a surrogate, so it cannot be in the formula; write the true "
                "variable"
            )

    def _code(self, columns: Mapping[str, pd.Series]) -> Array:
        each = self.levels.items()
        return side_by_side(
            [
                match_levels(columns[n], levels, n) if levels else numbers(columns[n], n)
                for n, levels in each
            ]
        )

    def _observe(self, design: Design, columns: Mapping[str, pd.Series]) -> Observed:
        exact = {name: columns[name].copy() for name in self.exact}
        return Observed(design, self.features(columns), exact, self.validation.encoder, self.levels)

    def new_rows(self, data: Any, primary: Dataset) -> tuple[NewRows, Observed | None]:
        """Rows to predict; if they lack the true variables, also what stands in for those."""
        table = Table.of(data, "the new data")
        true = all(name in table for name in self.surrogates)
        if true and (
            any(name not in table for name in self.shared)
            or all(table[name].notna().all() for name in self.surrogates)
        ):
            return primary.new_rows(table), None
        complete = complete_rows(
            [(name, table[name]) for name in self.shared], table.select(None), "ignore"
        )
        rows = primary.new_rows(_with(table, self.placeholders), complete)
        if not complete.any():
            return rows, None
        return rows, self._observe(
            rows.design, {name: plain(table[name], complete) for name in self.shared}
        )
