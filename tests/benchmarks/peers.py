"""Times keelstore beside its peers, taking turns in one run, and checks every result."""

import argparse
import gc
import random
from contextlib import ExitStack, closing
from datetime import timedelta
from itertools import islice
from operator import attrgetter

from benchmarks import with_sqlalchemy
from benchmarks.timing import ENGINES, database, heading, line, timed
from benchmarks.with_django import Django
from benchmarks.with_driver import BareDriver
from benchmarks.with_keelstore import Keelstore
from benchmarks.with_peewee import Peewee
from benchmarks.workload import AGENTS, START, Status, as_tuple, rows

BATCH, CALLS, STREAMED = 20_000, 2_000, 500_000
END = START + timedelta(days=365)
STREAMS = {"id": "stream of 500,000", "started_at": "stream of 500,000, by another index"}
#: The peers that return objects, and so set the mark.
OBJECT_PEERS = ("SQLAlchemy ORM", "Django", "peewee")


def expected(data):
    return [tuple(row.values()) for row in data]


def verify(contender, data):
    assert [as_tuple(run) for run in contender.scan(START, END)] == expected(data), contender.name


def write(method, stored, offered, final):
    """A workload that starts from some rows, and must end with others."""

    def workload(contender):
        if stored:
            contender.add_missing(list(map(contender.make, stored)))
        objects = list(map(contender.make, offered))
        seconds, _ = timed(lambda: getattr(contender, method)(objects))
        verify(contender, final)
        return seconds

    return workload


def on_stored(data, call, check):
    def workload(contender):
        contender.add_missing(list(map(contender.make, data)))
        seconds, result = timed(lambda: call(contender))
        check(contender, result)
        return seconds

    return workload


def same_as(wanted):
    def check(contender, runs):
        assert [as_tuple(run) for run in runs] == expected(wanted), contender.name

    return check


def stream_times(entrants, rounds):
    """Each contender's best time in each order. Loading is slow, so a table is made once."""
    best, total = {order: {} for order in STREAMS}, sum(row["items"] for row in rows(STREAMED))
    for contender in entrants:
        contender.create()
        source = rows(STREAMED)
        while batch := list(islice(source, BATCH)):
            contender.add_missing(list(map(contender.make, batch)))
        items = getattr(contender, "items_of", attrgetter("items"))
        for order in [*STREAMS] * rounds:
            seconds, found = timed(lambda: sum(map(items, contender.stream(order))))  # noqa: B023
            assert found == total, contender.name
            best[order][contender.name] = min(seconds, best[order].get(contender.name, seconds))
        contender.drop()
    return best


def workloads():
    data, chance = list(rows(BATCH)), random.Random(1)
    changed = [{**row, "items": row["items"] + 1, "host": "moved"} for row in data]
    picked = chance.sample(data, CALLS)
    changes = {row["id"]: n for n, row in enumerate(picked)}
    updated = [
        {**r, "items": changes[r["id"]], "status": Status.SUCCESS} if r["id"] in changes else r
        for r in data
    ]
    asked = [
        (chance.choice(AGENTS), START + timedelta(seconds=chance.randrange(BATCH)))
        for _ in range(CALLS // 2)
    ]
    by_agent = {agent: [row for row in data[::-1] if row["agent"] == agent] for agent in AGENTS}
    latest = [
        row
        for a, before in asked
        for row in [r for r in by_agent[a] if r["started_at"] < before][:10]
    ]
    return {
        "add_missing, 20,000 new": write("add_missing", [], data, data),
        "add_missing, half stored": write("add_missing", data[::2], data, data),
        "upsert, 20,000, half stored": write("upsert", data[::2], changed, changed),
        "2,000 adds in a transaction": write("add_each", [], data[:CALLS], data[:CALLS]),
        "2,000 gets": on_stored(
            data, lambda c: [c.get(row["id"]) for row in picked], same_as(picked)
        ),
        "1,000 small queries": on_stored(
            data, lambda c: [r for q in asked for r in c.latest(*q)], same_as(latest)
        ),
        "range scan of 20,000": on_stored(data, lambda c: c.scan(START, END), same_as(data)),
        "2,000 updates in a transaction": on_stored(
            data, lambda c: c.update_each(changes.items()), lambda c, _: verify(c, updated)
        ),
    }


def contenders(url):
    yield Keelstore(url)
    for driver in with_sqlalchemy.DRIVERS[url.partition(":")[0]]:
        yield with_sqlalchemy.SqlalchemyOrm(url, driver)
        yield with_sqlalchemy.SqlalchemyCore(url, driver)
    yield Django(url)
    yield Peewee(url)
    yield BareDriver(url)


def best_times(workload, entrants, rounds):
    best = {}
    for _ in range(rounds):
        for contender in entrants:
            contender.create()
            seconds = workload(contender)
            contender.drop()
            best[contender.name] = min(seconds, best.get(contender.name, seconds))
    return best


def report(name, best):
    ratio = min(best[peer] for peer in OBJECT_PEERS) / best["keelstore"]
    line(name, *(f"{seconds * 1000:,.0f}" for seconds in best.values()), f"**{ratio:.1f}**")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--only", nargs="+", default=[""], help="words in the workloads' names")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    chosen = {
        name: w for name, w in workloads().items() if any(word in name for word in options.only)
    }
    # The data is not the contenders' to collect.
    gc.freeze()
    for engine in options.engines:
        with ExitStack() as stack:
            url = stack.enter_context(database(engine))
            entrants = [stack.enter_context(closing(contender)) for contender in contenders(url)]
            names = list(dict.fromkeys(contender.name for contender in entrants))
            heading(f"{engine}, ms", *names, "ratio")
            for name, workload in chosen.items():
                report(name, best_times(workload, entrants, options.rounds))
            if any(word in STREAMS["id"] for word in options.only):
                for order, best in stream_times(entrants, min(options.rounds, 2)).items():
                    report(STREAMS[order], best)


if __name__ == "__main__":
    main()
