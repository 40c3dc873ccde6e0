"""`keelstore jobs`."""

import logging
import pkgutil
from datetime import timedelta
from typing import Any

import click

from keelstore import Config, Store
from keelstore.cli.options import with_config
from keelstore.cli.output import printable
from keelstore.domains.common import commands as common
from keelstore.domains.jobs import Jobs, Status, Worker, schema

jobs = common.Domain(schema)


class _Printable(logging.Formatter):
    """An exception's text may hold a job's parameters."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, super().format(record).split("\n")))


@jobs.command(epilog="Example: keelstore jobs work myapp.tasks:handlers")
@click.argument("handlers", metavar="MODULE:ATTRIBUTE")
@common.age_option("--lease", "1m", "How long a job stays this worker's after a heartbeat.")
@click.option("--batch", default=10, show_default=True, help="The most jobs to claim at once.")
@click.option("--poll", default=1.0, show_default=True, help="Seconds to wait when idle.")
@click.option("--until-idle", is_flag=True, help="Exit when no job is due.")
@with_config
def work(
    config: Config, handlers: str, lease: timedelta, batch: int, poll: float, until_idle: bool
) -> None:
    """Run jobs, with a dict of handlers by job type. SIGTERM lets the current job finish."""
    try:
        by_type = pkgutil.resolve_name(handlers)
    except (ImportError, AttributeError, ValueError) as error:
        raise click.ClickException(f"Cannot import the handlers {handlers!r}: {error}") from error
    # After the import, so that the handlers' own set-up wins.
    (handler := logging.StreamHandler()).setFormatter(
        _Printable("%(asctime)s %(levelname)s %(message)s")
    )
    logging.basicConfig(handlers=[handler])
    with jobs.open(config, create=True) as store:
        Worker(Jobs(store, lease=lease), by_type, batch=batch, poll=poll).run(until_idle=until_idle)


@jobs.report("list --status running")
@click.option("--user", "user_id", type=int, metavar="ID")
@common.choice_option("--status", Status)
@click.option("--type", "job_type")
@common.limit_option
def list_(store: Store, **filters: Any) -> common.Rows:
    """List the latest jobs, with their progress."""
    fields = "id job_type user_id status progress total attempts created_at error_message"
    return common.Rows.of(Jobs(store).recent(**filters).jobs, fields)


@jobs.report("summary --format json")
def summary(store: Store) -> common.Rows:
    """Count the jobs, by type and status."""
    rows = [(job_type, *counts.values()) for job_type, counts in Jobs(store).counts().items()]
    return common.Rows(["job_type", *map(str, Status)], rows)


@jobs.command(epilog="Example: keelstore jobs cancel 42")
@click.argument("job_id", type=int)
@with_config
def cancel(config: Config, job_id: int) -> None:
    """Cancel a job that is pending or running."""
    with jobs.open(config, write=True) as store:
        queue = Jobs(store)
        if not ((job := queue.rows.get(job_id)) and queue.cancel(job.id, job.user_id)):
            raise click.ClickException(f"There is no pending or running job {job_id}.")
    click.echo(f"Cancelled job {job_id}.")


@jobs.report("cleanup --older-than 7d --dry-run")
@common.age_option("--older-than", "24h", "Delete the finished jobs created before this.")
@common.age_option("--abandoned-after", "1h", "Fail the jobs left running for this long.")
@common.cleanup_options
def cleanup(store: Store, abandoned_after: timedelta, **options: Any) -> common.Figures:
    """Delete old finished jobs, and fail abandoned ones."""
    # In this order, so that a job is not deleted before anyone has seen it fail.
    return {
        "deleted": Jobs(store).purge(**options),
        "failed": Jobs(store).fail_abandoned(abandoned_after, dry_run=options["dry_run"]),
    }
