"""An annotation, taken apart into its type, its markers and whether it takes None."""

import typing
from collections.abc import Iterator
from decimal import Decimal
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple

import annotated_types

from keelstore.errors import SchemaError

BOUNDS = (annotated_types.Ge, annotated_types.Gt, annotated_types.Le, annotated_types.Lt)


class Annotation(NamedTuple):
    """A field's annotation, taken apart."""

    label: str
    hint: Any
    nullable: bool
    markers: tuple[Any, ...]

    def error(self, problem: str) -> SchemaError:
        return SchemaError(f"`{self.label}` {problem}.")

    def marker(self, cls: type) -> Any:
        """The outermost marker of a class, which overrides one that a type alias brought."""
        return next((marker for marker in self.markers if isinstance(marker, cls)), None)

    def bounds(self) -> Iterator[tuple[str, Any]]:
        """Each bound's comparison, named as in `operator`, and its limit."""
        for cls in BOUNDS:
            if marker := self.marker(cls):
                name = cls.__name__.lower()
                limit = getattr(marker, name)
                whole = self.hint is Decimal and type(limit) is int
                yield name, Decimal(limit) if whole else limit


def take_apart(label: str, hint: Any) -> Annotation:
    nullable = False
    markers: list[Any] = []
    while True:
        origin, args = typing.get_origin(hint), typing.get_args(hint)
        if origin is Annotated:
            hint = args[0]
            for marker in reversed(args[1:]):
                grouped = isinstance(marker, annotated_types.GroupedMetadata)
                markers += marker if grouped else [marker]
        elif origin in (typing.Union, UnionType) and NoneType in args:
            nullable, hint = True, typing.Union[tuple(a for a in args if a is not NoneType)]  # noqa: UP007
        elif origin is Literal and None in args and len(args) > 1:
            nullable, hint = True, Literal[tuple(arg for arg in args if arg is not None)]
        elif origin in (typing.Required, typing.NotRequired):
            hint = args[0]
        elif isinstance(hint, typing.NewType):
            hint = hint.__supertype__
        elif type(hint).__name__ == "TypeAliasType":
            hint = hint.__value__
        else:
            return Annotation(label, hint, nullable, tuple(markers))
