"""The key-value store behind `memory://`: one writer at a time, and readers that never wait."""

import threading
from collections.abc import Iterator
from itertools import islice
from typing import Any

from sortedcontainers import SortedList

from keelstore.spi import SPI_VERSION, Codec, Column, Config, ConfigError, wait_for_lock
from keelstore_memory.session import KeyValueSession, Space


class _Epoch:
    """What one write transaction overwrote. Readers that began before its end read this."""

    def __init__(self) -> None:
        self.before: dict[bytes, Any] = {}
        self.next: _Epoch | None = None


class _Database:
    def __init__(self) -> None:
        #: The newest values, committed or not. A deleted key has None until no reader needs it.
        self.values: dict[bytes, Any] = {}
        self.keys: SortedList[bytes] = SortedList()
        self.deleted: set[bytes] = set()
        self.epoch = _Epoch()
        self.readers = 0
        self.writer = threading.Lock()
        #: Guards `keys` and `readers`, and is held only briefly.
        self.latch = threading.Lock()

    def set(self, key: bytes, value: Any) -> None:
        if key not in self.values:
            with self.latch:
                self.keys.add(key)
        self.values[key] = value
        if value is None:
            self.deleted.add(key)

    def end_epoch(self) -> None:
        with self.latch:
            self.epoch.next = self.epoch = _Epoch()
            while self.deleted and not self.readers:
                if self.values[key := self.deleted.pop()] is None:
                    del self.values[key]
                    self.keys.remove(key)
        self.writer.release()


class _Reader:
    def __init__(self, database: _Database) -> None:
        self._database = database
        with database.latch:
            database.readers += 1
            self._epoch: _Epoch | None = database.epoch

    def get(self, key: bytes) -> Any:
        # In this order, because a writer saves the old value before it sets the new.
        value, epoch = self._database.values.get(key), self._epoch
        while epoch:
            if key in epoch.before:
                return epoch.before[key]
            epoch = epoch.next
        return value

    def scan(self, start: bytes, stop: bytes, reverse: bool = False) -> Iterator[tuple[bytes, Any]]:
        database, size = self._database, 4
        while True:
            with database.latch:
                keys = database.keys.irange(start, stop, (True, False), reverse)
                found = list(islice(keys, size))
            yield from ((key, value) for key in found if (value := self.get(key)) is not None)
            if len(found) < size:
                return
            start, stop = (start, found[-1]) if reverse else (found[-1] + b"\0", stop)
            size = min(4 * size, 4096)

    def commit(self) -> None:
        with self._database.latch:
            self._database.readers -= 1

    rollback = commit


class _Writer(_Reader):
    def __init__(self, database: _Database, parent: "_Writer | None" = None) -> None:
        self._database = database
        self._epoch = None
        self._parent = parent
        self._undo: dict[bytes, Any] = {} if parent else database.epoch.before

    def put(self, key: bytes, value: Any) -> None:
        old = self._database.values.get(key)
        self._undo.setdefault(key, old)
        self._database.epoch.before.setdefault(key, old)
        self._database.set(key, value)

    def delete(self, key: bytes) -> None:
        self.put(key, None)

    def nested(self) -> Space:
        return _Writer(self._database, self)

    def commit(self) -> None:
        if self._parent is None:
            self._database.end_epoch()
        else:
            for key, old in self._undo.items():
                self._parent._undo.setdefault(key, old)

    def rollback(self) -> None:
        for key, old in self._undo.items():
            self._database.set(key, old)
        self.commit()


class MemorySession(KeyValueSession):
    def __init__(self, database: _Database, lock_timeout: float) -> None:
        super().__init__()
        self._database = database
        self._lock_timeout = lock_timeout

    def open_space(self, write: bool) -> Any:
        if not write:
            return _Reader(self._database)
        writer = self._database.writer
        wait_for_lock(lambda seconds: writer.acquire(timeout=seconds), self._lock_timeout)
        return _Writer(self._database)


class MemoryBackend:
    durable = False
    shared = False
    has_one_writer = True
    spi_version = SPI_VERSION

    def __init__(self, config: Config) -> None:
        url = config.url
        url.allow_options(())
        if url.host or url.path:
            raise ConfigError("Each memory store is a database of its own. Write just `memory://`.")
        self._lock_timeout = config.lock_timeout
        self._database = _Database()

    def codec(self, column: Column) -> Codec:
        return Codec()

    def session(self) -> MemorySession:
        return MemorySession(self._database, self._lock_timeout)

    def close(self) -> None:
        self._database = _Database()
