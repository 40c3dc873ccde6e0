"""What the databases in formats/2 hold. Once released, neither they nor this may change.

They have the rows of format 1. Format 2 records checks in another way, so here are more of those.
"""

from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

from format_1 import CHECKS, REFS, Level, Run, Step
from keelstore import Index, Schema, Table, col

MORE_CHECKS = {
    "near": abs(col(Run.real) - 1.5) + col(Run.name).length() < 99,
    "sized": (col(Run.blob).length() != 9) & (col(Run.blob) != b"\xff"),
    "timed": col(Run.time).hour() != datetime(2000, 1, 1, 5, tzinfo=UTC),
    "listed": col(Run.level).in_([Level.LOW, Level.HIGH]) & ~col(Run.uuid).in_([UUID(int=7)]),
    "priced": (col(Run.price) == None) | (col(Run.price) < Decimal("100.25")),
}
SCHEMA = Schema(
    "kept",
    version=4,
    tables=[
        Table(
            Run,
            "runs",
            key="id",
            indexes=[Index("name", unique=True), Index("text", "-time")],
            checks=CHECKS | MORE_CHECKS,
        ),
        Table(Step, "steps", key=("run_id", "number"), refs=REFS),
    ],
)
