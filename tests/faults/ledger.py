"""A writer that remembers which batches were acknowledged, and an audit of what is stored."""

import itertools
import threading
import time
from collections import Counter
from contextlib import contextmanager

import attrs

from keelstore import AUTO, CommitUnknown, Schema, StoreError, Table, Unavailable, col, count

SIZE = 8


@attrs.frozen
class Entry:
    batch: int
    padding: str = "x" * 200
    # Nothing is unique but this, so a write that is repeated shows.
    id: int = AUTO


SCHEMA = Schema("faults", version=1, tables=[Table(Entry, "entries", key="id")])


def size_of(batch):
    return 1 if batch % 3 == 0 else SIZE


def write(store, batch):
    """In turn: a lone statement, a lone batch, and a block."""
    entries = store.repo(Entry)
    if batch % 3 == 0:
        entries.add(Entry(batch))
    elif batch % 3 == 1:
        entries.add_many([Entry(batch)] * SIZE)
    else:
        with store.transaction():
            entries.add(Entry(batch))
            entries.add_many(Entry(batch) for _ in range(SIZE - 1))


@attrs.define
class Ledger:
    acknowledged: set = attrs.Factory(set)
    refused: set = attrs.Factory(set)
    errors: Counter = attrs.Factory(Counter)
    _batches: itertools.count = attrs.Factory(itertools.count)

    def attempt(self, store):
        batch = next(self._batches)
        try:
            write(store, batch)
        except Exception as error:
            self.errors[type(error) if isinstance(error, StoreError) else repr(error)] += 1
            if not isinstance(error, CommitUnknown):
                self.refused.add(batch)
            time.sleep(0.01)
        else:
            self.acknowledged.add(batch)

    @contextmanager
    def under_load(self, store, threads=3):
        stop, deadline = threading.Event(), time.monotonic() + 300

        def work():
            while not stop.is_set() and time.monotonic() < deadline:
                self.attempt(store)

        workers = [threading.Thread(target=work) for _ in range(threads)]
        for worker in workers:
            worker.start()
        try:
            self.await_progress()
            yield
            self.await_progress()
        finally:
            stop.set()
            for worker in workers:
                worker.join()

    def await_progress(self):
        wanted, deadline = len(self.acknowledged) + 20, time.monotonic() + 60
        while len(self.acknowledged) < wanted:
            assert time.monotonic() < deadline, f"The store has stopped working: {self.errors}"
            time.sleep(0.01)

    def audit(self, store, allowed=(Unavailable, CommitUnknown)):
        stored = dict(store.repo(Entry).where().group_by(col(Entry.batch)).aggregate(rows=count()))
        assert self.acknowledged - stored.keys() == set(), "lost"
        assert {batch: n for batch, n in stored.items() if n != size_of(batch)} == {}, (
            "partial or doubled"
        )
        assert self.refused & stored.keys() == set(), "refused, yet written"
        assert self.errors.keys() <= set(allowed)
        errors = {error.__name__: n for error, n in self.errors.items()}
        print(f"{len(self.acknowledged)} acknowledged, {len(stored)} stored, errors: {errors}")
