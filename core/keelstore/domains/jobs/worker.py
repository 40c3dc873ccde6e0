"""`Worker`: runs handlers on claimed jobs, and keeps their leases alive."""

import inspect
import logging
import queue
import signal
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

import attrs

from keelstore import InvalidValue
from keelstore.domains.common.errors import TRANSIENT, describe
from keelstore.domains.common.filters import bounded
from keelstore.domains.jobs.entities import Job
from keelstore.domains.jobs.held import HeldJobs, keeping_alive, may_be_batched
from keelstore.domains.jobs.leases import LeaseLost
from keelstore.domains.jobs.repository import Jobs

R = TypeVar("R")

_log = logging.getLogger("keelstore.jobs")
#: Jobs shorter than this gain from sharing a commit, and lose little by waiting for each other.
_QUICK_SECONDS = 0.01


@attrs.frozen
class Task:
    """What a handler is given. Its methods raise `JobCancelled` or `LeaseLost`: let them pass."""

    job: Job
    _worker: "Worker"
    #: The arguments of progress that is still to be recorded.
    _unrecorded: dict[str, int] = attrs.field(factory=dict, eq=False)

    def progress(self, done: int, total: int | None = None) -> None:
        self._unrecorded.update({"progress": done} | ({} if total is None else {"total": total}))
        self.check()

    def check(self) -> None:
        """Find out whether the job is still wanted, and still this worker's."""
        jobs = self._worker.jobs
        # A snapshot cannot write, and in `run` a write would conflict with the heartbeats.
        if jobs.store.open_block in ("run", "snapshot"):
            jobs.require_lease(self.job)
            return
        call: Callable[..., None] = jobs.report_progress if self._unrecorded else jobs.heartbeat
        extend = partial(call, self.job, **self._unrecorded)
        self._unrecorded.clear()
        self._worker._retrying(extend)


Handler = Callable[[Task], object]


class Worker:
    """Runs the jobs whose types have a handler, one at a time.

    While jobs are quick it claims up to `batch` at once. With none, it waits `poll` seconds.
    """

    def __init__(
        self, jobs: Jobs, handlers: Mapping[str, Handler], *, batch: int = 10, poll: float = 1.0
    ) -> None:
        if not (
            isinstance(handlers, Mapping) and handlers and all(map(callable, handlers.values()))
        ):
            raise InvalidValue("handlers", "`handlers` takes a dict from job types to functions.")
        for job_type, handler in handlers.items():
            if inspect.iscoroutinefunction(handler):
                raise InvalidValue(
                    "handlers", f"The handler of `{job_type}` is async. Wrap it in `asyncio.run`."
                )
        if not 0 < poll <= 3600:
            raise InvalidValue("poll", f"`poll` takes seconds, up to 3,600, got {poll}.")
        self.jobs = jobs
        self._handlers = dict(handlers)
        self._most = bounded("batch", batch, 1000)
        self._poll = poll
        self._held = HeldJobs(jobs)
        self._stopping = False
        # Unlike an Event, it is safe to use from a signal handler.
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()

    def run(self, *, until_idle: bool = False) -> None:
        """Work until `stop` or SIGTERM, or if `until_idle`, until no job is due."""
        held, size = self._held, 1
        with self._stopping_on_sigterm(), keeping_alive(self.jobs.store, held):
            while not self._stopping:
                if claimed := self._retrying(partial(held.claim_next, self._handlers, size)):
                    began = time.monotonic()
                    while not self._stopping and (job := held.begin_next()):
                        self._perform(job)
                    quick = time.monotonic() - began < _QUICK_SECONDS * len(claimed)
                    size = min(2 * size, self._most) if quick and may_be_batched(claimed[0]) else 1
                elif until_idle:
                    return
                else:
                    self._pause(self._poll)
            self._retrying(held.flush)

    def stop(self) -> None:
        """Finish the current job, and then make `run` return. Any thread may call it."""
        self._stopping = True
        self._wake.put(None)

    def _perform(self, job: Job) -> None:
        try:
            result = self._handlers[job.job_type](task := Task(job, self))
            if isinstance(result, Awaitable | Generator | AsyncGenerator):
                getattr(result, "close", lambda: None)()
                raise TypeError(
                    "The handler is async or a generator, so its body never ran. "
                    "Use a plain function."
                )
            if task._unrecorded:
                task.check()
        # A handler that wraps a command line exits when it fails.
        except (Exception, SystemExit) as error:
            if isinstance(error, LeaseLost):
                _log.info("%s", error)
            else:
                _log.exception("Job %d failed on attempt %d", job.id, job.attempts)
            self._held.finish(job, describe(error))
        else:
            self._held.finish(job, None)

    def _retrying(self, call: Callable[[], R]) -> R:
        """Repeat a call until the database answers. A worker that is stopping waits one lease."""
        pause, seconds_left = 0.05, self.jobs.lease.total_seconds()
        while True:
            try:
                return call()
            except TRANSIENT as error:
                seconds_left -= pause * self._stopping
                if seconds_left <= 0:
                    raise
                _log.warning("Trying again in %.2f s: %s", pause, error)
            self._pause(pause)
            pause = min(2 * pause, 2.0)

    def _pause(self, seconds: float) -> None:
        with suppress(queue.Empty):
            self._wake.get(timeout=seconds)

    @contextmanager
    def _stopping_on_sigterm(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous = signal.signal(signal.SIGTERM, lambda *_: self.stop())
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, previous)
