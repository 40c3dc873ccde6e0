"""Importing files into a table."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeAlias

import attrs

from keelstore import Store, StoreError, Table
from keelstore.transfer import files as file_io
from keelstore.transfer import keys, retrying
from keelstore.transfer.csv_input import CsvInput
from keelstore.transfer.errors import BadRow, TransferError
from keelstore.transfer.files import File, Input
from keelstore.transfer.json_input import JsonInput, Reshape, in_array, in_lines
from keelstore.transfer.loading import Loader, Row
from keelstore.transfer.merging import Merge
from keelstore.transfer.reading import Reading
from keelstore.transfer.tables import Progress, find_table
from keelstore.transfer.trees import ParentsFirst
from keelstore.transfer.writing import bad_row, write_sound

#: Stores entities in the block that is open, and returns how many were new.
Write: TypeAlias = Callable[[list[Any]], int]


@attrs.define
class Imported:
    new: int = 0
    #: Rows that were stored already, and so were skipped or overwritten.
    duplicate: int = 0
    refused: int = 0
    #: Whatever was left out or assumed.
    notes: set[str] = attrs.Factory(set)
    #: Of the skipped rows, those with other values than the stored ones.
    differing: int = attrs.field(default=0, eq=False)


def import_files(
    store: Store,
    table: str | type[Any],
    files: File | Iterable[File],
    reading: Reading | None = None,
    *,
    upsert: bool = False,
    on: Sequence[str] = (),
    rejects: File | None = None,
    refused: Callable[[BadRow], object] | None = None,
    progress: Progress | None = None,
    reshape: Reshape | None = None,
    write: Write | None = None,
) -> Imported:
    """Import JSON Lines, JSON or CSV, in one transaction.

    The first bad row raises `BadRow` and nothing is written, unless there is a `rejects` file
    to keep such rows or a `refused` function to hear of them. `reshape` and `write` fit a log
    of another program to the table.
    """
    found, reading = find_table(store.schemas, table), reading or Reading()
    sources = file_io.listed(files)
    _refuse_overwriting(sources, rejects)
    file_io.refuse_database(store, rejects)
    with store.transaction() as tx, ExitStack() as stack:
        # Comparing would show rows to `reshape` again, and that may be counting them.
        merge = Merge(tx, found, upsert, [on] if isinstance(on, str) else on, compares=not reshape)
        job = _Import(tx, found, reading, merge, write, reshape, refused, progress)
        if rejects is not None:
            job.rejects = stack.enter_context(
                file_io.created(rejects, reading.encoding, reading.errors)
            )
        for source in sources:
            with file_io.opened(source, reading.encoding, reading.errors) as text:
                job.read(text)
    job.report.differing = merge.differing
    if rejects is not None and job.report.refused:
        job.report.notes.update(retrying.advice(reading, job.conventions))
    if job.report.refused or (on and job.report.duplicate):
        # A new row must not take the key of one that is mended and imported later.
        try:
            keys.skip_keys(store, found, job.last_key, job.report.notes)
        except StoreError as error:
            # The rows are committed, so this is no failure of the import.
            job.report.notes.add(str(error))
    return job.report


def _refuse_overwriting(sources: Iterable[File], rejects: File | None) -> None:
    paths = {Path(file).resolve() for file in sources if isinstance(file, str | os.PathLike)}
    if isinstance(rejects, str | os.PathLike) and Path(rejects).resolve() in paths:
        raise TransferError("The rejects would overwrite a file being imported. Name another.")


def _format_of(text: Input) -> str:
    """The content counts for more than the name: a file of rejects may have any."""
    start, named = text.head.lstrip(), file_io.format_by_name(text.name)
    if re.match(r"\[\s*[{\]]|\{\s*\n", start) or (named == "json" and start.startswith("[")):
        return "json"
    if start[:1] in ("{", "") or (named in ("json", "jsonl") and re.search(r"(?m)^[{\[]", start)):
        return "jsonl"
    return "csv"


@attrs.define
class _Import:
    tx: Store
    table: Table
    reading: Reading
    merge: Merge
    write: Write | None
    reshape: Reshape | None
    refused: Callable[[BadRow], object] | None
    progress: Progress | None
    rejects: IO[str] | None = None
    report: Imported = attrs.Factory(Imported)
    #: That of the file whose header the rejects have been given.
    layout: object = None
    last_key: int = 0
    #: The decimal marks and date formats that were settled in files with refused rows.
    conventions: set[tuple[str, str]] = attrs.Factory(set)

    def read(self, text: Input) -> None:
        table, reading, notes = self.table, self.reading, self.report.notes
        source: CsvInput | JsonInput
        if not text.head.strip():
            notes.add(f"{text.name} is empty.")
        if (format_ := reading.format or _format_of(text)) == "csv":
            source = CsvInput(text, table, reading, notes)
        else:
            objects = in_array(text) if format_ == "json" else in_lines(text)
            source = JsonInput(objects, table, reading, notes, self.reshape)
        loader = Loader(table, reading, source.medium, notes, source.may_be_export)
        tree, refused = ParentsFirst(self.tx, table), self.report.refused
        for batch in loader.settled(source.batches()):
            rows, bad = loader.load(batch)
            self._store(text.name, source, tree.ready(rows), bad)
        circles = tree.finish(partial(self._write, source))
        self.report.new += circles.new
        self.report.duplicate += circles.written - circles.new
        self._store(text.name, source, circles.rest, circles.bad)
        self.last_key = max(self.last_key, loader.last_key)
        if self.report.refused > refused:
            self.conventions |= loader.conventions()

    def _write(self, source: CsvInput | JsonInput, rows: Sequence[Row]) -> int:
        if self.write:
            return self.write([row[0] for row in rows])
        return self.merge(rows, source.fields_of)

    def _store(
        self, name: str, source: CsvInput | JsonInput, rows: list[Row], bad: list[Row]
    ) -> None:
        report, carry_on = self.report, self.rejects or self.refused

        def write(rows: Sequence[Row]) -> None:
            new = self._write(source, rows)
            report.new += new
            report.duplicate += len(rows) - new

        for row in write_sound(self.tx, write, rows):
            bad.append(row)
            if not carry_on:
                break
        for error, line, original in sorted(bad, key=lambda row: (len(str(row[1])), str(row[1]))):
            refusal = bad_row(name, self.table, error, line)
            if not carry_on:
                raise refusal
            report.refused += 1
            if self.rejects:
                self._keep(self.rejects, name, source, original)
            if self.refused:
                self.refused(refusal)
        if self.progress:
            self.progress(self.table.name, report.new + report.duplicate + report.refused)

    def _keep(self, rejects: IO[str], name: str, source: CsvInput | JsonInput, row: str) -> None:
        if self.layout is None:
            self.layout = source.layout
            rejects.write(source.preamble)
        if source.layout != self.layout:
            raise TransferError(
                f"{name} has another format or header than the files before it, so one file "
                "cannot hold the rejects of both. Import it by itself."
            )
        rejects.write(source.as_text(row))
