"""A session on a PostgreSQL server."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, Self, TypeVar

import attrs

from keelstore.spi import (
    Config,
    ConfigError,
    InvalidValue,
    LockTimeout,
    Mode,
    Params,
    Row,
    SchemaError,
    TableSpec,
    plans,
)
from keelstore_postgres import catalog
from keelstore_postgres.connect import check_lent, connect, is_pooled
from keelstore_postgres.dialect import PostgresDialect
from keelstore_postgres.driver import PostgresDriver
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

    def __init__(self, driver: PostgresDriver, config: Config) -> None:
        super().__init__(PostgresDialect(), driver)
        self._schema = config.url.options.get("schema")
        #: Behind a pooler, settings last only as long as a transaction.
        self._local_settings = ""

    @classmethod
    def own(cls, library: type[PostgresDriver], config: Config) -> Self:
        session = cls(connect(library, config), config)
        session.watch(session.driver.fileno())
        # A pooler carries these two from one transaction to the next.
        session.start("SET TIME ZONE 'UTC'; SET standard_conforming_strings = on")
        settings = [f"lock_timeout = {max(1, round(config.lock_timeout * 1000))}", _WALK_INDEXES]
        if is_pooled(config):
            session._local_settings = "".join(f"; SET LOCAL {each}" for each in settings)
            session.writes_need_transaction = True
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
    def adopt(cls, library: type[PostgresDriver], config: Config, connection: Any) -> Self:
        session = cls(library.adopt(config, connection), config)
        check_lent(session.driver)
        if session._schema and session.run(
            session.query, Statement("SELECT current_schema()::text")
        ) != [(session._schema,)]:
            raise ConfigError(
                f"The lent connection needs `{session._schema}` first in its `search_path`."
            )
        session.lent = Frame(["BEGIN"]) if session.driver.is_idle() else SAVEPOINT
        return session

    def write(self, send: Callable[[str, Any], R], statement: Statement, params: Params) -> R:
        if self.frames:
            return self.run(send, statement, params)
        is_alone = self.guard_to_test and not self.writes_need_transaction
        if is_alone and statement.sql.startswith("INSERT"):
            joint = "," if send == self.execute_for_key else " RETURNING"
            statement = attrs.evolve(statement, sql=f"{statement.sql}{joint} {self.guard_to_test}")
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

    def diagnose(self, error: Any, table: TableSpec | None) -> tuple[Fault, str]:
        return self.driver.diagnose(error)

    def transaction(self, mode: Mode) -> Frame:
        widened = _REACH_THE_HOSTS_TABLES if self._schema and mode is Mode.SCHEMA else ""
        return Frame([_BEGIN[mode].format(self._local_settings + widened)])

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

    def normal_form(self, table: TableSpec, condition: str) -> object:
        # A plan prints it in the engine's words, and needs no right to write.
        query = f"SELECT {condition} FROM {self.dialect.quote(table.name)}"
        try:
            found = self.run(self.query, Statement(f"EXPLAIN (VERBOSE, FORMAT JSON) {query}"))
        except (InvalidValue, SchemaError):
            return None
        return found[0][0][0]["Plan"]["Output"]

    def compact(self, tables: Sequence[TableSpec]) -> None:
        self.commands(f"VACUUM (ANALYZE) {self.dialect.quote(table.name)}" for table in tables)

    def select(self, plan: plans.Select, params: Params) -> Sequence[Row]:
        statement = self.statement(statements.select, plan, self.locking)
        is_large = plan.limit and plan.limit >= _REPLAN_ROWS
        return self.run(self.driver.query_unprepared if is_large else self.query, statement, params)
