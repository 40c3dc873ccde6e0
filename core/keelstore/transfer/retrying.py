"""Saying how to read rejected rows as their own file was read."""

import shlex
from collections.abc import Collection, Iterator

import attrs

from keelstore.transfer.conventions import as_option
from keelstore.transfer.spellings import Reading

_REPEATED = {"date_formats": "date-format", "nulls": "null"}


def advice(reading: Reading, conventions: Collection[tuple[str, str]]) -> Iterator[str]:
    """The rejects may lack the values that settled `conventions`, so options must stand in."""
    options = list(_as_options(reading))
    if len(dict(conventions)) < len(conventions):
        yield (
            "Numbers or dates were written in more than one way, so no option reads the rejects "
            "as before. Rewrite theirs in one way, such as 1234.5 and 2031-03-04."
        )
    else:
        options += sorted(as_option(*convention) for convention in conventions)
    if options:
        yield f"To read the rejects as their file was read, pass `{' '.join(options)}`."


def _as_options(reading: Reading) -> Iterator[str]:
    for field in attrs.fields(Reading):
        value = getattr(reading, field.name)
        # The rejects of a JSON array are JSON Lines, and no option sets `errors`.
        if value == field.default or field.name in ("format", "errors"):
            continue
        option = "--" + _REPEATED.get(field.name, field.name.replace("_", "-"))
        if field.name == "timezone":
            # A fixed offset calls itself UTC+05:30.
            value = str(value).removeprefix("UTC") or "UTC"
        for each in value if field.name in _REPEATED else [value]:
            yield option if each is True else shlex.join([option, each])
