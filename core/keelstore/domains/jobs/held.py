"""The jobs that one worker holds, their unrecorded outcomes, and the threads that keep them."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from itertools import takewhile

import keelstore
from keelstore import Store, StoreError, col
from keelstore.domains.jobs import leases
from keelstore.domains.jobs.entities import Job
from keelstore.domains.jobs.leases import LeaseLost
from keelstore.domains.jobs.repository import Jobs

_log = logging.getLogger("keelstore.jobs")


def may_be_batched(job: Job) -> bool:
    """A last attempt is held alone, so that no job fails for good through another's crash."""
    return job.attempts < job.max_attempts


class HeldJobs:
    """The worker's main thread and its heartbeat threads share it."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._lease = jobs.lease.total_seconds()
        #: The seconds between calls of `keep_alive`.
        self.interval = min(leases.ANSWER_SECONDS, self._lease / 6)
        self._lock = threading.RLock()
        #: No later than the start of the present leases.
        self._leased_at = 0.0
        #: The last claim, until all of it is recorded. It is read without the lock.
        self._claimed: list[Job] = []
        self._waiting: deque[Job] = deque()
        self._current: Job | None = None
        self._completed: list[Job] = []
        #: The calls that fail or put back the others.
        self._endings: list[Callable[[], None]] = []

    def claim_next(self, job_types: Collection[str], limit: int) -> list[Job]:
        """Flush and claim in one commit, which halves the waits for the disk."""
        with self._lock:
            if self._jobs.needs_sweep:
                # A sweep may wait for other holders to answer, and they cannot in a transaction.
                self.flush()
                self._jobs.reclaim_expired()
            with self._flushing() as now:
                began = time.monotonic()
                claimed = self._jobs.claim_at(now, job_types, limit)
                kept = list(takewhile(may_be_batched, claimed)) or claimed[:1]
                for job in claimed[len(kept) :]:
                    self._jobs.release(job)
            self._waiting.extend(kept)
            self._leased_at, self._claimed = began, kept
        return kept

    def begin_next(self) -> Job | None:
        with self._lock:
            job = self._waiting.popleft() if self._waiting else None
            # If the whole process has stalled, the leases may be another worker's by now.
            if job and time.monotonic() - self._leased_at >= self._lease:
                try:
                    self._jobs.heartbeat(job)
                except StoreError:
                    self._endings.append(partial(self._jobs.release, job))
                    job = None
            self._current = job
            return job

    def finish(self, job: Job, error: str | None) -> None:
        with self._lock:
            self._current = None
            if error is None:
                self._completed.append(job)
            else:
                self._endings.append(partial(self._jobs.fail, job, error))

    def keep_alive(self) -> None:
        """During a slow job, let go of the others, and keep its own lease alive."""
        with self._lock:
            job = self._current
            has_begun = job or self._completed or self._endings
            if has_begun and time.monotonic() - self._leased_at > self.interval:
                self.flush()
                began = time.monotonic()
                if job and (began - self._leased_at > self._lease / 4 or self._is_misjudged(job)):
                    with suppress(LeaseLost):
                        self._jobs.heartbeat(job)
                    self._leased_at = began

    def _is_misjudged(self, job: Job) -> bool:
        """Whether the lease is challenged though it has not expired, as by another clock."""
        store = self._jobs.store
        challenged = leases.held(store, [job]).where(col(Job.lease_challenged_at) != None)
        ends = challenged.values(col(Job.lease_expires_at))
        return any(end and end > store.database_time() for end in ends)

    def overdue(self) -> list[Job]:
        """The jobs that may still be held, if a heartbeat should have got through by now."""
        return self._claimed if time.monotonic() - self._leased_at > self._lease / 2 else []

    def flush(self) -> None:
        """Record the outcomes, and put back the jobs that have not begun."""
        with self._lock:
            if self._waiting or self._completed or self._endings:
                with self._flushing():
                    pass

    @contextmanager
    def _flushing(self) -> Iterator[datetime]:
        # Moved first: once a release may have been committed, the job must not begin here.
        self._endings += [partial(self._jobs.release, job) for job in self._waiting]
        self._waiting.clear()
        jobs, completed = self._jobs, self._completed
        with jobs.store.transaction():
            now = jobs.store.database_time()
            if completed and (lost := len(completed) - jobs.complete_many(completed, now=now)):
                _log.warning("%d finished jobs had been cancelled or taken back", lost)
            for end in self._endings:
                with suppress(LeaseLost):
                    end()
            yield now
        self._completed, self._endings = [], []
        self._claimed = [self._current] if self._current else []


@contextmanager
def keeping_alive(store: Store, held: HeldJobs) -> Iterator[None]:
    ended = threading.Event()
    spare: Store | None = None

    def stand_by() -> None:
        """Answer challenges while heartbeats cannot get through."""
        nonlocal spare
        if store.shared and (jobs := held.overdue()):
            # A store of its own, since a handler may have every connection of the worker's.
            spare = spare or keelstore.open(store.config, migrate=False)
            leases.answer(spare, jobs)
        elif spare:
            spare.close()
            spare = None

    def repeat(step: Callable[[], None]) -> None:
        while not ended.wait(held.interval):
            # The main thread meets the same error, when it can act on it.
            with suppress(StoreError):
                step()

    threads = [
        threading.Thread(target=repeat, args=[step], name="keelstore-heartbeat", daemon=True)
        for step in (held.keep_alive, stand_by)
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        ended.set()
        for thread in threads:
            thread.join()
        if spare:
            spare.close()
        # Even Ctrl-C should not make the jobs that have finished run again.
        with suppress(StoreError):
            held.flush()
