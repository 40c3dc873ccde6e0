"""`keelstore demo`."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

import keelstore


@click.command(epilog="Example: keelstore demo --url postgresql://me@localhost/app")
@click.option("--url", help="The database to use.  [default: a temporary SQLite file]")
def demo(url: str | None) -> None:
    """Take a short tour, and leave the database as it was."""
    # Imported late, to keep `--help` quick.
    from keelstore.domains.timetrack import schema
    from keelstore.domains.timetrack.tour import tour

    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        config = (
            keelstore.Config(url="sqlite:///demo.db", directory=Path(folder))
            if url is None
            else keelstore.Config.load(url=url, schemas=[])
        )
        store = stack.enter_context(keelstore.open(config, prefix=f"demo_{os.urandom(4).hex()}_"))
        stack.callback(store.drop_schemas, schema)
        for line in tour(store.with_schemas(schema)):
            click.echo(line)
    click.echo("Removed the demo's tables.")
