"""`keelstore timetrack`."""

from datetime import timedelta

import click

from keelstore import Config
from keelstore.cli.data_options import files_argument
from keelstore.domains.common import commands as common
from keelstore.domains.common.retention import ago
from keelstore.domains.timetrack import TimeTrack, schema

group = click.Group()


@group.command(epilog="Example: keelstore timetrack streams --limit 5")
@common.limit_option
@common.reporting
def streams(config: Config, format_: str, limit: int) -> None:
    """List the latest streams, with their time and tags."""
    with common.open_domain(config, schema) as store:
        found = TimeTrack(store).get_streams_with_tags(limit)
    fields = ["id", "name", "time_direct_ms", "time_delegated_ms", "last_event_at"]
    rows = [[*(getattr(stream, name) for name in fields), tags] for stream, tags in found]
    common.show_rows([*fields, "tags"], rows, format_)


@group.command(epilog="Example: keelstore timetrack summary --since 1d")
@common.age_option("--since", "7d", "How far back to look.")
@common.reporting
def summary(config: Config, format_: str, since: timedelta) -> None:
    """Sum up the streams that were active lately, and say when each source last reported."""
    with common.open_domain(config, schema) as store:
        tracker, period = TimeTrack(store), (ago(store, since), store.now())
        active = tracker.streams_in_range(*period)
        figures = {
            "streams": len(active),
            "time_direct_ms": sum(stream.time_direct_ms for stream in active),
            "time_delegated_ms": sum(stream.time_delegated_ms for stream in active),
            "agent_sessions": len(tracker.agent_sessions_in_range(*period)),
            "last_event": dict(tracker.get_last_event_per_source()),
        }
    common.show_figures(figures, format_)


@group.command(epilog="Example: keelstore timetrack cleanup --dry-run")
@common.cleaning
def cleanup(config: Config, format_: str, dry_run: bool, compact: bool) -> None:
    """Delete the streams that have no events."""
    with common.open_domain(config, schema, write=not dry_run) as store:
        deleted = TimeTrack(store).delete_orphaned_streams(dry_run=dry_run, compact=compact)
    common.show_figures({"deleted": deleted, "dry_run": dry_run}, format_)


@group.command("import", epilog="Example: keelstore timetrack import events.jsonl")
@files_argument
@common.reporting
def import_(config: Config, format_: str, files: list[object]) -> None:
    """Import JSONL event logs, or standard input for -."""
    common.import_logs(config, schema, files, format_)
