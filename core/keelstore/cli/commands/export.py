"""`keelstore export`."""

import sys
from typing import Any

import click

import keelstore
from keelstore import Config, transfer
from keelstore.cli.data_options import encoding_option, filter_options, reading_option
from keelstore.cli.options import with_config
from keelstore.cli.streams import data_output, progress_line, tell


@click.command(epilog="Example: keelstore export runs --since 30d -o runs.csv.gz")
@click.argument("table")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    default="-",
    help="Gzipped if it ends in .gz.  [default: standard output]",
)
@reading_option("format", "[default: by the file's suffix, or with none, jsonl]")
@encoding_option
@filter_options
@with_config
def export(config: Config, table: str, output: str, **filters: Any) -> None:
    """Write a table as JSON Lines, JSON or CSV."""
    how = {name: filters.pop(name) for name in ("format", "encoding", "fields")}
    to_file = output != "-"
    file = output if to_file else data_output()
    with (
        keelstore.open(config, read_only=True) as store,
        progress_line(to_file or not sys.stdout.isatty()) as progress,
    ):
        query = transfer.select(store, table, **filters)
        count = transfer.export(store, table, file, query, progress=progress, **how)
        last = transfer.last_deleted_key(store, table)
    if to_file:
        tell(f"Wrote {count} rows to {output}.")
    if last and not any(value not in (None, (), []) for value in filters.values()):
        tell(
            f"Keys up to {last} have been used, which the file does not show. If this table is "
            f"moving, import it with `--last-key {last}`."
        )
