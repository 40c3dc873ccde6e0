"""Calling handlers: in the worker's own thread, in other threads, or on one event loop."""

import copy
import inspect
import logging
import threading
import traceback
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from types import AsyncGeneratorType, GeneratorType
from typing import TYPE_CHECKING

from keelstore.domains.common.errors import describe, storable
from keelstore.domains.jobs.held import Outcome
from keelstore.domains.jobs.leases import LeaseLost
from keelstore.domains.jobs.task import Task

if TYPE_CHECKING:
    # Imported where it is used, since it is slow to load.
    import asyncio

Handler = Callable[[Task], object]

_log = logging.getLogger("keelstore.jobs")
_MAX_TRACEBACK = 10_000


class Slots(ExitStack):
    """Gives each task's outcome to `finish`, from any thread. Leaving it waits for them all."""

    def __init__(
        self,
        handlers: Mapping[str, Handler],
        size: int,
        finish: Callable[[Outcome], None],
        loop: "asyncio.AbstractEventLoop | None",
    ) -> None:
        super().__init__()
        self._handlers, self._size, self._finish = handlers, size, finish
        self._async = {name for name, each in handlers.items() if inspect.iscoroutinefunction(each)}
        # It starts threads only as they are needed. A task never needs two, but for a moment.
        self._threads = ThreadPoolExecutor(2 * size, "keelstore-handler")
        self._loop = loop
        self._starting = threading.Lock()
        self._awaited: set[asyncio.Task[Outcome]] = set()
        self.callback(self._threads.shutdown)
        if loop:
            self.callback(self._wait_for, loop)

    def start(self, task: Task) -> None:
        if task.job.job_type in self._async:
            self._start_on_the_loop(task, None)
        elif self._size > 1:
            self._threads.submit(self._call, task, BaseException)
        else:
            # Ctrl-C passes. A handler that wraps a command line exits when it fails.
            self._call(task, Exception, SystemExit)

    def _call(self, task: Task, *failures: type[BaseException]) -> None:
        try:
            result = self._handlers[task.job.job_type](task)
            if result is not None and inspect.isawaitable(result):
                self._start_on_the_loop(task, result)
                return
            task._settle()
            outcome = _success(task, result)
        except failures as error:
            outcome = _failure(task, error)
        self._finish(outcome)

    async def _await(self, task: Task, begun: Awaitable[object] | None) -> Outcome:
        assert self._loop
        task._move_to_this_loop(self._threads)
        try:
            result = await (begun or self._handlers[task.job.job_type](task))  # type: ignore[misc]
            if not task._is_settled:
                await self._loop.run_in_executor(self._threads, task._settle)
            outcome = _success(task, result)
        # Even `CancelledError`, which is the handler's own or comes from a loop that is closing.
        except BaseException as error:
            outcome = _failure(task, error)
            with suppress(Exception):
                # The next attempt carries on from this progress.
                await self._loop.run_in_executor(self._threads, task._settle)
        return outcome

    def _start_on_the_loop(self, task: Task, begun: Awaitable[object] | None) -> None:
        def start() -> None:
            # The loop keeps only a weak reference.
            self._awaited.add(awaited := loop.create_task(self._await(task, begun)))
            awaited.add_done_callback(end)

        def end(awaited: "asyncio.Task[Outcome]") -> None:
            self._awaited.discard(awaited)
            # A loop that is closing cancels even a task that has not begun.
            if awaited.cancelled():
                self._finish(Outcome(task.job, error="The event loop cancelled the handler."))
            else:
                self._finish(awaited.result())

        with self._starting:
            loop = self._loop = self._loop or self._start_loop()
        loop.call_soon_threadsafe(start)

    def _start_loop(self) -> "asyncio.AbstractEventLoop":
        import asyncio

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: loop):
                loop.run_forever()

        loop = asyncio.new_event_loop()
        (thread := threading.Thread(target=run, name="keelstore-loop", daemon=True)).start()
        self.callback(thread.join)
        self.callback(loop.call_soon_threadsafe, loop.stop)
        self.callback(self._wait_for, loop)
        return loop

    def _wait_for(self, loop: "asyncio.AbstractEventLoop") -> None:
        import asyncio

        async def handlers() -> None:
            await asyncio.gather(*self._awaited, return_exceptions=True)

        wait([asyncio.run_coroutine_threadsafe(handlers(), loop)])


def _success(task: Task, result: object) -> Outcome:
    if result is None:
        return Outcome(task.job)
    if isinstance(result, GeneratorType | AsyncGeneratorType):
        raise TypeError("The handler is a generator, so its body never ran. Take out the `yield`.")
    # It is stored later, and the next job may change it before then.
    if isinstance(result, dict | list):
        with suppress(Exception):
            result = copy.deepcopy(result)
    return Outcome(task.job, result)


def _failure(task: Task, error: BaseException) -> Outcome:
    if isinstance(error, LeaseLost):
        _log.info("%s", error)
    else:
        _log.error("Job %d failed on attempt %d", task.job.id, task.job.attempts, exc_info=error)
    # Its end says the most.
    text = "".join(traceback.format_exception(error))[-_MAX_TRACEBACK:]
    return Outcome(task.job, None, describe(error), storable(text))
