"""A table in a key-value store: its rows, indexes, constraints and cascades."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Protocol

import keelstore.spi as spi
from keelstore.spi import Column, Evaluator, IndexSpec, RefSpec, Row, TableSpec
from keelstore_memory import keys
from keelstore_memory.space import Space


class Packing(Protocol):
    def pack(self, table: TableSpec, row: Row) -> Any: ...

    def unpack(self, table: TableSpec, value: Any) -> Row: ...


class Tables(Protocol):
    """What one table needs to know of the others."""

    space: Space
    packing: Packing

    def table(self, name: str) -> "Rows": ...

    def referrers(self, name: str) -> "list[tuple[Rows, RefSpec]]": ...


class _Layout:
    """What is worked out once for a table."""

    def __init__(self, spec: TableSpec) -> None:
        self.prefixes = {
            index.name: keys.path(keys.DATA, spec.name, index.name) for index in spec.indexes
        }
        self.prefixes[spec.primary.name] = keys.path(keys.DATA, spec.name, "")
        self.terms = {i.name: i.ending_with(spec.key) for i in (spec.primary, *spec.indexes)}
        self.uniques = spec.uniques
        self.checks = [
            (check.label, Evaluator().predicate(check.condition)) for check in spec.checks
        ]


_layout: Callable[[TableSpec], _Layout] = lru_cache(256)(_Layout)


def values_of(row: Row, columns: Sequence[Column]) -> list[Any]:
    return [row[column.position] for column in columns]


def _reordered(row: Row, source: TableSpec, target: TableSpec) -> Row:
    if source is target:
        return row
    values = {column.name: value for column, value in zip(source.columns, row, strict=True)}
    return tuple(values[column.name] for column in target.columns)


class Rows:
    def __init__(self, catalog: Tables, stored: TableSpec, spec: TableSpec | None = None) -> None:
        """Rows come and go with their values in the order of `spec`, if that is another."""
        self.catalog = catalog
        self.spec = spec or stored
        self._stored = stored
        self._space = catalog.space
        self._layout = _layout(self.spec)

    def _pack(self, row: Row) -> Any:
        return self.catalog.packing.pack(self._stored, _reordered(row, self.spec, self._stored))

    def _unpack(self, value: Any) -> Row:
        return _reordered(self.catalog.packing.unpack(self._stored, value), self._stored, self.spec)

    def prefix(self, index: IndexSpec, values: Sequence[Any]) -> bytes:
        """What the keys of an index's entries start with, if they start with these values."""
        return self._layout.prefixes[index.name] + keys.encode(
            self._layout.terms[index.name], values
        )

    def scan(
        self, index: IndexSpec, start: bytes, stop: bytes, reverse: bool = False
    ) -> Iterator[Row]:
        space, is_primary = self._space, index.name == self.spec.primary.name
        for _, value in space.scan(start, stop, reverse):
            yield self._unpack(value if is_primary else space.get(value))

    def all(self) -> list[Row]:
        start = self.prefix(self.spec.primary, ())
        return list(self.scan(self.spec.primary, start, keys.after(start)))

    def matching(self, index: IndexSpec, values: Sequence[Any]) -> list[Row]:
        """The rows whose entries in an index start with these values. None matches nothing."""
        if None in values:
            return []
        start = self.prefix(index, values)
        if index.name == self.spec.primary.name and len(values) == len(index.terms):
            value = self._space.get(start)
            return [] if value is None else [self._unpack(value)]
        return list(self.scan(index, start, keys.after(start)))

    def having(self, columns: Sequence[Column], values: Sequence[Any]) -> list[Row]:
        """The rows with these values, in columns that some index starts with."""
        names = [column.name for column in columns]
        indexes = (self.spec.primary, *self.spec.indexes)
        index = next(i for i in indexes if [c.name for c in i.columns[: len(names)]] == names)
        return self.matching(index, values)

    def add(self, row: Row, generate: bool) -> Row:
        if unknown := self.spec.columns[len(row) :]:
            row = (*row, *(datetime.now(UTC) if c.auto else c.default for c in unknown))
        if (key := self.spec.key[0]).generated:
            if generate:
                row = (*row[: key.position], self.last_key() + 1, *row[key.position + 1 :])
            self.skip_keys(row[key.position])
        self.replace(None, row)
        return row

    def last_key(self) -> int:
        return int(self._space.get(keys.path(keys.DATA, self.spec.name, keys.COUNTER)) or 0)

    def skip_keys(self, last: int) -> None:
        if last > self.last_key():
            self._space.put(keys.path(keys.DATA, self.spec.name, keys.COUNTER), b"%d" % last)

    def replace(self, old: Row | None, new: Row) -> None:
        """Write a row, testing its constraints in the order that `TableSpec` gives."""
        spec = self.spec

        def differs(columns: Sequence[Column]) -> bool:
            return old is None or values_of(old, columns) != values_of(new, columns)

        for column, value in zip(spec.columns, new, strict=True):
            if not column.admits(value):
                raise spi.InvalidValue(column.field, f"`{column.field}` cannot hold this value.")
        for label, holds in self._layout.checks:
            if not holds(new):
                raise spi.CheckViolation(spec.label, label)
        for index in self._layout.uniques:
            if differs(columns := index.columns) and self.matching(index, values_of(new, columns)):
                raise spi.UniqueViolation(spec.label, tuple(column.field for column in columns))
        self.store(old, new)
        for ref in spec.refs:
            values = values_of(new, ref.columns)
            needs_parent = differs(ref.columns) and None not in values
            if needs_parent and not self.catalog.table(ref.target).having(
                ref.target_columns, values
            ):
                raise spi.ForeignKeyViolation(spec.label)
        if old is not None and any(differs(index.columns) for index in self._layout.uniques):
            for child, ref in self.catalog.referrers(spec.name):
                columns = self._own(ref.target_columns)
                if differs(columns) and child.having(ref.columns, values_of(old, columns)):
                    raise spi.ForeignKeyViolation(spec.label)

    def remove(self, rows: Sequence[Row], origin: str) -> None:
        """Delete rows and follow their references. `origin` is the table that errors name."""
        for row in rows:
            self.store(row, None)
        for child, ref in self.catalog.referrers(self.spec.name) if rows else ():
            columns = self._own(ref.target_columns)
            orphans = [
                found
                for row in rows
                for found in child.having(ref.columns, values_of(row, columns))
            ]
            if ref.on_delete == "cascade":
                child.remove(orphans, origin)
            elif ref.on_delete == "set_null":
                cleared = {column.position for column in ref.columns}
                for orphan in orphans:
                    child.store(orphan, [None if n in cleared else v for n, v in enumerate(orphan)])
            elif orphans:
                raise spi.ForeignKeyViolation(origin)

    def _own(self, columns: Sequence[Column]) -> tuple[Column, ...]:
        by_name = {column.name: column for column in self.spec.columns}
        return tuple(by_name[column.name] for column in columns)

    def _entry(self, index: IndexSpec, row: Row) -> bytes:
        return self.prefix(
            index, [row[term.column.position] for term in self._layout.terms[index.name]]
        )

    def store(self, old: Row | None, new: Row | None) -> None:
        space, key = self._space, self._entry(self.spec.primary, new or old or ())
        for index in self.spec.indexes:
            before, now = old and self._entry(index, old), new and self._entry(index, new)
            if isinstance(before, bytes) and before != now:
                space.delete(before)
            if isinstance(now, bytes) and before != now:
                space.put(now, key)
        if new is None:
            space.delete(key)
        else:
            space.put(key, self._pack(tuple(new)))
