"""What a stream costs when it has to note its keys, and a stream under asyncio."""

import asyncio
import tracemalloc

import pytest

import keelstore
import keelstore.aio
from keelstore import Index, Schema, Table, col, parent
from keelstore_conformance.tables import COUNTERS, RUNS, STEPS, Counter, Run, Sample, Step

pytestmark = pytest.mark.backends("sqlite")


def test_fetching_noted_keys_is_linear_when_an_index_serves_the_filter(url):
    table = Table(Sample, "samples", key="id", indexes=[Index("number", "other")])

    def thousands_of_steps(rows):
        steps = []
        with keelstore.open(url, schemas=[Schema("lab", version=1, tables=[table])]) as store:
            samples = store.repo(Sample)
            samples.add_many(Sample(n, number=n % 2, other=-n) for n in range(rows))
            with store.transaction():
                store.connection.set_progress_handler(lambda: bool(steps.append(1)), 1_000)
                stream = samples.where(col(Sample.number) == 1).stream()
                next(stream)
                samples.delete(2_501)
                assert len(list(stream)) == rows // 2 - 2
            store.drop_schemas()
        return len(steps)

    assert 12 * thousands_of_steps(8_000) > thousands_of_steps(80_000)


def test_a_stream_that_filters_by_a_parent_is_linear(url):
    def thousands_of_steps(rows):
        steps, schema = [], Schema("lab", version=1, tables=[RUNS, STEPS])
        with keelstore.open(url, schemas=[schema]) as store:
            store.repo(Run).add_many(Run(str(n), n % 2, n) for n in range(rows))
            store.repo(Step).add_many(Step(n, 0) for n in range(rows))
            with store.snapshot():
                store.connection.set_progress_handler(lambda: bool(steps.append(1)), 1_000)
                found = store.repo(Step).where(parent(Run.items) == 1).stream()
                assert [step.run_id for step in found] == [*range(1, rows, 2)]
            store.drop_schemas()
        return len(steps)

    assert 12 * thousands_of_steps(6_000) > thousands_of_steps(60_000)


def test_noted_keys_do_not_stay_in_memory(url):
    with keelstore.open(url, schemas=[Schema("lab", version=1, tables=[COUNTERS])]) as store:
        counters = store.repo(Counter)
        counters.add_many(Counter(f"{n:0200}") for n in range(50_000))
        tracemalloc.start()
        try:
            assert sum(1 for _ in counters.where().stream()) == 50_000
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    # The keys alone take 10 MB.
    assert peak < 4_000_000


def test_an_async_stream_leaves_out_what_its_reader_adds(url):
    async def feed():
        schema, seen = Schema("lab", version=1, tables=[COUNTERS]), []
        async with await keelstore.aio.open(url, schemas=[schema]) as store:
            counters = store.repo(Counter)
            await counters.add_many([Counter(f"{'az'[n % 2]}{n}") for n in range(2_200)])
            async for counter in counters.where().stream():
                seen.append(counter.id)
                if len(seen) % 100 == 0:
                    await counters.add(Counter(f"m{counter.id}"))
        return seen

    assert len(asyncio.run(feed())) == 2_200
