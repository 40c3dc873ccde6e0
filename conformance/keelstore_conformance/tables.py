"""The entities, values and functions that several areas use."""

import enum
import sys
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import attrs
from annotated_types import Ge, MaxLen

from keelstore import AUTO, Col, Digits, Index, Json, Ref, Table, col

MAX_INT = 2**63 - 1
NOON = datetime(2031, 3, 4, 12, tzinfo=UTC)


def at(seconds: float) -> datetime:
    return NOON + timedelta(seconds=seconds)


class Level(enum.Enum):
    """Declared in another order than its values have."""

    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


class Rank(enum.IntEnum):
    SECOND = 2
    TENTH = 10
    BELOW = -1


@attrs.frozen
class Point:
    x: int
    seen: datetime | None = None
    tags: list[str] = attrs.Factory(list)


@attrs.frozen
class Sample:
    """An optional field of every type."""

    id: int
    text: str | None = None
    short: Annotated[str, MaxLen(5)] | None = None
    number: int | None = None
    other: int | None = None
    real: float | None = None
    flag: bool | None = None
    blob: bytes | None = None
    uuid: UUID | None = None
    day: date | None = None
    time: datetime | None = None
    price: Annotated[Decimal, Digits(18, 2)] | None = None
    level: Level | None = None
    rank: Rank | None = None
    mode: Literal["b", "a", "B"] | None = None
    data: Json | None = None
    point: Point | None = None


SAMPLES = Table(Sample, "samples", key="id")
_ASCII = ["", " ", "A", "B", "a", "a\t", "a ", "aa", "b", "ss"]
_MAX_FLOAT = sys.float_info.max
_STRIDE = 0x1F3D_5B79_9BDF_1357_2468_ACE0_0FED_CBA9
_CENTS = (1 - 10**18, -1, 0, 10, 200, 1_000, 10**18 - 2, 10**18 - 1)
#: For each field that has an order, awkward values in that order.
ORDERED: dict[str, list[Any]] = {
    "text": sorted([*_ASCII, "ß", "á", "a\u0301", "\uffff", "😀", "😁"]),
    "number": [-MAX_INT, -(2**31) - 1, -1, 0, 1, 2, 10, 2**53, 2**53 + 1, MAX_INT],
    "real": [-_MAX_FLOAT, -1.5, -5e-324, 0.0, 5e-324, 0.1, 1 / 3, 1.0, 1e22, _MAX_FLOAT],
    "flag": [False, True],
    "blob": [b"", b"\0", b"\0\0", b"\0\1", b" ", b"'\\", b"a", b"a ", b"\x80", b"\xff"],
    "uuid": [UUID(int=n) for n in (0, *range(_STRIDE, 8 * _STRIDE, _STRIDE), 2**128 - 1)],
    "day": [
        date.min,
        date(999, 1, 1),
        date(1582, 10, 10),
        date(1969, 12, 31),
        date(2031, 3, 4),
        date.max,
    ],
    "time": [
        datetime.min.replace(tzinfo=UTC),
        datetime(999, 12, 31, tzinfo=UTC),
        datetime(1582, 10, 10, tzinfo=UTC),
        datetime(1969, 12, 31, 23, 59, 59, 999999, UTC),
        *(NOON, at(0.000001), at(0.5), at(1)),
        datetime(2039, 1, 1, tzinfo=UTC),
        datetime.max.replace(tzinfo=UTC),
    ],
    "price": [Decimal(f"{cents}e-2") for cents in _CENTS],
    "level": [Level.HIGH, Level.LOW, Level.MEDIUM],
    "rank": [Rank.BELOW, Rank.SECOND, Rank.TENTH],
    "mode": ["B", "a", "b"],
}
#: Their types, without the None.
HINTS: dict[str, Any] = {name: SAMPLES.fields[name].hint for name in ORDERED}
HINTS["price"] = Annotated[Decimal, Digits(18, 2)]


class Function(NamedTuple):
    #: The expression's method.
    method: str
    meaning: Callable[[Any], Any]
    takes: tuple[type, ...]
    #: The type of the result, if it is not that of the argument.
    gives: type | None = None


#: The functions of one value. Each is checked, and drawn in random calls.
FUNCTIONS = [
    Function("hour", lambda time: time.replace(minute=0, second=0, microsecond=0), (datetime,)),
    Function("day", datetime.date, (datetime,), date),
    Function("__abs__", abs, (int, float, Decimal)),
    Function("length", len, (str, bytes), int),
]


def field(name: str, entity: type = Sample) -> Col[Any]:
    return col(getattr(entity, name))


def samples(name: str, *values: Any) -> list[Sample]:
    """Samples with ids from 0 up, holding these values in one field."""
    return [Sample(n, **{name: value}) for n, value in enumerate(values)]


@attrs.frozen
class Item:
    """A given key, and two more unique fields."""

    id: int
    code: str
    alias: str | None = None
    stock: Annotated[int, Ge(0)] = 0
    note: str | None = None


ITEMS = Table(
    Item, "items", key="id", indexes=[Index("code", unique=True), Index("alias", unique=True)]
)


@attrs.frozen
class Run:
    """A generated key, and a unique field."""

    name: str
    items: Annotated[int, Ge(0)] = 0
    id: int = AUTO


RUNS = Table(Run, "runs", key="id", indexes=[Index("name", unique=True)])


@attrs.frozen
class Step:
    """A composite key, and a parent."""

    run_id: int
    number: int
    note: str | None = None


STEPS = Table(
    Step, "steps", key=("run_id", "number"), refs=[Ref("run_id", Run, on_delete="cascade")]
)


@attrs.frozen
class Counter:
    """Nothing unique but its key."""

    id: str
    n: Annotated[int, Ge(0)] = 0
    note: str | None = None


COUNTERS = Table(Counter, "counters", key="id")
_SHARED = {table.entity: table for table in (SAMPLES, ITEMS, RUNS, STEPS, COUNTERS)}
#: Backends may write one row, a few and many in different ways.
BATCH_SIZES = (1, 3, 250)


def declared(table: Table | type) -> Table:
    """A check may name one of the tables above by its entity."""
    return table if isinstance(table, Table) else _SHARED[table]


def varied(table: Table | type, **options: Any) -> Table:
    """A table with the same entity, name and key, and these options in place of its own."""
    table = declared(table)
    return Table(table.entity, table.name, **{"key": table.key, **options})
