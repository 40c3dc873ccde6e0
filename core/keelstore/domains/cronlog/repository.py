"""`CronLog`: writing and reading the log."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import StrEnum, auto
from typing import Unpack
from uuid import UUID, uuid4

import attrs

from keelstore import AUTO, InvalidValue, col, count
from keelstore.domains import AnyStore, Domain, awaitable, repository
from keelstore.domains.common.errors import TRANSIENT
from keelstore.domains.common.filters import matching, within
from keelstore.domains.common.retention import Purging, ago, delete_in_batches
from keelstore.domains.common.serial import serially
from keelstore.domains.cronlog.entities import CronRun, Origin, Status
from keelstore.domains.cronlog.tally import Tally

_log = logging.getLogger("keelstore.cronlog")
_started = col(CronRun.started_at)
#: The most by which the times of runs that start together are taken to differ.
_CLOCKS_DIFFER = timedelta(minutes=10)


class Health(StrEnum):
    FAILED = auto()
    PARTIAL = auto()
    RUNNING = auto()
    SKIPPED = auto()
    HEALTHY = auto()


@attrs.frozen
class Overview:
    #: The latest run of each origin: latest finish first, and those still running last.
    latest: list[CronRun]

    @property
    def state(self) -> Health | None:
        """The state of all origins together, or None if nothing has run."""
        seen = {run.status for run in self.latest}
        for status in (Status.FAILED, Status.PARTIAL, Status.RUNNING):
            if status in seen:
                return Health(status)
        if Status.COMPLETED in seen:
            return Health.HEALTHY
        return Health.SKIPPED if seen else None


@attrs.frozen
class DayFigures:
    day: date
    origin: Origin
    runs: int
    failed_runs: int
    successes: int
    failures: int
    mean_seconds: float | None
    memory_peak_mb: Decimal


class CronLog(Domain[AnyStore]):
    rows = repository(CronRun)

    # Writing

    @awaitable
    @contextmanager
    def run(
        self,
        origin: Origin,
        cron_code: str,
        *,
        language_id: int | None = None,
        run_uuid: UUID | None = None,
    ) -> Iterator[Tally]:
        """Log a block as a run. If the database is away, the block runs all the same."""
        row = self._new(origin, cron_code, language_id, run_uuid)
        tally = Tally(row.run_uuid)
        with _warning_if_away(cron_code):
            row = self._add_in_turn(row)
        try:
            yield tally
        except BaseException as error:
            tally.crash(error)
            raise
        finally:
            with _warning_if_away(cron_code):
                self._finish_with_or_without_metadata(row, tally)

    def _finish_with_or_without_metadata(self, row: CronRun, tally: Tally) -> None:
        try:
            # A block of its own, so that a refusal dooms no outer one.
            with self.store.transaction():
                self.finish(row, tally)
        except InvalidValue as error:
            _log.warning("The metadata of %s was left out: %s", row.cron_code, error)
            self.finish(row, attrs.evolve(tally, metadata=None, errors=[*tally.errors, str(error)]))

    @awaitable
    def start(
        self,
        origin: Origin,
        cron_code: str,
        *,
        language_id: int | None = None,
        run_uuid: UUID | None = None,
    ) -> CronRun:
        return self._add_in_turn(self._new(origin, cron_code, language_id, run_uuid))

    def _add_in_turn(self, row: CronRun) -> CronRun:
        """Rows of one code become visible in the order of their ids, which `ran_within` needs."""

        def add() -> CronRun:
            # Having read where the other would write, two that overlap cannot both commit.
            lately = _started >= row.started_at - _CLOCKS_DIFFER
            self.rows.where(col(CronRun.cron_code) == row.cron_code, lately).count()
            return self.rows.add(row)

        return serially(self.store, add)

    def _new(self, origin: Origin, code: str, language: int | None, uuid: UUID | None) -> CronRun:
        return CronRun(
            origin=origin,
            cron_code=code,
            run_uuid=uuid or uuid4(),
            language_id=language,
            started_at=self.store.now(),
        )

    @awaitable
    def finish(self, row: CronRun, tally: Tally, status: Status | None = None) -> CronRun:
        """Record the outcome, over any earlier one. A row that is not stored is added."""
        now = self.store.now()
        finished = attrs.evolve(
            row,
            status=status or tally.status,
            finished_at=now,
            date_modified=now,
            targets_found=tally.targets_found,
            targets_processed=tally.success_count + tally.failure_count,
            success_count=tally.success_count,
            failure_count=tally.failure_count,
            skipped_count=tally.skipped_count,
            execution_time_seconds=max(0, (now - row.started_at) // timedelta(seconds=1)),
            memory_peak_mb=_peak_memory_mb(),
            error_messages=_error_text(tally),
            metadata=tally.metadata or None,
        )
        if row.id is AUTO:
            return self.rows.add(finished)
        changes = attrs.asdict(finished, recurse=False)
        return (
            finished if self.rows.update(changes.pop("id"), **changes) else self.rows.add(finished)
        )

    @awaitable
    def purge(self, older_than: timedelta, **options: Unpack[Purging]) -> int:
        """Delete the rows that started before an age."""
        old = self.rows.where(_started < ago(self.store, older_than)).order_by(_started)
        return delete_in_batches(self.store, old, **options)

    # Reading

    @awaitable
    def invocation(self, run_uuid: UUID) -> list[CronRun]:
        return self.rows.where(col(CronRun.run_uuid) == run_uuid).all()

    @awaitable
    def recent(
        self,
        *,
        origin: Origin | None = None,
        cron_code: str | None = None,
        status: Status | None = None,
        limit: int = 20,
    ) -> list[CronRun]:
        found = self.rows.where(
            *matching(CronRun, origin=origin, cron_code=cron_code, status=status)
        )
        return found.order_by(_started.desc()).limit(limit).all()

    @awaitable
    def overview(self, period: timedelta = timedelta(hours=24)) -> Overview:
        """The last row of each origin, among those that started within the period."""
        lately = self.rows.where(
            # Naming the origins lets an engine read only the recent part of their index.
            col(CronRun.origin).in_(Origin),
            _started >= ago(self.store, period),
        )
        last = lately.group_by(col(CronRun.origin)).aggregate(id=col(CronRun.id).max())
        rows = self.rows.where(col(CronRun.id).in_(group.id for group in last))
        return Overview(rows.order_by(col(CronRun.finished_at).desc(), _started.desc()).all())

    @awaitable
    def daily_figures(self, start: datetime, end: datetime | None = None) -> list[DayFigures]:
        """By UTC day and then by origin, for the rows that started from `start` to `end`."""
        days = self.rows.where(*within(_started, start, end)).group_by(
            day=_started.day(), origin=col(CronRun.origin)
        )
        status = col(CronRun.status)
        figures = days.aggregate(
            runs=count(),
            failed_runs=count(where=status == Status.FAILED),
            successes=col(CronRun.success_count).sum(),
            failures=col(CronRun.failure_count).sum(),
            mean_seconds=col(CronRun.execution_time_seconds).avg(where=status != Status.RUNNING),
            memory_peak_mb=col(CronRun.memory_peak_mb).max(),
        )
        return [DayFigures(*row) for row in figures]

    @awaitable
    def long_running(self, unchanged_for: timedelta = timedelta(hours=1)) -> list[CronRun]:
        """Rows that still run and have not changed for longer than this, as a crash leaves them."""
        quiet = col(CronRun.date_modified) < ago(self.store, unchanged_for)
        return (
            self.rows.where(col(CronRun.status) == Status.RUNNING, quiet).order_by(_started).all()
        )

    @awaitable
    def ran_within(self, cron_code: str, period: timedelta, *, besides: UUID | None = None) -> bool:
        """Whether a run that was not skipped started within the period, `besides` an invocation.

        Runs that began after that invocation, and still run, are left to give way to it.
        """
        of_code, key = self.rows.where(col(CronRun.cron_code) == cron_code), col(CronRun.id)
        status, invocation = col(CronRun.status), col(CronRun.run_uuid)
        others = of_code.where(
            _started >= ago(self.store, period), status != Status.SKIPPED, invocation != besides
        )
        if besides and (own := of_code.where(invocation == besides).values(key)):
            others = others.where((key < min(own)) | (status != Status.RUNNING))
        return others.exists()


@contextmanager
def _warning_if_away(cron_code: str) -> Iterator[None]:
    try:
        yield
    except TRANSIENT as error:
        _log.warning("Could not log a run of `%s`: %s", cron_code, error)


def _error_text(tally: Tally) -> str | None:
    if not tally.errors:
        return tally.skip_reason
    return json.dumps([*filter(None, [tally.skip_reason]), *tally.errors], ensure_ascii=False)


def _peak_memory_mb() -> Decimal:
    if sys.platform == "win32":
        return Decimal("0.00")
    import resource

    # macOS counts bytes, and the others kibibytes.
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return Decimal(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit:.2f}")
