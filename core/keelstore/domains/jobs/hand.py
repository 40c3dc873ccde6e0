"""`Hand`: the jobs that one worker holds, and the outcomes that it has yet to record."""

import logging
import threading
import time
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile

from keelstore.domains.jobs.entities import Job
from keelstore.domains.jobs.errors import LeaseLost
from keelstore.domains.jobs.repository import Jobs

_log = logging.getLogger("keelstore.jobs")


def may_share(job: Job) -> bool:
    """A last attempt is held alone, so that no job fails for good through another's crash."""
    return job.attempts < job.max_attempts


class Hand:
    """The worker's main thread and its heartbeat thread share it."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._lease = jobs.lease.total_seconds()
        #: The seconds between calls of `tend`.
        self.interval = min(0.5, self._lease / 6)
        self._lock = threading.RLock()
        self._leased_at = 0.0
        self._waiting: deque[Job] = deque()
        self._current: Job | None = None
        self._completed: list[Job] = []
        self._failed: list[tuple[Job, str]] = []
        self._unwanted: list[Job] = []

    def refill(self, job_types: Collection[str], limit: int) -> list[Job]:
        """Settle and claim in one commit, which halves the waits for the disk."""
        with self._lock:
            with self._settling():
                claimed = self._jobs.claim(job_types, limit)
                kept = list(takewhile(may_share, claimed)) or claimed[:1]
                for job in claimed[len(kept) :]:
                    self._jobs.release(job)
            self._waiting.extend(kept)
            self._leased_at = time.monotonic()
        return kept

    def begin_next(self) -> Job | None:
        with self._lock:
            # If the whole process has stalled, the leases may be another worker's by now.
            fresh = time.monotonic() - self._leased_at < self._lease
            self._current = self._waiting.popleft() if self._waiting and fresh else None
            return self._current

    def finish(self, job: Job, error: str | None) -> None:
        with self._lock:
            self._current = None
            if error is None:
                self._completed.append(job)
            else:
                self._failed.append((job, error))

    def tend(self) -> None:
        """During a slow job, let go of the others, and keep its own lease alive."""
        with self._lock:
            age = time.monotonic() - self._leased_at
            if self._current and age > self.interval:
                self.settle()
                if age > self._lease / 4:
                    self._jobs.heartbeat(self._current)
                    self._leased_at = time.monotonic()

    def settle(self) -> None:
        """Record the outcomes, and put back the jobs that have not begun."""
        with self._lock:
            if self._waiting or self._completed or self._failed or self._unwanted:
                with self._settling():
                    pass

    @contextmanager
    def _settling(self) -> Iterator[None]:
        # Moved first: once a release may have been committed, the job must not begin here.
        self._unwanted += self._waiting
        self._waiting.clear()
        jobs, completed = self._jobs, self._completed
        with jobs.store.transaction():
            if completed and (lost := len(completed) - jobs.complete_many(completed)):
                _log.warning("%d finished jobs had been cancelled or taken back", lost)
            for job, message in self._failed:
                with suppress(LeaseLost):
                    jobs.fail(job, message)
            for job in self._unwanted:
                with suppress(LeaseLost):
                    jobs.release(job)
            yield
        self._completed, self._failed, self._unwanted = [], [], []
