"""A DuckDB connection, with savepoints and with one writer at a time."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import duckdb

from keelstore.spi import Config, Unavailable, wait_for_lock
from keelstore_sql import DbApiDriver

#: Holds each table's highest key. A sequence would give others when its inserts are replayed.
KEYS = "_keelstore_keys"
_CREATE_KEYS = f"CREATE TABLE IF NOT EXISTS {KEYS} (name VARCHAR PRIMARY KEY, last BIGINT)"
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "enable_external_access": False,
    # Or a missing table could be taken for a Python variable of that name.
    "python_enable_replacements": False,
    # It would skip a step of a calculation, and with it that step's overflow.
    "disabled_optimizers": "expression_rewriter",
    "default_null_order": "nulls_first_on_asc_last_on_desc",
}
#: DuckDB lets one process have a file, so a lock in that process excludes every other writer.
_writers: WeakValueDictionary[Path, Any] = WeakValueDictionary()
_opening = threading.Lock()


class DuckdbDriver(DbApiDriver):
    errors = (duckdb.Error,)

    def __init__(self, file: Path, config: Config) -> None:
        try:
            with _opening:
                self._lock = _writers.setdefault(file, threading.Lock())
                connection = duckdb.connect(file, config.read_only, _SETTINGS)
                if not config.read_only:
                    connection.execute(_CREATE_KEYS)
        except duckdb.Error as error:
            raise Unavailable(f"Cannot open {file}: {error}") from error
        if not connection.execute("FROM duckdb_databases() WHERE path NOT NULL").fetchall():
            # DuckDB shows a CSV or Parquet file as a database in memory, which keeps no write.
            raise Unavailable(f"Cannot open {file}: it is not a DuckDB database.")
        # A cursor would be another connection.
        super().__init__(connection, cursor=connection)
        self._lock_timeout = config.lock_timeout
        #: The statements that have written, while this connection holds the lock.
        self.journal: list[tuple[str, Sequence[Any]]] = []

    def execute(self, sql: str, params: Sequence[Any]) -> int:
        rows = self.query(sql, params)
        if self.journal:
            self.journal.append((sql, params))
        return int(rows[0][0]) if rows else 0

    def command(self, sql: str, params: Sequence[Any]) -> None:
        """LOCK begins a writer's turn, UNLOCK ends it, and `REPLAY n` keeps only its first n."""
        if sql == "LOCK":
            wait_for_lock(lambda seconds: self._lock.acquire(True, seconds), self._lock_timeout)
            self.journal = [("BEGIN", ())]
            self.query("BEGIN", ())
        elif sql == "UNLOCK":
            self.journal = []
            self._lock.release()
        elif sql.startswith("REPLAY"):
            del self.journal[int(sql.split()[1]) :]
            # Part of a replay must never be committed.
            with ExitStack() as unless_complete:
                unless_complete.callback(self.connection.close)
                for write in [("ROLLBACK", ()), *self.journal]:
                    self.query(*write)
                unless_complete.pop_all()
        else:
            self.execute(sql, params)

    def streaming_cursor(self) -> AbstractContextManager[Any]:
        return nullcontext(self.connection)

    def close(self) -> None:
        super().close()
        if self.journal:
            self.command("UNLOCK", ())
