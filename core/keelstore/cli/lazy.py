"""Commands that are imported only when they are needed."""

import pkgutil
from typing import Any

import click


class LazyCommand(click.Command):
    """Stands in for the command or group at `module:attribute`.

    With a `help` of its own, listing it imports nothing.
    """

    def __init__(self, name: str, path: str, help: str | None = None) -> None:
        super().__init__(name, help=help)
        self._path = path

    def _load(self) -> click.Command:
        command: click.Command = pkgutil.resolve_name(self._path)
        command.help = command.help or self.help
        return command

    def get_short_help_str(self, limit: int = 45) -> str:
        self.help = self.help or self._load().help
        return super().get_short_help_str(limit)

    def make_context(self, *args: Any, **settings: Any) -> click.Context:
        return self._load().make_context(*args, **settings)
