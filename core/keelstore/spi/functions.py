"""Every function and aggregate that a plan can call: its signature, and its meaning in Python."""

import enum
import operator
from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any, NamedTuple

from keelstore.errors import Unsupported
from keelstore.spi.tables import MAX_SORTED_LENGTH, Kind

#: Rises with each release that adds a function. A backend gets none from beyond its own version.
SPI_VERSION = 2

Getter = Callable[[Any], Any]
NUMBERS = frozenset({Kind.INT, Kind.FLOAT, Kind.DECIMAL})
SIZED = frozenset({Kind.TEXT, Kind.BYTES})
#: Only a signature that takes all of these takes an enum.
ORDERED = frozenset(Kind) - {Kind.JSON}


class Role(enum.Enum):
    """What a parameter or a result is, other than a value of one fixed kind."""

    #: A value of the one type that all such parameters share.
    SHARED = enum.auto()
    CONDITION = enum.auto()


T = Role.SHARED


class Signature(NamedTuple):
    #: The last one stands for any further arguments too.
    parameters: Sequence[Kind | Role]
    result: Kind | Role
    #: What the shared type may be.
    kinds: Set[Kind] = frozenset(Kind)


class Lazy(NamedTuple):
    """The meaning of a function that works out only some of its arguments, and may take None."""

    #: From a getter of each argument to a getter of the result.
    combine: Callable[..., Getter]
    #: Whether the result can be None, given whether each argument can.
    is_nullable: Callable[[Iterable[bool]], bool] = any


class Fold(NamedTuple):
    """The meaning of an aggregate, which takes the values that are not None a batch at a time."""

    #: The total of no values, given the class of the result.
    start: Callable[[Any], Any]
    add: Callable[[Any, list[Any]], Any]
    finish: Callable[[Any], Any] = lambda total: total


class Function(NamedTuple):
    #: The first that fits is used.
    signatures: Sequence[Signature]
    #: A plain function never sees None: the result is then None. Its decimal arithmetic is
    #: exact, and a number that overflows a double, or 64 bits' worth of digits, is invalid.
    meaning: Callable[..., Any] | Lazy | Fold
    #: The version of the SPI that brought it.
    since: int = 1


def _coalesce(*options: Getter) -> Getter:
    return lambda row: next((v for get in options if (v := get(row)) is not None), None)


def _when(test: Getter, then: Getter, otherwise: Getter) -> Getter:
    return lambda row: then(row) if test(row) else otherwise(row)


def _extreme(choose: Callable[[list[Any]], Any]) -> Fold:
    return Fold(
        lambda _: None, lambda best, values: choose(values if best is None else [best, *values])
    )


_ARITHMETIC = [Signature([T, T], T, NUMBERS)]
#: A product of two decimals would have to be rounded.
_PRODUCT = [
    Signature([T, Kind.INT], T, {Kind.DECIMAL}),
    Signature([Kind.INT, T], T, {Kind.DECIMAL}),
    Signature([T, T], T, {Kind.INT, Kind.FLOAT}),
]

FUNCTIONS = {
    "+": Function(_ARITHMETIC, operator.add),
    "-": Function(_ARITHMETIC, operator.sub),
    "*": Function(_PRODUCT, operator.mul),
    "abs": Function([Signature([T], T, NUMBERS)], abs, since=2),
    "float": Function([Signature([Kind.INT], Kind.FLOAT)], float),
    "coalesce": Function([Signature([T], T)], Lazy(_coalesce, all)),
    "when": Function([Signature([Role.CONDITION, T, T], T)], Lazy(_when)),
    # In code points, or bytes.
    "length": Function([Signature([T], Kind.INT, SIZED)], len, since=2),
    # The part of a long value that an order looks at.
    "prefix": Function([Signature([T], T, SIZED)], lambda value: value[:MAX_SORTED_LENGTH]),
    # Both in UTC.
    "day": Function([Signature([T], Kind.DATE, {Kind.DATETIME})], lambda time: time.date()),
    "hour": Function(
        [Signature([T], T, {Kind.DATETIME})],
        lambda time: time.replace(minute=0, second=0, microsecond=0),
    ),
    # With no argument, it counts rows.
    "count": Function([Signature([T], Kind.INT)], Fold(lambda _: 0, lambda n, new: n + len(new))),
    "distinct": Function(
        [Signature([T], Kind.INT, ORDERED)],
        Fold(lambda _: set(), lambda seen, new: seen.update(new) or seen, len),
    ),
    "sum": Function(
        [Signature([T], T, NUMBERS)], Fold(lambda cls: cls(0), lambda total, new: sum(new, total))
    ),
    "min": Function([Signature([T], T, ORDERED)], _extreme(min)),
    "max": Function([Signature([T], T, ORDERED)], _extreme(max)),
}


def function_named(name: str) -> Function:
    if name not in FUNCTIONS:
        raise Unsupported(f"This version of keelstore has no function `{name}`. Upgrade keelstore.")
    return FUNCTIONS[name]
