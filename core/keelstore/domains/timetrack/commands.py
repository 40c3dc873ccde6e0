"""`keelstore timetrack`."""

from datetime import timedelta
from typing import Any

from keelstore import Store
from keelstore.domains.common import commands as common
from keelstore.domains.common.retention import ago
from keelstore.domains.timetrack import TimeTrack, schema

timetrack = common.Domain(schema)


@timetrack.report("streams --limit 5")
@common.limit_option
def streams(store: Store, limit: int) -> common.Rows:
    """List the latest streams, with their time and tags."""
    found = TimeTrack(store).get_streams_with_tags(limit)
    fields = ["id", "name", "time_direct_ms", "time_delegated_ms", "last_event_at"]
    rows = [[*(getattr(stream, name) for name in fields), tags] for stream, tags in found]
    return common.Rows([*fields, "tags"], rows)


@timetrack.report("summary --since 1d")
@common.age_option("--since", "7d", "How far back to look.")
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


@timetrack.report("cleanup --dry-run")
@common.cleanup_options
def cleanup(store: Store, **options: Any) -> common.Figures:
    """Delete the streams that have no events."""
    return {"deleted": TimeTrack(store).delete_orphaned_streams(**options)}


timetrack.add_import("Import JSONL event logs, or standard input for -.", "events.jsonl")
