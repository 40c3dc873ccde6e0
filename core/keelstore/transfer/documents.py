"""What JSON's parser would pass over in silence, or refuse without naming the cause."""

import ast
import json
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import msgspec

from keelstore.transfer.errors import Unreadable

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
#: Skips texts, to find what Python and others write for a number that is not finite.
_NOT_FINITE = re.compile(r'"(?:[^"\\]++|\\.)*+"?|(NaN|-?Infinity)')
#: Only escapes that `repr` writes, since Python would warn of others, or read JSON's wrongly.
_PYTHON = re.compile(r"[{\[](?:[^\\]++|\\[\\'nrtxuU])*+").fullmatch


def decoded(text: str, nulls: Collection[str]) -> Any:
    """The document that a cell holds."""
    try:
        document = _decode(text)
    except msgspec.DecodeError:
        if (document := _from_python(text)) is not None:
            return document
        document = _decode(text := finite(text, nulls))
    if may_repeat_keys(text, document):
        refuse_repeated_keys(text)
    return document


def finite(text: str, nulls: Collection[str]) -> str:
    """JSON with a null for each NaN or Infinity, all of which must be among `nulls`."""

    def replace(found: re.Match[str]) -> str:
        if found[1] and found[1] not in nulls:
            raise Unreadable(
                f"has {found[1]}, and only finite numbers can be stored. Write null instead",
                f"`--null={found[1]}`",
            )
        return "null" if found[1] else found[0]

    return _NOT_FINITE.sub(replace, text)


def may_repeat_keys(text: str, decoded: Any) -> bool:
    """A quick test: a member that the parser dropped took a colon with it."""
    return text.count(":") != _encode(decoded).count(b":") or "\\u003" in text


def refuse_repeated_keys(text: str) -> None:
    json.loads(text, object_pairs_hook=_as_dict)


def _as_dict(members: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in members:
        if repr(found.setdefault(key, value)) != repr(value):
            raise Unreadable(f"has the key `{key[:80]}` twice, with two values. Remove one")
    return found


def _from_python(text: str) -> Any:
    """A dict or list that Python has printed, which is what pandas puts in a cell."""
    # Parsing takes a hundred times the text's size.
    if _PYTHON(text) and len(text) < 1_000_000:
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            value = ast.literal_eval(text)
            return value if _decode(_encode(value)) == value else None
    return None
