"""The tables that these tests move about, and awkward values for any table."""

import enum
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any

import attrs
from annotated_types import Ge, MaxLen

from keelstore import AUTO, Digits, Index, Ref, Schema, Table
from keelstore_conformance.tables import NOON, ORDERED, SAMPLES, Level, Point, Rank, Sample


class Status(enum.Enum):
    OPEN = "open"
    ON_HOLD = "on_hold"


@attrs.frozen(kw_only=True)
class Order:
    id: int = AUTO
    customer: Annotated[str, MaxLen(20)]
    status: Status = Status.OPEN
    items: Annotated[int, Ge(0)] = 1
    price: Annotated[Decimal, Digits(10, 2)] | None = None
    weight: float | None = None
    paid: bool = False
    due: date | None = None
    placed_at: datetime | None = None
    details: dict[str, Any] | None = None


@attrs.frozen(kw_only=True)
class Parcel:
    id: int = AUTO
    order_id: int
    code: str
    class_: str | None = None


@attrs.frozen
class Node:
    id: int
    parent: int | None = None
    twin: int | None = None
    changed_at: datetime = NOON


TABLES = [
    # Before its parent, which a copy must still write first.
    Table(
        Parcel,
        "parcels",
        key="id",
        indexes=[Index("code", unique=True)],
        refs=[Ref("order_id", Order)],
        columns={"class_": "class"},
    ),
    Table(Order, "orders", key="id"),
    Table(
        Node, "nodes", key="id", refs=[Ref("parent", Node), Ref("twin", Node)], touch="changed_at"
    ),
    SAMPLES,
]
shop = Schema("shop", version=1, tables=TABLES)

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "＝1"]
TEXTS = [
    *(
        "",
        "NULL",
        "\\N",
        "0042",
        "'",
        "''",
        "'=1",
        "'tis",
        " ",
        "\n",
        "a\r\nb",
        "\ufeffa",
        "{",
        "]",
    ),
    *('say "a,b"; c\\', "\u2028\x85\x1b[31m", 'a "quoted",\nlong line ' * 9_100, *FORMULAS),
]


def samples():
    """Every type at its extremes, and rows in which all but the key is None."""
    values = {
        **ORDERED,
        "text": [*ORDERED["text"], *TEXTS],
        "blob": [*ORDERED["blob"], b"\xf8\0\0"],
        "level": list(Level),
        "rank": list(Rank),
        "data": ["", "null", "1", "=1", -1, 1.0, 10**30, False, [], {"b": [None, "}]\\"], "a": {}}],
        "point": [Point(1, NOON, ["é", '"'])],
    }
    changes = [{}, *({name: value} for name, each in values.items() for value in each)]
    return [Sample(number, **change) for number, change in enumerate(changes)]


def contents(store):
    """Every row, as text that tells 1 from 1.0 and one order of keys from another."""
    tables = [table for schema in store.schemas for table in schema.tables]
    return {t.name: list(map(repr, store.repo(t.entity).where().all())) for t in tables}
