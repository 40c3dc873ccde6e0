"""`Task`: what a handler is given."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any

from keelstore.domains.jobs.entities import Job
from keelstore.domains.jobs.repository import Jobs


class Task:
    """Its methods raise `JobCancelled` or `LeaseLost`: let them pass.

    In an async handler they return at once, and a later call raises what an earlier one found.
    """

    def __init__(self, job: Job, jobs: Jobs, retrying: Callable[[Callable[[], None]], None]):
        self.job = job
        #: The queue that the job came from.
        self.jobs = jobs
        self._retrying = retrying
        #: The arguments of the latest progress, and of the latest that was sent.
        self._reported: dict[str, Any] = {}
        self._sent = self._reported
        #: The thread that must not wait, and those that wait for it.
        self._loop_thread: int | None = None
        self._helpers: Executor | None = None
        self._sending: Future[None] | None = None

    def __repr__(self) -> str:
        return f"<Task of job {self.job.id}>"

    def progress(self, done: int, total: int | None = None) -> None:
        unsent = {} if self._reported is self._sent else self._reported
        self._reported = unsent | {"progress": done} | ({} if total is None else {"total": total})
        self.check()

    def check(self) -> None:
        """Find out whether the job is still wanted, and still this worker's."""
        if self._helpers and threading.get_ident() == self._loop_thread:
            if self._sending is None or self._sending.done():
                self._join()
                self._sending = self._helpers.submit(self._catch_up)
        # A snapshot cannot write, and in `run` a write would conflict with the heartbeats.
        elif self.jobs.store.open_block in ("run", "snapshot"):
            self.jobs.require_lease(self.job)
        else:
            self._send()

    def _send(self) -> None:
        call: Callable[..., None] = self.jobs.heartbeat
        if (reported := self._reported) is not self._sent:
            self._sent, call = reported, partial(self.jobs.report_progress, **reported)
        self._retrying(partial(call, self.job))

    def _catch_up(self) -> None:
        self._send()
        while self._reported is not self._sent:
            self._send()

    def _join(self) -> None:
        sending, self._sending = self._sending, None
        if sending:
            sending.result()

    # For the worker

    def _move_to_this_loop(self, helpers: Executor) -> None:
        self._loop_thread, self._helpers = threading.get_ident(), helpers

    @property
    def _is_settled(self) -> bool:
        return self._sending is None and self._reported is self._sent

    def _settle(self) -> None:
        """Record the progress that is left, now that the handler has returned."""
        self._join()
        if self._reported is not self._sent:
            self._send()
