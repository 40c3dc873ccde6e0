"""`keelstore copy`."""

from contextlib import suppress
from typing import Any

import attrs
import click

from keelstore import Config, ConfigError, transfer
from keelstore.cli.data_options import value_options
from keelstore.cli.options import load_config, settings_options
from keelstore.cli.output import format_option, show
from keelstore.cli.streams import progress_line, tell_all


@click.command(epilog="\b\nExample: keelstore copy sqlite:///app.db postgresql://me@localhost/app")
@click.argument("source")
@click.argument("target", required=False)
@click.option(
    "--leave-behind", is_flag=True, help="Go on if some tables or columns will not be copied."
)
@click.option(
    "--source-prefix", metavar="PREFIX", help="What its table names start with.  [default: as set]"
)
@value_options
@format_option
@settings_options
def copy(
    source: str,
    target: str | None,
    url: str | None,
    schemas: tuple[str, ...],
    file: str | None,
    source_prefix: str | None,
    format_: str,
    leave_behind: bool,
    **reading: Any,
) -> None:
    """Copy one database to another, and verify the copy.

    SOURCE is only read, and may be another program's. TARGET, by default the configured
    database, must have no other rows. A copy that was interrupted can be run again. It
    fails if SOURCE changes meanwhile.
    """
    if target and url:
        raise click.UsageError("Give the target once: as TARGET, or as --url.")
    written = _config(target, schemas, file) if target else load_config(url, schemas, file)
    read = _config(source, schemas, file)
    if source_prefix is not None:
        read = attrs.evolve(read, prefix=source_prefix)
    with progress_line() as progress:
        done = transfer.copy(
            read,
            written,
            reading=transfer.Reading(**reading),
            leave_behind=leave_behind,
            progress=progress,
        )
    tell_all(done.notes)
    rows = [
        (t.table, t.rows, t.digest, "copied and verified" if t.written else "already there")
        for t in done.tables
    ]
    show(["table", "rows", "digest", "result"], rows, format_)


def _config(url: str, schemas: tuple[str, ...], file: str | None) -> Config:
    """A password in the settings goes only to the database that the settings name."""
    given = load_config(url, schemas, file, password=None)
    with suppress(ConfigError):
        if load_config(None, schemas, file).url == given.url:
            return load_config(url, schemas, file)
    return given
