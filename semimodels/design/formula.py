"""The formula language: patsy's, with `s()` and `nl()` found by parsing and never evaluated."""

import ast
from dataclasses import dataclass, field
from functools import lru_cache

from patsy import ModelDesc, PatsyError

from semimodels.exceptions import SpecificationError
from semimodels.smoothing.term import check_dimensions

_SETTINGS = ("bw", "kernel", "degree", "by")


def names_in(node: ast.AST) -> tuple[str, ...]:
    """The variables that an expression reads, `Q("odd name")` included."""
    if (name := bare_name(node)) is not None:
        return (name,)
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call) and _callee(node) in ("C", "I"):
        children.remove(node.func)  # so that a column may have such a name
    return tuple(dict.fromkeys(name for child in children for name in names_in(child)))


def _callee(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def bare_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Call) and _callee(node) == "Q" and len(node.args) == 1:
        return node.args[0].value if isinstance(node.args[0], ast.Constant) else None  # type: ignore[return-value]
    return node.id if isinstance(node, ast.Name) else None


def parse_code(code: str) -> ast.expr:
    try:
        return ast.parse(code.strip(), mode="eval").body
    except SyntaxError as error:
        hint = 'write Q("odd name") for a column whose name is not a Python name'
        raise SpecificationError(f"cannot read {code!r} in the formula; {hint}") from error


@dataclass(frozen=True)
class Variable:
    """A column, or Python code that makes one."""

    label: str
    column: str | None  # if it is just a column
    names: tuple[str, ...]  # all that it reads

    @classmethod
    def of(cls, code: str) -> "Variable":
        node = parse_code(code)
        return cls(code, bare_name(node), names_in(node))

    @classmethod
    def named(cls, column: str) -> "Variable":
        return cls(column, column, (column,))


Term = tuple[Variable, ...]


@dataclass
class SmoothSpec:
    variables: tuple[Variable, ...]
    settings: dict[str, Variable] = field(default_factory=dict)
    by: list[Term] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"s({', '.join(variable.label for variable in self.variables)})"


@dataclass(frozen=True)
class Formula:
    """A parsed formula."""

    response: Variable
    intercept: bool
    terms: tuple[Term, ...]  # with constant coefficients
    smooths: tuple[SmoothSpec, ...] = ()
    expression: str | None = None  # the sum of the nl() terms
    starts: tuple[tuple[str, Variable], ...] = ()


def _describe(text: str) -> ModelDesc:
    try:
        return ModelDesc.from_formula(text)
    except (PatsyError, RecursionError, AssertionError) as error:
        raise SpecificationError(f"cannot read the formula: {error}") from error


def parse_terms(text: str) -> list[Term]:
    """The terms of a right-hand side without `s()` or `nl()`."""
    terms = _describe(text).rhs_termlist
    return [tuple(Variable.of(f.code) for f in term.factors) for term in terms if term.factors]


def _special(code: str) -> ast.Call | None:
    """The call, if a factor is `s(...)` or `nl(...)`."""
    node = parse_code(code)
    if any(_callee(inner) in ("s", "nl") for inner in ast.walk(node) if inner is not node):
        raise SpecificationError(f"s() and nl() cannot stand inside another call, as in {code}")
    return node if isinstance(node, ast.Call) and _callee(node) in ("s", "nl") else None


def _add_smooth(smooths: dict[str, SmoothSpec], call: ast.Call, others: Term) -> None:
    found = SmoothSpec(tuple(Variable.of(ast.unparse(arg)) for arg in call.args))
    if not call.args or not all(variable.names for variable in found.variables):
        raise SpecificationError(f"s() takes variables, then {', '.join(_SETTINGS)} by keyword")
    check_dimensions(found.name, len(call.args))
    spec = smooths.setdefault(found.name, found)
    by = [others]
    for keyword in call.keywords:
        code = ast.unparse(keyword.value)
        if keyword.arg not in _SETTINGS:
            raise SpecificationError(f"s() takes {', '.join(_SETTINGS)}; got {keyword.arg!r}")
        if keyword.arg == "by":
            by = [others + term for term in parse_terms(code)]
        elif spec.settings.setdefault(keyword.arg, Variable.of(code)).label != code:
            raise SpecificationError(
                f"{spec.name} is given two values of {keyword.arg}; all terms on one index "
                "share one"
            )
    spec.by += [term for term in by if term and set(term) not in map(set, spec.by)]


@lru_cache(maxsize=256)
def parse(text: str) -> Formula:
    described = _describe(text)
    left = described.lhs_termlist
    if len(left) != 1 or len(left[0].factors) != 1 or _special(left[0].factors[0].code):
        raise SpecificationError("a formula needs one response, as in 'y ~ x + s(z)'")
    terms: list[Term] = []
    smooths: dict[str, SmoothSpec] = {}
    expressions: list[str] = []
    starts: dict[str, Variable] = {}
    for term in described.rhs_termlist:
        calls = {factor.code: _special(factor.code) for factor in term.factors}
        others = tuple(Variable.of(code) for code, call in calls.items() if call is None)
        special = [call for call in calls.values() if call is not None]
        if not special:
            terms.append(others)
        elif len(special) > 1 or (_callee(special[0]) == "nl" and others):
            raise SpecificationError(
                f"{term.name()} is not allowed: write s(z1, z2) for a surface, and put a product "
                "with a nonlinear term inside nl()"
            )
        elif _callee(special[0]) == "s":
            _add_smooth(smooths, special[0], others)
        elif len(special[0].args) != 1 or not special[0].keywords:
            raise SpecificationError(
                "write nl(expression, name=start, ...), with a start for each parameter"
            )
        else:
            expressions.append(f"({ast.unparse(special[0].args[0])})")
            starts |= {str(k.arg): Variable.of(ast.unparse(k.value)) for k in special[0].keywords}

    varying = [frozenset(term) for spec in smooths.values() for term in spec.by]
    if len(set(varying)) < len(varying):
        raise SpecificationError("a coefficient can vary with one index only")
    if any(spec.by and len(spec.variables) > 1 for spec in smooths.values()):
        raise SpecificationError("a coefficient can vary with one variable, not with a surface")
    response = Variable.of(left[0].factors[0].code)
    if (response,) in terms + [(v,) for spec in smooths.values() for v in spec.variables]:
        raise SpecificationError(f"{response.label} stands on both sides of the formula")
    return Formula(
        response,
        () in terms,
        tuple(term for term in terms if term and frozenset(term) not in varying),
        tuple(smooths.values()),
        " + ".join(expressions) or None,
        tuple(starts.items()),
    )
