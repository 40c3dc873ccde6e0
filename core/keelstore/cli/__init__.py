"""The `keelstore` command."""

from keelstore.cli.root import main

__all__ = ["main"]
