"""The jobs table, and the users that it refers to."""

from datetime import datetime
from enum import StrEnum, auto
from typing import Annotated, Any
from uuid import UUID

import attrs
from annotated_types import Ge, MaxLen

from keelstore import AUTO, Index, Ref, Schema, Table, col


class Status(StrEnum):
    PENDING = auto()
    RUNNING = auto()
    COMPLETED = auto()
    FAILED = auto()
    CANCELLED = auto()


ACTIVE = (Status.PENDING, Status.RUNNING)
KEY_SCOPE = ("user_id", "job_type", "idempotency_key")


@attrs.frozen(kw_only=True)
class User:
    id: int = AUTO
    username: Annotated[str, MaxLen(50)]


@attrs.frozen(kw_only=True)
class Job:
    __original__ = "keelstore.transfer:IN_UTC"

    id: int = AUTO
    job_type: Annotated[str, MaxLen(50)]
    status: Status = Status.PENDING
    user_id: int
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

    @property
    def progress_percentage(self) -> float:
        """With a total of 0, it is 100 once the job is completed and 0 until then."""
        if self.total:
            return 100 * self.progress / self.total
        return 100.0 if self.status is Status.COMPLETED else 0.0


def schema_for(users: type[Any] | Table) -> Schema:
    """The jobs schema on a host's users, whose key is an `int`.

    Give the entity if another schema of the store has it, or a `Table` with `managed=False`.
    """
    brought, entity = ([users], users.entity) if isinstance(users, Table) else ([], users)
    jobs = Table(
        Job,
        "bulk_operation_jobs",
        key="id",
        refs=[Ref("user_id", entity, on_delete="cascade")],
        checks={"progress_within_total": col(Job.progress) <= col(Job.total)},
        indexes=[
            Index("user_id", "status", name="idx_bulk_jobs_user_status"),
            Index("created_at", name="idx_bulk_jobs_created"),
            Index("job_type", "status", name="idx_bulk_jobs_type_status"),
            Index("user_id", "created_at", name="idx_bulk_jobs_user_created"),
            Index(*KEY_SCOPE, unique=True, name="idx_bulk_jobs_key"),
            Index("status", "-priority", "run_after", name="idx_bulk_jobs_queue"),
        ],
    )
    return Schema("jobs", version=2, tables=[*brought, jobs])


schema = schema_for(
    Table(User, "users", key="id", indexes=[Index("username", unique=True, name="user_username")])
)
