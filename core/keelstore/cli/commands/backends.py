"""`keelstore backends`."""

import attrs
import click

from keelstore import Plugins
from keelstore.cli.output import format_option, show


@click.command(epilog="Example: keelstore backends --format json")
@format_option
def backends(format_: str) -> None:
    """List the URL schemes, and whether each is ready to use."""
    rows = map(attrs.astuple, Plugins().backends())
    show(["scheme", "distribution", "status", "problem"], rows, format_)
