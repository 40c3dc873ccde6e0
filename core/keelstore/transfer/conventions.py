"""Letting a column's other values settle what 03.04.2031 or 12.125 means."""

import pickle
import re
import tempfile
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from keelstore.transfer import spellings
from keelstore.transfer.errors import TransferError

B = TypeVar("B")

_THREE_PLACES = re.compile(r"\n *+([+\-−]?[1-9]\d{0,2}\.\d{3}) *\n")
_POINTS_IN_GROUPS = re.compile(r"\.\d{3}\.")
_DAY_AND_MONTH = re.compile(r"\n *+(\d\d?([ ./-]) ?\d\d?\2 ?\d{4})(?!\d)")
#: What the marks of numbers are kept under. The orders of dates are kept under their separator.
NUMBERS = "numbers"


class Conventions:
    """What the values of one column have shown of the way that it is written."""

    def __init__(self, field: str, is_date: bool) -> None:
        self._field = field
        self._is_date = is_date
        #: For each family of spellings, the ways that some value can only be read in.
        self._proven: dict[str, set[str]] = {}
        #: For each family, a value that can be read in two ways.
        self._doubtful: dict[str, str] = {}

    def way(self, family: str) -> str | None:
        ways = self._proven.get(family, ())
        return next(iter(ways)) if len(ways) == 1 else None

    def is_mixed(self, family: str) -> bool:
        return len(self._proven.get(family, ())) > 1

    @property
    def is_waiting(self) -> bool:
        """Whether a value is in doubt that a later one could settle."""
        return not self._doubtful.keys() <= self._proven.keys()

    def weigh(self, lines: str) -> None:
        """Take in some values, one on each line."""
        relied = {family: text for family, text in self._doubtful.items() if self.way(family)}
        lines = unicodedata.normalize("NFKC", f"\n{lines}\n")
        for family, text, ways in self._dates(lines) if self._is_date else self._numbers(lines):
            if len(ways) == 1:
                self._proven.setdefault(family, set()).update(ways)
            elif ways:
                self._doubtful.setdefault(family, text)
        for family, text in relied.items():
            if self.is_mixed(family):
                option = "--date-format" if self._is_date else "--decimal-mark"
                raise TransferError(
                    f"`{self._field}` is written in two ways, so {text} has no one meaning. Write "
                    f"the whole column in one way, or pass `{option}`."
                )

    def _dates(self, lines: str) -> Iterator[tuple[str, str, list[str]]]:
        for text, separator in set(_DAY_AND_MONTH.findall(lines)):
            yield separator, text, spellings.day_orders(text)

    def _numbers(self, lines: str) -> Iterator[tuple[str, str, list[str]]]:
        texts: Iterable[str]
        if "," in lines or _POINTS_IN_GROUPS.search(lines):
            texts = {text.strip() for text in lines.split("\n")}
        elif "." in self._proven.get(NUMBERS, ()):
            # The usual case, in which only a value in doubt is news.
            texts = () if NUMBERS in self._doubtful else _THREE_PLACES.findall(lines)[:1]
        else:
            texts = {text.strip() for text in lines.split("\n")} if "." in lines else ()
        for text in texts:
            yield NUMBERS, text, spellings.decimal_marks(text)


def settled(batches: Iterable[B], is_waiting: Callable[[B], bool]) -> Iterator[B]:
    """Holds batches back while one waits for a later value. A pipe cannot be read twice."""
    batches = iter(batches)
    for batch in batches:
        if not is_waiting(batch):
            yield batch
            continue
        with tempfile.TemporaryFile() as held:
            pickle.dump(batch, held)
            for later in batches:
                pickle.dump(later, held)
                if not is_waiting(later):
                    break
            held.seek(0)
            while held.peek(1):
                yield pickle.load(held)
