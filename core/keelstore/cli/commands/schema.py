"""`keelstore schema`."""

import click

from keelstore import schema_mermaid, schema_sql
from keelstore.cli.options import load_config, schemas_of, settings_options


@click.command(epilog="Example: keelstore schema --schema jobs --backend postgresql")
@settings_options
@click.option(
    "--format", "format_", type=click.Choice(["sql", "mermaid"]), default="sql", show_default=True
)
@click.option("--backend", help="Whose SQL to write.  [default: the URL's, or sqlite]")
def schema(
    url: str | None, schemas: tuple[str, ...], file: str | None, format_: str, backend: str | None
) -> None:
    """Print the schemas as SQL or as a diagram. It needs no server."""
    config = load_config(url, schemas, file, default_url="sqlite:///:memory:")
    if format_ == "mermaid":
        click.echo(schema_mermaid(schemas_of(config), config.prefix), nl=False)
    else:
        click.echo(
            schema_sql(schemas_of(config), backend or config.url.scheme, config.prefix), nl=False
        )
