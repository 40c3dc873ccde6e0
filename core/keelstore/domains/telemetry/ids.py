"""The three forms of a run id: generated, custom and duplicate."""

import hashlib
import secrets
from collections.abc import Sequence
from datetime import datetime
from uuid import UUID

import attrs

from keelstore import InvalidValue, Store, col
from keelstore.domains.telemetry.entities import Run

DUPLICATE = "-duplicate-"


def generated(agent_name: str, now: datetime) -> str:
    return f"{now:%Y%m%dT%H%M%SZ}-{agent_name}-{secrets.token_hex(4)}"


def custom(run_id: str) -> str:
    if not isinstance(run_id, str) or not run_id.strip() or len(run_id) > 255:
        raise InvalidValue("run_id", "A custom run id is 1 to 255 characters, and not blank.")
    if not set(run_id).isdisjoint("/\\\0"):
        raise InvalidValue("run_id", "A custom run id holds no slash, backslash or NUL.")
    return run_id


def duplicate(run_id: str, event_id: UUID) -> str:
    """The id for a run whose own is taken. It is the same each time, so replays agree."""
    return f"{run_id}{DUPLICATE}{hashlib.sha256(event_id.bytes).hexdigest()[:8]}"


def as_duplicate(run: Run) -> Run:
    return attrs.evolve(run, run_id=duplicate(run.run_id, run.event_id))


def with_free_run_ids(store: Store, runs: Sequence[Run]) -> tuple[list[Run], dict[UUID, str]]:
    """The runs, with a suffix on each new one whose `run_id` is taken, and those new ids."""
    event_id, run_id, stored = col(Run.event_id), col(Run.run_id), store.repo(Run)
    known = dict(stored.where(event_id.in_(run.event_id for run in runs)).values(event_id, run_id))
    taken = set(stored.where(run_id.in_(run.run_id for run in runs)).values(run_id))
    offered, renamed, new = [], {}, set()
    for run in runs:
        if (stored_id := known.get(run.event_id)) is not None:
            # An earlier try may have given it the suffix.
            if stored_id != run.run_id and stored_id == duplicate(run.run_id, run.event_id):
                run = as_duplicate(run)
        elif run.event_id and run.event_id not in new:
            if run.run_id in taken:
                run = as_duplicate(run)
                renamed[run.event_id] = run.run_id
            new.add(run.event_id)
            taken.add(run.run_id)
        offered.append(run)
    return offered, renamed
