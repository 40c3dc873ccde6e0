"""SQLite through apsw."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import apsw

from keelstore.spi import Backend, Config, Row
from keelstore_sql.driver import BATCH_ROWS
from keelstore_sqlite.backend import SqliteBackend
from keelstore_sqlite.driver import SqliteDriver


class ApswDriver(SqliteDriver):
    errors = (apsw.Error,)
    connection: apsw.Connection
    connection_type = apsw.Connection
    version = apsw.sqlite_lib_version()

    @staticmethod
    def connect(uri: str) -> apsw.Connection:
        flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE | apsw.SQLITE_OPEN_URI
        return apsw.Connection(uri, flags)

    def read_plain_rows(self) -> None:
        self.cursor.row_trace = lambda _, row: row

    def define(self, name: str, function: Any) -> None:
        self.connection.create_scalar_function(name, function, deterministic=True)

    def define_aggregate(self, name: str, cls: Any) -> None:
        self.connection.create_aggregate_function(name, lambda: (cls(), cls.step, cls.finalize))

    def code(self, error: Any) -> int:
        return getattr(error, "extendedresult", 0)

    def execute(self, sql: str, params: Sequence[Any]) -> int:
        self.cursor.execute(sql, params)
        return self.connection.changes()

    def execute_for_key(self, sql: str, params: Sequence[Any]) -> int:
        self.cursor.execute(sql, params)
        return self.connection.last_insert_rowid()

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> int:
        count, changes = 0, self.connection.changes

        def counted() -> Iterator[Sequence[Any]]:
            # Not `total_changes`, which includes what a host's triggers do.
            nonlocal count
            for row in rows:
                yield row
                count += changes()

        self.cursor.executemany(sql, counted())
        return count

    def batches(self, sql: str) -> Generator[Sequence[Row], None, None]:
        with closing(self.connection.execute(sql)) as cursor:
            while batch := list(islice(cursor, BATCH_ROWS)):
                yield batch

    def reset(self) -> None:
        self.cursor.close(force=True)
        self.cursor = self.connection.cursor()


def open_backend(config: Config) -> Backend:
    return SqliteBackend(config, ApswDriver)
