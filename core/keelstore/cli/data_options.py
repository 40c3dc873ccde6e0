"""The options that the commands for moving data share."""

import re
from datetime import UTC, datetime, tzinfo
from typing import Any, get_args

import attrs
import click

from keelstore.cli.options import Decorator, together
from keelstore.transfer.reading import Reading, option_for


def _zone(name: str) -> tzinfo | None:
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


def _split(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> list[str]:
    return [name.strip() for names in given for name in names.split(",")]


def fields_option(name: str, help: str) -> Decorator:
    """An option that names fields, with commas between them or by being repeated."""
    return click.option(name, metavar="FIELD,...", multiple=True, callback=_split, help=help)


def reading_option(keyword: str, help: str, **settings: Any) -> Decorator:
    """The option for a keyword of `Reading`, with the choices that it declares."""
    field = attrs.fields_dict(Reading)[keyword]
    if choices := [choice for part in get_args(field.type) for choice in get_args(part)]:
        settings["type"] = click.Choice(choices)
    return click.option(
        option_for(keyword), keyword, multiple=field.default == (), help=help, **settings
    )


_timezone_option = reading_option(
    "timezone", "The zone of times that name none.", metavar="ZONE", type=_zone
)
encoding_option = click.option("--encoding", default="utf-8", show_default=True, metavar="NAME")

value_options = together(
    reading_option("decimal_mark", "What 1,234 and 1.234 mean."),
    reading_option("date_formats", "Such as %d/%m/%Y.", metavar="FORMAT"),
    reading_option("epoch", "The unit of times that are a count since 1970."),
    _timezone_option,
    reading_option(
        "clock_change", "Which offset a local time gets that the clocks repeated or skipped."
    ),
    reading_option("nulls", "What stands for no value, as NaN may."),
)

#: The keywords of `transfer.select`, and then `fields`.
filter_options = together(
    click.option(
        "--where",
        metavar="FILTER",
        multiple=True,
        help="A field, one of = != < <= > >= ^= (starts with) *= (contains), and a value. "
        "No value means None. May be repeated.",
    ),
    click.option("--since", metavar="WHEN", help="From a time, or an age: 90m, 12h, 2d."),
    click.option("--until", metavar="WHEN", help="Before a time, or an age."),
    click.option(
        "--time-field",
        metavar="FIELD",
        help="What --since and --until test.  [default: the first indexed time]",
    ),
    fields_option("--order-by", "A leading - descends: --order-by=-id."),
    click.option("--limit", type=click.IntRange(0), help="The most rows."),
    _timezone_option,
    fields_option("--fields", "Only these fields."),
)
