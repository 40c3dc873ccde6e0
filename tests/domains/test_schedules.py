"""Schedules: one job for each tick, through downtime, clock changes and kills."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from domains.clock import DAY, HOUR, MINUTE, SECOND
from domains.queues import on_each_engine, wait_for, working
from keelstore import InvalidValue
from keelstore.domains.jobs import Jobs, Schedule, Status, Worker
from keelstore.domains.jobs.cron import next_tick

NOON = datetime(2031, 3, 4, 12, tzinfo=UTC)


@pytest.fixture
def jobs(open_store, clock):
    clock.now = NOON
    return Jobs(open_store("jobs"))


def ticks(jobs):
    return [job.run_after for job in jobs.rows.where().all()]


def test_each_tick_makes_one_job_and_downtime_one_for_all(jobs, clock, at_once):
    me = jobs.user().id
    options = {"user_id": me, "parameters": {"n": 1}, "priority": 2, "max_attempts": 4, "lock": "x"}
    assert jobs.schedule("five", "*/5 * * * *", "a", **options).next_at == NOON + 5 * MINUTE
    clock.now += 5 * MINUTE - SECOND
    assert jobs.claim() == []
    clock.now += SECOND
    assert jobs.claim(["b"]) == ticks(jobs) == []
    (job,) = [job for some in at_once(lambda: Jobs(jobs.store).claim(["a"])) for job in some]
    assert {name: getattr(job, name) for name in options} == options
    jobs.complete(job)
    clock.now += DAY + MINUTE
    # As a program does when it starts.
    jobs.schedule("five", "*/5 * * * *", "a", parameters={"n": 2})
    assert [job.parameters for job in jobs.claim(limit=9)] == [{"n": 2}]
    assert ticks(jobs) == [NOON + 5 * MINUTE, NOON + 10 * MINUTE]
    assert [each.next_at for each in jobs.schedules()] == [NOON + DAY + 10 * MINUTE]


def test_a_schedule_can_be_changed_and_removed(jobs, clock, at_once):
    at_once(lambda: jobs.schedule("s", "0 13 * * *", "a"))
    changed = jobs.schedule("s", "0 13 * * *", "a", tz=ZoneInfo("Asia/Tokyo"))
    assert jobs.schedules() == [changed] and changed.next_at == NOON + 16 * HOUR
    assert [jobs.unschedule("s") for _ in range(2)] == [True, False]
    clock.now += DAY
    assert jobs.claim() == []


def test_a_bad_schedule_is_refused_and_changes_nothing(jobs):
    kept = jobs.schedule("s", "0 3 * * *", "a")
    for cron in ["", "* * * *", "61 * * * *", "*/0 * * * *", "0 0 30 2 *", "² * * * *", None]:
        with pytest.raises(InvalidValue, match="cron"):
            jobs.schedule("s", cron, "a")
    for options in [{"tz": "Mars/Olympus"}, {"tz": "Europe"}, {"tz": 1}, {"parameters": {1: 2}}]:
        with pytest.raises(InvalidValue, match=next(iter(options))):
            jobs.schedule("s", "0 4 * * *", "a", **options)
    assert jobs.schedules() == [kept]


def test_a_stored_schedule_that_cannot_be_read_stops_no_other(jobs, clock, caplog):
    jobs.store.repo(Schedule).add(Schedule(name="bad", cron="?", job_type="a", next_at=NOON))
    jobs.schedule("good", "* * * * *", "a")
    clock.now += MINUTE
    assert len(jobs.claim(limit=9)) == 1 and "'bad' cannot run" in caplog.text


def test_ticks_go_on_while_the_worker_is_busy(jobs, clock):
    def busy(task):
        for count in (2, 3):
            clock.now += MINUTE
            wait_for(lambda count=count: len(ticks(jobs)) == count)

    jobs.schedule("s", "* * * * *", "a")
    jobs.enqueue("busy")
    with working(Worker(jobs, {"busy": busy, "a": id})):
        wait_for(lambda: jobs.recent(status=Status.COMPLETED).total == 3)


def between(cron, tz, start, end):
    found = [next_tick(cron, tz, start - SECOND)]
    while found[-1] < end:
        found.append(next_tick(cron, tz, found[-1]))
    return found[:-1]


CHANGES = [
    ("Europe/Berlin", "2025-03-30T01:00Z"),
    ("Europe/Berlin", "2025-10-26T01:00Z"),
    # At midnight, and by half an hour.
    ("America/Santiago", "2025-04-06T03:00Z"),
    ("America/Santiago", "2025-09-07T04:00Z"),
    ("Australia/Lord_Howe", "2025-04-05T15:00Z"),
    ("Australia/Lord_Howe", "2025-10-04T15:30Z"),
]


@pytest.mark.parametrize(("tz", "change"), CHANGES)
def test_a_change_of_the_clocks_skips_and_doubles_nothing(tz, change):
    change, zone = datetime.fromisoformat(change), ZoneInfo(tz)
    assert (change - SECOND).astimezone(zone).utcoffset() != change.astimezone(zone).utcoffset()
    start = (change.astimezone(zone) - 2 * DAY).replace(hour=12, minute=0)
    start, end = start.astimezone(UTC), (start + 4 * DAY).astimezone(UTC)
    steady = between("*/15 * * * *", tz, start, end)
    assert {b - a for a, b in pairwise(steady)} == {15 * MINUTE}
    for hour in (23, 0, 1, 2, 3):
        for minutes, each_day in [("0", 1), ("15", 1), ("45", 1), ("*/20", 3)]:
            found = between(cron := f"{minutes} {hour} * * *", tz, start, end)
            assert len(found) == 4 * each_day, cron
            # Only those that the clocks jumped over can be at another hour.
            assert sum(time.astimezone(zone).hour != hour for time in found) <= each_day
            # A worker that asks at any other moment gets the same ticks.
            for asked in (change + n * 10 * MINUTE for n in range(-7, 8)):
                assert next_tick(cron, tz, asked) == min(time for time in found if time > asked)


@on_each_engine
@pytest.mark.parametrize("number", [5, pytest.param(60, marks=pytest.mark.long)])
def test_processes_that_are_killed_make_one_job_for_each_tick(open_store, start_worker, number):
    jobs = Jobs(open_store("jobs", clock=None))
    workers = [start_worker("--lease", "1s", "--poll", "0.2") for _ in range(4)]
    jobs.enqueue("note")
    wait_for(lambda: not jobs.active())
    jobs.schedule("s", "* * * * * *", "note", max_attempts=9)
    for count in (3, 4):
        wait_for(lambda count=count: len(ticks(jobs)) >= count)
        workers.pop().kill()
    wait_for(lambda: len(ticks(jobs)) > number)
    jobs.unschedule("s")
    wait_for(lambda: not jobs.active())
    made = jobs.rows.where().all()[1:]
    assert {job.status for job in made} == {Status.COMPLETED}
    # Each is for the first tick after the making of the one before, however slow the machine.
    for earlier, later in pairwise(made):
        assert earlier.run_after <= earlier.created_at
        assert later.run_after == earlier.created_at.replace(microsecond=0) + timedelta(seconds=1)
