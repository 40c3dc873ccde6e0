"""The ways in which people write numbers, times and truth values."""

import re
from contextlib import suppress
from datetime import datetime, time, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import Literal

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

    def __attrs_post_init__(self) -> None:
        for format_ in self.date_formats:
            if len(parts := re.findall("%[^%]", format_.replace("%%", ""))) > len(set(parts)):
                raise TransferError(f"The date format `{format_}` names one part twice.")


_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other} '’])\d{{3}}(\2\d{{3}})*)"
        rf"([{mark}]\d*)?([eE][+-]?\d{{1,3}})?"
    )
    for mark, other in (".,", ",.")
}
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]|$)|\d{8}(T|$)")
_DAY_AND_CLOCK = re.compile(r"(.*?)(?:[ ,T]{1,2}(\d\d?:\d\d.*))?\Z", re.DOTALL)
_DAYS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def truth(text: str) -> bool:
    if (value := _TRUTHS.get(text.lower())) is None:
        raise Unreadable("is neither true nor false. Write true, false, yes, no, 1 or 0")
    return value


def number(text: str, mark: str | None, trust_point: bool) -> Decimal:
    """With `trust_point`, 1.234 has decimals. 1,234 always needs the `mark`."""
    text = text.replace("\N{MINUS SIGN}", "-")
    readings = {
        each: Decimal(re.sub(rf"[^\d{each}eE+-]", "", text).replace(each, "."))
        for each in mark or ".,"
        if _NUMBERS[each].fullmatch(text)
    }
    if not readings:
        raise Unreadable("is not a number" + (f" with the decimal mark `{mark}`" if mark else ""))
    first, *others = dict.fromkeys(readings.values())
    if others and not (trust_point and "." in text):
        raise Unreadable(f"may be {first} or {others[0]}. Pass `--decimal-mark` with `.` or `,`")
    return first


def moment(text: str, formats: tuple[str, ...]) -> datetime:
    """A date with any time of day, which is aware only if the text has a zone."""
    for format_ in formats:
        with suppress(ValueError):
            if "%Z" in format_:
                # `strptime` would read a zone's name and then drop it.
                return datetime.strptime(re.sub("UTC|GMT", "Z", text), format_.replace("%Z", "%z"))
            return datetime.strptime(text, format_)
    text = re.sub(r" ?(UTC|GMT|z)$", "Z", text)
    try:
        if _ISO.match(text):
            with suppress(ValueError):
                return datetime.fromisoformat(text)
        day, clock = _DAY_AND_CLOCK.findall(text)[0]
        return datetime.combine(_day(day, formats), _clock(clock))
    except Unreadable:
        raise
    except ValueError:
        raise Unreadable("has a time of day that is not valid. Write it as 13:45:00") from None


@lru_cache(4096)
def _day(text: str, formats: tuple[str, ...]) -> datetime:
    attempts = [(text, format_) for format_ in formats] or [
        (re.sub(r"[\s,./-]+", " ", text), format_) for format_ in _DAYS
    ]
    days = set()
    for attempt in [*attempts, (text, "%Y-%m-%d")]:
        with suppress(ValueError):
            days.add(datetime.strptime(*attempt))
    if len(days) == 1:
        return days.pop()
    if days:
        example = "%d{0}%m{0}%Y".format(text.strip("0123456789")[0])
        choices = " or ".join(str(day.date()) for day in sorted(days))
        raise Unreadable(f"may be {choices}. Pass `--date-format`, such as {example}")
    raise Unreadable("is not a date. Write it as 2031-03-04, or describe it with `--date-format`")


def _clock(text: str) -> time:
    text = text.replace(" ", "").upper()
    if text.endswith("M"):
        return datetime.strptime(text, "%I:%M:%S%p" if text.count(":") > 1 else "%I:%M%p").time()
    return time.fromisoformat("0" * (text.find(":") == 1) + text) if text else time()
