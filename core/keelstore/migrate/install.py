"""Creating and removing schemas, and the table that records them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from graphlib import TopologicalSorter
from typing import Annotated, Any

import attrs
from annotated_types import MaxLen

from keelstore.errors import SchemaError, SchemaVersionMismatch
from keelstore.hooks import Operation
from keelstore.migrate.shapes import to_shape
from keelstore.query.expressions import col
from keelstore.schema.declarations import Schema, Table
from keelstore.schema.layout import Placed, lay_out
from keelstore.spi.backend import Backend, Mode, Session
from keelstore.spi.tables import TableSpec
from keelstore.store.config import Config
from keelstore.store.model import make_models
from keelstore.store.repository import StoreRepository
from keelstore.store.runner import Link, Runner

#: The version of keelstore's own stored forms.
FORMAT = 1


@attrs.frozen
class Record:
    """One version of one schema, as `keelstore_migrations` holds it."""

    name: Annotated[str, MaxLen(128)]
    version: int
    format: int
    shape: list[Any]
    #: None while the tables are being made or removed, which MySQL cannot do in a transaction.
    applied_at: datetime | None


_LEDGER = Schema(
    "keelstore", version=1, tables=[Table(Record, "keelstore_migrations", key=("name", "version"))]
)


class Installer:
    def __init__(
        self,
        backend: Backend,
        config: Config,
        schemas: Sequence[Schema],
        tables: Mapping[Placed, TableSpec],
        now: Callable[[], datetime],
    ) -> None:
        self._schemas = {schema.full_name: schema for schema in schemas}
        self._tables = {placed: spec for placed, spec in tables.items() if placed.table.managed}
        self._read_only = config.read_only
        self._now = now
        self._runner = Runner(Link(backend, config))
        ledger = make_models(lay_out([_LEDGER], config.prefix), backend, now)[Record]
        self._ledger = ledger.spec
        self._records: StoreRepository[Record] = StoreRepository(ledger, self._runner)

    def install(self) -> None:
        # Most opens find everything in place, and need no lock or right to write.
        if self._schemas and (missing := self._missing()):
            if self._read_only:
                raise SchemaError(
                    f"The database has no schema `{min(missing)}`. Check the URL and the prefix."
                )
            self._runner.repeat(Mode.SCHEMA, lambda block: self._create(block.session))

    def uninstall(self, schemas: Sequence[Schema]) -> None:
        names = [schema.full_name for schema in schemas]
        self._runner.repeat(Mode.SCHEMA, lambda block: self._remove(block.session, names))

    def _shape(self, schema: Schema) -> list[Any]:
        return [to_shape(spec) for placed, spec in self._tables.items() if placed.schema is schema]

    def _latest(self, names: Iterable[str]) -> dict[str, Record]:
        look = Operation("open", self._ledger.label, writes=False)
        if not self._runner.run(
            look, lambda session, name: session.has_table(name), self._ledger.name
        ):
            return {}
        return {r.name: r for r in self._records.where(col(Record.name).in_(names)).all()}

    def _missing(self) -> dict[str, Record | None]:
        """The schemas to create, each with what an interrupted attempt recorded."""
        latest = self._latest(self._schemas)
        missing: dict[str, Record | None] = {}
        for name, schema in self._schemas.items():
            record = latest.get(name)
            if record is None or record.applied_at is None:
                missing[name] = record
            elif record.version != schema.version:
                raise SchemaVersionMismatch(name, record.version, schema.version)
            elif record.shape != self._shape(schema):
                raise SchemaError(
                    f"The tables of `{name}` have changed, but not its version. Raise it."
                )
        return missing

    def _create(self, session: Session) -> None:
        missing = self._missing()
        self._discard(session, [record for record in missing.values() if record])
        tables = [t for p, t in self._tables.items() if p.schema.full_name in missing]
        for table in tables:
            if session.has_table(table.name):
                raise SchemaError(
                    f"The database already has a `{table.name}` that this schema did not create. "
                    "Set a `prefix`, or give the table another name."
                )
        if not session.has_table(self._ledger.name):
            session.create_table(self._ledger)
        for name in missing:
            schema = self._schemas[name]
            self._records.add(Record(name, schema.version, FORMAT, self._shape(schema), None))
        for table in tables:
            session.create_table(table)
        self._records.where(col(Record.name).in_(missing)).update(applied_at=self._now())

    def _remove(self, session: Session, names: Sequence[str]) -> None:
        self._discard(session, list(self._latest(names).values()))
        if session.has_table(self._ledger.name) and not self._records.where().exists():
            session.drop_table(self._ledger.name)

    def _discard(self, session: Session, records: Sequence[Record]) -> None:
        if not records:
            return
        mine = col(Record.name).in_([record.name for record in records])
        parents = _parents(records)
        others = {record.name: record for record in self._records.where(~mine).all()}
        for table, targets in _parents(others.values()).items():
            for target in targets & parents.keys():
                raise SchemaError(f"`{table}` refers to `{target}`. Drop its schema too, or first.")
        self._records.where(mine).update(applied_at=None)
        for name in reversed([*TopologicalSorter(parents).static_order()]):
            if name in parents and session.has_table(name):
                session.drop_table(name)
        self._records.where(mine).delete()


def _parents(records: Iterable[Record]) -> dict[str, set[str]]:
    """Each recorded table, with the others that it refers to."""
    tables = [table for record in records for table in record.shape]
    return {t["name"]: {ref["target"] for ref in t["refs"]} - {t["name"]} for t in tables}
