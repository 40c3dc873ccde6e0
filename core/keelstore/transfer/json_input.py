"""Reading objects from JSON Lines, or from a JSON array of any length."""

import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeAlias

import msgspec

from keelstore import InvalidValue, Table
from keelstore.transfer.errors import BadRow, TransferError
from keelstore.transfer.files import BATCH_CHARACTERS, BATCH_ROWS, LONGEST_ROW, TOO_LONG, Input
from keelstore.transfer.loading import ABSENT, Batch, Faults
from keelstore.transfer.spellings import Reading
from keelstore.transfer.tables import Names
from keelstore.transfer.values import Medium

#: Reshapes an object to a table's fields, or returns None if it is not meant for that table.
Reshape: TypeAlias = Callable[[dict[str, Any]], dict[str, Any] | None]

_decode = msgspec.json.Decoder(dict[str, Any]).decode
_UP_TO_BRACKET = re.compile(r'(?:[^"{}\[\]]++|"(?:[^"\\]++|\\.)*+")*+([{}\[\]])', re.DOTALL).match
_BETWEEN_OBJECTS = " \t\r\n,"


def in_lines(text: Input) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(text.lines(), 1) if not line.isspace())


def in_array(text: Input) -> Iterator[tuple[int, str]]:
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
    medium = Medium.JSON
    preamble = ""

    def __init__(
        self,
        objects: Iterator[tuple[int, str]],
        table: Table,
        reading: Reading,
        notes: set[str],
        reshape: Reshape | None,
    ) -> None:
        self._objects = objects
        self._names = Names(table)
        self._ignore_unknown = reading.ignore_unknown
        self._notes = notes
        self._reshape = reshape

    def batches(self) -> Iterator[Batch]:
        while True:
            lines: list[int] = []
            texts, records, size = [], [], 0
            faults: Faults = {}
            for line, text in self._objects:
                try:
                    record: dict[str, Any] | None = _decode(text)
                except (ValueError, msgspec.DecodeError, RecursionError) as error:
                    record, faults[len(lines)] = {}, TransferError(f"Not a JSON object: {error}.")
                else:
                    if self._reshape and (record := self._reshape(record)) is None:  # type: ignore[arg-type]
                        continue
                lines.append(line)
                texts.append(text)
                records.append(record)
                if (size := size + len(text)) > BATCH_CHARACTERS or len(lines) == BATCH_ROWS:
                    break
            if not lines:
                return
            yield Batch(lines, texts, self._columns(records, faults), faults)

    def _columns(self, records: list[Any], faults: Faults) -> dict[str, Any]:
        columns: dict[str, list[Any]] = {}
        unknown = set()
        for key in sorted(set().union(*records)):
            if (field := self._names.get(key)) is None:
                unknown.add(key)
            elif field not in columns:
                columns[field] = [record.get(key, ABSENT) for record in records]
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
        return columns

    def fields_of(self, text: str) -> Collection[str]:
        record = _decode(text)
        keys = (self._reshape(record) or {}) if self._reshape else record
        return {field for key in keys if (field := self._names.get(key))}

    def as_text(self, text: str) -> str:
        return re.sub(r"[\r\n]+", " ", text.strip()) + "\n"
