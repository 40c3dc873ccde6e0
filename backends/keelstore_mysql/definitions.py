"""Reading and changing the definitions of tables, and reading tables that may be anyone's."""

from collections.abc import Generator, Mapping, Sequence

import attrs
import pymysql
from pymysql.constants import FIELD_TYPE

from keelstore.spi import (
    Kind,
    LiveTable,
    Row,
    StoreError,
    TableChange,
    TableSpec,
)
from keelstore_mysql import catalog, literals
from keelstore_mysql.dialect import MysqlDialect
from keelstore_sql import InspectingSession, Statement, ddl
from keelstore_sql.catalog import BATCH_ROWS

_HAS_TABLE = (
    "SELECT 1 FROM information_schema.tables WHERE table_schema = database() AND table_name = {0}"
)


class MysqlDefinitions(InspectingSession):
    catalog = catalog.CATALOG
    dialect: MysqlDialect

    def has_table(self, name: str) -> bool:
        return bool(self.about(_HAS_TABLE, name))

    def about(self, sql: str, table: str) -> Sequence[Row]:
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

    def live_checks(self, name: str, stand_in: str | None = None) -> dict[str, str]:
        show = Statement("SHOW CREATE TABLE {0}")
        return catalog.checks(
            name, self.run(self.query, show, [self.dialect.quote(stand_in or name)])[0][1]
        )

    def spelled(
        self, table: TableSpec, conditions: Mapping[str, str], live: LiveTable
    ) -> Mapping[str, str]:
        parts = [
            ddl.column_definition(self.dialect, table, attrs.evolve(c, auto=False))
            for c in table.columns
        ]
        parts += [check.sql for check in ddl.checks(self.dialect, table)]
        twin = f"keelstore_twin ({', '.join(parts)}){self.dialect.table_options}"
        try:
            self.commands([f"CREATE TEMPORARY TABLE {twin}"])
        except StoreError:
            # Without the right to make a twin, only the names can be compared.
            return {name: live.checks.get(name, sql) for name, sql in conditions.items()}
        try:
            return self.live_checks(table.name, "keelstore_twin")
        finally:
            self.commands(["DROP TEMPORARY TABLE keelstore_twin"])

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
        self.commands(f"OPTIMIZE TABLE {self.dialect.quote(table.name)}" for table in tables)
