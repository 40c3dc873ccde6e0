"""PostgreSQL through psycopg."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Self, TypeVar

import attrs
import psycopg
from psycopg.types.array import ListBinaryDumper
from psycopg.types.string import TextLoader

from keelstore.spi import (
    Config,
    ConfigError,
    InvalidValue,
    LiveTable,
    LockTimeout,
    Mode,
    Params,
    Row,
    SchemaError,
    TableSpec,
    atomic,
    plans,
)
from keelstore_postgres import catalog, faults
from keelstore_postgres.connect import UtcLoader, check_lent, connect, is_pooled
from keelstore_postgres.dialect import PostgresDialect
from keelstore_postgres.writes import PostgresWrites
from keelstore_sql import (
    SAVEPOINT,
    Fault,
    Frame,
    GuardedSession,
    InspectingSession,
    Statement,
    statements,
)
from keelstore_sql.catalog import BATCH_ROWS

R = TypeVar("R")

#: "keelstor" in ASCII.
_SCHEMA_LOCK = 0x6B65656C73746F72
_BEGIN = {
    Mode.WRITE: "BEGIN ISOLATION LEVEL READ COMMITTED{}",
    Mode.SERIAL: "BEGIN ISOLATION LEVEL SERIALIZABLE{}",
    # The first query fixes what a snapshot sees.
    Mode.SNAPSHOT: "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY{}; SELECT 1",
    Mode.SCHEMA: (
        f"BEGIN ISOLATION LEVEL READ COMMITTED{{}}; SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})"
    ),
}
# Not `to_regclass`, whose cache may not have heard of the last holder of the schema lock.
_HAS_TABLE = Statement("""
    SELECT 1 FROM pg_class JOIN pg_namespace AS n ON n.oid = relnamespace
    WHERE relname = $1 AND coalesce(nspname = $2, nspname = ANY(current_schemas(false)))
""")
#: Only for definitions. At other times a missing table must not fall through to a namesake.
_REACH_THE_HOSTS_TABLES = """;
    SELECT set_config(name, concat_ws(', ', setting, nullif(reset_val, '')), true)
    FROM pg_settings WHERE name = 'search_path'
"""
_NOW = Statement("SELECT clock_timestamp()")
_HAS_SCHEMA = "SELECT 1 FROM pg_namespace WHERE nspname = $1"
#: A range of unknown size is taken to be small. At any higher cost, the planner would sort all
#: of it for each page, rather than walk the index.
_WALK_INDEXES = "random_page_cost = 1"
#: The default method takes longer to compress a large value than all else does to store it.
_COMPRESS_QUICKLY = """
    SELECT set_config(name, 'lz4', false) FROM pg_settings
    WHERE name = 'default_toast_compression' AND source = 'default' AND 'lz4' = ANY(enumvals)
"""
_MAY_MAKE_TEMPORARY = Statement("SELECT has_database_privilege(current_database(), 'TEMP')")
#: A prepared plan must guess how large a range is. From this limit on, a wrong guess costs more
#: than planning each time.
_REPLAN_ROWS = 200


class PostgresSession(PostgresWrites, GuardedSession, InspectingSession):
    catalog = catalog.CATALOG
    errors = (psycopg.Error,)

    connection: psycopg.Connection[Any]

    def __init__(self, connection: psycopg.Connection[Any], config: Config) -> None:
        super().__init__(PostgresDialect(), connection)
        self._cursor = psycopg.RawCursor(connection, row_factory=psycopg.rows.tuple_row)
        self._cursor.format = psycopg.pq.Format.BINARY
        # As text, an array's every quote and backslash is escaped in Python.
        self._cursor.adapters.register_dumper(list, ListBinaryDumper)
        self._connect_timeout = config.connect_timeout
        self._schema = config.url.options.get("schema")
        #: Behind a pooler, settings last only as long as a transaction.
        self._local_settings = ""

    @classmethod
    def own(cls, config: Config) -> Self:
        session = cls(connect(config), config)
        session.watch(session.connection.fileno())
        # A pooler carries these two from one transaction to the next.
        session.start("SET TIME ZONE 'UTC'; SET standard_conforming_strings = on")
        settings = [f"lock_timeout = {max(1, round(config.lock_timeout * 1000))}", _WALK_INDEXES]
        if is_pooled(config):
            session._local_settings = "".join(f"; SET LOCAL {each}" for each in settings)
            return session
        settings.append("default_transaction_isolation = 'read committed'")
        session.start("; ".join(f"SET {each}" for each in settings), _COMPRESS_QUICKLY)
        if schema := session._schema:
            if not (config.read_only or session.about(_HAS_SCHEMA, schema)):
                session.start(
                    f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK}); CREATE "
                    f'SCHEMA IF NOT EXISTS "{schema}"'
                )
            session.start(f'SET search_path = "{schema}"')
        session._may_copy = session.run(session.query, _MAY_MAKE_TEMPORARY)[0][0]
        return session

    @classmethod
    def adopt(cls, config: Config, connection: Any) -> Self:
        check_lent(connection, config)
        session = cls(connection, config)
        session._cursor.adapters.register_loader("timestamptz", UtcLoader)
        if session._schema and session.run(
            session.query, Statement("SELECT current_schema()::text")
        ) != [(session._schema,)]:
            raise ConfigError(
                f"The lent connection needs `{session._schema}` first in its `search_path`."
            )
        is_idle = (
            connection.autocommit
            and connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
        )
        session.lent = Frame(["BEGIN"]) if is_idle else SAVEPOINT
        return session

    def write(self, send: Callable[[str, Any], R], statement: Statement, params: Params) -> R:
        if self.frames:
            return self.run(send, statement, params)
        if self._local_settings:
            with atomic(self):
                return self.run(send, statement, params)
        if self.lone_guard and statement.sql.startswith("INSERT"):
            joint = "," if send == self.execute_for_key else " RETURNING"
            statement = attrs.evolve(statement, sql=f"{statement.sql}{joint} {self.lone_guard}")
        return super().write(send, statement, params)

    def rewrite(self, ledger: TableSpec, seconds: float) -> None:
        alter = f"ALTER TABLE {self.dialect.quote(ledger.name)} ALTER format TYPE bigint"
        self.begin(Mode.WRITE)
        try:
            self.commands([f"SET LOCAL lock_timeout = '{seconds:f}s'; {alter} USING format + 0"])
        except LockTimeout:
            self.rollback()
            raise
        self.commit()

    def stop(self) -> None:
        with suppress(psycopg.Error):
            self.connection.cancel_safe(timeout=self._connect_timeout)

    def query(self, sql: Any, params: Sequence[Any]) -> Sequence[Row]:
        return self._cursor.execute(sql, params).fetchall()

    def execute(self, sql: Any, params: Sequence[Any]) -> int:
        return self._cursor.execute(sql, params).rowcount

    def execute_for_key(self, sql: str, params: Sequence[Any]) -> int:
        return int(self.query(sql, params)[0][0])

    def command(self, sql: Any, params: Sequence[Any]) -> object:
        return self._cursor.execute(sql, prepare=False, binary=False)

    def diagnose(self, error: psycopg.Error, table: TableSpec | None) -> tuple[Fault, str]:
        return faults.diagnose(error, self.connection)

    def transaction(self, mode: Mode) -> Frame:
        widened = _REACH_THE_HOSTS_TABLES if self._schema and mode is Mode.SCHEMA else ""
        return Frame([_BEGIN[mode].format(self._local_settings + widened)])

    def in_transaction(self) -> bool:
        return self.connection.info.transaction_status == psycopg.pq.TransactionStatus.INTRANS

    def has_table(self, name: str) -> bool:
        return bool(self.run(self.query, _HAS_TABLE, [name, self._schema]))

    def current_time(self) -> datetime:
        time: datetime = self.run(self.query, _NOW)[0][0]
        return time.astimezone(UTC)

    def last_key(self, table: str) -> int:
        # Read from the sequence itself: its view shows NULL to a role that may not see it.
        states = [
            self.run(self.query, Statement(f"SELECT last_value, is_called FROM {sequence}"))[0]
            for (sequence,) in self.about(catalog.KEY_SEQUENCES, table)
        ]
        return max((value - (not is_taken) for value, is_taken in states), default=0)

    def skip_keys(self, table: TableSpec, last: int) -> None:
        self.advance_sequence(table, last)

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
            try:
                first, second = self.run(self.query, Statement(sql))[0][0][0]["Plan"]["Output"]
            except (InvalidValue, SchemaError):
                # One of them makes no sense for the table as it is.
                return False
            return bool(first == second)

        found = live.checks
        return {
            n: found[n] if n in found and same(sql, found[n]) else sql
            for n, sql in conditions.items()
        }

    def batches(self, sql: Any) -> Generator[Sequence[Row], None, None]:
        # These rows come as text, which the server's settings would garble or round.
        self.command("SET LOCAL datestyle = ISO; SET LOCAL extra_float_digits = 3", ())
        with psycopg.RawServerCursor(self.connection, "keelstore_live") as cursor:
            # As on other engines. Once decoded, a JSON string would pass for a document's text.
            for name in ("json", "jsonb"):
                cursor.adapters.register_loader(name, TextLoader)
            cursor.execute(sql)
            while batch := cursor.fetchmany(BATCH_ROWS):
                yield batch

    def compact(self, tables: Sequence[TableSpec]) -> None:
        self.commands(f"VACUUM (ANALYZE) {self.dialect.quote(table.name)}" for table in tables)

    def close(self) -> None:
        super().close()
        self.connection.close()

    def select(self, plan: plans.Select, params: Params) -> Sequence[Row]:
        statement = self.statement(statements.select, plan, self.locking)
        is_large = plan.limit and plan.limit >= _REPLAN_ROWS
        return self.run(self._query_anew if is_large else self.query, statement, params)

    def _query_anew(self, sql: Any, params: Sequence[Any]) -> Sequence[Row]:
        return self._cursor.execute(sql, params, prepare=False).fetchall()
