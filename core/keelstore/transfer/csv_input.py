"""Reading CSV as people save it."""

import csv
import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from keelstore import Table
from keelstore.transfer.cells import from_cell
from keelstore.transfer.errors import BadRow, TransferError
from keelstore.transfer.files import BATCH_CHARACTERS, BATCH_ROWS, LONGEST_ROW, TOO_LONG, Input
from keelstore.transfer.loading import Batch, Faults, required
from keelstore.transfer.spellings import Reading
from keelstore.transfer.tables import Names
from keelstore.transfer.values import Medium

_LINES_SEARCHED = 50


class CsvInput:
    def __init__(self, text: Input, table: Table, reading: Reading, notes: set[str]) -> None:
        # The module has no limit but this one, for the whole process, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
        self._text = text
        self._table = table
        self._names = Names(table)
        self._lines = text.lines()
        self._above, self._delimiter = self._find_header(reading.delimiter)
        if title := sum(bool(line.strip(" ,;\t\r\n")) for line in islice(self._lines, self._above)):
            notes.add(f"{text.name}: skipped {title} line(s) above the header.")
        first = next(self._lines)
        padded = first.count(self._delimiter) == first.count(f"{self._delimiter} ") > 0
        self._dialect: dict[str, Any] = {"delimiter": self._delimiter, "skipinitialspace": padded}
        self._header = next(csv.reader([first], **self._dialect))
        self._fields = self._match_header(reading.ignore_unknown, notes)
        self._unnamed = [n for n, name in enumerate(self._header) if not name.strip()]
        if reading.ignore_unknown:
            self._unnamed = []
        self.medium = Medium.SEMICOLON_CSV if self._delimiter == ";" else Medium.CSV
        self.preamble = self.as_text(self._header)

    def _find_header(self, delimiter: str | None) -> tuple[int, str]:
        """The line, and the way to split it, that names the most fields."""
        best, found = 0, (0, "")
        lines = islice(io.StringIO(self._text.head, newline=""), _LINES_SEARCHED)
        for above, line in enumerate(lines):
            for each in delimiter or ",;\t|":
                with suppress(csv.Error):
                    cells = next(csv.reader([line], delimiter=each, skipinitialspace=True))
                    if (named := len({*map(self._names.get, cells)} - {None})) > best:
                        best, found = named, (above, each)
        if not best:
            # A file that is one endless line should be told so.
            next(self._lines, None)
            raise TransferError(
                f"{self._text.name} has no header with fields of `{self._table.name}`, such as "
                f"{', '.join(islice(self._table.fields, 3))}. Add one, or check `--delimiter`, "
                "`--encoding` and `--format`."
            )
        return found

    def _match_header(self, ignore_unknown: bool, notes: set[str]) -> dict[str, int]:
        fields: dict[str, int] = {}
        for position, name in enumerate(self._header):
            if (field := self._names.get(name)) is None:
                if name.strip():
                    self._leave_out(name, ignore_unknown, notes)
            elif fields.setdefault(field, position) != position:
                raise self._bad_header(field, f"Two columns name `{field}`. Remove one.")
        for field in required(self._table):
            if field not in fields:
                raise self._bad_header(field, f"`{field}` is required, and has no column.")
        return fields

    def _leave_out(self, name: str, ignore_unknown: bool, notes: set[str]) -> None:
        if not ignore_unknown:
            raise self._bad_header(name, self._names.refusal(name))
        notes.add(f"Left out `{name}`.")

    def _bad_header(self, field: str, cause: str) -> BadRow:
        return BadRow(self._text.name, self._above + 1, field, cause)

    def batches(self) -> Iterator[Batch]:
        text, reader = self._text, csv.reader(self._lines, strict=True, **self._dialect)
        start = line = self._above + 2
        lines: list[int] = []
        rows: list[list[str]] = []
        full = text.consumed + BATCH_CHARACTERS
        try:
            for cells in reader:
                if cells and (cells[0].strip() or "".join(cells).strip()):
                    lines.append(line)
                    rows.append(cells)
                line = start + reader.line_num
                if rows and (len(rows) == BATCH_ROWS or text.consumed > full):
                    yield self._batch(lines, rows)
                    lines, rows, full = [], [], text.consumed + BATCH_CHARACTERS
        except csv.Error as error:
            cause = f"The quotes of this row do not pair up ({error})."
            raise BadRow(text.name, line, None, TOO_LONG if "limit" in cause else cause) from error
        if rows:
            yield self._batch(lines, rows)

    def _batch(self, lines: list[int], rows: list[list[str]]) -> Batch:
        batch, width = Batch(lines, rows, {}), len(self._header)
        if self._unnamed or set(map(len, rows)) != {width}:
            rows = [self._fitted(row, n, batch.faults) for n, row in enumerate(rows)]
        columns = list(zip(*rows, strict=True))
        for name, position in self._fields.items():
            batch.columns[name] = self._values(name, columns[position])
        return batch

    def _fitted(self, row: list[str], position: int, faults: Faults) -> list[str]:
        width = len(self._header)
        cells = row + [""] * (width - len(row))
        if len(row) > width or len(row) <= max(self._fields.values()):
            faults[position] = TransferError(
                f"This row has {len(row)} cells, and the header has {width}. "
                f"A value with {self._delimiter!r} in it needs quotes."
            )
        elif stray := [n + 1 for n in self._unnamed if cells[n].strip()]:
            faults[position] = TransferError(
                f"Column {stray[0]} has a value but no name. Name it, or pass `--ignore-unknown`."
            )
        return cells[:width]

    def _values(self, name: str, cells: Sequence[str]) -> Sequence[str | None]:
        if self._table.fields[name].column.kind not in ("text", "bytes"):
            return [cell.strip() or None for cell in cells]
        return list(map(from_cell, cells)) if "" in cells or "'" in "".join(cells) else cells

    def fields_of(self, cells: Sequence[str]) -> Collection[str]:
        return self._fields

    def as_text(self, cells: Sequence[str]) -> str:
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=self._delimiter).writerow(cells)
        return buffer.getvalue()
