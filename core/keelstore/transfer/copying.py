"""Copying a database to another, and proving that the two agree."""

import time
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from datetime import tzinfo
from functools import partial
from itertools import chain
from typing import Any

import attrs

import keelstore
from keelstore import Config, Plugins, Schema, Store
from keelstore.transfer import keys
from keelstore.transfer.digests import Digest, digest_of
from keelstore.transfer.errors import TransferError, bad_row
from keelstore.transfer.loading import Row
from keelstore.transfer.reading import Reading
from keelstore.transfer.sources import OwnTable, Source, match_tables, place_of, recorded_schemas
from keelstore.transfer.tables import Progress, require_all_known
from keelstore.transfer.writing import Counts, Writer

#: The seconds that a writer which the snapshot held up gets to try again. SQLite's try every 0.1.
_WRITERS_TURN = 0.25


@attrs.frozen
class CopiedTable:
    table: str
    rows: int
    digest: str
    #: False if the target already held exactly these rows.
    written: bool


@attrs.frozen
class Copied:
    tables: list[CopiedTable]
    #: Whatever was left behind, assumed or mended.
    notes: set[str]


def copy(
    source: Store | Config | str,
    target: Store | Config | str,
    schemas: Iterable[Schema | str] = (),
    *,
    timezone: tzinfo | None = None,
    reading: Reading | None = None,
    leave_behind: bool = False,
    progress: Progress | None = None,
) -> Copied:
    """Copy a snapshot of the source in one transaction, then read both again and compare.

    Without `schemas`, those of the target are copied, or else those of the source. `reading`
    and `timezone` settle the values of another program's tables.
    """
    reading = reading or Reading()
    reading = attrs.evolve(reading, timezone=timezone or reading.timezone)
    with ExitStack() as stack:
        wanted = schemas or _schemas_of(target) or _schemas_of(source)
        if not isinstance(source, Store):
            source = stack.enter_context(keelstore.open(source, schemas=(), read_only=True))
        chosen = list(map(Plugins().schema, wanted))
        recorded = recorded_schemas(source, chosen)
        chosen = chosen or list(map(Plugins().schema, recorded))
        if not chosen:
            raise TransferError("keelstore did not make the source. Name a `--schema` for it.")
        # A feed is copied as it is, and so keeps its positions.
        fed = {schema for schema in chosen if schema.feeds and schema.full_name in recorded}
        chosen = [schema.unrecorded() if schema in fed else schema for schema in chosen]
        # The source has these already, so opening them writes nothing.
        own = [schema for schema in chosen if schema.full_name in recorded]
        source = source.with_schemas(*own, migrate=False)
        require_all_known(source)
        notes: set[str] = set()
        tables, left = match_tables(source, chosen, reading, notes)
        if left and not leave_behind:
            raise TransferError(
                f"These tables and columns of the source would not be copied: {', '.join(left)}. "
                "Add a `--schema` that has them, or pass `--leave-behind`."
            )
        if left:
            notes.add(f"Left behind: {', '.join(left)}.")
        # Only now, so that a copy that is refused leaves no new database.
        if source.shared and _place(source) == _place(target):
            raise TransferError("The source and the target are one database, with one prefix.")
        if not isinstance(target, Store):
            target = stack.enter_context(keelstore.open(target, schemas=chosen))
        elif fed:
            target = target.with_schemas(*chosen, migrate=False)
        job = _Copy(source, target, tables, progress or (lambda *_: None), notes)
        return Copied(job.run(), notes)


def _place(database: Store | Config | str) -> object:
    config = database.config if isinstance(database, Store) else Config.of(database, {})
    url = config.url
    return url.hosts, config.resolve(url.path).resolve(), url.options.get("schema"), config.prefix


def _schemas_of(database: Store | Config | str) -> Sequence[Schema | str]:
    return () if isinstance(database, str) else database.schemas


@attrs.frozen
class _Copy:
    source: Store
    target: Store
    tables: Sequence[Source]
    progress: Progress
    notes: set[str]

    def run(self) -> list[CopiedTable]:
        target, tables = self.target, self.tables
        empty = [t for t in tables if not target.repo(t.table.entity).where().exists()]
        # Outside the snapshot, which a backend that has no counters would doom.
        counters = self._counters()
        with self.source.snapshot():
            with target.snapshot() as view:
                digests = {t.name: self._require_same(t, view) for t in tables if t not in empty}
            # Before the rows, so that no interruption leaves them without their counter.
            for table in tables:
                keys.skip_keys(target, table.table, counters.get(table.name, 0), self.notes)
            with target.transaction() as tx:
                digests |= {t.name: self._write(t, tx) for t in empty}
        turn_ends = time.monotonic() + _WRITERS_TURN
        with target.snapshot() as view:
            for table in empty:
                if (found := self._read_back(table, view)) != (sent := digests[table.name]):
                    raise TransferError(
                        f"The copy of `{table.name}` differs: the source has {sent.rows:,} rows "
                        f"with the digest {sent}, and the target {found.rows:,} with {found}. "
                        "Stop whatever else writes to the target, empty it, and copy again."
                    )
        time.sleep(max(0, turn_ends - time.monotonic()))
        self._require_unchanged(digests, counters)
        return [
            CopiedTable(t.table.name, digests[t.name].rows, str(digests[t.name]), t in empty)
            for t in tables
        ]

    def _counters(self) -> dict[str, int]:
        counted = [t.name for t in self.tables if keys.generated_key(t.table) in t.fields]
        return {name: keys.last_key(self.source, name, self.notes) for name in counted}

    def _require_unchanged(self, digests: dict[str, Digest], counters: dict[str, int]) -> None:
        with self.source.snapshot():
            changed = {
                t.name
                for t in self.tables
                if t.has_changed(digests[t.name], partial(self.progress, f"{t.name} (rereading)"))
            }
        # These also tell of a row that came and went, or that came during the second reading.
        changed |= {name for name, _ in self._counters().items() - counters.items()}
        if changed:
            raise TransferError(
                f"The source has changed during the copy, in {', '.join(sorted(changed))}. The "
                "target holds it as it was when the copy began. To get every row, stop whatever "
                "writes to the source, and copy again to an empty database."
            )

    def _require_same(self, source: Source, view: Store) -> Digest:
        digest = Digest(source.table, source.fields)
        for _ in self._read(source, view, digest):
            pass
        if digest != self._read_back(source, view):
            raise TransferError(
                f"The target's `{source.table.name}` holds other rows than the source's, so "
                "nothing was copied. Copy to an empty database, or merge with `keelstore import`."
            )
        return digest

    def _read(self, source: Source, target: Store, digest: Digest) -> Generator[list[Any]]:
        for entities in source.batches(target):
            yield entities
            # After the write, which names a bad row better than the digest could.
            digest.add(entities, stored=type(source) is OwnTable)
            self.progress(source.name, digest.rows)

    def _write(self, source: Source, tx: Store) -> Digest:
        table, digest = source.table, Digest(source.table, source.fields)
        add = tx.repo(table.entity).add_many
        writer = Writer(tx, table, lambda rows: add([row.entity for row in rows]), Counts())
        # After a failure, the source's cursor must close before its snapshot does.
        with closing(self._read(source, tx, digest)) as batches:
            if type(source) is OwnTable and not writer.links:
                # These rows have met the same constraints already, so none need be singled out.
                add(chain.from_iterable(batches))
                return digest
            refusals = (r for entities in batches for r in writer.write(list(map(Row, entities))))
            for row, error in chain(refusals, writer.finish()):
                key = [getattr(row.entity, name) for name in table.key]
                raise bad_row(source.name, table, error, place_of(table, key))
        return digest

    def _read_back(self, source: Source, view: Store) -> Digest:
        progress = partial(self.progress, f"{source.table.name} (verifying)")
        return digest_of(view, source.table, source.fields, progress)
