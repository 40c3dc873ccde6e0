"""SQLite through apsw."""

from collections.abc import Iterable, Sequence
from typing import Any

import apsw

from keelstore.spi import Backend, Config
from keelstore_sqlite.backend import SqliteBackend
from keelstore_sqlite.session import SqliteSession


class ApswSession(SqliteSession):
    errors = (apsw.Error,)
    connection: apsw.Connection
    connection_type = apsw.Connection

    @staticmethod
    def connect(uri: str) -> apsw.Connection:
        return apsw.Connection(
            uri, apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE | apsw.SQLITE_OPEN_URI
        )

    def read_plain_rows(self) -> None:
        self.cursor.row_trace = lambda _, row: row

    def define(self, name: str, function: Any) -> None:
        self.connection.create_scalar_function(name, function, 1, deterministic=True)

    def code(self, error: Any) -> int:
        return getattr(error, "extendedresult", 0)

    def execute(self, sql: str, params: Sequence[Any]) -> int:
        self.cursor.execute(sql, params)
        return self.connection.changes()

    def execute_for_key(self, sql: str, params: Sequence[Any]) -> int:
        self.cursor.execute(sql, params)
        return self.connection.last_insert_rowid()

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> int:
        # Inserts and updates never cascade, so every change is one of the rows'.
        before = self.connection.total_changes()
        self.cursor.executemany(sql, rows)
        return self.connection.total_changes() - before

    def interrupted(self) -> None:
        self.cursor.close(force=True)
        self.cursor = self.connection.cursor()


def open_backend(config: Config) -> Backend:
    return SqliteBackend(config, ApswSession)
