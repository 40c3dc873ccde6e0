"""Opening a SQLite file, or a database in memory."""

import threading
import weakref
from functools import partial
from pathlib import Path

import attrs

from keelstore.spi import Config, ConfigError, LockTimeout, StoreError, Unavailable
from keelstore_sql import SqlBackend
from keelstore_sqlite.session import SqliteSession

_MEMORY = ":memory:"
_SYNCHRONOUS = ("extra", "full", "normal", "off")
#: The backends of this process that have a file open.
_in_use: "weakref.WeakSet[SqliteBackend]" = weakref.WeakSet()
_in_use_lock = threading.Lock()


class SqliteBackend(SqlBackend):
    def __init__(self, config: Config, driver: type[SqliteSession]) -> None:
        url = config.url
        if url.host or url.user or url.port or not url.path:
            raise ConfigError(
                "A SQLite URL has three slashes and then a path: `sqlite:///relative.db`, "
                "`sqlite:////absolute.db` or `sqlite:///:memory:`."
            )
        url.allow_options(("journal_mode", "synchronous"))
        journal = url.choice("journal_mode", ("delete", "truncate", "persist", "wal"), "delete")
        pragmas = [f"PRAGMA synchronous = {url.choice('synchronous', _SYNCHRONOUS, 'extra')}"]
        # A new file is in DELETE mode anyway, and one in WAL mode may be another program's.
        if "journal_mode" in url.options and not config.read_only:
            pragmas.append(f"PRAGMA journal_mode = {journal}")
        self.durable = self.shared = url.path != _MEMORY
        self.driver = driver
        self.file = config.resolve(url.path).resolve() if self.durable else None
        if self.file:
            try:
                self._claim(self.file, must_exist=config.read_only)
            except OSError as error:
                raise Unavailable(f"Cannot open {self.file}: {error.strerror}.") from error
        else:
            # Each connection would have a database of its own, so callers queue for one.
            config = attrs.evolve(config, pool_size=1, pool_timeout=config.lock_timeout)
        try:
            connect = partial(driver.own, self.file, config, pragmas)
            super().__init__(config, connect, partial(driver.adopt, self.file))
        except BaseException:
            _in_use.discard(self)
            raise
        # A child's SQLite would believe that it holds the parent's file locks.
        self.pool.empty_before_fork = bool(self.file)

    def _claim(self, file: Path, must_exist: bool) -> None:
        if must_exist and not file.exists():
            raise Unavailable(f"There is no database at {file}. Check the URL.")
        if file.is_dir() or not file.parent.is_dir():
            raise Unavailable(f"Cannot open {file}: it must be a file in a folder that exists.")
        with _in_use_lock:
            if any(other.driver is not self.driver and other._has_open(file) for other in _in_use):
                raise ConfigError(
                    f"This process has {file} open with the other SQLite driver, and two copies of "
                    "SQLite on one file lose commits. Use `sqlite` or `sqlite+stdlib` throughout."
                )
            _in_use.add(self)

    def _has_open(self, file: Path) -> bool:
        mine = self.file or Path()
        return mine == file or (mine.exists() and file.exists() and mine.samefile(file))

    def exhausted(self) -> StoreError:
        return super().exhausted() if self.file else LockTimeout()

    def close(self) -> None:
        super().close()
        with _in_use_lock:
            _in_use.discard(self)
