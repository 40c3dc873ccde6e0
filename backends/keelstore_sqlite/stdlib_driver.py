"""SQLite through the standard library."""

import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any

from keelstore.spi import Backend, Config, ConfigError, Row
from keelstore_sqlite.backend import SqliteBackend
from keelstore_sqlite.session import SqliteSession


class StdlibSession(SqliteSession):
    errors = (sqlite3.Error,)
    connection: sqlite3.Connection

    def connect(self, uri: str) -> None:
        if sqlite3.sqlite_version_info < (3, 38):
            raise ConfigError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and keelstore needs 3.38. "
                "Use `sqlite://`, which brings its own."
            )
        self.connection = sqlite3.connect(
            uri, uri=True, isolation_level=None, check_same_thread=False
        )
        self._cursor = self.connection.cursor()

    def define(self, name: str, function: Any) -> None:
        self.connection.create_function(name, 1, function, deterministic=True)

    def code(self, error: Any) -> int:
        return getattr(error, "sqlite_errorcode", 0)

    def query(self, sql: str, params: Sequence[Any]) -> Sequence[Row]:
        return self._cursor.execute(sql, params).fetchall()

    def execute(self, sql: str, params: Sequence[Any]) -> int:
        return self._cursor.execute(sql, params).rowcount

    def execute_for_key(self, sql: str, params: Sequence[Any]) -> int:
        return self._cursor.execute(sql, params).lastrowid or 0

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> int:
        return self._cursor.executemany(sql, rows).rowcount

    def interrupted(self) -> None:
        self._cursor.close()
        self._cursor = self.connection.cursor()


def open_backend(config: Config) -> Backend:
    return SqliteBackend(config, StdlibSession)
