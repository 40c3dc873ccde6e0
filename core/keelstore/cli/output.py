"""Printing results, for people and for scripts."""

from collections.abc import Iterable, Sequence

import click
import msgspec

_NARROWEST_COLUMN = 8

format_option = click.option(
    "--format", "format_", type=click.Choice(["table", "json"]), default="table", show_default=True
)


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
