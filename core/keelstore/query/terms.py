"""Terms: expressions without their constants. They hash, so each is checked and planned once."""

from collections.abc import Hashable
from typing import Any, TypeAlias

import msgspec

from keelstore.entities.slots import Descriptor


class Constant(msgspec.Struct, frozen=True, cache_hash=True):
    """The place of a constant. In a comparison it has the other side's type, and needs none."""

    cls: type = object
    #: A decimal's places.
    places: int = 0


class Inline(msgspec.Struct, frozen=True):
    """A constant that is part of the plan, so that an engine can match it with an index's."""

    #: Or 1, 1.0 and True would be one term.
    cls: type
    value: Any


class Apply(msgspec.Struct, frozen=True):
    """An operator or a function, and its operands."""

    name: str
    operands: "tuple[Term, ...]"


class Measured(msgspec.Struct, frozen=True):
    """An aggregate. With no operands, it counts rows."""

    name: str
    operands: "tuple[Term, ...]"
    where: "Term"


class Ordering(msgspec.Struct, frozen=True):
    """A value and a direction, for `order_by`."""

    term: "Term"
    descending: bool
    #: Its constants, which are part of the plan too. That of an `in_` is a tuple of them.
    constants: tuple[Inline, ...] = ()


class Selection(msgspec.Struct, frozen=True):
    """Which rows a query means."""

    where: "tuple[Term, ...]" = ()
    order: tuple[Ordering, ...] = ()
    limit: int | None = None
    offset: int = 0

    @property
    def is_cut(self) -> bool:
        return self.limit is not None or self.offset > 0


class Selected(msgspec.Struct, frozen=True):
    """One field of a query's rows."""

    #: The table, as the planner knows it.
    model: Hashable
    selection: Selection
    slot: Descriptor


class FirstPer(msgspec.Struct, frozen=True):
    """Whether a row comes first, of those that a selection has with its values of `groups`."""

    selection: Selection
    groups: tuple[Ordering, ...]


class Relation(msgspec.Struct, frozen=True):
    """The way from a row to its children or its parent."""

    entity: type
    #: The referring field of each step, as far as they are given.
    via: tuple[str, ...]
    is_parent: bool
    selection: Selection = Selection()


class Related(msgspec.Struct, frozen=True):
    """A field of a row's parent, or an aggregate of its children. With None, whether it has any."""

    relation: Relation
    value: "Term"


Term: TypeAlias = (
    Descriptor | Constant | Inline | Apply | Measured | Selected | FirstPer | Related | None
)
CONSTANT = Constant()


def reads_related(term: Term | tuple[Term, ...]) -> bool:
    """Whether a term, or one of several, reads a row's parent or children."""
    parts = term.operands if isinstance(term, Apply) else term if type(term) is tuple else ()
    return isinstance(term, Related) or any(map(reads_related, parts))
