"""Version 1 of the jobs schema, as it was released."""

from datetime import datetime
from typing import Annotated, Any
from uuid import UUID

import attrs
from annotated_types import Ge, MaxLen

from keelstore import AUTO, Index, Ref, Schema, Table, col
from keelstore.domains.jobs import Status, User


@attrs.frozen(kw_only=True)
class Job:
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
    idempotency_key: str | None = None
    priority: int = 0
    run_after: datetime = AUTO
    attempts: Annotated[int, Ge(0)] = 0
    max_attempts: Annotated[int, Ge(1)] = 3
    lease_token: UUID | None = None
    lease_expires_at: datetime | None = None


JOBS = Table(
    Job,
    "bulk_operation_jobs",
    key="id",
    refs=[Ref("user_id", User, on_delete="cascade")],
    checks={"progress_within_total": col(Job.progress) <= col(Job.total)},
    indexes=[
        Index("user_id", "status", name="idx_bulk_jobs_user_status"),
        Index("created_at", name="idx_bulk_jobs_created"),
        Index("job_type", "status", name="idx_bulk_jobs_type_status"),
        Index("user_id", "created_at", name="idx_bulk_jobs_user_created"),
        Index("user_id", "idempotency_key", unique=True, name="idx_bulk_jobs_key"),
        Index("status", "-priority", "run_after", name="idx_bulk_jobs_queue"),
    ],
)
USERS = Table(
    User, "users", key="id", indexes=[Index("username", unique=True, name="user_username")]
)
SCHEMA = Schema("jobs", version=1, tables=[USERS, JOBS])
