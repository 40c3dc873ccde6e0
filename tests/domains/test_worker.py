"""Workers: handlers, heartbeats, batches, signals, crashes and restarts."""

import signal
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import pairwise

import pytest

from domains.clock import MINUTE
from domains.queues import add, on_each_engine, states, wait_for
from keelstore import InvalidValue
from keelstore.domains.jobs import Jobs, Status, Worker
from keelstore.domains.jobs.held import HeldJobs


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
    held = HeldJobs(jobs)
    assert len(held.claim_next(["a"], 4)) == 4
    held.finish(held.begin_next(), None)
    held.begin_next()
    held.interval = -1
    held.keep_alive()
    assert states(jobs) == [("completed", 1), ("running", 1), ("pending", 0), ("pending", 0)]
    assert held.begin_next() is None


def test_a_last_attempt_is_held_alone(open_store):
    jobs, batches = Jobs(open_store("jobs")), []
    for attempts in (2, 2, 1, 2):
        add(jobs, "a", max_attempts=attempts)
    held = HeldJobs(jobs)
    while held.claim_next(["a"], 4):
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


def test_a_handler_that_exits_or_never_runs_its_body_has_failed(open_store):
    async def awaited(task):
        pass

    jobs = Jobs(open_store("jobs"))
    add(jobs, ["exit", "coroutine", "generator"], max_attempts=1)
    handlers = {"exit": sys.exit, "coroutine": lambda t: awaited(t), "generator": lambda t: (yield)}
    Worker(jobs, handlers).run(until_idle=True)
    assert states(jobs) == [("failed", 1)] * 3
    with pytest.raises(InvalidValue, match="async"):
        Worker(jobs, {"coroutine": awaited})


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
    workers = [start_worker("--lease", "1s", "--poll", "0.1") for _ in range(6)]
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
