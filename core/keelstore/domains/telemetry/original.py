"""How the original program's data differs from what the tables take.

Its runs could share a `run_id`. All but one are renamed, and other rows go to the run they meant.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import reduce
from operator import or_
from typing import Any

import attrs
import msgspec

from keelstore import AUTO, Store, col
from keelstore.domains.telemetry import ids
from keelstore.domains.telemetry.entities import Commit, Run, RunEvent
from keelstore.transfer import Original
from keelstore.transfer.batches import batched

#: Each id is a range of the index, and SQLite limits how many a statement may have.
_IDS_AT_ONCE = 100
_run_id = col(Run.run_id)


def _as_object(value: Any) -> Any:
    """The original kept whatever its caller gave, which should not cost the whole row."""
    if isinstance(value, str):
        with suppress(ValueError, msgspec.DecodeError, RecursionError):
            document = msgspec.json.decode(value or "null")
            if document is None or isinstance(document, dict):
                return None if document is None else value
    return value if isinstance(value, dict) else {"unparsed": value}


def rename_repeats(store: Store, runs: list[Run], notes: set[str]) -> list[Run]:
    runs, renamed = ids.with_free_run_ids(store, runs)
    for event_id, run_id in renamed.items():
        notes.add(f"The run {event_id} repeats a run id, so its own is now {run_id}.")
    return runs


def events_with_their_runs(store: Store, events: list[RunEvent], notes: set[str]) -> list[RunEvent]:
    shared = _sharing(store, (event.run_id for event in events), notes)
    return [
        attrs.evolve(event, run_id=_active_at(shared[event.run_id], event.timestamp))
        if event.run_id in shared
        else event
        for event in events
    ]


def _commits_with_their_runs(store: Store, commits: list[Commit], notes: set[str]) -> list[Commit]:
    def linked(commit: Commit) -> Commit:
        if not (runs := shared.get(commit.run_id)):
            return commit
        runs = [run for run in runs if run.git_commit_hash == commit.commit_hash] or runs
        runs = [run for run in runs if run.agent_name == commit.agent_name] or runs
        return attrs.evolve(
            commit, run_id=_active_at(runs, commit.commit_date or commit.created_at)
        )

    shared = _sharing(store, (commit.run_id for commit in commits), notes)
    return list(map(linked, commits))


def _runs_with_their_parents(store: Store, runs: list[Run], notes: set[str]) -> list[Run]:
    def linked(run: Run) -> Run:
        # Only those before it, which are the same on a second try.
        parents = [other for other in shared.get(run.parent_run_id, ()) if other.id < run.id]
        if not parents:
            return run
        return attrs.evolve(run, parent_run_id=_active_at(parents, run.start_time))

    runs = rename_repeats(store, runs, notes)
    # A source with no ids has `run_id` for its key, so it repeats none.
    numbered = [run for run in runs if run.id is not AUTO]
    shared = _sharing(store, (run.parent_run_id for run in numbered), notes, numbered)
    return list(map(linked, runs))


def _sharing(
    store: Store, run_ids: Iterable[str | None], notes: set[str], unstored: Sequence[Run] = ()
) -> Mapping[str | None, list[Run]]:
    """For each of the ids that several runs had, those runs."""
    wanted, runs = {run_id for run_id in run_ids if run_id}, store.repo(Run)
    found = list(unstored)
    for prefixes in batched((run_id + ids.DUPLICATE for run_id in wanted), _IDS_AT_ONCE):
        ranges = (_run_id.between(f"{prefix}0", f"{prefix}g") for prefix in prefixes)
        found += runs.where(reduce(or_, ranges)).all()
    shared: dict[str | None, list[Run]] = {}
    for run in found:
        old = run.run_id.rpartition(ids.DUPLICATE)[0]
        # The original gives such suffixes too, but then its rows use them.
        if old in wanted and run.run_id == ids.duplicate(old, run.event_id):
            shared.setdefault(old, []).append(run)
    for run in [*unstored, *runs.where(_run_id.in_(filter(None, shared))).all()]:
        if run.run_id in shared:
            shared[run.run_id].append(run)
            notes.add(f"Rows that name {run.run_id} went to the run of that id at their time.")
    return shared


def _active_at(runs: Sequence[Run], time: datetime) -> str:
    """The id of the last run to start of those going on, or else of those begun, or the first."""
    in_order = sorted(runs, key=lambda run: (run.start_time, run.id))
    begun = [run for run in in_order if time is not AUTO and run.start_time <= time]
    going_on = [run for run in begun if run.end_time is None or time <= run.end_time]
    return max(going_on or begun or in_order[:1], key=lambda run: run.start_time).run_id


_REPAIRS = dict.fromkeys(("metrics_json", "context_json", "payload_json"), _as_object)
runs = Original(timezone=UTC, repairs=_REPAIRS, mend=_runs_with_their_parents)
events = Original(timezone=UTC, repairs=_REPAIRS, mend=events_with_their_runs)
commits = Original(timezone=UTC, mend=_commits_with_their_runs)
