"""`keelstore crawler`."""

from datetime import timedelta
from uuid import UUID

import attrs
import click

from keelstore import Config
from keelstore.domains.common import commands as common
from keelstore.domains.common.errors import NotFound
from keelstore.domains.crawler import Crawler, Status, schema

group = click.Group()


@group.command(epilog="Example: keelstore crawler runs --status running")
@common.choice_option("--status", Status)
@common.limit_option
@common.reporting
def runs(config: Config, format_: str, status: Status | None, limit: int) -> None:
    """List the latest crawls, and how far each has come."""
    with common.open_domain(config, schema) as store:
        crawler = Crawler(store)
        found = crawler.list_runs(status, limit)
        pages = crawler.pages_per_run(run.id for run in found)
    rows = [
        (r.id, r.seed_url, r.status, r.created_at, pages.get(r.id, 0), r.max_pages) for r in found
    ]
    common.show_rows(
        ["id", "seed_url", "status", "created_at", "pages", "max_pages"], rows, format_
    )


@group.command(epilog="Example: keelstore crawler summary --format json")
@click.argument("run_id", type=click.UUID, required=False)
@common.reporting
def summary(config: Config, format_: str, run_id: UUID | None) -> None:
    """Sum up one crawl, or else the latest."""
    with common.open_domain(config, schema) as store:
        crawler = Crawler(store)
        run = crawler.get_run(run_id) if run_id else next(iter(crawler.list_runs(limit=1)), None)
        if run is None:
            raise NotFound("crawl", run_id or "latest")
        figures = {
            "id": run.id,
            "status": run.status,
            **attrs.asdict(crawler.run_summary(run.id)),
            "errors": crawler.top_error_classes(run.id),
            "pages_per_host": {load.host: load.pages for load in crawler.busiest_hosts(run.id)},
        }
    common.show_figures(figures, format_)


@group.command(epilog="Example: keelstore crawler cleanup --older-than 90d --dry-run")
@common.age_option("--older-than", "30d", "Delete the crawls created before this.")
@common.cleaning
def cleanup(
    config: Config, format_: str, older_than: timedelta, dry_run: bool, compact: bool
) -> None:
    """Delete old crawls that are not running, with all that they recorded."""
    with common.open_domain(config, schema, write=not dry_run) as store:
        deleted = Crawler(store).purge(older_than, dry_run=dry_run, compact=compact)
    common.show_figures({"deleted": deleted, "dry_run": dry_run}, format_)
