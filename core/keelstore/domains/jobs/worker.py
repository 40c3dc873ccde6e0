"""`Worker`: runs handlers on claimed jobs, and keeps their leases alive."""

import logging
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

import attrs

from keelstore import InvalidValue, StoreError
from keelstore.domains.common.errors import PASSING, describe
from keelstore.domains.jobs.entities import Job
from keelstore.domains.jobs.errors import LeaseLost
from keelstore.domains.jobs.repository import Jobs

R = TypeVar("R")

_log = logging.getLogger("keelstore.jobs")
#: After this long, the jobs of a batch that have not begun go back for other workers.
_BATCH_SECONDS = 1.0


@attrs.frozen
class Task:
    """What a handler is given. Its methods raise `JobCancelled` or `LeaseLost`: let them pass."""

    job: Job
    _worker: "Worker"

    def progress(self, done: int, total: int | None = None) -> None:
        self._worker._patiently(partial(self._worker.jobs.report_progress, self.job, done, total))

    def check(self) -> None:
        """Find out whether the job is still wanted, and still this worker's."""
        self._worker._patiently(partial(self._worker.jobs.heartbeat, self.job))


Handler = Callable[[Task], object]


@attrs.define
class _Outcomes:
    """What became of the jobs of one claim."""

    completed: list[Job] = attrs.Factory(list)
    failed: list[tuple[Job, str]] = attrs.Factory(list)
    not_begun: list[Job] = attrs.Factory(list)


class Worker:
    """Runs the jobs whose types have a handler, one at a time.

    `batch` jobs are claimed at once, and `poll` is the seconds to wait when there are none.
    """

    def __init__(
        self, jobs: Jobs, handlers: Mapping[str, Handler], *, batch: int = 1, poll: float = 1.0
    ) -> None:
        if not (
            isinstance(handlers, Mapping) and handlers and all(map(callable, handlers.values()))
        ):
            raise InvalidValue("handlers", "`handlers` takes a dict from job types to functions.")
        if batch < 1 or poll <= 0:
            raise InvalidValue(
                "batch" if batch < 1 else "poll", "`batch` and `poll` must exceed 0."
            )
        self.jobs = jobs
        self._handlers = dict(handlers)
        self._batch = batch
        self._poll = poll
        self._held: list[Job] = []
        self._stopping = False
        # Unlike an Event, it is safe to use from a signal handler.
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()

    def run(self, *, until_idle: bool = False) -> None:
        """Work until `stop` or SIGTERM, or if `until_idle`, until no job is due."""
        with self._stopping_on_sigterm(), self._heartbeats():
            outcomes = _Outcomes()
            while True:
                self._held = self._patiently(partial(self._settle_and_claim, outcomes))
                outcomes = self._perform(self._held)
                if not self._held:
                    if self._stopping or until_idle:
                        return
                    self._pause(self._poll)

    def stop(self) -> None:
        """Finish the current job, and then make `run` return. Any thread may call it."""
        self._stopping = True
        self._wake.put(None)

    def _perform(self, claimed: list[Job]) -> _Outcomes:
        outcomes, deadline = _Outcomes(), time.monotonic() + _BATCH_SECONDS
        for job in claimed:
            if self._stopping or (job is not claimed[0] and time.monotonic() > deadline):
                outcomes.not_begun.append(job)
                continue
            try:
                self._handlers[job.job_type](Task(job, self))
            except Exception as error:
                if isinstance(error, LeaseLost) and error.job_id == job.id:
                    _log.info("%s", error)
                else:
                    _log.exception("Job %d failed on attempt %d", job.id, job.attempts)
                    outcomes.failed.append((job, describe(error)))
            else:
                outcomes.completed.append(job)
        return outcomes

    def _settle_and_claim(self, outcomes: _Outcomes) -> list[Job]:
        """One commit does both, which halves the waits for the disk."""
        jobs = self.jobs
        with jobs.store.transaction():
            if lost := len(outcomes.completed) - jobs.complete_many(outcomes.completed):
                _log.warning("%d finished jobs had been cancelled or taken back", lost)
            for job, message in outcomes.failed:
                with suppress(LeaseLost):
                    jobs.fail(job, message)
            for job in outcomes.not_begun:
                with suppress(LeaseLost):
                    jobs.release(job)
            return [] if self._stopping else jobs.claim(self._handlers, self._batch)

    def _patiently(self, call: Callable[[], R]) -> R:
        """Repeat a call until the database answers. A worker that is stopping waits one lease."""
        pause, patience = 0.05, self.jobs.lease.total_seconds()
        while True:
            try:
                return call()
            except PASSING as error:
                patience -= pause * self._stopping
                if patience <= 0:
                    raise
                _log.warning("Trying again in %.2f s: %s", pause, error)
            self._pause(pause)
            pause = min(2 * pause, 2.0)

    def _pause(self, seconds: float) -> None:
        with suppress(queue.Empty):
            self._wake.get(timeout=seconds)

    @contextmanager
    def _heartbeats(self) -> Iterator[None]:
        ended = threading.Event()

        def beat() -> None:
            while not ended.wait(self.jobs.lease.total_seconds() / 3):
                for job in self._held:
                    # The main thread meets the same error, when it can act on it.
                    with suppress(StoreError):
                        self.jobs.heartbeat(job)

        thread = threading.Thread(target=beat, name="keelstore-heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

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
