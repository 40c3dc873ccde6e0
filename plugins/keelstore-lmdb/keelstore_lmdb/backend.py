"""The backend and its sessions. The reference's row logic does everything about tables."""

import threading
import weakref
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import filelock
import lmdb
import msgspec

from keelstore.spi import (
    SPI_VERSION,
    Codec,
    Column,
    Config,
    ConfigError,
    Row,
    TableSpec,
    wait_for_lock,
)
from keelstore_lmdb.spaces import Changes, Snapshot, translated
from keelstore_memory.session import KeyValueSession, Space

#: LMDB's locks break if a process opens one folder twice.
_environments: "weakref.WeakValueDictionary[Path, lmdb.Environment]" = weakref.WeakValueDictionary()
_opening = threading.Lock()


class LmdbBackend:
    durable = True
    shared = True
    # The row logic comes with keelstore, so it has every function.
    spi_version = SPI_VERSION

    def __init__(self, config: Config) -> None:
        url = config.url
        url.allow_options(())
        if url.host or not url.path:
            raise ConfigError("Name a folder, as in `lmdb:///relative` or `lmdb:////absolute`.")
        self.folder = config.resolve(url.path).resolve()
        self.lock_timeout = config.lock_timeout
        with _opening, translated():
            self.environment = _environments.get(self.folder) or lmdb.open(
                str(self.folder), map_size=2**40, max_readers=1024
            )
            _environments[self.folder] = self.environment

    def codec(self, column: Column) -> Codec:
        return Codec()

    def session(self) -> "LmdbSession":
        return LmdbSession(self)

    def close(self) -> None:
        # The environment closes when its last store and session have let go of it.
        vars(self).pop("environment", None)


class LmdbSession(KeyValueSession):
    def __init__(self, backend: LmdbBackend) -> None:
        super().__init__()
        self._backend = backend
        self._environment = backend.environment

    def open_space(self, write: bool) -> Space:
        if not write:
            return Changes(Snapshot(self._environment))
        # LMDB's own write lock has no timeout, and belongs to the thread that took it.
        lock = filelock.FileLock(self._backend.folder / "writer.lock", thread_local=False)

        def attempt(seconds: float) -> bool:
            with translated(), suppress(filelock.Timeout):
                lock.acquire(seconds, poll_interval=0.002)
            return lock.is_locked

        wait_for_lock(attempt, self._backend.lock_timeout)
        return Changes(Snapshot(self._environment, lock))

    def pack(self, table: TableSpec, row: Row) -> bytes:
        return msgspec.json.encode(row)

    def unpack(self, table: TableSpec, value: Any) -> Row:
        return _decoder(table).decode(value)


@lru_cache(256)
def _decoder(table: TableSpec) -> msgspec.json.Decoder[Row]:
    types = tuple(column.kind.type | None for column in table.columns)
    return msgspec.json.Decoder(tuple[types])  # type: ignore[valid-type]
