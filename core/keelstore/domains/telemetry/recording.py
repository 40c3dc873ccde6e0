"""Storing runs once each, so that one bad run does not stop the rest."""

from collections.abc import Iterable, Sequence
from uuid import UUID

import attrs

from keelstore import Store, StoreError, UniqueViolation, col
from keelstore.domains.telemetry import ids
from keelstore.domains.telemetry.entities import Run
from keelstore.transfer.batches import batched, write_or_halve

_BATCH_RUNS = 5_000


@attrs.define
class BatchReport:
    inserted: int = 0
    duplicates: int = 0
    #: Why each refused run was refused, by its position in the batch.
    refused: dict[int, StoreError] = attrs.Factory(dict)
    #: The new id of each run whose `run_id` was taken, by its `event_id`.
    renamed: dict[UUID, str] = attrs.Factory(dict)

    @property
    def total(self) -> int:
        return self.inserted + self.duplicates + len(self.refused)


def record_one(store: Store, run: Run) -> tuple[Run, bool]:
    runs, run = store.repo(Run), _without_empty_documents(run)
    try:
        with store.transaction():
            return runs.get_or_add(run, on="event_id")
    except UniqueViolation:
        return runs.get_or_add(_as_duplicate(run), on="event_id")


def record_all(store: Store, runs: Iterable[Run]) -> BatchReport:
    report = BatchReport()

    def record(some: Sequence[Run]) -> None:
        offered, renamed = with_free_run_ids(store, some)
        inserted = store.repo(Run).add_missing(offered, on="event_id")
        report.inserted += inserted
        report.duplicates += len(some) - inserted
        report.renamed |= renamed

    with store.transaction():
        for batch in batched(map(_without_empty_documents, runs), _BATCH_RUNS):
            for _, error in write_or_halve(store, record, batch):
                report.refused[report.total] = error
    return report


def with_free_run_ids(store: Store, runs: Sequence[Run]) -> tuple[list[Run], dict[UUID, str]]:
    """The runs, with a suffix on each new one whose `run_id` is taken, and those new ids."""
    event_id, run_id, stored = col(Run.event_id), col(Run.run_id), store.repo(Run)
    known = set(stored.where(event_id.in_(run.event_id for run in runs)).values(event_id))
    taken = set(stored.where(run_id.in_(run.run_id for run in runs)).values(run_id))
    offered, renamed = [], {}
    for run in runs:
        if run.event_id and run.event_id not in known:
            if run.run_id in taken:
                run = _as_duplicate(run)
                renamed[run.event_id] = run.run_id
            known.add(run.event_id)
            taken.add(run.run_id)
        offered.append(run)
    return offered, renamed


def _as_duplicate(run: Run) -> Run:
    return attrs.evolve(run, run_id=ids.duplicate(run.run_id, run.event_id))


def _without_empty_documents(run: Run) -> Run:
    empty = {name: None for name in ("metrics_json", "context_json") if getattr(run, name) == {}}
    return attrs.evolve(run, **empty) if empty else run  # type: ignore[arg-type]
