"""`Jobs`: the queue, and every other operation on jobs."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from time import monotonic
from typing import Any, Unpack
from uuid import uuid4

import attrs

from keelstore import AUTO, Condition, InvalidValue, Query, Store, col, count, when
from keelstore.domains.common.errors import TRANSIENT
from keelstore.domains.common.filters import bounded, matching
from keelstore.domains.common.retention import Purging, before, delete_in_batches
from keelstore.domains.jobs import leases
from keelstore.domains.jobs.entities import ACTIVE, KEY_SCOPE, Job, Status, User
from keelstore.domains.jobs.leases import JobCancelled, LeaseLost

_id, _status, _created = col(Job.id), col(Job.status), col(Job.created_at)
_token, _expiry, _run_after = col(Job.lease_token), col(Job.lease_expires_at), col(Job.run_after)
_IN_TURN = (col(Job.priority).desc(), _run_after)
_ONE_MORE_ATTEMPT = col(Job.attempts) + 1
_NO_LEASE = {"lease_token": None, "lease_expires_at": None, "lease_challenged_at": None}
#: How often `claim` looks for expired leases, and how many it takes back at once.
_SWEEP_INTERVAL = timedelta(seconds=1)
_SWEEP_SIZE = 1_000
#: A write that took longer may have waited for a lock, so its lease is counted again.
_WAIT_SECONDS = 0.05


def doubling(attempts: int) -> timedelta:
    """Two seconds after the first attempt, and twice as long after each, up to an hour."""
    return timedelta(seconds=min(2 ** min(attempts, 12), 3600))


def _stamped(now: datetime, job: Job) -> Job:
    """The store would fill these times from this machine's clock."""
    unset: dict[str, Any] = {
        name: now for name in ("created_at", "run_after") if getattr(job, name, None) is AUTO
    }
    return attrs.evolve(job, **unset) if unset else job


@attrs.frozen
class JobList:
    jobs: list[Job]
    total: int
    has_more: bool


class Jobs:
    """A method that takes a `Job` wants one that was claimed, and may raise `LeaseLost`.

    Times are the database's. A method's `now` saves asking, if the caller has just done so.
    """

    def __init__(
        self,
        store: Store,
        *,
        lease: timedelta = timedelta(minutes=1),
        backoff: Callable[[int], timedelta] = doubling,
    ) -> None:
        if not isinstance(lease, timedelta) or not timedelta(0) < lease <= timedelta(days=365):
            raise InvalidValue(
                "lease", f"`lease` takes a `timedelta` above 0, up to a year, got {lease}."
            )
        self.store = store
        self.rows = store.repo(Job)
        self.lease = lease
        self._backoff = backoff
        self._swept_at: datetime | None = None
        in_turn = self.rows.where().order_by(*_IN_TURN)
        self._pending = in_turn.where(_status == Status.PENDING)
        self._running = in_turn.where(_status == Status.RUNNING)

    # Asking for work

    def user(self, username: str = "default") -> User:
        """A user of the built-in table, created on first use."""
        return self.store.repo(User).get_or_add(User(username=username), on="username")[0]

    def enqueue(
        self,
        job_type: str,
        user_id: int,
        parameters: dict[str, Any] | None = None,
        *,
        total: int = 0,
        idempotency_key: str | None = None,
        priority: int = 0,
        run_after: datetime | None = None,
        max_attempts: int = 3,
    ) -> Job:
        """Add a job, or return the one that the user already has of this type and key."""
        now = self.store.database_time()
        job = Job(
            job_type=job_type,
            user_id=user_id,
            parameters={} if parameters is None else parameters,
            total=total,
            idempotency_key=idempotency_key,
            priority=priority,
            created_at=now,
            run_after=run_after or now,
            max_attempts=max_attempts,
        )
        if idempotency_key is None:
            return self.rows.add(job)
        return self.rows.get_or_add(job, on=KEY_SCOPE)[0]

    def enqueue_many(self, jobs: Iterable[Job]) -> int:
        """Add jobs in one transaction, and return how many were new."""
        stamped = map(partial(_stamped, self.store.database_time()), jobs)
        # A list can be tried again after a conflict, and an iterator need not fit in memory.
        again = isinstance(jobs, Collection)
        return self.rows.add_missing(list(stamped) if again else stamped, on=KEY_SCOPE)

    def cancel(self, job_id: int, user_id: int) -> bool:
        """Cancel a user's job if it is pending or running. Returns whether it was."""
        active = self._owned(job_id, user_id).where(_status.in_(ACTIVE))
        return active.update(**self._ending(Status.CANCELLED)) > 0

    # Taking work

    def claim(self, job_types: Collection[str] | None = None, limit: int = 1) -> list[Job]:
        """Take due jobs under a new lease: highest priority first, and then longest due."""
        if self.needs_sweep:
            self.reclaim_expired()
        began = monotonic()
        claimed = self.claim_at(self.store.database_time(), job_types, limit)
        if claimed and monotonic() - began > _WAIT_SECONDS:
            # They are claimed by now, whether or not this gets through.
            with suppress(*TRANSIENT):
                return self._extend_under_lock(claimed)
        return claimed

    def claim_at(self, now: datetime, job_types: Collection[str] | None, limit: int) -> list[Job]:
        """The claim alone, for a transaction that has read the database's time."""
        due = self._pending.where(_run_after <= now)
        if job_types is not None:
            due = due.where(col(Job.job_type).in_(job_types))
        return due.limit(limit).claim(**self._starting(now))

    def start(self, job_id: int) -> Job | None:
        """Claim one job, due or not. Returns None unless it was pending."""
        with self.store.transaction():
            if (job := self.rows.get(job_id)) is None or job.status is not Status.PENDING:
                return None
            self.rows.update(job_id, **self._starting(self.store.database_time()))
            return self.rows.get(job_id)

    @property
    def needs_sweep(self) -> bool:
        """Whether it is time to call `reclaim_expired` again."""
        return self._swept_at is None or abs(self.store.now() - self._swept_at) >= _SWEEP_INTERVAL

    def reclaim_expired(self) -> int:
        """Put back the jobs whose holder has gone, or fail those that are out of attempts."""
        now, spent = self.store.database_time(), col(Job.attempts) >= col(Job.max_attempts)
        reclaimed = leases.end_unanswered(
            self.store,
            self._running.where(_expiry <= now).limit(_SWEEP_SIZE),
            now,
            status=when(spent, Status.FAILED, Status.PENDING),
            completed_at=when(spent, now, None),
            error_message="The worker's lease expired.",
            **_NO_LEASE,
        )
        self._swept_at = self.store.now()
        return reclaimed

    def _starting(self, now: datetime) -> dict[str, Any]:
        return {
            "status": Status.RUNNING,
            "started_at": now,
            "attempts": _ONE_MORE_ATTEMPT,
            "lease_token": uuid4(),
            "lease_expires_at": now + self.lease,
        }

    # Working under a lease

    def heartbeat(self, job: Job) -> None:
        self._extend(job)

    def set_total(self, job: Job, total: int) -> None:
        self._extend(job, total=total)

    def report_progress(self, job: Job, progress: int, total: int | None = None) -> None:
        """Record how many items are done in all. More than the total is a `CheckViolation`."""
        self._extend(job, progress=progress, **({} if total is None else {"total": total}))

    def complete(self, job: Job) -> None:
        self._change(job, **self._ending(Status.COMPLETED), error_message=None)

    def complete_many(self, jobs: Collection[Job], *, now: datetime | None = None) -> int:
        """Complete those of the jobs that are still held, and return how many."""
        held = leases.held(self.store, jobs)
        return held.update(**self._ending(Status.COMPLETED, now), error_message=None)

    def fail(self, job: Job, message: str, *, retry: bool = True) -> None:
        """Put the job back for a later attempt, or if it has none left, fail it."""
        if retry and job.attempts < job.max_attempts:
            later = self.store.database_time() + self._backoff(job.attempts)
            changes = {"status": Status.PENDING, "run_after": later, **_NO_LEASE}
        else:
            changes = self._ending(Status.FAILED)
        self._change(job, error_message=message, **changes)

    def release(self, job: Job) -> None:
        """Put back a job that was not begun, without using up an attempt."""
        self._change(job, status=Status.PENDING, attempts=job.attempts - 1, **_NO_LEASE)

    def _extend(self, job: Job, **changes: Any) -> None:
        began = monotonic()
        self._change(job, **self._extension(), **changes)
        if monotonic() - began > _WAIT_SECONDS:
            self._extend_under_lock([job])

    def _extend_under_lock(self, jobs: list[Job]) -> list[Job]:
        held = leases.held(self.store, jobs).order_by(*_IN_TURN)
        with self.store.transaction():
            held.values(_id)
            held.update(**self._extension())
            return held.all()

    def _extension(self) -> dict[str, Any]:
        end = self.store.database_time() + self.lease
        return {"lease_expires_at": when(_expiry > end, _expiry, end), "lease_challenged_at": None}

    def _ending(self, status: Status, now: datetime | None = None) -> dict[str, Any]:
        return {"status": status, "completed_at": now or self.store.database_time(), **_NO_LEASE}

    def _change(self, job: Job, **changes: Any) -> None:
        if job.lease_token is None or not self._held(job).update(**changes):
            raise self._loss(job)

    def require_lease(self, job: Job) -> None:
        """Raise as `heartbeat` would, but write and lock nothing."""
        if job.lease_token is None or not self._held(job).count():
            raise self._loss(job)

    def _held(self, job: Job) -> Query[Job]:
        return self.rows.where(_id == job.id, _token == job.lease_token)

    def _loss(self, job: Job) -> LeaseLost:
        cancelled = self.rows.where(_id == job.id, _status == Status.CANCELLED).count()
        return (JobCancelled if cancelled else LeaseLost)(job.id)

    # Reading. Each list is newest first.

    def get(self, job_id: int, user_id: int) -> Job | None:
        """A job, if it is this user's."""
        return self._owned(job_id, user_id).first()

    def recent(
        self,
        user_id: int | None = None,
        *,
        status: Status | None = None,
        job_type: str | None = None,
        limit: int = 20,
    ) -> JobList:
        """The latest jobs of one user, or else of all."""
        found = self._newest(*matching(Job, user_id=user_id, status=status, job_type=job_type))
        jobs, total = found.limit(bounded("limit", limit, 100)).all(), found.count()
        return JobList(jobs, total, has_more=total > len(jobs))

    def of_user(self, user_id: int) -> list[Job]:
        return self._newest(col(Job.user_id) == user_id).all()

    def active(self, user_id: int | None = None) -> list[Job]:
        return self._newest(_status.in_(ACTIVE), *matching(Job, user_id=user_id)).all()

    def of_type(self, job_type: str, status: Status) -> list[Job]:
        return self._newest(col(Job.job_type) == job_type, _status == status).all()

    def finished_before(self, time: datetime) -> list[Job]:
        """The jobs in a final state that were created before a time."""
        return self._finished_before(time).all()

    def counts(self) -> dict[str, dict[Status, int]]:
        """How many jobs there are, by type and then by status."""
        counts: dict[str, dict[Status, int]] = {}
        for row in self.rows.where().group_by(col(Job.job_type), _status).aggregate(jobs=count()):
            counts.setdefault(row.job_type, dict.fromkeys(Status, 0))[row.status] = row.jobs
        return counts

    def _owned(self, job_id: int, user_id: int) -> Query[Job]:
        return self.rows.where(_id == job_id, col(Job.user_id) == user_id)

    def _newest(self, *conditions: Condition) -> Query[Job]:
        return self.rows.where(*conditions).order_by(_created.desc())

    def _finished_before(self, time: datetime) -> Query[Job]:
        # Naming the final states would draw a planner to their index, and to nearly every row.
        return self._newest(_created < time, ~_status.in_(ACTIVE))

    # Clean-up

    def purge(self, older_than: timedelta = timedelta(hours=24), **options: Unpack[Purging]) -> int:
        """Delete the jobs in a final state that were created before an age."""
        old = self._finished_before(before(self.store.database_time(), older_than))
        return delete_in_batches(self.store, old, **options)

    def fail_abandoned(
        self, older_than: timedelta = timedelta(hours=1), *, dry_run: bool = False
    ) -> int:
        """Fail the running jobs that started before an age, and that no worker keeps alive."""
        now = self.store.database_time()
        abandoned = self._running.where(
            col(Job.started_at) < before(now, older_than), ~(_expiry > now)
        )
        if not (found := abandoned.count()) or dry_run:
            return found
        note = "The job was abandoned, and timed out."
        ending = self._ending(Status.FAILED, now) | {"error_message": note}
        return leases.end_unanswered(self.store, abandoned.limit(found), now, **ending)
