"""`keelstore demo`."""

import secrets
import tempfile
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import attrs
import click
from annotated_types import Ge, MaxLen

import keelstore
from keelstore import CheckViolation, Index, Ref, Schema, Store, Table, col


@attrs.frozen
class Run:
    id: Annotated[str, MaxLen(32)]
    started_at: datetime
    items: Annotated[int, Ge(0)]


@attrs.frozen
class Event:
    run_id: Annotated[str, MaxLen(32)]
    number: int
    message: str


@click.command(epilog="Example: keelstore demo --url postgresql://me@localhost/app")
@click.option("--url", help="The database to use.  [default: a temporary SQLite file]")
def demo(url: str | None) -> None:
    """Take a short tour, and leave the database as it was."""
    tables = [
        Table(Run, "runs", key="id", indexes=[Index("started_at")]),
        Table(
            Event,
            "events",
            key=("run_id", "number"),
            refs=[Ref("run_id", Run, on_delete="cascade")],
        ),
    ]
    schema = Schema("demo", version=1, tables=tables)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        config = (
            keelstore.Config(url="sqlite:///demo.db", directory=Path(folder))
            if url is None
            else url
        )
        store = stack.enter_context(keelstore.open(config, prefix=f"demo_{secrets.token_hex(4)}_"))
        stack.callback(store.drop_schemas, schema)
        _tour(store.with_schemas(schema))
    click.echo("Removed the demo's tables.")


def _tour(store: Store) -> None:
    runs, events = store.repo(Run), store.repo(Event)
    start = datetime(2031, 3, 4, 9, tzinfo=UTC)
    day = [Run(f"crawl-{n}", start + timedelta(hours=n), items=40 * n) for n in range(1, 5)]
    log = [
        Event(run.id, n, text)
        for run in day
        for n, text in enumerate(["started", "fetched", "done"])
    ]

    for verb in ("Recorded", "Replayed them, which added"):
        with store.transaction():
            click.echo(f"{verb} {runs.add_missing(day)} runs and {events.add_missing(log)} events.")

    try:
        runs.add(Run("crawl-5", start, items=-1))
    except CheckViolation as error:
        click.echo(f"Refused a run of -1 items: {error}")

    low, high = start + timedelta(hours=2), start + timedelta(hours=3)
    click.echo(f"Runs from {low:%H:%M} to {high:%H:%M} UTC:")
    for run in (
        runs.where(col(Run.started_at).between(low, high)).order_by(col(Run.started_at)).all()
    ):
        click.echo(f"  {run.id}  {run.started_at:%H:%M}  {run.items} items")

    runs.delete("crawl-1")
    click.echo(f"Deleted crawl-1, and its events with it: {events.where().count()} are left.")
