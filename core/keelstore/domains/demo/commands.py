"""`keelstore demo`.

It tours the time tracker because none of its keys is generated. SQLite counts those in a table of
its own, which could not be removed afterwards.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

import keelstore
from keelstore import Config, ForeignKeyViolation, Store
from keelstore.domains import timetrack
from keelstore.domains.timetrack import AssignmentSource, Event, EventType, Stream, TimeTrack


@click.command(epilog="Example: keelstore demo --url postgresql://me@localhost/app")
@click.option("--url", help="The database to use.  [default: a temporary SQLite file]")
def demo(url: str | None) -> None:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        config = (
            Config(url="sqlite:///demo.db", directory=Path(folder))
            if url is None
            else Config.load(url=url, schemas=[])
        )
        store = stack.enter_context(keelstore.open(config, prefix=f"demo_{os.urandom(4).hex()}_"))
        stack.callback(store.drop_schemas, timetrack.schema)
        for line in _tour(store.with_schemas(timetrack.schema)):
            click.echo(line)
    click.echo("Removed the demo's tables.")


def _tour(store: Store) -> Iterator[str]:
    """Record, replay, assign, read and delete a morning's work, and say what happens."""
    tracker, user = TimeTrack(store), AssignmentSource.USER
    hours = [datetime(2031, 3, 4, 9, tzinfo=UTC) + timedelta(hours=n) for n in range(4)]
    log = [
        Event(id=f"focus-{n}", timestamp=time, type=EventType.WINDOW_FOCUS, source="desktop")
        for n, time in enumerate(hours)
    ]
    yield f"Recorded {tracker.insert_events(log)} events in the timetrack domain."
    yield f"Replayed them, which added {tracker.insert_events(log)}."

    with store.transaction():
        for name in ("release", "review", "someday"):
            tracker.insert_stream(Stream(id=name))
            tracker.add_tag(name, f"#{name}")
        pairs = [(event.id, ("release", "review")[n % 2]) for n, event in enumerate(log)]
        assigned = tracker.assign_events_to_stream(pairs, user)
    yield f"Assigned {assigned} of them to streams of work."

    try:
        tracker.assign_event_to_stream("focus-0", "relaese", user)
    except ForeignKeyViolation as error:
        yield f"Refused a misspelt stream: {error}"

    yield f"Events from {hours[1]:%H:%M} to {hours[2]:%H:%M} UTC:"
    for event in tracker.get_events_in_range(hours[1], hours[2]):
        yield f"  {event.timestamp:%H:%M}  {event.type}  {event.stream_id}"

    deleted, left = tracker.delete_orphaned_streams(), " and ".join(tracker.get_all_tags())
    yield f"Deleted {deleted} stream with no events, and its tag with it: {left} are left."
