"""The workloads on keelstore."""

from datetime import datetime
from typing import Annotated, Any

import attrs
from annotated_types import Ge, MaxLen

import keelstore
from benchmarks.timing import for_apsw
from benchmarks.workload import Status
from keelstore import Index, Schema, Table, col


@attrs.frozen
class Run:
    id: Annotated[str, MaxLen(36)]
    started_at: datetime
    ended_at: datetime | None
    agent: Annotated[str, MaxLen(64)]
    job_type: Annotated[str, MaxLen(64)]
    host: Annotated[str, MaxLen(64)]
    status: Status
    items: Annotated[int, Ge(0)]
    duration_ms: Annotated[int, Ge(0)]
    score: float
    posted: bool
    metrics: dict[str, Any]


RUNS = Table(Run, "runs", key="id", indexes=[Index("started_at"), Index("agent", "started_at")])
SCHEMA = Schema("bench", version=1, tables=[RUNS])


class Keelstore:
    name = "keelstore"

    def __init__(self, url):
        self.store = keelstore.open(for_apsw(url))

    def create(self):
        self.store = self.store.with_schemas(SCHEMA)
        self.runs = self.store.repo(Run)

    def drop(self):
        self.store.drop_schemas()

    def close(self):
        self.store.close()

    def make(self, row):
        return Run(**row)

    def add_missing(self, runs):
        self.runs.add_missing(runs)

    def upsert(self, runs):
        self.runs.upsert(runs)

    def add_each(self, runs):
        with self.store.transaction():
            for run in runs:
                self.runs.add(run)

    def update_each(self, changes):
        with self.store.transaction():
            for key, items in changes:
                self.runs.update(key, items=items, status=Status.SUCCESS)

    def get(self, key):
        return self.runs.get(key)

    def latest(self, agent, before):
        query = self.runs.where(col(Run.agent) == agent, col(Run.started_at) < before)
        return query.order_by(col(Run.started_at).desc()).limit(10).all()

    def scan(self, low, high):
        query = self.runs.where(col(Run.started_at).between(low, high))
        return query.order_by(col(Run.started_at)).all()

    def stream(self, order):
        return self.runs.where().order_by(col(getattr(Run, order))).stream()
