"""The tables in a key-value store: finding, creating, changing and dropping them."""

from functools import lru_cache

import msgspec

import keelstore.spi as spi
from keelstore.spi import RefSpec, TableSpec
from keelstore_memory import keys
from keelstore_memory.rows import Packing, Rows
from keelstore_memory.space import Space


@lru_cache(256)
def _read_shape(shape: bytes) -> TableSpec:
    return spi.from_shape(msgspec.json.decode(shape))


@lru_cache(256)
def _known_columns_first(shape: bytes, known: TableSpec) -> TableSpec:
    """The stored table, with its columns where the program's plans look for them."""
    table, names = msgspec.json.decode(shape), [column.name for column in known.columns]
    stored = {column["name"]: column for column in table["columns"]}
    if names == list(stored):
        return _read_shape(shape)
    if not stored.keys() >= set(names):
        raise spi.SchemaError(f"The table `{known.name}` lacks a column that the schema declares.")
    return spi.from_shape(table | {"columns": [*map(stored.pop, names), *stored.values()]})


class Catalog:
    """The tables, as one transaction sees them."""

    def __init__(self, space: Space, packing: Packing) -> None:
        self.space = space
        self.packing = packing

    def has(self, name: str) -> bool:
        return self.space.get(keys.path(keys.TABLES, name)) is not None

    def table(self, name: str) -> Rows:
        return Rows(self, _read_shape(self._shape(name)))

    def as_known(self, table: TableSpec) -> Rows:
        """A table for a program's plans, which may predate an upgrade that added to it."""
        shape = self._shape(table.name)
        return Rows(self, _read_shape(shape), _known_columns_first(shape, table))

    def _shape(self, name: str) -> bytes:
        if (shape := self.space.get(keys.path(keys.TABLES, name))) is None:
            raise spi.SchemaError(
                f"The database has no table `{name}`. Open the store again to create it."
            )
        return shape  # type: ignore[no-any-return]

    def referrers(self, name: str) -> list[tuple[Rows, RefSpec]]:
        start = keys.path(keys.REFERRERS, name)
        children = [
            self.table(child.decode()) for _, child in self.space.scan(start, keys.after(start))
        ]
        return [(child, ref) for child in children for ref in child.spec.refs if ref.target == name]

    def create(self, spec: TableSpec) -> None:
        self.space.put(keys.path(keys.TABLES, spec.name), msgspec.json.encode(spi.to_shape(spec)))
        for ref in spec.refs:
            self.space.put(keys.path(keys.REFERRERS, ref.target, spec.name), spec.name.encode())

    def names(self) -> list[str]:
        start = keys.path(keys.TABLES)
        return [
            key[len(start) : -1].decode() for key, _ in self.space.scan(start, keys.after(start))
        ]

    def alter(self, change: spi.TableChange) -> None:
        old = self.table(change.old.name)
        rows, last_key = old.all(), old.last_key()
        positions = {column.name: column.position for column in old.spec.columns}
        sources = [
            positions.get(change.sources.get(column.name, "")) for column in change.new.columns
        ]
        self.drop(old.spec.name)
        self.create(change.new)
        new = self.table(change.new.name)
        for row in rows:
            new.store(
                None,
                [
                    c.default if at is None else row[at]
                    for c, at in zip(change.new.columns, sources, strict=True)
                ],
            )
        new.skip_keys(last_key)

    def drop(self, name: str) -> None:
        start = keys.path(keys.DATA, name)
        doomed = [key for key, _ in self.space.scan(start, keys.after(start))]
        doomed += {
            keys.path(keys.REFERRERS, ref.target, name) for ref in self.table(name).spec.refs
        }
        for key in (*doomed, keys.path(keys.TABLES, name)):
            self.space.delete(key)
