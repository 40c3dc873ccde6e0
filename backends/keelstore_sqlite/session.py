"""What the two SQLite drivers share."""

import re
from abc import abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, Self, TypeVar

from keelstore.spi import (
    WAIT_STEP,
    Config,
    ConfigError,
    ForeignKeyViolation,
    Mode,
    Params,
    Row,
    SchemaError,
    TableChange,
    TableSpec,
    Unavailable,
    atomic,
    plans,
    wait_for_lock,
)
from keelstore_sql import SAVEPOINT, Fault, Frame, InspectingSession, Statement
from keelstore_sql.catalog import BATCH_ROWS
from keelstore_sqlite import alter, catalog
from keelstore_sqlite.dialect import HEX_KINDS, SqliteDialect

R = TypeVar("R")

#: In pages of 4 KiB. A big write may hold 64 MiB of them, while a stream keeps to 6.
_SMALL_CACHE, _LARGE_CACHE = 1_500, 16_383
#: What NULL in an integer key gives.
_MISMATCH = 20
_BUSY = 5
#: By extended result code, and then by primary one.
_FAULTS = {
    275: Fault.CHECK,
    787: Fault.FOREIGN_KEY,
    1299: Fault.VALUE,
    1555: Fault.UNIQUE,
    1811: Fault.FOREIGN_KEY,
    2067: Fault.UNIQUE,
    3091: Fault.VALUE,
    _MISMATCH: Fault.VALUE,
    _BUSY: Fault.LOCK_TIMEOUT,
    # Read-only, I/O error, corrupt, full, cannot open, not a database.
    **dict.fromkeys((8, 10, 11, 13, 14, 26), Fault.UNAVAILABLE),
}
#: These have only the generic code.
_MESSAGES = {
    "integer overflow": Fault.VALUE,
    "no such ": Fault.SCHEMA,
    "has no column": Fault.SCHEMA,
    "already exists": Fault.SCHEMA,
}
_TRANSACTIONS = {
    Mode.WRITE: Frame(["BEGIN IMMEDIATE"]),
    Mode.SERIAL: Frame(["BEGIN IMMEDIATE"]),
    # A plain BEGIN sees nothing, and so fixes nothing, until its first read.
    Mode.SNAPSHOT: Frame(["BEGIN", "SELECT 1 FROM sqlite_master LIMIT 1"]),
    # Inside a transaction this pragma does nothing.
    Mode.SCHEMA: Frame(
        ["PRAGMA foreign_keys = OFF", "BEGIN IMMEDIATE"],
        ["COMMIT", "PRAGMA foreign_keys = ON"],
        ["ROLLBACK", "PRAGMA foreign_keys = ON"],
    ),
}
_LENT_STATE = Statement("""
    SELECT file, foreign_keys, 'keelstore_bytes' IN (SELECT name FROM temp.pragma_function_list)
    FROM temp.pragma_database_list, temp.pragma_foreign_keys WHERE name = 'main'
""")
_JOURNAL = Statement("SELECT sqlite_version(), journal_mode FROM temp.pragma_journal_mode")
_LAST_KEY = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = ? COLLATE NOCASE"
_DEFINITIONS = "SELECT name, sql FROM sqlite_master WHERE tbl_name = ? AND sql IS NOT NULL"


def is_safe_in_wal_mode(version: str) -> bool:
    """Whether a release has the fix for the race between a checkpoint and a reset of the WAL."""
    number = tuple(map(int, version.split(".")))
    backports = ((3, 44, 6), (3, 50, 7))
    return number >= (3, 51, 3) or any(number[:2] == b[:2] and number >= b for b in backports)


class SqliteSession(InspectingSession):
    catalog = catalog.CATALOG
    connection_type: type
    stop_undoes_transaction = True

    def __init__(self, connection: Any) -> None:
        super().__init__(SqliteDialect(), connection)
        self.cursor = connection.cursor()
        #: A lent connection keeps its own way of waiting.
        self._lock_timeout: float | None = None

    @classmethod
    def own(cls, file: Path | None, config: Config, synchronous: str, journal: str | None) -> Self:
        uri = f"{file.as_uri()}?mode={'ro' if config.read_only else 'rwc'}" if file else ":memory:"
        failures: tuple[type[Exception], ...] = (*cls.errors, Unavailable)
        try:
            session = cls(cls.connect(uri))
            session._lock_timeout = config.lock_timeout
            session.start(
                f"PRAGMA busy_timeout = {round(min(config.lock_timeout, WAIT_STEP) * 1000)}",
                f"PRAGMA synchronous = {synchronous}",
                "PRAGMA foreign_keys = ON",
                f"PRAGMA cache_size = {_SMALL_CACHE}",
                f"PRAGMA cache_spill = {_LARGE_CACHE}",
            )
            if file and not config.read_only:
                session._set_journal(journal)
        except failures as error:
            cause = error.__cause__ or error
            raise Unavailable(f"Cannot open {file}: {cause}") from cause
        session.define_functions()
        return session

    def _set_journal(self, mode: str | None) -> None:
        try:
            ((version, found),) = self.run(self.query, _JOURNAL)
            if (mode or found) == "wal" and not is_safe_in_wal_mode(version):
                raise ConfigError(
                    f"SQLite {version} can corrupt a file in WAL mode, which needs 3.51.3. Use "
                    "`sqlite://` with a current apsw, or leave WAL with `?journal_mode=delete`."
                )
            self.commands([f"PRAGMA journal_mode = {mode}"] if mode else [])
        except BaseException:
            self.close()
            raise

    @classmethod
    def adopt(cls, file: Path | None, connection: Any) -> Self:
        if not isinstance(connection, cls.connection_type):
            raise ConfigError(
                f"This store takes a `{cls.connection_type.__module__}` connection. "
                "Open it with `sqlite+stdlib://` for sqlite3, or `sqlite://` for apsw."
            )
        try:
            (session := cls(connection)).read_plain_rows()
        except cls.errors as error:
            raise ConfigError(f"The lent connection cannot be used: {error}") from error
        ((path, enforces, has_functions),) = session.run(session.query, _LENT_STATE)
        if not file or Path(path).resolve() != file:
            raise ConfigError("The lent connection is to another database than this store's.")
        if not enforces:
            raise ConfigError(
                "The lent connection ignores references. "
                "Run `PRAGMA foreign_keys = ON` when it opens."
            )
        if not has_functions:
            session.define_functions()
        if not session.connection.in_transaction and session.begins_by_itself():
            # Its transaction would begin only with the host's first write, too late for ours.
            session.commands(["BEGIN IMMEDIATE"])
        session.lent = SAVEPOINT if session.connection.in_transaction else _TRANSACTIONS[Mode.WRITE]
        return session

    def define_functions(self) -> None:
        self.define("keelstore_collation", catalog.collation)
        for kind, cls in HEX_KINDS.items():
            self.define(f"keelstore_{kind}", cls.fromhex)

    @abstractmethod
    def read_plain_rows(self) -> None:
        """Make this session's cursor give tuples, whatever the host's others give."""

    def begins_by_itself(self) -> bool:
        """Whether the driver opens transactions for the host to commit."""
        return False

    def query(self, sql: str, params: Sequence[Any]) -> Sequence[Row]:
        try:
            return self.cursor.execute(sql, params).fetchall()  # type: ignore[no-any-return]
        except self.errors as error:
            if self.code(error) & 0xFF != _BUSY or self._lock_timeout is None:
                raise
        return self._query_once_unlocked(sql, params, self._lock_timeout)

    def _query_once_unlocked(self, sql: str, params: Sequence[Any], seconds: float) -> list[Row]:
        """SQLite's own wait cannot be cancelled, and a change of journal mode does not use it."""
        rows: list[Row] = []

        def attempt(_: float) -> bool:
            try:
                rows.extend(self.cursor.execute(sql, params).fetchall())
            except self.errors as error:
                if self.code(error) & 0xFF != _BUSY:
                    raise
                return False
            return True

        wait_for_lock(attempt, max(0, seconds - WAIT_STEP))
        return rows

    def write(self, send: Callable[[str, Any], R], statement: Statement, params: Params) -> R:
        if self.frames:
            return self.run(send, statement, params)
        # Only beginning and committing know how to wait.
        with atomic(self):
            return self.run(send, statement, params)

    def stop(self) -> None:
        self.connection.interrupt()

    @staticmethod
    @abstractmethod
    def connect(uri: str) -> Any: ...

    @abstractmethod
    def define(self, name: str, function: Any) -> None:
        """Offer SQL a deterministic function of one argument."""

    @abstractmethod
    def code(self, error: Any) -> int:
        """An error's extended result code."""

    def command(self, sql: str, params: Sequence[Any]) -> Sequence[Row]:
        # SQLite rolls back by itself after some errors.
        if sql == "ROLLBACK" and not self.connection.in_transaction:
            return []
        return self.query(sql, params)

    def diagnose(self, error: Any, table: TableSpec | None) -> tuple[Fault, str]:
        code, message = self.code(error), str(error)
        fault = _FAULTS.get(code) or _FAULTS.get(code & 0xFF)
        named = message.rpartition("failed: ")[2]
        if table and fault in (Fault.UNIQUE, Fault.VALUE):
            columns = [part.rpartition(".")[2] for part in named.split(", ")]
            if code == _MISMATCH or (fault is Fault.VALUE and columns == [table.key[0].name]):
                return Fault.UNIQUE, table.primary.name  # See `SqliteDialect.on_conflict`.
            named = next(
                (i.name for i in table.uniques if [c.name for c in i.columns] == columns), named
            )
        return fault or next(
            (f for text, f in _MESSAGES.items() if text in message), Fault.OTHER
        ), named

    def transaction(self, mode: Mode) -> Frame:
        return _TRANSACTIONS[mode]

    def in_transaction(self) -> bool:
        return bool(self.connection.in_transaction)

    def has_table(self, name: str) -> bool:
        lookup = Statement("SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE")
        return bool(self.run(self.query, lookup, [name]))

    def last_key(self, table: str) -> int:
        if not self.has_table("sqlite_sequence"):
            return 0
        return int(self.about(_LAST_KEY, table)[0][0])

    def skip_keys(self, table: TableSpec, last: int) -> None:
        with atomic(self):
            highest = max(last, self.last_key(table.name))
            self.about("DELETE FROM sqlite_sequence WHERE name = ?", table.name)
            self.about(f"INSERT INTO sqlite_sequence VALUES (?, {highest})", table.name)

    def aggregate(self, plan: plans.Aggregate, params: Params) -> Sequence[Row]:
        if self.lent or not plan.groups:
            return super().aggregate(plan, params)
        # Grouping along an index goes back to each page of the table for every group.
        try:
            self.commands([f"PRAGMA cache_size = {_LARGE_CACHE}"])
            return super().aggregate(plan, params)
        finally:
            self.commands([f"PRAGMA cache_size = {_SMALL_CACHE}"])

    def alter_table(self, change: TableChange) -> None:
        old, name = change.old, self.dialect.quote(change.new.name)
        if (script := alter.in_place(self.dialect, change)) is not None:
            self.commands(script)
            return
        if old.name != change.new.name:
            self.commands([f"ALTER TABLE {self.dialect.quote(old.name)} RENAME TO {name}"])
        ours = {change.new.name, *(index.name for index in old.indexes)}
        extras = [
            sql for each, sql in self.about(_DEFINITIONS, change.new.name) if each not in ours
        ]
        for column in old.columns:
            if change.sources.get(column.name) != column.name and re.search(
                rf"\b{column.name}\b", " ".join(extras)
            ):
                raise SchemaError(
                    f"A trigger on `{old.name}` uses `{column.name}`, which changes. Drop it first."
                )
        # In legacy mode a rename does not look at views, which miss their table for a moment.
        self.commands(["PRAGMA legacy_alter_table = ON"])
        try:
            self.commands(alter.rebuild(self.dialect, change, extras))
        finally:
            self.commands(["PRAGMA legacy_alter_table = OFF"])
        if self.run(self.query, Statement(f"PRAGMA foreign_key_check({name})")):
            raise ForeignKeyViolation(change.new.label)

    def live_checks(self, name: str) -> dict[str, str]:
        return catalog.checks(
            next(sql for each, sql in self.about(_DEFINITIONS, name) if each == name)
        )

    def batches(self, sql: str) -> Generator[Sequence[Row], None, None]:
        with closing(self.connection.cursor()) as cursor:
            cursor.execute(sql)
            while batch := list(islice(cursor, BATCH_ROWS)):
                yield batch

    def compact(self, tables: Sequence[TableSpec]) -> None:
        self.commands(["VACUUM"])

    def close(self) -> None:
        self.connection.close()
