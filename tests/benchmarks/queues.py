"""Times the job queue: beside its peers, against a backlog, waking up, and doing nothing."""

import argparse
import multiprocessing
import random
import statistics
import tempfile
import threading
import time
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from itertools import count, repeat

import keelstore
from benchmarks import queue_peers
from benchmarks.timing import ENGINES, database
from keelstore.domains.jobs import Job, Jobs, Status, Worker

#: A contender that takes one job at a time gets this share of the jobs.
SLOW_SHARE = 10
CLAIMS = 200
WAKES = 100
IDLE_SECONDS = 5


@contextmanager
def queue(url):
    with keelstore.open(url, schemas=["jobs"]) as store:
        try:
            yield Jobs(store)
        finally:
            store.drop_schemas()


def table(header, rows):
    print(f"\n| {' | '.join(header)} |\n|---|{'--:|' * len(header[1:])}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def with_keelstore(url, number, is_async=False, **options):
    async def awaited(task):
        done.append(1)

    with queue(url) as jobs:
        jobs.enqueue_many(repeat(Job(job_type="noop"), number))
        done, handler = [], awaited if is_async else lambda task: done.append(1)
        start = time.perf_counter()
        Worker(jobs, {"noop": handler}, **options).run(until_idle=True)
        seconds = time.perf_counter() - start
        assert len(done) == jobs.counts()["noop"][Status.COMPLETED] == number
    return seconds


def contenders(engine, url, folder):
    """Those that take jobs in batches, and those that take them one at a time."""
    ours = partial(with_keelstore, url)
    batched = {
        "keelstore": ours,
        "keelstore, concurrency=8": partial(ours, concurrency=8),
        "keelstore, async, concurrency=100": partial(ours, is_async=True, concurrency=100),
    }
    single = {"keelstore, batch=1": partial(ours, batch=1)}
    if engine == "sqlite":
        files = (f"{folder}/{n}.db" for n in count())

        def honker(number, batch):
            return queue_peers.with_honker(next(files), number, batch)

        batched |= {f"honker, batches of {n}": partial(honker, batch=n) for n in (32, 128, 1000)}
        single["honker"] = partial(honker, batch=1)
        single["huey"] = lambda number: queue_peers.with_huey(next(files), number)
    else:
        pgqueuer = partial(queue_peers.with_pgqueuer, url)
        batched |= {
            f"pgqueuer, batch_size={n}": partial(pgqueuer, batch=n) for n in (10, 100, 1000)
        }
        single["pgqueuer, batch_size=1"] = partial(pgqueuer, batch=1)
        for n in (1, 8):
            procrastinate = partial(queue_peers.with_procrastinate, url, concurrency=n)
            single[f"procrastinate, concurrency={n}"] = procrastinate
    return batched, single


def race(engine, url, options):
    with tempfile.TemporaryDirectory() as folder:
        batched, single = contenders(engine, url, folder)
        for runs, number in ((batched, options.jobs), (single, options.jobs // SLOW_SHARE)):
            best = dict.fromkeys(runs, 0)
            for _ in range(options.rounds):
                for name, drain in runs.items():
                    best[name] = max(best[name], number / drain(number))
            peer = max(rate for name, rate in best.items() if not name.startswith("keelstore"))
            rows = [(name, f"{rate:,.0f}", f"{rate / peer:.1f}") for name, rate in best.items()]
            table([engine, "jobs a second", "ratio"], rows)


def claim_time(jobs):
    """The median for one job, in ms."""
    # The first claim also parks the jobs that are in the way.
    jobs.claim(["mine"])
    jobs.enqueue_many(repeat(Job(job_type="mine"), CLAIMS))
    times = []
    for _ in range(CLAIMS):
        start = time.perf_counter()
        (job,) = jobs.claim(["mine"])
        times.append(time.perf_counter() - start)
        assert (job.priority, job.lock) == (0, None)
        jobs.complete(job)
    return 1000 * statistics.median(times)


def backlogs(url, rows):
    """A claim's time with no other jobs, and with `rows` of each kind added in turn."""
    with queue(url) as jobs:
        now = jobs.store.database_time()
        job = partial(Job, created_at=now, run_after=now, priority=1)
        Jobs(jobs.store, lease=timedelta(days=1)).start(jobs.enqueue("holder", lock="held").id)
        kinds = [
            (job(job_type="mine", status=Status.COMPLETED), rows),
            (job(job_type="mine", run_after=now + timedelta(days=1)), rows),
            (job(job_type="foreign"), rows),
            (job(job_type="mine", lock="held"), rows // SLOW_SHARE),
        ]
        times = [claim_time(jobs)]
        for each, number in kinds:
            jobs.enqueue_many(repeat(each, number))
            times.append(claim_time(jobs))
    return [f"{ms:.2f}" for ms in times]


def answer(url, pipe):
    """A worker's process. It sends the time at which each job begins, and then its idle share."""

    def idle():
        pipe.recv()
        start = time.process_time()
        time.sleep(IDLE_SECONDS)
        pipe.send((time.process_time() - start) / IDLE_SECONDS)
        worker.stop()

    with keelstore.open(url, schemas=["jobs"]) as store:
        worker = Worker(Jobs(store), {"ping": lambda task: pipe.send(time.monotonic())})
        threading.Thread(target=idle).start()
        worker.run()


def waking(url):
    spawn = multiprocessing.get_context("spawn")
    with queue(url) as jobs:
        pipe, theirs = spawn.Pipe()
        (process := spawn.Process(target=answer, args=[url, theirs], daemon=True)).start()
        delays = []
        for _ in range(1 + WAKES):
            jobs.enqueue("ping")
            committed = time.monotonic()
            delays.append(1000 * (pipe.recv() - committed))
            time.sleep(random.uniform(0.02, 0.06))
        pipe.send("idle")
        share = pipe.recv()
        process.join()
    cuts = statistics.quantiles(delays[1:], n=20)
    return [f"{cuts[9]:.1f}", f"{cuts[18]:.1f}", f"{share:.2%}"]


def main():
    parts = ("rates", "waking", "backlogs")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--backlog", type=int, default=1_000_000)
    options = parser.parse_args()
    wakes, claims = [], []
    for engine in options.engines:
        with database(engine) as url:
            url += "?journal_mode=wal&synchronous=full" * (engine == "sqlite")
            if "rates" in options.parts and engine != "mariadb":
                race(engine, url, options)
            if "waking" in options.parts:
                wakes.append([engine, *waking(url)])
            if "backlogs" in options.parts:
                claims.append([engine, *backlogs(url, options.backlog)])
    if wakes:
        table(["engine", "median ms", "95th percentile", "idle CPU"], wakes)
    if claims:
        table(
            ["ms for a claim", "empty", "+ finished", "+ future", "+ foreign", "+ blocked"], claims
        )


if __name__ == "__main__":
    main()
