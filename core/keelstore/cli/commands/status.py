"""`keelstore status`."""

import attrs
import click

import keelstore
from keelstore import Config, SchemaStatus
from keelstore.cli.options import schemas_of, with_config
from keelstore.cli.output import format_option, printable, show_json


@click.command(epilog="Example: keelstore status --url sqlite:///app.db --schema jobs")
@with_config
@format_option
def status(config: Config, format_: str) -> None:
    """Show versions, history, pending steps, row counts and drift.

    The exit status is 1 if a schema is missing, is at another version, or has drifted.
    """
    schemas = schemas_of(config)
    with keelstore.open(config, schemas=[], read_only=True) as store:
        statuses = store.status(*schemas)
    if format_ == "json":
        show_json([{**attrs.asdict(each), "ok": each.ok} for each in statuses])
    else:
        click.echo("\n\n".join("\n".join(map(printable, _lines(each))) for each in statuses))
    if not all(each.ok for each in statuses):
        raise SystemExit(1)


def _lines(status: SchemaStatus) -> list[str]:
    found = "not in the database" if status.found is None else f"at version {status.found}"
    lines = [f"{status.name}: {found}, {'ok' if status.ok else f'declared {status.declared}'}"]
    sections = {
        "history": [
            f"version {v} on {time:%Y-%m-%d %H:%M:%S} UTC" for v, time in status.history.items()
        ],
        "rows": [f"{table}: {count:,}" for table, count in status.rows.items()],
        "pending": status.pending,
        "drift": status.drift,
        "problem": (status.problem or "").splitlines(),
    }
    for title, items in sections.items():
        lines += [f"  {'' if n else title:<8} {item}" for n, item in enumerate(items)]
    return lines
