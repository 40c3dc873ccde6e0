"""The figures that `Telemetry` reports."""

from datetime import date
from uuid import UUID

import attrs

from keelstore import StoreError
from keelstore.domains.telemetry.entities import Status


@attrs.define
class BatchReport:
    inserted: int = 0
    duplicates: int = 0
    #: Why each refused run was refused, by its position in the batch.
    refused: dict[int, StoreError] = attrs.Factory(dict)
    #: The new id of each run whose `run_id` was taken, by its `event_id`.
    renamed: dict[UUID, str] = attrs.Factory(dict)

    @property
    def total(self) -> int:
        return self.inserted + self.duplicates + len(self.refused)


@attrs.frozen
class Metadata:
    agent_names: list[str]
    job_types: list[str]


@attrs.frozen
class Metrics:
    total_runs: int
    runs_per_agent: dict[str, int]
    last_24_hours: int


@attrs.frozen
class Statistics:
    total_runs: int
    runs_per_status: dict[Status, int]
    pending_exports: int


@attrs.frozen
class Audit:
    rows_per_table: dict[str, int]
    runs_per_agent: dict[str, int]
    runs_per_status: dict[Status, int]
    runs_per_day: dict[date, int]
    events_per_type: dict[str, int]
