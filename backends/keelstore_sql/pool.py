"""A bounded, thread-safe pool of sessions."""

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

from keelstore.spi import StoreError


class Pooled(Protocol):
    broken: bool
    give_back: Callable[[Any], None]

    def close(self) -> None: ...


S = TypeVar("S", bound=Pooled)

_pools: "weakref.WeakSet[Pool[Any]]" = weakref.WeakSet()


class Pool(Generic[S]):
    def __init__(
        self,
        connect: Callable[[], S],
        size: int,
        timeout: float,
        exhausted: Callable[[], StoreError],
    ) -> None:
        self._connect = connect
        self._size = size
        self._timeout = timeout
        self._exhausted = exhausted
        self._closed = False
        #: Whether even an idle session is unsafe to carry into a child.
        self.empty_before_fork = False
        self._start()
        _pools.add(self)

    def _start(self) -> None:
        #: Idle sessions on the right, and a None on the left for each that may yet be opened.
        self._free: deque[S | None] = deque([None] * self._size)
        #: Weak, so that a session whose borrower was interrupted is collected, and comes back.
        self._open: weakref.WeakSet[S] = weakref.WeakSet()
        self._waiting: deque[object] = deque()
        self._changed = threading.Condition()

    def acquire(self) -> S:
        try:
            session = self._await_turn() if self._waiting else self._free.pop()
        except IndexError:
            session = self._await_turn()
        if session is None:
            try:
                session = self._connect()
            except BaseException:
                self._free_a_place()
                raise
            self._open.add(session)
            session.give_back = self.release
        return session

    def release(self, session: S) -> None:
        if session.broken:
            self._discard(session)
            # Whatever broke it has probably broken the idle ones too.
            self._discard_idle()
        else:
            self._free.append(session)
            if self._waiting:
                self._wake()
            if self._closed:
                self._discard_idle()

    def close(self) -> None:
        self._closed = True
        self._discard_idle()

    def _disown(self) -> None:
        import ctypes

        # Collecting an inherited session, even at exit, could end or undo it for the parent.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(self._open)))
        self._start()

    def _await_turn(self) -> S | None:
        ticket, deadline = object(), time.monotonic() + self._timeout
        with self._changed:
            self._waiting.append(ticket)
            try:
                while True:
                    if self._waiting[0] is ticket:
                        with suppress(IndexError):
                            return self._free.pop()
                    if not self._changed.wait(deadline - time.monotonic()):
                        raise self._exhausted()
            finally:
                self._waiting.remove(ticket)
                self._changed.notify_all()

    def _free_a_place(self) -> None:
        self._free.appendleft(None)
        self._wake()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _discard(self, session: S) -> None:
        self._open.discard(session)
        session.give_back = lambda _: None
        session.close()
        self._free_a_place()

    def _discard_idle(self) -> None:
        for session in list(self._open):
            try:
                self._free.remove(session)
            except (ValueError, IndexError):
                continue
            self._discard(session)


def _before_fork() -> None:
    for pool in list(_pools):
        if pool.empty_before_fork:
            pool._discard_idle()


def _in_child() -> None:
    for pool in list(_pools):
        pool._disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
