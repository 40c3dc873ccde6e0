"""What the worker processes of these tests run. They write to their working directory."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from keelstore import LockTimeout
from keelstore.domains.jobs import User


def note(task):
    job = task.job
    lease = f"{job.started_at.timestamp()} {job.lease_expires_at.timestamp()}"
    with Path(f"{os.getpid()}.log").open("a") as log:
        log.write(f"{job.id} {job.attempts} {lease}\n")


def crash_once(task):
    note(task)
    with suppress(FileExistsError):
        Path(f"{task.job.id}.crashed").touch(exist_ok=False)
        os.kill(os.getpid(), signal.SIGKILL)


def terminate(task):
    os.kill(os.getpid(), signal.SIGTERM)
    task.progress(1, total=1)


def wait(task):
    Path("begun").touch()
    while not Path("go on").exists():
        time.sleep(0.05)


def long_transaction(task, first=id):
    store = task.jobs.store
    while True:
        with suppress(LockTimeout), store.transaction():
            first(task)
            store.repo(User).add(User(username=f"effect {task.job.id} {task.job.attempts}"))
            time.sleep(2.5)
            return


handlers = {
    "note": note,
    "crash_once": crash_once,
    "terminate": terminate,
    "wait": wait,
    "long_transaction": long_transaction,
    "long_transaction_with_progress": lambda task: long_transaction(
        task, lambda _: task.progress(1, 2)
    ),
}
