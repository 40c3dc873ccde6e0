"""`Jobs`: the queue, and every other operation on jobs."""

from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime, timedelta
from functools import partial
from time import monotonic
from types import EllipsisType
from typing import Any, Unpack
from zoneinfo import ZoneInfo

import attrs

from keelstore import Condition, InvalidValue, Query, col, count, when
from keelstore.domains import AnyStore, Domain, awaitable, repository
from keelstore.domains.common.filters import bounded, matching
from keelstore.domains.common.retention import Purging, before, delete_in_batches
from keelstore.domains.common.serial import atomically
from keelstore.domains.jobs import adding, claims, leases, locks, ticks
from keelstore.domains.jobs.entities import ACTIVE, CHANNEL, UNPARK, Job, Schedule, Status, User
from keelstore.domains.jobs.leases import NO_LEASE, JobCancelled, LeaseLost

#: A user's id, None for the jobs of no user, or `...` for anyone's.
Owner = int | EllipsisType | None

_id, _status, _created = col(Job.id), col(Job.status), col(Job.created_at)
_expiry, _IS_RUNNING = col(Job.lease_expires_at), _status == Status.RUNNING
#: How often `claim` looks for expired leases.
_SWEEP_INTERVAL = timedelta(seconds=1)
#: A write that took longer may have waited for a lock, so its lease is counted again.
_WAIT_SECONDS = 0.05


def doubling(attempts: int) -> timedelta:
    """Two seconds after the first attempt, and twice as long after each, up to an hour."""
    return timedelta(seconds=min(2 ** min(attempts, 12), 3600))


@attrs.frozen
class JobList:
    jobs: list[Job]
    total: int
    has_more: bool


class Jobs(Domain[AnyStore]):
    """A method that takes a `Job` wants one that was claimed, and may raise `LeaseLost`.

    Times are the database's. A method's `now` saves asking, if the caller has just done so.
    """

    rows = repository(Job)

    def __init__(
        self,
        store: AnyStore,
        *,
        lease: timedelta = timedelta(minutes=1),
        backoff: Callable[[int], timedelta] = doubling,
    ) -> None:
        if not isinstance(lease, timedelta) or not timedelta(0) < lease <= timedelta(days=365):
            raise InvalidValue(
                "lease", f"`lease` takes a `timedelta` above 0, up to a year, got {lease}."
            )
        super().__init__(store)
        self.lease = lease
        self._backoff = backoff
        self._swept_at: datetime | None = None
        self._woken_at: datetime | None = None

    # Asking for work

    @awaitable
    def user(self, username: str = "default") -> User:
        """A user of the built-in table, created on first use."""
        return self.store.repo(User).get_or_add(User(username=username), on="username")[0]

    @awaitable
    def enqueue(
        self,
        job_type: str,
        user_id: int | None = None,
        parameters: dict[str, Any] | None = None,
        *,
        total: int = 0,
        idempotency_key: str | None = None,
        priority: int = 0,
        run_after: datetime | None = None,
        max_attempts: int = 3,
        lock: str | None = None,
        unique: str | None = None,
    ) -> Job:
        """Add a job, or return the one of this type that has its key, or its `unique` value."""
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
            lock=lock,
            unique=unique,
        )
        return adding.add(self.store, job, now)

    @awaitable
    def enqueue_many(self, jobs: Iterable[Job]) -> int:
        """Add jobs in one transaction, and return how many were new."""
        return adding.add_many(self.store, jobs, self.store.database_time())

    @awaitable
    def cancel(self, job_id: int, user_id: Owner = ...) -> bool:
        """Cancel a job if it is pending or running. Returns whether it was."""

        def cancel() -> bool:
            if job := self._owned(job_id, user_id).where(_status.in_(ACTIVE)).first():
                self.rows.update(job.id, **self._ending(Status.CANCELLED), **UNPARK)
                if job.lock is not None and job.status is Status.PENDING:
                    # It may have been the lock's turn for this job.
                    locks.wake_next(self.store, job.lock)
            return job is not None

        return atomically(self.store, cancel)

    @awaitable
    def retry(self, job_id: int, user_id: Owner = ...) -> bool:
        """Make a failed or cancelled job due now, with all its attempts. Returns whether it was."""
        ended = self._owned(job_id, user_id).where(_status.in_([Status.FAILED, Status.CANCELLED]))
        due = {"run_after": self.store.database_time(), **UNPARK}
        if retried := ended.update(status=Status.PENDING, attempts=0, completed_at=None, **due):
            self.store.wake(CHANNEL)
        return retried > 0

    # Schedules

    @awaitable
    def schedule(
        self,
        name: str,
        cron: str,
        job_type: str,
        *,
        tz: ZoneInfo | str = "UTC",
        **options: Unpack[ticks.JobOptions],
    ) -> Schedule:
        """Enqueue a job at each tick of a cron line. This replaces any schedule of that name."""
        return ticks.save(self.store, name, cron, job_type, tz, options)

    @awaitable
    def unschedule(self, name: str) -> bool:
        """Remove a schedule, but not the jobs that it has made. Returns whether there was one."""
        return self.store.repo(Schedule).delete(name)

    @awaitable
    def schedules(self) -> list[Schedule]:
        return self.store.repo(Schedule).where().all()

    # Taking work

    @awaitable
    def claim(self, job_types: Collection[str] | None = None, limit: int = 1) -> list[Job]:
        """Take due jobs under a new lease: highest priority first, and then longest due."""
        if swept := self.needs_sweep:
            self.reclaim_expired()
            ticks.enqueue_due(self.store, job_types)
        return claims.claim(self.store, self.lease, job_types, limit, recall=swept)

    @awaitable
    def start(self, job_id: int) -> Job | None:
        """Claim one job, due or not. Returns None unless it was pending, and its lock free."""
        return atomically(self.store, partial(claims.start, self.store, self.lease, job_id))

    @property
    def needs_sweep(self) -> bool:
        """Whether it is time to call `reclaim_expired` again."""
        return self._has_passed(_SWEEP_INTERVAL, self._swept_at)

    def _has_passed(self, interval: timedelta, since: datetime | None) -> bool:
        return since is None or abs(self.store.now() - since) >= interval

    @awaitable
    def reclaim_expired(self) -> int:
        """Put back the jobs whose holder has gone, or fail those that are out of attempts."""
        now, spent = self.store.database_time(), col(Job.attempts) >= col(Job.max_attempts)
        reclaimed = self._take_back(
            self.rows.where(_expiry != None, _expiry <= now, _IS_RUNNING),
            now,
            status=when(spent, Status.FAILED, Status.PENDING),
            completed_at=when(spent, now, None),
            error_message="The worker's lease expired.",
            **NO_LEASE,
        )
        locks.free_unanswered(self.store, now, self.lease)
        if self._has_passed(self.lease, self._woken_at):
            locks.wake_all(self.store)
            self._woken_at = self.store.now()
        self._swept_at = self.store.now()
        return reclaimed

    def _take_back(self, lapsed: Query[Job], now: datetime, **changes: Any) -> int:
        # This read locks nothing, where even a claim that finds nothing would lock SQLite.
        if not (tokens := dict(lapsed.distinct(_id, col(Job.lease_token)))):
            return 0
        found = lapsed.where(_id.in_(list(tokens))).limit(len(tokens))
        taken = leases.end_unanswered(self.store, found, now, traceback=None, **changes)
        locks.release(self.store, [attrs.evolve(job, lease_token=tokens[job.id]) for job in taken])
        if taken:
            self.store.wake(CHANNEL)
        return len(taken)

    # Working under a lease

    @awaitable
    def heartbeat(self, job: Job) -> None:
        self._extend(job)

    @awaitable
    def set_total(self, job: Job, total: int) -> None:
        self._extend(job, total=total)

    @awaitable
    def report_progress(self, job: Job, progress: int, total: int | None = None) -> None:
        """Record how many items are done in all. More than the total is a `CheckViolation`."""
        self._extend(job, progress=progress, **({} if total is None else {"total": total}))

    @awaitable
    def complete(self, job: Job, result: Any = None) -> None:
        self._end(job, **self._ending(Status.COMPLETED), error_message=None, result=result)

    @awaitable
    def complete_many(
        self,
        jobs: Collection[Job],
        results: Mapping[int, Any] | None = None,
        *,
        now: datetime | None = None,
    ) -> int:
        """Complete those of the jobs that are still held, and return how many.

        `results` has the result of each that has one, by id.
        """

        def complete() -> int:
            held = leases.held(self.store, jobs)
            if results:
                kept = results.keys() & held.values(_id)
                self.rows.update_many({key: {"result": results[key]} for key in kept})
            completed = held.update(**self._ending(Status.COMPLETED, now), error_message=None)
            locks.release(self.store, jobs)
            return completed

        return atomically(self.store, complete)

    @awaitable
    def fail(
        self, job: Job, message: str, *, retry: bool = True, traceback: str | None = None
    ) -> None:
        """Put the job back for a later attempt, or if it has none left, fail it."""
        failure = {"error_message": message, "traceback": traceback}
        if retry and job.attempts < job.max_attempts:
            later = self.store.database_time() + self._backoff(job.attempts)
            due = {"run_after": later, "parked_until": later, "delayed": True}
            self._end(job, status=Status.PENDING, **due, **failure, **NO_LEASE)
        else:
            self._end(job, **self._ending(Status.FAILED), **failure)

    @awaitable
    def release(self, job: Job) -> None:
        """Put back a job that was not begun, without using up an attempt."""
        self._end(job, status=Status.PENDING, attempts=job.attempts - 1, **NO_LEASE)

    @awaitable
    def require_lease(self, job: Job) -> None:
        """Raise as `heartbeat` would, but write and lock nothing."""
        if not leases.held(self.store, [job]).count():
            raise self._loss(job)

    def _extend(self, job: Job, **changes: Any) -> None:
        def extend() -> int:
            return held.update(
                **leases.extension(self.store.database_time() + self.lease), **changes
            )

        began, held = monotonic(), leases.held(self.store, [job])
        if not extend():
            raise self._loss(job)
        if monotonic() - began > _WAIT_SECONDS:
            atomically(self.store, lambda: held.values(_id) and extend())

    def _ending(self, status: Status, now: datetime | None = None) -> dict[str, Any]:
        return {"status": status, "completed_at": now or self.store.database_time(), **NO_LEASE}

    def _end(self, job: Job, **changes: Any) -> None:
        def end() -> int:
            ended = leases.held(self.store, [job]).update(**changes)
            # A job that was cancelled has kept its lock until now.
            locks.release(self.store, [job])
            return ended

        if not (end() if job.lock is None else atomically(self.store, end)):
            raise self._loss(job)
        if changes["status"] is Status.PENDING:
            self.store.wake(CHANNEL)

    def _loss(self, job: Job) -> LeaseLost:
        cancelled = self.rows.where(_id == job.id, _status == Status.CANCELLED).count()
        return (JobCancelled if cancelled else LeaseLost)(job.id)

    # Reading. Each list is newest first.

    @awaitable
    def get(self, job_id: int, user_id: Owner = ...) -> Job | None:
        """A job, unless a user is given and it is not theirs."""
        return self._owned(job_id, user_id).first()

    @awaitable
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
        if status is not None and user_id is None and job_type is None:
            found = found.where(self._of_any_type())
        jobs, total = found.limit(bounded("limit", limit, 100)).all(), found.count()
        return JobList(jobs, total, has_more=total > len(jobs))

    @awaitable
    def of_user(self, user_id: int) -> list[Job]:
        return self._newest(col(Job.user_id) == user_id).all()

    @awaitable
    def active(self, user_id: int | None = None) -> list[Job]:
        whose = self._of_any_type() if user_id is None else col(Job.user_id) == user_id
        return self._newest(whose, _status.in_(ACTIVE)).all()

    @awaitable
    def of_type(self, job_type: str, status: Status) -> list[Job]:
        return self._newest(col(Job.job_type) == job_type, _status == status).all()

    @awaitable
    def finished_before(self, time: datetime) -> list[Job]:
        """The jobs in a final state that were created before a time."""
        return self._finished_before(time).all()

    @awaitable
    def counts(self) -> dict[str, dict[Status, int]]:
        """How many jobs there are, by type and then by status."""
        counts: dict[str, dict[Status, int]] = {}
        for row in self.rows.where().group_by(col(Job.job_type), _status).aggregate(jobs=count()):
            counts.setdefault(row.job_type, dict.fromkeys(Status, 0))[row.status] = row.jobs
        return counts

    def _owned(self, job_id: int, user_id: Owner) -> Query[Job]:
        # None is not "anyone", or a visitor who has not logged in could reach every job.
        job = self.rows.where(_id == job_id)
        return job if user_id is ... else job.where(col(Job.user_id) == user_id)

    def _of_any_type(self) -> Condition:
        """Lets the queue's index find jobs by their status."""
        return col(Job.job_type).in_(list(claims.all_types(self.store)))

    def _newest(self, *conditions: Condition) -> Query[Job]:
        return self.rows.where(*conditions).order_by(_created.desc())

    def _finished_before(self, time: datetime) -> Query[Job]:
        # Naming the final states would draw a planner to their index, and to nearly every row.
        return self._newest(_created < time, ~_status.in_(ACTIVE))

    # Clean-up

    @awaitable
    def purge(self, older_than: timedelta = timedelta(hours=24), **options: Unpack[Purging]) -> int:
        """Delete the jobs in a final state that were created before an age."""
        old = self._finished_before(before(self.store.database_time(), older_than))
        return delete_in_batches(self.store, old, **options)

    @awaitable
    def fail_abandoned(
        self, older_than: timedelta = timedelta(hours=1), *, dry_run: bool = False
    ) -> int:
        """Fail the running jobs that started before an age, and that no worker keeps alive."""
        now = self.store.database_time()
        old = col(Job.started_at) < before(now, older_than)
        abandoned = self.rows.where(self._of_any_type(), _IS_RUNNING, old, ~(_expiry > now))
        if dry_run:
            return abandoned.count()
        note = "The job was abandoned, and timed out."
        ending = self._ending(Status.FAILED, now) | {"error_message": note}
        return self._take_back(abandoned, now, **ending)
