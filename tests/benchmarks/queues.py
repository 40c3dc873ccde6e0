"""Times one worker draining no-op jobs beside huey and procrastinate, taking turns in one run.

Every commit of every contender reaches the disk. Each has its jobs before the clock starts.
"""

import argparse
import asyncio
import logging
import tempfile
import threading
import time
from functools import partial
from itertools import count

import huey
import procrastinate

import keelstore
import servers
from keelstore.domains.jobs import Job, Jobs, Status, Worker, schema

ENGINES = ("sqlite", "postgres")
#: The first is the default.
BATCHES = (10, 1)


def timed(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def with_keelstore(url, number, batch):
    with keelstore.open(url, schemas=[schema]) as store:
        jobs, done = Jobs(store), []
        jobs.enqueue_many([Job(job_type="noop", user_id=jobs.user().id)] * number)
        worker = Worker(jobs, {"noop": lambda task: done.append(1)}, batch=batch)
        seconds = timed(partial(worker.run, until_idle=True))
        assert len(done) == jobs.counts()["noop"][Status.COMPLETED] == number
        store.drop_schemas()
    return seconds


def with_huey(file, number):
    queue, done = huey.SqliteHuey(filename=file, journal_mode="wal", fsync=True), []
    task = queue.task(name="noop")(lambda: done.append(1))
    queue.storage.sql("pragma synchronous = off")
    for _ in range(number):
        task()
    # A new connection has the durability that was asked for.
    queue.storage.close()
    assert queue.storage.sql("pragma synchronous", results=True) == [(2,)]
    # The loop of a consumer's worker, without the threads that would only slow it.
    worker = huey.consumer.Worker(queue, threading.Event(), 0.1, 1, 1)
    seconds = timed(lambda: [worker.loop() for _ in range(number)])
    assert (len(done), queue.pending_count()) == (number, 0)
    queue.storage.close()
    return seconds


async def with_procrastinate(url, number):
    app, done = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url)), []

    # A coroutine, because it would hand a plain function to a thread, which is slower.
    @app.task(name="noop")
    async def noop():
        done.append(1)

    async with app.open_async():
        if not await app.check_connection_async():
            await app.schema_manager.apply_schema_async()
        await noop.batch_defer_async(*[{}] * number)
        start = time.perf_counter()
        await app.run_worker_async(wait=False, listen_notify=False, install_signal_handlers=False)
        seconds = time.perf_counter() - start
        assert len(done) == len(list(await app.job_manager.list_jobs_async(status="succeeded")))
        assert len(done) == number
        await app.connector.execute_query_async("TRUNCATE procrastinate_jobs CASCADE")
    return seconds


def race(engine, peer, run_peer, url, options):
    contenders = {peer: run_peer} | {
        f"keelstore, batch={batch}": partial(with_keelstore, url, batch=batch) for batch in BATCHES
    }
    times = {name: [] for name in contenders}
    for _ in range(options.rounds):
        for name, drain in contenders.items():
            times[name].append(drain(options.jobs))
    print(f"\n| {engine} | jobs a second | ratio |\n|---|--:|--:|")
    for name, seconds in times.items():
        rate, ratio = options.jobs / min(seconds), min(times[peer]) / min(seconds)
        print(f"| {name} | {rate:,.0f} | {ratio:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--jobs", type=int, default=1_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    # It warns of an app that other processes could not import, and here there are none.
    logging.getLogger("procrastinate").setLevel(logging.ERROR)
    if "sqlite" in options.engines:
        with tempfile.TemporaryDirectory() as folder:
            files = (f"{folder}/huey-{n}.db" for n in count())
            url = f"sqlite:///{folder}/keelstore.db?journal_mode=wal&synchronous=full"
            race("sqlite", "huey", lambda number: with_huey(next(files), number), url, options)
    if "postgres" in options.engines:
        with servers.running("postgres", awkward=False) as server:

            def run_peer(number):
                return asyncio.run(with_procrastinate(server.url, number))

            race("postgres", "procrastinate", run_peer, server.url, options)


if __name__ == "__main__":
    main()
