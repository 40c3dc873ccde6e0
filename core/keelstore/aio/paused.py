"""Context managers and iterators, whose code runs on threads a step at a time."""

import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from contextvars import Context, copy_context
from functools import partial
from typing import Any, TypeVar

from keelstore.aio.store import AsyncStore
from keelstore.runtime.blocks import Block
from keelstore.spi.waiting import cancellation

R = TypeVar("R")
_END: Any = object()


class _Paused:
    """Code that stops part-way. It goes on in the context that it left, on any thread."""

    def __init__(self, store: AsyncStore) -> None:
        self._current = store._runner.context.current
        self._context: Context = copy_context()
        self._outer: Block | None = None
        # A step whose caller was cancelled may still be running.
        self._lock = threading.Lock()
        #: The block that it has opened and not yet ended.
        self.block: Block | None = None

    def resume(self, step: Callable[..., R], *args: Any) -> R:
        with self._lock:
            self._context.run(cancellation.set, cancellation.get())
            if self.block is None:
                self._outer = self._current.get()
                self._context.run(self._current.set, self._outer)
            try:
                return self._context.run(step, *args)
            finally:
                inner = self._context.get(self._current)
                self.block = None if inner is self._outer else inner


@asynccontextmanager
async def entered(
    store: AsyncStore, make: Callable[[], AbstractContextManager[R]]
) -> AsyncIterator[R]:
    """`with make()`. If that opens a block, the calls in the body join it."""
    paused = _Paused(store)
    manager: Any = None
    value: Any = None
    token = swallowed = None

    def begin() -> Block | None:
        nonlocal manager, value, token
        manager = paused.resume(make)
        value = paused.resume(manager.__enter__)
        token = paused.block.token if paused.block else None
        return paused.block

    def end(block: Block | None, error: BaseException | None) -> None:
        nonlocal swallowed
        if block:
            # The task has entered the block since, with a token for its own context.
            block.token = token
        raised = (type(error), error, error.__traceback__) if error else (None, None, None)
        if paused.resume(manager.__exit__, *raised):
            swallowed = error

    try:
        async with store._scheduler.hold(store._runner, begin, end):
            yield value
    except BaseException as error:
        if error is not swallowed:
            raise


async def iterated(store: AsyncStore, make: Callable[[], Iterator[R]]) -> AsyncIterator[R]:
    """`for item in make()`. It reads nothing ahead, since a step may write or wait."""
    paused = _Paused(store)

    @contextmanager
    def closed_afterwards() -> Iterator[Iterator[R]]:
        items = paused.resume(make)
        try:
            yield items
        finally:
            paused.resume(getattr(items, "close", lambda: None))

    async with entered(store, closed_afterwards) as items:
        step = partial(paused.resume, next, items, _END)
        while (item := await store.call(step)) is not _END:
            yield item
