"""What the worker processes in test_worker.py run. They write to their working directory."""

import os
import signal
from contextlib import suppress
from pathlib import Path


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


handlers = {"note": note, "crash_once": crash_once, "terminate": terminate}
