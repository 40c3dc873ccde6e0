"""`keelstore timetrack`."""

from datetime import timedelta
from typing import Any

from keelstore import Store
from keelstore.cli.options import files_argument
from keelstore.domains.common import commands as common
from keelstore.domains.common.retention import ago
from keelstore.domains.timetrack import TimeTrack, schema

timetrack = common.Domain(schema)


@timetrack.command(epilog="Example: keelstore timetrack streams --limit 5")
@common.limit_option
@timetrack.report
def streams(store: Store, limit: int) -> common.Rows:
    """List the latest streams, with their time and tags."""
    found = TimeTrack(store).get_streams_with_tags(limit)
    fields = ["id", "name", "time_direct_ms", "time_delegated_ms", "last_event_at"]
    rows = [[*(getattr(stream, name) for name in fields), tags] for stream, tags in found]
    return common.Rows([*fields, "tags"], rows)


@timetrack.command(epilog="Example: keelstore timetrack summary --since 1d")
@common.age_option("--since", "7d", "How far back to look.")
@timetrack.report
def summary(store: Store, since: timedelta) -> common.Figures:
    """Sum up the streams that were active lately, and say when each source last reported."""
    tracker, period = TimeTrack(store), (ago(store, since), store.now())
    active = tracker.streams_in_range(*period)
    return {
        "streams": len(active),
        "time_direct_ms": sum(stream.time_direct_ms for stream in active),
        "time_delegated_ms": sum(stream.time_delegated_ms for stream in active),
        "agent_sessions": len(tracker.agent_sessions_in_range(*period)),
        "last_event": dict(tracker.get_last_event_per_source()),
    }


@timetrack.command(epilog="Example: keelstore timetrack cleanup --dry-run")
@timetrack.cleanup
def cleanup(store: Store, **options: Any) -> common.Figures:
    """Delete the streams that have no events."""
    return {"deleted": TimeTrack(store).delete_orphaned_streams(**options)}


@timetrack.command("import", epilog="Example: keelstore timetrack import events.jsonl")
@files_argument
@timetrack.importer
def import_(store: Store, files: list[Any], **listeners: Any) -> object:
    """Import JSONL event logs, or standard input for -."""
    # Imported late, since only this command needs `transfer`.
    from keelstore.domains.timetrack.logs import import_logs

    return import_logs(store, files, **listeners)
