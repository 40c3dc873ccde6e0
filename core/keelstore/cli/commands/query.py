"""`keelstore query`."""

from typing import Any

import click

import keelstore
from keelstore import Config, transfer
from keelstore.cli.data_options import filter_options
from keelstore.cli.options import with_config
from keelstore.cli.output import show
from keelstore.cli.streams import data_output, tell

#: A table is laid out in memory, so it has a limit unless one is given.
_TABLE_ROWS = 100


@click.command(
    epilog="\b\nExample: keelstore query runs --where status=failure --since 2d --order-by=-id"
)
@click.argument("table")
@click.option(
    "--format",
    type=click.Choice(["table", "json", "jsonl", "csv"]),
    default="table",
    show_default=True,
)
@filter_options
@with_config
def query(config: Config, table: str, format: str, fields: list[str], **filters: Any) -> None:
    """Show the rows of a table that match some filters."""
    with keelstore.open(config, read_only=True) as store:
        chosen = transfer.select(store, table, **filters)
        if format != "table":
            transfer.export(store, table, data_output(), chosen, format=format, fields=fields)
            return
        limit = filters["limit"]
        entities = (chosen.limit(_TABLE_ROWS + 1) if limit is None else chosen).all()
        shown = entities[:_TABLE_ROWS] if limit is None else entities
        columns = transfer.as_table(store, table, shown, fields)
    show(list(columns), zip(*columns.values(), strict=True))
    if len(shown) < len(entities):
        tell(f"These are the first {_TABLE_ROWS} rows. For more, pass `--limit`.")
