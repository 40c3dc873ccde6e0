"""Whether a database has the declared versions. Every open asks, so this imports little."""

from collections.abc import Mapping, Sequence
from typing import Any

from keelstore.errors import SchemaError, SchemaVersionMismatch
from keelstore.migrate.ledger import Ledger, Record, applied
from keelstore.planning.model import require
from keelstore.schema.layout import Placed, name_parts
from keelstore.schema.naming import names_in
from keelstore.schema.recorded import changed_tables, with_recorded_checks
from keelstore.schema.schema import Schema
from keelstore.spi.shapes import to_shape
from keelstore.spi.tables import TableSpec


class Versions:
    """Compares some schemas with what a database has recorded of them."""

    def __init__(
        self, ledger: Ledger, schemas: Sequence[Schema], tables: Mapping[Placed, TableSpec]
    ) -> None:
        self.ledger = ledger
        self.schemas = {schema.full_name: schema for schema in schemas}
        self.tables = tables
        for table in (spec for placed, spec in tables.items() if placed.table.managed):
            for check in table.checks:
                require(ledger.backend, check.condition, f"the check `{check.label}`")
        #: Whether `need_work` saw an upgrade announced.
        self.found_notice = False

    def tables_of(self, name: str) -> dict[Placed, TableSpec]:
        return {p: spec for p, spec in self.tables.items() if p.schema == name and p.table.managed}

    def shape_of(self, name: str) -> list[Any]:
        return sorted(map(to_shape, self.tables_of(name).values()), key=lambda table: table["name"])

    def behind(self, records: Sequence[Record], migrate: bool) -> list[str]:
        """The schemas to create or upgrade. Raises for one that may not be."""
        self._settle_names(records)
        latest = applied(records)
        for name, schema in self.schemas.items():
            if (record := latest.get(name)) is None:
                continue
            if record.version > schema.version or (record.version < schema.version and not migrate):
                raise SchemaVersionMismatch(name, record.version, schema.version)
            if record.version == schema.version and (
                changed := changed_tables(record.shape, self.shape_of(name))
            ):
                raise SchemaError(
                    f"The declaration of `{'`, `'.join(changed)}` has changed, "
                    f"but not the version of `{name}`. Raise that, and migrate."
                )
        return [
            n for n, s in self.schemas.items() if n not in latest or latest[n].version < s.version
        ]

    def _settle_names(self, records: Sequence[Record]) -> None:
        """Indexes and constraints keep the names that they have, and new ones take free names."""
        latest = [*applied(records).values(), *(r for r in records if not r.applied_at)]
        own = {t.name: t for r in latest if r.name in self.schemas for t in r.tables}
        others = [t for r in latest if r.name not in self.schemas for t in r.tables]
        named = name_parts(self.tables, own.values(), names_in([self.ledger.spec, *others]))
        self.tables = {
            placed: with_recorded_checks(spec, own[spec.name]) if spec.name in own else spec
            for placed, spec in named.items()
        }

    def need_work(self, migrate: bool, read_only: bool) -> bool:
        """Asked without the lock, and with no need of the right to write."""
        records = self.ledger.read(self.schemas) if self.schemas else []
        if read_only:
            self.interrupted(records, migrate=False)
            for name in self.behind(records, migrate=False):
                raise SchemaError(
                    f"The database has no schema `{name}`. Check the URL and the prefix."
                )
            return False
        self.found_notice = any(record.is_notice for record in records)
        unfinished = any(not (record.applied_at or record.is_notice) for record in records)
        return unfinished or bool(self.behind(records, migrate))

    def interrupted(self, records: Sequence[Record], migrate: bool) -> dict[str, Any] | None:
        """The progress of an upgrade that stopped half-way, if this program can finish it."""
        begun = {record.name: record for record in records if record.progress}
        for name in begun.keys() & self.schemas.keys():
            progress: Any = begun[name].progress
            wanted = {n: (begun[n].version, begun[n].shape) for n in progress["schemas"]}
            behind = self.behind(records, migrate=True)
            if migrate and wanted == {
                n: (self.schemas[n].version, self.shape_of(n)) for n in behind
            }:
                return progress  # type: ignore[no-any-return]
            versions = " and ".join(
                f"version {version} of `{n}`" for n, (version, _) in wanted.items()
            )
            raise SchemaError(
                "An upgrade stopped half-way. To finish it, "
                f"run `keelstore migrate` with {versions}."
            )
        return None
