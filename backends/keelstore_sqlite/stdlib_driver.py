"""SQLite through the standard library."""

import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any

from keelstore.spi import Backend, Config, ConfigError
from keelstore_sqlite.backend import SqliteBackend
from keelstore_sqlite.driver import SqliteDriver


class StdlibDriver(SqliteDriver):
    errors = (sqlite3.Error,)
    connection: sqlite3.Connection
    cursor: sqlite3.Cursor
    connection_type = sqlite3.Connection
    version = sqlite3.sqlite_version

    def read_plain_rows(self) -> None:
        self.cursor.row_factory = None
        if self.connection.text_factory is not str:
            raise ConfigError("The lent connection needs `text_factory = str`.")

    def begins_by_itself(self) -> bool:
        legacy = getattr(self.connection, "autocommit", -1) == -1
        return legacy and self.connection.isolation_level is not None

    @staticmethod
    def connect(uri: str) -> sqlite3.Connection:
        if sqlite3.sqlite_version_info < (3, 38):
            raise ConfigError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and keelstore needs 3.38. "
                "Use `sqlite://`, which brings its own."
            )
        return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)

    def define(self, name: str, function: Any) -> None:
        self.connection.create_function(name, -1, function, deterministic=True)

    def define_aggregate(self, name: str, cls: Any) -> None:
        self.connection.create_aggregate(name, -1, cls)

    def code(self, error: Any) -> int:
        return getattr(error, "sqlite_errorcode", 0)

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> int:
        return self.cursor.executemany(sql, rows).rowcount


def open_backend(config: Config) -> Backend:
    return SqliteBackend(config, StdlibDriver)
