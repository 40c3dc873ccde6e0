"""Opening a SQLite file, or a database in memory."""

from functools import partial
from pathlib import Path

import attrs

from keelstore.spi import Config, ConfigError, LockTimeout, StoreError, Unavailable
from keelstore_sql import SqlBackend, SqlSession
from keelstore_sqlite.driver import SqliteDriver
from keelstore_sqlite.files import FileUse
from keelstore_sqlite.session import SqliteSession

_MEMORY = ":memory:"
_SYNCHRONOUS = ("extra", "full", "normal", "off")


class SqliteBackend(SqlBackend):
    def __init__(self, config: Config, driver: type[SqliteDriver]) -> None:
        url = config.url
        if url.host or url.user or url.port or not url.path:
            raise ConfigError(
                "A SQLite URL has three slashes and then a path: `sqlite:///relative.db`, "
                "`sqlite:////absolute.db` or `sqlite:///:memory:`."
            )
        url.allow_options(("journal_mode", "synchronous"))
        journal = url.choice("journal_mode", ("delete", "truncate", "persist", "wal"), "delete")
        synchronous = url.choice("synchronous", _SYNCHRONOUS, "extra")
        # A new file is in DELETE mode anyway, and one in WAL mode may be another program's.
        mode = journal if "journal_mode" in url.options else None
        self.durable = self.shared = url.path != _MEMORY
        self.file = config.resolve(url.path).resolve() if self.durable else None
        self._use: FileUse | None = None
        if self.file:
            try:
                _check_path(self.file, must_exist=config.read_only)
                self._use = FileUse(
                    self.file, driver.connection_type.__module__, config.lock_timeout
                )
            except OSError as error:
                raise Unavailable(f"Cannot open {self.file}: {error.strerror}.") from error
        else:
            # Each connection would have a database of its own, so callers queue for one.
            config = attrs.evolve(config, pool_size=1, pool_timeout=config.lock_timeout)

        def connect() -> SqliteSession:
            if self._use:
                self._use.pool = self.pool
                self._use.before_connecting()
            return SqliteSession.own(driver, self.file, config, synchronous, mode)

        try:
            super().__init__(config, connect, partial(SqliteSession.adopt, driver, self.file))
        except BaseException:
            self.close()
            raise

    def borrow(self, connection: object) -> SqlSession:
        session = super().borrow(connection)
        if self._use:
            self._use.lent.add(session)
        return session

    def exhausted(self) -> StoreError:
        return super().exhausted() if self.file else LockTimeout()

    def close(self) -> None:
        super().close()
        if self._use:
            self._use.release()


def _check_path(file: Path, must_exist: bool) -> None:
    if must_exist and not file.exists():
        raise Unavailable(f"There is no database at {file}. Check the URL.")
    if file.is_dir() or not file.parent.is_dir():
        raise Unavailable(f"Cannot open {file}: it must be a file in a folder that exists.")
