"""Jobs with the same lock never run at once, and none is left waiting."""

import signal
import time
from contextlib import nullcontext

import attrs
import pytest

from domains.clock import HOUR, MINUTE, SECOND
from domains.queues import on_each_engine, states, wait_for
from keelstore.domains.jobs import Job, JobCancelled, Jobs, LeaseLost, Status, Worker


@pytest.fixture
def jobs(open_store):
    return Jobs(open_store("jobs"))


def claimed(jobs, types=None):
    return [job.id for job in jobs.claim(types, limit=9)]


def test_a_lock_goes_to_one_job_at_a_time_in_the_queues_order(jobs):
    first, last, other, free = (jobs.enqueue("a", lock=lock) for lock in ("x", "x", "X", None))
    taken = [job for _ in range(8) for job in jobs.claim()]
    assert [job.id for job in taken] == [first.id, other.id, free.id]
    urgent = jobs.enqueue("b", lock="x", priority=1)
    assert (jobs.start(urgent.id), jobs.claim()) == (None, [])
    jobs.complete(taken[0])
    (second,) = jobs.claim(limit=9)
    jobs.complete_many([second])
    assert (second.id, claimed(jobs)) == (urgent.id, [last.id])


def test_one_of_several_claims_at_once_gets_a_lock(jobs, at_once):
    jobs.enqueue_many(Job(job_type="a", lock=lock) for lock in "xxxXX")
    assert sorted(job.lock for some in at_once(jobs.claim) for job in some) == ["X", "x"]


@pytest.mark.parametrize("way", ["fail", "fail for good", "expire", "abandon"])
def test_a_lock_is_freed_however_its_job_ends(jobs, clock, way):
    holder, waiting = jobs.start(jobs.enqueue("a", lock="x").id), jobs.enqueue("b", lock="x")
    assert jobs.claim() == []
    if "fail" in way:
        jobs.fail(holder, "no", retry=way == "fail")
    else:
        clock.now += 2 * HOUR
        assert (jobs.reclaim_expired if way == "expire" else jobs.fail_abandoned)() == 1
    assert claimed(jobs, ["b"]) == [waiting.id]
    # The old holder cannot free it for the new one.
    with pytest.raises(LeaseLost):
        jobs.release(holder)
    assert jobs.start(jobs.enqueue("a", lock="x").id) is None


def test_a_cancelled_job_keeps_its_lock_until_it_stops_or_is_silent(jobs, clock):
    holder = jobs.start(jobs.enqueue("a", lock="x").id)
    assert jobs.cancel(holder.id) and jobs.retry(holder.id)
    assert jobs.claim() == []
    with pytest.raises(LeaseLost):
        jobs.complete(holder)
    (holder,) = jobs.claim()
    waiting = jobs.enqueue("a", lock="x")
    jobs.cancel(holder.id)
    for wait in (SECOND, MINUTE - SECOND):
        clock.now += wait
        assert jobs.claim() == []
    clock.now += SECOND
    assert claimed(jobs) == [waiting.id]
    with pytest.raises(JobCancelled):
        jobs.heartbeat(holder)


@pytest.mark.parametrize("how", ["cancelled", "deleted"])
def test_a_worker_keeps_the_lock_of_a_handler_that_has_not_noticed(open_store, how):
    def deaf(task):
        (jobs.cancel if how == "cancelled" else jobs.rows.delete)(task.job.id)
        for _ in range(25):
            time.sleep(0.1)
            Jobs(jobs.store, lease=jobs.lease).reclaim_expired()
            stolen.extend(jobs.claim(["next"]))

    jobs, stolen = Jobs(open_store("jobs", clock=None), lease=SECOND), []
    waiting = [jobs.enqueue(job_type, lock="x") for job_type in ("deaf", "next")][1]
    Worker(jobs, {"deaf": deaf}).run(until_idle=True)
    assert (stolen, claimed(jobs)) == ([], [waiting.id])


@pytest.mark.parametrize("why", ["a long transaction", "a longer lease"])
def test_a_cancelled_handler_keeps_its_lock_though_its_heartbeats_are_far_apart(open_store, why):
    def deaf(task):
        with jobs.store.transaction() if why == "a long transaction" else nullcontext():
            jobs.cancel(task.job.id)
            rival.reclaim_expired()
            time.sleep(1.2)
            # It is first to write once the lease has run out.
            rival.reclaim_expired()
        for _ in range(2):
            time.sleep(0.6)
            rival.reclaim_expired()
        stolen.append(jobs.start(waiting.id))

    rival, stolen = Jobs(open_store("jobs", clock=None), lease=SECOND), []
    jobs = Jobs(rival.store, lease=SECOND if why == "a long transaction" else HOUR)
    waiting = [jobs.enqueue(job_type, lock="x") for job_type in ("deaf", "next")][1]
    Worker(jobs, {"deaf": deaf}).run(until_idle=True)
    assert (stolen, claimed(jobs)) == ([None], [waiting.id])


def test_no_job_is_left_behind_one_that_will_not_run(jobs, clock):
    holder = jobs.start(jobs.enqueue("a", lock="x").id)
    _, cancelled, second, deleted, last = (jobs.enqueue(t, lock="x") for t in "abbbb")
    assert jobs.claim(limit=9) == []
    jobs.complete(holder)
    jobs.cancel(cancelled.id)
    (holder,) = jobs.claim(["b"])
    jobs.complete(holder)
    jobs.rows.delete(deleted.id)
    clock.now += MINUTE
    assert (holder.id, claimed(jobs, ["b"])) == (second.id, [last.id])


@pytest.mark.parametrize("lock", [None, "y"])
def test_a_blocked_job_runs_if_its_lock_is_changed(jobs, lock):
    jobs.start(jobs.enqueue("a", lock="x").id)
    job = jobs.enqueue("a", lock="x")
    assert jobs.claim() == []
    jobs.rows.update(job.id, lock=lock)
    assert claimed(Jobs(jobs.store)) == [job.id]


def test_a_blocked_job_runs_where_it_is_imported_without_its_lock(jobs):
    jobs.start(jobs.enqueue("a", lock="x").id)
    job = jobs.enqueue("a", lock="x")
    assert jobs.claim() == []
    jobs.rows.add(attrs.evolve(jobs.get(job.id), id=99, lock="y"))
    assert claimed(Jobs(jobs.store)) == [99]


def test_a_handler_that_fails_or_is_put_back_frees_its_lock(jobs):
    jobs.enqueue_many(Job(job_type=t, lock=str(n), max_attempts=9) for n, t in enumerate("afsa"))
    worker = Worker(jobs, {"a": id, "f": lambda _: 1 / 0, "s": lambda _: worker.stop()})
    worker.run()
    assert states(jobs)[:2] == [("completed", 1), ("pending", 1)]
    assert all(jobs.start(jobs.enqueue("b", lock=lock).id) for lock in "0123")


@on_each_engine
@pytest.mark.parametrize("number", [120, pytest.param(3_000, marks=pytest.mark.long)])
def test_locks_never_overlap_among_processes_that_are_killed(
    open_store, start_worker, tmp_path, number
):
    jobs, crashes = Jobs(open_store("jobs", clock=None)), (number // 5, number // 2)
    jobs.enqueue_many(
        Job(
            job_type="exclusive" if n % 2 else "also_exclusive",
            lock=str(n % 5),
            parameters={"crash": n in crashes, "again": n % 3 == 0},
            max_attempts=50,
        )
        for n in range(number)
    )
    workers = [start_worker("--lease", "2s", "--concurrency", "4") for _ in range(5)]
    wait_for(lambda: jobs.recent(status=Status.COMPLETED).total > number // 3)
    next(worker for worker in workers if worker.poll() is None).kill()
    wait_for(lambda: not jobs.active())
    assert {worker.poll() for worker in workers} == {None, -signal.SIGKILL}
    assert not (tmp_path / "overlap").exists()
    stored = jobs.rows.where().all()
    assert {job.status for job in stored} == {Status.COMPLETED}
    assert [job.result for job in stored[:number]] == [job.id for job in stored[:number]]
    # Each request for the unique job was followed by a run of it.
    asked = max(job.started_at for job in stored[:number] if job.parameters["again"])
    assert max(job.started_at for job in stored[number:]) >= asked


@on_each_engine
@pytest.mark.parametrize("number", [30, pytest.param(1_000, marks=pytest.mark.long)])
def test_jobs_are_cancelled_retried_and_kept_unique_among_processes_that_are_killed(
    open_store, start_worker, tmp_path, number
):
    def restart_those_that_run():
        for job in jobs.of_type("fail_at_first", Status.RUNNING):
            assert not jobs.cancel(job.id) or jobs.retry(job.id)
        return not jobs.of_type("fail_at_first", Status.PENDING)

    def is_drained():
        for job in jobs.of_type("fail_at_first", Status.FAILED):
            # A kill uses up the only attempt, and leaves no traceback.
            assert job.traceback is None and jobs.retry(job.id)
        return len(jobs.of_type("fail_at_first", Status.COMPLETED)) == number

    jobs = Jobs(open_store("jobs", clock=None))
    job = Job(job_type="fail_at_first", max_attempts=1)
    jobs.enqueue_many(attrs.evolve(job, lock=str(n % 3)) for n in range(number))
    options = ["--lease", "2s", "--concurrency", "3", "--poll", "0.2"]
    workers = [start_worker(*options) for _ in range(4)]
    wait_for(lambda: jobs.of_type("fail_at_first", Status.FAILED))
    workers.pop().kill()
    wait_for(lambda: len(jobs.of_type("fail_at_first", Status.FAILED)) == number)
    failed = jobs.of_type("fail_at_first", Status.FAILED)
    traced = [job for job in failed if job.error_message != "The worker's lease expired."]
    assert len(traced) >= number - 3
    assert all(job.traceback.endswith(f"ValueError: job {job.id}\n") for job in traced)

    (tmp_path / "mended").touch()
    assert all(jobs.retry(job.id) for job in failed)
    wait_for(lambda: jobs.of_type("fail_at_first", Status.COMPLETED))
    workers.pop().kill()
    wait_for(restart_those_that_run)
    wait_for(is_drained)
    assert all(job.result == job.id for job in jobs.of_type("fail_at_first", Status.COMPLETED))
    assert not (tmp_path / "overlap").exists()
    assert [worker.poll() for worker in workers] == [None, None]
    # No worker takes this type, so every handler was given the same job.
    assert len(jobs.of_type("untaken", Status.PENDING)) == 1
