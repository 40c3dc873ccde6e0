"""The cron log: what a run records, and the queries over it."""

import json
from contextlib import suppress
from decimal import Decimal
from functools import partial
from threading import Barrier
from uuid import uuid4

import attrs
import pytest

import raw
from domains.clock import DAY, HOUR, SECOND, START, TICK
from keelstore import InvalidValue, Unavailable, hookimpl
from keelstore.domains.cronlog import CronLog, CronRun, Origin, Status, Tally


@pytest.fixture
def log(open_store):
    return CronLog(open_store("cronlog"))


def add(log, origin=Origin.SEO, status=Status.COMPLETED, code="seo", **fields):
    row = CronRun(origin=origin, cron_code=code, run_uuid=uuid4(), status=status, **fields)
    return log.rows.add(row)


def test_a_run_records_its_counters_duration_memory_and_errors(log, clock, at_once):
    with log.run(Origin.SEO, "productSeo", language_id=2) as run:
        (started,) = log.invocation(run.run_uuid)
        run.found(12)
        at_once(run.succeeded)
        run.failed("café/1")
        run.failed(KeyError())
        run.passed_over(2)
        run.metadata["batch_size"] = 30
        clock.now += 3 * SECOND - TICK
    assert (started.status, started.finished_at, started.time) == (Status.RUNNING, None, START)
    (row,) = log.recent()
    assert (row.id, row.status, row.language_id) == (started.id, Status.PARTIAL, 2)
    assert (row.started_at, row.finished_at, row.date_modified) == (START, clock.now, clock.now)
    assert attrs.astuple(row)[8:14] == (12, 10, 8, 2, 2, 2)
    assert (row.error_messages, row.metadata) == ('["café/1", "KeyError"]', {"batch_size": 30})
    assert 1 < row.memory_peak_mb < 100_000


def test_the_status_follows_from_what_happened(log):
    def outcome(*steps, error=False):
        with suppress(OSError), log.run(Origin.FAQ, "faq") as run:
            for step in steps:
                getattr(run, step)(*["why"] * (step in ("failed", "skip")))
            if error:
                raise OSError("broke")
        (row,) = log.invocation(run.run_uuid)
        return row.status, row.error_messages

    assert outcome() == outcome("succeeded") == outcome("passed_over") == ("completed", None)
    assert outcome("failed") == ("failed", '["why"]')
    assert outcome("succeeded", "failed") == ("partial", '["why"]')
    assert outcome("succeeded", error=True) == ("failed", '["OSError: broke"]')
    assert outcome("skip") == ("skipped", "why")
    _, errors = outcome(*["failed"] * 60, error=True)
    assert json.loads(errors) == ["why"] * 49 + ["OSError: broke"]
    assert log.recent(limit=1)[0].failure_count == 60
    with pytest.raises(KeyError), log.run(Origin.FAQ, "faq"):
        raise KeyError


def test_metadata_that_cannot_be_stored_costs_neither_the_outcome_nor_the_jobs_error(log):
    with pytest.raises(KeyError), log.run(Origin.SEO, "seo") as run:
        run.metadata["when"] = START
        raise KeyError
    (row,) = log.rows.where().all()
    assert (row.status, row.metadata) == (Status.FAILED, None)
    assert "metadata" in row.error_messages


def test_a_second_finish_overwrites_and_every_change_touches_the_row(log, clock):
    row = log.start(Origin.OTHER, "x" * 50)
    log.finish(row, Tally(failure_count=1, errors=["no"], metadata='{"twice": 1}'))
    assert log.rows.get(row.id).metadata == '{"twice": 1}'
    clock.now -= HOUR
    again = log.finish(row, Tally(), Status.SKIPPED)
    assert log.recent() == [again]
    assert (again.status, again.execution_time_seconds, again.metadata) == ("skipped", 0, None)
    clock.now += DAY
    log.rows.update(row.id, targets_found=1)
    assert log.rows.get(row.id).date_modified == clock.now
    with pytest.raises(InvalidValue):
        log.start(Origin.OTHER, "x" * 51)


@pytest.mark.parametrize(("refusals", "rows"), [(1, 1), (2, 0)])
def test_a_job_runs_even_if_the_database_is_away(open_store, caplog, refusals, rows):
    class Outage:
        lasts = True

        @hookimpl(wrapper=True)
        def keelstore_operation(self, operation):
            if operation.writes and self.lasts:
                raise Unavailable("Away.")
            return (yield)

    log = CronLog(open_store("cronlog", plugins=[outage := Outage()]))
    with log.run(Origin.SEO, "seo") as run:
        run.succeeded()
        outage.lasts = refusals > 1
    assert [row.success_count for row in log.recent()] == [1] * rows
    assert len(caplog.records) == refusals


def test_the_rows_of_one_invocation_share_its_uuid(log):
    shared = uuid4()
    for language, run_uuid in [(1, shared), (2, shared), (3, None)]:
        with log.run(Origin.SEO, "seo", language_id=language, run_uuid=run_uuid):
            pass
    assert [row.language_id for row in log.invocation(shared)] == [1, 2]


def test_the_overview_takes_each_origins_last_row_of_the_past_day(log):
    assert (log.overview().latest, log.overview().state) == ([], None)
    add(log, Origin.OTHER, Status.FAILED, started_at=START - DAY - TICK)
    skipped = add(log, Origin.FAQ, Status.SKIPPED, started_at=START - DAY, finished_at=START)
    assert (log.overview().latest, log.overview().state) == ([skipped], "skipped")
    add(log, Origin.SEO, Status.FAILED)
    completed = add(log, Origin.SEO, started_at=START - HOUR, finished_at=START + TICK)
    assert log.overview().state == "healthy"
    running = add(log, Origin.OTHER, Status.RUNNING)
    assert (log.overview().latest, log.overview().state) == (
        [completed, skipped, running],
        "running",
    )
    for origin, status in [(Origin.EMBEDDING, Status.PARTIAL), (Origin.COCKPITAI, Status.FAILED)]:
        add(log, origin, status)
        assert log.overview().state == status


def test_figures_are_by_day_and_origin(log):
    add(log, started_at=START - DAY - TICK)
    add(log, started_at=START - DAY, success_count=1)
    add(log, execution_time_seconds=1, success_count=2, memory_peak_mb=Decimal("99999999.99"))
    add(log, status=Status.FAILED, execution_time_seconds=4, failure_count=3)
    add(log, status=Status.RUNNING)
    add(log, Origin.FAQ, Status.RUNNING)
    add(log, started_at=START + TICK)
    assert [attrs.astuple(day) for day in log.daily_figures(START - DAY, START)] == [
        ((START - DAY).date(), "seo", 1, 0, 1, 0, 0.0, 0),
        (START.date(), "faq", 1, 0, 0, 0, None, 0),
        (START.date(), "seo", 3, 1, 2, 3, 2.5, Decimal("99999999.99")),
    ]
    assert len(log.recent(origin=Origin.SEO, status=Status.RUNNING, cron_code="seo")) == 1


def test_a_code_has_run_within_a_period_unless_it_was_only_skipped(log, clock):
    row = add(log)
    clock.now += HOUR
    add(log, status=Status.SKIPPED)
    assert log.ran_within("seo", HOUR)
    assert not log.ran_within("seo", HOUR - TICK)
    assert not log.ran_within("SEO", HOUR)
    assert not log.ran_within("seo", HOUR, besides=row.run_uuid)


def test_of_runs_that_start_together_exactly_one_goes_ahead(log, at_once):
    def attempt(code):
        together.wait(240)
        with log.run(Origin.SEO, code) as run:
            if again := log.ran_within(code, HOUR, besides=run.run_uuid):
                run.skip("Already ran.")
            together.wait(240)
        return not again

    together = Barrier(4)
    for code in "abcdefgh":
        assert sum(at_once(partial(attempt, code))) == 1
    first, second = (log.start(Origin.SEO, "both") for _ in range(2))
    assert [log.ran_within("both", HOUR, besides=r.run_uuid) for r in (first, second)] == [0, 1]
    log.finish(second, Tally())
    assert log.ran_within("both", HOUR, besides=first.run_uuid)


def test_a_run_that_was_purged_meanwhile_still_records_its_outcome(log, clock):
    with log.run(Origin.SEO, "seo") as run:
        clock.now += DAY
        assert log.purge(HOUR) == 1
        run.succeeded(2)
    assert [(row.status, row.success_count) for row in log.recent()] == [("completed", 2)]


def test_long_running_rows_are_found_and_old_rows_purged(log, clock):
    stuck, _ = log.start(Origin.SEO, "seo"), add(log)
    clock.now += HOUR
    assert (log.long_running(), log.purge(HOUR)) == ([], 0)
    clock.now += TICK
    fresh = log.start(Origin.SEO, "seo")
    assert log.long_running() == [stuck]
    assert log.purge(HOUR, dry_run=True) == log.purge(HOUR, batch_size=1) == 2
    assert log.recent() == [fresh]


@pytest.mark.backends("postgres", "mariadb", "mysql")
def test_every_column_carries_a_comment(log, url, backend):
    postgres = backend == "postgres"
    comment = (
        "col_description('cron_log'::regclass, ordinal_position)" if postgres else "column_comment"
    )
    query = f"SELECT {comment} FROM information_schema.columns WHERE table_name = 'cron_log'"
    assert len({text for (text,) in raw.execute(url, query) if text}) == 18
