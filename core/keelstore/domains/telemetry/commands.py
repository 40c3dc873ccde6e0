"""`keelstore telemetry`."""

from datetime import timedelta

import attrs
import click

from keelstore import Config
from keelstore.domains.common import commands as common
from keelstore.domains.telemetry import Status, Telemetry, schema

group = click.Group()


@group.command(epilog="Example: keelstore telemetry runs --agent seo --status failure")
@click.option("--agent")
@common.choice_option("--status", Status)
@common.limit_option
@common.reporting
def runs(
    config: Config, format_: str, agent: str | None, status: Status | None, limit: int
) -> None:
    """List the latest runs."""
    with common.open_domain(config, schema) as store:
        found = Telemetry(store).list_runs(agent_name=agent, status=status, limit=limit)
    fields = "run_id job_type status start_time duration_ms items_succeeded items_failed"
    common.show_fields(found, fields, format_)


@group.command(epilog="Example: keelstore telemetry summary --format json")
@common.reporting
def summary(config: Config, format_: str) -> None:
    """Count the runs, by status and by agent."""
    with common.open_domain(config, schema) as store:
        telemetry = Telemetry(store)
        figures = attrs.asdict(telemetry.statistics()) | attrs.asdict(telemetry.metrics())
    common.show_figures(figures, format_)


@group.command(epilog="Example: keelstore telemetry cleanup --older-than 90d --stale seo --dry-run")
@common.age_option("--older-than", "30d", "Delete the runs created before this.")
@click.option("--stale", multiple=True, metavar="AGENT", help="Cancel this agent's stale runs.")
@common.age_option("--stale-after", "1h", "When a run that still runs is stale.")
@common.cleaning
def cleanup(
    config: Config,
    format_: str,
    older_than: timedelta,
    stale: tuple[str, ...],
    stale_after: timedelta,
    dry_run: bool,
    compact: bool,
) -> None:
    """Delete old runs, and cancel stale ones."""
    with common.open_domain(config, schema, write=not dry_run) as store:
        telemetry = Telemetry(store)
        ended = sum(telemetry.close_stale(agent, stale_after, dry_run=dry_run) for agent in stale)
        deleted = telemetry.purge(older_than, dry_run=dry_run, compact=compact)
    common.show_figures({"cancelled": ended, "deleted": deleted, "dry_run": dry_run}, format_)


@group.command("import", epilog="Example: keelstore telemetry import raw/events_*.ndjson")
@click.argument("files", nargs=-1, required=True)
@common.reporting
def import_(config: Config, format_: str, files: tuple[str, ...]) -> None:
    """Import NDJSON logs, merging the start and the end of each run."""
    common.import_logs(config, schema, files, format_)
