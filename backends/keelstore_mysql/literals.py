"""Values as SQL literals, which is how every one is sent, and back from a result."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID

import msgspec

from keelstore.spi import Codec, Kind
from keelstore_sql import batches

_to_text = msgspec.to_builtins
_SPECIAL = {0: r"\0", 10: r"\n", 13: r"\r", 26: r"\Z", 34: r"\"", 39: r"\'", 92: r"\\"}
#: A list of all ASCII, in which `translate` finds a character faster than in a dict.
_ESCAPES = [chr(code).translate(_SPECIAL) for code in range(128)]
_PIECE_CHARACTERS = 1_000_000


class InList(NamedTuple):
    """The list in an `IN`, left for the driver to write out or to load into a table."""

    #: That table's definition, and how many values each item has.
    table: str
    width: int
    items: Sequence[str]


def pieces(parts: Sequence[str], separator: str) -> Iterator[tuple[int, str]]:
    """The parts, joined into texts that each fit a statement, with how many each holds."""

    def fits(some: Sequence[str]) -> bool:
        return sum(map(len, some)) + len(some) * len(separator) <= _PIECE_CHARACTERS

    return ((len(some), separator.join(some)) for some in batches.halved(parts, fits))


def text(value: str) -> str:
    return f"'{value.translate(_ESCAPES)}'" if "'" in value or "\\" in value else f"'{value}'"


def _float(value: float) -> str:
    # Without an exponent it would be a DECIMAL.
    digits = repr(value)
    return digits if "e" in digits else f"{digits}e0"


def _bytes(value: bytes) -> str:
    # Early versions of MySQL 8 cannot read `X''` back from a table's definition.
    return f"X'{value.hex()}'" if value else "_binary''"


CODECS = {
    Kind.TEXT: Codec(text),
    Kind.JSON: Codec(text),
    Kind.INT: Codec(str, int),
    Kind.FLOAT: Codec(_float, float),
    Kind.BOOL: Codec(("0", "1").__getitem__, lambda value: value not in ("0", 0)),
    Kind.BYTES: Codec(_bytes, bytes.fromhex),
    Kind.UUID: Codec(
        lambda value: f"'{_to_text(value)}'", lambda value: msgspec.convert(value, UUID)
    ),
    Kind.DATE: Codec(lambda value: f"'{value}'", date.fromisoformat),
    Kind.DATETIME: Codec(
        lambda value: f"'{_to_text(value)[:-1]}'", lambda value: datetime.fromisoformat(value + "Z")
    ),
    Kind.DECIMAL: Codec("{:f}".format, Decimal),
}
