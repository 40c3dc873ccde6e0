"""`keelstore migrate`."""

import click

import keelstore
from keelstore import Config
from keelstore.cli.options import schemas_of, with_config


@click.command(epilog="Example: keelstore migrate --schema myapp.tables:lab --dry-run")
@with_config
@click.option("--dry-run", is_flag=True, help="Try it on the stored rows, and change nothing.")
def migrate(config: Config, dry_run: bool) -> None:
    """Create or upgrade the schemas."""
    schemas = schemas_of(config)
    with keelstore.open(config, schemas=[], read_only=dry_run or config.read_only) as store:
        steps = store.migrate(*schemas, dry_run=dry_run)
    for step in steps:
        click.echo(step)
    click.echo("Nothing was changed." if dry_run else "The database is up to date.", err=True)
