"""The smoothers that some terms define on some rows, for any bandwidths."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any, Protocol, TypeAlias

import numpy as np

from semimodels.arrays import Array, distinct
from semimodels.exceptions import IdentificationError, SizeError
from semimodels.smoothing.additive import Backfit, KnotSystem
from semimodels.smoothing.basis import Basis
from semimodels.smoothing.binned import Lattice
from semimodels.smoothing.effects import FixedEffects
from semimodels.smoothing.knots import choose_knots, subdivide
from semimodels.smoothing.local import LocalPolynomial, SortedRows
from semimodels.smoothing.span import Span
from semimodels.smoothing.term import SmoothTerm
from semimodels.smoothing.ties import Tied
from semimodels.smoothing.windows import Windows, neighbour_distance

Bandwidths: TypeAlias = tuple[Array, ...]  # one array for each term, one entry for each variable
EXACT_VARYING_ROWS = 4_000
MAX_KNOTS = 6_000  # over all terms, each knot counted once for each of its curves
_STEPS = 8  # knots in a bandwidth; half as many do once windows hold thousands of rows
_LEAST_COUPLED = 100
_MOST = {1: 800, 2: 58, 3: 15}  # knots on an axis, by the term's dimensions
_MOST_COUPLED = {1: 256, 2: 36, 3: 11}
_MOST_SEARCHED = {1: 800, 2: 36, 3: 11}
_MOST_SEARCHED_COUPLED = {1: 256, 2: 16, 3: 7}


class Smoother(Protocol):
    """A linear smoother S, which is never formed."""

    @property
    def diagonal(self) -> Array: ...

    @property
    def trace(self) -> float: ...

    def residuals(self, values: Array) -> Array:
        """(I - S) values, as a new array."""

    def transpose(self, values: Array) -> Array:
        """S' values."""


class NoSmoother:
    """S = 0, for a parametric model."""

    trace = 0.0

    def __init__(self, rows: int) -> None:
        self.diagonal = np.zeros(rows)

    def residuals(self, values: Array) -> Array:
        return values.copy(order="F")

    def transpose(self, values: Array) -> Array:
        return np.zeros(values.shape)


class Family:
    """Builds smoothers, and keeps the sorting and binning that they share.

    One curve by itself is exact. Surfaces, additive terms, curves beside fixed effects and
    varying coefficients in large samples are binned. `weights` includes the frequencies `counts`.
    """

    def __init__(
        self,
        terms: Sequence[SmoothTerm],
        weights: Array | None,
        counts: Array | None,
        absorb: Sequence[Array] = (),
    ) -> None:
        self.terms, self.weights, self.counts, self.absorb = terms, weights, counts, absorb
        self.nobs = nobs = (
            0.0 if not terms else float(len(terms[0].index) if counts is None else counts.sum())
        )
        self.coupled = len(terms) > 1 or bool(absorb)
        self.lone = len(terms) == 1 and not absorb and terms[0].index.shape[1] == 1
        self.exact = self.lone and (terms[0].by is None or nobs <= EXACT_VARYING_ROWS)
        self._systems: dict[bytes, KnotSystem] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Family, (self.terms, self.weights, self.counts, self.absorb)

    @cached_property
    def rows(self) -> SortedRows:
        return SortedRows.of(self.terms[0], self.weights, self.counts)

    @cached_property
    def effects(self) -> FixedEffects | None:
        return FixedEffects(self.absorb, self.weights) if self.absorb else None

    @cached_property
    def _values(self) -> list[list[Array]]:
        """The sorted distinct values of each index variable."""
        if self.lone:
            return [[distinct(self.rows.z)]]
        return [[distinct(np.sort(z)) for z in term.index.T] for term in self.terms]

    @property
    def sorts(self) -> bool:
        """Whether this is one plain curve with too few ties to be worth collapsing them."""
        plain = self.lone and self.terms[0].by is None
        return plain and 2 * len(self._values[0][0]) > len(self.rows.z)

    def in_order(self) -> "Family":
        """The same plain curve, on its rows in sorted order."""
        rows = replace(self.rows, order=np.arange(len(self.rows.z)))
        out = Family([replace(self.terms[0], index=rows.z[:, None])], rows.weights, rows.counts)
        out.rows, out._values = rows, self._values
        return out

    def _usual_count(self, term: SmoothTerm) -> float:
        if term.index.shape[1] > 1:
            return {2: 6.4 * self.nobs ** (1 / 6), 3: 4.5 * self.nobs ** (1 / 7)}[
                term.index.shape[1]
            ]
        return max(9 * self.nobs**0.2, 36) / (1 + (term.columns > 1) / 4)

    def _most(self, term: SmoothTerm, limits: dict[int, int]) -> int:
        most = limits[term.index.shape[1]]
        return min(most, max(2 * most // term.columns, 30), max(2400 // len(self.terms), 30))

    def _fewest(self, term: SmoothTerm) -> int:
        """The knots on each axis of a fit, before any are added for a narrow bandwidth."""
        least = _LEAST_COUPLED if self.coupled and term.index.shape[1] == 1 else 0
        most = self._most(term, _MOST_COUPLED if self.coupled else _MOST)
        return min(max(int(self._usual_count(term)), least), most)

    def _check(self, shapes: list[list[int]]) -> None:
        size = sum(prod(shape) * term.columns for shape, term in zip(shapes, self.terms))
        if size > MAX_KNOTS + (not self.coupled) * 2_000:
            raise SizeError(
                f"the smooth terms need {size:,} knots and the limit is {MAX_KNOTS:,}; "
                "use fewer surfaces or varying coefficients"
            )

    def search_system(self, zoom: float = 1) -> KnotSystem:
        """The system on which bandwidths are compared, with `zoom` times the usual knots."""
        limits = _MOST_SEARCHED_COUPLED if self.coupled else _MOST_SEARCHED
        if self.coupled:  # refuse now what the fit itself would refuse after the search
            each = zip(self.terms, self._values)
            self._check(
                [[min(len(values), self._fewest(t)) for values in axes] for t, axes in each]
            )
        knots = []
        for term, axes in zip(self.terms, self._values):
            count = min(int(zoom * self._usual_count(term)), self._most(term, limits))
            knots.append([choose_knots(values, count) for values in axes])
        return self._system(knots)

    def system(self, bws: Bandwidths) -> KnotSystem:
        """A system whose knots are close together beside these bandwidths."""
        knots: list[list[Array]] = []
        for term, axes, widths in zip(self.terms, self._values, bws):
            share = int((MAX_KNOTS / len(self.terms) / term.columns) ** (1 / len(axes)))
            most = min(self._most(term, _MOST_COUPLED if self.coupled else _MOST), share)
            knots.append([])
            for values, bw in zip(axes, widths):
                step = bw * term.kernel.width / (_STEPS if self.nobs < 50_000 else _STEPS / 2)
                count = self._fewest(term)
                chosen = choose_knots(values, count)
                while np.median(np.diff(chosen)) > step and count < min(most, len(values)):
                    count = min(int(1.5 * count), most)
                    chosen = choose_knots(values, count)
                if len(chosen) == len(values) and len(axes) == 1:
                    chosen = subdivide(chosen, step, bw * term.kernel.span, most)
                knots[-1].append(chosen)
        return self._system(knots)

    def _system(self, knots: list[list[Array]]) -> KnotSystem:
        key = b"".join(at.tobytes() for axes in knots for at in axes)
        if key not in self._systems:
            self._check([list(map(len, axes)) for axes in knots])
            order = self.rows.order if self.lone else None
            bases = [Basis(k, t.index, t.by, order) for k, t in zip(knots, self.terms)]
            system = KnotSystem(Span(bases, self.effects), self.weights)
            if self.absorb and bases and (term := system.confounded()) is not None:
                raise IdentificationError(
                    f"{self.terms[term].name} is not identified: the fixed effects absorb its "
                    "index or a coefficient that varies with it"
                )
            self._systems = {key: system}
        return self._systems[key]

    def windows(self, term: int, degree: int) -> list[Windows]:
        """The rule for thin windows on each of a term's axes."""
        spec = self.terms[term]
        if spec.by is None:
            return [Windows([(values, degree + 2)]) for values in self._values[term]]
        return [
            (self.rows if self.lone else SortedRows.of(spec, None, self.counts)).windows(degree)
        ]

    def lattices(self, system: KnotSystem, degrees: Sequence[int] | None = None) -> list[Lattice]:
        out = []
        for j, (term, basis) in enumerate(zip(self.terms, system.span.bases)):
            degree = term.degree if degrees is None else degrees[j]
            needed = [
                np.maximum(windows.needed(at), neighbour_distance(at, at, degree + 2))
                for windows, at in zip(self.windows(j, degree), basis.knots)
            ]
            floor = 0.03 / self.nobs if len(needed) > 1 else 0.0
            out.append(Lattice(basis.knots, system.own[j], needed, term.kernel, degree, floor))
        return out

    def binned(self, bws: Bandwidths, degrees: Sequence[int] | None = None) -> Backfit:
        system = self.system(bws)
        return Backfit(system, self.lattices(system, degrees), bws)

    def local(self, bws: Bandwidths) -> LocalPolynomial:
        return LocalPolynomial.from_sorted(self.terms[0], self.rows, float(bws[0][0]))

    def smoother(self, bws: Bandwidths, rows: int) -> Smoother:
        if self.exact:
            self._systems = {}  # the search's bins are as large as the data
            (term,), ((values,),) = self.terms, self._values
            if term.by is None and not self.sorts:
                return Tied(term, self.rows, values, float(bws[0][0]), self.weights)
            return self.local(bws)
        return self.binned(bws) if self.terms or self.absorb else NoSmoother(rows)
