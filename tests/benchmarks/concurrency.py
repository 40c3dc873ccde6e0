"""`keelstore.aio` beside SQLAlchemy's AsyncSession, and eight threads beside its Session."""

import argparse
import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from benchmarks import with_keelstore, with_sqlalchemy
from benchmarks.timing import ENGINES, database, heading, line, timed
from benchmarks.workload import FIELDS, START, rows
from keelstore import aio, col, count

Ours, Theirs = with_keelstore.Run, with_sqlalchemy.Run
ASYNC_DRIVERS = {
    "sqlite": "sqlite+aiosqlite",
    "postgres": "postgresql+asyncpg",
    "mariadb": "mysql+asyncmy",
}
DATA = list(rows(11_000))
STORED, FRESH = DATA[:10_000], DATA[10_000:]
KEYS = [row["id"] for row in STORED]


async def ours(contender):
    """Yields each call's name as it finishes."""
    stored, fresh = (list(map(contender.make, part)) for part in (STORED, FRESH))
    runs = (store := aio.AsyncStore(contender.store)).repo(Ours)
    yield None
    await runs.add_missing(stored)
    yield "add_missing"
    await runs.upsert(stored)
    yield "upsert"
    async with store.transaction():
        for run in fresh:
            await runs.add(run)
    yield "add"
    async with store.transaction():
        for row in FRESH:
            await runs.update(row["id"], items=1)
    yield "update"
    for row in FRESH:
        assert (await runs.get(row["id"])).items == 1
    yield "get"
    for row in FRESH:
        query = runs.where(col(Ours.agent) == row["agent"]).order_by(col(Ours.started_at).desc())
        assert len(await query.limit(10).all()) == 10
    yield "small query"
    everything = runs.where(col(Ours.started_at) >= START).order_by(col(Ours.started_at))
    assert len(await everything.all()) == len(DATA)
    yield "scan"
    assert len([run.items async for run in everything.stream()]) == len(DATA)
    yield "stream"
    after = None
    for _ in range(200):
        page = await everything.page(50, after)
        assert len(page.items) == 50
        after = page.next
    yield "page"
    assert len(await runs.get_many(KEYS)) == len(KEYS)
    yield "get_many"
    assert len(await everything.values(col(Ours.id), col(Ours.started_at))) == len(DATA)
    yield "values"
    for row in FRESH:
        assert await runs.where(col(Ours.started_at) == row["started_at"]).count() == 1
    yield "count"
    for _ in range(20):
        groups = await runs.where().group_by(col(Ours.agent)).aggregate(n=count()).all()
        assert sum(group.n for group in groups) == len(DATA)
    yield "aggregate"
    await runs.update_many({key: {"items": n} for n, key in enumerate(KEYS)})
    yield "update_many"
    async with store.transaction():
        for row in FRESH:
            assert await runs.delete(row["id"])
    yield "delete"
    await runs.add_many(fresh)
    yield "add_many"


async def theirs(contender, driver):
    stored, fresh = (list(map(contender.make, part)) for part in (STORED, FRESH))
    engine = create_async_engine(contender.engine.url.set(drivername=driver))
    if contender.kind == "sqlite":
        sa.event.listen(
            engine.sync_engine,
            "connect",
            lambda c, _: c.cursor().execute("PRAGMA synchronous = EXTRA"),
        )
    async with (
        AsyncSession(engine) as writer,
        AsyncSession(engine.execution_options(isolation_level="AUTOCOMMIT")) as reader,
    ):
        await reader.connection()
        await writer.connection()
        yield None
        for name, overwritten in (("add_missing", ()), ("upsert", FIELDS[1:])):
            await writer.execute(
                contender.merge(overwritten).execution_options(render_nulls=True), stored
            )
            await writer.commit()
            yield name
        insert = sa.insert(Theirs)
        for row in fresh:
            await writer.execute(insert, row)
        await writer.commit()
        yield "add"
        unsynchronized = {"synchronize_session": False}
        for row in FRESH:
            update = sa.update(Theirs).where(Theirs.id == row["id"]).values(items=1)
            await writer.execute(update, execution_options=unsynchronized)
        await writer.commit()
        yield "update"
        for row in FRESH:
            assert (await reader.get(Theirs, row["id"])).items == 1
        yield "get"
        for row in FRESH:
            query = (
                sa.select(Theirs)
                .where(Theirs.agent == row["agent"])
                .order_by(Theirs.started_at.desc())
            )
            assert len((await reader.scalars(query.limit(10))).all()) == 10
        yield "small query"
        everything = sa.select(Theirs).where(Theirs.started_at >= START).order_by(Theirs.started_at)
        assert len((await reader.scalars(everything)).all()) == len(DATA)
        yield "scan"
        batches = (
            await writer.stream_scalars(everything.execution_options(yield_per=1_000))
        ).partitions()
        assert len([run.items async for batch in batches for run in batch]) == len(DATA)
        yield "stream"
        query = everything
        for _ in range(200):
            page = (await reader.scalars(query.limit(50))).all()
            assert len(page) == 50
            query = sa.select(Theirs).where(Theirs.started_at > page[-1].started_at)
            query = query.order_by(Theirs.started_at)
        yield "page"
        listed = sa.select(Theirs).where(Theirs.id.in_(KEYS))
        assert len((await reader.scalars(listed)).all()) == len(KEYS)
        yield "get_many"
        pairs = everything.with_only_columns(Theirs.id, Theirs.started_at)
        assert len((await reader.execute(pairs)).all()) == len(DATA)
        yield "values"
        for row in FRESH:
            query = sa.select(sa.func.count()).where(Theirs.started_at == row["started_at"])
            assert await reader.scalar(query) == 1
        yield "count"
        for _ in range(20):
            query = sa.select(Theirs.agent, sa.func.count()).group_by(Theirs.agent)
            assert sum(n for _, n in await reader.execute(query)) == len(DATA)
        yield "aggregate"
        changes = [{"id": key, "items": n} for n, key in enumerate(KEYS)]
        await writer.execute(sa.update(Theirs), changes, execution_options=unsynchronized)
        await writer.commit()
        yield "update_many"
        for row in FRESH:
            delete = sa.delete(Theirs).where(Theirs.id == row["id"])
            assert (await writer.execute(delete, execution_options=unsynchronized)).rowcount
        await writer.commit()
        yield "delete"
        await writer.execute(insert.execution_options(render_nulls=True), fresh)
        await writer.commit()
        yield "add_many"
    await engine.dispose()


async def laps(calls):
    times, start = {}, time.perf_counter()
    async for name in calls:
        times[name], start = time.perf_counter() - start, time.perf_counter()
    del times[None]
    return times


def eight_threads(contender):
    def read(keys):
        if isinstance(contender, with_keelstore.Keelstore):
            return [contender.get(key).id for key in keys]
        with contender.connect(
            contender.engine.execution_options(isolation_level="AUTOCOMMIT")
        ) as session:
            return [session.get(Theirs, key).id for key in keys]

    shares = [[row["id"] for row in STORED[n::32]] for n in range(8)]
    with ThreadPoolExecutor(8) as threads:
        seconds, found = timed(lambda: list(threads.map(read, shares)))
    assert found == shares
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    ratios = {}
    for engine in (engines := parser.parse_args().engines):
        with database(engine) as url:
            own = with_keelstore.Keelstore(url)
            peer = with_sqlalchemy.SqlalchemyOrm(
                url, with_sqlalchemy.DRIVERS[url.partition(":")[0]][-1]
            )
            best = {own: {}, peer: {}}
            for contender in [own, peer] * 3:
                contender.create()
                times = asyncio.run(
                    laps(ours(own) if contender is own else theirs(peer, ASYNC_DRIVERS[engine]))
                )
                times["get, sync, from eight threads"] = eight_threads(contender)
                best[contender] = {n: min(t, best[contender].get(n, t)) for n, t in times.items()}
                contender.drop()
            for name, seconds in best[own].items():
                ratios.setdefault(name, []).append(f"{best[peer][name] / seconds:.1f}")
            own.close()
            peer.close()
    heading("ratio", *engines)
    for name, cells in ratios.items():
        line(name, *cells)


if __name__ == "__main__":
    main()
