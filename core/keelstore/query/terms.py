"""Terms: expressions without their constants. They hash, so each is checked and planned once."""

from collections.abc import Hashable
from typing import TypeAlias

import msgspec

from keelstore.entities.slots import Descriptor


class Constant(msgspec.Struct, frozen=True, cache_hash=True):
    """The place of a constant. In a comparison it has the other side's type, and needs none."""

    cls: type = object
    #: A decimal's places.
    places: int = 0


class Apply(msgspec.Struct, frozen=True):
    """An operator, a function or an aggregate, and its operands."""

    name: str
    operands: "tuple[Term, ...]"


class Ordering(msgspec.Struct, frozen=True):
    """A field and a direction, for `order_by`."""

    slot: Descriptor
    descending: bool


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


Term: TypeAlias = Descriptor | Constant | Apply | Selected | None
CONSTANT = Constant()
