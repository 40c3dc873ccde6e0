"""The threads that keep a worker's jobs its own while a handler runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import keelstore
from keelstore import Store, StoreError
from keelstore.domains.jobs import leases
from keelstore.domains.jobs.held import HeldJobs


class _Standby:
    """Answers challenges while heartbeats cannot get through.

    It has a store of its own, since a handler may have every connection of the worker's.
    """

    def __init__(self, store: Store, held: HeldJobs) -> None:
        self._store = store
        self._held = held
        self._spare: Store | None = None

    def answer(self) -> None:
        if self._store.shared and (jobs := self._held.overdue()):
            self._spare = self._spare or keelstore.open(self._store.config, migrate=False)
            leases.answer(self._spare, jobs)
        else:
            self.close()

    def close(self) -> None:
        if self._spare:
            self._spare.close()
        self._spare = None


@contextmanager
def keeping_alive(store: Store, held: HeldJobs) -> Iterator[None]:
    ended, standby = threading.Event(), _Standby(store, held)

    def repeat(step: Callable[[], None]) -> None:
        while not ended.wait(held.interval):
            # The main thread meets the same error, when it can act on it.
            with suppress(StoreError):
                step()

    threads = [
        threading.Thread(target=repeat, args=[step], name="keelstore-heartbeat", daemon=True)
        for step in (held.keep_alive, standby.answer)
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        ended.set()
        for thread in threads:
            thread.join()
        standby.close()
        # Even Ctrl-C should not make the jobs that have finished run again.
        with suppress(StoreError):
            held.flush()
