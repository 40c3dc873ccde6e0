"""How the original program's data differs from what the tables take."""

from contextlib import suppress
from datetime import UTC
from typing import Any

import attrs
import msgspec

from keelstore import Store, col
from keelstore.domains.telemetry import ids, repeated_ids
from keelstore.domains.telemetry.entities import Run
from keelstore.domains.telemetry.recording import with_free_run_ids
from keelstore.transfer import Original


def _as_object(value: Any) -> Any:
    """The original kept whatever its caller gave, which should not cost the whole row."""
    if isinstance(value, str):
        with suppress(ValueError, msgspec.DecodeError, RecursionError):
            document = msgspec.json.decode(value or "null")
            if document is None or isinstance(document, dict):
                return None if document is None else value
    return value if isinstance(value, dict) else {"unparsed": value}


def rename_repeats(store: Store, runs: list[Run], notes: set[str]) -> list[Run]:
    """Gives a new run whose `run_id` is taken a suffix, as an earlier try may have done."""
    runs, renamed = with_free_run_ids(store, runs)
    for event_id, run_id in renamed.items():
        notes.add(f"The run {event_id} repeats a run id, so its own is now {run_id}.")
    found = store.repo(Run).where(col(Run.event_id).in_(run.event_id for run in runs))
    stored = dict(found.values(col(Run.event_id), col(Run.run_id)))
    return [
        _as_stored(run, stored[run.event_id]) if run.event_id in stored else run for run in runs
    ]


def _as_stored(run: Run, run_id: str) -> Run:
    was_renamed = run_id == ids.duplicate(run.run_id, run.event_id)
    return attrs.evolve(run, run_id=run_id) if was_renamed else run


def _mend_runs(store: Store, runs: list[Run], notes: set[str]) -> list[Run]:
    return repeated_ids.runs_with_their_parents(store, rename_repeats(store, runs, notes), notes)


_REPAIRS = dict.fromkeys(("metrics_json", "context_json", "payload_json"), _as_object)
runs = Original(timezone=UTC, repairs=_REPAIRS, mend=_mend_runs)
events = Original(timezone=UTC, repairs=_REPAIRS, mend=repeated_ids.events_with_their_runs)
commits = Original(timezone=UTC, mend=repeated_ids.commits_with_their_runs)
