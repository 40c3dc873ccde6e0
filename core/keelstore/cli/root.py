"""The group that holds every command, the plugins' included."""

from functools import cached_property
from typing import Any

import click

from keelstore import Plugins, StoreError
from keelstore.cli.backends import backends
from keelstore.cli.demo import demo
from keelstore.cli.output import printable


class _Root(click.Group):
    @cached_property
    def _all_commands(self) -> dict[str, click.Command]:
        return {**{command.name: command for command in Plugins().commands()}, **self.commands}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._all_commands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self.commands.get(cmd_name) or self._all_commands.get(cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StoreError as error:
            raise click.ClickException(printable(" ".join(str(error).split()))) from error


@click.group(
    cls=_Root, commands=[backends, demo], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="keelstore")
def main() -> None:
    """Storage for runs, events and jobs, with one answer on every backend."""
