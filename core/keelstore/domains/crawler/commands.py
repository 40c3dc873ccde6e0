"""`keelstore crawler`."""

from typing import Any
from uuid import UUID

import attrs
import click

from keelstore import Store
from keelstore.domains.common import commands as common
from keelstore.domains.common.errors import NotFound
from keelstore.domains.crawler import Crawler, Status, schema

crawler = common.Domain(schema)


@crawler.report("runs --status running")
@common.choice_option("--status", Status)
@common.limit_option
def runs(store: Store, status: Status | None, limit: int) -> common.Rows:
    """List the latest crawls, and how far each has come."""
    found = Crawler(store).list_runs(status, limit)
    pages = Crawler(store).pages_per_run(run.id for run in found)
    return common.Rows(
        ["id", "seed_url", "status", "created_at", "pages", "max_pages"],
        [
            (r.id, r.seed_url, r.status, r.created_at, pages.get(r.id, 0), r.max_pages)
            for r in found
        ],
    )


@crawler.report("summary --format json")
@click.argument("run_id", type=click.UUID, required=False)
def summary(store: Store, run_id: UUID | None) -> common.Figures:
    """Sum up one crawl, or else the latest."""
    crawls = Crawler(store)
    run = crawls.get_run(run_id) if run_id else next(iter(crawls.list_runs(limit=1)), None)
    if run is None:
        raise NotFound("crawl", run_id or "latest")
    return {
        "id": run.id,
        "status": run.status,
        **attrs.asdict(crawls.run_summary(run.id)),
        "errors": crawls.top_error_classes(run.id),
        "pages_per_host": {load.host: load.pages for load in crawls.busiest_hosts(run.id)},
    }


@crawler.report("cleanup --older-than 90d --dry-run")
@common.age_option("--older-than", "30d", "Delete the crawls created before this.")
@common.cleanup_options
def cleanup(store: Store, **options: Any) -> common.Figures:
    """Delete old crawls that are not running, with all that they recorded."""
    return {"deleted": Crawler(store).purge(**options)}
