"""The group that holds every command, the plugins' included."""

import pkgutil
import re
from functools import cached_property
from typing import Any

import click

from keelstore import Plugins, StoreError
from keelstore.cli import commands
from keelstore.cli.output import printable

_PASSWORD = re.compile(r"(?<=://).*(?=@)|(?<=password=)\S+|(?<=secret=)\S+|(?<=_key=)\S+")


class _Root(click.Group):
    """Imports only the command that runs."""

    @cached_property
    def _built_in(self) -> dict[str, str]:
        # A module whose name is a keyword has an underscore after it.
        return {m.name.rstrip("_"): m.name for m in pkgutil.iter_modules(commands.__path__)}

    def _from_plugins(self, ctx: click.Context) -> dict[str, click.Command]:
        if __name__ not in ctx.meta:
            ctx.meta[__name__] = {command.name: command for command in Plugins().commands()}
        return dict(ctx.meta[__name__])

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self._built_in, *self._from_plugins(ctx)})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if name := self._built_in.get(cmd_name):
            return pkgutil.resolve_name(f"{commands.__name__}.{name}:{name}")  # type: ignore[no-any-return]
        return self._from_plugins(ctx).get(cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            # click quotes an argument that it did not expect, which is often a URL.
            raise click.UsageError(
                _PASSWORD.sub("***", error.format_message()), error.ctx
            ) from None
        except StoreError as error:
            raise click.ClickException(printable(" ".join(str(error).split()))) from error


@click.group(cls=_Root, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="keelstore")
def main() -> None:
    """Storage for runs, events and jobs, with one answer on every backend."""
