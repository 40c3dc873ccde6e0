"""The tour that `keelstore demo` takes.

It is of this domain because none of its keys is generated. SQLite counts those in a table of its
own, which could not be removed afterwards.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from keelstore import ForeignKeyViolation, Store
from keelstore.domains.timetrack import AssignmentSource, Event, EventType, Stream, TimeTrack


def tour(store: Store) -> Iterator[str]:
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
