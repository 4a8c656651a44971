"""The saved format, and a holder for users' own objects."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import cloudpickle

from semimodels.exceptions import SemimodelsError

FORMAT_VERSION = 1

_Value = TypeVar("_Value")


def check_format(version: int) -> int:
    if version > FORMAT_VERSION:
        raise SemimodelsError(
            f"this result was saved in format {version}, and this release reads formats up to "
            f"{FORMAT_VERSION}; upgrade semimodels"
        )
    return version


class FormatMarker:
    """Pickled first, so that a newer file is refused before any of its classes is looked up."""

    def __reduce__(self) -> tuple[Any, ...]:
        return check_format, (FORMAT_VERSION,)


@dataclass(frozen=True)
class Portable(Generic[_Value]):
    """A value that may hold modules, lambdas or local functions, which plain pickle refuses."""

    value: _Value

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(self.value)

    def __setstate__(self, state: bytes) -> None:
        object.__setattr__(self, "value", cloudpickle.loads(state))
