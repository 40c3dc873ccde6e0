"""Letting a column's other values settle what 03.04.2031 or 12.125 means."""

import pickle
import re
import shlex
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
        #: For each family, values that can be read in two ways: one for each mark in them.
        self._doubtful: dict[str, dict[str, str]] = {}

    def way(self, family: str) -> str | None:
        ways = self._proven.get(family, ())
        return next(iter(ways)) if len(ways) == 1 else None

    def has_proof(self, family: str) -> bool:
        return family in self._proven

    def doubts(self) -> list[tuple[str, str]]:
        """Values that can be read in two ways, each after its family."""
        return [(f, text) for f, texts in self._doubtful.items() for text in texts.values()]

    def is_mixed(self, family: str) -> bool:
        return len(self._proven.get(family, ())) > 1

    @property
    def is_waiting(self) -> bool:
        """Whether a value is in doubt that a later one could settle."""
        return not self._doubtful.keys() <= self._proven.keys()

    def observe(self, lines: str) -> None:
        """Take in some values, one on each line."""
        relied = {family: text for family, text in self.doubts() if self.way(family)}
        lines = unicodedata.normalize("NFKC", f"\n{lines}\n")
        for family, text, ways in self._dates(lines) if self._is_date else self._numbers(lines):
            if len(ways) == 1:
                self._proven.setdefault(family, set()).update(ways)
            elif ways:
                self._doubtful.setdefault(family, {}).setdefault("," if "," in text else ".", text)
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
            is_known = "." in self._doubtful.get(NUMBERS, ())
            texts = () if is_known else _THREE_PLACES.findall(lines)[:1]
        else:
            texts = {text.strip() for text in lines.split("\n")} if "." in lines else ()
        for text in texts:
            yield NUMBERS, text, spellings.decimal_marks(text)


def as_option(family: str, way: str) -> str:
    return shlex.join(["--decimal-mark" if family == NUMBERS else "--date-format", way])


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
