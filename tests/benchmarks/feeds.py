"""What a feed costs its writers, how fast a reader catches up, and how soon one is woken."""

import argparse
import asyncio
import multiprocessing
import statistics
import time
from itertools import islice

import attrs

import keelstore
from benchmarks import workload
from benchmarks.timing import ENGINES, database, heading, line, timed
from benchmarks.with_keelstore import RUNS, Run
from keelstore import AUTO, Schema, Table, aio, col

SINGLES = 1_000


@attrs.frozen
class Event:
    message: str
    at: int = 0
    id: int = AUTO


def schema(feed):
    runs = Table(Run, "runs", key="id", indexes=RUNS.indexes, feed=feed)
    return Schema("bench", version=1, tables=[runs, Table(Event, "events", key="id", feed=feed)])


def writes(store, size):
    """Each workload's name and function. Later ones use the rows of earlier ones."""
    runs, events = store.repo(Run), store.repo(Event)
    made = [Run(**row) for row in workload.rows(5 * size // 2 + 2 * SINGLES)]
    first, second, rest = made[:size], made[size : 2 * size], made[2 * size :]
    lone, blocked, rest = rest[:SINGLES], rest[SINGLES : 2 * SINGLES], rest[2 * SINGLES :]

    def in_a_block():
        with store.transaction():
            return [runs.add(run) for run in blocked]

    yield "`add_many`", lambda: runs.add_many(first)
    yield "`add_many`, generated keys", lambda: events.add_many([Event("started")] * size)
    yield "`add_missing`, new", lambda: runs.add_missing(second)
    yield "`add_missing`, half stored", lambda: runs.add_missing(second[size // 2 :] + rest)
    yield "`upsert`, all stored", lambda: runs.upsert(first)
    yield "`update_many`", lambda: runs.update_many({run.id: {"items": 1} for run in first})
    yield "A query's `update`", lambda: runs.where(col(Run.items) == 1).update(items=2)
    yield "A query's `delete`", lambda: runs.where(col(Run.items) == 2).delete()
    yield "One `add`", lambda: [runs.add(run) for run in lone]
    yield "One `add`, generated key", lambda: [events.add(Event("done")) for _ in lone]
    yield "One `update`", lambda: [runs.update(run.id, items=3) for run in lone]
    yield "One `delete`", lambda: [runs.delete(run.id) for run in lone]
    yield "One `add`, in a block", in_a_block


def costs(url, size, rounds):
    best = {}
    for feed in (False, True) * rounds:
        with keelstore.open(url, schemas=[schema(feed)]) as store:
            for name, write in writes(store, size):
                best[name, feed] = min(timed(write)[0], best.get((name, feed), 1e9))
            store.drop_schemas()
    return {name: f"{1 - best[name, False] / best[name, True]:.0%}" for name, _ in best}


async def follow_awaited(store, count):
    async with aio.AsyncStore(store) as awaited:
        async for _ in awaited.repo(Run).feed().follow():
            if not (count := count - 1):
                return


def catching_up(url, size):
    def rate(count, call):
        return f"{count / timed(call)[0]:,.0f}"

    def follow(entity, count):
        changes = islice(store.repo(entity).feed().follow(), count)
        assert sum(change.entity is not None for change in changes) == count

    with keelstore.open(url, schemas=[schema(True)]) as store:
        store.repo(Run).add_many(Run(**row) for row in workload.rows(size))
        for _ in range(singles := min(size, 20_000)):
            store.repo(Event).add(Event("started"))
        rates = {
            "12-column rows from batches": rate(size, lambda: follow(Run, size)),
            "Small rows, each its own commit": rate(singles, lambda: follow(Event, singles)),
        }
    with keelstore.open(url, schemas=[schema(True)]) as store:
        rates["The first, awaited"] = rate(size, lambda: asyncio.run(follow_awaited(store, size)))
    with keelstore.open(url) as store:
        store.drop_schemas(schema(True))
    return rates


def write_slowly(url, count, times):
    with keelstore.open(url, schemas=[schema(True)]) as store:
        for n in range(count):
            time.sleep(0.05 + n % 7 / 200)
            store.repo(Event).add(Event("started"))
            times.put(time.monotonic())


def waking(url, count=60):
    context = multiprocessing.get_context("spawn")
    with keelstore.open(url, schemas=[schema(True)]) as store:
        feed, times = store.repo(Event).feed(), context.SimpleQueue()
        feed.read(wait=0.5)
        began = time.process_time()
        feed.read(wait=5)
        idle = (time.process_time() - began) / 5
        (writer := context.Process(target=write_slowly, args=[url, count, times])).start()
        delays = [time.monotonic() - times.get() for _ in islice(feed.follow(), count)]
        writer.join()
        store.drop_schemas()
    return {
        "From a commit to a reader, median ms": f"{statistics.median(delays) * 1000:.1f}",
        "A waiting reader's share of a core": f"{idle:.1%}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    tables = {"Share of the write rate that is lost": [], "Changes read a second": [], "Waking": []}
    for engine in options.engines:
        with database(engine) as url:
            figures = costs(url, options.rows, options.rounds), catching_up(url, 5 * options.rows)
            for columns, column in zip(tables.values(), [*figures, waking(url)], strict=True):
                columns.append(column)
    for title, columns in tables.items():
        heading(title, *options.engines)
        for name in columns[0]:
            line(name, *(column[name] for column in columns))


if __name__ == "__main__":
    main()
