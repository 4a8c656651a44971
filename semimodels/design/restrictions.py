"""Linear hypotheses about named parameters."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
from patsy import DesignInfo, PatsyError

from semimodels.arrays import Array
from semimodels.exceptions import SpecificationError


def _parse(spec: Any, names: tuple[str, ...]) -> tuple[Array, Array]:
    try:
        with np.errstate(all="ignore"):
            parsed = DesignInfo(names).linear_constraint(spec)
    except (PatsyError, ValueError, TypeError, IndexError) as error:
        raise SpecificationError(
            f"cannot read the hypothesis: {error}\nThe parameters are {', '.join(names[:30])}"
        ) from error
    if not np.isfinite(np.append(parsed.coefs, parsed.constants)).all():
        raise SpecificationError("the hypothesis holds a missing or infinite number")
    return parsed.coefs, parsed.constants[:, 0]


_parse_text = lru_cache(maxsize=256)(_parse)


def restrictions(spec: Any, names: tuple[str, ...]) -> tuple[Array, Array]:
    """R (q, p) and r (q,) of the hypothesis R params = r, given in any form statsmodels takes."""
    return _parse_text(spec, names) if isinstance(spec, str) else _parse(spec, names)


def positions(chosen: Any, names: Sequence[str]) -> list[int]:
    """The positions of one or several parameters, each given by name or position."""
    out = []
    for each in [chosen] if np.ndim(chosen) == 0 else chosen:
        if isinstance(each, str) and each in names:
            out.append(names.index(each))
        elif isinstance(each, Integral) and -len(names) <= int(each) < len(names):
            out.append(int(each) % len(names))
        else:
            raise SpecificationError(
                f"{each!r} is not a parameter; they are {', '.join(names[:30])}"
            )
    return out


def fixed_values(values: Any, chosen: Any, names: tuple[str, ...]) -> tuple[Array, Array]:
    """The hypothesis of `el_test`: a string, or values for the `chosen` parameters."""
    if chosen is None and (isinstance(values, Mapping) or hasattr(values, "iloc")):
        if all(isinstance(key, str) for key in dict(values)):
            chosen, values = list(dict(values)), list(dict(values).values())
    elif isinstance(values, str) and chosen is not None:
        raise SpecificationError("a hypothesis given as text takes no param_nums")
    if np.asarray(values).dtype.kind == "U":
        return restrictions(values, names)
    at = range(len(names)) if chosen is None else positions(chosen, names)
    return np.eye(len(names))[at], np.asarray(values, dtype=float).ravel()
