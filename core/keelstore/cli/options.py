"""The options that say which database a command works on."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from keelstore import Config


def settings_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--url`, `--schema` and `--config`, as the arguments of `load_config`."""
    url = click.option(
        "--url", help="The database.  [default: from the environment or keelstore.toml]"
    )
    schemas = click.option(
        "--schema", "schemas", multiple=True, help="A schema's name, or module:attribute."
    )
    file = click.option("--config", "file", metavar="FILE", help="A settings file to read instead.")
    return url(schemas(file(command)))


def load_config(
    url: str | None, schemas: tuple[str, ...], file: str | None, **settings: Any
) -> Config:
    # So that `module:attribute` finds the user's own code. Last, so that it shadows no library.
    sys.path.append(str(Path.cwd()))
    if schemas:
        settings["schemas"] = schemas
    return Config.load(file, url, **settings)


def with_config(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `--url`, `--schema` and `--config`, and passes the command a `config` made of them."""

    @settings_options
    @functools.wraps(command)
    def configured(
        url: str | None, schemas: tuple[str, ...], file: str | None, **options: Any
    ) -> None:
        command(config=load_config(url, schemas, file), **options)

    return configured
