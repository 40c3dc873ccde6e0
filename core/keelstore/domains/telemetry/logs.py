"""Importing the original program's NDJSON logs."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import UTC
from functools import partial
from hashlib import blake2b
from typing import Any
from uuid import UUID

import attrs
import msgspec

from keelstore import ForeignKeyViolation, Store, col
from keelstore.domains.telemetry import original
from keelstore.domains.telemetry.entities import Run, RunEvent, Status
from keelstore.domains.telemetry.repository import CLEANED_UP
from keelstore.transfer import BadRow, Progress, Reading, TransferError, import_files
from keelstore.transfer.files import listed, name_of, path_of

#: A line may have been cut in the middle of a character.
_READING = Reading(format="jsonl", errors="surrogateescape", timezone=UTC, ignore_unknown=True)
_CONTENT = ("run_id", "event_type", "timestamp", "payload_json")


@attrs.define
class LogReport:
    new_runs: int = 0
    #: Records of a run that was known by then.
    merged_runs: int = 0
    new_events: int = 0
    duplicate_events: int = 0
    events_without_run: int = 0
    refused: int = 0
    #: Each run that was renamed, and whatever was left out or repaired.
    notes: set[str] = attrs.Factory(set)


def import_logs(
    store: Store,
    files: Iterable[str | os.PathLike[str]],
    *,
    refused: Callable[[BadRow], object] = lambda row: None,
    progress: Progress | None = None,
) -> LogReport:
    """Import daily logs and buffers in one transaction. `refused` hears of each skipped line."""
    paths, report = listed(files), LogReport()
    for log in paths:
        if (path := path_of(log)) is None or (path.exists() and not path.is_file()):
            raise TransferError(
                f"{name_of(log)} is not a plain file, and a log has to be read twice."
            )

    def refuse_event(row: BadRow) -> None:
        # A line that is not JSON has no field, and was reported with the runs.
        if row.field:
            is_orphan = isinstance(row.__cause__, ForeignKeyViolation)
            report.events_without_run += is_orphan
            report.refused += not is_orphan
            refused(row)

    with store.transaction() as tx:
        read = partial(import_files, tx, reading=_READING, progress=progress)
        reshape, write = partial(_as_run, report.notes), partial(_merge_runs, tx, report.notes)
        runs = read(Run, paths, refused=refused, reshape=reshape, write=write)
        report.new_runs, report.merged_runs = runs.new, runs.duplicate
        report.refused = runs.refused
        report.notes |= runs.notes
        add_events = partial(_add_events, tx, report.notes)
        for log in paths:
            reshape = partial(_as_event, report.notes, Counter())
            events = read(RunEvent, log, refused=refuse_event, reshape=reshape, write=add_events)
            report.new_events += events.new
            report.duplicate_events += events.duplicate
            report.notes |= events.notes
    return report


def _repaired(record: dict[str, Any], notes: set[str]) -> dict[str, Any]:
    for name in original.runs.repairs.keys() & record.keys():
        value = original.runs.repaired(name, record[name], notes)
        record[name] = None if value in ({}, "{}") else value
    return {name: value for name, value in record.items() if name not in ("id", "record_type")}


def _as_run(notes: set[str], record: dict[str, Any]) -> dict[str, Any] | None:
    if record.get("record_type") == "event":
        return None
    # An end record lacks these two. The time of the import would depend on the order of the files.
    start = record.get("start_time")
    record["created_at"] = record.get("created_at") or start
    record["updated_at"] = record.get("updated_at") or record.get("end_time") or start
    return _repaired(record, notes)


def _as_event(
    notes: set[str], seen: Counter[bytes], record: dict[str, Any]
) -> dict[str, Any] | None:
    if record.get("record_type") != "event":
        return None
    content = msgspec.json.encode([record.get(name) for name in _CONTENT])
    seen[digest := blake2b(content, digest_size=16).digest()] += 1
    key = blake2b(b"%b%d" % (digest, seen[digest]), digest_size=16).digest()
    return _repaired(record, notes) | {"event_key": UUID(bytes=key)}


def _add_events(store: Store, notes: set[str], events: list[RunEvent]) -> int:
    linked = original.events_with_their_runs(store, events, notes)
    return store.repo(RunEvent).add_missing(linked, on="event_key")


def _merge_runs(store: Store, notes: set[str], records: list[Run]) -> int:
    runs = store.repo(Run)
    found = runs.where(col(Run.event_id).in_(run.event_id for run in records)).all()
    stored = {run.event_id: run for run in found}
    merged = dict(stored)
    for run in records:
        merged[run.event_id] = _merged(merged[run.event_id], run) if run.event_id in merged else run
    runs.upsert([merged[key] for key, run in stored.items() if merged[key] != run])
    new = [run for key, run in merged.items() if key not in stored]
    renames: set[str] = set()
    count = runs.add_many(original.rename_repeats(store, new, renames))
    # Only now, since a batch that fails is tried again in parts.
    notes |= renames
    return count


def _merged(known: Run, record: Run) -> Run:
    """The later state, with its gaps filled from the earlier. In a tie, what is known stands."""
    early, late = sorted((record, known), key=_stage)
    if early.output_summary == CLEANED_UP:
        early = attrs.evolve(early, output_summary=None, error_summary=None)
    # A null counter has become 0 by now, and counters do not go down.
    gaps: dict[str, Any] = {
        a.name: getattr(early, a.name)
        for a in attrs.fields(Run)
        if (value := getattr(late, a.name)) is None or (type(value) is int and value == 0)
    }
    if late.created_at == late.start_time:
        gaps["created_at"] = early.created_at
    gaps.update(id=known.id, run_id=known.run_id)
    return attrs.evolve(late, **gaps)


def _stage(run: Run) -> tuple[object, ...]:
    was_reported = run.output_summary != CLEANED_UP
    return run.status is not Status.RUNNING, was_reported, run.end_time or run.start_time
