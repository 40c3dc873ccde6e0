"""A row as one text. PyMySQL parses each column in Python, while a text is split in C."""

from collections.abc import Sequence
from typing import Any

from keelstore.spi import Column, Row

# Each starts with a NUL, which no value that keelstore writes can hold.
_SEPARATOR = "\0,"
_NONE = "\0none"


def pack(values: Sequence[str], columns: Sequence[Column]) -> str:
    parts = [
        f"IFNULL({value}, {_sql(_NONE)})" if column.nullable else value
        for value, column in zip(values, columns, strict=True)
    ]
    return f"CONCAT_WS({_sql(_SEPARATOR)}, {', '.join(parts)}) AS packed"


def unpack(packed: Sequence[Row], columns: Sequence[Column]) -> Sequence[Row] | None:
    """None if another writer's row is too long to pack, or has too many or too few parts."""
    rows: list[list[Any]] = [text.split(_SEPARATOR) if text else [] for (text,) in packed]
    if set(map(len, rows)) - {len(columns)}:
        return None
    for position, column in enumerate(columns):
        for row in rows if column.nullable else ():
            if row[position] == _NONE:
                row[position] = None
    return rows


def _sql(text: str) -> str:
    return f"_utf8mb4 X'{text.encode().hex()}'"
