"""The ways in which people and programs write a duration."""

import re
from datetime import timedelta
from fractions import Fraction

from keelstore.transfer.errors import Unreadable

EXPECTED = "a duration. Write it as 90s, 01:30:00 or PT90S"
_NAMES: dict[int | Fraction, str] = {
    Fraction(1, 10**9): "ns nanosecond nanoseconds",
    Fraction(1, 10**6): "us μs microsecond microseconds",
    Fraction(1, 10**3): "ms millisecond milliseconds",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3_600: "h hr hrs hour hours",
    86_400: "d day days",
    604_800: "w week weeks",
}
_SECONDS = {name: seconds for seconds, names in _NAMES.items() for name in names.split()}
#: A comma before three digits may group thousands.
_AMOUNT = r"\d+(?:\.\d+|,(?!\d{3}(?!\d))\d+)?"
_PART = re.compile(rf"({_AMOUNT}) ?([^\W\d]+) ?")
#: Months and years have no one length.
_ISO = re.compile(r"([+-]?)p(?=.*\d)((?:[\d.,]+[wd])*)(?:t((?:[\d.,]+[hms])+))?").fullmatch
_CLOCK = re.compile(
    r"(?:([+-]?\d+) days?,? )?([+-]?)(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)"
).fullmatch


def duration(text: str) -> tuple[timedelta, bool]:
    """The duration, and whether digits past the microsecond were cut."""
    whole, rest = divmod(_seconds(text.lower().replace("\N{MINUS SIGN}", "-")) * 10**6, 1)
    try:
        return timedelta(microseconds=whole), bool(rest)
    except OverflowError:
        raise Unreadable("is too long a duration. Check its unit") from None


def _seconds(text: str) -> Fraction:
    if clock := _CLOCK(text):
        # In Python, pandas and Postgres, the days have a sign of their own.
        days, sign, hours, minutes, seconds = clock.groups("0")
        rest = int(hours) * 3_600 + int(minutes) * 60 + _number(seconds)
        return int(days) * 86_400 + (-rest if sign == "-" else rest)
    if iso := _ISO(text):
        text = "".join(iso.groups(""))
    unsigned = text[text.startswith(("+", "-")) :]
    parts = _PART.findall(unsigned)
    if not parts or _PART.sub("", unsigned) or any(unit not in _SECONDS for _, unit in parts):
        raise Unreadable(f"is not {EXPECTED}")
    total = sum((_number(amount) * _SECONDS[unit] for amount, unit in parts), Fraction())
    return -total if text.startswith("-") else total


def _number(text: str) -> Fraction:
    return Fraction(text.replace(",", "."))
