"""A session on a MySQL or MariaDB server."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from math import ceil
from typing import Any, Self

import attrs

from keelstore.spi import (
    Column,
    Config,
    ConfigError,
    LockTimeout,
    Mode,
    Params,
    Row,
    StoreError,
    TableChange,
    TableSpec,
    plans,
)
from keelstore_mysql import faults, packing
from keelstore_mysql.connect import LENT_STATE, check_lent, connect, connect_to, session_settings
from keelstore_mysql.definitions import MysqlDefinitions
from keelstore_mysql.dialect import InList, MariadbDialect, MysqlDialect
from keelstore_mysql.driver import MysqlDriver
from keelstore_mysql.writes import MAX_STATEMENT, MysqlWrites, pieces
from keelstore_sql import SAVEPOINT, DriverSession, Fault, Frame, Statement, statements

_SCHEMA_LOCK = "concat('keelstore.', left(sha2(database(), 256), 40))"
_TRANSACTIONS = {
    Mode.WRITE: Frame(["BEGIN"]),
    Mode.SERIAL: Frame(["SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "BEGIN"]),
    Mode.SNAPSHOT: Frame(
        [
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
            "START TRANSACTION WITH CONSISTENT SNAPSHOT",
        ]
    ),
    # Each definition commits, so this is a lock and no transaction.
    Mode.SCHEMA: Frame(
        [],
        [f"DO release_lock({_SCHEMA_LOCK})"],
        ["ROLLBACK", "SET autocommit = 1", "UNLOCK TABLES", f"DO release_lock({_SCHEMA_LOCK})"],
    ),
}
#: BEGIN would unlock the tables.
_UNDER_THE_SCHEMA_LOCK = Frame(
    ["SET autocommit = 0"], ["COMMIT", "SET autocommit = 1"], ["ROLLBACK", "SET autocommit = 1"]
)


class MysqlSession(MysqlWrites, MysqlDefinitions, DriverSession):
    driver: MysqlDriver
    dialect: MysqlDialect

    def __init__(self, driver: MysqlDriver, config: Config) -> None:
        is_mariadb = "MariaDB" in driver.connection.get_server_info()
        super().__init__(MariadbDialect() if is_mariadb else MysqlDialect(), driver)
        self._config = config

    @classmethod
    def own(cls, library: type[MysqlDriver], config: Config) -> Self:
        session = cls(connect(library, config), config)
        session.watch(session.driver.fileno())
        session.start(*session_settings(config, session.dialect.collation))
        return session

    @classmethod
    def adopt(cls, library: type[MysqlDriver], config: Config, connection: Any) -> Self:
        session = cls(library.adopt(connection), config)
        check_lent(session.driver, config, *session.run(session.query, Statement(LENT_STATE))[0])
        session.lent = _TRANSACTIONS[Mode.WRITE] if session.driver.is_idle() else SAVEPOINT
        return session

    def query(self, sql: str, params: Sequence[Any]) -> Sequence[Row]:
        return self.driver.query(self._filled(sql, params), ())

    def execute(self, sql: str, params: Sequence[Any]) -> int:
        return self.driver.execute(self._filled(sql, params), ())

    def execute_for_key(self, sql: str, params: Sequence[Any]) -> int:
        return self.driver.execute_for_key(self._filled(sql, params), ())

    def _filled(self, sql: str, params: Sequence[Any]) -> str:
        """A statement with its parameters, which are literals already, in their places."""
        values = [
            p if type(p) is str else "NULL" if p is None else _listed(p.items) for p in params
        ]
        text = sql.format(*values)
        # A character takes at most four bytes.
        if len(text) <= MAX_STATEMENT // 4 or len(text.encode()) <= MAX_STATEMENT:
            return text
        return sql.format(
            *(
                self._select_from_a_table(p, n) if type(p) is InList else values[n]
                for n, p in enumerate(params)
            )
        )

    def _select_from_a_table(self, members: InList, number: int) -> str:
        """Put a list that no statement could hold into a table, and select from that."""
        name = f"_keelstore_list_{number}"
        types = [self.dialect.column_type(_widened(column)) for column in members.columns]
        definitions = ", ".join(f"v{n} {type_}" for n, type_ in enumerate(types))
        self.command(f"DROP TEMPORARY TABLE IF EXISTS {name}", ())
        # A server may refuse a table that has no key.
        definitions += ", n BIGINT AUTO_INCREMENT PRIMARY KEY"
        self.command(
            f"CREATE TEMPORARY TABLE {name} ({definitions}){self.dialect.table_options}", ()
        )
        listed = ", ".join(f"v{n}" for n in range(len(types)))
        rows = members.items if len(types) > 1 else zip(members.items)
        for _, values in pieces([f"({','.join(row)})" for row in rows], ","):
            self.command(f"INSERT INTO {name} ({listed}) VALUES {values}", ())
        return f"SELECT {listed} FROM {name}"

    def diagnose(self, error: Any, table: TableSpec | None) -> tuple[Fault, str]:
        return faults.diagnose(error, table) if self.connection.open else (Fault.LOST, "")

    def transaction(self, mode: Mode) -> Frame:
        if mode is Mode.SCHEMA:
            seconds = ceil(self._config.lock_timeout)
            lock = Statement(f"SELECT get_lock({_SCHEMA_LOCK}, {seconds})")
            if not self.run(self.query, lock)[0][0]:
                raise LockTimeout
        return _TRANSACTIONS[mode]

    def nested(self) -> Frame:
        return super().nested() if self.frames[-1].begin else _UNDER_THE_SCHEMA_LOCK

    @contextmanager
    def holding(self, change: TableChange) -> Iterator[None]:
        parents = {ref.target for ref in change.new.refs} - {change.old.name, change.new.name}
        locks = [f"{self.dialect.quote(name)} READ" for name in sorted(parents)]
        self.commands(
            [", ".join([f"LOCK TABLES {self.dialect.quote(change.old.name)} WRITE", *locks])]
        )
        yield
        self.commands(["UNLOCK TABLES"])

    def rewrite(self, ledger: TableSpec, seconds: float) -> None:
        name, wait = self.dialect.quote(ledger.name), "SET lock_wait_timeout = {}".format
        try:
            # The lock also shows, while nothing has changed, that this role may do `holding`.
            self.commands([wait(ceil(seconds)), f"LOCK TABLES {name} WRITE"])
        except StoreError as error:
            if type(error) is StoreError:
                raise ConfigError(f"This upgrade needs `GRANT LOCK TABLES`. {error}") from error
            raise
        finally:
            self.commands([wait(ceil(self._config.lock_timeout))])
        self.commands([f"ALTER TABLE {name} FORCE", "UNLOCK TABLES"])

    def stop(self) -> None:
        # Only another connection to the same host can ask.
        other = connect_to(type(self.driver), self._config, *self.driver.address)
        with suppress(*self.errors), closing(other):
            other.command(f"KILL QUERY {self.connection.thread_id()}", ())

    def current_time(self) -> datetime:
        text = self.run(self.query, Statement("SELECT UTC_TIMESTAMP(6)"))[0][0]
        return datetime.fromisoformat(text + "Z")

    def in_transaction(self) -> bool:
        # Only a statement that succeeds reports the status. A lost savepoint reports itself.
        self.commands(["DO 0"])
        return self.lent is SAVEPOINT or self.driver.in_transaction()

    def select(self, plan: plans.Select, params: Params) -> Sequence[Row]:
        if len(plan.columns) > 1:
            rows = packing.unpack(super().select(plan, params), plan.columns)
            if rows is not None:
                return rows
        plain = self.statement(statements.select, plan, self.locking, False)
        return self.run(self.query, plain, params)


def _listed(items: Sequence[Any]) -> str:
    return ",".join([f"({','.join(item)})" for item in items] if type(items[0]) is tuple else items)


def _widened(column: Column) -> Column:
    """A column that holds any value that a filter may compare with this one."""
    return attrs.evolve(column, max_len=None, digits=18, auto=False)
