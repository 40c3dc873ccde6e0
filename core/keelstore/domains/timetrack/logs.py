"""Importing the original program's JSONL event logs."""

from collections.abc import Callable, Iterable
from typing import Any

import attrs

from keelstore import Store
from keelstore.domains.timetrack.entities import Event
from keelstore.transfer import BadRow, File, Progress, Reading, import_files

#: A line may have been cut in the middle of a character.
_READING = Reading(format="jsonl", errors="surrogateescape")
#: Streams belong to the machine that wrote the log.
_UNASSIGNED = {"stream_id": None, "assignment_source": None}
_FIELDS = attrs.fields_dict(Event)


@attrs.frozen
class LogReport:
    #: The lines that were valid.
    total_read: int
    inserted: int
    duplicates: int
    malformed: int
    notes: set[str]


def import_logs(
    store: Store,
    files: File | Iterable[File],
    *,
    refused: Callable[[BadRow], object] = lambda row: None,
    progress: Progress | None = None,
) -> LogReport:
    """Import events in one transaction. `refused` hears of each malformed line."""
    done = import_files(
        store, Event, files, _READING, refused=refused, progress=progress, reshape=_as_event
    )
    return LogReport(done.new + done.duplicate, done.new, done.duplicate, done.refused, done.notes)


def _as_event(record: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in record.items() if name in _FIELDS} | _UNASSIGNED
