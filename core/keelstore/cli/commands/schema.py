"""`keelstore schema`."""

import click

from keelstore import Config, schema_mermaid, schema_sql
from keelstore.cli.options import with_config
from keelstore.cli.schemas import schemas_of


@click.command(epilog="Example: keelstore schema --schema jobs --backend postgresql")
@with_config
@click.option(
    "--format", "format_", type=click.Choice(["sql", "mermaid"]), default="sql", show_default=True
)
@click.option("--backend", help="Whose SQL to write.  [default: the URL's, or sqlite]")
def schema(config: Config, format_: str, backend: str | None) -> None:
    """Print the schemas as SQL or as a diagram. It needs no server."""
    schemas = schemas_of(config)
    if format_ == "mermaid":
        click.echo(schema_mermaid(schemas, config.prefix), nl=False)
    else:
        click.echo(schema_sql(schemas, backend or config.url.scheme, config.prefix), nl=False)
