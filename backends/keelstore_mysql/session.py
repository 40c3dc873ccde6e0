"""MySQL and MariaDB through PyMySQL."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from math import ceil
from typing import Any, Self

import attrs
import pymysql
from pymysql.constants.SERVER_STATUS import SERVER_STATUS_IN_TRANS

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
from keelstore_mysql.connect import CONVERSIONS, LENT_STATE, check_lent, connect, session_settings
from keelstore_mysql.definitions import MysqlDefinitions
from keelstore_mysql.dialect import MariadbDialect, Members, MysqlDialect
from keelstore_mysql.writes import MAX_STATEMENT, MysqlWrites, pieces
from keelstore_sql import SAVEPOINT, Fault, Frame, Statement, statements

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


class MysqlSession(MysqlWrites, MysqlDefinitions):
    errors = (pymysql.Error,)

    def __init__(self, connection: Any, config: Config) -> None:
        is_mariadb = "MariaDB" in connection.get_server_info()
        self.dialect: MysqlDialect
        super().__init__(MariadbDialect() if is_mariadb else MysqlDialect(), connection)
        self._cursor = connection.cursor(pymysql.cursors.Cursor)
        self._config = config

    @classmethod
    def own(cls, config: Config) -> Self:
        session = cls(connect(config), config)
        session.watch(session.connection._sock.fileno())
        session.start(*session_settings(config, session.dialect.collation))
        return session

    @classmethod
    def adopt(cls, config: Config, connection: Any) -> Self:
        if not isinstance(connection, pymysql.Connection) or not connection.open:
            raise ConfigError(
                f"This store takes an open PyMySQL connection, got {type(connection).__name__}."
            )
        session = cls(connection, config)
        check_lent(connection, config, *session.run(session.query, Statement(LENT_STATE))[0])
        is_idle = (
            connection.get_autocommit()
            and not session.connection.server_status & SERVER_STATUS_IN_TRANS
        )
        session.lent = _TRANSACTIONS[Mode.WRITE] if is_idle else SAVEPOINT
        return session

    def query(self, sql: str, params: Sequence[Any]) -> Sequence[Row]:
        connection = self.connection
        hosts, connection.decoders = connection.decoders, CONVERSIONS
        try:
            self.execute(sql, params)
        finally:
            connection.decoders = hosts
        return self._cursor.fetchall()  # type: ignore[no-any-return]

    def execute(self, sql: str, params: Sequence[Any]) -> int:
        values = [
            p if type(p) is str else "NULL" if p is None else _listed(p.items) for p in params
        ]
        text = sql.format(*values).encode()
        if len(text) > MAX_STATEMENT and any(type(p) is Members for p in params):
            values = [
                self._loaded(p, n) if type(p) is Members else values[n]
                for n, p in enumerate(params)
            ]
            text = sql.format(*values).encode()
        return self._cursor.execute(text)  # type: ignore[no-any-return]

    def _loaded(self, members: Members, number: int) -> str:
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

    def execute_for_key(self, sql: str, params: Sequence[Any]) -> int:
        self.execute(sql, params)
        return self._cursor.lastrowid  # type: ignore[no-any-return]

    def command(self, sql: str, params: Sequence[Any]) -> object:
        return self._cursor.execute(sql)

    def diagnose(self, error: Any, table: TableSpec | None) -> tuple[Fault, str]:
        return faults.diagnose(error, self.connection, table)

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
        url = attrs.evolve(self._config.url, hosts=((self.connection.host, self.connection.port),))
        other = connect(attrs.evolve(self._config, url=url))
        with suppress(pymysql.Error), other, other.cursor() as cursor:
            cursor.execute(f"KILL QUERY {self.connection.thread_id()}")

    def current_time(self) -> datetime:
        text = self.run(self.query, Statement("SELECT UTC_TIMESTAMP(6)"))[0][0]
        return datetime.fromisoformat(text + "Z")

    def last_key(self, table: str) -> int:
        # Not from `information_schema`, where MySQL keeps a copy for a day.
        show = Statement("SHOW CREATE TABLE {0}")
        definition = self.run(self.query, show, [self.dialect.quote(table)])[0][1]
        following = re.search(r"^\) ENGINE=\w+ AUTO_INCREMENT=(\d+)", definition, re.M)
        return int(following[1]) - 1 if following else 0

    def skip_keys(self, table: TableSpec, last: int) -> None:
        self.commands([f"ALTER TABLE {self.dialect.quote(table.name)} AUTO_INCREMENT = {last + 1}"])

    def in_transaction(self) -> bool:
        # Only a statement that succeeds reports the status. A lost savepoint reports itself.
        self.commands(["DO 0"])
        return self.lent is SAVEPOINT or bool(
            self.connection.server_status & SERVER_STATUS_IN_TRANS
        )

    def close(self) -> None:
        super().close()
        with suppress(pymysql.Error):
            self.connection.close()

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
