"""Design matrices. patsy decides the coding from a small prototype; the rows are filled here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np
import patsy

from semimodels.arrays import Array
from semimodels.design.formula import Term, Variable
from semimodels.design.values import (
    MAX_COLUMNS,
    Declared,
    factor_levels,
    is_factor,
    match_levels,
    numbers,
)
from semimodels.exceptions import IdentificationError, SizeError, SpecificationError

MAX_CELLS = 600_000_000
Values = Callable[[Variable], Any]
Piece = tuple[Variable, Array | None]  # a variable, and its contrast matrix if it is a factor


def check_size(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise SizeError(
            f"the design has {columns:,} columns and {rows:,} rows; the limits are "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Pass a large factor as absorb="
        )


@dataclass(frozen=True)
class CodedTerm:
    """The columns of one term."""

    name: str
    variables: Term
    names: tuple[str, ...]
    blocks: tuple[tuple[Piece, ...], ...]  # each block is the product of its pieces


class Coding:
    """How some terms become columns, learnt from the training rows."""

    def __init__(self, terms: Sequence[Term], values: Values, rows: int) -> None:
        self.levels: dict[Variable, tuple[Any, ...]] = {}
        self.widths: dict[Variable, int] = {}
        self.trained: dict[Variable, Array] = {}  # for the caller to use once, and clear
        prototype = {}
        for variable in dict.fromkeys(variable for term in terms for variable in term):
            value = values(variable)
            if is_factor(value):
                self.trained[variable], levels = factor_levels(value, variable.label)
                if len(levels) < 2:
                    raise IdentificationError(f"{variable.label} has only the level {levels[0]!r}")
                self.levels[variable], self.widths[variable] = levels, len(levels)
                contrast = value.contrast if isinstance(value, Declared) else None
                first = np.fromiter(levels[:1], object)
                prototype[variable.label] = patsy.builtins.C(first, contrast, list(levels))
            else:
                self.trained[variable] = numbers(value, variable.label).reshape(rows, -1)
                self.widths[variable] = self.trained[variable].shape[1]
                prototype[variable.label] = self.trained[variable][:1]
        check_size(rows, sum(prod(self.widths[v] for v in term) for term in terms))

        given = {patsy.Term([patsy.LookupFactor(v.label) for v in term]): term for term in terms}
        try:
            (info,) = patsy.design_matrix_builders(
                [list(given)], lambda: iter([prototype]), patsy.EvalEnvironment([])
            )
        except (patsy.PatsyError, ValueError) as error:
            raise SpecificationError(f"cannot code the formula's factors: {error}") from error
        self.terms = []
        for term, subterms in info.term_codings.items():
            by_label = {variable.label: variable for variable in given[term]}
            blocks = tuple(
                tuple(
                    (by_label[f.name()], getattr(sub.contrast_matrices.get(f), "matrix", None))
                    for f in sub.factors
                )
                for sub in subterms
            )
            names = tuple(info.column_names[info.term_slices[term]])
            self.terms.append(CodedTerm(term.name(), given[term], names, blocks))

    def _read(self, variable: Variable, values: Values, rows: int) -> Array:
        if variable in self.trained:
            return self.trained[variable]
        if variable in self.levels:
            return match_levels(values(variable), self.levels[variable], variable.label)
        return numbers(values(variable), variable.label).reshape(rows, self.widths[variable])

    def build(self, terms: Sequence[CodedTerm], values: Values, rows: int) -> Array:
        """The matrix of some of the terms, with contiguous columns."""
        out = np.empty((sum(len(term.names) for term in terms), rows))
        targets = iter(out)
        for block in (block for term in terms for block in term.blocks):
            parts = []
            for variable, contrast in block:
                read = self._read(variable, values, rows)
                parts.append(read.T if contrast is None else contrast.T.take(read, axis=1))
            for factors, target in zip(product(*parts[::-1]), targets):  # the first varies fastest
                target[:] = factors[0] if factors else 1
                for factor in factors[1:]:
                    target *= factor
        return out.T
