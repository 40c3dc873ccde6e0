"""The meaning of paths. A document and a path are JSON text, and a path is a list of steps."""

from typing import Any

import msgspec

from keelstore.spi.tables import MAX_INT

_MISSING = object()


def find(document: str, path: str) -> Any:
    found = msgspec.json.decode(document)
    for step in msgspec.json.decode(path):
        if type(found) is dict and type(step) is str:
            found = found.get(step, _MISSING)
        elif type(found) is list and type(step) is int and step < len(found):
            found = found[step]
        else:
            return _MISSING
    return found


def has_path(document: str, path: str) -> bool:
    return find(document, path) is not _MISSING


def value_at(cls: type, document: str, path: str) -> Any:
    return _as(cls, find(document, path))


def includes(document: str, path: str, value: Any = None) -> bool:
    if type(items := find(document, path)) is not list:
        return False
    return None in items if value is None else any(_as(type(value), i) == value for i in items)


def _as(cls: type, value: Any) -> Any:
    """The value, if a field of this type could hold it."""
    if cls is float and type(value) is int:
        return float(value)
    if (type(value) is int and abs(value) > MAX_INT) or (type(value) is str and "\0" in value):
        return None
    return value if type(value) is cls else None
