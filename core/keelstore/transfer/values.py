"""Converting what a file or another program holds to one field's declared type."""

import base64
import enum
import re
import reprlib
import sys
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID

import msgspec

from keelstore import InvalidValue, Table
from keelstore.transfer import spellings
from keelstore.transfer.errors import TransferError, Unreadable
from keelstore.transfer.spellings import Reading
from keelstore.transfer.tables import loosely


class Medium(enum.Enum):
    """Where values come from, which decides what a text means."""

    CSV = enum.auto()
    #: Saved where the decimal mark is a comma, so 1.234 may be over a thousand.
    SEMICOLON_CSV = enum.auto()
    JSON = enum.auto()
    DATABASE = enum.auto()


#: No number or time needs more characters, and some patterns are slow on very many.
_LONGEST_SPELLING = 400
_PAST_MICROSECONDS = re.compile(r"[.,]\d{6}0*[1-9]")
_THREE_PLACES = re.compile(r"^ *[+-]?[1-9]\d{0,2}\.\d{3} *$", re.MULTILINE)
_DECIMAL_COMMA = re.compile(r",(\d\d?|\d{4,}) *$|\.\d{3},", re.MULTILINE)
#: Only words match loosely, since that would make 1 of -1.
_WORD = re.compile(r"\s*[^\W\d].{0,400}", re.DOTALL).fullmatch
_AwareDatetime = Annotated[datetime, msgspec.Meta(tz=True)]


class Converter:
    def __init__(
        self, table: Table, name: str, reading: Reading, medium: Medium, notes: set[str]
    ) -> None:
        self._field = field = table.fields[name]
        self._kind = kind = field.column.kind
        self._reading = reading
        self._medium = medium
        self._notes = notes
        self._trust_point = medium is not Medium.SEMICOLON_CSV and kind != "int"
        self._relied_on_point = ""
        self._convert: Callable[[Any], Any] = getattr(self, f"_{kind}")
        self._members = {c: field.read(c) if field.read else c for c in field.column.choices}

    def one(self, value: Any) -> Any:
        """A value other than None as the field's type. Raises `InvalidValue` otherwise."""
        try:
            return self._member(value) if self._members else self._convert(value)
        except Unreadable as problem:
            shown = reprlib.repr(value) if isinstance(value, str | dict | list) else value
            name = self._field.name
            raise InvalidValue(name, f"`{name}`: {shown!s:.60} {problem}.") from None

    def many(self, values: Sequence[Any], types: set[type]) -> Sequence[Any] | None:
        """What `one` gives for each, if all are plain enough to convert at once."""
        kind = self._kind
        with suppress(ValueError, KeyError, RecursionError, InvalidValue, msgspec.MsgspecError):
            if self._members:
                plain = types == {kind.type}
                return list(map(self._members.__getitem__, values)) if plain else None
            if kind == "json":
                is_ready = self._field.is_plain_document and types <= {dict, list}
                return values if is_ready else list(map(self._json, values))
            if types == {kind.type} and kind != "datetime":
                return values
            if types == {int} and kind == "bool":
                return msgspec.convert(values, list[bool], strict=False)
            if types == {str} and self._is_plain("\n".join(values)):
                target = _AwareDatetime if kind == "datetime" else kind.type
                strict = kind not in ("int", "float", "bool")
                return msgspec.convert(values, list[target], strict=strict)  # type: ignore[valid-type]
        return None

    def _is_plain(self, texts: str) -> bool:
        """Whether msgspec, which rounds and knows of no options, cannot misread these."""
        reading = self._reading
        if self._kind in ("float", "decimal") and not reading.decimal_mark:
            self._weigh_points(texts)
        if self._kind in ("date", "datetime"):
            return not (reading.date_formats or _PAST_MICROSECONDS.search(texts))
        if self._kind in ("int", "float"):
            has_decimals = self._trust_point and reading.decimal_mark != ","
            return not re.search("[nN]" if has_decimals else "[.eEnN]", texts)
        return self._kind in ("bool", "uuid")

    def _weigh_points(self, texts: str) -> None:
        """Beside 12,5 a point may well group thousands, even in rows that are already read."""
        if self._relied_on_point and _DECIMAL_COMMA.search(texts):
            raise TransferError(
                f"`{self._field.name}` has decimal commas after values such "
                f"as {self._relied_on_point}. Pass `--decimal-mark` with `.` or `,`."
            )
        self._trust_point &= "," not in texts
        if (
            self._trust_point
            and not self._relied_on_point
            and (found := _THREE_PLACES.search(texts))
        ):
            self._relied_on_point = found[0].strip()

    def _member(self, value: Any) -> Any:
        with suppress(Unreadable, KeyError):
            return self._members[self._convert(value)]
        if isinstance(self._field.hint, enum.EnumType):
            # An enum's `_missing_` may know other names.
            with suppress(ValueError, TypeError):
                return self._field.hint(_spelling(value, "text"))
        if isinstance(value, str) and _WORD(value):
            names = [(str(choice), member) for choice, member in self._members.items()]
            names += [(m.name, m) for m in self._members.values() if isinstance(m, enum.Enum)]
            if len(alike := {m for name, m in names if loosely(name) == loosely(value)}) == 1:
                return alike.pop()
        raise Unreadable(f"is not one of {', '.join(map(str, self._members))}")

    def _text(self, value: Any) -> str:
        if self._medium is Medium.DATABASE and type(value) in (int, UUID, Decimal):
            return str(value)
        return _expect_text(value, "text. Put it in quotes")

    def _number(self, value: Any) -> Decimal:
        if type(value) in (int, Decimal):
            return Decimal(value)
        if type(value) is not float:
            text = _spelling(value, "a number")
            return spellings.number(text, self._reading.decimal_mark, self._trust_point)
        if abs(value) >= 10 ** (sys.float_info.dig - self._field.column.scale):
            raise Unreadable("is so large a float that it may have lost digits. Write it as text")
        return Decimal(repr(value))

    def _int(self, value: Any) -> int:
        number = self._number(value)
        if not number.is_finite() or number != number.to_integral_value():
            raise Unreadable("is not a whole number")
        return int(number)

    def _float(self, value: Any) -> float:
        return value if type(value) in (int, float) else float(self._number(value))

    _decimal = _number

    def _bool(self, value: Any) -> bool:
        if value in (b"\0", b"\1"):
            return bool(value[0])
        return spellings.truth(_spelling(str(value), "true or false"))

    def _bytes(self, value: Any) -> bytes:
        if isinstance(value, bytes | memoryview):
            return bytes(value)
        text = _expect_text(value, "bytes")
        if self._medium is Medium.DATABASE:
            return text.encode()
        with suppress(ValueError):
            return base64.b64decode(text.strip(), validate=True)
        raise Unreadable("is not base64")

    def _uuid(self, value: Any) -> UUID:
        with suppress(ValueError):
            return UUID(bytes=value) if type(value) is bytes else UUID(str(value).strip())
        raise Unreadable("is not a UUID")

    def _moment(self, value: Any) -> datetime:
        if isinstance(value, date):
            return value if isinstance(value, datetime) else datetime.combine(value, time())
        text = _spelling(value, "a date. Write it as text, such as 2031-03-04")
        if _PAST_MICROSECONDS.search(text):
            self._notes.add(f"Some times in `{self._field.name}` were cut to whole microseconds.")
        return spellings.moment(text, self._reading.date_formats)

    def _date(self, value: Any) -> date:
        moment = self._moment(value)
        if moment.time() != time():
            raise Unreadable("has a time of day, and the field holds a date")
        return moment.date()

    def _datetime(self, value: Any) -> datetime:
        moment, zone = self._moment(value), self._reading.timezone
        if moment.tzinfo:
            return moment
        if zone is None:
            raise Unreadable("has no time zone. Pass `--timezone`, such as UTC or Europe/Paris")
        if zone is not UTC and zone.utcoffset(moment) != zone.utcoffset(moment.replace(fold=1)):
            self._notes.add(
                f"Some times in `{self._field.name}` fall in an hour that the clocks of {zone} "
                "repeated or skipped. They were given the offset from before the change."
            )
        return datetime.combine(moment, moment.time(), zone)

    def _json(self, value: Any) -> Any:
        read, is_any = self._field.read, self._field.hint is Any
        assert read
        is_text = isinstance(value, str | bytes) and not (is_any and self._medium is Medium.JSON)
        try:
            return read(value if is_text else msgspec.json.encode(value))
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise Unreadable(f"is not valid JSON ({error})") from None


def _expect_text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise Unreadable(f"is not {what}")
    return value


def _spelling(value: Any, what: str) -> str:
    """A text without padding, full-width forms or no-break spaces."""
    text = _expect_text(value, what).strip()
    if len(text) > _LONGEST_SPELLING:
        raise Unreadable(f"is not {what}")
    return unicodedata.normalize("NFKC", text)
