"""LMDB as an ordered map with keys of any length, transactions and savepoints."""

import hashlib
import heapq
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby, takewhile
from operator import itemgetter

import filelock
import lmdb
import msgspec
from sortedcontainers import SortedDict

from keelstore.spi import Unavailable

Item = tuple[bytes, bytes]
#: LMDB's keys hold 511 bytes. A longer one is cut to this and a digest, and kept with its value.
_CUT = 448


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except filelock.Timeout:
        raise
    except (lmdb.Error, OSError) as error:
        raise Unavailable(f"LMDB is unavailable, and nothing was written: {error}") from error


def _short(key: bytes) -> bytes:
    return key if len(key) <= _CUT else key[:_CUT] + hashlib.sha256(key).digest()


def _whole(key: bytes, value: bytes) -> Item:
    return (key, value) if len(key) <= _CUT else msgspec.msgpack.decode(value, type=Item)


class Snapshot:
    """What was committed when this began. Given the writer's lock, it can commit more."""

    def __init__(
        self, environment: lmdb.Environment, lock: filelock.BaseFileLock | None = None
    ) -> None:
        self._environment = environment
        self._lock = lock
        with translated():
            self._reader = environment.begin()

    def get(self, key: bytes) -> bytes | None:
        value = self._reader.get(short := _short(key))
        return None if value is None else _whole(short, value)[1]

    def scan(self, start: bytes, stop: bytes, reverse: bool = False) -> Iterator[Item]:
        cursor, low, high = self._reader.cursor(), start[:_CUT], stop[:_CUT] + b"\xff" * 33
        if not cursor.set_range(high if reverse else low) and not (reverse and cursor.last()):
            return
        stored = cursor.iterprev() if reverse else cursor.iternext()
        near = takewhile(lambda item: item[0] >= low if reverse else item[0] < high, stored)
        for _, alike in groupby(near, lambda item: item[0][:_CUT]):
            items = sorted((_whole(*item) for item in alike), reverse=reverse)
            yield from (item for item in items if start <= item[0] < stop)

    def absorb(self, changes: Mapping[bytes, bytes | None]) -> None:
        with translated(), self._environment.begin(write=True) as writer:
            for key, value in changes.items():
                if value is None:
                    writer.delete(_short(key))
                else:
                    writer.put(
                        _short(key),
                        value if len(key) <= _CUT else msgspec.msgpack.encode((key, value)),
                    )

    def close(self) -> None:
        self._reader.abort()
        if self._lock:
            self._lock.release()


class Changes:
    """A `Space`: writes kept in memory, over a snapshot or over other changes."""

    def __init__(self, base: "Snapshot | Changes") -> None:
        self._base = base
        self._changes: SortedDict[bytes, bytes | None] = SortedDict()

    def get(self, key: bytes) -> bytes | None:
        return self._changes[key] if key in self._changes else self._base.get(key)

    def put(self, key: bytes, value: bytes) -> None:
        self._changes[key] = value

    def delete(self, key: bytes) -> None:
        self._changes[key] = None

    def scan(self, start: bytes, stop: bytes, reverse: bool = False) -> Iterator[Item]:
        keys = self._changes.irange(start, stop, (True, False), reverse)
        written = ((key, value) for key in keys if (value := self._changes[key]) is not None)
        kept = (
            item for item in self._base.scan(start, stop, reverse) if item[0] not in self._changes
        )
        return iter(heapq.merge(written, kept, key=itemgetter(0), reverse=reverse))

    def nested(self) -> "Changes":
        return Changes(self)

    def absorb(self, changes: Mapping[bytes, bytes | None]) -> None:
        self._changes.update(changes)

    def commit(self) -> None:
        try:
            if self._changes:
                self._base.absorb(self._changes)
        finally:
            self.rollback()

    def rollback(self) -> None:
        if isinstance(self._base, Snapshot):
            self._base.close()
