"""Checks that the data can tell a model's terms apart, made before any smoothing."""

from collections.abc import Sequence

import numpy as np

from semimodels.arrays import Array, side_by_side
from semimodels.design.record import Design
from semimodels.exceptions import DataError, IdentificationError
from semimodels.linalg import first_dependent, triangle

_SCREEN = 400  # rows; what passes on these passes on all


def _roughness(z: Array, x: Array) -> Array:
    """The share of each row of x's variance that no local cubic in sorted, distinct z explains."""
    shifts = [slice(j, len(z) - 4 + j) for j in range(5)]
    near = np.array([z[shift] for shift in shifts])
    gaps = (near[:, None] - near) / (near[-1] - near[0]) + np.eye(5)[..., None]
    weights = 1 / gaps.prod(axis=1)  # the fourth divided difference
    weights /= np.sqrt(np.square(weights).sum(axis=0))
    rough = sum(weight * x[:, shift] for weight, shift in zip(weights, shifts))
    return np.square(rough).mean(axis=1) / (x.var(axis=1) + 1e-300)


def _functions_of(z: Array, columns: Array, response: Array) -> Array:
    """Which columns are functions of z. Any column is one, if z has no ties; these plainly are."""
    order = np.argsort(z)
    z, x = z[order], columns.T.take(order, axis=1)
    new = np.concatenate([[True], z[1:] != z[:-1]])
    x = x - x.mean(axis=1, keepdims=True)
    steps = np.diff(x, axis=1)
    single = ~steps[:, ~new[1:]].any(axis=1)
    if not single.any():
        return single
    plain = np.zeros(len(x), dtype=bool)
    if new.sum() >= 12:
        plain = _roughness(z[new], x[:, new]) < 1e-6
    if new.sum() >= 20:
        plain |= (steps >= 0).all(axis=1) | (steps <= 0).all(axis=1)
    if 3 * new.sum() <= len(z) and np.diff(response[order])[~new[1:]].any():  # not mere copies
        smooth = np.square(steps).sum(axis=1) < x[:, new].var(axis=1) * new.sum() / 2
        plain |= smooth | (new.sum() <= 40)
    return single & plain


def explain(names: Sequence[str], position: int, partners: Array) -> str:
    """Why a column is not identified."""
    others = [names[j] for j in partners if names[j] != "Intercept"]
    if not others:
        return f"{names[position]} is not identified: it is constant"
    shown = ", ".join(dict.fromkeys(others[:6])) + (", ..." if len(others) > 6 else "")
    return f"{names[position]} is not identified: it is collinear with {shown}; drop one of them"


def _problem(design: Design, rows: slice) -> str | None:
    """What is wrong with the design on some rows, if anything."""
    exog = design.exog[rows]
    columns, names = (
        [np.ones((len(exog), int(bool(design.smooths))))],
        ["Intercept"] * bool(design.smooths),
    )
    for term in design.smooths:
        index = term.index[rows] - term.index[0]
        columns.append(index)
        names += [term.name] * index.shape[1]
        if term.by is not None:
            columns += [term.by[rows], term.by[rows] * index]
            names += term.curve_names[1:] * 2
    joined = side_by_side([*columns, exog])
    if design.smooths or design.names[:1] == ("Intercept",):
        joined[:, 1:] -= joined[0, 1:].copy()
    if found := first_dependent(triangle(joined)):
        return explain([*names, *design.names], *found)

    for term in design.smooths:
        if term.index.shape[1] == 1:
            others = [other for other in design.smooths if other is not term]
            varying = [other for other in design.smooths if other.by is not None]
            parts = [exog, *(o.index[rows] for o in others), *(o.by[rows] for o in varying)]  # type: ignore[index]
            names = [*design.names, *(o.name for o in others for _ in o.variables)]
            names += [name for other in varying for name in other.by_names]
            if names:
                bad = _functions_of(term.index[rows, 0], side_by_side(parts), design.endog[rows])
                if bad.any():
                    return (
                        f"{names[bad.argmax()]} is not identified: it is a function of "
                        f"{term.variables[0]}, so {term.name} absorbs it; drop it"
                    )
    return None


def check_design(design: Design) -> None:
    """Raise if the rows are too few, or if a term is a copy of others."""
    for term in design.smooths:
        for name, z in zip(term.variables, term.index.T):
            if z[0] == z[-1] and z.min() == z.max():
                raise DataError(f"{name} is constant, so {term.name} cannot be estimated")
    size = len(design.names) + sum(t.columns * (len(t.variables) + 1) for t in design.smooths)
    size += len(design.nonlinear.names) if design.nonlinear else 0
    rows = len(design.endog)
    if design.nobs <= size or rows < size:
        raise DataError(f"there are {rows} complete rows, too few for {size} parameters")
    if not design.smooths and not design.names:
        return
    stride = rows // max(_SCREEN, 4 * size)
    screened = stride > 1 and _problem(design, slice(None, None, stride)) is None
    if not screened and (problem := _problem(design, slice(None))):
        raise IdentificationError(problem)
