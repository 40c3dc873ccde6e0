"""Workers: handlers, heartbeats, batches, signals, crashes and restarts."""

import asyncio
import signal
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from itertools import pairwise

import pytest

from domains.clock import MINUTE
from domains.queues import add, on_each_engine, states, wait_for, working
from keelstore import InvalidValue, UsageError, aio, hookimpl
from keelstore.domains.jobs import Job, Jobs, Status, Worker
from keelstore.domains.jobs.held import HeldJobs, Outcome


def test_a_worker_runs_its_types_and_retries_what_raises(open_store):
    jobs = Jobs(open_store("jobs"), backoff=lambda attempts: timedelta(0))
    add(jobs, ["good", "flaky", "bad", "foreign"])

    def bad(task):
        raise ValueError("no\0")

    handlers = {"good": lambda task: task.progress(2, 2), "bad": bad}
    handlers["flaky"] = lambda task: 1 / (task.job.attempts - 1)
    Worker(jobs, handlers).run(until_idle=True)
    assert states(jobs) == [("completed", 1), ("completed", 2), ("failed", 3), ("pending", 0)]
    found = [(job.progress, job.error_message) for job in jobs.rows.where().all()]
    assert found == [(2, None), (0, None), (0, r"ValueError: no\x00"), (0, None)]
    for handlers, options in [({}, {}), ({"a": 1}, {}), (bad, {}), ({"a": bad}, {"batch": 0})]:
        with pytest.raises(InvalidValue):
            Worker(jobs, handlers, **options)
    with pytest.raises(InvalidValue, match="concurrency"):
        Worker(jobs, {"a": bad}, concurrency=0)


def test_a_handler_learns_of_a_cancellation_and_the_worker_carries_on(open_store):
    jobs, reached = Jobs(open_store("jobs")), []
    add(jobs, ["checks", "ignores", "plain"])

    def ignores(task):
        jobs.cancel(task.job.id, task.job.user_id)

    def checks(task):
        ignores(task)
        task.check()
        reached.append("too far")

    handlers = {"checks": checks, "ignores": ignores, "plain": lambda _: reached.append("next")}
    Worker(jobs, handlers).run(until_idle=True)
    assert (reached, states(jobs)) == (["next"], [("cancelled", 1)] * 2 + [("completed", 1)])


def test_heartbeats_keep_a_long_job_from_other_workers(open_store, clock):
    lease = timedelta(seconds=0.3)
    jobs, stolen = Jobs(open_store("jobs"), lease=lease), []
    add(jobs, ["long"])

    def long(task):
        for _ in range(2):
            clock.now += 0.9 * lease
            wait_for(lambda: jobs.rows.get(task.job.id).lease_expires_at == clock.now + lease)
            stolen.append(jobs.reclaim_expired())

    Worker(jobs, {"long": long}).run(until_idle=True)
    assert (stolen, states(jobs)) == ([0, 0], [("completed", 1)])


def test_a_slow_job_lets_go_of_the_rest_of_its_batch(open_store):
    jobs = Jobs(open_store("jobs"))
    add(jobs, "aaaa")
    held = HeldJobs(jobs, ["a"])
    assert len(held.claim_next(4)) == 4
    held.finish(Outcome(held.begin_next()))
    held.begin_next()
    held.interval = -1
    held.keep_alive()
    assert states(jobs) == [("completed", 1), ("running", 1), ("pending", 0), ("pending", 0)]
    assert held.begin_next() is None


def test_a_last_attempt_is_held_alone(open_store):
    jobs, batches = Jobs(open_store("jobs")), []
    for attempts in (2, 2, 1, 2):
        add(jobs, "a", max_attempts=attempts)
    held = HeldJobs(jobs, ["a"])
    while held.claim_next(4):
        batches.append([job.max_attempts for job in iter(held.begin_next, None)])
    assert (batches, states(jobs)) == ([[2, 2], [1], [2]], [("running", 1)] * 4)


def test_stopping_finishes_the_current_job_and_puts_back_the_rest(open_store):
    jobs = Jobs(open_store("jobs"))
    add(jobs, ["plain", "stop", "plain"])
    before = signal.getsignal(signal.SIGTERM)
    worker = Worker(jobs, {"plain": id, "stop": lambda _: worker.stop()})
    worker.run()
    assert states(jobs) == [("completed", 1), ("completed", 1), ("pending", 0)]
    assert signal.getsignal(signal.SIGTERM) == before


@pytest.mark.parametrize("concurrency", [1, 2])
def test_a_handler_that_exits_or_never_runs_its_body_has_failed(open_store, concurrency):
    async def exits(task):
        sys.exit()

    async def cancels(task):
        asyncio.current_task().cancel()
        await asyncio.sleep(9)

    def unspeakable(task):
        raise type("Unspeakable", (Exception,), {"__str__": None})

    async def yields(task):
        yield

    jobs = Jobs(open_store("jobs"))
    failing = [sys.exit, lambda _: (yield), exits, cancels, yields, unspeakable]
    handlers = dict(zip("abcdef", failing, strict=True))
    add(jobs, handlers, max_attempts=1)
    Worker(jobs, handlers, concurrency=concurrency).run(until_idle=True)
    assert states(jobs) == [("failed", 1)] * 6


def test_results_and_tracebacks_are_kept_and_a_bad_result_costs_no_job(open_store, caplog):
    def reuses(task):
        shared.append(task.job.id)
        return shared

    def raises(task):
        raise ValueError("x" * 20_000 + "\ud800 the end")

    jobs, shared = Jobs(open_store("jobs")), []
    handlers = {"none": lambda _: None, "reuses": reuses, "bad": lambda _: {"a": object()}}
    add(jobs, ["none"] * 3 + ["reuses", "bad", "reuses", "zero", "raises", "keys"], max_attempts=9)
    handlers |= {"zero": lambda _: 0, "raises": raises, "keys": lambda _: {}["missing"]}
    Worker(jobs, handlers).run(until_idle=True)
    *_, first, bad, second, zero, long, short = jobs.rows.where().all()
    assert [first.result, second.result, zero.result] == [shared[:1], shared, 0]
    assert states(jobs) == [("completed", 1)] * 7 + [("pending", 1)] * 2
    assert bad.result is None and "result was not stored" in bad.error_message
    assert "cannot be stored as JSON" in bad.error_message and bad.error_message in caplog.text
    assert long.traceback.endswith("\\ud800 the end\n")
    assert "test_worker.py" in short.traceback and "KeyError: 'missing'" in short.traceback


@pytest.mark.parametrize("concurrency", [None, 4])
def test_as_many_run_at_once_as_were_asked_for_and_async_ones_share_a_loop(open_store, concurrency):
    def plain(task):
        running.add(task.job.id)
        seen.append(len(running))
        barrier.wait(240)
        running.remove(task.job.id)
        return threading.get_ident()

    async def awaited(task):
        loops.add(asyncio.get_running_loop())
        return await asyncio.to_thread(plain, task)

    jobs, running, seen, loops = Jobs(open_store("jobs")), set(), [], set()
    barrier, options = threading.Barrier(concurrency or 1), {"concurrency": concurrency}
    add(jobs, ["plain", "async", "wrapped"] * 8, max_attempts=1)
    handlers = {"plain": plain, "async": awaited, "wrapped": lambda task: awaited(task)}
    Worker(jobs, handlers, **options if concurrency else {}).run(until_idle=True)
    assert (states(jobs), max(seen), len(loops)) == ([("completed", 1)] * 24, barrier.parties, 1)
    assert (jobs.rows.where().first().result == threading.get_ident()) == (not concurrency)


def test_progress_does_not_hold_up_the_event_loop(open_store):
    async def reports(task):
        begun.set()
        assert await asyncio.to_thread(locked.wait, 240)
        task.progress(1, total=3)
        task.progress(2)
        reported.set()

    async def cancelled(task):
        await asyncio.to_thread(jobs.cancel, task.job.id)
        while True:
            task.check()
            await asyncio.sleep(0.01)

    async def overshoots(task):
        task.progress(2, total=1)

    jobs = Jobs(open_store("jobs"))
    begun, locked, reported = (threading.Event() for _ in range(3))
    handlers = {"reports": reports, "cancelled": cancelled, "overshoots": overshoots}
    add(jobs, handlers, max_attempts=1)
    with working(Worker(jobs, handlers)):
        assert begun.wait(240)
        with jobs.store.transaction():
            jobs.rows.where().update(total=0)
            locked.set()
            assert reported.wait(20)
        wait_for(lambda: not jobs.active())
    found = [(job.status, job.progress, job.total) for job in jobs.rows.where().all()]
    assert found == [("completed", 2, 3), ("cancelled", 0, 0), ("failed", 0, 0)]


def test_stopping_waits_for_every_job_that_has_begun(open_store):
    def slow(task):
        barrier.wait(240)
        worker.stop()
        time.sleep(0.1 * task.job.id)

    jobs, barrier = Jobs(open_store("jobs")), threading.Barrier(3)
    add(jobs, "abab")
    worker = Worker(jobs, {"a": slow, "b": partial(asyncio.to_thread, slow)}, concurrency=3)
    worker.run()
    assert states(jobs) == [("completed", 1)] * 3 + [("pending", 0)]


@pytest.mark.backends("postgres", "mariadb", "mysql")
def test_one_handlers_transaction_holds_up_no_other_job(open_store):
    def holds(task):
        with jobs.store.transaction():
            task.check()
            locked.set()
            assert renewed.wait(20)

    def waits(task):
        assert locked.wait(240)
        end = jobs.store.database_time() + jobs.lease
        wait_for(lambda: jobs.get(task.job.id).lease_expires_at > end)

    jobs = Jobs(open_store("jobs", clock=None), lease=timedelta(seconds=1))
    locked, renewed = threading.Event(), threading.Event()
    handlers = {"holds": holds, "waits": waits, "next": lambda _: renewed.set()}
    add(jobs, handlers)
    Worker(jobs, handlers, concurrency=2).run(until_idle=True)
    assert states(jobs) == [("completed", 1)] * 3


@on_each_engine
def test_an_idle_process_is_woken_for_a_job_its_due_time_and_its_retry(open_store, start_worker):
    jobs = Jobs(open_store("jobs", clock=None))
    start_worker("--poll", "3600")
    for delay in (0, 0, 0.5):
        run_after = jobs.store.database_time() + timedelta(seconds=delay)
        later = jobs.enqueue("note", run_after=run_after + 10 * MINUTE)
        key = jobs.enqueue("note", run_after=run_after).id
        wait_for(lambda key=key: jobs.get(key).status is Status.COMPLETED)
        assert jobs.get(key).started_at >= run_after
    assert jobs.cancel(later.id) and jobs.retry(later.id)
    wait_for(lambda: jobs.get(later.id).status is Status.COMPLETED)


def test_an_idle_worker_only_reads(open_store):
    class Spy:
        @hookimpl(wrapper=True)
        def keelstore_operation(self, operation):
            calls.append(operation)
            return (yield)

    calls = []
    jobs = Jobs(open_store("jobs", clock=None, plugins=[Spy()]))
    jobs.start(jobs.enqueue("a", lock="x").id)
    jobs.enqueue_many([Job(job_type="a", lock="x"), Job(job_type="b")])
    jobs.enqueue("a", run_after=jobs.store.now() + 10 * MINUTE)
    with working(Worker(jobs, {"a": id}, poll=0.05)):
        wait_for(lambda: sum(call.name == "values" for call in calls) > 3)
        calls.clear()
        time.sleep(1.3)
    assert calls and not any(call.writes for call in calls)


def test_ctrl_c_keeps_what_had_finished_and_leaves_its_own_job_to_expire(open_store):
    jobs = Jobs(open_store("jobs"))
    add(jobs, ["plain", "plain", "exit", "plain"])
    with pytest.raises(KeyboardInterrupt):
        Worker(jobs, {"plain": id, "exit": lambda _: signal.default_int_handler(2, None)}).run()
    assert states(jobs) == [("completed", 1), ("completed", 1), ("running", 1), ("pending", 0)]


@pytest.mark.backends("postgres", "mariadb", "mysql")
def test_a_worker_outlives_a_database_restart(open_store, own_server, backend, caplog):
    server = own_server(backend)
    jobs = Jobs(open_store("jobs", url=server.url), lease=10 * MINUTE)
    add(jobs, ["outage", "plain"])
    worker = Worker(jobs, {"outage": lambda _: server.stop(), "plain": lambda _: worker.stop()})
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(worker.run)
        wait_for(lambda: running.done() or "Trying again" in caplog.text)
        server.start()
        running.result(240)
    assert states(jobs) == [("completed", 1)] * 2


@on_each_engine
def test_sigterm_lets_the_current_job_finish(open_store, start_worker):
    jobs = Jobs(open_store("jobs", clock=None))
    add(jobs, ["terminate", "note"])
    assert start_worker().wait(240) == 0
    assert states(jobs) == [("completed", 1), ("pending", 0)]


@on_each_engine
@pytest.mark.parametrize("number", [300, pytest.param(5_000, marks=pytest.mark.long)])
def test_six_workers_drain_a_queue_though_some_are_killed(
    open_store, start_worker, tmp_path, number
):
    jobs = Jobs(open_store("jobs", clock=None))
    crashes = (number // 5, number // 2)
    add(jobs, ["crash_once" if n in crashes else "note" for n in range(number)], max_attempts=50)
    options = ["--lease", "1s", "--poll", "0.1", "--concurrency"]
    workers = [start_worker(*options, concurrency) for concurrency in "111444"]
    # Two die in a handler, and one more wherever it happens to be.
    wait_for(lambda: jobs.recent(status=Status.COMPLETED).total > number // 3)
    next(worker for worker in workers if worker.poll() is None).kill()
    wait_for(lambda: not jobs.active())
    killed = [worker.poll() for worker in workers if worker.poll() is not None]
    for worker in workers:
        worker.kill()
    assert len(killed) >= 2 and set(killed) == {-signal.SIGKILL}

    runs = defaultdict(list)
    for log in tmp_path.glob("*.log"):
        for line in log.read_text().splitlines():
            key, *lease = map(float, line.split())
            runs[key].append(lease)
    stored = jobs.rows.where().all()
    assert len(stored) == len(runs) == number
    for job in stored:
        leases = sorted(runs[job.id])
        # The run that completed it was its last, and each began after the one before had lapsed.
        assert (job.status, job.attempts, job.lease_token) == ("completed", leases[-1][0], None)
        assert all(a[0] < b[0] and a[2] <= b[1] for a, b in pairwise(leases)), leases
        assert job.job_type == "note" or len(leases) > 1


def test_a_worker_finds_a_job_that_was_brought_forward(open_store):
    jobs = Jobs(open_store("jobs", clock=None))
    later = jobs.store.database_time() + timedelta(days=1)
    first, second = (jobs.enqueue("a", run_after=later) for _ in range(2))
    with working(Worker(jobs, {"a": id}, poll=0.05)):
        for job in first, second:
            time.sleep(0.2)
            jobs.rows.update(job.id, run_after=job.created_at)
            wait_for(lambda job=job: jobs.get(job.id).status is Status.COMPLETED)


def test_the_result_of_a_cancelled_attempt_is_not_taken_for_that_of_the_next(open_store):
    jobs = Jobs(open_store("jobs"))
    held, job = HeldJobs(jobs, ["a"]), jobs.enqueue("a")
    old = held.claim_next(1) and held.begin_next()
    assert jobs.cancel(job.id) and jobs.retry(job.id)
    new = held.claim_next(1) and held.begin_next()
    held.finish(Outcome(new, "new"))
    held.finish(Outcome(old, "old"))
    held.flush()
    assert jobs.get(job.id).result == "new"


@pytest.mark.parametrize("end", ["idle", "stop", "cancel", "cancel all"])
def test_a_worker_in_async_code_shares_its_loop_and_store(open_store, url, end):
    async def main():
        async def handler(task):
            await jobs.enqueue("next")
            begun.release()
            await go_on.wait()

        begun, go_on = asyncio.Semaphore(0), asyncio.Event()
        async with await aio.open(url, schemas=["jobs"], pool_size=2) as store:
            jobs, before = Jobs(store), asyncio.all_tasks()
            await asyncio.gather(*(jobs.enqueue("a", max_attempts=1) for _ in range(6)))
            worker = Worker(jobs, {"a": handler}, concurrency=6)
            with pytest.raises(UsageError, match="run_async"):
                worker.run()
            with pytest.raises(InvalidValue, match="Jobs"):
                Worker(store, {"a": handler})
            running = asyncio.create_task(worker.run_async(until_idle=end == "idle"))
            for _ in range(6):
                await begun.acquire()
            if end == "stop":
                worker.stop()
            for task in {"cancel": [running], "cancel all": asyncio.all_tasks() - before}.get(
                end, []
            ):
                task.cancel()
            await asyncio.sleep(0.05)
            assert end == "cancel all" or not running.done()
            go_on.set()
            await asyncio.wait([running])
            assert running.cancelled() if "cancel" in end else running.result() is None
            return await jobs.counts()

    # It drops the tables afterwards.
    open_store("jobs")
    counts = asyncio.run(main())
    assert counts["a"]["failed" if end == "cancel all" else "completed"] == 6
    assert counts["next"]["pending"] == 6
