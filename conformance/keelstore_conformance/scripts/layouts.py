"""The types, fields and tables that scripts are about."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import attrs

from keelstore_conformance.tables import MAX_INT, ORDERED


@attrs.frozen(eq=False)
class Type:
    hint: str
    values: Sequence[str]
    #: Constants to calculate with.
    steps: Sequence[str] = ()
    #: Whether calculating may overflow. Engines then differ in which rows of a filter they try.
    wild: bool = False
    keyable: bool = True

    def is_of(self, *classes: type) -> bool:
        return any(re.search(rf"\b{cls.__name__}(,|$)", self.hint) for cls in classes)


def _texts(*values: object) -> list[str]:
    return [repr(value) for value in values]


SMALL = Type("int", _texts(*range(-1, 6)), _texts(-1, 1, 2))
WORD = Type("Annotated[str, MaxLen(3)]", _texts("", "a", "A", "a ", "á", "b", "'\\", "🚢"))
IDENTIFIER = Type("UUID", _texts(*ORDERED["uuid"]))
TIME = Type("datetime.datetime", _texts(*ORDERED["time"]))
_HOURS = (-99.25, -2, -1e-9, 0, 21, 22.5, 50)
_SPANS = _texts(*(timedelta(seconds=n) for n in (-90, 1e-6, 300, 0, 86_400.5)))
_TENTHS = [f"Decimal('{n}')" for n in (-99.9, 0, 0.1, 2.5, 99.9)]
#: Round a change of the clocks, and far enough from the ends of time to calculate with.
MOMENT = Type(
    "datetime.datetime",
    _texts(*(datetime(2031, 3, 30, 1, tzinfo=UTC) + timedelta(hours=h) for h in _HOURS)),
)
SPAN = Type("datetime.timedelta", _SPANS, _SPANS[1:3])
REAL = Type("float", _texts(-1.5, 0.0, 0.25, 1.0, 3.0), _texts(0.5, -1.0, 2))
FLAG = Type("bool", ["False", "True"])
TYPES = [
    *(SMALL, SMALL, WORD, WORD, IDENTIFIER, TIME, MOMENT, SPAN, REAL, FLAG),
    Type("int", _texts(0, 1, -2, MAX_INT, -MAX_INT, 2**62), _texts(1, 2, -1, MAX_INT), wild=True),
    Type("float", _texts(*ORDERED["real"]), _texts(0.5, 1e308, -1.0), wild=True),
    Type("Annotated[Decimal, Digits(3, 1)]", _TENTHS, ["Decimal('0.1')"]),
    Type("str", [*WORD.values, "'abcd'", "'x' * 640 + 'b'", "'x' * 640 + 'a'"], keyable=False),
    Type("bytes", _texts(*ORDERED["blob"])),
    Type("datetime.date", _texts(*ORDERED["day"])),
    Type("Level", [f"Level.{level.name}" for level in ORDERED["level"]]),
]
_DOCUMENTS = [
    {"b": 1, "a": [1.0, None, "a", 2]},
    {"a": {"b": True, "0": "A"}, "b": "1", "'\\": 0.25},
    {"a": None, "b": 2**53 + 1},
    [[3, False], "á"],
    "'\\",
]
DOCUMENT = Type("Json", _texts(*_DOCUMENTS), keyable=False)
PATHS = [
    "",
    "'a'",
    "'b'",
    "'a', 0",
    "'a', '0'",
    "'a', 'b'",
    "'a', 3",
    "0",
    "0, 1",
    "1",
    repr("'\\"),
]
WRONG = _texts(None, "abcd", 2**63, 1.5, b"a")


@attrs.frozen
class Field:
    entity: str
    name: str
    type: Type
    optional: bool = False

    def __str__(self) -> str:
        return f"col({self.entity}.{self.name})"


@attrs.define(eq=False)
class Layout:
    entity: str
    key: list[Field]
    others: list[Field]
    uniques: list[list[Field]] = attrs.Factory(list)
    generated: bool = False
    refers_to_itself: bool = False
    #: The condition of its partial index.
    indexed: str = ""
    #: Each table that it refers to, and the name of a referring field.
    parents: "list[tuple[Layout, str]]" = attrs.Factory(list)

    @property
    def fields(self) -> list[Field]:
        return self.key + self.others

    @property
    def comparable(self) -> list[Field]:
        return [field for field in self.fields if field.type is not DOCUMENT]
