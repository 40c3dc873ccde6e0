"""`Crawler`: every operation on crawls."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any, TypeVar, Unpack
from uuid import UUID, uuid4

import attrs

from keelstore import col, count
from keelstore.domains import AnyStore, Domain, awaitable, repository
from keelstore.domains.common.filters import bounded, matching, within
from keelstore.domains.common.retention import Purging, ago, delete_in_batches
from keelstore.domains.crawler import urls
from keelstore.domains.crawler.entities import (
    CrawlError,
    Edge,
    ErrorClass,
    Host,
    HostStats,
    Page,
    Run,
    Status,
    StopReason,
)

E = TypeVar("E", Page, CrawlError)

#: The fields in which zero or empty text means that nothing is known.
_BLANKABLE = {
    Page: ("status_code", "fetch_ms", "size_bytes", "content_type", "error_class", "error_message"),
    CrawlError: ("host", "url", "message"),
}
_FAILED = col(Page.error_class) != None


@attrs.frozen
class RunSummary:
    pages_fetched: int
    pages_failed: int
    unique_hosts: int
    total_bytes: int
    last_fetched_at: datetime | None


@attrs.frozen
class HostLoad:
    host: str
    pages: int
    failed: int
    total_bytes: int
    mean_fetch_ms: float | None


class Crawler(Domain[AnyStore]):
    runs = repository(Run)
    pages = repository(Page)
    hosts = repository(Host)
    stats = repository(HostStats)
    edges = repository(Edge)
    errors = repository(CrawlError)

    # Runs

    @awaitable
    def create_run(self, seed_url: str, **settings: Any) -> Run:
        """`settings` are fields of `Run`. A limit of 0 means its default."""
        urls.host_of(seed_url)
        given: dict[str, Any] = {k: v for k, v in settings.items() if v or v is False}
        return self.runs.add(Run(id=uuid4(), seed_url=seed_url, **given))

    @awaitable
    def update_run_status(
        self,
        run_id: UUID,
        status: Status,
        *,
        started_at: datetime | None = None,
        stopped_at: datetime | None = None,
        stop_reason: StopReason | None = None,
    ) -> bool:
        """Set any status, and those of the rest that are given. Returns whether the run exists."""
        optional = {"started_at": started_at, "stopped_at": stopped_at, "stop_reason": stop_reason}
        given = {name: value for name, value in optional.items() if value is not None}
        return self.runs.update(run_id, status=status, **given)

    @awaitable
    def start_run(self, run_id: UUID) -> bool:
        """Returns whether this call started it. A run starts once, however many ask."""
        new = self.runs.where(col(Run.id) == run_id, col(Run.status) == Status.CREATED)
        return new.update(status=Status.RUNNING, started_at=self.store.now()) > 0

    @awaitable
    def stop_run(self, run_id: UUID, reason: StopReason = StopReason.MANUAL) -> bool:
        now = self.store.now()
        return self.update_run_status(run_id, Status.STOPPED, stopped_at=now, stop_reason=reason)

    @awaitable
    def get_run(self, run_id: UUID) -> Run | None:
        return self.runs.get(run_id)

    @awaitable
    def list_runs(self, status: Status | None = None, limit: int = 50) -> list[Run]:
        found = self.runs.where(*matching(Run, status=status))
        return found.order_by(col(Run.created_at).desc()).limit(limit).all()

    @awaitable
    def delete_run(self, run_id: UUID) -> bool:
        """Delete a run with all that it recorded."""
        return self.runs.delete(run_id)

    @awaitable
    def purge(self, older_than: timedelta, **options: Unpack[Purging]) -> int:
        """Delete the runs created before an age, unless they are running."""
        created = col(Run.created_at)
        old = self.runs.where(
            created < ago(self.store, older_than), col(Run.status) != Status.RUNNING
        )
        options.setdefault("batch_size", 10)
        return delete_in_batches(self.store, old.order_by(created), **options)

    # What a run records

    @awaitable
    def add_page(self, page: Page) -> Page:
        return self.pages.add(_without_blanks(page))

    @awaitable
    def add_pages(self, pages: Iterable[Page]) -> int:
        return self.pages.add_many(map(_without_blanks, pages))

    @awaitable
    def add_error(self, error: CrawlError) -> CrawlError:
        return self.errors.add(_without_blanks(error))

    @awaitable
    def add_errors(self, errors: Iterable[CrawlError]) -> int:
        return self.errors.add_many(map(_without_blanks, errors))

    @awaitable
    def add_edge(self, run_id: UUID, src_host: str, dst_host: str, count: int = 1) -> None:
        self.add_edges([Edge(run_id=run_id, src_host=src_host, dst_host=dst_host, count=count)])

    @awaitable
    def add_edges(self, edges: Iterable[Edge]) -> None:
        """Add each edge's count to the stored one."""
        self.edges.upsert(edges, increment="count")

    @awaitable
    def put_host_stats(self, *stats: HostStats) -> None:
        """Replace all six measures of each bucket."""
        self.stats.upsert(stats)

    @awaitable
    def put_hosts(self, *hosts: Host) -> None:
        """Replace the state of each host."""
        self.hosts.upsert(hosts)

    @awaitable
    def add_inflight(self, run_id: UUID, host: str, change: int) -> None:
        """Count requests that began, or with a negative change, ended."""
        counted = Host(run_id=run_id, host=host, inflight=change)
        self.hosts.upsert([counted], only=(), increment="inflight")

    # Reading

    @awaitable
    def list_pages(self, run_id: UUID, limit: int = 50) -> list[Page]:
        """Latest fetch first, and pages that were never fetched last."""
        order = col(Page.fetched_at).desc(), col(Page.discovered_at).desc()
        found = self.pages.where(col(Page.run_id) == run_id)
        return found.order_by(*order).limit(bounded("limit", limit, 500)).all()

    @awaitable
    def find_page(self, run_id: UUID, canonical_url: str) -> Page | None:
        """The first page that was stored for an address."""
        same = col(Page.run_id) == run_id, col(Page.canonical_url) == canonical_url
        # Not `first`: with a limit, a planner may walk the key and hope for an early match.
        return next(iter(self.pages.where(*same).all()), None)

    @awaitable
    def list_errors(
        self, run_id: UUID, class_: ErrorClass | None = None, limit: int = 50
    ) -> list[CrawlError]:
        found = self.errors.where(
            col(CrawlError.run_id) == run_id, *matching(CrawlError, class_=class_)
        )
        return found.order_by(col(CrawlError.id).desc()).limit(limit).all()

    @awaitable
    def get_host(self, run_id: UUID, host: str) -> Host | None:
        return self.hosts.get((run_id, host))

    @awaitable
    def list_hosts(self, run_id: UUID, limit: int = 25) -> list[Host]:
        """Those with the most requests in flight first."""
        found = self.hosts.where(col(Host.run_id) == run_id)
        return found.order_by(col(Host.inflight).desc(), col(Host.host)).limit(limit).all()

    # The dashboard

    @awaitable
    def run_summary(self, run_id: UUID) -> RunSummary:
        totals = self.pages.where(col(Page.run_id) == run_id).aggregate(
            pages_fetched=count(where=~_FAILED),
            pages_failed=count(where=_FAILED),
            unique_hosts=col(Page.host).count(distinct=True),
            total_bytes=col(Page.size_bytes).sum(),
            last_fetched_at=col(Page.fetched_at).max(),
        )
        return RunSummary(*totals)

    @awaitable
    def pages_per_run(self, run_ids: Iterable[UUID]) -> dict[UUID, int]:
        """How many pages each run has stored. A run with none is left out."""
        found = self.pages.where(col(Page.run_id).in_(run_ids))
        return dict(found.group_by(col(Page.run_id)).aggregate(pages=count()))

    @awaitable
    def top_error_classes(self, run_id: UUID, limit: int = 10) -> dict[ErrorClass, int]:
        classes = self.errors.where(col(CrawlError.run_id) == run_id).group_by(
            col(CrawlError.class_)
        )
        return dict(classes.aggregate(errors=count()).order_by("-errors", "class_").limit(limit))

    @awaitable
    def busiest_hosts(self, run_id: UUID, limit: int = 25) -> list[HostLoad]:
        """Those with the most pages first."""
        hosts = self.pages.where(col(Page.run_id) == run_id).group_by(col(Page.host))
        loads = hosts.aggregate(
            pages=count(),
            failed=count(where=_FAILED),
            total_bytes=col(Page.size_bytes).sum(),
            mean_fetch_ms=col(Page.fetch_ms).avg(),
        )
        return [HostLoad(*row) for row in loads.order_by("-pages", "host").limit(limit)]

    @awaitable
    def link_graph(self, run_id: UUID, *, same_host: bool = False) -> list[Edge]:
        """The links between hosts, heaviest first, and if asked those within one."""
        found = self.edges.where(col(Edge.run_id) == run_id)
        if not same_host:
            found = found.where(col(Edge.src_host) != col(Edge.dst_host))
        return found.order_by(col(Edge.count).desc(), col(Edge.src_host)).all()

    @awaitable
    def host_stats(
        self,
        run_id: UUID,
        host: str | None = None,
        start: datetime | None = None,
        end: datetime | None = None,
    ) -> list[HostStats]:
        """The buckets that start from `start` to `end`, by host and then by time."""
        return self.stats.where(
            col(HostStats.run_id) == run_id,
            *matching(HostStats, host=host),
            *within(col(HostStats.bucket_start), start, end),
        ).all()


def _without_blanks(entity: E) -> E:
    blank: dict[str, Any] = {
        name: None for name in _BLANKABLE[type(entity)] if getattr(entity, name) in (0, "")
    }
    return attrs.evolve(entity, **blank) if blank else entity
