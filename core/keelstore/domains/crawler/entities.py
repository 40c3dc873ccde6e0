"""The crawler's tables."""

from datetime import datetime
from enum import StrEnum, auto
from typing import Annotated
from uuid import UUID

import attrs
from annotated_types import MaxLen

from keelstore import AUTO, Index, Ref, Schema, Table

#: The longest name that DNS allows, and a port.
HostName = Annotated[str, MaxLen(260)]


class Status(StrEnum):
    CREATED = auto()
    RUNNING = auto()
    STOPPED = auto()
    FINISHED = auto()
    FAILED = auto()


class StopReason(StrEnum):
    MANUAL = auto()
    MAX_PAGES = auto()
    TIME_BUDGET = auto()
    UNKNOWN = auto()


class ErrorClass(StrEnum):
    TIMEOUT = auto()
    DNS = auto()
    TLS = auto()
    FETCH = auto()
    STATUS = auto()
    SIZE_LIMIT = auto()
    PARSE = auto()
    HTTP = auto()
    UNSUPPORTED = auto()
    ROBOTS_DENIED = auto()
    CIRCUIT_OPEN = auto()
    MAX_DEPTH = auto()
    MAX_PAGES = auto()


class RobotsState(StrEnum):
    UNKNOWN = auto()
    FETCHING = auto()
    READY = auto()
    ERROR = auto()


class CircuitState(StrEnum):
    CLOSED = auto()
    OPEN = auto()
    HALF_OPEN = auto()


@attrs.frozen(kw_only=True)
class Run:
    id: UUID
    seed_url: str
    status: Status = Status.CREATED
    created_at: datetime = AUTO
    started_at: datetime | None = None
    stopped_at: datetime | None = None
    stop_reason: StopReason | None = None
    max_depth: int = 3
    max_pages: int = 5000
    time_budget_seconds: int = 600
    max_links_per_page: int = 200
    global_concurrency: int = 64
    per_host_concurrency: int = 4
    user_agent: str = "WebCrawler/1.0"
    respect_robots: bool = True


@attrs.frozen(kw_only=True)
class Page:
    id: int = AUTO
    run_id: UUID
    url: str
    canonical_url: str
    host: HostName
    depth: int
    status_code: int | None = None
    content_type: str | None = None
    fetch_ms: int | None = None
    size_bytes: int | None = None
    error_class: ErrorClass | None = None
    error_message: str | None = None
    discovered_at: datetime
    fetched_at: datetime | None = None


@attrs.frozen(kw_only=True)
class Host:
    run_id: UUID
    host: HostName
    robots_state: RobotsState = RobotsState.UNKNOWN
    circuit_state: CircuitState = CircuitState.CLOSED
    inflight: int = 0
    last_error_at: datetime | None = None
    last_429_at: datetime | None = None


@attrs.frozen(kw_only=True)
class HostStats:
    run_id: UUID
    host: HostName
    bucket_start: datetime
    req_count: int
    err_count: int
    p50_ms: int
    p95_ms: int
    bytes: int
    reuse_rate: float


@attrs.frozen(kw_only=True)
class Edge:
    run_id: UUID
    src_host: HostName
    dst_host: HostName
    count: int = 1


@attrs.frozen(kw_only=True)
class CrawlError:
    id: int = AUTO
    run_id: UUID
    host: str | None = None
    url: str | None = None
    class_: ErrorClass
    message: str | None = None
    at: datetime = AUTO


_of_run = [Ref("run_id", Run, on_delete="cascade")]
_tables = [
    Table(
        Run,
        "runs",
        key="id",
        indexes=[
            Index("status", name="runs_status_idx"),
            Index("created_at", name="runs_created_idx"),
        ],
    ),
    Table(
        Page,
        "pages",
        key="id",
        refs=_of_run,
        indexes=[
            Index("run_id", "host", name="pages_host_idx"),
            Index("run_id", "canonical_url", name="pages_canonical_idx"),
            Index("run_id", "fetched_at", "discovered_at", name="pages_fetched_idx"),
        ],
    ),
    Table(Host, "hosts", key=("run_id", "host"), refs=_of_run),
    Table(HostStats, "host_stats", key=("run_id", "host", "bucket_start"), refs=_of_run),
    Table(Edge, "edges", key=("run_id", "src_host", "dst_host"), refs=_of_run),
    Table(
        CrawlError,
        "errors",
        key="id",
        refs=_of_run,
        columns={"class_": "class"},
        indexes=[
            Index("run_id", name="errors_run_id_idx"),
            Index("run_id", "class_", name="errors_class_idx"),
        ],
    ),
]
schema = Schema("crawler", version=1, tables=_tables)
