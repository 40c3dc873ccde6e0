"""The store's keys: names, and values as bytes that sort as the values do."""

import struct
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from keelstore.spi import EXACT, IndexTerm, Kind

# The keys are:  TABLES name -> shape;  REFERRERS parent child -> child;  and under DATA table,
# either  key -> row,  or  index, values, key -> the row's own key,  or  COUNTER -> last key.
TABLES, REFERRERS, DATA, COUNTER = "t", "r", "d", "#"
_INVERTED = bytes(range(255, -1, -1))
_FIRST_MOMENT = datetime.min.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def _int(value: int) -> bytes:
    return (value + 2**63).to_bytes(8)


def _float(value: float) -> bytes:
    bits = struct.pack(">d", value)
    return bits.translate(_INVERTED) if value < 0 else bytes([bits[0] | 0x80]) + bits[1:]


#: No encoding is the start of another of its kind, so they can be joined, and inverted.
_ENCODINGS: dict[Kind, Callable[[Any], bytes]] = {
    Kind.TEXT: lambda value: value.encode() + b"\0",
    Kind.BYTES: lambda value: value.replace(b"\0", b"\0\xff") + b"\0\0",
    Kind.INT: _int,
    Kind.BOOL: _int,
    Kind.FLOAT: _float,
    Kind.UUID: lambda value: value.bytes,
    Kind.DATE: lambda value: _int(value.toordinal()),
    Kind.DATETIME: lambda value: _int((value - _FIRST_MOMENT) // _MICROSECOND),
    Kind.DECIMAL: lambda value: (int(EXACT.scaleb(value, 18)) + 2**127).to_bytes(16),
}


def path(*names: str) -> bytes:
    return "".join(f"{name}\0" for name in names).encode()


def encode(terms: Iterable[IndexTerm], values: Iterable[Any]) -> bytes:
    """Encode values for the first of an index's terms."""
    parts = []
    for term, value in zip(terms, values, strict=False):
        part = b"\1" if value is None else b"\2" + _ENCODINGS[term.column.kind](value)
        parts.append(part.translate(_INVERTED) if term.descending else part)
    return b"".join(parts)


def after(prefix: bytes) -> bytes:
    """A key above all that continue `prefix` with more values or names, and below any other."""
    return prefix + b"\xff"
