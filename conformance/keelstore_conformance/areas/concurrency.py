"""Rival threads and processes lose nothing and double nothing."""

import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from keelstore import Store, TransactionConflict, UniqueViolation, col
from keelstore_conformance.lab import Lab, expect, schema_of, undone
from keelstore_conformance.tables import Counter, Item, Run


def _increment(store: Store, pause: float, times: int = 1) -> None:
    for _ in range(times):
        with store.transaction():
            (counter,) = store.repo(Counter).where(col(Counter.id) == "a").all()
            time.sleep(pause)
            store.repo(Counter).update("a", n=counter.n + 1)


def read_change_write_in_a_block_loses_no_update(lab: Lab) -> None:
    repo = lab.holding(Counter("a"))
    lab.in_threads(4, lambda _: _increment(lab.store, 0.002, times=10))
    expect(repo.get("a"), Counter("a", 40))


def _increment_slowly(store: Store, _: int) -> None:
    _increment(store.with_schemas(schema_of(Counter)), 0.2)


def a_second_process_waits_its_turn(lab: Lab) -> None:
    repo = lab.holding(Counter("a"), lock_timeout=5)
    lab.in_processes(2, _increment_slowly)
    expect(repo.get("a"), Counter("a", 2))


def more_threads_than_connections_all_get_their_increments_in(lab: Lab) -> None:
    repo = lab.holding(Counter("a"), pool_size=2)

    def work(_: int) -> None:
        for _ in range(8):
            repo.update("a", n=col(Counter.n) + 1)
            repo.upsert([Counter("b", 1), Counter("c", 2)], increment="n")

    lab.in_threads(6, work)
    expect(repo.where().values(col(Counter.n)), [48, 48, 96])


def _race_for_a_name(store: Store, _: int) -> tuple[int, bool, bool]:
    runs = store.with_schemas(schema_of(Run)).repo(Run)
    run, new = runs.get_or_add(Run("night-batch"), on="name")
    with suppress(UniqueViolation):
        runs.add(Run("plain"))
        return run.id, new, True
    return run.id, new, False


def racing_processes_get_or_add_one_row(lab: Lab) -> None:
    runs = lab.repo(Run)
    keys, new, added = zip(*lab.in_processes(8, _race_for_a_name), strict=True)
    expect((len(set(keys)), sum(new), sum(added), runs.where().count()), (1, 1, 1, 2))


def get_or_add_is_free_of_races_inside_blocks_too(lab: Lab) -> None:
    runs = lab.repo(Run)

    def work(_: int) -> bool:
        with lab.store.transaction():
            _, new = runs.get_or_add(Run("night-batch"), on="name")
            time.sleep(0.1)
        return new

    expect(sum(lab.in_threads(4, work)), 1)


def racing_batches_count_each_row_as_new_once(lab: Lab) -> None:
    repo = lab.repo(Item)

    def add(start: int, number: int) -> int:
        batch = [Item(n, f"c{n}") for n in range(start, start + 150)]
        return repo.add_missing(batch if number % 2 else batch[::-1], on="code")

    for start in range(0, 600, 150):
        expect(sum(lab.in_threads(4, partial(add, start))), 150)
    expect(repo.where().count(), 600)


def racing_upserts_on_a_unique_field_lose_no_increment(lab: Lab) -> None:
    repo, batch = lab.repo(Run), [Run(str(n), 1) for n in range(120)]
    lab.in_threads(4, lambda _: repo.upsert(batch, on="name", increment="items"))
    expect(repo.where().values(col(Run.items)), [4] * 120)


def _cross(lab: Lab, write: Callable[[list[int]], object]) -> list[object]:
    """Two batches start from opposite ends, and both reach the middle before either may pass it."""

    def in_a_block(numbers: list[int]) -> object:
        # Outside one, a deadlock would be retried, and show only as a delay.
        try:
            with lab.store.transaction():
                return write(numbers)
        except UniqueViolation:
            return "taken"

    with undone(lab.store):
        write([2])
        rivals = [lab.start(partial(in_a_block, ns)).settle() for ns in ([1, 2, 3], [3, 2, 1])]
    return sorted((rival.outcome() for rival in rivals), key=str)


def batches_that_add_the_same_rows_in_other_orders_do_not_deadlock(lab: Lab) -> None:
    counters, items = lab.repos(Counter, Item)
    expect(_cross(lab, lambda ns: counters.add_many(Counter(f"a{n}") for n in ns)), [3, "taken"])
    expect(_cross(lab, lambda ns: counters.add_missing(Counter(f"b{n}") for n in ns)), [0, 3])
    expect(_cross(lab, lambda ns: items.add_missing([Item(n, str(n)) for n in ns], "code")), [0, 3])
    _cross(lab, lambda ns: counters.upsert([Counter(f"c{n}", 1) for n in ns], increment="n"))
    expect(counters.where().values(col(Counter.n)), [0] * 6 + [2] * 3)


def upserts_of_the_same_rows_in_other_orders_do_not_deadlock(lab: Lab) -> None:
    # With a key alone, with unique values too, and with generated keys.
    counters, items, runs = lab.repos(Counter, Item, Run)
    upserts: list[Callable[[list[int]], None]] = [
        lambda ns: counters.upsert([Counter(str(n), 1) for n in ns], increment="n"),
        lambda ns: items.upsert([Item(n, str(n), stock=1) for n in ns], increment="stock"),
        lambda ns: runs.upsert([Run(str(n), 1) for n in ns], on="name", increment="items"),
    ]
    for upsert in upserts:
        upsert([2, 3, 1])
        _cross(lab, upsert)
    expect(counters.where().values(col(Counter.n)), [3, 3, 3])
    expect(items.where().values(col(Item.stock)), [3, 3, 3])
    expect([(run.name, run.items) for run in runs.where().all()], [("2", 3), ("3", 3), ("1", 3)])


def updates_of_the_same_rows_in_other_orders_do_not_deadlock(lab: Lab) -> None:
    # Enough for a server to find each row by its key, and not by reading them all.
    items = lab.holding(*(Item(n, str(n)) for n in range(2_000)))
    more = col(Item.stock) + 1
    expect(_cross(lab, lambda ns: items.update_many({n: {"stock": more} for n in ns})), [3, 3])
    expect(_cross(lab, lambda ns: items.update_many({n: {"alias": str(n)} for n in ns})), [3, 3])
    expect(items.get(3), Item(3, "3", "3", 2))


def a_generated_key_never_meets_one_that_a_batch_is_still_writing(lab: Lab) -> None:
    runs = lab.repo(Run)
    with undone(lab.store):
        runs.add(Run("last", id=-1))
        # It writes its first rows, and then waits to learn whether the last name is free.
        batch = [*(Run(str(n), id=n) for n in range(1, 6)), Run("last", id=6)]
        given = lab.start(partial(runs.add_many, batch)).settle()
        generated = lab.start(partial(runs.add, Run("generated"))).settle()
    # With one writer at a time, the second may go first and take a key that the batch wants.
    key = generated.outcome().id
    with suppress(UniqueViolation):
        expect((given.outcome(), key > 6), (6, True))


def run_upholds_a_rule_over_a_count(lab: Lab) -> None:
    repo = lab.repo(Counter)

    def add_if_room(tx: Store) -> None:
        if repo.where().count() < 3:
            time.sleep(0.02)
            repo.add(Counter(str(threading.get_ident())))

    lab.in_threads(6, lambda _: lab.store.run(add_if_room))
    expect(repo.where().count(), 3)


def blocks_that_lock_in_opposite_orders_end_whole_or_in_a_conflict(lab: Lab) -> None:
    repo = lab.holding(Counter("a"), Counter("b"))

    def both(number: int) -> bool:
        with suppress(TransactionConflict), lab.store.transaction():
            for key in ("ab", "ba")[number]:
                with lab.store.transaction():
                    repo.update(key, n=col(Counter.n) + 1)
                time.sleep(0.2)
            return True
        return False

    done = sum(lab.in_threads(2, both))
    expect((done > 0, repo.where().values(col(Counter.n))), (True, [done, done]))


def transfers_keep_their_total_in_every_snapshot(lab: Lab) -> None:
    repo, store = lab.holding(*(Counter(key, 100) for key in "abcd")), lab.store

    def transfer(chance: random.Random) -> None:
        with store.transaction():
            giver, taker = repo.where(col(Counter.id).in_(chance.sample("abcd", 2))).all()
            repo.update(giver.id, n=giver.n - 1)
            repo.update(taker.id, n=taker.n + 1)

    def work(number: int) -> None:
        chance = random.Random(number)
        for _ in range(15):
            with suppress(TransactionConflict):
                transfer(chance)
            with store.snapshot():
                expect(sum(repo.get_many([key])[key].n for key in "abcd"), 400)

    lab.in_threads(3, work)
