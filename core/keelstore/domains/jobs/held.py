"""The jobs that one worker holds, their unrecorded outcomes, and the threads that keep them."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import NamedTuple

import keelstore
from keelstore import InvalidValue, Store, StoreError, col
from keelstore.domains.common.errors import storable
from keelstore.domains.common.serial import atomically
from keelstore.domains.jobs import leases, locks, ticks
from keelstore.domains.jobs.claims import Search
from keelstore.domains.jobs.entities import CHANNEL, Job, Status
from keelstore.domains.jobs.leases import LeaseLost
from keelstore.domains.jobs.repository import Jobs

_log = logging.getLogger("keelstore.jobs")
_id = col(Job.id)


class Outcome(NamedTuple):
    job: Job
    result: object = None
    error: str | None = None
    traceback: str | None = None


class HeldJobs:
    """A worker's threads share it. `finish` and `overdue` never wait for the lock."""

    def __init__(self, jobs: Jobs, job_types: Collection[str]) -> None:
        self._jobs = jobs
        self.search = Search(jobs.store, jobs.lease, job_types)
        self._lease = jobs.lease.total_seconds()
        #: The seconds between calls of `keep_alive`.
        self.interval = min(leases.ANSWER_SECONDS, self._lease / 6)
        self._lock = threading.RLock()
        #: Each job until its end is recorded, and a time no later than the start of its lease.
        #: A job that was cancelled and retried can be here twice, so they go by `id()`.
        self._leased: dict[int, tuple[Job, float]] = {}
        self._waiting: deque[Job] = deque()
        self._running: dict[int, Job] = {}
        self._finished: list[Outcome] = []
        self._unwanted: list[Job] = []

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def has_outcomes(self) -> bool:
        return bool(self._finished or self._unwanted)

    def claim_next(self, limit: int, at_once: int = 1) -> list[Job]:
        """Flush and claim in one commit, which halves the waits for the disk."""
        if self._jobs.needs_sweep:
            # A sweep may wait for other holders to answer, and they cannot in a transaction.
            self.flush()
            self._jobs.reclaim_expired()
            self.search.recall()
        with self._lock:
            began = time.monotonic()
            claimed = self._flush(lambda now: self.search.take(now, limit, at_once))
            self._leased.update({id(job): (job, began) for job in claimed})
            self._waiting.extend(claimed)
        return claimed

    def begin_next(self) -> Job | None:
        with self._lock:
            if not self._waiting:
                return None
            job = self._waiting.popleft()
            # If the whole process has stalled, the lease may be another worker's by now.
            if time.monotonic() - self._leased[id(job)][1] >= self._lease:
                try:
                    self._jobs.heartbeat(job)
                except StoreError:
                    self._unwanted.append(job)
                    return None
            self._running[id(job)] = job
            return job

    def finish(self, outcome: Outcome) -> None:
        # In this order, so that whoever sees a free slot also sees the outcome.
        self._finished.append(outcome)
        del self._running[id(outcome.job)]

    def keep_alive(self) -> None:
        """During slow jobs, let go of the others, and keep their own leases alive."""
        with self._lock:
            if not (self._running or self.has_outcomes) or not self._older_than(self.interval):
                return
            self.flush()
            if due := self._older_than(self._lease / 4) + self._misjudged():
                self._renew(due)
            # Whoever has found a job cancelled goes by a lease of their own.
            locks.answer(self._jobs.store, self._older_than(self.interval))

    def _older_than(self, seconds: float) -> list[Job]:
        then = time.monotonic() - seconds
        return [job for job, leased_at in self._leased.copy().values() if leased_at < then]

    def _misjudged(self) -> list[Job]:
        """The jobs whose leases are challenged before they have expired, as by another clock."""
        store, jobs = self._jobs.store, self._older_than(self.interval)
        challenged = leases.held(store, jobs).where(col(Job.lease_challenged_at) != None)
        ends = dict(challenged.values(_id, col(Job.lease_expires_at))) if jobs else {}
        return [job for job in jobs if (end := ends.get(job.id)) and end > store.database_time()]

    def _renew(self, jobs: Collection[Job]) -> None:
        def renew() -> list[Job]:
            # A claim passes over a row that a handler has locked, and keeps no other waiting.
            end = store.database_time() + self._jobs.lease
            return held.limit(len(jobs)).claim(**leases.extension(end))

        store, began = self._jobs.store, time.monotonic()
        held = leases.held(store, jobs)
        renewed = {(job.id, job.lease_token) for job in atomically(store, renew)}
        rest = any((job.id, job.lease_token) not in renewed for job in jobs)
        locked = set(held.values(_id, col(Job.lease_token))) - renewed if rest else set()
        for job in jobs:
            if (job.id, job.lease_token) not in locked:
                self._leased[id(job)] = job, began

    def overdue(self) -> list[Job]:
        """The jobs that may still be held, though a heartbeat should have got through by now."""
        return self._older_than(self._lease / 2)

    def flush(self) -> None:
        """Record the outcomes, and put back the jobs that have not begun."""
        with self._lock:
            if self._waiting or self.has_outcomes:
                self._flush(None)

    def _flush(self, then: Callable[[datetime], list[Job]] | None) -> list[Job]:
        def commit() -> list[Job]:
            now = store.database_time()
            if ended:
                self._record(finished, now)
            return then(now) if then and not apart else []

        # Moved first: once a release may have been committed, the job must not begin here.
        self._unwanted += self._waiting
        self._waiting.clear()
        store, finished = self._jobs.store, self._finished[:]
        ended = [outcome.job for outcome in finished] + self._unwanted
        # Workers that freed some locks and took others in one transaction would deadlock.
        apart = any(job.lock is not None for job in ended)
        claimed = atomically(store, commit)
        del self._finished[: len(finished)], self._unwanted[:]
        for job in ended:
            del self._leased[id(job)]
        if then and apart:
            return atomically(store, lambda: then(store.database_time()))
        return claimed

    def _record(self, finished: Sequence[Outcome], now: datetime) -> None:
        completed = [outcome for outcome in finished if outcome.error is None]
        if completed and (lost := len(completed) - self._complete(completed, now)):
            _log.warning("%d finished jobs had been cancelled or taken back", lost)
        for job, _, error, traceback in finished:
            if error is not None:
                with suppress(LeaseLost):
                    self._jobs.fail(job, error, traceback=traceback)
        if self._unwanted:
            store, one_less = self._jobs.store, col(Job.attempts) - 1
            unwanted = leases.held(store, self._unwanted)
            unwanted.update(status=Status.PENDING, attempts=one_less, **leases.NO_LEASE)
            locks.release(store, self._unwanted)
            store.wake(CHANNEL)

    def _complete(self, outcomes: Sequence[Outcome], now: datetime) -> int:
        jobs, completed = self._jobs, [outcome.job for outcome in outcomes]
        if not (results := {job.id: it for job, it, _, _ in outcomes if it is not None}):
            return jobs.complete_many(completed, now=now)
        one_by_one = (self._complete([outcome], now) for outcome in outcomes)
        # Results go by id, which two attempts at a job would share.
        if len({job.id for job in completed}) < len(completed):
            return sum(one_by_one)
        try:
            with jobs.store.transaction():
                return jobs.complete_many(completed, results, now=now)
        except InvalidValue as error:
            if len(outcomes) > 1:
                return sum(one_by_one)
            # The work is done, so another attempt would only do it twice.
            problem = storable(f"The handler's result was not stored. {error}")
            _log.error("Job %d: %s", completed[0].id, problem)
            if count := jobs.complete_many(completed, now=now):
                jobs.rows.update(completed[0].id, error_message=problem)
            return count


@contextmanager
def keeping_alive(store: Store, held: HeldJobs, job_types: Collection[str]) -> Iterator[None]:
    """Run what must go on while every handler is busy: heartbeats, and the schedules."""
    ended = threading.Event()
    spare: Store | None = None

    def stand_by() -> None:
        """Answer challenges while heartbeats cannot get through."""
        nonlocal spare
        if store.shared and (jobs := held.overdue()):
            # A store of its own, since a handler may have every connection of the worker's.
            spare = spare or keelstore.open(store.config, migrate=False)
            leases.answer(spare, jobs)
            locks.answer(spare, jobs)
        elif spare:
            spare.close()
            spare = None

    def repeat(step: Callable[[], float | None]) -> None:
        seconds = None
        while not ended.wait(held.interval if seconds is None else seconds):
            seconds = None
            # The main thread meets the same error, when it can act on it.
            with suppress(StoreError):
                seconds = step()

    threads = [
        threading.Thread(target=repeat, args=[step], name="keelstore-heartbeat", daemon=True)
        for step in (held.keep_alive, stand_by, lambda: ticks.enqueue_due(store, job_types))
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
