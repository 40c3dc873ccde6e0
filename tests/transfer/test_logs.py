"""The logs of the telemetry and time tracker programs."""

import json
from datetime import UTC, datetime
from uuid import UUID

import attrs
import pytest

from keelstore.domains import telemetry, timetrack
from keelstore.domains.telemetry import Run, RunEvent, Status
from keelstore.domains.telemetry.logs import LogReport, import_logs
from keelstore.domains.timetrack import logs as timetrack_logs
from keelstore.transfer import TransferError
from transfer.shop import contents

START = dict.fromkeys(set(attrs.fields_dict(Run)) - {"id"}) | {
    "record_type": "run",
    "event_id": str(UUID(int=1)),
    "run_id": "nightly",
    "agent_name": "seo",
    "job_type": "crawl",
    "status": "running",
    "start_time": "2025-12-10T12:05:30.123456+00:00",
    "created_at": "2025-12-10T12:05:31+00:00",
    "updated_at": "2025-12-10 12:05:31",
    "host": "only-at-the-start",
    "context_json": '{"a": 1}',
    "api_posted": 0,
}
END = START | {
    **dict.fromkeys(("created_at", "updated_at", "host")),
    "status": "completed",
    "end_time": "2025-12-10T12:06:00+00:00",
    "items_succeeded": 3,
    "metrics_json": {"pages": 3},
}
EVENT = {
    "record_type": "event",
    "id": None,
    "run_id": "nightly",
    "event_type": "tick",
    "timestamp": "2025-12-10T12:05:40+00:00",
    "payload_json": '{"n": 1}',
}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def runs(url, fresh):
    return fresh(url, telemetry.schema)


@pytest.fixture
def log(saved):
    return lambda *records: saved(lines(*records), f"{hash(lines(*records))}.ndjson")


def test_a_start_and_an_end_merge_in_any_order_and_a_second_import_changes_nothing(runs, log):
    results = []
    for imports in ([[START, END]], [[END, START]], [[START], [END]], [[END], [START]]):
        runs.repo(Run).where().delete()
        for records in imports:
            import_logs(runs, [log(*records)])
        before = contents(runs)
        assert import_logs(runs, [log(END), log(START)]) == LogReport(merged_runs=2)
        assert contents(runs) == before
        results += [attrs.evolve(run, id=1) for run in runs.repo(Run).where().all()]
    assert results == [run := results[0]] * 4
    assert (run.status, run.items_succeeded, run.host) == (Status.SUCCESS, 3, "only-at-the-start")
    assert (run.metrics_json, run.context_json) == ({"pages": 3}, {"a": 1})
    assert run.created_at == datetime(2025, 12, 10, 12, 5, 31, tzinfo=UTC)


def test_equal_events_are_each_kept_once_and_may_come_before_their_run(runs, log):
    files, heard = [log(EVENT, EVENT, EVENT | {"run_id": "lost"}), log(START)], []
    first = import_logs(runs, files, refused=heard.append)
    assert first == LogReport(new_runs=1, new_events=2, events_without_run=1)
    assert [row.place for row in heard] == [3]
    grown = import_logs(runs, [log(EVENT, EVENT, EVENT)])
    assert grown == LogReport(new_events=1, duplicate_events=2)
    assert runs.repo(RunEvent).where().first().payload_json == {"n": 1}


def test_a_repeated_run_id_gets_a_suffix_and_is_reported(fresh, log):
    store, other = fresh("memory://", telemetry.schema), {"event_id": str(UUID(int=2))}
    (note,) = import_logs(store, [log(START, START | other)]).notes
    import_logs(store, [log(END | other)])
    first, second = store.repo(Run).where().all()
    assert (first.run_id, first.status, second.status) == ("nightly", "running", "success")
    assert second.run_id.startswith("nightly-duplicate-")
    assert second.run_id in note


def test_events_go_to_the_renamed_run_that_was_going_on(fresh, log):
    store, later = fresh("memory://", telemetry.schema), "2025-12-11T00:00:00+00:00"
    other = {"event_id": str(UUID(int=2)), "start_time": later}
    file = log(END, EVENT, START | other, EVENT | {"timestamp": later})
    assert [import_logs(store, [file]).new_events for _ in range(2)] == [2, 0]
    events = store.repo(telemetry.RunEvent).where().all()
    assert [e.run_id for e in events] == [run.run_id for run in store.repo(Run).where().all()]


def test_bad_lines_are_skipped_and_named_once(cli, saved):
    bad = lines(START | {"event_id": None}, START | {"items_failed": -1}, EVENT | {"timestamp": 1})
    good = lines(START | {"metrics_json": "[1"}, EVENT)
    saved(b'{"torn": "\xc3\n' + (bad + good).encode(), "day.ndjson")
    result = cli("telemetry import day.ndjson --format json")
    figures = json.loads(result.stdout)
    assert (figures["new_runs"], figures["new_events"], figures["refused"]) == (1, 1, 4)
    assert [result.stderr.count(f"day.ndjson, line {n}:") for n in range(1, 7)] == [
        1,
        1,
        1,
        1,
        0,
        0,
    ]
    exported = json.loads(cli("export agent_runs --schema telemetry").stdout)
    assert exported["metrics_json"] == {"unparsed": "[1"}


def test_a_log_that_cannot_be_read_twice_is_refused(fresh):
    with pytest.raises(TransferError, match="twice"):
        import_logs(fresh("memory://", telemetry.schema), ["/dev/null"])


FOCUS = {
    "id": "remote.tmux:tmux_pane_focus:2024-01-15T10:30:00.000Z:%1",
    "timestamp": "2024-01-15T11:30:00.123+01:00",
    "type": "tmux_pane_focus",
    "source": "remote.tmux",
    "window_index": 2,
    "stream_id": "of-another-machine",
    "assignment_source": "user",
    "data": {"cwd": "/ignored"},
}


def test_tracked_events_import_unassigned_and_once(url, fresh, saved):
    store = fresh(url, timetrack.schema)
    file = saved(lines(FOCUS, FOCUS, {"id": "x"}) + "\nnot json\n", "events.jsonl.1")
    assert timetrack_logs.import_logs(store, file) == timetrack_logs.LogReport(2, 1, 1, 2, set())
    assert store.repo(timetrack.Event).where().all() == [
        timetrack.Event(
            id=FOCUS["id"],
            timestamp=datetime(2024, 1, 15, 10, 30, 0, 123_000, UTC),
            type=timetrack.EventType.TMUX_PANE_FOCUS,
            source="remote.tmux",
            window_index=2,
            assignment_source=None,
        )
    ]


def test_the_time_trackers_command_reads_standard_input(cli):
    result = cli("timetrack import - --format json", input=lines(FOCUS))
    assert json.loads(result.stdout) == {
        "total_read": 1,
        "inserted": 1,
        "duplicates": 0,
        "malformed": 0,
    }


def test_a_logged_end_replaces_an_assumed_one_and_keeps_earlier_counts(runs, log):
    import_logs(runs, [log(START | {"items_discovered": 5})])
    assert telemetry.Telemetry(runs).close_stale("seo") == 1
    import_logs(runs, [log(END)])
    (run,) = runs.repo(Run).where().all()
    assert (run.status, run.error_summary, run.items_discovered) == (Status.SUCCESS, None, 5)


def test_a_log_is_never_told_of_an_option_that_only_import_has(cli, saved):
    saved(lines(START | {"start_time": "03/04/2031"}, START | {"duration_ms": float("nan")}), "a")
    errors = cli("telemetry import a").stderr
    assert ("may be 2031" in errors, "has NaN" in errors, "--" in errors) == (True, True, False)
