"""Running a formula's Python code, in a way that survives pickling."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins
from patsy import EvalEnvironment, EvalFactor, PatsyError

from semimodels.design.formula import Variable
from semimodels.design.values import Declared, numbers
from semimodels.exceptions import DataError, SemimodelsError, SpecificationError
from semimodels.storage import Portable

Columns = Mapping[str, pd.Series]
BUILTINS = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__} | {"np": np}


def capture(depth: Any) -> Mapping[str, Any]:
    """The names visible to whoever called the caller; `depth` is statsmodels' `eval_env`."""
    if isinstance(depth, Mapping):
        return depth
    return {} if depth == -1 else EvalEnvironment.capture(depth, reference=2).namespace


class Evaluator:
    """Evaluates variables, remembering what `center()`, `bs()` and the like learnt in training."""

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self.namespace = Portable(dict(namespace))
        self._training: dict[str, Columns] = {}
        self._states: dict[str, tuple[EvalFactor, dict[str, Any]]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_states": {}}  # patsy's objects are rebuilt from `_training`

    def _prepare(self, code: str, data: Columns) -> tuple[EvalFactor, dict[str, Any]]:
        factor, state = EvalFactor(code), {}  # type: ignore[var-annotated]
        environment = EvalEnvironment([{"C": Declared}, self.namespace.value, BUILTINS])
        for step in range(factor.memorize_passes_needed(state, environment)):
            training = self._training.setdefault(code, {k: v.copy() for k, v in data.items()})
            factor.memorize_chunk(state, step, training)
            factor.memorize_finish(state, step)
        return factor, state

    def setting(self, variable: Variable) -> Any:
        """The value of code that reads no column."""
        return self._run(variable, {})

    def _run(self, variable: Variable, data: Columns) -> Any:
        try:
            with np.errstate(all="ignore"):
                if variable.label not in self._states:
                    self._states[variable.label] = self._prepare(variable.label, data)
                factor, state = self._states[variable.label]
                return factor.eval(state, data)
        except SemimodelsError:
            raise
        except (PatsyError, TypeError, ValueError) as error:
            if isinstance(error.__cause__ or error, TypeError):
                for name, column in data.items():
                    numbers(column, name)  # text in a numeric column is the usual cause
            raise SpecificationError(
                f"cannot evaluate {variable.label}: {error.__cause__ or error}"
            ) from error

    def __call__(self, variable: Variable, columns: Columns, rows: int) -> Any:
        if variable.column is not None and variable.column in columns:
            return columns[variable.column]
        data = {name: columns[name].copy(deep=False) for name in variable.names if name in columns}
        if "*" in variable.label:  # products and powers of integers overflow without a word
            data = {k: v.astype(float) if v.dtype == np.int64 else v for k, v in data.items()}
        value = self._run(variable, data)
        if np.shape(value.data if isinstance(value, Declared) else value)[:1] != (rows,):
            raise DataError(f"{variable.label} does not give one value for each row")
        return value


def unique_names(variables: Iterable[Variable]) -> list[str]:
    return list(dict.fromkeys(name for variable in variables for name in variable.names))
