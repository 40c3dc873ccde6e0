"""PostgreSQL through psycopg."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import psycopg

from keelstore.spi import (
    Column,
    Config,
    LiveTable,
    Mode,
    Params,
    Row,
    StoreError,
    TableSpec,
    UniqueViolation,
    atomic,
    plans,
)
from keelstore_postgres import bulk, catalog
from keelstore_postgres.connect import connect
from keelstore_postgres.dialect import PostgresDialect
from keelstore_sql import Fault, Frame, InspectingSession, SetSession, Statement, statements
from keelstore_sql.catalog import BATCH_ROWS

#: By SQLSTATE, and then by its class.
_FAULTS = {
    "23502": Fault.VALUE,
    "23503": Fault.FOREIGN_KEY,
    "23505": Fault.UNIQUE,
    "23514": Fault.CHECK,
    "25006": Fault.UNAVAILABLE,
    "25P02": Fault.ABORTED,
    "40001": Fault.CONFLICT,
    "40P01": Fault.CONFLICT,
    "55P03": Fault.LOCK_TIMEOUT,
    **dict.fromkeys(("42P01", "42P07", "42703", "42710", "2BP01"), Fault.SCHEMA),
    "22": Fault.VALUE,
    **dict.fromkeys(("53", "57", "58"), Fault.UNAVAILABLE),
}
#: "keelstor" in ASCII.
_SCHEMA_LOCK = 0x6B65656C73746F72
_TRANSACTIONS = {
    Mode.WRITE: Frame(["BEGIN"]),
    Mode.SERIAL: Frame(["BEGIN ISOLATION LEVEL SERIALIZABLE"]),
    # The first query fixes what a snapshot sees.
    Mode.SNAPSHOT: Frame(["BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT 1"]),
    Mode.SCHEMA: Frame([f"BEGIN; SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})"]),
}
_HAS_TABLE = Statement("SELECT 1 FROM pg_class WHERE relname = $1 AND pg_table_is_visible(oid)")
_ADVANCE_SEQUENCE = Statement(
    "SELECT setval(s, $3) FROM CAST(pg_get_serial_sequence($1, $2) AS regclass) AS s "
    "WHERE $3::bigint > coalesce(pg_sequence_last_value(s), 0)"
)
#: From here on, COPY repays the three statements that it adds.
_COPY_ROWS = 100


class PostgresSession(SetSession, InspectingSession):
    catalog = catalog.CATALOG
    errors = (psycopg.Error,)

    def __init__(self, config: Config) -> None:
        self.connection = connect(config)
        super().__init__(PostgresDialect(), self.connection.fileno())
        self._cursor = psycopg.RawCursor(self.connection)
        self._cursor.format = psycopg.pq.Format.BINARY
        self.start(
            "SET TIME ZONE 'UTC'; SET default_transaction_isolation = 'read committed'; "
            "SET standard_conforming_strings = on; "
            f"SET lock_timeout = {max(1, round(config.lock_timeout * 1000))}"
        )
        ((self._may_copy,),) = self.run(
            self.query, Statement("SELECT has_database_privilege(current_database(), 'TEMP')")
        )

    def query(self, sql: Any, params: Sequence[Any]) -> Sequence[Row]:
        return self._cursor.execute(sql, params).fetchall()

    def execute(self, sql: Any, params: Sequence[Any]) -> int:
        return self._cursor.execute(sql, params).rowcount

    def execute_for_key(self, sql: str, params: Sequence[Any]) -> int:
        return int(self.query(sql, params)[0][0])

    def command(self, sql: Any, params: Sequence[Any]) -> object:
        return self._cursor.execute(sql, prepare=False, binary=False)

    def diagnose(self, error: psycopg.Error, table: TableSpec | None) -> tuple[Fault, str]:
        # The second is a prepared statement that an upgrade has outdated.
        if self.connection.closed or error.diag.source_function == "RevalidateCachedQuery":
            return Fault.LOST, ""
        code = error.sqlstate or ""
        return _FAULTS.get(code) or _FAULTS.get(
            code[:2], Fault.OTHER
        ), error.diag.constraint_name or ""

    def transaction(self, mode: Mode) -> Frame:
        return _TRANSACTIONS[mode]

    def has_table(self, name: str) -> bool:
        return bool(self.run(self.query, _HAS_TABLE, [name]))

    def live_checks(self, name: str) -> dict[str, str]:
        return {row[0]: row[1] for row in self.about(catalog.CHECKS, name)}

    def spelled(
        self, table: TableSpec, conditions: Mapping[str, str], live: LiveTable
    ) -> Mapping[str, str]:
        def same(one: str, other: str) -> bool:
            # A plan prints both in one normal form, and needs no right to write.
            sql = (
                f"EXPLAIN (VERBOSE, FORMAT JSON) SELECT {one}, "
                f"{other} FROM {self.dialect.quote(table.name)}"
            )
            with suppress(StoreError):
                first, second = self.run(self.query, Statement(sql))[0][0][0]["Plan"]["Output"]
                return bool(first == second)
            return False

        found = live.checks
        return {
            n: found[n] if n in found and same(sql, found[n]) else sql
            for n, sql in conditions.items()
        }

    def batches(self, sql: Any) -> Generator[Sequence[Row], None, None]:
        with psycopg.RawServerCursor(self.connection, "keelstore_live") as cursor:
            cursor.execute(sql)
            while batch := cursor.fetchmany(BATCH_ROWS):
                yield batch

    def compact(self, tables: Sequence[TableSpec]) -> None:
        self.commands(f"VACUUM (ANALYZE) {self.dialect.quote(table.name)}" for table in tables)

    def close(self) -> None:
        super().close()
        self.connection.close()

    def insert(self, plan: plans.Insert, params: Params) -> int | None:
        if plan.generate:
            return self.write(
                self.execute_for_key, self.statement(bulk.insert_returning_key, plan), params
            )
        self._keep_sequence_ahead(plan, [params])
        return super().insert(plan, params)

    def insert_set(self, plan: plans.Insert, rows: Sequence[Params], extra: Params) -> int:
        count = self._insert_set(plan, rows, extra)
        self._keep_sequence_ahead(plan, rows)
        return count

    def _insert_set(self, plan: plans.Insert, rows: Sequence[Params], extra: Params) -> int:
        if len(rows) == 1 or not statements.inserted(self.dialect, plan):
            return sum(self._insert_row(plan, row + extra) for row in rows)
        if len(rows) < _COPY_ROWS or not self._may_copy:
            arrays = (*map(list, zip(*rows, strict=True)), *extra)
            return self.run(self.execute, self.statement(bulk.insert_from_arrays, plan), arrays)
        columns = statements.inserted(self.dialect, plan)
        staging = bulk.staging_name(columns)
        self.commands([bulk.stage(staging, columns)])
        self._copy(staging, columns, rows)
        return self.run(
            self.execute, self.statement(bulk.insert_from_staging, plan), rows[0] + extra
        )

    def _insert_row(self, plan: plans.Insert, params: Params) -> int:
        statement = self.statement(statements.insert, plan)
        if plan.on and len(plan.table.uniques) > 1 + plan.generate:
            # A rival's identical row can reach another unique index before it reaches `on`.
            with suppress(UniqueViolation), atomic(self):
                return self.run(self.execute, statement, params)
        return self.run(self.execute, statement, params)

    def _copy(self, staging: str, columns: Sequence[Column], rows: Sequence[Params]) -> None:
        def send(sql: Any, _: object) -> None:
            with self._cursor.copy(sql) as copy:
                copy.set_types([bulk.wire_type(column) for column in columns])
                for row in rows if len(columns) == len(rows[0]) else bulk.narrowed(rows, columns):
                    copy.write_row(row)

        self.run(send, Statement(f"COPY {staging} FROM STDIN (FORMAT BINARY)"))

    def update_set(self, plan: plans.Update, rows: Sequence[Params]) -> int:
        arrays = tuple(map(list, zip(*rows, strict=True)))
        return self.run(self.execute, self.statement(bulk.update_from_arrays, plan), arrays)

    def _keep_sequence_ahead(self, plan: plans.Insert, rows: Sequence[Params]) -> None:
        """Other engines carry on after a key that was given. A sequence must be told."""
        key = plan.table.primary.terms[0].column
        if key.generated and not plan.generate:
            highest = max(row[key.position] for row in rows)
            self.run(
                self.query,
                _ADVANCE_SEQUENCE,
                [self.dialect.quote(plan.table.name), key.name, highest],
            )
