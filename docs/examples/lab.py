"""A first program. Set KEELSTORE_URL, or put a `url` in keelstore.toml, to choose its database."""

import enum
from datetime import UTC, datetime
from typing import Annotated, Any
from uuid import UUID, uuid4

import attrs
from annotated_types import Ge, MaxLen

import keelstore
from keelstore import AUTO, Index, Ref, Schema, Table, col


class Status(enum.Enum):
    RUNNING = "running"
    SUCCESS = "success"


@attrs.frozen(kw_only=True)
class Run:
    id: int = AUTO
    event_id: UUID
    agent: Annotated[str, MaxLen(64)]
    status: Status = Status.RUNNING
    items: Annotated[int, Ge(0)] = 0
    started_at: datetime
    ended_at: datetime | None = None
    metrics: dict[str, Any] | None = None


@attrs.frozen
class Step:
    run_id: int
    number: int


runs_table = Table(
    Run,
    "runs",
    key="id",
    indexes=[Index("event_id", unique=True), Index("agent", "-started_at", name="runs_by_agent")],
    checks={"ends_after_start": col(Run.ended_at) >= col(Run.started_at)},
)
steps_table = Table(
    Step, "steps", key=("run_id", "number"), refs=[Ref("run_id", Run, on_delete="cascade")]
)
lab = Schema("lab", version=1, tables=[runs_table, steps_table])


def main(url: str | None = None) -> None:
    with keelstore.open(url, schemas=[lab]) as store:
        runs = store.repo(Run)
        noon = datetime(2031, 3, 4, 12, tzinfo=UTC)
        with store.transaction():
            run = runs.add(Run(event_id=uuid4(), agent="seo", started_at=noon))
            store.repo(Step).add_many(Step(run_id=run.id, number=n) for n in range(3))
        runs.update(run.id, status=Status.SUCCESS, items=col(Run.items) + 3)
        recent = runs.where(col(Run.agent) == "seo").order_by(col(Run.started_at).desc()).limit(20)
        for run in recent.all():
            steps = store.repo(Step).where(col(Step.run_id) == run.id).count()
            print(run.agent, run.status, run.items, run.started_at, f"{steps} steps")


if __name__ == "__main__":
    main()
