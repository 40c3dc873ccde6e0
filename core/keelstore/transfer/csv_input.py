"""Reading CSV as people save it."""

import io
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from keelstore import Table
from keelstore.transfer.cells import QUOTED_EMPTY, QuotedText, from_cell
from keelstore.transfer.errors import BadRow, TransferError, Unreadable
from keelstore.transfer.files import Input, in_batches
from keelstore.transfer.loading import Batch, Faults, required
from keelstore.transfer.reading import Medium, Reading
from keelstore.transfer.records import Escaped, Quoted, Record
from keelstore.transfer.tables import Names, is_row_number

_LINES_SEARCHED = 50
_MEDIA = {",": Medium.COMMA_CSV, ";": Medium.SEMICOLON_CSV}
_IF_DUMP = "If this is the text format of Postgres or MySQL, pass `--backslashes escapes`."


class CsvInput:
    def __init__(self, text: Input, table: Table, reading: Reading, notes: set[str]) -> None:
        self._notes = notes
        self._reading = reading
        self.name = text.name
        self._table = table
        self._names = Names(table)
        self._lines = text.lines()
        self._above, self._delimiter = self._find_header(text.head, reading.delimiter)
        *above, first = (line for _, line in islice(self._lines, self._above + 1))
        if title := sum(bool(line.strip(" ,;\t\r\n")) for line in above):
            notes.add(f"{text.name}: skipped {title} line(s) above the header.")
        padded = first.count(self._delimiter) == first.count(f"{self._delimiter} ") > 0
        self._quoted = quoted = Quoted(self._delimiter, padded, reading.nulls)
        try:
            _, self._header = quoted.read(first, iter(()))
        except Unreadable as problem:
            raise self._bad_header(None, str(problem)) from None
        self._fields = self._match_header()
        self._unnamed = [n for n, name in enumerate(self._header) if not name.strip()]
        if reading.ignore_unknown:
            self._unnamed = []
        self.medium = _MEDIA.get(self._delimiter, Medium.CSV)
        self._read: Callable[[str, Iterator[str]], Record] = quoted.read
        if reading.backslashes == "escapes":
            self.medium = Medium.DUMP
            self._read = Escaped(self._delimiter, first, self._note_quotes).read
        #: Whether it starts as the files of `export` do, which must import with no options.
        self.may_be_export = (
            not self._above
            and first in (delimiter.join(self._header) + "\r\n" for delimiter in ",\t")
            and set(self._header) <= table.fields.keys()
        )
        self._notes_escapes = not reading.backslashes
        self._refuses_escapes = not (
            reading.backslashes or self.may_be_export or "\\N" in reading.nulls
        )
        self._end = first[len(first.rstrip("\r\n")) :]
        self.preamble = first
        #: Equal for files whose rows can share one header.
        self.layout: object = self._header, self._delimiter, padded

    def _find_header(self, head: str, delimiter: str | None) -> tuple[int, str]:
        """The line, and the way to split it, that names the most fields."""
        best, found = 0, (0, "")
        lines = islice(io.StringIO(head, newline=""), _LINES_SEARCHED)
        for above, line in enumerate(lines):
            for each in delimiter or ",;\t|":
                with suppress(Unreadable):
                    _, cells = Quoted(each, padded=True).read(line, iter(()))
                    if (named := len({*map(self._names.get, cells)} - {None})) > best:
                        best, found = named, (above, each)
        if not best:
            # A file that is one endless line should be told so.
            next(self._lines, None)
            raise TransferError(
                f"{self.name} has no header with fields of `{self._table.name}`, such as "
                f"{', '.join(islice(self._table.fields, 3))}. Add one, or check `--delimiter`, "
                "`--encoding` and `--format`."
            )
        return found

    def _match_header(self) -> dict[str, int]:
        fields: dict[str, int] = {}
        for position, name in enumerate(self._header):
            if field := self._names.get(name):
                if fields.setdefault(field, position) != position:
                    raise self._bad_header(field, f"Two columns name `{field}`. Remove one.")
            elif name.strip():
                if not self._reading.ignore_unknown:
                    raise self._bad_header(name, self._names.refusal(name))
                self._notes.add(f"Left out `{name}`.")
        for field in required(self._table):
            if field not in fields:
                raise self._bad_header(field, f"`{field}` is required, and has no column.")
        return fields

    def _bad_header(self, field: str | None, cause: str) -> BadRow:
        return BadRow(self.name, self._above + 1, field, cause)

    def batches(self) -> Iterator[Batch]:
        for numbers, lines in in_batches(self._lines):
            columns = None
            if not (self._unnamed or self.medium is Medium.DUMP):
                columns = self._quoted.columns(lines, self._end or "\n", len(self._header))
            # A row that starts with an empty cell may be an empty row.
            if columns and all(map(str.strip, columns[0])):
                for number, line in zip(numbers, lines, strict=True):
                    if "\\" in line:
                        self._doubt_escapes(line, number)
                yield Batch(numbers, lines, self._by_field(columns))
            elif rows := list(self._rows(zip(numbers, lines, strict=True))):
                yield self._batch(*zip(*rows, strict=True))

    def _rows(self, lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str, list[str]]]:
        """The rows that start on these lines. The last may run on past them."""
        more = (line for _, line in chain(lines, self._lines))
        for number, line in lines:
            try:
                row, cells = self._read(line, more)
            except Unreadable as problem:
                cause = str(problem) if self._reading.backslashes else f"{problem} {_IF_DUMP}"
                raise BadRow(self.name, number, None, cause) from None
            if "\\" in row:
                self._doubt_escapes(row, number)
            if cells and (cells[0].strip() or self._has_value(row, cells)):
                yield number, row, cells

    def _has_value(self, row: str, cells: list[str]) -> bool:
        if self.medium is Medium.DUMP:
            return bool(row.strip("\r\n"))
        # A program that quotes every cell quotes those of an empty row too.
        quoted = sum(cell is QUOTED_EMPTY for cell in cells)
        is_lone = len(cells) == len(self._header) == quoted == 1
        return bool("".join(cells).strip()) or 0 < quoted < len(cells) or is_lone

    def _note_quotes(self) -> None:
        self._notes.add(
            f"{self.name}: quotes round a cell were removed, since MySQL adds them. "
            "Postgres does not: if it wrote this file, write it again with tabs."
        )

    def _doubt_escapes(self, row: str, line: int) -> None:
        if self._refuses_escapes and (cell := self._quoted.escaped_cell(row, likely=True)):
            raise BadRow(
                self.name,
                line,
                None,
                f"`{cell:.60}` looks like the text format of Postgres or MySQL. If it is, pass "
                "`--backslashes escapes`. If this is CSV in which `\\N` means no value, pass "
                "`--null '\\N'`. To store it as it is, pass `--backslashes literal`.",
            )
        if self._notes_escapes and self._quoted.escaped_cell(row, likely=False):
            self._notes_escapes = False
            self._notes.add(
                f"{self.name}: backslashes were kept as they are, first on line {line}. "
                f"{_IF_DUMP} If not, `--backslashes literal` says so."
            )

    def _batch(
        self, lines: Sequence[int], texts: Sequence[str], rows: Sequence[list[str]]
    ) -> Batch:
        faults: Faults = {}
        if self._unnamed[:1] == [0] and is_row_number(self._table, self._fields, rows[0][0]):
            self._notes.add(f"{self.name}: left out the first column, which numbers the rows.")
            del self._unnamed[0]
        if self._unnamed or set(map(len, rows)) != {len(self._header)}:
            rows = [self._fitted(row, n, faults) for n, row in enumerate(rows)]
        return Batch(lines, texts, self._by_field(list(zip(*rows, strict=True))), faults)

    def _by_field(self, columns: Sequence[Sequence[str]]) -> dict[str, Sequence[Any]]:
        return {name: self._values(name, columns[at]) for name, at in self._fields.items()}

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
        column = self._table.fields[name].column
        if column.kind not in ("text", "bytes"):
            return [cell.strip() or None for cell in cells]
        is_dump, nulls = self.medium is Medium.DUMP, {"", *self._reading.nulls}
        has_marks = not is_dump and self._reading.apostrophes != "literal" and "'" in "".join(cells)
        if not (is_dump or has_marks or self._reading.nulls) and all(cells):
            return cells
        # Alone on its line, None needs the quotes too, or the row would pass for an empty one.
        is_lone = len(self._header) == 1 and column.nullable
        if not is_dump and (is_lone or (column.choices and "" not in column.choices)):
            cells = [cell or "" for cell in cells]
        texts = [str(c) if type(c) is QuotedText else None if c in nulls else c for c in cells]
        return self._unmarked(name, texts) if has_marks else texts

    def _unmarked(self, name: str, texts: list[str | None]) -> list[str | None]:
        unmarked = [text and from_cell(text) for text in texts]
        if not (self.may_be_export or self._reading.apostrophes) and unmarked != texts:
            self._notes.add(
                f"{self.name}: in `{name}`, a leading apostrophe was removed as a "
                "spreadsheet's mark of text. To keep it, pass `--apostrophes literal`."
            )
        return unmarked

    def fields_of(self, row: str) -> Collection[str]:
        return self._fields

    def as_text(self, row: str) -> str:
        return row if row.endswith(self._end) else row.rstrip("\r\n") + self._end
