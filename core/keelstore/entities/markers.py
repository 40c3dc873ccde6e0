"""What an entity's annotations and defaults can say beyond Python's own types."""

import enum
from typing import Annotated, Any, TypeAlias

import attrs


class _Auto(enum.Enum):
    AUTO = enum.auto()

    def __repr__(self) -> str:
        return "AUTO"


#: The default of an `int` key that the database generates, or of the time of the insert.
AUTO: Any = _Auto.AUTO


@attrs.frozen
class Digits:
    """A `Decimal` has at most `total` digits, `places` of them after the point."""

    total: int
    places: int


@attrs.frozen
class Doc:
    """The comment on a column."""

    text: str


class AnyJson:
    """Tells `Json` from a bare `Any`."""


#: Any JSON document: a dict, list, string, number or bool.
Json: TypeAlias = Annotated[Any, AnyJson]
