"""Filling and watching a job queue."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from keelstore.domains.jobs import Job

on_each_engine = pytest.mark.backends("sqlite", "postgres", "mariadb", "mysql")


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def add(jobs, job_types, **fields):
    user = jobs.user().id
    jobs.enqueue_many(Job(job_type=job_type, user_id=user, **fields) for job_type in job_types)


def states(jobs):
    return [(job.status, job.attempts) for job in jobs.rows.where().all()]


@contextmanager
def working(worker):
    """Runs a worker in another thread."""
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(worker.run)
        try:
            yield
        finally:
            worker.stop()
        running.result(240)
