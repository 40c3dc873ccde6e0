"""The options that say which database a command works on."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from keelstore import Config


def with_config(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--url`, `--schema` and `--config`, and passes the command a `config` made of them."""

    @click.option("--url", help="The database.  [default: from the environment or keelstore.toml]")
    @click.option(
        "--schema", "schemas", multiple=True, help="A schema's name, or module:attribute."
    )
    @click.option("--config", "file", metavar="FILE", help="A settings file to read instead.")
    @functools.wraps(command)
    def configured(
        url: str | None, schemas: tuple[str, ...], file: str | None, **options: Any
    ) -> None:
        # So that `module:attribute` finds the user's own code, as under `python -m`.
        sys.path.append(str(Path.cwd()))
        config = Config.load(file, url, schemas=schemas) if schemas else Config.load(file, url)
        command(config=config, **options)

    return configured
