"""Converting what a file or another program holds to one field's declared type."""

import ast
import base64
import enum
import re
import reprlib
import sys
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID

import msgspec

from keelstore import InvalidValue, Table
from keelstore.transfer import documents, durations, spellings
from keelstore.transfer.conventions import TIMES, Conventions
from keelstore.transfer.errors import Unreadable
from keelstore.transfer.reading import Context, Medium
from keelstore.transfer.tables import loosely

_PAST_MICROSECONDS = re.compile(r"[.,]\d{6}0*[1-9]")
_HEX = re.compile(r"(0[xX]|\\x)?((?:[0-9a-fA-F]{2})*+)").fullmatch
_COUNT = re.compile(r"-?(\d+)(\.\d+)?").fullmatch
_NO_VALUE = re.compile(r"null|none|nan|nat|#?n/?a|\\N", re.IGNORECASE).fullmatch
_PYTHON_BYTES = re.compile(r"""b(['"])(?:(?!\1)[^\\]|\\[\\'nrtx])*+\1""").fullmatch
#: Only words match loosely, since that would make 1 of -1.
_WORD = re.compile(r"\s*[^\W\d].{0,400}", re.DOTALL).fullmatch
_AwareDatetime = Annotated[datetime, msgspec.Meta(tz=True)]


class Converter:
    def __init__(self, table: Table, name: str, context: Context) -> None:
        reading, medium, self._notes, self._may_be_export = context
        self._field = field = table.fields[name]
        self._kind = kind = field.column.type_name
        self._reading = reading
        self._medium = medium
        #: Whether a text is a document's value, rather than its JSON.
        self._is_parsed = field.hint is Any and medium in (Medium.JSON, Medium.LOG)
        self.conventions = Conventions(name, kind, context)
        self._convert: Callable[[Any], Any] = getattr(self, f"_{kind}")
        self._members = {c: field.read(c) if field.read else c for c in field.column.choices}

    def nulls(self) -> Sequence[str]:
        """The texts that mean no value. A file's reader knows if they were quoted, and so text."""
        nulls, choices = self._reading.nulls, self._field.column.choices
        if self._medium is not Medium.DATABASE and self._kind in ("text", "bytes"):
            return [null for null in nulls if choices and null not in choices]
        return () if self._is_parsed else nulls

    def one(self, value: Any) -> Any:
        """A value other than None as the field's type. Raises `InvalidValue` otherwise."""
        try:
            return self._member(value) if self._members else self._convert(value)
        except Unreadable as problem:
            shown = reprlib.repr(value) if isinstance(value, str | dict | list) else value
            if isinstance(value, str) and _NO_VALUE(value):
                problem = Unreadable(
                    f"{problem}. For no value, leave it out", f"`--null '{value}'`"
                )
            name, advice = self._field.name, self._medium.advice(problem)
            raise InvalidValue(name, f"`{name}`: {shown!s:.60} {advice}.") from None

    def many(self, values: Sequence[Any], types: set[type]) -> Sequence[Any] | None:
        """What `one` gives for each, if all are plain enough to convert at once."""
        kind = self._kind
        cls = timedelta if kind == "timedelta" else self._field.column.kind.type
        with suppress(ValueError, KeyError, RecursionError, InvalidValue, msgspec.MsgspecError):
            if self._members:
                plain = types == {cls}
                return list(map(self._members.__getitem__, values)) if plain else None
            if kind == "json":
                return self._documents(values, types)
            if types == {cls} and kind != "datetime":
                return values
            if types == {int} and kind == "bool":
                return msgspec.convert(values, list[bool], strict=False)
            if types == {str} and self._is_plain("\n".join(values)):
                target = _AwareDatetime if kind == "datetime" else cls
                strict = kind not in ("int", "float", "bool")
                return msgspec.convert(values, list[target], strict=strict)  # type: ignore[valid-type]
        return None

    def _documents(self, values: Sequence[Any], types: set[type]) -> Sequence[Any]:
        if self._field.is_plain_document:
            if types <= {dict, list}:
                return values
            if types == {str} and not self._is_parsed:
                found = list(map(msgspec.json.decode, values))
                if not documents.may_repeat_keys("".join(values), found):
                    return found
        return list(map(self._json, values))

    def _is_plain(self, texts: str) -> bool:
        """Whether msgspec, which rounds and knows of no options, cannot misread these."""
        reading = self._reading
        if self._kind in TIMES:
            return not (reading.date_formats or _PAST_MICROSECONDS.search(texts))
        if self._kind == "timedelta":
            return not _PAST_MICROSECONDS.search(texts)
        if self._kind in ("int", "float"):
            mark = reading.decimal_mark or self.conventions.likely_mark(".")
            has_decimals = self._kind == "float" and mark == "."
            return not re.search("[nN]" if has_decimals else "[.eEnN]", texts)
        return self._kind in ("bool", "uuid")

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
        if self._medium is not Medium.DATABASE:
            return _expect_text(value, "text. Put it in quotes")
        if type(value) in (int, UUID, Decimal):
            return str(value)
        return _expect_text(value, "text. Store it as text")

    def _number(self, value: Any) -> Decimal:
        if type(value) in (int, Decimal):
            return Decimal(value)
        if type(value) is not float:
            text = _spelling(value, "a number")
            return spellings.number(
                text, self._reading.decimal_mark, self.conventions.likely_mark(text)
            )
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
        text = text.strip()
        if (digits := _HEX(text)) and self._is_hex(text, digits[1]):
            return bytes.fromhex(digits[2])
        if self._reading.binary == "hex":
            raise Unreadable("is not pairs of hex digits")
        with suppress(ValueError, SyntaxError):
            if text.startswith("\\x"):
                return bytes.fromhex(text[2:])
            if _PYTHON_BYTES(text):
                return bytes(ast.literal_eval(text))
            # In MySQL's text format, what looks like base64 is the bytes themselves.
            if self._medium is not Medium.DUMP:
                return base64.b64decode(text, validate=True)
        choices = "" if self._medium is Medium.DUMP else "base64, or "
        raise Unreadable(f"is not {choices}hex digits after `\\x`", "`--binary hex`" * bool(digits))

    def _is_hex(self, text: str, prefix: str | None) -> bool:
        """Whether what can be read as hex digits is meant so."""
        if not text or prefix == "\\x" or self._reading.binary == "hex":
            return True
        if self._reading.binary or self._medium is Medium.DUMP:
            return False
        # Base64 comes in fours.
        if len(text) % 4:
            return bool(prefix)
        if prefix and not self._may_be_export:
            raise Unreadable(
                "may be hex or base64. Write hex after `\\x`", "`--binary` with `hex` or `base64`"
            )
        self._notes.add(
            f"Some values of `{self._field.name}` look like hex, and were read as base64. "
            "If they are hex, pass `--binary hex`."
        )
        return False

    def _uuid(self, value: Any) -> UUID:
        with suppress(ValueError):
            return UUID(bytes=value) if type(value) is bytes else UUID(str(value).strip())
        raise Unreadable("is not a UUID")

    def _moment(self, value: Any) -> datetime:
        if isinstance(value, date):
            return value if isinstance(value, datetime) else datetime.combine(value, time())
        unit, is_number = self._reading.epoch, type(value) in (int, float, Decimal)
        text = str(value) if is_number else _spelling(value, "a date. Write it as 2031-03-04")
        count = _COUNT(text)
        if count and unit:
            moment, is_cut = spellings.since_1970(text, unit)
        elif is_number or (
            count and len(count[1]) > len("20310304") and not self._reading.date_formats
        ):
            raise Unreadable(
                "is a number, not a date. Write it as text, such as 2031-03-04",
                "`--epoch` with its unit since 1970: s, ms (as from pandas), us or ns",
            )
        else:
            moment = spellings.moment(text, self._reading.date_formats, self.conventions.way)
            is_cut = bool(_PAST_MICROSECONDS.search(text))
        if is_cut:
            self._notes.add(f"Some times in `{self._field.name}` were cut to whole microseconds.")
        return moment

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
            raise Unreadable(
                "has no time zone. Add one, such as Z or +01:00",
                "`--timezone`, such as UTC or Europe/Paris",
            )
        side = self._reading.clock_change
        if zone is UTC or side or zone.utcoffset(moment) == zone.utcoffset(moment.replace(fold=1)):
            return moment.replace(tzinfo=zone, fold=int(side == "after"))
        offsets = [f"{moment.replace(tzinfo=zone, fold=fold):%z}" for fold in (0, 1)]
        raise Unreadable(
            f"is a time that the clocks of {zone} repeated or skipped. Add {' or '.join(offsets)}",
            "`--clock-change` with `before` or `after`",
        )

    def _timedelta(self, value: Any) -> timedelta:
        if isinstance(value, timedelta):
            return value
        is_number = type(value) in (int, float, Decimal)
        text = f"{Decimal(str(value)):f}" if is_number else _spelling(value, durations.EXPECTED)
        if _COUNT(text):
            if not self._reading.epoch:
                raise Unreadable(
                    "has no unit. Add one, as in 90s or 250ms", "`--epoch` with s, ms, us or ns"
                )
            text += self._reading.epoch
        length, is_cut = durations.duration(text)
        if is_cut:
            self._notes.add(
                f"Some durations in `{self._field.name}` were cut to whole microseconds."
            )
        return length

    def _json(self, value: Any) -> Any:
        read = self._field.read
        assert read
        try:
            if self._is_parsed or not isinstance(value, str | bytes):
                return read(msgspec.json.encode(value))
            text = value if isinstance(value, str) else value.decode()
            document = documents.decoded(text, self._reading.nulls)
            is_ready = self._field.is_plain_document
            return document if is_ready else read(msgspec.json.encode(document))
        except Unreadable:
            raise
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise Unreadable(f"is not valid JSON ({error})") from None


def _expect_text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise Unreadable(f"is not {what}")
    return value


def _spelling(value: Any, what: str) -> str:
    """A text without padding, full-width forms or no-break spaces."""
    text = _expect_text(value, what).strip()
    if len(text) > spellings.LONGEST:
        raise Unreadable(f"is not {what}")
    return unicodedata.normalize("NFKC", text)
