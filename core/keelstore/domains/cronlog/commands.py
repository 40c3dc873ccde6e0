"""`keelstore cronlog`."""

from datetime import timedelta

import attrs
import click

from keelstore import Config
from keelstore.domains.common import commands as common
from keelstore.domains.common.retention import ago
from keelstore.domains.cronlog import CronLog, Origin, Status, schema
from keelstore.domains.cronlog.repository import DayFigures

group = click.Group()


@group.command(epilog="Example: keelstore cronlog runs --origin seo --status failed")
@common.choice_option("--origin", Origin)
@click.option("--code")
@common.choice_option("--status", Status)
@common.limit_option
@common.reporting
def runs(
    config: Config,
    format_: str,
    origin: Origin | None,
    code: str | None,
    status: Status | None,
    limit: int,
) -> None:
    """List the latest runs."""
    with common.open_domain(config, schema) as store:
        found = CronLog(store).recent(origin=origin, cron_code=code, status=status, limit=limit)
    fields = "id origin cron_code status started_at targets_found success_count failure_count"
    common.show_fields(found, fields, format_)


@group.command(epilog="Example: keelstore cronlog summary --format json")
@common.age_option("--since", "24h", "How far back to look.")
@common.reporting
def summary(config: Config, format_: str, since: timedelta) -> None:
    """Give the overall state, and that of each origin's latest run."""
    with common.open_domain(config, schema) as store:
        log = CronLog(store)
        overview, stuck = log.overview(since), log.long_running()
    latest = {run.origin: run.status for run in overview.latest}
    figures = {"state": overview.state, "latest": latest, "long_running": len(stuck)}
    common.show_figures(figures, format_)


@group.command(epilog="Example: keelstore cronlog days --since 30d")
@common.age_option("--since", "7d", "How far back to look.")
@common.reporting
def days(config: Config, format_: str, since: timedelta) -> None:
    """Give the figures for each day and origin."""
    with common.open_domain(config, schema) as store:
        figures = CronLog(store).daily_figures(ago(store, since))
    common.show_rows([*attrs.fields_dict(DayFigures)], map(attrs.astuple, figures), format_)


@group.command(epilog="Example: keelstore cronlog cleanup --older-than 30d --dry-run")
@common.age_option("--older-than", "90d", "Delete the runs that started before this.")
@common.cleaning
def cleanup(
    config: Config, format_: str, older_than: timedelta, dry_run: bool, compact: bool
) -> None:
    """Delete old runs."""
    with common.open_domain(config, schema, write=not dry_run) as store:
        deleted = CronLog(store).purge(older_than, dry_run=dry_run, compact=compact)
    common.show_figures({"deleted": deleted, "dry_run": dry_run}, format_)
