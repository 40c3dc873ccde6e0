"""Gives calls threads, and makes all waiting for a turn happen on the loop.

There are as many permits and threads as connections. A lone call or an outermost block holds a
permit, and the calls in a block take turns on it. So whoever holds a lock always finds a thread
to finish on, however many others are waiting.
"""

import asyncio
import contextvars
import weakref
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from keelstore.errors import LockTimeout, Unavailable, UsageError
from keelstore.spi.backend import Mode
from keelstore.store.blocks import Block
from keelstore.store.config import Config
from keelstore.store.runner import Runner

R = TypeVar("R")


class Scheduler:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._threads = ThreadPoolExecutor(config.pool_size, "keelstore")
        self._permits = asyncio.Semaphore(config.pool_size)
        self._turns: weakref.WeakKeyDictionary[Block, asyncio.Semaphore] = (
            weakref.WeakKeyDictionary()
        )
        self._endings: set[asyncio.Task[None]] = set()
        self._closed = False

    async def call(self, runner: Runner, function: Callable[[], R]) -> R:
        turn = await self._take_turn(runner)
        # The thread cannot be cancelled, so the turn lasts until it is done.
        return await self._in_thread(function, turn.release)

    @asynccontextmanager
    async def block(self, runner: Runner, mode: Mode) -> AsyncIterator[Block]:
        turn = await self._take_turn(runner)
        begun: asyncio.Future[Block] = self._in_thread(partial(runner.begin, mode))
        error = None
        try:
            block = await asyncio.shield(begun)
            runner.enter(block)
            try:
                yield block
            finally:
                runner.leave(block)
        except BaseException as raised:
            error = raised
            raise
        finally:
            # In a task of its own, which no cancellation reaches.
            ending = asyncio.create_task(self._end(runner, begun, error, turn))
            self._endings.add(ending)
            ending.add_done_callback(self._endings.discard)
            if begun.done():
                await asyncio.shield(ending)

    async def _end(
        self,
        runner: Runner,
        begun: "asyncio.Future[Block]",
        error: BaseException | None,
        turn: asyncio.Semaphore,
    ) -> None:
        try:
            if not begun.done():
                await asyncio.wait([begun])
            if begun.exception() is None:
                own = self._turn_in(block := begun.result())
                with ExitStack() as stack:
                    # A nested block that will not end is undone with this one.
                    with suppress(TimeoutError):
                        await _acquire(own, self._config.lock_timeout)
                        stack.callback(own.release)
                    await self._in_thread(partial(runner.end, block, error))
        finally:
            turn.release()

    def _turn_in(self, block: Block) -> asyncio.Semaphore:
        return self._turns.get(block) or self._turns.setdefault(block, asyncio.Semaphore())

    async def _take_turn(self, runner: Runner) -> asyncio.Semaphore:
        config = self._config
        while True:
            if self._closed:
                raise UsageError("This store is closed. Open it again.")
            block = runner.joined()
            turn = self._turn_in(block) if block else self._permits
            try:
                await _acquire(turn, config.lock_timeout if block else config.pool_timeout)
            except TimeoutError:
                raise (
                    LockTimeout()
                    if block
                    else Unavailable.for_pool(config.pool_size, config.pool_timeout)
                ) from None
            if block is None or block.open:
                return turn
            turn.release()

    def _in_thread(
        self, function: Callable[[], R], done: Callable[[], None] | None = None
    ) -> "asyncio.Future[R]":
        loop = asyncio.get_running_loop()
        future: asyncio.Future[R] = loop.create_future()

        def finish(settle: Callable[[Any], None], outcome: Any) -> None:
            if done:
                done()
            if not future.cancelled():
                settle(outcome)

        def work() -> None:
            try:
                outcome: Any = future.set_result, function()
            except BaseException as error:
                outcome = future.set_exception, error
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(finish, *outcome)

        self._threads.submit(contextvars.copy_context().run, work)
        return future

    async def close(self, close_store: Callable[[], None]) -> None:
        """Wait for the calls and blocks under way, then close the store and end the threads."""
        if self._closed:
            return
        self._closed = True
        with suppress(TimeoutError):
            for _ in range(self._config.pool_size):
                await _acquire(self._permits, self._config.lock_timeout)
        await self._in_thread(close_store)
        self._threads.shutdown()


async def _acquire(semaphore: asyncio.Semaphore, seconds: float) -> None:
    if not semaphore.locked():
        await semaphore.acquire()
        return
    async with asyncio.timeout(seconds):
        await semaphore.acquire()
