"""The jobs table, its locks and schedules, and the users that it refers to."""

from datetime import UTC, datetime
from enum import StrEnum, auto
from typing import Annotated, Any
from uuid import UUID

import attrs
from annotated_types import Ge, MaxLen

from keelstore import AUTO, Index, Json, Ref, Schema, Table, col


class Status(StrEnum):
    PENDING = auto()
    RUNNING = auto()
    COMPLETED = auto()
    FAILED = auto()
    CANCELLED = auto()


ACTIVE = (Status.PENDING, Status.RUNNING)
KEY_SCOPE = ("user_id", "job_type", "idempotency_key")
DEDUP_SCOPE = ("dedup_key", "job_type")
#: The `parked_until` of a job that claims look at, and of one that waits for a lock.
UNPARKED = datetime(1970, 1, 1, tzinfo=UTC)
BLOCKED = datetime(9000, 1, 1, tzinfo=UTC)
#: The changes that let claims see a job.
UNPARK: dict[str, Any] = {"parked_until": UNPARKED, "delayed": False}
#: Where workers hear that a job may have become due.
CHANNEL = "jobs"

_Type = Annotated[str, MaxLen(50)]
_Name = Annotated[str, MaxLen(255)]


@attrs.frozen(kw_only=True)
class User:
    id: int = AUTO
    username: Annotated[str, MaxLen(50)]


@attrs.frozen(kw_only=True)
class Job:
    __original__ = "keelstore.transfer:IN_UTC"

    id: int = AUTO
    job_type: _Type
    status: Status = Status.PENDING
    user_id: int | None = None
    parameters: dict[str, Any] = attrs.Factory(dict)
    progress: Annotated[int, Ge(0)] = 0
    total: Annotated[int, Ge(0)] = 0
    created_at: datetime = AUTO
    started_at: datetime | None = None
    completed_at: datetime | None = None
    error_message: str | None = None
    #: Unique among one user's jobs of one type.
    idempotency_key: str | None = None
    #: The highest is claimed first.
    priority: int = 0
    run_after: datetime = AUTO
    attempts: Annotated[int, Ge(0)] = 0
    max_attempts: Annotated[int, Ge(1)] = 3
    #: Set only while the job runs, and new with each claim.
    lease_token: UUID | None = None
    lease_expires_at: datetime | None = None
    #: When the lease was found expired, unless its holder has answered since.
    lease_challenged_at: datetime | None = None
    #: What the handler returned.
    result: Json | None = None
    #: Of the last failure.
    traceback: str | None = None
    #: Jobs with the same one never run at once.
    lock: _Name | None = None
    #: `enqueue` adds no job while one of the same type is pending with this value.
    unique: _Name | None = None
    #: What stops two racing `enqueue` calls, where the index of keys cannot.
    dedup_key: Annotated[str, MaxLen(262)] | None = None
    #: Keeps a pending job that cannot start yet out of the way of claims.
    parked_until: datetime = UNPARKED
    #: Whether it is parked until its `run_after`, which anyone may have changed since.
    delayed: bool = False

    @property
    def progress_percentage(self) -> float:
        """With a total of 0, it is 100 once the job is completed and 0 until then."""
        if self.total:
            return 100 * self.progress / self.total
        return 100.0 if self.status is Status.COMPLETED else 0.0


@attrs.frozen(kw_only=True)
class Lock:
    """A lock that is held. It has no reference, since a handler may outlive its job."""

    name: _Name
    job_id: int
    lease_token: UUID
    #: A lease after the job was found cancelled or deleted, unless its worker has answered since.
    expires_at: datetime | None = None
    #: When it was found expired, with the same exception.
    challenged_at: datetime | None = None


@attrs.frozen(kw_only=True)
class Schedule:
    name: _Name
    cron: str
    tz: str = "UTC"
    next_at: datetime
    # The rest are given to each job.
    job_type: _Type
    user_id: int | None = None
    parameters: dict[str, Any] = attrs.Factory(dict)
    priority: int = 0
    max_attempts: Annotated[int, Ge(1)] = 3
    lock: _Name | None = None
    unique: _Name | None = None


def schema_for(users: type[Any] | Table) -> Schema:
    """The jobs schema on a host's users, whose key is an `int`.

    Give the entity if another schema of the store has it, or a `Table` with `managed=False`.
    """
    brought, entity = ([users], users.entity) if isinstance(users, Table) else ([], users)
    owner = [Ref("user_id", entity, on_delete="cascade")]
    queue, in_turn = ("job_type", "status", "-parked_until"), ("-priority", "run_after")
    # Most jobs are in none of these indexes, and so do not pay for them.
    owned, leased = col(Job.user_id) != None, col(Job.lease_expires_at) != None
    blocked, unique = col(Job.parked_until) == BLOCKED, col(Job.unique) != None
    delayed = col(Job.delayed) == True
    jobs = Table(
        Job,
        "bulk_operation_jobs",
        key="id",
        refs=owner,
        checks={"progress_within_total": col(Job.progress) <= col(Job.total)},
        indexes=[
            Index("user_id", "status", where=owned, name="idx_bulk_jobs_user_status"),
            Index("created_at", name="idx_bulk_jobs_created"),
            # Another index that started with the type or the status could mislead a planner.
            Index(*queue, *in_turn, name="idx_bulk_jobs_type_status"),
            Index("user_id", "created_at", where=owned, name="idx_bulk_jobs_user_created"),
            Index(*KEY_SCOPE, unique=True, name="idx_bulk_jobs_key"),
            Index(*DEDUP_SCOPE, unique=True, name="idx_bulk_jobs_dedup"),
            Index("lease_expires_at", where=leased, name="idx_bulk_jobs_leases"),
            Index("lock", "job_type", *in_turn, where=blocked, name="idx_bulk_jobs_blocked"),
            Index("job_type", "run_after", where=delayed, name="idx_bulk_jobs_delayed"),
            Index("unique", "job_type", "status", where=unique, name="idx_bulk_jobs_unique"),
        ],
    )
    locks = Table(Lock, "job_locks", key="name")
    schedules = Table(
        Schedule,
        "job_schedules",
        key="name",
        refs=owner,
        indexes=[
            Index("next_at", name="idx_job_schedules_next"),
            Index("user_id", name="idx_job_schedules_user"),
        ],
    )
    return Schema("jobs", version=2, tables=[*brought, jobs, locks, schedules])


schema = schema_for(
    Table(User, "users", key="id", indexes=[Index("username", unique=True, name="user_username")])
)
