"""Copying telemetry in which several runs have one `run_id`."""

from uuid import UUID

import raw
from keelstore import transfer
from keelstore.domains.telemetry import Telemetry

TABLES = [
    """CREATE TABLE agent_runs (id INTEGER PRIMARY KEY, event_id TEXT, run_id TEXT, start_time TEXT,
        end_time TEXT, git_commit_hash TEXT, parent_run_id TEXT, agent_name TEXT DEFAULT 'seo',
        job_type TEXT DEFAULT 'crawl')""",
    "CREATE TABLE run_events (id INTEGER PRIMARY KEY, run_id TEXT, event_type, timestamp)",
    "CREATE TABLE commits (commit_hash TEXT PRIMARY KEY, run_id TEXT, commit_date TEXT)",
]


def at(hour):
    return f"'2031-03-04 {hour:02}:00:00'" if hour else "NULL"


def run(number, run_id, start, end, commit="NULL", parent="NULL"):
    values = f"{number}, '{UUID(int=number)}', '{run_id}', {at(start)}, {at(end)}"
    return f"INSERT INTO agent_runs VALUES ({values}, {commit}, {parent}, 'seo', 'crawl')"


def test_events_commits_and_children_follow_their_renamed_run(open_store, tmp_path):
    # The third is within the second, and the fourth never ended.
    spans = {1: (2, 4), 2: (6, 12), 3: (8, 9), 4: (14, None)}
    owners = {1: 1, 3: 1, 5: 1, 6: 2, 8: 3, 11: 2, 20: 4}
    source = f"sqlite:///{tmp_path}/original.db"
    raw.execute(
        source,
        *TABLES,
        "BEGIN",
        *(run(n, "nightly", *span, commit=f"'c{n}'") for n, span in spans.items()),
        run(5, "nightly-duplicate-0000abcd", 3, None),
        run(6, "child", 7, 8, parent="'nightly'"),
        *(f"INSERT INTO run_events VALUES ({h}, 'nightly', 'tick', {at(h)})" for h in owners),
        *(run(n, f"other-{n}", 1, 2) for n in range(100, 350)),
        *(
            f"INSERT INTO run_events VALUES ({n}, 'other-{n}', 'a', {at(1)})"
            for n in range(100, 350)
        ),
        f"INSERT INTO commits VALUES ('c3', 'nightly', {at(20)}), ('d', 'nightly', {at(7)})",
        "COMMIT",
    )
    telemetry = Telemetry(open_store("telemetry"))
    transfer.copy(source, telemetry.store)
    numbers = {run.run_id: run.id for run in telemetry.runs.where().all()}
    events = {event.id: numbers[event.run_id] for event in telemetry.events.where().all()}
    assert events == owners | {n: n for n in range(100, 350)}
    assert [numbers[commit.run_id] for commit in telemetry.commits.where().all()] == [3, 2]
    assert numbers[telemetry.get("child").parent_run_id] == 2
    assert not any(table.written for table in transfer.copy(source, telemetry.store).tables)
