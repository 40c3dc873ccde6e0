"""`col` and what is built from it.

An expression is a term and the constants that fill it, in order. Building one checks almost
nothing: a term is checked and planned once, when it first meets a table.
"""

import sys
from collections.abc import Callable, Iterable
from datetime import date, datetime
from decimal import Decimal
from types import MemberDescriptorType
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar, overload

from keelstore.entities.slots import Descriptor, Inherited
from keelstore.errors import UsageError
from keelstore.query.terms import CONSTANT, Apply, Constant, Term
from keelstore.query.terms import Ordering as Ordering

V = TypeVar("V")
K = TypeVar("K", bound="Node")
N = TypeVar("N", int, float, Decimal)


class Node:
    __slots__ = ("term", "values")

    def __init__(self, term: Term, values: tuple[Any, ...] = ()) -> None:
        self.term = term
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
        return _apply(Condition, "~", self)

    def _join(self, symbol: str, other: "Condition") -> "Condition":
        parts: tuple[Term, ...] = ()
        for term in (self.term, as_condition(other).term):
            # Kept flat, so that a long chain is not a deep one.
            parts += term.operands if type(term) is Apply and term.name == symbol else (term,)
        return Condition(Apply(symbol, parts), self.values + other.values)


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


class Measure(Node, Generic[V]):
    """An aggregate, for `aggregate`."""

    __slots__ = ()


def _apply(cls: type[K], name: str, *operands: Any) -> K:
    terms: tuple[Term, ...] = ()
    values: tuple[Any, ...] = ()
    for operand in operands:
        if isinstance(operand, Node):
            terms += (operand.term,)
            values += operand.values
        elif operand is None:
            terms += (None,)
        else:
            terms += (CONSTANT if cls is Condition else _typed(operand),)
            values += (operand,)
    return cls(Apply(name, terms), values)


def _typed(constant: object) -> Constant:
    if isinstance(constant, Decimal) and type(exponent := constant.as_tuple().exponent) is int:
        return Constant(Decimal, max(0, -exponent))
    return Constant(type(constant))


def _operator(symbol: str) -> tuple[Callable[[Any, Any], "Expr[Any]"], ...]:
    """The method for an operator, and the reflected one."""
    return lambda a, b: _apply(Expr, symbol, a, b), lambda b, a: _apply(Expr, symbol, a, b)


class Expr(Node, Generic[V]):
    """A value worked out from a row."""

    __slots__ = ()

    def __eq__(self, other: "V | Expr[V] | None") -> Condition:  # type: ignore[override]
        return _apply(Condition, "==", self, other)

    def __ne__(self, other: "V | Expr[V] | None") -> Condition:  # type: ignore[override]
        return _apply(Condition, "!=", self, other)

    def __lt__(self, other: "V | Expr[V]") -> Condition:
        return _apply(Condition, "<", self, other)

    def __le__(self, other: "V | Expr[V]") -> Condition:
        return _apply(Condition, "<=", self, other)

    def __gt__(self, other: "V | Expr[V]") -> Condition:
        return _apply(Condition, ">", self, other)

    def __ge__(self, other: "V | Expr[V]") -> Condition:
        return _apply(Condition, ">=", self, other)

    def between(self, low: "V | Expr[V]", high: "V | Expr[V]") -> Condition:
        """Both ends count."""
        return (self >= low) & (self <= high)

    def in_(self, values: Iterable[V | None] | Subquery[V]) -> Condition:
        """Equal to any of the values, which may be many, or to any that a subquery selects."""
        if isinstance(values, Subquery):
            return _apply(Condition, "in_query", self, values)
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise UsageError(
                f"`in_` takes a list or `query.select(...)`, got {type(values).__name__}."
            )
        given = list(values)
        present = [value for value in given if value is not None]
        listed = _apply(Condition, "in", self, present or None)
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
        return Condition(Apply("startswith", (self.term, within.term)), within.values)

    def contains(self: "Expr[str]", part: "str | Expr[str]") -> Condition:
        """Exactly, with no wildcards."""
        if part is None:
            raise UsageError("`contains` takes text or a field, got None. Test with `== None`.")
        return _apply(Condition, "contains", self, part)

    def __rand__(self, other: NoReturn) -> NoReturn:
        # What `a == 1 & b == 2` comes to, since `&` binds tighter.
        raise UsageError("Put brackets round each side of `&` and `|`: `(a == 1) & (b == 2)`.")

    __ror__ = __and__ = __or__ = __rand__

    if TYPE_CHECKING:

        @overload
        def __add__(self: "Expr[int]", other: "int | Expr[int]") -> "Expr[int]": ...  # type: ignore[overload-overlap]
        @overload
        def __add__(self: "Real", other: "float | Real") -> "Expr[float]": ...
        @overload
        def __add__(self: "Exact", other: "Decimal | Exact") -> "Exact": ...
        def __add__(self, other: Any) -> "Expr[Any]": ...

        @overload
        def __mul__(self: "Expr[N]", other: "int | Expr[int]") -> "Expr[N]": ...  # type: ignore[overload-overlap]
        @overload
        def __mul__(self: "Real", other: "float | Real") -> "Expr[float]": ...
        @overload
        def __mul__(self: "Expr[int]", other: "Decimal | Exact") -> "Exact": ...
        def __mul__(self, other: Any) -> "Expr[Any]": ...

        __radd__ = __sub__ = __rsub__ = __add__
        __rmul__ = __mul__
    else:
        __add__, __radd__ = _operator("+")
        __sub__, __rsub__ = _operator("-")
        # The constant goes second either way, as stored checks have it.
        __mul__ = __rmul__ = _operator("*")[0]

    def __abs__(self: "Expr[N]") -> "Expr[N]":
        return _apply(Expr, "abs", self)

    def length(self: "Expr[str] | Expr[bytes]") -> "Expr[int]":
        """As `len` counts."""
        return _apply(Expr, "length", self)

    def hour(self: "Expr[datetime]") -> "Expr[datetime]":
        """The start of the UTC hour."""
        return _apply(Expr, "hour", self)

    def day(self: "Expr[datetime]") -> "Expr[date]":
        """The UTC date."""
        return _apply(Expr, "day", self)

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


Real = Expr[int] | Expr[float]
Exact = Expr[Decimal]


class Col(Expr[V]):
    """A field of an entity."""

    __slots__ = ()

    def asc(self) -> Ordering:
        return Ordering(as_slot(self), False)

    def desc(self) -> Ordering:
        return Ordering(as_slot(self), True)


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
        return column.term  # type: ignore[return-value]
    raise UsageError(f"Expected a field such as `col(Run.agent)`, got {type(column).__name__}.")


def incoming(field: V | None) -> Expr[V]:
    """A field of the entity that `upsert` offers, for its `where`."""
    return _apply(Expr, "incoming", col(field))


@overload
def coalesce(first: Expr[V], *others: V | Expr[V]) -> Expr[V]: ...
@overload
def coalesce(first: Real, *others: float | Real) -> Expr[float]: ...
def coalesce(first: Expr[Any], *others: Any) -> Expr[Any]:
    """The first value that is not None."""
    return _apply(Expr, "coalesce", first, *(others or [None]))


def when(condition: Condition, then: V | Expr[V] | None, otherwise: V | Expr[V] | None) -> Expr[V]:
    """`then` for the rows that satisfy the condition, and `otherwise` for the rest."""
    return _apply(Expr, "when", as_condition(condition), then, otherwise)


def count(*, where: Condition | None = None) -> Measure[int]:
    """How many rows there are."""
    return _measure("count", None, where)


def _measure(function: str, value: Expr[Any] | None, where: Condition | None) -> Measure[Any]:
    return _apply(Measure, function, value, where if where is None else as_condition(where))
