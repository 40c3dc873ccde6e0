"""Other queues, each draining jobs that do nothing. Each function returns the seconds it took.

Every commit reaches the disk, and the jobs are there before the clock starts.
"""

import asyncio
import logging
import threading
import time

import asyncpg
import huey
import pgqueuer
import procrastinate
import uvloop
from pgqueuer.types import QueueExecutionMode

_FULL = 2


def with_huey(file, number):
    queue, done = huey.SqliteHuey(filename=file, journal_mode="wal", fsync=True), []
    task = queue.task(name="noop")(lambda: done.append(1))
    queue.storage.sql("pragma synchronous = off")
    for _ in range(number):
        task()
    # A new connection has the durability that was asked for.
    queue.storage.close()
    assert queue.storage.sql("pragma synchronous", results=True) == [(_FULL,)]
    # The loop of a consumer's worker, without the threads that would only slow it.
    worker = huey.consumer.Worker(queue, threading.Event(), 0.1, 1, 1)
    start = time.perf_counter()
    for _ in range(number):
        worker.loop()
    seconds = time.perf_counter() - start
    assert (len(done), queue.pending_count()) == (number, 0)
    queue.storage.close()
    return seconds


def with_honker(file, number, batch):
    """Its workers take one job at a time, so this is a bare loop over its batch calls."""
    # Imported here, since its wheels need glibc 2.38, and the other engine's race does not.
    import honker

    database, done = honker.open(file), []
    queue = database.queue("noop")
    with database.transaction() as tx:
        for _ in range(number):
            queue.enqueue({}, tx=tx)
        # It has no setting for this, and the pragma does not work in a transaction.
        for sql in ("COMMIT", "PRAGMA synchronous = FULL", "BEGIN IMMEDIATE"):
            tx.execute(sql)
    start = time.perf_counter()
    while jobs := queue.claim_batch("worker", batch):
        for job in jobs:
            done.append(job.payload)
        queue.ack_batch([job.id for job in jobs], "worker")
    seconds = time.perf_counter() - start
    with database.transaction() as tx:
        assert tx.query("PRAGMA synchronous") == [{"synchronous": _FULL}]
        assert (len(done), tx.query("SELECT id FROM _honker_jobs")) == (number, [])
    database.close()
    return seconds


def with_pgqueuer(url, number, batch):
    """On asyncpg and uvloop, with its default of logged tables."""

    async def drain():
        connection, done = await asyncpg.connect(url), []
        queries = pgqueuer.Queries(pgqueuer.AsyncpgDriver(connection))
        await queries.install()
        await queries.enqueue(["noop"] * number, [None] * number, [0] * number)
        manager = pgqueuer.QueueManager(queries)

        @manager.entrypoint("noop")
        async def noop(job):
            done.append(job.id)

        start = time.perf_counter()
        await manager.run(batch_size=batch, mode=QueueExecutionMode.drain)
        seconds = time.perf_counter() - start
        statuses = [status for _, status in await queries.job_status(done)]
        assert (statuses, await queries.queue_size()) == (["successful"] * number, [])
        await queries.uninstall()
        await connection.close()
        return seconds

    return uvloop.run(drain())


def with_procrastinate(url, number, concurrency):
    async def drain():
        async with app.open_async():
            if not await app.check_connection_async():
                await app.schema_manager.apply_schema_async()
            await noop.batch_defer_async(*[{}] * number)
            start = time.perf_counter()
            await app.run_worker_async(
                concurrency=concurrency,
                wait=False,
                listen_notify=False,
                install_signal_handlers=False,
            )
            seconds = time.perf_counter() - start
            succeeded = list(await app.job_manager.list_jobs_async(status="succeeded"))
            assert len(done) == len(succeeded) == number
            await app.connector.execute_query_async("TRUNCATE procrastinate_jobs CASCADE")
        return seconds

    # It warns of an app that other processes could not import, and here there are none.
    logging.getLogger("procrastinate").setLevel(logging.ERROR)
    app, done = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url)), []

    # A coroutine, because it would hand a plain function to a thread, which is slower.
    @app.task(name="noop")
    async def noop():
        done.append(1)

    return asyncio.run(drain())
