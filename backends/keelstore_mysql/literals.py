"""Values as SQL literals, which is how PyMySQL sends every one, and back from a result."""

from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

import msgspec
from pymysql.converters import escape_string

from keelstore.spi import Codec, Kind

_to_text = msgspec.to_builtins


def text(value: str) -> str:
    return f"'{escape_string(value)}'" if "'" in value or "\\" in value else f"'{value}'"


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
