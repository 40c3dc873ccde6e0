"""Values as constants in a table's definition, spelled alike whichever driver sends it."""

import re
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any
from uuid import UUID

from keelstore_sql import quote_text


def text(value: str) -> str:
    quoted = quote_text(value)
    return " E" + quoted.replace("\\", "\\\\") if "\\" in value else quoted


def constant(value: Any) -> str:
    match value:
        case str():
            return text(value).strip()
        case bytes():
            escaped = quote_text(re.sub(rb"[^ -~]|\\", _escape, value).decode())
            return "E" + escaped.replace("\\", "\\\\") + "::bytea"
        case UUID():
            return f"'{value.hex}'::uuid"
        case date():
            return f"'{value}'::{'timestamptz' if isinstance(value, datetime) else 'date'}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _escape(byte: re.Match[bytes]) -> bytes:
    return rb"\\" if byte[0] == b"\\" else rb"\%03o" % ord(byte[0])


def choices(values: Sequence[Any]) -> str:
    """An array of texts or of integers."""
    if isinstance(values[0], str):
        return constant("{" + ",".join(map(_element, values)) + "}")
    bits = max((~value if value < 0 else value).bit_length() for value in values)
    return f"'{{{','.join(map(str, values))}}}'::int{2 if bits < 16 else 4 if bits < 32 else 8}[]"


def _element(value: str) -> str:
    if not re.search(r'\A\Z|["{},\\\s]|\Anull\Z', value, re.ASCII | re.IGNORECASE):
        return value
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'
