"""How time and memory grow when a table has ten times the rows."""

import argparse
import tracemalloc
from collections import defaultdict

import attrs

import keelstore
from benchmarks.timing import ENGINES, database, heading, line, timed
from keelstore import Index, Ref, Schema, Table, col, count


@attrs.frozen
class Run:
    id: int


@attrs.frozen
class Event:
    id: int
    run_id: int
    indexed: int
    plain: int


EVENTS = Table(
    Event,
    "events",
    key="id",
    indexes=[Index("indexed")],
    refs=[Ref("run_id", Run, on_delete="cascade")],
)
SCHEMA = Schema("scaling", version=1, tables=[Table(Run, "runs", key="id"), EVENTS])


def measure(store, rows):
    runs, events = store.repo(Run), store.repo(Event)
    runs.add_many(map(Run, range(100)))
    ordered = events.where().order_by(col(Event.indexed))

    def ms(call, expected):
        seconds, result = timed(call)
        assert result == expected
        return seconds * 1000

    def drain(query):
        return sum(1 for _ in query.stream())

    yield (
        "add_many",
        ms(
            lambda: events.add_many(
                Event(n, n % 100, n // 3, n * 7_919 % rows) for n in range(rows)
            ),
            rows,
        ),
    )
    cursor = ordered.where(col(Event.id) >= rows - 200).page(50).next
    yield (
        "100 pages of 50, at the far end",
        ms(lambda: sum(len(ordered.page(50, cursor).items) for _ in range(100)), 5_000),
    )
    groups = (
        events.where()
        .group_by(col(Event.run_id))
        .aggregate(n=count(), total=col(Event.plain).sum())
    )
    yield "a count and a sum by group", ms(lambda: sum(row.n for row in groups), rows)
    yield (
        "`in_` of a tenth of the keys",
        ms(events.where(col(Event.id).in_(range(0, rows, 10))).count, rows // 10),
    )
    yield "stream, indexed", ms(lambda: drain(ordered), rows)
    yield (
        "stream, with no index",
        ms(lambda: drain(events.where().order_by(col(Event.plain))), rows),
    )
    tracemalloc.start()
    drain(ordered)
    yield "stream, indexed: peak KiB", tracemalloc.get_traced_memory()[1] / 1024
    tracemalloc.stop()
    yield "cascade to a tenth of the rows", ms(runs.where(col(Run.id) < 10).delete, 10)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--engines", nargs="+", choices=[*ENGINES, "memory"], default=[*ENGINES, "memory"]
    )
    for engine in parser.parse_args().engines:
        sizes = (10_000, 100_000) if engine == "memory" else (100_000, 1_000_000)
        figures = defaultdict(list)
        with database(engine) as url:
            for rows in sizes:
                with keelstore.open(url, schemas=[SCHEMA]) as store:
                    for name, figure in measure(store, rows):
                        figures[name].append(figure)
                    store.drop_schemas()
        heading(f"{engine}, ms", *(f"{rows:,} rows" for rows in sizes), "growth")
        for name, (small, large) in figures.items():
            line(name, f"{small:,.0f}", f"{large:,.0f}", f"{large / small:.1f}")


if __name__ == "__main__":
    main()
