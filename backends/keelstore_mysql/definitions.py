"""Reading and changing the definitions of tables, and reading tables that may be anyone's."""

import re
import time
from collections.abc import Generator, Mapping, Sequence
from math import ceil

import pymysql
from pymysql.constants import FIELD_TYPE

from keelstore.spi import (
    Config,
    Kind,
    LiveTable,
    LockTimeout,
    Row,
    StoreError,
    TableChange,
    TableSpec,
    TransactionConflict,
    Unavailable,
)
from keelstore_mysql import catalog, faults, literals
from keelstore_mysql.dialect import MariadbDialect, MysqlDialect
from keelstore_sql import InspectingSession, Statement
from keelstore_sql.catalog import BATCH_ROWS

_QUERY_NOTE = 1003
_HAS_TABLE = (
    "SELECT 1 FROM information_schema.tables WHERE table_schema = database() AND table_name = {0}"
)


class MysqlDefinitions(InspectingSession):
    catalog = catalog.CATALOG
    dialect: MysqlDialect
    _config: Config

    def has_table(self, name: str) -> bool:
        return bool(self.about(_HAS_TABLE, name))

    def about(self, sql: str, table: str) -> Sequence[Row]:
        if sql == catalog.DEFINITION:
            return catalog.references(self._definition(table))
        return super().about(sql, literals.text(table))

    def dialect_for(self, table: TableSpec) -> MysqlDialect:
        """A reference must have exactly its target's type, which in a host's table may be any."""
        dialect = type(self.dialect)()
        for ref in table.refs:
            live = {name: type_ for name, type_, _ in self.about(self.catalog.columns, ref.target)}
            for column, target in zip(ref.columns, ref.target_columns, strict=True):
                ours, theirs = (
                    dialect.column_type(column),
                    live.get(target.name, "").removesuffix(" AUTO_INCREMENT"),
                )
                same_collation = ours.partition(" COLLATE")[2] == theirs.partition(" COLLATE")[2]
                if theirs and not (
                    same_collation and (column.kind is not Kind.INT or theirs == "bigint")
                ):
                    dialect.host_types[column.name] = theirs
        return dialect

    def alter_table(self, change: TableChange) -> None:
        if sql := catalog.alter_table(
            self.dialect_for(change.new), change, self.live_checks(change.old.name)
        ):
            self.commands([sql])

    def live_checks(self, name: str) -> dict[str, str]:
        return catalog.checks(name, self._definition(name))

    def _definition(self, name: str) -> str:
        return str(super().about(catalog.DEFINITION, self.dialect.quote(name))[0][1])

    def spelled(
        self, table: TableSpec, conditions: Mapping[str, str], live: LiveTable
    ) -> Mapping[str, str]:
        found = live.checks
        return {
            name: found[name] if name in found and self._same(table, sql, found[name]) else sql
            for name, sql in conditions.items()
        }

    def _same(self, table: TableSpec, one: str, other: str) -> bool:
        try:
            first, second = (self._normal_form(table, sql) for sql in (one, other))
        except (LockTimeout, TransactionConflict, Unavailable):
            raise
        except StoreError:
            # One of them makes no sense for the table as it is.
            return False
        return first is not None and first == second

    def _normal_form(self, table: TableSpec, condition: str) -> str | None:
        """A plan leaves a note of its query in the engine's words, and needs no right to write."""
        form = "EXTENDED" if isinstance(self.dialect, MariadbDialect) else "FORMAT=TRADITIONAL"
        query = f"SELECT ({condition}) AS holds FROM {self.dialect.quote(table.name)}"
        self.commands([f"EXPLAIN {form} {query}"])
        for _, code, text in self.run(self.query, Statement("SHOW WARNINGS")):
            if code == _QUERY_NOTE:
                # A four-byte character is shown as one question mark here, and as four in a table.
                return re.sub(r"\?+", "?", catalog.without_character_sets(text))
        return None

    def batches(self, sql: str) -> Generator[Sequence[Row], None, None]:
        # Unlike a DATETIME, a TIMESTAMP is an instant, given in the session's zone of UTC.
        theirs = {**pymysql.converters.decoders, FIELD_TYPE.TIMESTAMP: "{}Z".format}
        ours, self.connection.decoders = self.connection.decoders, theirs
        try:
            with self.connection.cursor(pymysql.cursors.SSCursor) as cursor:
                cursor.execute(sql)
                while batch := cursor.fetchmany(BATCH_ROWS):
                    yield batch
        finally:
            self.connection.decoders = ours

    def compact(self, tables: Sequence[TableSpec]) -> None:
        if tables:
            self._outlast_transactions()
        for table in tables:
            self._optimize(table.name)

    def _outlast_transactions(self) -> None:
        """A snapshot cannot read a table that was rebuilt after it began.

        Every transaction has read the ledger of versions, so rebuilding that waits for them all.
        New ones queue behind the wait, which is therefore made a second at a time.
        """
        seconds = self._config.lock_timeout
        deadline = time.monotonic() + seconds
        self.commands(["SET lock_wait_timeout = 1"])
        try:
            while True:
                try:
                    return self._optimize(f"{self._config.prefix}keelstore_migrations")
                except LockTimeout:
                    if time.monotonic() > deadline:
                        raise
                time.sleep(1)
        finally:
            if not self.broken:
                self.commands([f"SET lock_wait_timeout = {ceil(seconds)}"])

    def _optimize(self, name: str) -> None:
        optimize = Statement(f"OPTIMIZE TABLE {self.dialect.quote(name)}")
        # It reports a failure as one of its rows.
        for _, _, kind, message in self.run(self.query, optimize):
            if kind.lower() == "error":
                raise faults.from_report(message)
