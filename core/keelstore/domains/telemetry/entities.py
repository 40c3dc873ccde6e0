"""The telemetry tables."""

from datetime import datetime
from enum import StrEnum, auto
from typing import Annotated, Any
from uuid import UUID, uuid4

import attrs
from annotated_types import Ge, MaxLen

from keelstore import AUTO, Index, InvalidValue, Ref, Schema, Table
from keelstore.domains.telemetry import git

#: Bounded, so that an index which starts with one can also serve an order.
Name = Annotated[str, MaxLen(255)]
#: Room for an id made from the longest name, with a duplicate's suffix.
RunId = Annotated[str, MaxLen(300)]
Count = Annotated[int, Ge(0)]

_ALIASES = {
    "failed": "failure",
    "completed": "success",
    "succeeded": "success",
    "canceled": "cancelled",
}


class Status(StrEnum):
    RUNNING = auto()
    SUCCESS = auto()
    FAILURE = auto()
    PARTIAL = auto()
    TIMEOUT = auto()
    CANCELLED = auto()

    @classmethod
    def parse(cls, text: str) -> "Status":
        """The status that text means, whatever its case, or by an alias such as `failed`."""
        try:
            return cls(text)
        except ValueError:
            raise InvalidValue("status", f"{text!r} is not one of {', '.join(cls)}.") from None

    @classmethod
    def _missing_(cls, value: object) -> "Status | None":
        text = str(value).strip().lower()
        return cls.__members__.get(_ALIASES.get(text, text).upper())


class CommitSource(StrEnum):
    MANUAL = auto()
    LLM = auto()
    CI = auto()


@attrs.frozen(kw_only=True)
class Run:
    __original__ = "keelstore.domains.telemetry.original:runs"

    id: int = AUTO
    event_id: UUID
    run_id: RunId
    schema_version: int = 7
    created_at: datetime = AUTO
    updated_at: datetime = AUTO
    start_time: datetime
    end_time: datetime | None = None
    agent_name: Name
    agent_owner: str | None = None
    job_type: Name
    status: Status = Status.RUNNING
    product: str | None = None
    product_family: str | None = None
    platform: str | None = None
    subdomain: str | None = None
    website: str | None = None
    website_section: str | None = None
    item_name: str | None = None
    items_discovered: Count = 0
    items_succeeded: Count = 0
    items_failed: Count = 0
    items_skipped: Count = 0
    duration_ms: Count = 0
    input_summary: str | None = None
    output_summary: str | None = None
    source_ref: str | None = None
    target_ref: str | None = None
    error_summary: str | None = None
    error_details: str | None = None
    git_repo: str | None = None
    git_branch: str | None = None
    git_commit_hash: str | None = None
    git_run_tag: str | None = None
    git_commit_source: CommitSource | None = None
    git_commit_author: str | None = None
    git_commit_timestamp: datetime | None = None
    host: str | None = None
    environment: str | None = None
    trigger_type: str | None = None
    metrics_json: dict[str, Any] | None = None
    context_json: dict[str, Any] | None = None
    api_posted: bool = False
    api_posted_at: datetime | None = None
    api_retry_count: Count = 0
    insight_id: str | None = None
    parent_run_id: str | None = None

    @property
    def repo_url(self) -> str | None:
        return git.repo_url(self.git_repo)

    @property
    def commit_url(self) -> str | None:
        return git.commit_url(self.git_repo, self.git_commit_hash)


@attrs.frozen(kw_only=True)
class RunEvent:
    __original__ = "keelstore.domains.telemetry.original:events"

    id: int = AUTO
    run_id: RunId
    event_type: str
    timestamp: datetime
    payload_json: dict[str, Any] | None = None
    #: What makes a replay harmless. An import derives it from the event's content.
    event_key: UUID = attrs.Factory(uuid4)


@attrs.frozen(kw_only=True)
class Commit:
    __original__ = "keelstore.domains.telemetry.original:commits"

    commit_hash: str
    run_id: RunId | None = None
    agent_name: str | None = None
    repo: str | None = None
    branch: str | None = None
    commit_date: datetime | None = None
    author: str | None = None
    message: str | None = None
    files_changed: int | None = None
    insertions: int | None = None
    deletions: int | None = None
    created_at: datetime = AUTO


_runs = Table(
    Run,
    "agent_runs",
    key="id",
    feed=True,
    indexes=[
        Index("event_id", unique=True, name="idx_runs_event_id"),
        Index("run_id", unique=True, name="idx_runs_run_id"),
        Index("start_time", name="idx_runs_start"),
        Index("-created_at", name="idx_runs_created_desc"),
        Index("agent_name", "-created_at", name="idx_runs_agent_created"),
        Index("agent_name", "status", "-created_at", name="idx_runs_agent_status_created"),
        Index("status", "-created_at", name="idx_runs_status_created"),
        Index("job_type", "-created_at", name="idx_runs_job_type_created"),
        Index("api_posted", "-start_time", name="idx_runs_api_posted_start"),
        Index("parent_run_id", name="idx_runs_parent_run"),
        Index("insight_id", name="idx_runs_insight"),
        Index("git_commit_hash", name="idx_runs_commit"),
        Index("website", "website_section", name="idx_runs_website_section"),
    ],
)
_events = Table(
    RunEvent,
    "run_events",
    key="id",
    indexes=[
        Index("run_id", name="idx_events_run"),
        Index("event_key", unique=True, name="idx_events_key"),
    ],
    refs=[Ref("run_id", Run, to="run_id", on_delete="cascade")],
)
_commits = Table(
    Commit,
    "commits",
    key="commit_hash",
    indexes=[Index("run_id", name="idx_commits_run")],
    refs=[Ref("run_id", Run, to="run_id", on_delete="set_null")],
)
schema = Schema("telemetry", version=8, tables=[_runs, _events, _commits])
