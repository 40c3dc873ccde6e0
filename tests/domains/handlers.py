"""What the worker processes of these tests run. They write to their working directory."""

import asyncio
import fcntl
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


async def exclusive(task):
    """Holds a file's lock, which the system frees if the process is killed."""
    with Path(f"{task.job.lock}.lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            Path("overlap").touch()
        await asyncio.sleep(0.01)
        if task.job.parameters.get("crash"):
            crash_once(task)
        if task.job.parameters.get("again"):
            await asyncio.to_thread(task.jobs.enqueue, "note", unique="again")
    return task.job.id


async def fail_at_first(task):
    await asyncio.to_thread(task.jobs.enqueue, "untaken", unique="one")
    await exclusive(task)
    if not Path("mended").exists():
        raise ValueError(f"job {task.job.id}")
    return task.job.id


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
    "exclusive": exclusive,
    "also_exclusive": lambda task: asyncio.run(exclusive(task)),
    "fail_at_first": fail_at_first,
    "terminate": terminate,
    "wait": wait,
    "long_transaction": long_transaction,
    "long_transaction_with_progress": lambda task: long_transaction(
        task, lambda _: task.progress(1, 2)
    ),
}
