"""Letting a column's other values settle what 03.04.2031 or 12.125 means."""

import re
import shlex
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from keelstore.transfer import spellings
from keelstore.transfer.errors import TransferError
from keelstore.transfer.reading import Context, Medium

_THREE_PLACES = re.compile(r"\n *+([+\-−]?[1-9]\d{0,2}\.\d{3}) *\n")
_POINTS_IN_GROUPS = re.compile(r"\.\d{3}\.")
_DAY_AND_MONTH = re.compile(r"\n *+(\d\d?([ ./-]) ?\d\d?\2 ?\d{4})(?!\d)")
_DELIMITERS_MARK = {Medium.COMMA_CSV: ".", Medium.SEMICOLON_CSV: ","}
TIMES = ("date", "datetime")
#: What the marks of numbers are kept under. The orders of dates are kept under their separator.
NUMBERS = "numbers"


class Conventions:
    """What the values of one column have shown of the way that it is written."""

    def __init__(self, field: str, kind: str, context: Context) -> None:
        reading = context.reading
        self._field = field
        self._is_date = kind in TIMES
        if self._is_date:
            self._is_open = not (reading.date_formats or reading.epoch)
        else:
            self._is_open = kind in ("int", "float", "decimal") and not reading.decimal_mark
        self._delimiters_mark = _DELIMITERS_MARK.get(context.medium)
        self._doubts_point = self._delimiters_mark == "," or kind == "int"
        #: For each family of spellings, the ways that some value can only be read in.
        self._proven: dict[str, set[str]] = {}
        #: For each family, values that can be read in two ways: one for each mark in them.
        self._doubtful: dict[str, dict[str, str]] = {}

    def way(self, family: str) -> str | None:
        ways = self._proven.get(family, ())
        return next(iter(ways)) if len(ways) == 1 else None

    def likely_mark(self, text: str) -> str | None:
        """The column's own, or else the point, unless there is cause to doubt that."""
        if NUMBERS not in self._proven:
            return self._usual_mark(text)
        mark, usual = self.way(NUMBERS), self._delimiters_mark
        # One stray value must not make thousands of what the delimiter says are decimals.
        return None if usual and usual != mark and usual in text else mark

    def _usual_mark(self, text: str) -> str | None:
        return "." if "." in text and not self._doubts_point else None

    def ways(self) -> dict[str, str]:
        """For each family of spellings, the decimal mark or date format that was taken."""
        if self._is_date:
            return {f: way.replace(" ", f) for f in self._doubtful if (way := self.way(f))}
        marks = map(self.likely_mark, self._doubtful.get(NUMBERS, {}).values())
        mark = self.way(NUMBERS) or next(filter(None, marks), None)
        return {NUMBERS: mark} if mark else {}

    def settled(self) -> dict[str, str]:
        """For each family in which only the column's other values gave one a meaning, that one."""
        return {
            family: text
            for family, text in self._relied()
            if family != NUMBERS or self.likely_mark(text) not in (None, self._usual_mark(text))
        }

    def _relied(self) -> list[tuple[str, str]]:
        """The values in doubt whose family has one proven way, each after that family."""
        return [
            (f, t) for f, texts in self._doubtful.items() if self.way(f) for t in texts.values()
        ]

    def observe(self, values: Sequence[Any]) -> bool:
        """Take in some values. Returns whether one is in doubt that a later one could settle."""
        if not self._is_open:
            return False
        try:
            lines = "\n".join(values)
        except TypeError:
            lines = "\n".join([value for value in values if type(value) is str])
        relied = dict(self._relied())
        lines = unicodedata.normalize("NFKC", f"\n{lines}\n")
        for family, text, ways in self._dates(lines) if self._is_date else self._numbers(lines):
            if len(ways) == 1:
                self._proven.setdefault(family, set()).update(ways)
            elif ways:
                self._doubtful.setdefault(family, {}).setdefault("," if "," in text else ".", text)
        for family, text in relied.items():
            if len(self._proven[family]) > 1:
                option = "--date-format" if self._is_date else "--decimal-mark"
                raise TransferError(
                    f"`{self._field}` is written in two ways, so {text} has no one meaning. Write "
                    f"the whole column in one way, or pass `{option}`."
                )
        return not self._doubtful.keys() <= self._proven.keys()

    def _dates(self, lines: str) -> Iterator[tuple[str, str, list[str]]]:
        for text, separator in set(_DAY_AND_MONTH.findall(lines)):
            yield separator, text, spellings.day_orders(text)

    def _numbers(self, lines: str) -> Iterator[tuple[str, str, list[str]]]:
        texts: Iterable[str]
        if "," in lines or _POINTS_IN_GROUPS.search(lines):
            texts = {text.strip() for text in lines.split("\n")}
        elif "." in self._proven.get(NUMBERS, ()):
            # The usual case, in which only a value in doubt is news.
            is_known = "." in self._doubtful.get(NUMBERS, ())
            texts = () if is_known else _THREE_PLACES.findall(lines)[:1]
        else:
            texts = {text.strip() for text in lines.split("\n")} if "." in lines else ()
        for text in texts:
            yield NUMBERS, text, spellings.decimal_marks(text)


def as_option(family: str, way: str) -> str:
    return shlex.join(["--decimal-mark" if family == NUMBERS else "--date-format", way])
