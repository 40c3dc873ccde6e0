"""Printing: results on standard output, and progress and notes on standard error."""

import io
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import click
import msgspec

from keelstore.cli.options import Decorator

_NARROWEST_COLUMN = 8


def format_option(*formats: str) -> Decorator:
    """`--format`, whose default is the first."""
    choice = click.Choice(formats)
    return click.option("--format", "format_", type=choice, default=formats[0], show_default=True)


def printable(text: str) -> str:
    """Text with each character that a terminal would act on written as an escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def json_escaped(text: str) -> str:
    """The same with JSON's escapes, and keeping line ends."""

    def escape(character: str) -> str:
        return "".join(f"\\u{unit}" for unit in character.encode("utf-16-be").hex(" ", 2).split())

    return "".join(c if c.isprintable() or c == "\n" else escape(c) for c in text)


def show(header: Sequence[str], rows: Iterable[Sequence[object]], format_: str = "table") -> None:
    if format_ == "json":
        show_json([dict(zip(header, row, strict=True)) for row in rows])
        return
    # Imported late, to keep `--help` quick.
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in header), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*("" if value is None else printable(str(value)) for value in row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal or len(header) * _NARROWEST_COLUMN > console.width:
        # One line for each row, whatever reads it, and no columns too narrow to read.
        console.width = 1_000_000
    console.print(table)


def show_json(data: object) -> None:
    click.echo(json_escaped(msgspec.json.format(msgspec.json.encode(data)).decode()))


def tell(*messages: object) -> None:
    for message in messages:
        click.echo(printable(str(message)), err=True)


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
