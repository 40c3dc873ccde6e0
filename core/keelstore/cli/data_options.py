"""The options that the commands for moving data share."""

import functools
import re
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Any, TypeVar

import click

from keelstore import StoreError

F = TypeVar("F", bound=Callable[..., Any])


def _zone(context: click.Context, parameter: click.Parameter, name: str | None) -> tzinfo | None:
    if name is None:
        return None
    # Imported late, to keep `--help` quick.
    from zoneinfo import ZoneInfo

    try:
        if re.match(r"[+-]", name):
            return datetime.strptime(name, "%z").tzinfo
        return UTC if name.upper() in ("UTC", "Z") else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise click.BadParameter(
            f"{name!r} is not a zone, such as UTC, Europe/Paris or +05:30."
        ) from None


def _files(context: click.Context, parameter: click.Parameter, names: tuple[str, ...]) -> list[Any]:
    # Checked first, so that a misspelt name leaves no new database.
    for name in names:
        if name != "-" and not Path(name).exists():
            raise StoreError(f"Cannot read {name}: No such file. Nothing was written.")
    return [click.open_file(name, "rb") if name == "-" else name for name in names]


def _split(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> list[str]:
    return [name.strip() for names in given for name in names.split(",")]


def fields_option(*names: str, help: str) -> Callable[[F], F]:
    """An option that names fields, with commas between them or by being repeated."""
    return click.option(*names, metavar="FIELD,...", multiple=True, callback=_split, help=help)


timezone_option = click.option(
    "--timezone", metavar="ZONE", callback=_zone, help="The zone of times that name none."
)
encoding_option = click.option("--encoding", default="utf-8", show_default=True, metavar="NAME")
files_argument = click.argument("files", nargs=-1, required=True, callback=_files)
rejects_option = click.option(
    "--rejects", metavar="FILE", help="Carry on past bad rows, and keep them in this file."
)

_VALUE_OPTIONS = [
    click.option(
        "--decimal-mark", type=click.Choice([".", ","]), help="What 1,234 and 1.234 mean."
    ),
    click.option(
        "--date-format", "date_formats", metavar="FORMAT", multiple=True, help="Such as %d/%m/%Y."
    ),
    click.option(
        "--epoch",
        type=click.Choice(["s", "ms", "us", "ns"]),
        help="The unit of times that are a count since 1970.",
    ),
    timezone_option,
    click.option(
        "--clock-change",
        type=click.Choice(["before", "after"]),
        help="Which offset a local time gets that the clocks repeated or skipped.",
    ),
    click.option(
        "--null",
        "nulls",
        metavar="TEXT",
        multiple=True,
        help="What stands for no value, as NaN may.",
    ),
]


def value_options(command: F) -> F:
    """Adds the options that settle values, as arguments of `transfer.Reading`."""
    for option in reversed(_VALUE_OPTIONS):
        command = option(command)
    return command


_FILTERS = {
    "where": click.option(
        "--where",
        metavar="FILTER",
        multiple=True,
        help="A field, one of = != < <= > >= ^= (starts with) *= (contains), and a value. "
        "No value means None. May be repeated.",
    ),
    "since": click.option("--since", metavar="WHEN", help="From a time, or an age: 90m, 12h, 2d."),
    "until": click.option("--until", metavar="WHEN", help="Before a time, or an age."),
    "time_field": click.option(
        "--time-field",
        metavar="FIELD",
        help="What --since and --until test.  [default: the first indexed time]",
    ),
    "order_by": fields_option("--order-by", help="A leading - descends: --order-by=-id."),
    "limit": click.option("--limit", type=click.IntRange(0), help="The most rows."),
    "timezone": timezone_option,
}


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that choose rows, and passes them as `filters` for `transfer.select`."""

    @functools.wraps(command)
    def filtered(**options: Any) -> None:
        filters = {name: options.pop(name) for name in _FILTERS}
        command(filters=filters, **options)

    decorated: Callable[..., None] = fields_option("--fields", help="Only these fields.")(filtered)
    for option in reversed(_FILTERS.values()):
        decorated = option(decorated)
    return decorated
