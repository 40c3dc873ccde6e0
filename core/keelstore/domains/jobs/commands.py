"""`keelstore jobs`."""

import logging
import pkgutil
from datetime import timedelta

import click

from keelstore import Config
from keelstore.cli.options import with_config
from keelstore.cli.output import printable
from keelstore.domains.common import commands as common
from keelstore.domains.jobs import Jobs, Status, Worker, schema

group = click.Group()


class _Printable(logging.Formatter):
    """An exception's text may hold a job's parameters."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, super().format(record).split("\n")))


@group.command(epilog="Example: keelstore jobs work myapp.tasks:handlers")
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
    with common.open_domain(config, schema, create=True) as store:
        Worker(Jobs(store, lease=lease), by_type, batch=batch, poll=poll).run(until_idle=until_idle)


@group.command("list", epilog="Example: keelstore jobs list --status running")
@click.option("--user", type=int, metavar="ID")
@common.choice_option("--status", Status)
@click.option("--type", "job_type")
@common.limit_option
@common.reporting
def list_(
    config: Config,
    format_: str,
    user: int | None,
    status: Status | None,
    job_type: str | None,
    limit: int,
) -> None:
    """List the latest jobs, with their progress."""
    with common.open_domain(config, schema) as store:
        found = Jobs(store).recent(user, status=status, job_type=job_type, limit=limit)
    fields = "id job_type user_id status progress total attempts created_at error_message"
    common.show_fields(found.jobs, fields, format_)


@group.command(epilog="Example: keelstore jobs summary --format json")
@common.reporting
def summary(config: Config, format_: str) -> None:
    """Count the jobs, by type and status."""
    with common.open_domain(config, schema) as store:
        counts = Jobs(store).counts()
    rows = [(job_type, *by_status.values()) for job_type, by_status in counts.items()]
    common.show_rows(["job_type", *map(str, Status)], rows, format_)


@group.command(epilog="Example: keelstore jobs cancel 42")
@click.argument("job_id", type=int)
@with_config
def cancel(config: Config, job_id: int) -> None:
    """Cancel a job that is pending or running."""
    with common.open_domain(config, schema, write=True) as store:
        jobs = Jobs(store)
        if not ((job := jobs.rows.get(job_id)) and jobs.cancel(job.id, job.user_id)):
            raise click.ClickException(f"There is no pending or running job {job_id}.")
    click.echo(f"Cancelled job {job_id}.")


@group.command(epilog="Example: keelstore jobs cleanup --older-than 7d --dry-run")
@common.age_option("--older-than", "24h", "Delete the finished jobs created before this.")
@common.age_option("--abandoned-after", "1h", "Fail the jobs left running for this long.")
@common.cleaning
def cleanup(
    config: Config,
    format_: str,
    older_than: timedelta,
    abandoned_after: timedelta,
    dry_run: bool,
    compact: bool,
) -> None:
    """Delete old finished jobs, and fail abandoned ones."""
    with common.open_domain(config, schema, write=not dry_run) as store:
        jobs = Jobs(store)
        # In this order, so that a job is not deleted before anyone has seen it fail.
        deleted = jobs.purge(older_than, dry_run=dry_run, compact=compact)
        failed = jobs.fail_abandoned(abandoned_after, dry_run=dry_run)
    common.show_figures({"deleted": deleted, "failed": failed, "dry_run": dry_run}, format_)
