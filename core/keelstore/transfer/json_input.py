"""Reading objects from JSON Lines, or from a JSON array of any length."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import chain, islice, repeat
from typing import Any, TypeAlias

import msgspec

from keelstore import InvalidValue, Table
from keelstore.transfer import documents
from keelstore.transfer.errors import BadRow, TransferError, Unreadable
from keelstore.transfer.files import BATCH_CHARACTERS, LONGEST_ROW, TOO_LONG, Input, in_batches
from keelstore.transfer.loading import ABSENT, Batch, Faults
from keelstore.transfer.reading import Medium, Reading
from keelstore.transfer.tables import Names, is_row_number

#: Reshapes an object to a table's fields, or returns None if it is not meant for that table.
Reshape: TypeAlias = Callable[[dict[str, Any]], dict[str, Any] | None]

_decode = msgspec.json.Decoder(dict[str, Any]).decode
_decode_columns = msgspec.json.Decoder(dict[str, dict[str, msgspec.Raw]]).decode
_UP_TO_BRACKET = re.compile(r'(?:[^"{}\[\]]++|"(?:[^"\\]++|\\.)*+")*+([{}\[\]])', re.DOTALL).match
_BETWEEN_OBJECTS = " \t\r\n,"


def _in_lines(text: Input) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in text.lines() if not line.isspace())


def _in_array(text: Input) -> Iterator[tuple[int, str]]:
    """Cuts out each object by its brackets, since msgspec parses only whole documents."""
    held, line, arrays = text.head, 1, 0
    not_objects = "Expected an array of objects, and this is something else, or is cut short."
    while True:
        start = end = depth = 0
        while found := _UP_TO_BRACKET(held, end):
            bracket, end = found[1], found.end()
            if depth == 0:
                gap = held[start : end - 1]
                line += gap.count("\n")
                arrays += {"[": 1, "]": -1}.get(bracket, 0)
                if gap.strip(_BETWEEN_OBJECTS) or bracket == "}" or arrays not in (0, 1):
                    raise BadRow(text.name, line, None, not_objects)
                depth = int(bracket == "{")
                start = end - depth
            elif (depth := depth + (1 if bracket in "{[" else -1)) == 0:
                yield line, held[start:end]
                line += held.count("\n", start, end)
                start = end
        held = held[start:]
        if len(held) >= LONGEST_ROW:
            raise BadRow(text.name, line, None, TOO_LONG)
        if not (more := text.stream.read(max(BATCH_CHARACTERS, len(held)))):
            break
        held += more
    if arrays or held.strip(_BETWEEN_OBJECTS):
        raise BadRow(text.name, line, None, not_objects)


class JsonInput:
    preamble = ""
    may_be_export = True
    layout: object = "json"

    def __init__(
        self, text: Input, table: Table, reading: Reading, notes: set[str], reshape: Reshape | None
    ) -> None:
        self.name = text.name
        self.medium = Medium.LOG if reshape else Medium.JSON
        self._objects = _in_array(text) if reading.format == "json" else _in_lines(text)
        self._table = table
        self._nulls = reading.nulls
        self._names = Names(table)
        self._ignore_unknown = reading.ignore_unknown
        self._notes = notes
        self._reshape = reshape

    def batches(self) -> Iterator[Batch]:
        objects: Iterator[tuple[Any, str]] = self._objects
        if not self._reshape:
            objects = chain.from_iterable(chain(map(self._as_rows, islice(objects, 1)), [objects]))
        for places, texts in in_batches(objects):
            records = self._records(texts)
            if reshape := self._reshape:
                records = [reshape(r) if isinstance(r, dict) else r for r in records]
                kept = [n for n, record in enumerate(records) if record is not None]
                places, texts, records = (
                    [all_[n] for n in kept] for all_ in (places, texts, records)
                )
            faults: Faults = {n: r for n, r in enumerate(records) if isinstance(r, TransferError)}
            for n in faults:
                records[n] = {}
            yield Batch(places, texts, self._columns(records, faults), faults)

    def _records(self, texts: list[str]) -> list[Any]:
        """Each text's object, or else why it has none."""
        with suppress(ValueError, msgspec.DecodeError, RecursionError):
            records = list(map(_decode, texts))
            if not documents.may_repeat_keys("".join(texts), records):
                return records
        return list(map(self._record, texts))

    def _record(self, text: str) -> dict[str, Any] | TransferError:
        try:
            if documents.may_repeat_keys(text, record := self._decode(text)):
                documents.refuse_repeated_keys(text)
        except Unreadable as problem:
            return TransferError(f"This row {self.medium.advice(problem)}.")
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            return TransferError(f"Not a JSON object: {error}.")
        return record

    def _decode(self, text: str) -> dict[str, Any]:
        try:
            return _decode(text)
        except msgspec.DecodeError:
            if not text.lstrip().startswith("{"):
                raise
        return _decode(documents.finite(text, self._nulls))

    def _as_rows(self, first: tuple[Any, str]) -> Iterator[tuple[Any, str]]:
        """By default pandas writes one object of columns, each with its values by row label."""
        try:
            columns = _decode_columns(first[1])
        except (ValueError, msgspec.DecodeError, RecursionError):
            columns = {}
        fields = set(filter(None, map(self._names.get, columns)))
        # Only where it cannot be a row, in which nothing but a document holds an object.
        is_row = all(self._table.fields[name].column.kind == "json" for name in fields)
        if is_row or isinstance(self._record(first[1]), TransferError):
            yield first
            return
        labels = list(dict.fromkeys(chain.from_iterable(columns.values())))
        if labels and not (self._ignore_unknown or is_row_number(self._table, fields, labels[0])):
            raise TransferError(
                f"The rows have labels such as `{labels[0]:.60}`, which no field would hold. In "
                "pandas, call `reset_index()` first, or pass `--ignore-unknown` to leave them out."
            )
        for label in labels:
            row = {name: column[label] for name, column in columns.items() if label in column}
            yield f"row {label:.60}", msgspec.json.encode(row).decode()

    def _columns(self, records: list[Any], faults: Faults) -> dict[str, Any]:
        columns: dict[str, list[Any]] = {}
        unknown = set()
        for key in sorted(set().union(*records)):
            if (field := self._names.get(key)) is None:
                unknown.add(key)
            elif field not in columns:
                columns[field] = list(map(dict.get, records, repeat(key), repeat(ABSENT)))
            else:
                for n in (n for n, record in enumerate(records) if key in record):
                    if columns[field][n] is not ABSENT:
                        faults[n] = InvalidValue(field, f"Two keys name `{field}`. Remove one.")
                    columns[field][n] = records[n][key]
        if self._ignore_unknown:
            self._notes.update(f"Left out `{key}`." for key in unknown)
        elif unknown:
            for n, record in enumerate(records):
                if strays := record.keys() & unknown:
                    faults[n] = InvalidValue(min(strays), self._names.refusal(min(strays)))
        if unknown and len(records) == 1 and (orient := self._orient(records[0], unknown)):
            faults[0] = TransferError(
                f'This is a whole table, as from pandas\' `to_json(orient="{orient}")`. '
                'Write it with `orient="records"`.'
            )
        return columns

    def _orient(self, record: dict[str, Any], unknown: set[str]) -> str | None:
        """Which of pandas' layouts an object has, of those that are not read."""
        if isinstance(record.get("data"), list):
            if "columns" in unknown and record.keys() <= {"columns", "index", "data"}:
                return "split"
            if "schema" in unknown and len(record) == 2:
                return "table"
        rows = (isinstance(row, dict) and any(map(self._names.get, row)) for row in record.values())
        return "index" if record.keys() == unknown and all(rows) else None

    def fields_of(self, text: str) -> Collection[str]:
        record = self._decode(text)
        keys = (self._reshape(record) or {}) if self._reshape else record
        return {field for key in keys if (field := self._names.get(key))}

    def as_text(self, text: str) -> str:
        return re.sub(r"[\r\n]+", " ", text.strip()) + "\n"
