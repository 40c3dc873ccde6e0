"""Agent runs: recording, changing, listing and clean-up."""

import re
import socket
import subprocess
from uuid import UUID

import pytest

from domains.clock import DAY, HOUR, SECOND, START, TICK
from keelstore import CheckViolation, ForeignKeyViolation, InvalidValue, UsageError, hookimpl
from keelstore.domains.telemetry import (
    Commit,
    CommitSource,
    NotFound,
    Run,
    RunEvent,
    Status,
    Telemetry,
    git,
)


@pytest.fixture
def telemetry(open_store):
    return Telemetry(open_store("telemetry"))


def run(n, **fields):
    usual = {"run_id": f"r{n}", "start_time": START, "agent_name": "seo", "job_type": "crawl"}
    return Run(**{"event_id": UUID(int=n), **usual, **fields})


def numbers(runs):
    return [found.event_id.int for found in runs]


def test_a_known_event_id_changes_nothing_and_a_known_run_id_gets_a_suffix(telemetry):
    first, is_new = telemetry.record(run(1, metrics_json={}))
    assert (is_new, first.metrics_json, first.created_at) == (True, None, START)
    assert (first.status, first.schema_version, first.api_posted) == (Status.RUNNING, 7, False)
    assert telemetry.record(run(1, status=Status.SUCCESS)) == (first, False)
    with telemetry.store.transaction():
        second, is_new = telemetry.record(run(2, run_id="r1"))
    assert is_new and re.fullmatch("r1-duplicate-[0-9a-f]{8}", second.run_id)
    assert telemetry.record(run(2, run_id="r1")) == (second, False)
    assert (telemetry.get("r1"), telemetry.get(UUID(int=2))) == (first, second)
    assert telemetry.get("R1") is None


def test_rivals_record_a_run_once_and_lose_no_count(telemetry, at_once):
    assert sum(is_new for _, is_new in at_once(lambda: telemetry.record(run(1)))) == 1
    at_once(lambda: (telemetry.count_items("r1", failed=2), telemetry.count_retry("r1")))
    assert (telemetry.get("r1").items_failed, telemetry.get("r1").api_retry_count) == (16, 8)


def test_a_batch_reports_inserted_duplicate_and_refused_runs(telemetry):
    telemetry.record(run(1))
    batch = [run(1), run(2), run(3, items_failed=-1), run(2), run(4, run_id="r2")]
    batch += [run(5, event_id="5"), run(6, agent_name=None), run(3)]
    report = telemetry.record_batch(iter(batch))
    assert (report.inserted, report.duplicates, report.total) == (3, 2, 8)
    refused = {position: type(error) for position, error in report.refused.items()}
    assert refused == {2: CheckViolation, 5: InvalidValue, 6: InvalidValue}
    assert report.renamed == {UUID(int=4): telemetry.get(UUID(int=4)).run_id}
    assert numbers(telemetry.list_runs()) == [3, 4, 2, 1]
    again = telemetry.record_batch(batch)
    assert (again.inserted, again.duplicates, again.renamed) == (0, 5, {})


def test_a_batch_makes_no_call_for_each_run(open_store):
    calls = []

    class Counter:
        @hookimpl(wrapper=True)
        def keelstore_operation(self, operation):
            calls.append(operation.name)
            return (yield)

    telemetry = Telemetry(open_store("telemetry", plugins=[Counter()]))
    assert telemetry.record_batch(map(run, range(200))).inserted == 200
    assert len(calls) == 3


def test_tracking_records_the_start_the_events_the_counters_and_the_end(telemetry, clock):
    with telemetry.track("seo", "crawl", product="words") as tracked:
        started = telemetry.get(tracked.run_id)
        tracked.event("fetched", {"pages": 2})
        tracked.event("idle", {})
        tracked.count(discovered=4, succeeded=3, skipped=1)
        tracked.update(output_summary="fine")
        clock.now += SECOND + 999 * TICK
    assert re.fullmatch("20310304T081520Z-seo-[0-9a-f]{8}", started.run_id)
    assert (started.status, started.host) == (Status.RUNNING, socket.gethostname())
    ended = telemetry.get(tracked.run_id)
    assert (ended.status, ended.end_time, ended.duration_ms) == (Status.SUCCESS, clock.now, 1000)
    assert (ended.items_discovered, ended.items_succeeded, ended.items_skipped) == (4, 3, 1)
    assert (ended.product, ended.output_summary, ended.trigger_type) == ("words", "fine", "cli")
    events = [(e.event_type, e.payload_json) for e in telemetry.events_of(ended.run_id)]
    assert events == [("fetched", {"pages": 2}), ("idle", None)]


def test_a_tracked_block_ends_as_it_says_or_in_failure(telemetry):
    with telemetry.track("seo", "crawl", run_id="partly") as tracked:
        tracked.status = Status.PARTIAL
    with pytest.raises(ValueError), telemetry.track("seo", "crawl", run_id="broken"):
        raise ValueError("no\0good\ud800")
    broken = telemetry.get("broken")
    assert (telemetry.get("partly").status, broken.status) == (Status.PARTIAL, Status.FAILURE)
    assert broken.error_summary == r"ValueError: no\x00good\ud800"
    assert "Traceback" in broken.error_details
    for text, status in [(" Canceled ", Status.CANCELLED), ("odd", Status.FAILURE)]:
        telemetry.end(broken, text)
        assert telemetry.get("broken").status is status


def test_a_failure_that_cannot_be_recorded_is_still_the_one_raised(telemetry):
    with pytest.raises(KeyError, match="could not record"), telemetry.track("a", "b") as tracked:
        telemetry.runs.delete(tracked.run.id)
        raise KeyError


def test_a_custom_run_id_is_checked_and_the_longest_ids_fit(telemetry):
    for bad in ["", " ", "a/b", "a\\b", "a\0b", "x" * 256]:
        with pytest.raises(InvalidValue, match="custom run id"):
            telemetry.start("seo", "crawl", run_id=bad)
    ids = [telemetry.start("seo", "crawl", run_id="x" * 255).run_id for _ in range(2)]
    assert [len(run_id) for run_id in ids] == [255, 274]
    assert len(telemetry.start("a" * 255, "crawl").run_id) == 281


def test_a_patch_changes_only_the_outcome_and_an_update_anything(telemetry, clock):
    telemetry.record(run(1, metrics_json={"a": 1}, error_summary="kept"))
    clock.now += HOUR
    changes = {"metrics_json": {"b": 2}, "error_summary": None, "items_discovered": 9}
    assert telemetry.patch(UUID(int=1), **changes) == ["metrics_json"]
    found = telemetry.get("r1")
    assert (found.metrics_json, found.error_summary) == ({"b": 2}, "kept")
    assert (found.items_discovered, found.updated_at) == (0, START)
    telemetry.update("r1", **changes)
    found = telemetry.get("r1")
    assert (found.error_summary, found.items_discovered, found.updated_at) == (None, 9, clock.now)
    with pytest.raises(UsageError):
        telemetry.patch("r1", items_discovered=1)
    with pytest.raises(CheckViolation):
        telemetry.patch("r1", duration_ms=-1)
    with pytest.raises(NotFound):
        telemetry.patch("r2", duration_ms=1)


def test_a_commit_overwrites_all_four_fields_and_keeps_its_details(telemetry):
    telemetry.record(run(1, git_repo="git@github.com:a/b.git"))
    telemetry.record_commit(Commit(commit_hash="f" * 40, message="Fix"))
    telemetry.associate_commit("r1", "abcdef0", CommitSource.LLM, "author", START)
    telemetry.associate_commit(UUID(int=1), "f" * 40, CommitSource.CI)
    found = telemetry.get("r1")
    assert found.git_commit_source is CommitSource.CI
    assert (found.git_commit_author, found.git_commit_timestamp) == (None, None)
    assert found.commit_url == f"https://github.com/a/b/commit/{'f' * 40}"
    commits = [(commit.author, commit.message) for commit in telemetry.commits_of("r1")]
    assert commits == [("author", None), (None, "Fix")]
    for bad in ["abcdef", "f" * 41, "abcdefg"]:
        with pytest.raises(InvalidValue):
            telemetry.associate_commit("r1", bad, CommitSource.CI)
    with pytest.raises(NotFound):
        telemetry.associate_commit("r2", "abcdef0", CommitSource.CI)


@pytest.mark.parametrize(
    ("remote", "repo", "path"),
    [
        ("https://gitlab.com/a/b.git/", "https://gitlab.com/a/b", "/-/commit/c"),
        ("ssh://git@bitbucket.org:22/a/b.git", "https://bitbucket.org/a/b", "/commits/c"),
        ("https://me:token@github.com/a/b", "https://github.com/a/b", "/commit/c"),
        ("git@git.example:github.com/b.git", "https://git.example/github.com/b", None),
        ("/srv/repo", None, None),
        (None, None, None),
    ],
)
def test_a_remote_gives_web_addresses(remote, repo, path):
    found = run(1, git_repo=remote, git_commit_hash="c")
    assert (found.repo_url, found.commit_url) == (repo, path and repo + path)


def test_git_details_come_from_the_working_directory_without_a_login(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert git.detect() == {"git_repo": None, "git_branch": None}
    subprocess.run(["git", "init", "-q", "-b", "trunk"], check=True)
    subprocess.run(["git", "remote", "add", "origin", "https://me:pw@git.test/a.git"], check=True)
    assert git.detect() == {"git_repo": "https://git.test/a", "git_branch": "trunk"}


def test_listing_has_exclusive_created_bounds_and_inclusive_start_bounds(telemetry):
    times = [START + n * TICK for n in range(4)]
    telemetry.record_batch(run(n, created_at=t, start_time=t) for n, t in enumerate(times))
    telemetry.update("r1", status=Status.FAILURE, agent_name="faq")
    telemetry.update("r2", job_type="index")

    def listed(**filters):
        return numbers(telemetry.list_runs(**filters))

    assert listed(created_after=times[0], created_before=times[3]) == [2, 1]
    assert listed(start_time_from=times[1], start_time_to=times[2]) == [2, 1]
    assert (listed(status="failed"), listed(job_type="index")) == ([1], [2])
    assert (listed(agent_name="seo"), listed(limit=2, offset=1)) == ([3, 2, 0], [2, 1])
    assert listed(limit=1000) == [3, 2, 1, 0]
    for bad in [{"limit": 0}, {"limit": 1001}, {"offset": -1}, {"status": "odd"}]:
        with pytest.raises(InvalidValue):
            listed(**bad)


def test_exports_wait_until_a_run_is_finished_and_end_when_it_is_posted(telemetry):
    done = [run(n, status=Status.SUCCESS, start_time=START - n * HOUR) for n in (2, 1, 3)]
    telemetry.record_batch([run(0), *done])
    telemetry.mark_posted("r3")
    assert numbers(telemetry.pending_exports()) == [1, 2]
    assert numbers(telemetry.pending_exports(limit=1)) == [1]
    assert telemetry.get("r3").api_posted_at == START


def test_the_reports_count_runs_and_events(telemetry):
    old = {"agent_name": "web", "status": Status.SUCCESS, "start_time": START - DAY}
    telemetry.record_batch(
        [
            run(1, job_type="audit"),
            run(2, created_at=START - DAY, **old),
            run(3, created_at=START - DAY - TICK, **old),
        ]
    )
    event = RunEvent(run_id="r1", event_type="step", timestamp=START)
    assert (telemetry.record_events([event, event]), telemetry.record_events([event])) == (1, 0)
    with pytest.raises(ForeignKeyViolation):
        telemetry.log_event("r4", "step")
    metadata, metrics = telemetry.metadata(), telemetry.metrics()
    assert (metadata.agent_names, metadata.job_types) == (["seo", "web"], ["audit", "crawl"])
    assert (metrics.total_runs, metrics.last_24_hours) == (3, 2)
    assert list(metrics.runs_per_agent.items()) == [("web", 2), ("seo", 1)]
    statistics, audit = telemetry.statistics(), telemetry.audit()
    assert (statistics.total_runs, statistics.pending_exports) == (3, 2)
    assert statistics.runs_per_status == audit.runs_per_status == {"success": 2, "running": 1}
    assert audit.rows_per_table == {"agent_runs": 3, "run_events": 1, "commits": 0}
    assert audit.runs_per_day == {(START - DAY).date(): 2, START.date(): 1}
    assert audit.events_per_type == {"step": 1}


def test_stale_runs_of_one_agent_are_cancelled_a_thousand_at_a_time(telemetry, clock):
    spared = [run(0, created_at=START + TICK), run(1, agent_name="faq")]
    telemetry.record_batch([*spared, run(2, status=Status.SUCCESS), *map(run, range(3, 1004))])
    clock.now += HOUR + TICK
    assert telemetry.close_stale("seo", dry_run=True) == telemetry.close_stale("seo") == 1000
    assert telemetry.close_stale("seo", status=Status.TIMEOUT) == 1
    counts = {"cancelled": 1000, "running": 2, "success": 1, "timeout": 1}
    assert telemetry.statistics().runs_per_status == counts
    (closed,) = telemetry.list_runs(status="timeout")
    assert (closed.end_time, closed.duration_ms) == (clock.now, 0)
    assert closed.error_summary and closed.output_summary


def test_retention_deletes_old_runs_with_their_events_and_keeps_their_commits(telemetry, clock):
    telemetry.record_batch([run(0, created_at=START + TICK), *map(run, range(1, 6))])
    for run_id in ("r0", "r1"):
        telemetry.log_event(run_id, "step")
    telemetry.associate_commit("r1", "abcdef0", CommitSource.MANUAL)
    clock.now += 30 * DAY + TICK
    with pytest.raises(InvalidValue):
        telemetry.purge(DAY - TICK)
    with pytest.raises(InvalidValue):
        telemetry.purge(batch_size=0)
    assert telemetry.purge(DAY * 999_999_999) == 0
    assert telemetry.purge(dry_run=True) == telemetry.purge(batch_size=2, compact=True) == 5
    assert telemetry.audit().rows_per_table == {"agent_runs": 1, "run_events": 1, "commits": 1}
    assert (telemetry.commits.get("abcdef0").run_id, telemetry.purge()) == (None, 0)
