"""Nonlinear mean functions: `nl()` expressions with exact derivatives, and users' callables."""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from semimodels.arrays import Array, chunks
from semimodels.design.formula import bare_name, parse_code
from semimodels.emplike.equations import differentiate
from semimodels.exceptions import SpecificationError
from semimodels.storage import Portable

Rule = tuple[Callable[..., Any], ...]  # the function, then its slope in each argument
Node = Callable[[Array, Array, bool], tuple[Any, dict[int, Any]]]  # -> value, slopes by parameter

# A slope receives the function's value, then its arguments.
_FUNCTIONS: dict[str, Rule] = {
    "exp": (np.exp, lambda f, x: f),
    "expm1": (np.expm1, lambda f, x: f + 1),
    "log": (np.log, lambda f, x: 1 / x),
    "log1p": (np.log1p, lambda f, x: 1 / (1 + x)),
    "log2": (np.log2, lambda f, x: 1 / (x * np.log(2))),
    "log10": (np.log10, lambda f, x: 1 / (x * np.log(10))),
    "sqrt": (np.sqrt, lambda f, x: 0.5 / f),
    "square": (np.square, lambda f, x: 2 * x),
    "abs": (np.abs, lambda f, x: np.sign(x)),
    "sin": (np.sin, lambda f, x: np.cos(x)),
    "cos": (np.cos, lambda f, x: -np.sin(x)),
    "tan": (np.tan, lambda f, x: 1 + f * f),
    "arcsin": (np.arcsin, lambda f, x: 1 / np.sqrt(1 - x * x)),
    "arccos": (np.arccos, lambda f, x: -1 / np.sqrt(1 - x * x)),
    "arctan": (np.arctan, lambda f, x: 1 / (1 + x * x)),
    "sinh": (np.sinh, lambda f, x: np.cosh(x)),
    "cosh": (np.cosh, lambda f, x: np.sinh(x)),
    "tanh": (np.tanh, lambda f, x: 1 - f * f),
    "arcsinh": (np.arcsinh, lambda f, x: 1 / np.hypot(1, x)),
    "expit": (special.expit, lambda f, x: f * (1 - f)),
    "erf": (special.erf, lambda f, x: 2 / np.sqrt(np.pi) * np.exp(-x * x)),
    "power": (np.power, lambda f, x, y: y * x ** (y - 1), lambda f, x, y: special.xlogy(f, x)),
    "maximum": (np.maximum, lambda f, x, y: 1.0 * (x >= y), lambda f, x, y: 1.0 * (x < y)),
    "minimum": (np.minimum, lambda f, x, y: 1.0 * (x <= y), lambda f, x, y: 1.0 * (x > y)),
    "where": (
        np.where,
        lambda f, c, x, y: 0.0,
        lambda f, c, x, y: 1.0 * (c != 0),
        lambda f, c, x, y: 1.0 * (c == 0),
    ),
}
_OPERATORS: dict[type, Rule] = {
    ast.Add: (operator.add, lambda f, x, y: 1.0, lambda f, x, y: 1.0),
    ast.Sub: (operator.sub, lambda f, x, y: 1.0, lambda f, x, y: -1.0),
    ast.Mult: (operator.mul, lambda f, x, y: y, lambda f, x, y: x),
    ast.Div: (operator.truediv, lambda f, x, y: 1 / y, lambda f, x, y: -f / y),
    ast.Pow: _FUNCTIONS["power"],
    ast.USub: (operator.neg, lambda f, x: -1.0),
    ast.UAdd: (operator.pos, lambda f, x: 1.0),
}
_COMPARISONS: dict[type, Any] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_MODULES = ("np.", "numpy.", "math.", "special.", "scipy.special.")
CONSTANTS = {"pi": np.pi}


def _unqualified(node: ast.AST) -> str:
    name = ast.unparse(node)
    return next((name[len(module) :] for module in _MODULES if name.startswith(module)), name)


def operands(node: ast.AST) -> list[str]:
    """The parameters, columns and constants that an expression reads."""
    if (name := bare_name(node)) is not None:
        return [name]
    if isinstance(node, ast.Attribute):
        return []
    children = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    return list(dict.fromkeys(name for child in children for name in operands(child)))


def _times(outer: Any, inner: Any) -> Any:
    """A product in which an exact zero beats an infinite or undefined slope."""
    out = outer * inner
    return out if np.isfinite(np.sum(out)) else np.where((outer == 0) | (inner == 0), 0.0, out)


def _apply(rule: Rule, arguments: Sequence[Node]) -> Node:
    def node(params: Array, data: Array, wanted: bool) -> tuple[Any, dict[int, Any]]:
        values, inner = zip(*(argument(params, data, wanted) for argument in arguments))
        value = rule[0](*values)
        slopes: dict[int, Any] = {}
        for partial, chain in zip(rule[1:], inner):
            outer = partial(value, *values) if chain else 0.0
            for j, slope in chain.items():
                part = _times(outer, slope)
                slopes[j] = slopes[j] + part if j in slopes else part
        return value, slopes

    return node


class Expression:
    """An arithmetic expression, differentiated in forward mode."""

    def __init__(
        self,
        text: str,
        parameters: Sequence[str],
        variables: Sequence[str],
        constants: Mapping[str, Any],
    ) -> None:
        self.text, self.parameters, self.variables = text, list(parameters), list(variables)
        used = operands(parse_code(text))
        if unused := [name for name in parameters if name not in used]:
            raise SpecificationError(f"nl() has a start for {unused[0]}, which it does not use")
        known = {**CONSTANTS, **constants}
        self.constants = {n: known.get(n) for n in used if n not in (*parameters, *variables)}
        for name, value in self.constants.items():
            if not isinstance(value, Real):
                raise SpecificationError(
                    f"{name} in nl() is not a column or a number; if it is a parameter, give it "
                    f"a start, as in nl(..., {name}=1)"
                )
        self._compile(parse_code(text))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_root"}

    @cached_property
    def _root(self) -> Node:
        return self._compile(parse_code(self.text))

    def _compile(self, node: ast.AST) -> Node:
        name = bare_name(node)
        if name in self.parameters:
            j = self.parameters.index(name)
            return lambda params, data, wanted: (params[j], {j: 1.0} if wanted else {})
        if name in self.variables:
            j = self.variables.index(name)
            return lambda params, data, wanted: (data[:, j], {})
        fixed = (
            self.constants.get(name)
            if name
            else node.value
            if isinstance(node, ast.Constant)
            else None
        )
        if isinstance(node, ast.Attribute):
            fixed = {"pi": np.pi, "e": np.e}.get(_unqualified(node))
        if isinstance(fixed, Real):
            return lambda params, data, wanted: (np.float64(fixed), {})
        if isinstance(node, ast.BinOp | ast.UnaryOp) and type(node.op) in _OPERATORS:
            parts = [node.left, node.right] if isinstance(node, ast.BinOp) else [node.operand]
            return _apply(_OPERATORS[type(node.op)], list(map(self._compile, parts)))
        if (
            isinstance(node, ast.Compare)
            and len(node.ops) == 1
            and type(node.ops[0]) in _COMPARISONS
        ):
            compare = _COMPARISONS[type(node.ops[0])]
            parts = [node.left, *node.comparators]
            return _apply((lambda x, y: 1.0 * compare(x, y),), list(map(self._compile, parts)))
        if isinstance(node, ast.Call) and not node.keywords:
            rule = _FUNCTIONS.get(_unqualified(node.func), ())
            if len(rule) == len(node.args) + 1:
                return _apply(rule, list(map(self._compile, node.args)))
        raise SpecificationError(
            f"nl() cannot use {ast.unparse(node)}. It knows numbers, + - * / **, comparisons "
            f"and {', '.join(_FUNCTIONS)}"
        )

    @np.errstate(all="ignore")
    def _evaluate(self, params: Array, data: Array, wanted: bool) -> Array:
        out = np.zeros((1 + wanted * len(params), len(data)))
        for part in chunks(len(data), 4):
            out[0, part], slopes = self._root(params, data[part], wanted)
            for j, slope in slopes.items():
                out[1 + j, part] = slope
        return out

    def __call__(self, params: Array, data: Array) -> Array:
        return self._evaluate(params, data, False)[0]

    def linearise(self, params: Array, data: Array) -> tuple[Array, Array]:
        out = self._evaluate(params, data, True)
        return out[0], out[1:].T


class UserFunction:
    """`func(params, exog)`, with its Jacobian or central differences."""

    def __init__(self, func: Any, jac: Any, start: Array, vector: bool) -> None:
        if not callable(func) or not (jac is None or callable(jac)):
            raise SpecificationError("func and jac must be callables that take (params, exog)")
        self.functions, self.start, self.vector = Portable((func, jac)), start, vector

    @np.errstate(all="ignore")
    def _call(self, which: int, params: Array, data: Array, shape: tuple[int, ...]) -> Array:
        data = (data[:, 0] if self.vector else data).view()
        data.flags.writeable = False
        out = np.array(self.functions.value[which](params.copy(), data), dtype=float)
        if out.shape[:1] != shape[:1] or out.size != np.prod(shape):
            name = ("func", "jac")[which]
            raise SpecificationError(f"{name} must return shape {shape}; it returned {out.shape}")
        return out.reshape(shape)

    def __call__(self, params: Array, data: Array) -> Array:
        return self._call(0, params, data, (len(data),))

    def _numerical(self, params: Array, data: Array) -> Array:
        with np.errstate(all="ignore"):
            return differentiate(lambda at: self(at, data), params, 0 * self.start)

    def linearise(self, params: Array, data: Array) -> tuple[Array, Array]:
        if self.functions.value[1] is None:
            return self(params, data), self._numerical(params, data)
        return self(params, data), self._call(1, params, data, (len(data), len(params)))

    def check_jacobian(self, data: Array) -> None:
        """Refuse a Jacobian that is not the function's: it would give wrong standard errors."""
        given, found = self.linearise(self.start, data)[1], self._numerical(self.start, data)
        error = np.median(np.abs(given - found), axis=0)
        if (wrong := np.flatnonzero(error > 1e-4 * np.abs(found).mean(axis=0) + 1e-12)).size:
            raise SpecificationError(f"column {wrong[0]} of jac is not the derivative of func")
