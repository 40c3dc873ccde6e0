"""`col` and what is built from it.

An expression is a hashable shape and the constants that fill it, in order. Building one checks
almost nothing: a shape is checked and planned once, when it first meets a table.
"""

import sys
from collections.abc import Iterable
from datetime import date, datetime
from types import MemberDescriptorType
from typing import Any, Generic, NoReturn, TypeAlias, TypeVar

from keelstore.entities.slots import Descriptor, Inherited
from keelstore.errors import UsageError

V = TypeVar("V")


#: A field's slot, `CONSTANT`, None, or a tuple of an operator and its operands.
Shape: TypeAlias = Any
CONSTANT = "constant"


class Node:
    __slots__ = ("shape", "values")

    def __init__(self, shape: Shape, values: tuple[Any, ...] = ()) -> None:
        self.shape = shape
        self.values = values

    def __bool__(self) -> NoReturn:
        raise UsageError(
            "A condition is not a bool. Use `&`, `|` and `~` for `and`, `or` and `not`, "
            "`between` for `a < x < b`, and `in_` for `in`."
        )


class Condition(Node):
    """A test of a row. Join conditions with `&`, `|` and `~`."""

    __slots__ = ()

    def __and__(self, other: "Condition") -> "Condition":
        return self._join("&", other)

    def __or__(self, other: "Condition") -> "Condition":
        return self._join("|", other)

    def __invert__(self) -> "Condition":
        return Condition(("~", self.shape), self.values)

    def _join(self, symbol: str, other: "Condition") -> "Condition":
        left, right = self.shape, as_condition(other).shape
        # Kept flat, so that a long chain is not a deep one.
        left = left[1:] if left[0] == symbol else (left,)
        right = right[1:] if right[0] == symbol else (right,)
        return Condition((symbol, *left, *right), self.values + other.values)


def as_condition(value: object) -> Condition:
    if type(value) is Condition:
        return value
    raise UsageError(
        f"Expected a condition such as `col(Run.agent) == x`, got {type(value).__name__}. "
        "Wrap the field in `col`, and put brackets round each side of `&` and `|`."
    )


class Subquery(Node, Generic[V]):
    """One field of a query's rows, for `in_`."""

    __slots__ = ()


class Ordering(Node):
    """A field and a direction, for `order_by`."""

    __slots__ = ()


class Measure(Node, Generic[V]):
    """An aggregate, for `aggregate`."""

    __slots__ = ()


def _combine(symbol: str, *operands: Any) -> tuple[Shape, tuple[Any, ...]]:
    shapes: list[Shape] = [symbol]
    values: tuple[Any, ...] = ()
    for operand in operands:
        if isinstance(operand, Node):
            shapes.append(operand.shape)
            values += operand.values
        elif operand is None:
            shapes.append(None)
        else:
            shapes.append(CONSTANT)
            values += (operand,)
    return tuple(shapes), values


class Expr(Node, Generic[V]):
    """A value worked out from a row."""

    __slots__ = ()

    def __eq__(self, other: "V | Expr[V] | None") -> Condition:  # type: ignore[override]
        return Condition(*_combine("==", self, other))

    def __ne__(self, other: "V | Expr[V] | None") -> Condition:  # type: ignore[override]
        return Condition(*_combine("!=", self, other))

    def __lt__(self, other: "V | Expr[V]") -> Condition:
        return Condition(*_combine("<", self, other))

    def __le__(self, other: "V | Expr[V]") -> Condition:
        return Condition(*_combine("<=", self, other))

    def __gt__(self, other: "V | Expr[V]") -> Condition:
        return Condition(*_combine(">", self, other))

    def __ge__(self, other: "V | Expr[V]") -> Condition:
        return Condition(*_combine(">=", self, other))

    def between(self, low: "V | Expr[V]", high: "V | Expr[V]") -> Condition:
        """Both ends count."""
        return (self >= low) & (self <= high)

    def in_(self, values: Iterable[V | None] | Subquery[V]) -> Condition:
        """Equal to any of the values, which may be many, or to any that a subquery selects."""
        if isinstance(values, Subquery):
            return Condition(*_combine("in_query", self, values))
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise UsageError(
                f"`in_` takes a list or `query.select(...)`, got {type(values).__name__}."
            )
        given = list(values)
        present = [value for value in given if value is not None]
        listed = Condition(*_combine("in", self, present or None))
        return listed if len(present) == len(given) else listed | (self == None)

    def startswith(self: "Expr[str]", prefix: str) -> Condition:
        """Exactly, with no wildcards. An index on the field serves it."""
        if prefix is None or isinstance(prefix, Node):
            raise UsageError(
                f"`startswith` takes text, got {type(prefix).__name__}. "
                "Only `contains` takes a field too."
            )
        within = self >= prefix
        if isinstance(prefix, str) and (stem := prefix.rstrip(chr(sys.maxunicode))):
            following = 0xE000 if stem[-1] == "\ud7ff" else ord(stem[-1]) + 1
            within &= self < stem[:-1] + chr(following)
        return Condition(("startswith", self.shape, within.shape), within.values)

    def contains(self: "Expr[str]", part: "str | Expr[str]") -> Condition:
        """Exactly, with no wildcards."""
        if part is None:
            raise UsageError("`contains` takes text or a field, got None. Test with `== None`.")
        return Condition(*_combine("contains", self, part))

    def __rand__(self, other: NoReturn) -> NoReturn:
        # What `a == 1 & b == 2` comes to, since `&` binds tighter.
        raise UsageError("Put brackets round each side of `&` and `|`: `(a == 1) & (b == 2)`.")

    __ror__ = __and__ = __or__ = __rand__

    def __add__(self, other: "V | Expr[V]") -> "Expr[V]":
        return Expr(*_combine("+", self, other))

    def __radd__(self, other: V) -> "Expr[V]":
        return Expr(*_combine("+", other, self))

    def __sub__(self, other: "V | Expr[V]") -> "Expr[V]":
        return Expr(*_combine("-", self, other))

    def __rsub__(self, other: V) -> "Expr[V]":
        return Expr(*_combine("-", other, self))

    def __mul__(self, other: "V | Expr[V] | int | Expr[int]") -> "Expr[V]":
        return Expr(*_combine("*", self, other))

    def __rmul__(self, other: V | int) -> "Expr[V]":
        return Expr(*_combine("*", self, other))

    def hour(self: "Expr[datetime]") -> "Expr[datetime]":
        """The start of the UTC hour."""
        return Expr(*_combine("hour", self))

    def day(self: "Expr[datetime]") -> "Expr[date]":
        """The UTC date."""
        return Expr(*_combine("day", self))

    def count(self, *, distinct: bool = False, where: Condition | None = None) -> Measure[int]:
        """How many values, or different values, are not None."""
        return _measure("distinct" if distinct else "count", self, where)

    def sum(self, *, where: Condition | None = None) -> Measure[V]:
        """Exact for `int` and `Decimal`, and zero if there are no values."""
        return _measure("sum", self, where)

    def min(self, *, where: Condition | None = None) -> Measure[V | None]:
        return _measure("min", self, where)

    def max(self, *, where: Condition | None = None) -> Measure[V | None]:
        return _measure("max", self, where)

    def avg(self, *, where: Condition | None = None) -> Measure[float | None]:
        return _measure("avg", self, where)


class Col(Expr[V]):
    """A field of an entity."""

    __slots__ = ()

    def asc(self) -> Ordering:
        return Ordering((self.shape, False))

    def desc(self) -> Ordering:
        return Ordering((self.shape, True))


def col(field: V | None) -> Col[V]:
    """A field, given as the attribute of its class: `col(Run.agent)`."""
    if type(field) is MemberDescriptorType or type(field) is Inherited:
        return Col(field)
    raise UsageError(
        "`col` takes a field of an entity's class, such as `Run.agent`, "
        f"got {type(field).__name__}."
    )


def as_slot(column: object) -> Descriptor:
    if type(column) is Col:
        return column.shape  # type: ignore[no-any-return]
    raise UsageError(f"Expected a field such as `col(Run.agent)`, got {type(column).__name__}.")


def incoming(field: V | None) -> Expr[V]:
    """A field of the entity that `upsert` offers, for its `where`."""
    return Expr(("incoming", col(field).shape))


def coalesce(first: Expr[V], *others: V | Expr[V]) -> Expr[V]:
    """The first value that is not None."""
    return Expr(*_combine("coalesce", first, *(others or [None])))


def when(condition: Condition, then: V | Expr[V] | None, otherwise: V | Expr[V] | None) -> Expr[V]:
    """`then` for the rows that satisfy the condition, and `otherwise` for the rest."""
    return Expr(*_combine("when", as_condition(condition), then, otherwise))


def count(*, where: Condition | None = None) -> Measure[int]:
    """How many rows there are."""
    return _measure("count", None, where)


def _measure(function: str, value: Expr[Any] | None, where: Condition | None) -> Measure[Any]:
    return Measure(*_combine(function, value, None if where is None else as_condition(where)))
