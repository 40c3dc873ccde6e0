"""The group that holds every command, the plugins' included."""

import re
from typing import Any

import click

from keelstore import Plugins, StoreError
from keelstore.cli.lazy import LazyCommand
from keelstore.cli.output import printable

_PASSWORD = re.compile(r"(?<=://).*(?=@)|(?<=password=)\S+|(?<=secret=)\S+|(?<=_key=)\S+")
#: The modules of `commands`. One whose name is a keyword has an underscore after it.
_BUILT_IN = ("backends", "copy", "export", "import_", "migrate", "query", "schema", "status")


class _Root(click.Group):
    """Asks the plugins only for a command that is not built in."""

    def _from_plugins(self, ctx: click.Context) -> dict[str, click.Command]:
        if __name__ not in ctx.meta:
            ctx.meta[__name__] = {command.name: command for command in Plugins().commands()}
        return dict(ctx.meta[__name__])

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *self._from_plugins(ctx)})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self.commands.get(cmd_name) or self._from_plugins(ctx).get(cmd_name)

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


@click.group(
    cls=_Root,
    commands=[LazyCommand(m.rstrip("_"), f"keelstore.cli.commands.{m}:{m}") for m in _BUILT_IN],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="keelstore")
def main() -> None:
    """Storage for runs, events and jobs, with one answer on every backend."""
