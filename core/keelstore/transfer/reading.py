"""What decides how files and values are read: the options, and where they come from."""

import enum
import re
import shlex
from collections.abc import Iterator
from datetime import tzinfo
from typing import Literal, NamedTuple

import attrs

from keelstore.transfer.errors import TransferError, Unreadable


@attrs.frozen(kw_only=True)
class Reading:
    """What settles a file or a value that could be read in more than one way."""

    #: By default, the file's name and its first characters decide.
    format: Literal["jsonl", "json", "csv"] | None = None
    encoding: str = "utf-8"
    #: As for `open`. With `surrogateescape`, bytes that do not decode spoil only their row.
    errors: Literal["strict", "surrogateescape"] = "strict"
    #: By default, whichever of comma, semicolon, tab and bar reveals the header.
    delimiter: str | None = None
    decimal_mark: Literal[".", ","] | None = None
    #: As for `strptime`. ISO 8601 is understood as well.
    date_formats: tuple[str, ...] = ()
    #: The zone of times that name none.
    timezone: tzinfo | None = None
    #: Whether to leave out the columns that the table lacks, instead of refusing them.
    ignore_unknown: bool = False
    #: Texts that stand for no value, such as `NULL` or `NaN`. In quotes, they are still text.
    nulls: tuple[str, ...] = ()
    #: Whether `\\N` and `\\n` in a cell are a database's escapes. By default, they are refused
    #: where that is likely, and otherwise kept with a note.
    backslashes: Literal["escapes", "literal"] | None = None
    #: Whether the apostrophe of `'=1` is a spreadsheet's mark of text. By default, it is.
    apostrophes: Literal["marks", "literal"] | None = None
    #: How bytes are written, where they could be either.
    binary: Literal["base64", "hex"] | None = None
    #: The unit of times that are given as a count since 1970.
    epoch: Literal["s", "ms", "us", "ns"] | None = None
    #: For a local time that the clocks repeated or skipped, the offset from which side to take.
    clock_change: Literal["before", "after"] | None = None

    def __attrs_post_init__(self) -> None:
        for format_ in self.date_formats:
            if len(parts := re.findall("%[^%]", format_.replace("%%", ""))) > len(set(parts)):
                raise TransferError(f"The date format `{format_}` names one part twice.")


class Medium(enum.Enum):
    """Where values come from, which decides what a text means."""

    CSV = enum.auto()
    #: Saved where the decimal mark is most likely a point.
    COMMA_CSV = enum.auto()
    #: Saved where the decimal mark is a comma, so 1.234 may be over a thousand.
    SEMICOLON_CSV = enum.auto()
    #: The text format of Postgres and MySQL.
    DUMP = enum.auto()
    JSON = enum.auto()
    #: JSON that a program reads for its user, who can pass it no options.
    LOG = enum.auto()
    #: On a command line, where the only option is the zone.
    FILTER = enum.auto()
    DATABASE = enum.auto()

    def advice(self, problem: Unreadable) -> str:
        """The problem, with its option if the user can pass that."""
        is_offered = self is not Medium.FILTER or "--timezone" in problem.option
        if problem.option and is_offered and self is not Medium.LOG:
            return f"{problem}, or pass {problem.option}"
        return str(problem)


class Context(NamedTuple):
    """What decides how the values of one file or table are read, and the notes on that."""

    reading: Reading
    medium: Medium
    notes: set[str]
    may_be_export: bool = True


def option_for(keyword: str) -> str:
    """The command line's name for a keyword of `Reading`."""
    singular = {"date_formats": "date_format", "nulls": "null"}.get(keyword, keyword)
    return "--" + singular.replace("_", "-")


def as_options(reading: Reading) -> Iterator[str]:
    """The options that say the same, apart from the format."""
    for field in attrs.fields(Reading):
        value, option = getattr(reading, field.name), option_for(field.name)
        # The rejects of a JSON array are JSON Lines, and no option sets `errors`.
        if value == field.default or field.name in ("format", "errors"):
            continue
        if field.name == "timezone":
            # A fixed offset calls itself UTC+05:30.
            value = str(value).removeprefix("UTC") or "UTC"
        for each in value if field.default == () else [value]:
            yield option if each is True else shlex.join([option, each])
