"""The errors and warnings that semimodels raises."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from statsmodels.tools import sm_exceptions


class SemimodelsError(ValueError):
    """Base class of every error raised on purpose."""


class SpecificationError(SemimodelsError):
    """A formula, option or hypothesis is not valid for this model."""


class OptionError(SpecificationError, TypeError):
    """A keyword argument does not exist, or does not apply to this model."""


class DataError(SemimodelsError):
    """The data cannot be used as they stand."""


class IdentificationError(SemimodelsError):
    """The data do not determine a term of the model."""


class ConvergenceError(SemimodelsError):
    """A solver found no answer that it could verify."""


class SizeError(SemimodelsError):
    """A request is beyond a stated size limit."""


class SemimodelsWarning(UserWarning):
    """Base class of every warning."""


class ConvergenceWarning(SemimodelsWarning, sm_exceptions.ConvergenceWarning):
    """Part of a result could not be computed, and is NaN."""


class ExtrapolationWarning(SemimodelsWarning):
    """A value was asked for where there are no data."""


class IdentificationWarning(SemimodelsWarning):
    """An estimate rests on very little information."""


def check_choice(name: str, value: Any, allowed: Collection[Any]) -> None:
    """Raise unless `value` is one of `allowed`."""
    if isinstance(value, bool) or not isinstance(value, str | Real | None) or value not in allowed:
        listed = ", ".join(map(repr, allowed))
        raise SpecificationError(f"{name} must be one of {listed}; got {value!r}")


def check_level(name: str, value: Any) -> None:
    """Raise unless `value` is a significance level."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise SpecificationError(f"{name} must lie strictly between 0 and 1; got {value!r}")


def check_count(name: str, value: Any, least: int, most: int) -> None:
    """Raise unless `value` is a whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise SpecificationError(f"{name} must be a whole number >= {least}; got {value!r}")
    if int(value) > most:
        raise SizeError(f"{name}={value:,} is over the limit of {most:,}; ask for fewer")
