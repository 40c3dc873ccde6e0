"""What the databases in formats/1 hold. Once released, neither they nor this may change."""

import enum
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID

import attrs
from annotated_types import Ge, MaxLen

from keelstore import AUTO, Digits, Doc, Index, Ref, Schema, Table, coalesce, col, when


class Level(enum.Enum):
    LOW = "low"
    HIGH = "high"


@attrs.frozen
class Point:
    x: int
    seen: datetime


@attrs.frozen(kw_only=True)
class Run:
    id: int = AUTO
    name: Annotated[str, MaxLen(20), Doc("Who ran")]
    text: str | None = None
    count: Annotated[int, Ge(0)] = 0
    real: float | None = None
    flag: bool = False
    blob: bytes | None = None
    uuid: UUID | None = None
    day: date | None = None
    time: datetime = AUTO
    price: Annotated[Decimal, Digits(18, 2)] | None = None
    level: Level = Level.LOW
    data: dict[str, Any] | None = None
    point: Point | None = None


@attrs.frozen
class Step:
    run_id: int
    number: int
    run_name: Annotated[str, MaxLen(20)] | None


CHECKS = {
    "sane": when(col(Run.flag) == True, col(Run.count) * 0, 0)
    <= coalesce(col(Run.real), 0.0) * 0.0,
    "named": ~col(Run.name).contains("!") | (col(Run.time).day() > date(2000, 1, 1)),
}
REFS = [
    Ref("run_id", Run, on_delete="cascade"),
    Ref("run_name", Run, to="name", on_delete="set_null"),
]
SCHEMA = Schema(
    "kept",
    version=4,
    tables=[
        Table(
            Run,
            "runs",
            key="id",
            indexes=[Index("name", unique=True), Index("text", "-time")],
            checks=CHECKS,
        ),
        Table(Step, "steps", key=("run_id", "number"), refs=REFS),
    ],
)
RUNS = [
    Run(id=1, name="plain", time=datetime.min.replace(tzinfo=UTC)),
    Run(
        id=2,
        name="Café 🚢 ",
        text="it's a \\ line\nand another",
        count=2**63 - 1,
        real=1 / 3,
        flag=True,
        blob=b"\0\xff'",
        uuid=UUID(int=2**127 + 0xABC),
        day=date.max,
        time=datetime(2031, 3, 4, 5, 6, 7, 700001, UTC),
        price=Decimal("-9999999999999999.99"),
        level=Level.HIGH,
        data={"z": [1, 1.0, 10**30], "a": "\0é"},
        point=Point(1, datetime(2031, 3, 4, tzinfo=UTC)),
    ),
]
STEPS = [Step(1, 1, "Café 🚢 "), Step(2, 1, None)]
#: A run had this key, and was deleted.
HIGHEST_KEY = 900
