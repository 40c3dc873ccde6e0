"""The tables that a copy reads: keelstore's own, or another program's."""

from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing
from operator import attrgetter
from typing import Any, TypeAlias

import attrs

from keelstore import AUTO, Store, Table
from keelstore.transfer.batches import batched
from keelstore.transfer.digests import Digest, sum_of_hashes
from keelstore.transfer.errors import TransferError, bad_row
from keelstore.transfer.loading import Batch, Loader, required
from keelstore.transfer.originals import original_of
from keelstore.transfer.reading import Reading
from keelstore.transfer.tables import Names
from keelstore.transfer.values import Context, Medium


@attrs.frozen
class OwnTable:
    """A table that keelstore made."""

    table: Table
    name: str
    store: Store
    left_behind: Sequence[str] = ()

    @property
    def fields(self) -> Collection[str]:
        return self.table.fields

    def batches(self, target: Store) -> Iterator[list[Any]]:
        return batched(self.store.repo(self.table.entity).where().stream())

    def has_changed(self, copied: Digest, progress: Callable[[int], object]) -> bool:
        """Whether it now holds other rows than `batches` gave."""
        return digest_of(self.store, self.table, self.fields, progress) != copied


class ForeignTable:
    """A table that another program made, whose columns match fields by name."""

    def __init__(
        self, table: Table, name: str, store: Store, reading: Reading, notes: set[str]
    ) -> None:
        self.table = table
        self.name = name
        self._store = store
        self._notes = notes
        #: Of the rows as they were read, since what is copied of them may depend on the target.
        self._hashes = 0
        self._original = original_of(table)
        timezone = reading.timezone
        reading = attrs.evolve(reading, timezone=self._original.timezone or timezone)
        if timezone not in (None, reading.timezone):
            notes.add(f"Times without a zone in `{name}` are known to be in {reading.timezone}.")
        self._loader = Loader(table, Context(reading, Medium.DATABASE, notes))
        live, names = store.live_tables()[name], Names(table)
        #: The source's columns, by field. Of two for one field, the one spelt exactly wins.
        self._columns = {
            field: column.name
            for column in sorted(live.columns, key=lambda c: c.name in table.fields)
            if (field := names.get(column.name))
        }
        #: The fields that the source has values for.
        self.fields = [field for field in table.fields if field in self._columns]
        taken = self._columns.values()
        self.left_behind = [f"{name}.{c.name}" for c in live.columns if c.name not in taken]
        for field in required(table):
            if field not in self._columns:
                raise TransferError(f"`{field}` is required, and the source's `{name}` lacks it.")
        if lacking := [field for field in table.fields if field not in self._columns]:
            notes.add(f"`{name}` has no {', '.join(lacking)}, so defaults were used.")

    def batches(self, target: Store) -> Iterator[list[Any]]:
        with closing(self._read()) as raw:
            for batch in self._loader.settled(self._raw_batches(raw)):
                entities = self._load(batch)
                self._settle_times(entities, target)
                if mend := self._original.mend:
                    entities = mend(target, entities, self._notes)
                yield entities

    def has_changed(self, copied: Digest, progress: Callable[[int], object]) -> bool:
        hashes = done = 0
        with closing(self._read()) as batches:
            for raw in batches:
                hashes += _hashed(raw)
                progress(done := done + len(raw))
        return hashes != self._hashes

    def _read(self) -> Generator[list[tuple[Any, ...]], None, None]:
        yield from self._store.read_live(self.name, list(self._columns.values()))

    def _raw_batches(self, batches: Iterator[list[tuple[Any, ...]]]) -> Iterator[Batch]:
        done = 0
        for raw in batches:
            self._hashes += _hashed(raw)
            yield self._batch(raw, range(done + 1, (done := done + len(raw)) + 1))

    def _batch(self, raw: Sequence[Sequence[Any]], numbers: range) -> Batch:
        table, repaired = self.table, self._original.repaired
        columns: dict[str, Sequence[Any]] = {
            name: [row[position] for row in raw] for position, name in enumerate(self._columns)
        }
        for name in self._original.repairs.keys() & columns.keys():
            columns[name] = [repaired(name, value, self._notes) for value in columns[name]]
        for name in table.key:
            # Numbered here, not by the target, so that every backend gets the same keys.
            if table.fields[name].column.generated and None in columns.setdefault(name, numbers):
                raise TransferError(f"A row of the source's `{self.name}` has no `{name}`.")
        return Batch(numbers, numbers, columns)

    def _load(self, batch: Batch) -> list[Any]:
        table, numbers, columns = self.table, batch.places, batch.columns
        rows, bad = self._loader.load(batch)
        if bad:
            number, error = min((row.place, error) for row, error in bad)
            key = [columns[name][numbers.index(number)] for name in table.key if name in columns]
            place = place_of(table, key) if len(key) == len(table.key) else f"row {number}"
            raise bad_row(self.name, table, error, place)
        for name, values in columns.items():
            column = table.fields[name].column
            if not (column.nullable or column.auto) and None in values:
                self._notes.add(f"Nulls in `{self.name}.{name}` became the field's default.")
        return [row.entity for row in rows]

    def _settle_times(self, entities: list[Any], target: Store) -> None:
        """Give a time to each null that is now `AUTO`, because the digest must know it."""
        key = attrgetter(*self.table.key)
        for name in self.fields:
            if self.table.fields[name].column.auto and (
                timeless := [entity for entity in entities if getattr(entity, name) is AUTO]
            ):
                self._notes.add(f"Nulls in `{self.name}.{name}` became the time of the copy.")
                # An earlier try has chosen these times already.
                stored = target.repo(self.table.entity).get_many(map(key, timeless))
                for entity in timeless:
                    time = getattr(stored.get(key(entity)), name, target.now())
                    object.__setattr__(entity, name, time)


Source: TypeAlias = OwnTable | ForeignTable


def _hashed(raw: list[tuple[Any, ...]]) -> int:
    # Some drivers give binary values as views, whose repr is an address.
    rows = ([bytes(v) if type(v) is memoryview else v for v in row] for row in raw)
    return sum_of_hashes(repr(row).encode() for row in rows)


def digest_of(
    store: Store, table: Table, fields: Collection[str], progress: Callable[[int], object]
) -> Digest:
    digest = Digest(table, fields)
    for entities in batched(store.repo(table.entity).where().stream()):
        digest.add(entities, stored=True)
        progress(digest.rows)
    return digest


def place_of(table: Table, key: Sequence[Any]) -> str:
    return ", ".join(f"{name} {part}" for name, part in zip(table.key, key, strict=True))
