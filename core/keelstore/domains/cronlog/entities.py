"""The cron log's table."""

from datetime import datetime
from decimal import Decimal
from enum import StrEnum, auto
from typing import Annotated
from uuid import UUID

import attrs
from annotated_types import MaxLen

from keelstore import AUTO, Digits, Doc, Index, Json, Schema, Table


class Origin(StrEnum):
    SEO = auto()
    FAQ = auto()
    COCKPITAI = auto()
    EMBEDDING = auto()
    OTHER = auto()


class Status(StrEnum):
    RUNNING = auto()
    COMPLETED = auto()
    FAILED = auto()
    PARTIAL = auto()
    SKIPPED = auto()


@attrs.frozen(kw_only=True)
class CronRun:
    id: Annotated[int, Doc("Rises with each row")] = AUTO
    origin: Annotated[Origin, Doc("The area that the job belongs to")] = Origin.OTHER
    cron_code: Annotated[str, MaxLen(50), Doc("The code of the job's definition")]
    run_uuid: Annotated[UUID, Doc("Shared by the rows of one invocation")]
    language_id: Annotated[int | None, Doc("Null if not tied to a language")] = None
    status: Annotated[Status, Doc("Partial if only some targets failed")] = Status.RUNNING
    started_at: Annotated[datetime, Doc("When the run began")] = AUTO
    finished_at: Annotated[datetime | None, Doc("Null while running")] = None
    targets_found: Annotated[int, Doc("Candidates selected")] = 0
    targets_processed: Annotated[int, Doc("Candidates attempted")] = 0
    success_count: Annotated[int, Doc("Targets that succeeded")] = 0
    failure_count: Annotated[int, Doc("Targets that raised or reported failure")] = 0
    skipped_count: Annotated[int, Doc("Targets passed over")] = 0
    execution_time_seconds: Annotated[int, Doc("Elapsed whole seconds")] = 0
    memory_peak_mb: Annotated[Decimal, Digits(10, 2), Doc("Peak memory in MiB")] = Decimal("0.00")
    error_messages: Annotated[str | None, Doc("Plain text, or a JSON array")] = None
    metadata: Annotated[Json | None, Doc("Details specific to the origin")] = None
    date_modified: Annotated[datetime, Doc("When the row last changed")] = AUTO

    @property
    def time(self) -> datetime:
        """When it finished, or else when it started."""
        return self.finished_at or self.started_at


_log = Table(
    CronRun,
    "cron_log",
    key="id",
    touch="date_modified",
    indexes=[
        Index("run_uuid", name="idx_run_uuid"),
        Index("started_at", name="idx_started_at"),
        Index("origin", "started_at", name="idx_origin_date"),
        Index("cron_code", "started_at", name="idx_cron_code_date"),
        Index("status", "started_at", name="idx_status_date"),
    ],
)
schema = Schema("cronlog", version=1, tables=[_log])
