"""From named columns to a `Design`, in training and for new rows alike."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from semimodels.arrays import Array, side_by_side
from semimodels.design.evaluation import Columns, Evaluator
from semimodels.design.expression import Expression, UserFunction, operands
from semimodels.design.formula import Formula, Term, Variable, parse_code
from semimodels.design.linear import CodedTerm, Coding, Values
from semimodels.design.record import Design, MeanFunction, NonlinearTerm
from semimodels.design.settings import (
    Options,
    column_bandwidths,
    parse_bounds,
    smooth_settings,
    split_bandwidths,
)
from semimodels.design.values import Axis, numbers
from semimodels.exceptions import IdentificationError, SpecificationError
from semimodels.smoothing.term import SmoothTerm, check_varying

# The array interface's stand-in for nl(): the function, its columns, its parameters, their starts.
Callback = tuple[MeanFunction, Sequence[str], Sequence[str], Array]


def expression_names(formula: Formula) -> list[str]:
    """What nl() reads besides its parameters."""
    used = operands(parse_code(formula.expression)) if formula.expression else []
    return [name for name in used if name not in dict(formula.starts)]


def _names(terms: Sequence[CodedTerm]) -> tuple[str, ...]:
    return tuple(name for term in terms for name in term.names)


class Encoder:
    """The training coding of a formula. `train` must be called once, before `encode`."""

    def __init__(self, formula: Formula, namespace: Mapping[str, Any]) -> None:
        self.formula, self.evaluator = formula, Evaluator(namespace)
        self.nonlinear: NonlinearTerm | None = None

    def _values(self, columns: Columns, rows: int) -> Values:
        return cache(lambda variable: self.evaluator(variable, columns, rows))

    def _check_absorbed(self, columns: Columns) -> None:
        """Refuse a term that is, by its very text, a function of a smooth's variables."""
        for spec in self.formula.smooths:
            own = {variable.column for variable in spec.variables}
            read = {name for name in expression_names(self.formula) if name in columns}
            if self.formula.expression and read <= own:
                raise IdentificationError(
                    f"{self.formula.starts[0][0]} is not identified: nl() is a function of the "
                    f"index alone, so {spec.name} absorbs it"
                )
            for term in (*self.formula.terms, *spec.by):
                if {name for v in term for name in v.names if name in columns} <= own:
                    raise IdentificationError(
                        f"{':'.join(v.label for v in term)} is not identified: it is a function "
                        f"of the index, so {spec.name} absorbs it; drop it"
                    )

    def _train_nonlinear(self, columns: Columns, bounds: Any, callback: Callback | None) -> None:
        formula = self.formula
        if callback is None and formula.expression:
            starts = [self.evaluator.setting(variable) for _, variable in formula.starts]
            if any(np.ndim(value) or isinstance(value, str) for value in starts):
                raise SpecificationError("each start in nl() must be one number")
            names = [name for name, _ in formula.starts]
            variables = [name for name in expression_names(formula) if name in columns]
            function = Expression(
                formula.expression, names, variables, self.evaluator.namespace.value
            )
            callback = function, variables, names, numbers(starts, "a start in nl()")
        if callback is not None:
            mean, used, parameters, start = callback
            limits = parse_bounds(bounds, parameters, start)
            self.nonlinear = NonlinearTerm(
                mean, tuple(used), np.empty(0), tuple(parameters), start, limits
            )
        elif bounds is not None:
            raise SpecificationError("bounds apply to the parameters of an nl() term")

    def _instruments(self, design: Design, options: Options, values: Values) -> Design:
        endogenous: list[int] = []
        for name in options.instruments:
            found = [c for term in self.linear for c in term.names if name in (term.name, c)]
            if not found:
                known = ", ".join(term.name for term in self.linear)
                raise SpecificationError(
                    f"instruments names {name!r}; the linear terms are {known}"
                )
            endogenous += map(design.names.index, found)
        terms: list[Term] = list(
            dict.fromkeys(t for ts in options.instruments.values() for t in ts)
        )
        if clash := set(terms) & set(self.formula.terms):
            label = ":".join(variable.label for variable in clash.pop())
            raise SpecificationError(
                f"{label} is in the formula, so it cannot be an excluded instrument"
            )
        tainted = {
            v.column for t in self.linear for v in t.variables if v.label in options.instruments
        }
        for term in self.linear:
            used = {name for variable in term.variables for name in variable.names}
            if used & tainted and design.names.index(term.names[0]) not in endogenous:
                raise SpecificationError(
                    f"{term.name} is made from an endogenous variable, so it needs instruments too"
                )
        rows = len(design.endog)
        coding = Coding([(), *terms], values, rows)
        names = _names(coding.terms[1:])
        if len(names) < len(set(endogenous)):
            raise IdentificationError(
                f"{len(set(endogenous))} endogenous columns need as many instruments; got "
                f"{len(names)}"
            )
        return replace(
            design,
            instruments=coding.build(coding.terms[1:], values, rows),
            instrument_names=names,
            endogenous=tuple(sorted(set(endogenous))),
        )

    def train(
        self, columns: Columns, rows: int, options: Options, callback: Callback | None
    ) -> Design:
        """Learn the coding from complete rows, and return their design without a response."""
        formula, values = self.formula, self._values(columns, rows)
        self._check_absorbed(columns)
        absorbed = bool(formula.smooths) or options.absorb is not None
        varying = [term for spec in formula.smooths for term in spec.by]
        # Coding with an intercept, and dropping it after, keeps factors in treatment coding.
        constant: list[Term] = [()] if formula.intercept or absorbed else []
        self.coding = Coding([*constant, *formula.terms, *varying], values, rows)
        coded = self.coding.terms[absorbed:]
        self.linear = [term for term in coded if term.variables not in varying]
        self.varying = [[t for t in coded if t.variables in spec.by] for spec in formula.smooths]
        self.axes = [[Axis.of(values(v), v.label) for v in s.variables] for s in formula.smooths]
        bws, others = split_bandwidths(options.bw, formula)
        self.settings = [
            smooth_settings(spec, bw, options, self.evaluator)
            for spec, bw in zip(formula.smooths, bws)
        ]
        if len({s["criterion"] for s in self.settings if s["bw"] is None}) > 1:
            raise SpecificationError("all searched bandwidths must use the same criterion")
        self._train_nonlinear(columns, options.bounds, callback)
        design = self._design(values, rows)
        self.coding.trained = {}
        if design.nonlinear and isinstance(design.nonlinear.function, UserFunction):
            design.nonlinear.function.check_jacobian(design.nonlinear.data[:: -(-rows // 1000)])
        if options.instruments:
            design = self._instruments(design, options, values)
        if others:
            aliases = [[formula.response.label, *formula.response.names]]
            aliases += [[name, term.name] for term in self.linear for name in term.names]
            aliases += [[name] for name in design.instrument_names]
            design = replace(design, column_bw=column_bandwidths(others, aliases, formula))
        return design

    def _mean(self, values: Values, rows: int) -> tuple[Array, Array]:
        used = self.nonlinear.variables if self.nonlinear else ()
        data = [numbers(values(Variable.named(name)), name) for name in used]
        return self.coding.build(self.linear, values, rows), side_by_side(
            [np.empty((rows, 0)), *data]
        )

    def mean(self, columns: Columns, rows: int) -> tuple[Array, Array]:
        """The linear columns, and the data that nl() reads."""
        return self._mean(self._values(columns, rows), rows)

    def _design(self, values: Values, rows: int) -> Design:
        smooths = []
        for spec, axes, by, settings in zip(
            self.formula.smooths, self.axes, self.varying, self.settings
        ):
            index = side_by_side([axis.encode(values(v)) for axis, v in zip(axes, spec.variables)])
            check_varying(spec.name, len(_names(by)))
            columns = self.coding.build(by, values, rows) if by else None
            labels = tuple(axis.name for axis in axes)
            smooths.append(
                SmoothTerm(spec.name, labels, index, by=columns, by_names=_names(by), **settings)
            )
        exog, data = self._mean(values, rows)
        nonlinear = self.nonlinear and replace(self.nonlinear, data=data)
        return Design(np.zeros(rows), exog, _names(self.linear), tuple(smooths), nonlinear)

    def encode(self, columns: Columns, rows: int) -> Design:
        return self._design(self._values(columns, rows), rows)

    def contrast(self, name: str) -> tuple[pd.Index, Array, tuple[str, ...]]:
        """The levels, contrast matrix and columns of a factor's main effect."""
        factors = {
            t.name: t
            for t in self.linear
            if len(t.variables) == 1 and t.variables[0] in self.coding.levels
        }
        if name not in factors:
            raise SpecificationError(
                f"{name!r} is not a factor of the model; those are {list(factors)}"
            )
        ((variable, matrix),) = factors[name].blocks[0]
        assert matrix is not None
        return pd.Index(self.coding.levels[variable]), matrix, factors[name].names
