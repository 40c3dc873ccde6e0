"""Keeps the rest of this process from breaking the locks on a store's file.

On POSIX a lock belongs to the process. Two copies of SQLite in it cannot see each other's locks,
and closing any descriptor of a file drops them all. So whatever would do that is refused, or made
to happen while no connection is open.
"""

import errno
import gc
import io
import os
import sys
import threading
import time
import weakref
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import unquote, urlsplit

import apsw

from keelstore.spi import ConfigError, LockTimeout, UsageError, wait_for_lock
from keelstore_sql import SqlSession
from keelstore_sql.pool import Pool

#: How long a fork, or a plain `open`, waits for the calls under way.
_DRAIN_SECONDS = 0.5
#: An `open` is announced before it happens, so its descriptor may take this long to show.
_OPENING_SECONDS = 0.05
_WAL_LOCKS = "-shm"
_DRIVERS = {
    "apsw": "Open the store with `sqlite+stdlib://`, or use apsw in place of `sqlite3`.",
    "sqlite3": "Open the store with `sqlite://`, or use `sqlite3` in place of apsw.",
}

Identity = tuple[int, int]

#: Replaced and never changed, so that the hooks can read it with no lock.
_uses: "list[weakref.ref[FileUse]]" = []
_uses_lock = threading.RLock()
#: The files on which a connection was open when this process was forked.
_inherited: set[Identity | None] = set()
#: For a file that has been opened plainly: when, and how many descriptors on it are SQLite's.
_plain_opens: dict[Identity | None, tuple[float, int]] = {}
_forking = threading.local()


def _identity(file: Any) -> Identity | None:
    with suppress(OSError, ValueError, TypeError):
        status = os.stat(file)  # noqa: PTH116 - it may be a descriptor
        return status.st_dev, status.st_ino
    return None


def _descriptors(file: Path) -> set[int]:
    """Those that this process has on a file, and on the one that holds its WAL's locks."""
    wanted = {_identity(file), _identity(f"{file}{_WAL_LOCKS}")} - {None}
    numbers = [int(each.name) for each in Path("/dev/fd").glob("*")]
    return {number for number in numbers if _identity(number) in wanted}


def _sqlite3_has(file: Path) -> bool:
    """`sqlite3` lists neither its connections nor their files, so this goes by what is left."""
    if (sqlite3 := sys.modules.get("_sqlite3")) is None:
        return False
    if threading.active_count() > 1:
        # Another thread may have got past the hook a moment ago.
        time.sleep(_OPENING_SECONDS / 10)
    if not (unexplained := _descriptors(file)):
        return False
    objects = gc.get_objects()
    # If `gc.freeze` has hidden any connection, it has hidden their class too.
    may_be_connected = not any(each is sqlite3.Connection for each in objects)
    for each in objects:
        if type(each) is io.FileIO and not each.closed:
            unexplained.discard(each.fileno())
        elif issubclass(type(each), sqlite3.Connection):
            with suppress(sqlite3.Error):
                may_be_connected |= each.total_changes >= 0
    return may_be_connected and bool(unexplained)


def _apsw_has(file: Path) -> bool:
    for connection in apsw.connections():
        # It may close meanwhile.
        with suppress(apsw.Error):
            if _identity(connection.filename) == _identity(file):
                return True
    return False


def _two_copies(file: Path, driver: str, how: str) -> ConfigError:
    return ConfigError(
        f"This process has {file} open {how}, and two copies of SQLite on one file corrupt it. "
        f"{_DRIVERS[driver]}"
    )


class FileUse:
    """One store's use of a file."""

    def __init__(self, file: Path, driver: str, lock_timeout: float) -> None:
        self.file = file
        self.driver = driver
        self.pool: Pool | None = None
        self._lock_timeout = lock_timeout
        self.is_closed = False
        #: The sessions on the host's own connections.
        self.lent: weakref.WeakSet[SqlSession] = weakref.WeakSet()
        #: Connections that must not be collected, and so closed, while a lock may be held.
        self.refused: list[apsw.Connection] = []
        if os.name == "posix":
            _watch_the_process()
            self._register()

    def _register(self) -> None:
        global _uses
        with _uses_lock:
            others = _uses_on(self.file)
            # From here on the hooks refuse whoever comes second.
            _uses = [*map(weakref.ref, (*_all_uses(), self))]
            if not others:
                _plain_opens.pop(_identity(self.file), None)
            if how := self._rival(others):
                self.is_closed = True
                raise _two_copies(self.file, self.driver, how)

    def _rival(self, others: "list[FileUse]") -> str | None:
        if others:
            return "with the other SQLite driver" if others[0].driver != self.driver else None
        if self.file.exists() and _apsw_has(self.file):
            return "with apsw" if self.driver != "apsw" else None
        return "with `sqlite3`" if self.driver == "apsw" and _sqlite3_has(self.file) else None

    def release(self) -> None:
        self.is_closed = True
        if self.pool and self.pool.is_empty:
            self.refused.clear()

    def before_connecting(self) -> None:
        if _inherited and _identity(self.file) in _inherited:
            raise UsageError(
                f"This process was forked while a block or call was open on {self.file}, so its "
                "SQLite would trust locks that it does not hold. Fork outside any block, or use "
                "multiprocessing's `spawn`."
            )

        def is_closed(seconds: float) -> bool:
            time.sleep(min(seconds, _OPENING_SECONDS))
            return _is_closed_again(self.file)

        try:
            if _plain_opens and not _is_closed_again(self.file):
                wait_for_lock(is_closed, self._lock_timeout)
        except LockTimeout:
            raise UsageError(
                f"This process has {self.file} open as a plain file, and closing that would drop "
                "SQLite's locks. Close it before the next call on the store."
            ) from None

    def close_for_now(self) -> object | None:
        """Close every connection. None opens until the result is dropped, unless it is None."""
        if self.pool is None or any(session.frames for session in self.lent):
            return None
        return self.pool.drain(_DRAIN_SECONDS)


def _is_closed_again(file: Path) -> bool:
    """Whether every plain `open` of a file has ended."""
    with _uses_lock:
        if (opened := _plain_opens.get(identity := _identity(file))) is None:
            return True
        since, known = opened
        if time.monotonic() > since + _OPENING_SECONDS and len(_descriptors(file)) <= known:
            del _plain_opens[identity]
            return True
        return False


def _all_uses() -> list[FileUse]:
    uses = filter(None, (use() for use in _uses))
    # A block keeps its connection after its store has closed.
    return [use for use in uses if not use.is_closed or (use.pool and not use.pool.is_empty)]


def _uses_on(file: str | Path) -> list[FileUse]:
    if not (uses := _all_uses()):
        return []
    if found := _identity(file):
        return [use for use in uses if _identity(use.file) == found]
    with suppress(OSError):  # The working directory may have gone.
        return [use for use in uses if use.file == Path(file).absolute()]
    return []


@cache
def _watch_the_process() -> None:
    handlers = {"open": _before_plain_open, "sqlite3.connect": _before_sqlite3_connects}

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in handlers:
            handlers[event](arguments[0])

    sys.addaudithook(audit)
    apsw.connection_hooks.append(_when_apsw_connects)
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)


def _before_sqlite3_connects(database: Any) -> None:
    name = os.fsdecode(database) if isinstance(database, str | bytes | os.PathLike) else ""
    path = unquote(urlsplit(name).path) if name.startswith("file:") else name
    for use in _uses_on(path)[:1]:
        if use.driver == "apsw":
            raise _two_copies(use.file, use.driver, "in a store that uses apsw")
        _host_connects(use.file, is_open=False)


def _host_connects(file: Path, is_open: bool) -> None:
    """Keep a connection's descriptor from passing for a plain one."""
    with _uses_lock:
        if opened := _plain_opens.get(identity := _identity(file)):
            since, known = opened
            time.sleep(max(0, since + _OPENING_SECONDS - time.monotonic()))
            if len(_descriptors(file)) - is_open <= known:
                del _plain_opens[identity]
            else:
                _plain_opens[identity] = since, known + 1


def _when_apsw_connects(connection: apsw.Connection) -> None:
    if not (rivals := _uses_on(connection.filename)):
        return
    if rivals[0].driver == "apsw":
        _host_connects(rivals[0].file, is_open=True)
        return

    def refuse(*_: object) -> NoReturn:
        raise _two_copies(rivals[0].file, "sqlite3", "in a store that uses `sqlite3`")

    # It has the file open already, and must not close it while a lock is held.
    if all(pauses := [use.close_for_now() for use in rivals]):
        connection.close()
        del pauses
        refuse()
    connection.cursor_factory = refuse
    rivals[0].refused.append(connection)


def _before_plain_open(file: Any) -> None:
    if isinstance(file, int) or not _uses:
        return
    if not (uses := _uses_on(os.fsdecode(file).removesuffix(_WAL_LOCKS))):
        return
    pauses = [use.close_for_now() for use in uses]
    if not all(pauses):
        del pauses
        raise OSError(
            errno.EBUSY,
            "A block or call is open on this SQLite database, and closing the file would drop its "
            "locks. Open it outside any block",
            os.fspath(uses[0].file),
        )
    with _uses_lock:
        identity, known = _identity(uses[0].file), len(_descriptors(uses[0].file))
        _, earlier = _plain_opens.get(identity, (0, known))
        _plain_opens[identity] = time.monotonic(), min(earlier, known)


def _before_fork() -> None:
    # A child's SQLite would believe that it holds the parent's locks.
    _forking.pauses = {use: use.close_for_now() for use in _all_uses()}


def _after_fork() -> None:
    del _forking.pauses


def _in_child() -> None:
    global _uses_lock
    _uses_lock = threading.RLock()
    _inherited.update(_identity(use.file) for use, pause in _forking.pauses.items() if not pause)
    _after_fork()
