"""A block is all or nothing, and the calls in its context join it."""

import contextvars
from typing import Any, cast

from keelstore import (
    CheckViolation,
    InvalidValue,
    Store,
    StoreError,
    TransactionAborted,
    UniqueViolation,
    UsageError,
    col,
)
from keelstore_conformance.lab import Lab, Undo, expect, ids, refused, undone
from keelstore_conformance.tables import Counter, Run, Step


def a_block_commits_on_leaving_and_sees_its_own_writes(lab: Lab) -> None:
    repo = lab.repo(Counter)
    with lab.store.transaction():
        repo.add(Counter("a"))
        repo.update("a", n=1)
        expect((repo.get("a"), repo.where().count()), (Counter("a", 1), 1))
    expect(lab.start(repo.where().all).outcome(), [Counter("a", 1)])


def an_exception_undoes_every_kind_of_write(lab: Lab) -> None:
    runs, steps = lab.repos(Run, Step)
    runs.add_many(stored := [Run("a", id=1), Run("b", id=2)])
    steps.add(Step(1, 1))
    with refused(Undo), lab.store.transaction():
        runs.delete(1)
        runs.update(2, name="a")
        runs.upsert(Run(str(n), id=n) for n in range(2, 300))
        raise Undo
    expect((runs.where().all(), steps.where().all()), (stored, [Step(1, 1)]))
    expect(runs.get_or_add(Run("a"), on="name"), (Run("a", id=1), False))


def a_nested_block_is_a_savepoint(lab: Lab) -> None:
    repo, block = lab.repo(Counter), lab.store.transaction
    with block():
        repo.add(Counter("outer"))
        with undone(lab.store):
            repo.update("outer", n=1)
            with block():
                repo.add(Counter("undone with its parent"))
        with block():
            repo.add(Counter("kept"))
    expect(repo.where().all(), [Counter("kept"), Counter("outer")])


def a_write_that_raises_dooms_its_block(lab: Lab) -> None:
    repo = lab.holding(Counter("a"))
    failures: list[tuple[type[StoreError], Any]] = [
        (UniqueViolation, lambda: repo.add(Counter("a"))),
        (UniqueViolation, lambda: repo.add_many([Counter("c"), Counter("a")])),
        (CheckViolation, lambda: repo.add(Counter("c", -1))),
        (CheckViolation, lambda: repo.where().update(n=col(Counter.n) - 1)),
        (InvalidValue, lambda: repo.update("a", n="1")),
        (InvalidValue, lambda: repo.delete(1)),
    ]
    for error, write in failures:
        with refused(TransactionAborted), lab.store.transaction():
            repo.add(Counter("b"))
            with refused(error):
                write()
            with refused(TransactionAborted):
                repo.get("a")
            with refused(TransactionAborted), lab.store.transaction():
                pass
        expect(ids(repo.where()), ["a"])


def a_failure_in_a_nested_block_spares_the_outer_one(lab: Lab) -> None:
    repo = lab.repo(Counter)
    with lab.store.transaction():
        repo.add(Counter("a"))
        with refused(UniqueViolation), lab.store.transaction():
            repo.add_many([Counter("lost"), Counter("a")])
        repo.add(Counter("b"))
    expect(ids(repo.where()), ["a", "b"])


def a_refused_filter_dooms_nothing(lab: Lab) -> None:
    repo = lab.repo(Counter)
    with lab.store.transaction():
        with refused(InvalidValue):
            repo.where(col(Counter.n) == cast(Any, "1")).all()
        repo.add(Counter("a"))
    expect(ids(repo.where()), ["a"])


def a_new_thread_does_not_join_and_sees_nothing_uncommitted(lab: Lab) -> None:
    repo = lab.holding(Counter("a"))
    with undone(lab.store):
        repo.update("a", n=1)
        repo.add(Counter("b"))
        reader = lab.start(repo.where().all).settle()
    expect(reader.outcome(), [Counter("a")])


def tx_joins_its_block_from_any_thread(lab: Lab) -> None:
    repo = lab.repo(Counter)
    with undone(lab.store) as tx:
        lab.in_threads(4, lambda n: [tx.repo(Counter).add(Counter(f"{n}-{k}")) for k in range(10)])
        expect(repo.where().count(), 40)
    expect(repo.where().count(), 0)


def a_block_can_begin_and_end_in_different_threads(lab: Lab) -> None:
    repo, block = lab.repo(Counter), lab.store.transaction()
    lab.start(block.__enter__).outcome().repo(Counter).add(Counter("a"))
    lab.start(lambda: block.__exit__(None, None, None)).outcome()
    block = lab.store.transaction()
    block.__enter__()
    repo.add(Counter("b"))
    lab.start(lambda: block.__exit__(Undo, Undo(), None)).outcome()
    expect(ids(repo.where()), ["a"])


def another_threads_write_is_not_undone_with_a_nested_block(lab: Lab) -> None:
    repo = lab.repo(Counter)
    with lab.store.transaction() as tx:
        with undone(tx):
            tx.repo(Counter).add(Counter("nested"))
            other = lab.start(lambda: tx.repo(Counter).add(Counter("other"))).settle()
        other.outcome()
    expect(ids(repo.where()), ["other"])


def a_task_that_outlives_its_block_runs_outside_it_only_after_a_commit(lab: Lab) -> None:
    repo = lab.repo(Counter)
    with lab.store.transaction():
        after_commit = contextvars.copy_context()
    with undone(lab.store) as tx:
        after_rollback = contextvars.copy_context()
    after_commit.run(repo.add, Counter("a"))
    with refused(TransactionAborted):
        after_rollback.run(repo.add, Counter("b"))
    with refused(TransactionAborted):
        tx.repo(Counter).get("a")
    expect(ids(repo.where()), ["a"])


def a_snapshot_sees_the_database_as_it_was_at_its_start(lab: Lab) -> None:
    repo = lab.holding(Counter("a"), Counter("b"))

    def change() -> None:
        with lab.store.transaction():
            repo.update("a", n=1)
            repo.delete("b")
            repo.add(Counter("c"))

    with lab.store.snapshot():
        writer = lab.start(change).settle()
        with lab.store.snapshot():
            expect(repo.get("a"), Counter("a"))
        expect(list(repo.where().stream()), [Counter("a"), Counter("b")])
    writer.outcome()
    expect(repo.where().all(), [Counter("a", 1), Counter("c")])


def a_snapshot_refuses_writes_and_does_not_mix_with_a_transaction(lab: Lab) -> None:
    repo, store = lab.repo(Counter), lab.store
    with store.snapshot():
        with refused(UsageError):
            repo.add(Counter("a"))
        with refused(UsageError), store.transaction():
            pass
    with store.transaction(), refused(UsageError), store.snapshot():
        pass
    expect(repo.where().count(), 0)


def run_returns_its_functions_result_or_undoes_its_writes(lab: Lab) -> None:
    repo, store = lab.repo(Counter), lab.store

    def fail(tx: Store) -> None:
        repo.add(Counter("b"))
        raise Undo

    expect(store.run(lambda tx: tx.repo(Counter).add(Counter("a"))), Counter("a"))
    with refused(Undo):
        store.run(fail)
    with store.transaction(), refused(UsageError):
        store.run(fail)
    expect(ids(repo.where()), ["a"])
