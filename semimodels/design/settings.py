"""A model's options, and each smooth term's share of them."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from semimodels.arrays import Array
from semimodels.design.evaluation import Evaluator
from semimodels.design.formula import Formula, SmoothSpec
from semimodels.exceptions import SpecificationError, check_choice
from semimodels.smoothing.kernels import Kernel
from semimodels.smoothing.term import parse_bandwidth


@dataclass(frozen=True)
class Options:
    """Everything but the formula and the data that decides a design."""

    subset: Any = None
    bw: Any = None
    kernel: str = "epanechnikov"
    degree: int = 1
    missing: str = "drop"
    weights: Any = None
    freq_weights: Any = None
    absorb: Any = None
    instruments: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # name: terms
    bounds: Any = None
    binary: bool = False  # whether the response is case status
    case: Any = None

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("drop", "raise", "none"))
        check_choice("degree", self.degree, (0, 1, 2))
        Kernel(self.kernel)


def _days(bw: Any) -> Any:
    if isinstance(bw, datetime.timedelta | np.timedelta64):
        return pd.Timedelta(bw) / pd.Timedelta(days=1)
    return bw


def _keys(spec: SmoothSpec) -> list[str]:
    return [spec.name, *(variable.label for variable in spec.variables)]


def split_bandwidths(bw: Any, formula: Formula) -> tuple[list[Any], dict[str, Any]]:
    """The model's `bw` for each smooth term, and any that it gives to other variables."""
    if not isinstance(bw, Mapping | pd.Series):
        if not formula.smooths:
            parse_bandwidth(_days(bw), 1)
        sizes = [len(spec.variables) for spec in formula.smooths]
        if len(sizes) > 1 and np.ndim(bw) == 1 and len(bw) == sum(sizes):
            return np.split(np.asarray(bw), np.cumsum(sizes)[:-1]), {}
        return [bw] * len(sizes), {}
    each = []
    for spec in formula.smooths:
        name, *labels = _keys(spec)
        own = [_days(bw.get(label)) for label in labels]
        each.append(bw.get(name, own[0] if len(set(own)) == 1 else own))
    used = {key for spec in formula.smooths for key in _keys(spec)}
    return each, {key: _days(value) for key, value in bw.items() if key not in used}


def smooth_settings(
    spec: SmoothSpec, bw: Any, options: Options, evaluator: Evaluator
) -> dict[str, Any]:
    """The fields of a `SmoothTerm`. A term's own settings come before the model's."""
    own = {name: evaluator.setting(variable) for name, variable in spec.settings.items()}
    if "bw" in own and bw is not None:
        parse_bandwidth(_days(bw), len(spec.variables))
    fixed, criterion = parse_bandwidth(_days(own.get("bw", bw)), len(spec.variables))
    degree = own.get("degree", options.degree)
    check_choice("degree", degree, (0, 1, 2))
    kernel = Kernel(own.get("kernel", options.kernel))
    return {"bw": fixed, "criterion": criterion, "kernel": kernel, "degree": int(degree)}


def column_bandwidths(
    given: dict[str, Any], aliases: list[list[str]], formula: Formula
) -> tuple[float | None, ...]:
    """A bandwidth for each column, each known by its `aliases`."""
    known = [name for names in aliases for name in names]
    known += [key for spec in formula.smooths for key in _keys(spec)]
    if unknown := [name for name in given if name not in known]:
        raise SpecificationError(
            f"bw names {unknown[0]!r}; it can name {', '.join(dict.fromkeys(known))}"
        )
    spec = formula.smooths[0] if len(formula.smooths) == 1 else None
    if spec is None or len(spec.variables) > 1 or spec.by or formula.expression:
        raise SpecificationError(
            "a bandwidth for each variable needs PartiallyLinear with one s(z)"
        )
    chosen = [next((given[name] for name in names if name in given), None) for names in aliases]
    parsed = [parse_bandwidth(bw, 1)[0] for bw in chosen]
    if any(bw is not None and fixed is None for bw, fixed in zip(chosen, parsed)):
        raise SpecificationError("a bandwidth for one variable must be a number")
    return tuple(fixed and fixed[0] for fixed in parsed)  # type: ignore[misc]


def parse_bounds(bounds: Any, names: Sequence[str], start: Array) -> Array | None:
    """(2, k) limits from {name: (low, high)}, or from SciPy's pair (lows, highs)."""
    if bounds is None:
        return None
    try:
        if isinstance(bounds, Mapping):
            if unknown := set(bounds) - set(names):
                raise ValueError(f"{unknown.pop()!r} is not among {', '.join(names)}")
            out = np.array([bounds.get(name, (None, None)) for name in names], dtype=float).T
        else:
            out = np.array([np.broadcast_to(np.array(s, dtype=float), len(names)) for s in bounds])
        out = np.where(np.isnan(out.reshape(2, len(names))), [[-np.inf], [np.inf]], out)
    except (TypeError, ValueError) as error:
        raise SpecificationError(f"bounds must be {{name: (low, high)}}: {error}") from error
    for name, low, value, high in zip(names, out[0], start, out[1]):
        if not low <= value <= high or low == high:
            raise SpecificationError(
                f"the start of {name}, {value:g}, must lie in ({low:g}, {high:g})"
            )
    return out
