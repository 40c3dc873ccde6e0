"""What the core asks of a backend: plans, and the values and predicates inside them.

The core has already applied the rules about None. A predicate is false when an operand is
None, `negated` or not, and nothing negates a whole predicate, so SQL's "unknown" can stand
for false. A plan holds no caller's values and is reused: cache what you derive from it.
"""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import attrs
import msgspec

from keelstore.spi.tables import Column, IndexSpec, TableSpec


class Node(msgspec.Struct, frozen=True):
    """A part of a plan. Structs, because this many attrs classes would slow every start."""


# Values. Each has a `column`, whose type it shares.


class Stored(Node, frozen=True):
    """A column of the stored row."""

    column: Column


class Incoming(Node, frozen=True):
    """A column of the row that an `Insert` offers."""

    column: Column


class Param(Node, frozen=True):
    """The call's parameter at `index`."""

    column: Column
    index: int


class Const(Node, frozen=True):
    """None, or a constant in a check. It has not been through the backend's codec."""

    column: Column
    value: Any


class Arithmetic(Node, frozen=True):
    """None if an operand is. Overflow of a double, or of 64 bits' worth of digits, is invalid."""

    column: Column
    operator: Literal["+", "-", "*"]
    left: "Value"
    right: "Value"


class ToFloat(Node, frozen=True):
    column: Column
    value: "Value"


class Coalesce(Node, frozen=True):
    column: Column
    values: "tuple[Value, ...]"


class When(Node, frozen=True):
    column: Column
    condition: "Predicate"
    then: "Value"
    otherwise: "Value"


class Prefix(Node, frozen=True):
    """The first `length` characters or bytes."""

    column: Column
    value: "Value"
    length: int


class Bucket(Node, frozen=True):
    """A time's UTC hour, as a time, or its UTC day, as a date."""

    column: Column
    value: "Value"
    unit: Literal["hour", "day"]


Value: TypeAlias = (
    Stored | Incoming | Param | Const | Arithmetic | ToFloat | Coalesce | When | Prefix | Bucket
)

# Predicates


class Compare(Node, frozen=True):
    operator: Literal["==", "!=", "<", "<=", ">", ">="]
    left: Value
    right: Value


class IsNull(Node, frozen=True):
    value: Value
    negated: bool = False


class Contains(Node, frozen=True):
    value: Value
    needle: Value
    negated: bool = False


class In(Node, frozen=True):
    """Whether `values` are among the source's rows, leaving out those that hold None.

    A parameter is a non-empty list: of values, or of tuples if there are several `values`.
    """

    values: tuple[Value, ...]
    source: "Param | Select"
    negated: bool = False


class HasNull(Node, frozen=True):
    """Whether a subquery of one column yields None."""

    source: "Select"
    negated: bool = False


class And(Node, frozen=True):
    """True if it has no parts."""

    parts: "tuple[Predicate, ...]" = ()


class Or(Node, frozen=True):
    """False if it has no parts."""

    parts: "tuple[Predicate, ...]" = ()


Predicate: TypeAlias = Compare | IsNull | Contains | In | HasNull | And | Or
TRUE = And()
FALSE = Or()

# Plans. They compare by identity, which makes them quick cache keys.


class Measure(Node, frozen=True):
    """An aggregate over the values that are not None. Of no values, only a count or sum is 0."""

    function: Literal["count", "distinct", "sum", "min", "max"]
    #: None counts rows.
    value: Value | None
    where: Predicate = TRUE


class Order(Node, frozen=True):
    """None sorts before every value."""

    value: Value
    descending: bool = False


class Change(Node, frozen=True):
    column: Column
    #: Sees the row as it was before any change.
    value: Value


@attrs.frozen(eq=False)
class Select:
    """In a transaction that can write, this locks the rows that it returns."""

    table: TableSpec
    columns: tuple[Column, ...]
    where: Predicate = TRUE
    order: tuple[Order, ...] = ()
    limit: int | None = None
    offset: int = 0
    #: Set for a claim: walk this index, and pass over rows that others have locked.
    claim_by: IndexSpec | None = None


@attrs.frozen(eq=False)
class Aggregate:
    """One row per group, holding the groups and then the measures. No groups give one row."""

    table: TableSpec
    where: Predicate
    groups: tuple[Value, ...]
    measures: tuple[Measure, ...]
    #: Positions in the result row, each with whether it descends.
    order: tuple[tuple[int, bool], ...] = ()
    limit: int | None = None


@attrs.frozen(eq=False)
class Insert:
    """Its parameters are a whole row, then those that `changes` and `where` use.

    If a stored row has the same values in `on`, it gets `changes` instead, provided that it
    satisfies `where`.
    """

    table: TableSpec
    #: The rows hold None for their key, which the backend generates.
    generate: bool = False
    on: IndexSpec | None = None
    changes: tuple[Change, ...] = ()
    where: Predicate = TRUE


@attrs.frozen(eq=False)
class Update:
    table: TableSpec
    changes: tuple[Change, ...]
    where: Predicate


@attrs.frozen(eq=False)
class Delete:
    table: TableSpec
    where: Predicate


def walk(node: object) -> Iterator[object]:
    """A node, or each in a tuple, and all the nodes inside it. Subqueries are not entered."""
    if isinstance(node, tuple):
        for part in node:
            yield from walk(part)
    elif isinstance(node, Node):
        yield node
        yield from walk(msgspec.structs.astuple(node))


def columns_in(node: object) -> list[Column]:
    """The stored columns that a node reads."""
    return [part.column for part in walk(node) if isinstance(part, Stored)]
