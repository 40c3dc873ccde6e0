"""A row as one text. PyMySQL parses each column in Python, while a text is split in C."""

from collections.abc import Sequence
from typing import Any

from keelstore.spi import Column, Kind, Row

# Each starts with a NUL, which no value that keelstore writes can hold.
_SEPARATOR = "\0,"
_NONE = "\0none"
_END = "\0."


def pack(values: Sequence[str], columns: Sequence[Column]) -> str:
    parts = [*map(_part, values, columns), _sql(_END)]
    return f"CONCAT_WS({_sql(_SEPARATOR)}, {', '.join(parts)}) AS packed"


def _part(sql: str, column: Column) -> str:
    if column.kind is Kind.FLOAT:
        # In a temporary table, a double would get less room than its digits can need.
        sql = f"CAST({sql} AS CHAR(40))"
    return f"IFNULL({sql}, {_sql(_NONE)})" if column.nullable else sql


def unpack(packed: Sequence[Row], columns: Sequence[Column]) -> Sequence[Row] | None:
    """None if the server has cut a row short, or another writer has put a separator in one."""
    rows: list[list[Any]] = [(text or "").split(_SEPARATOR) for (text,) in packed]
    for row in rows:
        if row.pop() != _END or len(row) != len(columns):
            return None
    for position, column in enumerate(columns):
        for row in rows if column.nullable else ():
            if row[position] == _NONE:
                row[position] = None
    return rows


def _sql(text: str) -> str:
    return f"_utf8mb4 X'{text.encode().hex()}'"
