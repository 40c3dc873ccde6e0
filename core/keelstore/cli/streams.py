"""Data on standard output, and progress and notes on standard error."""

import io
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import click

from keelstore.cli.output import json_escaped, printable


def tell(message: object) -> None:
    click.echo(printable(str(message)), err=True)


def tell_all(notes: Iterable[str]) -> None:
    for note in sorted(notes):
        tell(note)


@contextmanager
def progress_line(wanted: bool = True) -> Iterator[Callable[[str, int], None]]:
    """Gives a function that shows, on a terminal, how many rows of a table are done."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda table, rows: None
        return
    # Imported late, to keep `--help` quick.
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("") as status:
        yield lambda table, rows: status.update(Text(f"{printable(table)}: {rows:,} rows"))


class _EscapedOutput(io.RawIOBase):
    """Passes UTF-8 on, with JSON's escapes for the characters that a terminal would act on."""

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        text = bytes(data).decode(errors="backslashreplace").replace("\r\n", "\n")
        click.echo(json_escaped(text), nl=False)
        return len(data)


def data_output() -> IO[bytes]:
    """Standard output, which takes the data as it is unless it is a terminal."""
    return _EscapedOutput() if sys.stdout.isatty() else sys.stdout.buffer  # type: ignore[return-value]
