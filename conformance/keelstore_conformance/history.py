"""One schema in three versions, which between them take every kind of step."""

from typing import Annotated, Any, Literal

import attrs
from annotated_types import Ge, MaxLen

from keelstore import (
    AUTO,
    AddField,
    ConvertField,
    DropField,
    DropTable,
    Index,
    Ref,
    RenameField,
    RenameTable,
    Schema,
    Store,
    Table,
    col,
)
from keelstore_conformance.lab import expect


@attrs.frozen
class _Run1:
    agent: Annotated[str, MaxLen(8)]
    seconds: int
    state: Literal["ok", "bad"]
    obsolete: str
    id: int = AUTO


@attrs.frozen
class _Run2:
    agent_name: Annotated[str, MaxLen(8)]
    seconds: int
    state: Literal["ok", "bad", "late"]
    remark: str | None = None
    id: int = AUTO


@attrs.frozen
class Run:
    agent_name: Annotated[str, MaxLen(200)]
    millis: Annotated[float, Ge(0)]
    state: Literal["ok", "bad", "late"]
    slug: str
    note: str | None = None
    id: int = AUTO


@attrs.frozen
class Event:
    run_id: int
    number: int


@attrs.frozen
class Tag:
    id: int
    run_id: int | None = None


def _children(name: str, run: type) -> Table:
    parent = Ref("run_id", run, on_delete="cascade")
    return Table(Event, name, key=("run_id", "number"), refs=[parent])


_UPGRADES: dict[int, list[Any]] = {
    2: [
        RenameField("runs", "agent", "agent_name"),
        DropField("runs", "obsolete"),
        # Doing this twice to a row would show.
        ConvertField("runs", "seconds", lambda seconds: seconds + 1),
        DropTable("scraps"),
    ],
    3: [
        RenameField("runs", "remark", "note"),
        RenameField("runs", "seconds", "millis"),
        ConvertField("runs", "millis", lambda seconds: seconds * 1000),
        AddField("runs", "slug", lambda row: f"{row['agent_name']}-{row['millis']:.0f}"),
        RenameTable("events", "run_events"),
    ],
}
FIRST = Schema(
    "history",
    version=1,
    tables=[
        Table(_Run1, "runs", key="id", indexes=[Index("agent"), Index("obsolete")]),
        _children("events", _Run1),
        Table(Tag, "scraps", key="id", refs=[Ref("run_id", _Run1)]),
    ],
)
MIDDLE = Schema(
    "history",
    version=2,
    tables=[
        Table(_Run2, "runs", key="id", indexes=[Index("agent_name")]),
        _children("events", _Run2),
    ],
    upgrades={2: _UPGRADES[2]},
)
LAST = Schema(
    "history",
    version=3,
    tables=[
        Table(
            Run,
            "runs",
            key="id",
            indexes=[Index("agent_name", "-millis"), Index("slug", unique=True)],
            checks={"named": col(Run.agent_name) != ""},
        ),
        _children("run_events", Run),
        Table(Tag, "tags", key="id", refs=[Ref("run_id", Run, on_delete="set_null")]),
    ],
    upgrades=_UPGRADES,
)


def populate(store: Store) -> None:
    """Two runs with three events each, and the memory of a third with the highest key."""
    store.repo(_Run1).add_many(_Run1("seo", n, "ok", "x", id=n) for n in (1, 2, 900))
    store.repo(Event).add_many(Event(run, n) for run in (1, 2) for n in range(3))
    store.repo(Tag).add(Tag(1, 1))
    store.repo(_Run1).delete(900)


def verify(store: Store) -> None:
    runs, events = store.repo(Run), store.repo(Event)
    (status,) = store.status()
    expect((status.found, status.drift, status.problem), (3, [], None))
    converted = [Run("seo", float(ms), "ok", f"seo-{ms}", id=n) for n, ms in ((1, 2000), (2, 3000))]
    expect(runs.where().all(), converted)
    expect((events.where().count(), store.repo(Tag).where().count()), (6, 0))
    expect(runs.add(Run("x" * 200, 0.5, "late", "new")).id > 900, True)
    runs.delete(1)
    expect(events.where().values(col(Event.run_id)), [2, 2, 2])
